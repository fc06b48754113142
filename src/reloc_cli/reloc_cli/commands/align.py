"""`reloc align`."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from reloc_cli.alignment_options import (
    REFERENCE_OPTIONS,
    SCALE_OPTIONS,
    add_alignment_arguments,
    check_alignment_options,
)
from reloc_cli.commands.info import describe_frame
from reloc_cli.map_input import load_capture_map
from reloc_cli.map_output import check_map_outputs, get_report_path
from reloc_core.errors import RelocError
from reloc_core.io.calibration_file import load_camera
from reloc_core.map.container import Map
from reloc_core.poses import Similarity
from reloc_core.runtime.command_line import check_range, list_input_paths
from reloc_core.runtime.terminal import print_line, print_note
from reloc_mapping.alignment.control_points import align_to_control_points
from reloc_mapping.alignment.control_points.reader import ControlPoints, read_control_points
from reloc_mapping.alignment.correspondences import MAX_COORDINATE_METERS, align_to_poses, align_to_positions
from reloc_mapping.alignment.frames import FrameFinder, format_frame_name
from reloc_mapping.alignment.leveling import level_map
from reloc_mapping.alignment.markers import find_markers, scale_by_markers
from reloc_mapping.alignment.plausibility import check_scale, check_up_direction
from reloc_mapping.alignment.positions import ImagePositions, read_positions
from reloc_mapping.alignment.references import match_reference_positions, read_reference_poses
from reloc_mapping.alignment.result import MapAlignment, apply_alignment
from reloc_mapping.alignment.scaling import scale_by_distance
from reloc_mapping.alignment.terrain import align_to_terrain
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.evaluation.report import write_report

MIN_DISTANCE_METERS = 0.001


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("map", type=Path, metavar="MAP")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="MAP", help="may be the same file; its report goes to MAP.html"
    )
    add_alignment_arguments(parser)


def run_subcommand(args: argparse.Namespace) -> None:
    check_alignment_options(args)
    check_map_outputs(args.out, list_input_paths(args, "map", "out"))
    report_path = get_report_path(args.out)
    original_map = map = load_capture_map(args.map, "`reloc align`")
    if not (map.metric or any(getattr(args, option) for option in (*REFERENCE_OPTIONS, *SCALE_OPTIONS, "terrain"))):
        raise RelocError(
            f"{args.map}: its scale is unknown; give --distance or --marker-size too, or --metric if it is in metres"
        )
    lines = []
    for option, fit_alignment in FIT_FUNCTIONS.items():
        if getattr(args, option):
            alignment = fit_alignment(map, args)
            if not args.allow_rescale:
                check_scale(map, alignment)
            map = apply_alignment(map, alignment)
            lines += [*alignment.details, f"residual: {alignment.residual_summary}"]
    lines += _describe_change(original_map, map)
    map.save(args.out)
    write_report(report_path, map, [], f"{args.out.name}: aligned", notes=lines)
    for line in (*lines, f"wrote {args.out} and {report_path}"):
        print_line(line)


def _describe_change(original_map: Map, map: Map) -> list[str]:
    scale = map.map_from_local.scale / original_map.map_from_local.scale
    lines = [f"scale: {scale:.6g} m to each of the old map's {'metres' if original_map.metric else 'units'}"]
    lines += [f"{name.lower()}: {text}" for name, text in describe_frame(map).items()]
    if original_map.datum and not map.datum:
        lines.append("datum: removed, because the new frame is not east-north-up near the old datum")
    return lines


def _fit_trajectory(map: Map, args: argparse.Namespace) -> MapAlignment:
    options = CaptureOptions(image_topic=args.image_topic, pose_topic=args.pose_topic, map_frame=args.map_frame)
    finder = FrameFinder(map, args.capture)
    targets = read_reference_poses(finder, args.trajectory, args.time_offset or 0.0, args.camera_frame, options)
    names = [format_frame_name(map, index) for index in targets]
    alignment = align_to_poses(names, map.frame_poses[[*targets]], np.array([*targets.values()]), args.tolerance)
    if not args.allow_flip:
        check_up_direction(map, alignment, is_z_up=False)
    return alignment


def _fit_positions(map: Map, args: argparse.Namespace) -> MapAlignment:
    positions = read_positions(args.positions)
    targets, datum = match_reference_positions(FrameFinder(map, args.capture), positions)
    names = [format_frame_name(map, index) for index in targets]
    alignment = align_to_positions(
        names, map.frame_poses[[*targets], :3, 3], np.array([*targets.values()]), args.tolerance
    )
    return _apply_height_options(map, replace(alignment, datum=datum), positions, args)


def _fit_control_points(map: Map, args: argparse.Namespace) -> MapAlignment:
    points, calibration = read_control_points(args.control_points), args.camera and load_camera(args.camera)
    alignment = align_to_control_points(FrameFinder(map, args.capture), points, calibration, args.tolerance)
    return _apply_height_options(map, alignment, points, args)


def _apply_height_options(
    map: Map, alignment: MapAlignment, reference: ImagePositions | ControlPoints, args: argparse.Namespace
) -> MapAlignment:
    if args.ellipsoidal and not reference.is_geodetic:
        path = args.positions or args.control_points
        raise RelocError(f"{path}: has no latitude and longitude, which --ellipsoidal needs; leave that out")
    if not args.allow_flip:
        check_up_direction(map, alignment, is_z_up=reference.is_z_up or reference.is_geodetic)
    return replace(alignment, vertical_datum="ellipsoid" if args.ellipsoidal else "sea_level")


def _fit_terrain(map: Map, args: argparse.Namespace) -> MapAlignment:
    terrain_map = Map.load(args.terrain)
    if not terrain_map.is_terrain:
        raise RelocError(f"{args.terrain}: is not a terrain map; give --terrain a map that `reloc terrain` wrote")
    try:
        return align_to_terrain(map, terrain_map, args.gps_sigma)
    except RelocError as error:
        raise RelocError(f"{args.map}: {str(error).removeprefix(f'{args.map}: ')}") from error


def _fit_distance(map: Map, args: argparse.Namespace) -> MapAlignment:
    first_name, second_name, text = args.distance
    try:
        distance_meters = float(text)
    except ValueError:
        raise RelocError(f"--distance: {text!r} is not a number; give metres, such as 4.25") from None
    check_range("--distance", distance_meters, MIN_DISTANCE_METERS, MAX_COORDINATE_METERS)
    return scale_by_distance(FrameFinder(map, args.capture), first_name, second_name, distance_meters)


def _fit_markers(map: Map, args: argparse.Namespace) -> MapAlignment:
    print_note("Searching the keyframes for markers")
    return scale_by_markers(map, find_markers(map, args.marker_id or ()), args.marker_size)


# In the order in which they apply: leveling comes last, because --height is in meters.
FIT_FUNCTIONS = {
    "trajectory": _fit_trajectory,
    "positions": _fit_positions,
    "control_points": _fit_control_points,
    "terrain": _fit_terrain,
    "distance": _fit_distance,
    "marker_size": _fit_markers,
    "metric": lambda map, args: MapAlignment(Similarity(), "none, as nothing was fitted", map.alignment),
    "level": lambda map, args: level_map(map, args.height or 0.0),
}
