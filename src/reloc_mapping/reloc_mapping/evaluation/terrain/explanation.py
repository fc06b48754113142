"""The image of `--explain` in a terrain map."""

from reloc_core import Map
from reloc_core.imaging.masks import erode_grid, fill_masked_pixels, reduce_mask
from reloc_core.localizer import is_blank
from reloc_core.poses import Array, invert_pose
from reloc_core.result import get_image_from_optical
from reloc_mapping.evaluation.explanation.drawing import draw_color_entry, draw_mask, render_page, resize_to_panel
from reloc_mapping.evaluation.query_locator import LocatedQuery
from reloc_mapping.evaluation.terrain.results import format_geodetic_pose
from reloc_terrain.explanation import LEGEND_COLORS, draw_silhouettes, draw_skyline
from reloc_terrain.reasons import get_reason_description
from reloc_terrain.skyline.detection import detect_skyline

PANEL_SIDE_PIXELS = 1024


def render_terrain_explanation(located: LocatedQuery, map: Map) -> bytes:
    """A JPEG file: the status, the photo with its skyline and the model's silhouettes, and the legend."""
    panels = [] if located.query.image is None else [draw_photo(located, map)]
    return render_page(located, format_status(located, map), panels, draw_legend, PANEL_SIDE_PIXELS)


def format_status(located: LocatedQuery, map: Map) -> tuple[str, str]:
    if (result := located.result).ok:
        return format_geodetic_pose(result, map)
    note = "" if result.best_guess is None else "; the model is drawn at the rejected pose"
    return f"refused, {result.reason}{note}", get_reason_description(result.reason, map)


def draw_photo(located: LocatedQuery, map: Map) -> Array:
    query, result, image, mask = located.query, located.result, located.query.image, located.mask
    assert image is not None
    panel = resize_to_panel(image, PANEL_SIDE_PIXELS)
    draw_mask(panel, mask)
    if mask is not None:  # as in `Localizer.parse_query`
        image, mask = fill_masked_pixels(image, reduce_mask(mask)), erode_grid(reduce_mask(mask))
    if not is_blank(image):
        draw_skyline(panel, detect_skyline(image, mask), query.size)
    pose, camera = result.map_from_camera if result.ok else result.best_guess, result.refined_camera
    if pose is not None and camera:
        draw_silhouettes(
            panel, map, camera, pose @ query.camera_from_image @ invert_pose(get_image_from_optical(camera))
        )
    return panel


def draw_legend(strip: Array, left: int) -> int:
    for label, color in LEGEND_COLORS.items():
        left = draw_color_entry(strip, left, color, label)
    return left
