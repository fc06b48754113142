"""`reloc remove`."""

import argparse
from pathlib import Path

from reloc_cli.cache_directory import open_cache_directory
from reloc_cli.map_input import load_capture_map
from reloc_cli.map_output import add_output_argument, check_map_outputs, write_changed_map
from reloc_core.errors import RelocError
from reloc_core.map.container import Map
from reloc_core.poses import Array
from reloc_mapping.editing.removal import remove_frames


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("map", type=Path, metavar="MAP")
    add_argument = parser.add_mutually_exclusive_group(required=True).add_argument
    add_argument("--capture", type=int, metavar="INDEX", help="a capture, as `reloc info` lists them")
    add_argument(
        "--frames",
        nargs=2,
        metavar=("FIRST", "LAST"),
        help="an inclusive range, by the ids or the names that `reloc info --json` lists",
    )
    add_output_argument(parser)


def run_subcommand(args: argparse.Namespace) -> None:
    check_map_outputs(args.out, [])
    with open_cache_directory(args.out, [args.map]):  # Its lock keeps two commands from changing one map.
        map = load_capture_map(args.map, "`reloc remove`")
        try:
            frame_ids = select_frame_range(map, *args.frames) if args.frames else select_capture(map, args.capture)
        except RelocError as error:
            raise RelocError(f"{args.map}: {error}") from error
        if not (reduced_map := remove_frames(map, frame_ids)):
            raise RelocError(f"{args.map}: no landmark would be left; remove fewer frames")
        write_changed_map(args.out, reduced_map, [f"Removed {len(frame_ids)} frames"])


def select_capture(map: Map, capture_index: int) -> Array:
    if capture_index not in map.capture_names:
        raise RelocError(f"has no capture {capture_index}; give one of {', '.join(f'{i}' for i in map.capture_names)}")
    return map.frame_ids[map.frame_capture_indices == capture_index]


def select_frame_range(map: Map, first: str, last: str) -> Array:
    first_id, last_id = parse_frame_id(map, first), parse_frame_id(map, last)
    if not len(frame_ids := map.frame_ids[(first_id <= map.frame_ids) & (map.frame_ids <= last_id)]):
        raise RelocError(f"has no frame from id {first_id} to {last_id}; give the lower id first, from `reloc info`")
    return frame_ids


def parse_frame_id(map: Map, text: str) -> int:
    """A number must be written as `reloc info` writes an id, because 000120 may be meant as the stem of a name."""
    matches = [frame_id for frame_id, name in zip(map.frame_ids.tolist(), map.frame_names) if name == text]
    if len(matches) > 1:
        raise RelocError(f"has {len(matches)} frames named {text}; give one of their ids, {matches}")
    if not matches and text not in (f"{frame_id}" for frame_id in map.frame_ids):
        raise RelocError(f"has no frame with the id or name {text!r}; `reloc info --json` lists them")
    return matches[0] if matches else int(text)
