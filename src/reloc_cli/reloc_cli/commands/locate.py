"""`reloc locate`."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from reloc_cli.frontend import Frontend
from reloc_core import Localizer, RelocError
from reloc_core.image_mask import ImageMask
from reloc_core.io.outputs import Output, check_outputs
from reloc_core.localizer import METHODS
from reloc_core.runtime.command_line import ReportedError, list_input_paths
from reloc_core.runtime.terminal import print_line
from reloc_mapping.evaluation.explanation.directory import EXPLANATIONS_KIND, ExplanationDirectory
from reloc_mapping.evaluation.queries import read_queries
from reloc_mapping.evaluation.query_calibrations import AUTO_CAMERA
from reloc_mapping.evaluation.query_locator import LocatedQuery
from reloc_mapping.evaluation.trajectory_output import TRAJECTORY_KIND, TrajectoryEntry, record_trajectory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("map", type=Path, metavar="MAP")
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="an image, a directory, a video or a bag")
    add_localization_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser.add_argument("--best-guess", action="store_true", help="with --json, add the rejected pose to refused rows")


def add_localization_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument(
        "--camera",
        type=lambda text: text if text == AUTO_CAMERA else Path(text),
        metavar="FILE|DIRECTORY|auto",
        help="a ROS or Kalibr calibration, a directory with one for each photo, or auto to solve for the focal length "
        "(default: the calibration beside the images)",
    )
    add_argument("--mask", type=Path, metavar="FILE", help="an image that is white where the images may be used")
    add_argument(
        "--near",
        metavar="X,Y,Z|LAT,LON[,ALT]",
        help="with --radius: a position that the camera is near, in the map's frame or, for a terrain map, on the "
        "Earth (default for a terrain map: each photo's GPS position)",
    )
    add_argument("--radius", type=float, metavar="R", help="in map units: no pose farther from that position is given")
    add_argument("--method", choices=METHODS, default="cascade")
    add_argument(
        "--track",
        action="store_true",
        help="treat the images as a sequence: carry over the pose and the lens correction",
    )
    add_argument("--image-topic", metavar="TOPIC", help="in a bag with several cameras")
    add_argument("--tum", type=Path, metavar="FILE", help="also write the poses as a TUM trajectory")
    add_argument(
        "--explain",
        type=Path,
        metavar="DIRECTORY",
        help="also draw each image's evidence: its landmarks, or its skyline and the terrain's ridges",
    )


def load_frontend(args: argparse.Namespace) -> Frontend:
    localizer = Localizer.load(args.map, args.method)
    if not localizer.map.is_terrain:
        return Frontend(localizer, args)
    from reloc_cli.terrain_frontend import TerrainFrontend  # imports pyproj

    return TerrainFrontend(localizer, args)


def list_localization_outputs(args: argparse.Namespace) -> list[Output]:
    return [Output(args.tum, "--tum", TRAJECTORY_KIND), Output(args.explain, "--explain", EXPLANATIONS_KIND)]


def run_subcommand(args: argparse.Namespace) -> None:
    check_outputs(list_localization_outputs(args), list_input_paths(args, "tum", "explain"))
    frontend = load_frontend(args)
    with record_trajectory(args.tum) as trajectory_entries:
        for located in locate_queries(frontend, args.paths, trajectory_entries):
            if args.json:
                print_line(json.dumps(frontend.make_json_row(located)))
            else:
                print_line(f"{located.query.name}: {frontend.format_result(located.result)}")


def locate_queries(
    frontend: Frontend, paths: list[Path], trajectory_entries: list[TrajectoryEntry]
) -> Iterator[LocatedQuery]:
    """Yield each query with its result, and append its pose to `trajectory_entries`.

    An unusable query is rejected with an error line. If every query is unreadable, the command fails.
    """
    args = frontend.args
    locator = frontend.create_locator(args.mask and ImageMask(args.mask))
    explanations, is_any_readable = args.explain and ExplanationDirectory(args.explain, paths), False
    for located in map(locator.locate, read_queries(paths, args.camera, args.image_topic)):
        query, result = located.query, located.result
        source = query.name if query.stamp is None else query.name.removesuffix(f"@{query.stamp:.6f}")
        trajectory_entries.append(TrajectoryEntry(source, query.stamp, result.map_from_camera))
        is_any_readable |= result.reason != "unreadable_image"
        if explanations:
            explanations.write_image(query.name, frontend.render_explanation(located))
        yield located
    locator.log_corrections()
    if not trajectory_entries:
        raise RelocError(f"{paths[0]}: holds no images; check the path")
    if not is_any_readable:
        raise ReportedError
