"""The `reloc` command."""

import argparse
import sys
from importlib import import_module

from reloc_cli import __version__
from reloc_core.runtime.command_line import ArgumentParser, run_command

COMMANDS = {
    "build": "build a map from one or more captures",
    "terrain": "build a map from elevation models",
    "add": "join a capture or another map to a map",
    "remove": "remove a capture or a range of frames from a map",
    "locate": "locate images in a map",
    "label": "draw the names of visible places on photos and videos, in a terrain map",
    "eval": "score a map on images with true poses, or find where it is stale",
    "mesh": "reconstruct the textured mesh of a capture",
    "align": "transform a map into the frame that the robot navigates in",
    "info": "describe a map",
    "export": "write a map as a COLMAP model, a point cloud, an occupancy grid or KML",
    "render": "render views of a mesh as a data set",
    "study": "compare the published methods on a scene with true query poses",
}


def join_near_arguments(arguments: list[str]) -> list[str]:
    """Join `--near 44.27, -71.3`. With nargs="+", --near would also consume the paths after it."""
    joined: list[str] = []
    for argument in arguments:
        is_near_value = joined[-2:-1] == ["--near"] or "".join(joined[-1:]).startswith("--near=")
        if is_near_value and joined[-1].endswith(",") and not argument.startswith("--"):
            argument = joined.pop() + argument
        joined.append(argument)
    return joined


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = ArgumentParser(prog="reloc", description="Estimate a camera's pose from one image.")
    parser.add_argument("--version", action="version", version=f"reloc {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:  # Import only the selected command, to keep startup fast.
            module = import_module(f"reloc_cli.commands.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run_subcommand)
    return parser.parse_args(join_near_arguments(arguments))


def main(arguments: list[str] | None = None) -> int:
    def parse_and_run() -> None:
        args = parse_arguments(sys.argv[1:] if arguments is None else arguments)
        args.run(args)

    return run_command("reloc", parse_and_run)
