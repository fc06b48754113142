"""A table of true poses on the Earth."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from reloc_core import Map, RelocError
from reloc_mapping.capture.trajectory import Trajectory, make_trajectory
from reloc_mapping.evaluation.terrain.geodetic_poses import convert_geodetic_to_pose
from reloc_mapping.evaluation.terrain.results import ANGLE_NAMES
from reloc_mapping.tables import Table, read_table
from reloc_mapping.tables.columns import ANGLE_UNITS, find_unit
from reloc_terrain import convert_geodetic_to_position

GEODETIC_LAYOUT = "latitude longitude altitude heading pitch roll"
MAX_MAGNITUDES = (90, 360, 100_000, 360, 90, 360)  # of those columns, in degrees and meters


def read_geodetic_trajectory(path: Path, map: Map) -> Trajectory:
    """The poses are in the frame of the terrain map `map`."""
    assert map.datum
    table = read_table(path, GEODETIC_LAYOUT)
    values = table.values * [1, 1, 1, *get_angle_factors(table)]
    for row, column in np.argwhere(np.abs(values) > MAX_MAGNITUDES)[:1].tolist():
        raise RelocError(
            f"{table.get_location(row)}: {GEODETIC_LAYOUT.split()[column]} {values[row, column]:g} is out of range; "
            f"give degrees and metres, in the columns: image {GEODETIC_LAYOUT}"
        )
    if not any(is_on_terrain(map, *row[:2]) for row in values):
        raise RelocError(f"{path}: has no position on the terrain; check the order and signs of latitude and longitude")
    return make_trajectory(table, np.array([convert_geodetic_to_pose(row, map.datum) for row in values]))


def get_angle_factors(table: Table) -> list[float]:
    """The factors that convert heading, pitch and roll to degrees."""
    units = [table.header.get_column(name).unit for name in ANGLE_NAMES]
    factors = [find_unit(unit, ANGLE_UNITS) for unit in units]
    # An annotation that all three share is a unit. One of a single column may be a description.
    has_unknown_unit = factors[0] is None and units[0] and len(set(units)) == 1
    if has_unknown_unit or (None in factors and {*factors} - {None, 1.0}):
        raise RelocError(f"{table.path}: give each of heading, pitch and roll a unit, either [deg] or [rad]")
    return [factor or 1.0 for factor in factors]


def is_on_terrain(map: Map, latitude: float, longitude: float) -> bool:
    with suppress(RelocError):
        convert_geodetic_to_position(map, latitude, longitude)
        return True
    return False
