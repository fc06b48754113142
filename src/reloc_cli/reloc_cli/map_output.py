"""The output of a command that writes a map: the map's file, and its report."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from reloc_cli.commands.info import describe_map
from reloc_core.io.outputs import Output, check_outputs
from reloc_core.map.container import Map
from reloc_core.runtime.terminal import print_line
from reloc_mapping.evaluation.report import write_report
from reloc_mapping.output_kinds import MAP_KIND, REPORT_KIND


def add_output_argument(parser: argparse.ArgumentParser) -> None:
    description = "the map to write; its report goes to MAP.html"
    parser.add_argument("--out", type=Path, required=True, metavar="MAP", help=description)


def get_report_path(map_path: Path) -> Path:
    return Path(f"{map_path}.html")


def check_map_outputs(map_path: Path, inputs: Iterable[Path | None]) -> None:
    check_outputs(
        [Output(map_path, "--out", MAP_KIND), Output(get_report_path(map_path), "--out", REPORT_KIND)], inputs
    )


def write_changed_map(path: Path, map: Map, notes: list[str]) -> None:
    """Save `map` and its report, and print `notes` and its description."""
    map.save(path)
    write_report(get_report_path(path), map, [], path.name, notes=notes)
    for line in (*notes, f"Wrote {path} and {get_report_path(path)}", *describe_map(map).split("\n")):
        print_line(line)
