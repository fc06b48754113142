"""The options of `reloc align`, and which of them combine."""

import argparse
from pathlib import Path

from reloc_core.errors import RelocError
from reloc_core.runtime.command_line import check_range
from reloc_mapping.alignment.correspondences import MAX_COORDINATE_METERS
from reloc_mapping.alignment.terrain.prior import DEFAULT_GPS_SIGMA_METERS
from reloc_mapping.capture.bags.paths import is_bag

MAX_TIME_OFFSET_SECONDS = 10**11
MIN_MARKER_METERS, MAX_MARKER_METERS = 0.005, 5
MIN_GPS_SIGMA_METERS, MAX_GPS_SIGMA_METERS = 0.01, 200
REFERENCE_OPTIONS = ("trajectory", "positions", "control_points")  # each sets the whole frame
SCALE_OPTIONS = ("distance", "marker_size", "metric")
BAG_OPTIONS = ("map_frame", "camera_frame", "image_topic", "pose_topic")
# Each option takes effect only together with one of these.
REQUIRED_OPTIONS = {
    "height": ("level",),
    "tolerance": REFERENCE_OPTIONS,
    "allow_flip": REFERENCE_OPTIONS,
    "allow_rescale": (*REFERENCE_OPTIONS, "terrain", "distance", "marker_size"),
    "capture": (*REFERENCE_OPTIONS, "distance"),
    "ellipsoidal": ("positions", "control_points"),
    "camera": ("control_points",),
    "gps_sigma": ("terrain",),
    "marker_id": ("marker_size",),
} | dict.fromkeys(("time_offset", *BAG_OPTIONS), ("trajectory",))
# In each pair, one option would have no effect.
CONFLICTING_OPTIONS = [
    *((reference, scale) for reference in (*REFERENCE_OPTIONS, "terrain") for scale in SCALE_OPTIONS),
    ("camera_frame", "image_topic"),
    ("map_frame", "pose_topic"),
]


def add_alignment_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_mutually_exclusive_group().add_argument
    add_argument("--trajectory", type=Path, metavar="FILE", help="the capture's camera poses: a TUM file or a bag")
    add_argument(
        "--positions", type=Path, metavar="FILE", help="three or more rows of image x y z, or of geodetic coordinates"
    )
    add_argument(
        "--control-points",
        type=Path,
        metavar="FILE",
        help="surveyed points marked in images: a table or a gcp_list.txt",
    )
    add_argument("--terrain", type=Path, metavar="TERRAIN_MAP", help="correct the GPS fit by the shape of the ground")
    add_argument("--level", action="store_true", help="make z point up, with the origin at the first camera")
    add_argument = parser.add_mutually_exclusive_group().add_argument
    add_argument(
        "--distance", nargs=3, metavar=("IMAGE", "IMAGE", "METRES"), help="how far apart two images were taken"
    )
    add_argument(
        "--marker-size", type=float, metavar="METRES", help="the side of a printed ArUco or AprilTag's black square"
    )
    add_argument("--metric", action="store_true", help="the map's units are metres already")
    add_argument = parser.add_argument
    add_argument("--height", type=float, metavar="METRES", help="with --level: the first camera's, above the floor")
    description = f"with --terrain: of the bias that all GPS tags share (default: {DEFAULT_GPS_SIGMA_METERS:g})"
    add_argument("--gps-sigma", type=float, metavar="METRES", help=description)
    add_argument("--marker-id", type=int, nargs="+", metavar="ID", help="the markers of that size, if others differ")
    add_argument("--camera", type=Path, metavar="FILE", help="the calibration of marked images from another camera")
    add_argument("--capture", type=int, metavar="INDEX", help="the capture whose frames the reference names")
    add_argument("--tolerance", type=float, metavar="METRES", help="the largest RMS residual to accept")
    add_argument("--time-offset", type=float, metavar="SECONDS", help="the trajectory's clock minus the capture's")
    add_argument("--ellipsoidal", action="store_true", help="the altitudes are above WGS 84, not above sea level")
    add_argument("--allow-flip", action="store_true", help="accept a reference frame whose z points down")
    add_argument("--allow-rescale", action="store_true", help="accept any change of a metric map's scale")
    add_argument = parser.add_argument_group("with a bag").add_argument
    add_argument(
        "--map-frame", metavar="FRAME", help="the TF frame to align to (default: the root of the camera's tree)"
    )
    add_argument(
        "--camera-frame", metavar="FRAME", help="the camera's optical frame (default: that of the bag's images)"
    )
    add_argument("--image-topic", metavar="TOPIC", help="if it has several cameras")
    add_argument("--pose-topic", metavar="TOPIC", help="odometry or poses to use in place of TF")


def check_alignment_options(args: argparse.Namespace) -> None:
    given_flags = {
        name: _format_flag(name) for name, value in vars(args).items() if value is not None and value is not False
    }
    if not given_flags.keys() & {*REFERENCE_OPTIONS, *SCALE_OPTIONS, "terrain", "level"}:
        raise RelocError(
            "say what to align to: --trajectory, --positions, --control-points, --terrain, --level, "
            "--distance, --marker-size or --metric"
        )
    for name, required in REQUIRED_OPTIONS.items():
        if name in given_flags and not given_flags.keys() & required:
            required_flags = " or ".join(map(_format_flag, required))
            raise RelocError(f"{given_flags[name]} needs {required_flags}; add that, or leave it out")
    for first, second in CONFLICTING_OPTIONS:
        if first in given_flags and second in given_flags:
            raise RelocError(f"{given_flags[first]} and {given_flags[second]} exclude each other; leave one out")
    for name in BAG_OPTIONS:
        if name in given_flags and not is_bag(args.trajectory):
            raise RelocError(f"{args.trajectory}: is not a bag, which {given_flags[name]} needs; leave that out")
    check_range("--height", args.height, -MAX_COORDINATE_METERS, MAX_COORDINATE_METERS)
    check_range("--marker-size", args.marker_size, MIN_MARKER_METERS, MAX_MARKER_METERS)
    check_range("--gps-sigma", args.gps_sigma, MIN_GPS_SIGMA_METERS, MAX_GPS_SIGMA_METERS)
    check_range("--tolerance", args.tolerance, 0, MAX_COORDINATE_METERS)
    check_range("--time-offset", args.time_offset, -MAX_TIME_OFFSET_SECONDS, MAX_TIME_OFFSET_SECONDS)


def _format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")
