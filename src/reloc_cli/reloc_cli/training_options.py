"""The command-line options that `reloc build` and `reloc study` share."""

import argparse
from pathlib import Path

from reloc_cli.sampling_options import add_sampling_arguments, parse_sampling
from reloc_core.errors import RelocError
from reloc_core.runtime.command_line import MAX_SEED, check_range
from reloc_mapping.learning.models import LOSSES, MODELS
from reloc_mapping.learning.settings import BuildSettings
from reloc_mapping.model_files import check_mesh_file
from reloc_sim.renderers import RENDERERS

MAX_VIEW_COUNT = 100_000
MIN_TRANSLATION_VIEW_COUNT = 10


def add_training_arguments(parser: argparse.ArgumentParser, efforts: list[str], default_effort: str) -> None:
    add_argument = parser.add_argument
    add_argument(
        "--effort", choices=efforts, default=default_effort, help=f"how long to train (default: {default_effort})"
    )
    add_argument("--views", type=int, metavar="N", help="training views to render; 0 trains on the photos alone")
    add_argument("--renderer", choices=RENDERERS, default="embedded")
    add_argument(
        "--mesh", type=Path, metavar="FILE", help="your own PLY, OBJ or GLB of the scene, in the capture's frame"
    )
    add_argument("--seed", type=int, default=0)
    add_argument = parser.add_argument_group("networks that regress the pose directly").add_argument
    add_argument("--loss", choices=LOSSES, help=f"(default: {BuildSettings.loss}, or beta with --beta)")
    add_argument(
        "--beta", type=float, help="the weight of the quaternion, in map units (default: twice the scene's depth)"
    )
    add_sampling_arguments(parser)


def parse_training_settings(args: argparse.Namespace, models: list[str]) -> BuildSettings:
    check_range("--views", args.views, 0, MAX_VIEW_COUNT)
    check_range("--seed", args.seed, 0, MAX_SEED)
    if args.mesh:
        check_mesh_file(args.mesh)
    if args.beta is not None and (args.loss not in (None, "beta") or not 0 < args.beta < 1e9):
        raise RelocError("--beta belongs to --loss beta, and must be above 0 and below 1e9")
    loss = "beta" if args.beta else args.loss
    if loss and not any(MODELS[model].is_direct for model in models):
        raise RelocError("--loss and --beta are for networks that regress the pose directly; choose such a model")
    sampling = parse_sampling(args)
    return BuildSettings(
        args.effort,
        args.views,
        args.renderer,
        args.mesh,
        sampling,
        args.seed,
        loss=loss or BuildSettings.loss,
        beta=args.beta,
    )
