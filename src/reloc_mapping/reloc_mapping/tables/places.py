"""The columns of a table of named places."""

import re
from dataclasses import replace

from reloc_mapping.tables.columns import Column

ELEVATION_ROLE = "elevation"  # Only a table of places has it, and its column and its cells are optional.
# For each role, the names of its column in order of preference.
PLACE_PATTERNS = {
    "name": ("name", "label|title", r"(place|peak|summit|mountain|feature)(_?name)?", r"name_\w+|\w+_name"),
    "longitude": (r"(\w+_)?(lon|long|lng|longitude)(_\w+)?", "x"),
    "latitude": (r"(\w+_)?(lat|latitude)(_\w+)?", "y"),
    ELEVATION_ROLE: ("ele|elev|elevation", "alt|altitude", "z|h|height"),
}


def find_place_column(columns: list[Column], role: str) -> int | None:
    matches = (
        index
        for pattern in PLACE_PATTERNS[role]
        for index, column in enumerate(columns)
        if re.fullmatch(pattern, column.name)
    )
    return next(matches, None)


def assign_place_roles(columns: list[Column]) -> list[Column]:
    """Any other column, such as an image or a time, has no role."""
    roles = {find_place_column(columns, role): role for role in PLACE_PATTERNS}
    return [replace(column, role=roles.get(index)) for index, column in enumerate(columns)]
