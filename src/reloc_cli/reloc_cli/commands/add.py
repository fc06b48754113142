"""`reloc add`."""

import argparse
from dataclasses import fields
from pathlib import Path

import numpy as np

from reloc_cli.cache_directory import open_cache_directory
from reloc_cli.map_input import load_capture_map
from reloc_cli.map_output import add_output_argument, check_map_outputs, write_changed_map
from reloc_core.errors import RelocError
from reloc_core.map.alignment_uncertainty import TRANSLATION
from reloc_core.map.container import Map
from reloc_core.runtime.command_line import MAX_SEED, check_range, list_input_paths
from reloc_core.runtime.terminal import print_note
from reloc_mapping.cache import Cache
from reloc_mapping.capture.formats import add_capture_arguments, read_capture_from_args
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.editing.addition import add_source
from reloc_mapping.editing.registration import Registration, register_source
from reloc_mapping.editing.source import Source
from reloc_mapping.evaluation.metrics import format_length
from reloc_mapping.output_kinds import MAP_KIND


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("map", type=Path, metavar="MAP", help="the map to extend; it keeps its frame")
    add_capture_arguments(parser)
    add_output_argument(parser)
    parser.add_argument("--seed", type=int, default=0)
    parser.epilog = "CAPTURE may also be another map."


def run_subcommand(args: argparse.Namespace) -> None:
    check_range("--seed", args.seed, 0, MAX_SEED)
    check_map_outputs(args.out, list_input_paths(args, "out", "map"))
    with open_cache_directory(args.out, list_input_paths(args, "out")) as directory:
        map = load_capture_map(args.map, "`reloc add`")  # under the lock, so that no other change is lost
        cache = Cache(directory.path)
        if args.capture.is_file() and MAP_KIND.matches_path(args.capture):
            check_no_capture_options(args)
            source = Source.from_map(args.capture, load_capture_map(args.capture, "`reloc add`"), cache)
        else:
            capture = read_capture_from_args(args, directory.path)
            directory.protect_capture(capture)
            for note in capture.notes:
                print_note(note)
            source = Source.from_capture(capture, cache)
        registration = register_source(map, source, cache)
        extended_map = add_source(map, registration, cache, args.seed)
        write_changed_map(args.out, extended_map, describe_addition(extended_map, registration))


def check_no_capture_options(args: argparse.Namespace) -> None:
    for option in fields(CaptureOptions):
        if option.name != "seed" and getattr(args, option.name, option.default) != option.default:
            raise RelocError(f"{args.capture}: is a map, so --{option.name.replace('_', '-')} has no effect; omit it")


def describe_addition(map: Map, registration: Registration) -> list[str]:
    capture_index, source, deformation = map.frame_capture_indices[-1], registration.source, registration.deformation
    stored_ids = set[int]().union(
        *(part.keyframes.ids[part.keyframes.capture_indices == capture_index] for part in map.parts)
    )
    scale = np.median([transform.scale for transform in deformation.knot_transforms])
    covariances = deformation.compute_covariances([*source.keyframes])[:, TRANSLATION, TRANSLATION]
    sigma = np.sqrt(np.trace(covariances, axis1=1, axis2=2).max())
    return [
        f"Capture {capture_index}: located {len(registration.supports)} of {len(source.keyframes)} keyframes, "
        f"and stored {len(stored_ids)}",
        f"Registration: scale {scale:.5g}, sigma up to {format_length(sigma, map.metric)}",
    ]
