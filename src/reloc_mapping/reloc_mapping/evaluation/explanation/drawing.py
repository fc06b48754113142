"""Drawing a query's landmarks by state, beside the keyframe that holds most of them."""

from collections.abc import Callable

import cv2
import numpy as np

from reloc_core import Map, Result
from reloc_core.imaging.images import convert_to_bgr
from reloc_core.poses import Array
from reloc_core.result import REASON_DESCRIPTIONS
from reloc_core.runtime.terminal import escape_text
from reloc_core.verification.evidence import Evidence, LandmarkState
from reloc_mapping.evaluation.query_locator import LocatedQuery

PANEL_SIDE_PIXELS, MIN_WIDTH_PIXELS, LINE_HEIGHT_PIXELS, MARGIN_PIXELS = 640, 800, 24, 8
MAX_NAME_LENGTH = 60
# No chroma subsampling, which would blur the markers' colors.
JPEG_OPTIONS = cv2.IMWRITE_JPEG_QUALITY, 80, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444
FONT = cv2.FONT_HERSHEY_SIMPLEX, 0.5
BACKGROUND_COLOR, TEXT_COLOR, MASK_COLOR = (40, 32, 28), (255, 255, 255), (200, 70, 130)
# A BGR color and a shape, so that the states differ without color vision too.
MARKERS = {
    LandmarkState.INLIER: ((60, 220, 60), cv2.MARKER_SQUARE),
    LandmarkState.CONTRADICTED: ((60, 60, 255), cv2.MARKER_TILTED_CROSS),
    LandmarkState.OCCLUDED: ((0, 190, 255), cv2.MARKER_TRIANGLE_UP),
    LandmarkState.SATURATED: ((255, 200, 60), cv2.MARKER_CROSS),
}


def render_explanation(located: LocatedQuery, map: Map) -> bytes:
    """A JPEG file: the status, the query beside its keyframe, and the legend."""
    evidence = located.result.evidence
    panels = [] if located.query.image is None else [draw_query(located.query.image, located.mask, evidence)]
    if evidence:
        panels.append(draw_keyframe(map, evidence))
    return render_page(
        located, format_status(located.result), panels, lambda strip, left: draw_legend(strip, left, evidence)
    )


def render_page(
    located: LocatedQuery,
    status_lines: tuple[str, str],
    panels: list[Array],
    draw_legend_entries: Callable[[Array, int], int],
    min_width: int = MIN_WIDTH_PIXELS,
) -> bytes:
    """`draw_legend_entries` takes the legend's strip and an x coordinate, and returns that of the next entry."""
    width = max(min_width, sum(panel.shape[1] + MARGIN_PIXELS for panel in panels) + MARGIN_PIXELS)
    left, top = MARGIN_PIXELS, 2 * LINE_HEIGHT_PIXELS + MARGIN_PIXELS
    bottom = top + max((len(panel) for panel in panels), default=0)
    canvas = np.full((bottom + LINE_HEIGHT_PIXELS + MARGIN_PIXELS, width, 3), BACKGROUND_COLOR, np.uint8)
    for panel in panels:
        canvas[top : top + len(panel), left : left + panel.shape[1]] = panel
        left += panel.shape[1] + MARGIN_PIXELS
    name, (status, detail) = escape_text(located.query.name)[-MAX_NAME_LENGTH:], status_lines
    draw_text(canvas, f"{name}: {status}", MARGIN_PIXELS, 0)
    draw_text(canvas, detail, MARGIN_PIXELS, LINE_HEIGHT_PIXELS)
    strip = canvas[bottom + MARGIN_PIXELS // 2 :]
    left = draw_legend_entries(strip, 2 * MARGIN_PIXELS)
    if located.mask is not None:
        draw_color_entry(strip, left, MASK_COLOR, "masked")
    return cv2.imencode(".jpg", canvas, JPEG_OPTIONS)[1].tobytes()


def format_status(result: Result) -> tuple[str, str]:
    status = f"located, {result.source}" if result.ok else f"refused, {result.reason}"
    if evidence := result.evidence:
        status += f" (support {evidence.support:.0%}, contradiction {evidence.contradiction:.1%})"
    return status, REASON_DESCRIPTIONS.get(result.reason or "", "")


def draw_query(image: Array, mask: Array | None, evidence: Evidence | None) -> Array:
    panel = resize_to_panel(image)
    draw_mask(panel, mask)
    if evidence:
        pixels = (evidence.pixels + 0.5) * max(panel.shape[:2]) / max(image.shape[:2]) - 0.5
        for (x, y), state in zip(pixels.round().astype(int).tolist(), evidence.states):
            draw_marker(panel, x, y, LandmarkState(state))
    return panel


def draw_mask(panel: Array, mask: Array | None) -> None:
    if mask is not None:
        is_masked = cv2.resize(mask.astype(np.uint8), panel.shape[1::-1], interpolation=cv2.INTER_NEAREST) == 0
        panel[is_masked] = 0.4 * panel[is_masked] + 0.6 * np.array(MASK_COLOR)


def draw_keyframe(map: Map, evidence: Evidence) -> Array:
    counts = np.bincount(evidence.keyframe_indices)
    part_index, index = (
        map.submap_table.find_keyframe(int(counts.argmax())) if map.submaps else (0, int(counts.argmax()))
    )
    keyframes = map.parts[part_index].keyframes
    panel = resize_to_panel(keyframes.decode_image(index))
    panel[:LINE_HEIGHT_PIXELS] //= 3
    draw_text(
        panel, f"keyframe {keyframes.ids[index]}: {counts.max()} of the {counts.sum()} landmarks", MARGIN_PIXELS, 0
    )
    return panel


def draw_legend(strip: Array, left: int, evidence: Evidence | None) -> int:
    if evidence:
        for state in LandmarkState:
            draw_marker(strip, left, LINE_HEIGHT_PIXELS // 2, state)
            label = f"{np.count_nonzero(evidence.states == state)} {state.name.lower()}"
            left = draw_text(strip, label, left + 12, 0) + 4 * MARGIN_PIXELS
    return left


def draw_color_entry(strip: Array, left: int, color: tuple[int, int, int], label: str) -> int:
    """Draw one entry of the legend, and return the x coordinate of the next."""
    middle = LINE_HEIGHT_PIXELS // 2
    cv2.rectangle(strip, (left - 6, middle - 6), (left + 6, middle + 6), color, cv2.FILLED)
    return draw_text(strip, label, left + 12, 0) + 4 * MARGIN_PIXELS


def resize_to_panel(image: Array, side_pixels: int = PANEL_SIDE_PIXELS) -> Array:
    scale = side_pixels / max(image.shape[:2])
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    return convert_to_bgr(cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR))


def draw_marker(image: Array, x: int, y: int, state: LandmarkState) -> None:
    color, shape = MARKERS[state]
    cv2.drawMarker(image, (x, y), (0, 0, 0), shape, 8, 4, cv2.LINE_AA)  # an outline, for contrast on any background
    cv2.drawMarker(image, (x, y), color, shape, 8, 2)


def draw_text(image: Array, text: str, left: int, top: int) -> int:
    """Draw one line, and return the x coordinate of its end."""
    cv2.putText(image, text, (left, top + LINE_HEIGHT_PIXELS - 7), *FONT, TEXT_COLOR, 1, cv2.LINE_AA)
    return left + cv2.getTextSize(text, *FONT, 1)[0][0]
