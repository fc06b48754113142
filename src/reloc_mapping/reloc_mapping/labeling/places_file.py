"""Reading named places from GeoJSON or from a table."""

import json
import math
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from reloc_core import RelocError
from reloc_core.io.input_file import open_file
from reloc_core.io.text_file import read_text
from reloc_core.runtime.terminal import print_note
from reloc_mapping.tables import read_table
from reloc_mapping.tables.columns import LENGTH_UNITS, Column, find_unit
from reloc_mapping.tables.places import ELEVATION_ROLE, find_place_column
from reloc_terrain.labels.places import Places
from reloc_terrain.labels.text import normalize_text

MAX_PLACES_BYTES, PLACES_KIND = 50_000_000, "a file of places"
GEOJSON_SUFFIXES = (".geojson", ".json")
MAX_COORDINATES = (360, 90, 100_000)  # the magnitudes of longitude, latitude and elevation


def read_places(path: Path) -> Places:
    """Places with no name are skipped, with a note."""
    is_geojson = path.suffix.lower() in GEOJSON_SUFFIXES
    places, numbers = read_geojson_places(path) if is_geojson else read_table_places(path)
    if len(invalid_rows := np.flatnonzero((np.abs(places.coordinates) > MAX_COORDINATES).any(axis=1))):
        longitude, latitude, elevation = places.coordinates[row := invalid_rows[0]]
        raise RelocError(
            f"{path}, {'feature' if is_geojson else 'line'} {numbers[row]}: longitude {longitude:g}, latitude "
            f"{latitude:g} or elevation {elevation:g} is out of range; give WGS 84 degrees and metres"
        )
    names = list(map(normalize_text, places.names))
    if not any(names):
        raise RelocError(f"{path}: has no point with a name; give each place a name and a position")
    if unnamed_count := names.count(""):
        print_note(f"{path}: skipped {unnamed_count} places with no name")
    return Places(list(filter(None, names)), places.coordinates[list(map(bool, names))])


def read_table_places(path: Path) -> tuple[Places, list[int]]:
    """The places, and their line numbers."""
    with open_file(path, MAX_PLACES_BYTES, PLACES_KIND):
        table = read_table(path, f"longitude latitude {ELEVATION_ROLE}", requires_header=True)
    coordinates = np.pad(table.values, ((0, 0), (0, 3 - table.values.shape[1])), constant_values=math.nan)
    return Places(table.names, coordinates), table.line_numbers


def read_geojson_places(path: Path) -> tuple[Places, list[int]]:
    """The places, and the 1-based numbers of their features. Features that are no points are skipped, with a note."""
    try:
        document = json.loads(read_text(path, MAX_PLACES_BYTES, PLACES_KIND), strict=False)
    except (ValueError, RecursionError) as error:
        raise RelocError(f"{path}: is not valid JSON ({error}); export it again as GeoJSON") from error
    match document:
        case {"features": list(features)}:
            pass
        case {"geometry": _}:
            features = [document]
        case _:
            raise RelocError(f"{path}: is no GeoJSON FeatureCollection; export the places as one")
    names, coordinates, numbers = [], [], []
    for number, feature in enumerate(features, 1):
        match feature:
            case {
                "geometry": {"type": "Point", "coordinates": position}
                | {"type": "MultiPoint", "coordinates": [position]}
            }:
                name, elevation = parse_properties(feature.get("properties"))
                names.append(name)
                coordinates.append(parse_position(position, elevation, f"{path}, feature {number}"))
                numbers.append(number)
    if numbers and len(numbers) < len(features):
        print_note(f"{path}: skipped {len(features) - len(numbers)} features that are not points")
    return Places(names, np.reshape(coordinates, (-1, 3))), numbers


def parse_position(position: Any, elevation: float, location: str) -> tuple[float, float, float]:
    """The position's own elevation is used only if `elevation` is NaN."""
    values = [parse_number(value) for value in position[:3]] if isinstance(position, list) else []
    longitude, latitude, own_elevation, *_ = *values, math.nan, math.nan, math.nan
    if math.isnan(longitude) or math.isnan(latitude):
        raise RelocError(f"{location}: has the coordinates {position!s:.40}; give [longitude, latitude] as numbers")
    return longitude, latitude, own_elevation if math.isnan(elevation) else elevation


def parse_properties(properties: Any) -> tuple[str, float]:
    """The name, and the elevation in meters or NaN."""
    if not isinstance(properties, dict):
        return "", math.nan
    values = {key: value for key, value in properties.items() if type(value) in (str, int, float) and value != ""}
    name_key, elevation_key, meters_per_unit = find_property_keys(tuple(values))
    return str(values.get(name_key, "")), parse_number(values.get(elevation_key)) * meters_per_unit


@lru_cache(maxsize=4096)
def find_property_keys(keys: tuple[str, ...]) -> tuple[str | None, str | None, float]:
    """The keys of the name and of the elevation, which are named as a table's columns, and the elevation's unit."""
    columns = list(map(Column.from_cell, keys))
    name_index, elevation_index = (find_place_column(columns, role) for role in ("name", ELEVATION_ROLE))
    name_key = None if name_index is None else keys[name_index]
    if elevation_index is None:
        return name_key, None, 1.0
    return name_key, keys[elevation_index], find_unit(columns[elevation_index].unit, LENGTH_UNITS) or 1.0


def parse_number(value: Any) -> float:
    """NaN unless `value` is a number or its text."""
    with suppress(TypeError, ValueError, OverflowError):
        return math.nan if isinstance(value, bool) else float(value)
    return math.nan
