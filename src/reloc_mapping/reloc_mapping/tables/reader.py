"""Reading a table whose rows have an image's name or a stamp, and numbers."""

import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.io.image_file import IMAGE_SUFFIXES
from reloc_core.io.text_file import read_lines
from reloc_core.poses import Array
from reloc_core.runtime.terminal import print_note
from reloc_mapping.tables.cells import COMMENT, MISSING_VALUES, Dialect, is_number, strip_trailing_comment
from reloc_mapping.tables.columns import LENGTH_UNITS, Column, find_unit
from reloc_mapping.tables.header import KEY_ROLES, Header, parse_header
from reloc_mapping.tables.keys import parse_keys
from reloc_mapping.tables.places import ELEVATION_ROLE

MAX_TABLE_BYTES = 200_000_000
MAX_LINE_LENGTH = 10_000
MAX_PREAMBLE_LINE_COUNT = 1000
SAMPLE_LINE_COUNT = 100
BLANK_LINE = re.compile(r'[\s,;|"\x1a]*')

type Line = tuple[int, str]  # its number, and its text


@dataclass(frozen=True)
class Table:
    path: Path
    header: Header
    names: list[str]  # of the images or, where there are none, the stamps as written
    has_image_names: bool
    stamps: Array | None  # seconds
    values: Array  # a row for each name, with x, y and z in meters
    line_numbers: list[int]
    point_names: list[str] | None = None  # of a table of control points that names them

    def get_location(self, row: int) -> str:
        return f"{self.path}, line {self.line_numbers[row]}"


def read_table(
    path: Path, *layouts: str, ignore_header: bool = False, requires_header: bool = False, min_line_number: int = 1
) -> Table:
    """A layout names the columns after the key, as in "x y z". A table with no header has the one of its width.

    `values` are in the order of the first layout, which begins with x y z or latitude longitude altitude.
    A table of places has no values for ELEVATION_ROLE if it lacks that column, and NaN for a missing cell.
    """
    value_roles, lines = tuple(layouts[0].split()), _list_lines(path, min_line_number)
    key_description = "a name" if ELEVATION_ROLE in value_roles else "an image's name or a stamp"
    expected = f"{key_description}, then {layouts[0]}"
    sample = list(islice(lines, MAX_PREAMBLE_LINE_COUNT + SAMPLE_LINE_COUNT))
    uncommented = [line for line in sample if not COMMENT.match(line[1])][:SAMPLE_LINE_COUNT]
    dialect = Dialect.from_lines([text for _, text in uncommented])
    rows = [(line_number, dialect.split_line(text)) for line_number, text in uncommented]
    first_line_number, first_row = max(rows, key=lambda row: _count_numbers(row[1], len(value_roles)), default=(0, []))
    if _count_numbers(first_row, len(value_roles)) < 2:
        raise RelocError(f"{path}: has no rows of {expected}")
    preamble = [] if ignore_header else [line for line in sample if line[0] < first_line_number]
    header, header_line = _find_header(path, preamble, dialect, first_row, value_roles)
    if requires_header and not header:
        raise RelocError(f"{path}: has no header; name the columns as in: {_format_header(value_roles)}")
    header = header or _get_default_header(f"{path}, line {first_line_number}", dialect, first_row, layouts)
    if header_line is None:
        start_line_number = next(
            line_number for line_number, cells in rows if line_number == first_line_number or _is_row(cells, first_row)
        )
    else:
        start_line_number, cells = next((row for row in rows if row[0] > header_line[0]), (header_line[0], []))
        if header_with_units := header.apply_unit_row(cells):
            header, start_line_number = header_with_units, start_line_number + 1
    body = (
        (line_number, text)
        for line_number, text in chain(sample, lines)
        if line_number >= start_line_number and not COMMENT.match(text) and not (header_line and text == header_line[1])
    )
    return _read_rows(path, body, header, dialect, tuple(role for role in value_roles if role in header.indices))


def read_fixed_table(path: Path, layout: str, value_layout: str, min_line_number: int) -> Table:
    """A table with no header, whose format sets its columns to `layout`. Those after the image's name are optional."""
    value_roles, lines = tuple(value_layout.split()), _list_uncommented_lines(path, min_line_number)
    header = Header.from_columns([Column.from_cell(name) for name in layout.split()], value_roles)
    dialect = Dialect.from_lines([text for _, text in read_first_lines(path, SAMPLE_LINE_COUNT, min_line_number)])
    return _read_rows(path, lines, replace(header, is_fixed=True), dialect, value_roles)


def read_first_lines(path: Path, count: int, min_line_number: int = 1) -> list[Line]:
    """The first `count` lines that are neither blank nor comments."""
    return list(islice(_list_uncommented_lines(path, min_line_number), count))


def _list_uncommented_lines(path: Path, min_line_number: int) -> Iterator[Line]:
    return (line for line in _list_lines(path, min_line_number) if not COMMENT.match(line[1]))


def _list_lines(path: Path, min_line_number: int) -> Iterator[Line]:
    for line_number, text in read_lines(path, MAX_TABLE_BYTES, "a table"):
        if len(text) > MAX_LINE_LENGTH:
            raise RelocError(f"{path}, line {line_number}: is longer than {MAX_LINE_LENGTH:,} characters; give a table")
        if line_number >= min_line_number and not BLANK_LINE.fullmatch(text := text.lstrip("\ufeff")):
            yield line_number, text if COMMENT.match(text) else strip_trailing_comment(text)


def _format_header(value_roles: tuple[str, ...]) -> str:
    return " ".join(["name" if ELEVATION_ROLE in value_roles else "image", *value_roles])


def _count_numbers(cells: list[str], max_count: int) -> int:
    return min(sum(map(is_number, cells)), max_count)


def _is_row(cells: list[str], complete_row: list[str]) -> bool:
    """Whether a line above the first complete row is an incomplete row, and not a title."""
    has_row_length = len(cells) == len(complete_row) or sum(map(is_number, cells)) >= 3
    is_filled = any(is_number(cell) or cell.lower() in MISSING_VALUES - {""} for cell in cells)
    return cells[0].lower().endswith(IMAGE_SUFFIXES) or (has_row_length and is_filled)


def _find_header(
    path: Path, preamble: list[Line], dialect: Dialect, first_row: list[str], value_roles: tuple[str, ...]
) -> tuple[Header | None, Line | None]:
    """The header, and its line unless that is a comment. An uncommented header overrides comments."""
    headers, errors, comment_errors = list[Header](), list[str](), list[str]()
    for line_number, text in preamble:
        is_comment = bool(COMMENT.match(text))
        if not is_comment and _is_row(dialect.split_line(text), first_row):
            break
        try:
            if header := parse_header(text, dialect, first_row, value_roles):
                if not is_comment:
                    return header, (line_number, text)
                headers.append(header)
        except RelocError as error:
            (comment_errors if is_comment else errors).append(f"{path}, line {line_number}: {error}")
    if errors := errors or (comment_errors if not headers else []):
        raise RelocError(f"{errors[-1]}; name the columns as in: {_format_header(value_roles)}")
    if len({tuple(header.indices.get(role) for role in value_roles) for header in headers}) > 1:
        raise RelocError(f"{path}: its comments name the columns in different orders; keep one header")
    return max(headers, key=lambda header: any(column.unit for column in header.columns), default=None), None


def _get_default_header(location: str, dialect: Dialect, first_row: list[str], layouts: tuple[str, ...]) -> Header:
    # Blank columns.
    blank_columns = [Column("")] * next(index for index, cell in enumerate(first_row) if cell)
    for layout in layouts:
        columns = blank_columns + [Column.from_cell(name) for name in ("unnamed", *layout.split())]
        header = Header.from_columns(columns, tuple(layouts[0].split()))
        if header.fit_cells(first_row, dialect):
            return header
    raise RelocError(
        f"{location}: has {len(first_row)} columns and no header that names them; "
        f"expected an image's name or a stamp, then {layouts[0]}"
    )


def _read_rows(path: Path, body: Iterator[Line], header: Header, dialect: Dialect, roles: tuple[str, ...]) -> Table:
    value_indices = [header.indices[role] for role in roles]
    keys: dict[str, list[str]] = {role: [] for role in (*KEY_ROLES, "nanoseconds", "point") if role in header.indices}
    numbers, line_numbers, empty_line_numbers = array("d"), [], []
    for line_number, text in body:
        cells = header.fit_cells(raw_cells := dialect.split_line(text), dialect)
        if cells is None:
            raise RelocError(
                f"{path}, line {line_number}: has {len(raw_cells)} columns, not {len(header.columns)}; "
                f"correct or remove {text[:60]!r}"
            )
        if all(cells[index].lower() in MISSING_VALUES for index in value_indices):
            empty_line_numbers.append(line_number)
            continue
        for role, index in zip(roles, value_indices):
            try:
                is_omitted = role == ELEVATION_ROLE and cells[index].lower() in MISSING_VALUES
                numbers.append(math.nan if is_omitted else dialect.parse_number(cells[index]))
            except ValueError:
                raise RelocError(
                    f"{path}, line {line_number}: {role} is {cells[index][:40]!r}, not a number; "
                    "correct or remove the row"
                ) from None
        unit = cells[header.indices["unit"]].lower() if "unit" in header.indices else ""
        if unit and find_unit(unit, LENGTH_UNITS) not in (1, None):
            raise RelocError(
                f"{path}, line {line_number}: has a unit of its own; put it in the header, as in x [{unit}]"
            )
        for role, column in keys.items():
            column.append(cells[header.indices[role]])
        line_numbers.append(line_number)
    if not line_numbers:
        raise RelocError(f"{path}: has no rows with {' '.join(roles)}")
    if empty_line_numbers:
        skipped_count, first_line_number = len(empty_line_numbers), empty_line_numbers[0]
        print_note(f"{path}: skipped {skipped_count} rows with no values, the first on line {first_line_number}")
    values = np.reshape(numbers, (-1, len(roles)))
    try:
        values[:, :3] *= header.get_position_factors(roles[:3])
    except RelocError as error:
        raise RelocError(f"{path}: {error}; give one for each, as in x [mm]") from error
    point_names = keys.pop("point", None)
    names, has_image_names, stamps = parse_keys(keys, header, dialect)
    if stamps is not None and len(invalid_rows := np.flatnonzero(~np.isfinite(stamps))):
        raise RelocError(
            f"{path}, line {line_numbers[invalid_rows[0]]}: the stamp is no number, nor a date with a time zone; "
            "correct or remove the row"
        )
    return Table(path, header, names, has_image_names, stamps, values, line_numbers, point_names)
