"""`reloc info`."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from reloc_cli.terrain_info import describe_terrain, format_terrain_json
from reloc_core.geometry.uncertainty import compute_position_rms
from reloc_core.map.alignment_uncertainty import ROTATION, SCALE, AlignmentUncertainty
from reloc_core.map.container import Map
from reloc_core.runtime.terminal import escape_text, print_line
from reloc_mapping.evaluation.metrics import format_accuracy, format_length
from reloc_mapping.export.summary import format_map_json, summarize_map

ALTITUDE_FORMATS = {
    "ellipsoid": "altitude {:.1f} m above the WGS 84 ellipsoid",
    "sea_level": "altitude {:.1f} m above sea level",
    "unknown": "altitude unknown",
    None: "altitude {:.1f} m (above sea level or the ellipsoid: the map does not record which)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("map", type=Path, metavar="MAP")
    parser.add_argument("--json", action="store_true", help="print one JSON object, with every frame and camera")


def run_subcommand(args: argparse.Namespace) -> None:
    map = Map.load(args.map)
    if args.json:
        print_line(format_terrain_json(map) if map.is_terrain else format_map_json(map))
        return
    for line in (f"{args.map}: {args.map.stat().st_size / 1e6:.1f} MB", *describe_map(map).split("\n")):
        print_line(line)


def describe_map(map: Map) -> str:
    lines = describe_terrain(map) | describe_frame(map) if map.is_terrain else _describe_capture_map(map)
    return "\n".join(escape_text(f"{name + ':':21}{text}") for name, text in lines.items())


def _describe_capture_map(map: Map) -> dict[str, str]:
    summary = summarize_map(map)
    lines = {
        "Scale": "metres" if map.metric else "unknown; set it with `reloc align` before a robot uses this map",
        "Extent": " × ".join(format_length(side, map.metric) for side in summary["extent"]),
        "Camera": f"{map.camera.width}×{map.camera.height}, focal length {map.camera.focal_length:.1f} px",
        "Content": "{frame_count} frames, {keyframe_count} keyframes, {landmark_count} landmarks".format_map(summary),
        "Layers": ", ".join(summary["layers"]),
        "Built": ", ".join(f"{name} {value}" for name, value in summary["build"].items()),
    }
    if len(summary["captures"]) > 1 or map.frame_ids[-1] >= len(map.frame_ids):
        lines |= {f"Capture {capture['index']}": _describe_capture(capture) for capture in summary["captures"]}
    if map.submaps:
        counts = np.diff(map.submap_table.keyframe_offsets)
        alias_count = len(np.unique(map.submap_aliases.keyframe_indices))
        lines["Submaps"] = (
            f"{len(counts)}, of {counts.min()} to {counts.max()} keyframes; {alias_count} keyframes also fit in another"
        )
    lines |= describe_frame(map)
    for method, metrics in map.info.get("held_out", {}).items():
        lines[f"Held-out, {method}"] = format_accuracy(metrics, map.metric, map.map_from_local.scale)
    return lines


def describe_frame(map: Map) -> dict[str, str]:
    """Return lines, keyed by label, about the datum and the alignment that defined the map's coordinate frame."""
    lines = {}
    if map.datum:
        latitude, longitude, altitude = map.datum
        altitude_text = ALTITUDE_FORMATS[map.vertical_datum].format(altitude)
        lines["Datum"] = f"east-north-up about latitude {latitude:.7f}, longitude {longitude:.7f}, {altitude_text}"
    if map.alignment:
        lines["Alignment"] = _describe_fit(map.alignment, map.metric)
        lines["Alignment sigma"] = _describe_sigmas(map.alignment, map)
    return lines


def _describe_capture(capture: dict[str, Any]) -> str:
    ranges = ", ".join(f"{first} to {last}" for first, last in capture["frame_id_ranges"])
    return f"{capture['name']}: {capture['frame_count']} frames, {capture['keyframe_count']} keyframes; ids {ranges}"


def _describe_fit(alignment: AlignmentUncertainty, is_metric: bool) -> str:
    residuals = [] if np.isnan(alignment.residual_metres) else [format_length(alignment.residual_metres, is_metric)]
    residuals += [] if np.isnan(alignment.residual_degrees) else [f"{alignment.residual_degrees:.2f}°"]
    return f"by {alignment.source}" + (f"; RMS residual {' and '.join(residuals)}" if residuals else "")


def _describe_sigmas(alignment: AlignmentUncertainty, map: Map) -> str:
    sigma = max(compute_position_rms(alignment.compute_pose_covariance(pose[:3, 3])) for pose in map.frame_poses)
    degrees = np.degrees(np.sqrt(np.trace(alignment.covariance[ROTATION, ROTATION])))
    return (
        f"up to {format_length(sigma, map.metric)} at the cameras, {degrees:.2f}°, "
        f"and {np.sqrt(alignment.covariance[SCALE, SCALE]):.2%} of scale"
    )
