"""Reading control points: a table with a header, or OpenDroneMap's gcp_list.txt."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.poses import Array
from reloc_mapping.alignment.control_points.crs import CRS_PATTERN, convert_to_geodetic
from reloc_mapping.alignment.positions import ImagePositions, parse_positions
from reloc_mapping.capture.file_discovery import normalize_name
from reloc_mapping.tables import Table, read_table
from reloc_mapping.tables.cells import Dialect, is_number
from reloc_mapping.tables.reader import read_first_lines, read_fixed_table

VALUE_LAYOUT = "x y z pixel_x pixel_y"
ODM_LAYOUT = "x y z pixel_x pixel_y image point"
MAX_LINE_COUNT = 10_000


@dataclass(frozen=True)
class Mark:
    image_name: str
    pixel: Array
    location: str  # file and line, for error messages


@dataclass(frozen=True)
class ControlPoint:
    name: str
    coordinates: Array  # x, y and z in metres; or latitude, longitude and altitude
    marks: list[Mark] = field(default_factory=list)


@dataclass(frozen=True)
class ControlPoints:
    path: Path
    points: list[ControlPoint]
    is_geodetic: bool
    is_z_up: bool


def read_control_points(path: Path) -> ControlPoints:
    """A row is one mark. A point's rows have its name or, if the file has no names, its coordinates."""
    table, positions = _read_rows(path)
    points: dict[object, ControlPoint] = {}
    for row, (coordinates, location) in enumerate(zip(positions.coordinates, positions.locations)):
        name = table.point_names[row] if table.point_names else ""
        new_point = ControlPoint(name or f"the point of line {table.line_numbers[row]}", coordinates)
        point = points.setdefault(normalize_name(name) or tuple(coordinates), new_point)
        if not np.array_equal(point.coordinates, coordinates):
            raise RelocError(f"{location}: {name} has other coordinates in {point.marks[0].location}; correct one")
        point.marks.append(Mark(table.names[row], table.values[row, 3:], location))
    return ControlPoints(path, [*points.values()], positions.is_geodetic, positions.is_z_up)


def _read_rows(path: Path) -> tuple[Table, ImagePositions]:
    """A first line that names a CRS applies to either layout."""
    lines = read_first_lines(path, MAX_LINE_COUNT + 1)
    if len(lines) > MAX_LINE_COUNT:
        raise RelocError(f"{path}: has more than the limit of {MAX_LINE_COUNT:,} lines; remove some marks")
    if len(lines) < 2 or not CRS_PATTERN.match(crs_name := lines[0][1].strip('\t ,;"')):
        table = read_table(path, VALUE_LAYOUT, requires_header=True)
        return table, parse_positions(table)
    if sum(map(is_number, Dialect.from_lines([lines[1][1]]).split_line(lines[1][1]))) >= 3:
        table = read_fixed_table(path, ODM_LAYOUT, VALUE_LAYOUT, min_line_number=lines[1][0])
    else:
        table = read_table(path, VALUE_LAYOUT, requires_header=True, min_line_number=lines[1][0])
    return table, parse_positions(table, convert_to_geodetic(table, crs_name))
