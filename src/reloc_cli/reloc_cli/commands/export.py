"""`reloc export`."""

import argparse
from dataclasses import fields
from pathlib import Path

from reloc_cli.map_input import load_capture_map
from reloc_core.errors import RelocError
from reloc_core.io.outputs import EMPTY_DIRECTORY, Output, check_outputs
from reloc_core.runtime.command_line import check_range
from reloc_core.runtime.terminal import print_line
from reloc_mapping.export.colmap import export_colmap
from reloc_mapping.export.kml import KML_KIND, export_kml
from reloc_mapping.export.nav2 import get_grid_paths, write_grid
from reloc_mapping.export.occupancy import GridSettings, build_occupancy_grid
from reloc_mapping.export.ply import export_ply
from reloc_mapping.output_kinds import GRID_IMAGE_KIND, GRID_YAML_KIND, PLY_KIND

SPARSE_FORMATS = {
    "colmap": (export_colmap, EMPTY_DIRECTORY),
    "ply": (export_ply, PLY_KIND),
    "kml": (export_kml, KML_KIND),
}
# By the name in GridSettings: the range in meters, and the description.
GRID_OPTIONS = {
    "resolution": (0.01, 0.25, "a cell's side"),
    "min_height": (0.02, 10, "the height above the floor from which a point is an obstacle"),
    "max_height": (0.02, 10, "the robot's height"),
    "floor_z": (-(10**7), 10**7, "the floor's z in the map's frame"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("map", type=Path, metavar="MAP")
    add_argument("--to", required=True, choices=[*SPARSE_FORMATS, "grid"], help="the format")
    description = (
        "a new directory for colmap, FILE.ply, FILE.kml, or FILE.yaml for a grid, whose image goes to FILE.pgm"
    )
    add_argument("--out", type=Path, required=True, metavar="PATH", help=description)
    group = parser.add_argument_group("with --to grid")
    for field in fields(GridSettings):
        description = f"{GRID_OPTIONS[field.name][2]} (default: {field.default or 'estimated'})"
        group.add_argument(format_option(field.name), type=float, metavar="METRES", help=description)


def run_subcommand(args: argparse.Namespace) -> None:
    options = {name: value for name in GRID_OPTIONS if (value := getattr(args, name)) is not None}
    if args.to == "grid":
        export_grid(args.map, args.out, parse_grid_settings(options))
        return
    if options:
        raise RelocError(f"{format_option(next(iter(options)))} has no effect with --to {args.to}; omit it")
    export_map, kind = SPARSE_FORMATS[args.to]
    check_outputs([Output(args.out, "--out", kind)], [args.map])
    map = load_capture_map(args.map, "`reloc export`")
    if args.to == "kml" and not map.datum:
        raise RelocError(
            f"{args.map}: has no datum, which KML needs; build it from photos with GPS tags, or run `reloc align` "
            "with --positions or --control-points of latitude and longitude"
        )
    print_line(f"Wrote {args.out}: {export_map(map, args.out)}")


def export_grid(map_path: Path, output_path: Path, settings: GridSettings) -> None:
    if output_path.is_dir():
        raise RelocError(f"{output_path}: is a directory; give --out a file, such as {output_path / 'grid.yaml'}")
    yaml_path, image_path = get_grid_paths(output_path)
    check_outputs(
        [Output(yaml_path, "--out", GRID_YAML_KIND), Output(image_path, "--out", GRID_IMAGE_KIND)], [map_path]
    )
    map = load_capture_map(map_path, "`reloc export`")
    try:
        grid = build_occupancy_grid(map, settings)
    except RelocError as error:
        raise RelocError(f"{map_path}: {str(error).removeprefix(f'{map_path}: ')}") from error
    print_line(f"Wrote {yaml_path} and {image_path}: {write_grid(grid, yaml_path, image_path)}")


def parse_grid_settings(options: dict[str, float]) -> GridSettings:
    for name, value in options.items():
        check_range(format_option(name), value, *GRID_OPTIONS[name][:2])
    settings = GridSettings(**options)
    if settings.max_height <= settings.min_height:
        raise RelocError(f"--max-height {settings.max_height:g} must exceed --min-height {settings.min_height:g}")
    return settings


def format_option(name: str) -> str:
    return f"--{name.replace('_', '-')}"
