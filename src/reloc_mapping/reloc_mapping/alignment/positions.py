"""A table of the positions at which images were taken."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.poses import Array
from reloc_mapping.tables import Table, read_table

MAX_ANGLE_DEGREES = (90, 180)  # latitude, longitude
MAX_GEODETIC_EXTENT_DEGREES = 0.02  # about 2 km; as metres, less than any survey spans


@dataclass(frozen=True)
class ImagePositions:
    names: list[str]
    locations: list[str]  # file and line, for error messages
    coordinates: Array  # x, y and z in metres; or latitude, longitude and altitude
    is_geodetic: bool
    is_z_up: bool  # whether the header names the third coordinate as a height


def read_positions(path: Path) -> ImagePositions:
    return parse_positions(read_table(path, "x y z"))


def parse_positions(table: Table, geodetic_coordinates: Array | None = None) -> ImagePositions:
    """`geodetic_coordinates` replace those of `table`, which are then in another coordinate reference system."""
    if geodetic_coordinates is None and table.header.get_column("x").role == "longitude":
        geodetic_coordinates = table.values[:, [1, 0, 2]]
    is_geodetic = geodetic_coordinates is not None
    coordinates = table.values[:, :3] if geodetic_coordinates is None else geodetic_coordinates
    locations = [table.get_location(row) for row in range(len(coordinates))]
    horizontal = np.abs(coordinates[:, :2])
    if is_geodetic and len(rows := np.flatnonzero((horizontal > MAX_ANGLE_DEGREES).any(axis=1))):
        raise RelocError(f"{locations[rows[0]]}: latitude or longitude is out of range; give decimal degrees")
    if (
        not is_geodetic
        and horizontal.max() <= 180
        and 0 < np.ptp(horizontal, axis=0).max() < MAX_GEODETIC_EXTENT_DEGREES
    ):
        raise RelocError(
            f"{table.path}: x and y vary by less than {MAX_GEODETIC_EXTENT_DEGREES}, as degrees do; "
            "add the header: image latitude longitude altitude"
        )
    return ImagePositions(table.names, locations, coordinates, is_geodetic, table.header.get_column("z").is_up)
