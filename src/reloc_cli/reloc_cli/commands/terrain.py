"""`reloc terrain`."""

import argparse
from pathlib import Path

from reloc_core.errors import RelocError
from reloc_core.io.outputs import Output, check_outputs
from reloc_core.map.container import Map
from reloc_core.runtime.terminal import print_line, print_note
from reloc_mapping.output_kinds import MAP_KIND
from reloc_terrain.building.reference_systems import METERS_PER_UNIT, ReadOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dem",
        type=Path,
        nargs="+",
        metavar="DEM",
        help="a GeoTIFF, an SRTM tile (.hgt or .zip), or a directory of them",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="MAP", help="the map to write")
    add_argument = parser.add_argument_group("for files that do not state it").add_argument
    add_argument("--crs", help="the coordinate reference system, such as EPSG:32632")
    add_argument("--heights", choices=["ellipsoid", "sea-level"], help="the vertical datum (default: unknown)")
    add_argument("--height-unit", choices=METERS_PER_UNIT, help="the unit of the heights (default: m)")


def run_subcommand(args: argparse.Namespace) -> None:
    check_outputs([Output(args.out, "--out", MAP_KIND)], args.dem)
    try:
        from reloc_cli.commands.info import describe_map
        from reloc_mapping.progress import track_progress
        from reloc_terrain.building.build import build_terrain_map
    except ModuleNotFoundError as error:
        raise RelocError(
            f'this needs {error.name}; install reloc[terrain] with pip install ".[terrain]" in a clone of reloc'
        ) from error
    options = ReadOptions(args.crs, args.heights and args.heights.replace("-", "_"), args.height_unit)
    map = build_terrain_map(args.dem, options, track_progress)
    map.save(args.out)
    for note in list_notes(map):
        print_note(note)
    for line in (f"Wrote {args.out}", *describe_map(map).split("\n")):
        print_line(line)


def list_notes(map: Map) -> list[str]:
    """What the user can do to get a better map."""
    notes, terrain = [], map.terrain
    if terrain.cell_size > 1.5 * (resolution := map.info["source_resolution"]):
        notes.append(
            f"Coarsened the grid from {resolution:g} m to {terrain.cell_size:.3g} m; a smaller area stays finer"
        )
    uncertainty = f"so altitudes have a sigma of {terrain.height_offset_sigma:g} m"
    if map.info["source_vertical_datums"] == ["unknown"]:
        notes.append(f"The vertical datum is not stated, {uncertainty}; give --heights sea-level or ellipsoid")
    elif map.vertical_datum != "ellipsoid":
        notes.append(f"No geoid grid is installed, {uncertainty}; install one, as with apt install proj-data")
    return notes
