"""The columns that only a table of control points has: a pixel, and the point's name."""

import re
from dataclasses import replace

from reloc_mapping.tables.columns import Column

PIXEL_ROLES = ("pixel_x", "pixel_y")
PIXEL_WORDS = r"(px|pix|pixels?|im|img|image|photo|mark)"
# The names of a pixel's two columns, each followed by its annotation. The first pair that a header has wins.
PIXEL_PATTERNS = [
    tuple(rf"{PIXEL_WORDS}_?({axis})(_{PIXEL_WORDS})?|({axis})_?(in_)?{PIXEL_WORDS}" for axis in ("x|u", "y|v")),
    (rf"u(_{PIXEL_WORDS})?", rf"v(_{PIXEL_WORDS})?"),
    (rf"({PIXEL_WORDS}_)?col(umn)?(_{PIXEL_WORDS})?", rf"({PIXEL_WORDS}_)?row(_{PIXEL_WORDS})?"),
    ("px", "py"),
]
POINT_PATTERN = r"((ground_)?control_)?(point|pt|gcp|marker|target)(_?(name|label|id|no|number))?"
GENERIC_POINT_NAMES = ("name", "label", "id")  # the point's, if another column names the image


def assign_mark_roles(columns: list[Column]) -> list[Column]:
    """Elsewhere `u` is a height, `px` a position and `name` an image, so these roles replace the usual ones."""
    names = [column.name + f"_{column.unit}" * bool(column.unit) for column in columns]

    def find_index(pattern: str) -> int | None:
        return next((index for index, name in enumerate(names) if re.fullmatch(pattern, name)), None)

    pairs = ([find_index(pattern) for pattern in patterns] for patterns in PIXEL_PATTERNS)
    roles = dict(zip(next((pair for pair in pairs if None not in pair), []), PIXEL_ROLES))
    point_indices = [find_index(POINT_PATTERN)]
    if sum(column.role in ("name", "key") for column in columns) > 1:
        point_indices += map(find_index, GENERIC_POINT_NAMES)
    roles[next((index for index in point_indices if index is not None), None)] = "point"
    return [replace(column, role=roles.get(index, column.role)) for index, column in enumerate(columns)]
