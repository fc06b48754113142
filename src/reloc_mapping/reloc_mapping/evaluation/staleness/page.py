"""A survey as one HTML page with a plan view. It has no script, and loads nothing."""

import html
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from reloc_core import Map
from reloc_core.io.files import write_atomically
from reloc_core.poses import Array, estimate_up, normalize_vectors
from reloc_core.runtime.terminal import escape_text
from reloc_mapping.capture.keyframe_selection import subsample_uniformly
from reloc_mapping.evaluation.metrics import format_length
from reloc_mapping.evaluation.staleness.areas import CURRENT, UNCOVERED, MapCondition, label_points
from reloc_mapping.evaluation.staleness.survey import Survey
from reloc_mapping.evaluation.staleness.text import format_survey, format_verdict, select_longest_intervals
from reloc_mapping.output_kinds import REPORT_MAGIC_BYTES

MAX_POINT_COUNT = 20_000
PLAN_SIZE, MARGIN = 800, 40  # in SVG units
COLORS = {
    "not checked": "#c3cad4",
    "current": "#2a9d8f",
    "stale": "#d62828",
    "located images": "#1d4ed8",
    "refusals, between known positions": "#e08a00",
}
HEAD = """
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>reloc report</title>
<style>
  body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; overflow-wrap: anywhere; }
  svg { width: 100%; max-height: 85vh; fill: none; stroke-linecap: round; }
  text { fill: #1c2430; font-weight: 600; }
  span { margin-right: 1.2rem; }
</style>
"""


def write_page(
    path: Path, title: str, map: Map, survey: Survey, condition: MapCondition, positions: list[Array]
) -> None:
    """`positions` are those of the located images."""
    items = "".join(f"<li>{escape_html(line)}</li>" for line in format_survey(survey, condition, map.metric))
    legend = "".join(f'<span style="color: {color}">● {name}</span>' for name, color in COLORS.items())
    body = (
        f"<h1>{escape_html(title)}</h1><p><b>{escape_html(format_verdict(survey, condition))}</b></p><ul>{items}</ul>"
        f"<h2>Plan view</h2><p>{legend}</p>{''.join(draw_plan(map, survey, condition, positions))}</html>\n"
    )
    with write_atomically(path) as stream:
        stream.write(REPORT_MAGIC_BYTES + (HEAD + body).encode())


def draw_plan(map: Map, survey: Survey, condition: MapCondition, positions: list[Array]) -> Iterator[str]:
    points, poses = map.sample_points(MAX_POINT_COUNT), map.frame_poses
    camera_positions = np.reshape(subsample_uniformly(positions, MAX_POINT_COUNT), (-1, 3))
    up = np.array([0.0, 0, 1]) if map.datum else estimate_up(poses)
    down = normalize_vectors(np.cross(np.eye(3)[int(abs(up[0]) > 0.7)], up))
    axes = np.array([np.cross(up, down), down]).T
    positions_in_view = np.vstack([poses[:, :3, 3], camera_positions, *(area.position for area in condition.areas)])
    bounds = np.vstack([np.quantile(points @ axes, [0.01, 0.99], axis=0), positions_in_view @ axes])
    scale = PLAN_SIZE / (np.ptp(bounds, axis=0).max() + 1e-9)
    width, height = np.ptp(bounds, axis=0) * scale + 2 * MARGIN

    def project_points(points: Array) -> Array:
        return (points @ axes - bounds.min(axis=0)) * scale + MARGIN

    def draw_dots(points: Array, name: str, diameter: int) -> str:
        commands = "".join(f"M{x:.0f} {y:.0f}h0" for x, y in project_points(points))
        return f'<path d="{commands}" stroke="{COLORS[name]}" stroke-width="{diameter}"/>'

    yield f'<svg viewBox="0 0 {width:.0f} {height:.0f}" role="img" aria-label="The map from above">'
    labels = label_points(points, survey.statistics, condition.voxel_labels)
    yield draw_dots(points[labels == UNCOVERED], "not checked", 2)
    yield draw_dots(points[labels == CURRENT], "current", 2)
    yield draw_dots(points[labels >= 0], "stale", 4)
    yield draw_dots(camera_positions, "located images", 5)
    for interval in select_longest_intervals(survey.intervals):
        if ends := [position for position in (interval.position_before, interval.position_after) if position]:
            commands = "L".join(f"{x:.0f} {y:.0f}" for x, y in project_points(np.array([ends[0], ends[-1]])))
            color = COLORS["refusals, between known positions"]
            yield f'<path d="M{commands}" stroke="{color}" stroke-width="9" opacity=".6"/>'
    for number, area in enumerate(condition.areas, 1):
        (x, y), radius = project_points(area.position), area.radius * scale
        yield f'<circle cx="{x:.0f}" cy="{y:.0f}" r="{radius:.0f}" stroke="{COLORS["stale"]}"/>'
        yield f'<text x="{x:.0f}" y="{y - 10:.0f}" font-size="22" text-anchor="middle">{number}</text>'
    bar_length = 10 ** np.floor(np.log10(PLAN_SIZE / scale / 2))
    yield f'<path d="M{MARGIN} {height - 8:.0f}h{bar_length * scale:.0f}" stroke="#1c2430" stroke-width="2"/>'
    yield f'<text x="{MARGIN}" y="{height - 14:.0f}">{format_length(bar_length, map.metric)}</text></svg>'


def escape_html(text: str) -> str:
    return html.escape(escape_text(text))
