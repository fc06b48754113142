"""`reloc build`."""

import argparse
from dataclasses import replace
from pathlib import Path

from reloc_cli.cache_directory import open_cache_directory
from reloc_cli.commands.info import describe_map
from reloc_cli.map_input import load_capture_map
from reloc_cli.map_output import add_output_argument, check_map_outputs, get_report_path
from reloc_cli.training_options import MIN_TRANSLATION_VIEW_COUNT, add_training_arguments, parse_training_settings
from reloc_core.errors import RelocError
from reloc_core.io.files import has_magic_bytes
from reloc_core.map.container import Map
from reloc_core.map.map_file import MAGIC
from reloc_core.runtime.command_line import check_range, list_input_paths
from reloc_core.runtime.terminal import print_line, print_note
from reloc_mapping.build import build_map
from reloc_mapping.cache import Cache
from reloc_mapping.capture.formats import add_capture_arguments, read_capture_from_args
from reloc_mapping.evaluation.metrics import EvaluationSample, format_quality_rating
from reloc_mapping.evaluation.report import write_report
from reloc_mapping.held_out_images import explain_worst_frames
from reloc_mapping.joint_capture import JointCapture
from reloc_mapping.learning.models import MODELS
from reloc_mapping.learning.settings import EFFORTS, INSTANT_EFFORT, BuildSettings
from reloc_mapping.model_files import find_weights_file
from reloc_mapping.ray_cluster import check_ray_address

MAX_ROUND_COUNT = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_capture_arguments(parser, nargs="+")
    add_output_argument(parser)
    add_training_arguments(parser, [INSTANT_EFFORT, *EFFORTS], default_effort="normal")
    parser.add_argument(
        "--ray",
        metavar="local|ADDRESS",
        help="build the submaps on Ray: on this machine, or on the cluster at HOST:PORT",
    )
    add_argument = parser.add_argument_group("the published methods").add_argument
    add_argument(
        "--model",
        type=str.lower,
        choices=MODELS,
        default="points",
        help="the network (default: points, the most accurate)",
    )
    add_argument(
        "--translate", action="store_true", help="learn to make the rendered views look captured, and train on those"
    )
    add_argument(
        "--init",
        metavar="SOURCE",
        help="start from a map's network, a file of weights, or hf:OWNER/NAME on Hugging Face",
    )
    add_argument(
        "--rounds", type=int, default=1, metavar="N", help="train up to N rounds, while the held-out error falls"
    )


def run_subcommand(args: argparse.Namespace) -> None:
    report_path = get_report_path(args.out)
    inputs = list_input_paths(args, "out") + ([Path(args.init)] if args.init else [])
    check_map_outputs(args.out, inputs)
    settings = parse_settings(args)
    if args.ray is not None:
        check_ray_address(args.ray)

    def write_outputs(map: Map, samples: list[EvaluationSample]) -> None:
        map.save(args.out)
        worst_images = explain_worst_frames(joint_capture.capture, Cache(cache.path), map, samples)
        write_report(report_path, map, samples, f"{args.out.name}: held-out frames", worst_images=worst_images)

    def write_instant_map(map: Map, samples: list[EvaluationSample]) -> None:
        if not args.out.exists() or not args.out.stat().st_size:
            write_outputs(joint_capture.label_map(map), samples)
            print_note(f"Wrote {args.out} with no network: it can be used while the network trains")

    with open_cache_directory(args.out, inputs) as cache:
        captures = [read_capture_from_args(args, cache.path, path) for path in args.capture]
        for capture in captures:
            cache.protect_capture(capture)
            for note in capture.notes:
                print_note(note)
        joint_capture = JointCapture.from_captures(captures, Cache(cache.path), settings.seed)
        map, samples = build_map(joint_capture.capture, Cache(cache.path), settings, write_instant_map, args.ray)
        map = joint_capture.label_map(map)
        map.info.update({"init": Path(args.init).name} if args.init else {})
        write_outputs(map, samples)
        summary = [*describe_map(map).split("\n"), format_quality_rating(samples, map)]  # Submaps are in the cache.
    for line in (f"Wrote {args.out} and {report_path}", *summary):
        print_line(line)


def parse_settings(args: argparse.Namespace) -> BuildSettings:
    settings = replace(
        parse_training_settings(args, [args.model]), model=args.model, translate=args.translate, rounds=args.rounds
    )
    if args.effort == INSTANT_EFFORT and (
        args.init or args.along or settings != BuildSettings(args.effort, seed=args.seed)
    ):
        raise RelocError("--effort instant makes no mesh, views or network; omit the options for those, or the effort")
    check_range("--rounds", args.rounds, 1, MAX_ROUND_COUNT)
    if args.translate and args.views is not None and args.views < MIN_TRANSLATION_VIEW_COUNT:
        raise RelocError(f"--translate works on rendered views; give --views {MIN_TRANSLATION_VIEW_COUNT} or more")
    if not args.init:
        return settings
    weights_path = find_weights_file(args.init)
    check_weights_file(weights_path, args.model)
    return replace(settings, init=weights_path)


def check_weights_file(path: Path, model: str) -> None:
    """Reject an incompatible file before mapping starts."""
    map = load_capture_map(path, "--init") if has_magic_bytes(path, MAGIC) else None
    if not (map and map.submaps):
        from reloc_mapping.learning.training.transfer import read_weights  # imports torch

        read_weights(path, MODELS[model].create_network())
    elif map.info.get("model") != model:
        raise RelocError(f"{path}: has no network of --model {model}; give a map that was built with that model")
