"""`reloc study`."""

import argparse
import json
from pathlib import Path

from reloc_cli.cache_directory import open_cache_directory
from reloc_cli.training_options import MIN_TRANSLATION_VIEW_COUNT, add_training_arguments, parse_training_settings
from reloc_core.errors import RelocError
from reloc_core.io.files import write_atomically
from reloc_core.io.outputs import Output, check_outputs
from reloc_core.runtime.command_line import list_input_paths
from reloc_core.runtime.terminal import print_line, print_note
from reloc_mapping.cache import Cache
from reloc_mapping.capture.formats import read_capture
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.learning.models import MODELS
from reloc_mapping.learning.settings import EFFORTS
from reloc_mapping.output_kinds import STUDY_KIND
from reloc_mapping.study.labeled_queries import read_scene_queries
from reloc_mapping.study.training_sets import SET_NAMES, needs_rendered_views


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument(
        "scene", type=Path, metavar="SCENE", help="a directory with capture/, and query directories with truth.txt"
    )
    add_argument(
        "--out", type=Path, default=Path("study.html"), metavar="FILE.html", help="the report (default: study.html)"
    )
    for option, names in (("--models", [*MODELS]), ("--sets", [*SET_NAMES])):
        add_argument(
            option, type=str.lower, nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names)
        )
    add_argument("--metric", action="store_true", help="the poses are in metres, though the capture does not say so")
    add_argument("--json", action="store_true", help="also print the results as one JSON object")
    add_training_arguments(parser, [*EFFORTS], default_effort="quick")


def run_subcommand(args: argparse.Namespace) -> None:
    inputs = list_input_paths(args, "out")
    check_outputs([Output(args.out, "--out", STUDY_KIND)], inputs)
    models, set_names = [*dict.fromkeys(args.models)], [*dict.fromkeys(args.sets)]
    settings, queries = parse_training_settings(args, models), read_scene_queries(args.scene)
    if args.views is not None and args.views < MIN_TRANSLATION_VIEW_COUNT and any(map(needs_rendered_views, set_names)):
        raise RelocError(f"sets of rendered or translated views need --views {MIN_TRANSLATION_VIEW_COUNT} or more")
    with open_cache_directory(args.out, inputs) as cache:
        capture = read_capture(args.scene / "capture", cache.path, CaptureOptions(metric=args.metric, seed=args.seed))
        cache.protect_capture(capture)
        from reloc_mapping.study.experiments import (
            Study,  # torch takes seconds to import, so bad input is refused first
        )
        from reloc_mapping.study.page import render_page

        for results in Study(capture, queries, Cache(cache.path), settings).run_experiments(models, set_names):
            with write_atomically(args.out) as stream:
                stream.write(render_page(results, args.scene.resolve().name))
    print_note(f"Wrote {args.out}")
    if args.json:
        print_line(json.dumps(results))
