"""The command-line options for sampling the poses of rendered views."""

import argparse
from pathlib import Path

from reloc_core.errors import RelocError
from reloc_core.runtime.command_line import check_range
from reloc_mapping.capture.trajectory import read_trajectory
from reloc_sim.sampling import SAMPLERS, SamplingConfig

MIN_LENGTH_UNITS, MAX_LENGTH_UNITS = 1e-9, 10**12  # in map units; a UTM northing in millimeters is below 1e10


def add_sampling_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument_group("poses of rendered views, in the poses' frame and units").add_argument
    add_argument("--sampling", choices=SAMPLERS, help="(default: auto, or what the options below imply)")
    add_argument(
        "--box", type=float, nargs=6, metavar=("X0", "Y0", "Z0", "X1", "Y1", "Z1"), help="two opposite corners"
    )
    add_argument("--along", type=Path, metavar="FILE", help="a TUM or EuRoC trajectory of the camera's optical frame")
    add_argument("--spacing", type=float, help="between the points of the grid (default: a twelfth of its reach)")
    add_argument("--reach", type=float, help="of the grid from the capture (default: 0.35 of the scene's depth)")


def parse_sampling(args: argparse.Namespace) -> SamplingConfig:
    grid_lengths = [length for length in (args.spacing, args.reach) if length is not None]
    check_range("--spacing", args.spacing, MIN_LENGTH_UNITS, MAX_LENGTH_UNITS)
    check_range("--reach", args.reach, MIN_LENGTH_UNITS, MAX_LENGTH_UNITS)
    for coordinate in args.box or []:
        check_range("--box", coordinate, -MAX_LENGTH_UNITS, MAX_LENGTH_UNITS)
    implied_samplers = [
        (args.sampling, args.sampling),
        ("box", args.box),
        ("trajectory", args.along),
        ("grid", grid_lengths),
    ]
    requested_samplers = {name for name, value in implied_samplers if value}
    if len(requested_samplers) > 1:
        raise RelocError(f"the options ask for {' and '.join(sorted(requested_samplers))} sampling at once; choose one")
    trajectory = args.along and read_trajectory(args.along).poses
    return SamplingConfig(
        requested_samplers.pop() if requested_samplers else "auto", args.box, trajectory, args.spacing, args.reach
    )
