"""Finding a table's header among the lines above its first row."""

import re
from dataclasses import dataclass, replace

from reloc_core.errors import RelocError
from reloc_mapping.tables.cells import COMMENT, DELIMITERS, Dialect, is_number
from reloc_mapping.tables.columns import (
    ANGLE_UNITS,
    ANNOTATION,
    LENGTH_UNITS,
    POSITION_ROLES,
    Column,
    find_unit,
    normalize_name,
)
from reloc_mapping.tables.marks import PIXEL_ROLES, assign_mark_roles
from reloc_mapping.tables.places import ELEVATION_ROLE, assign_place_roles

KEY_ROLES = ("name", "key", "stamp", "seconds")
GEODETIC_ROLES = {"x": "longitude", "y": "latitude"}
TRAILING_UNIT_ROLES = ("x", "y", "z", "qx", "qy", "qz", "qw")
FRAME_NAMES = ("map", "world", "odom", "local", "global", "enu", "utm")  # annotations that are no unit
WORD = re.compile(rf"(?:(?:image|file) name|[^\s,;:|\"\[(]+)(?:\s*(?:{ANNOTATION.pattern}))?", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    columns: list[Column]
    indices: dict[str, int]  # by role
    is_fixed: bool = False  # whether a format sets the columns, so that a row may end early or have more cells

    @classmethod
    def from_columns(cls, columns: list[Column], value_roles: tuple[str, ...]) -> Header:
        """Raises a RelocError that names the role which no column has, or two have."""
        columns = assign_mark_roles(columns) if PIXEL_ROLES[0] in value_roles else columns
        required_roles = value_roles
        if ELEVATION_ROLE in value_roles:
            columns, required_roles = assign_place_roles(columns), ("name", *value_roles[:2])
        names = [column.name for column in columns]
        if "w" in names and any(column.role == "x" and column.name != "x" for column in columns):  # px py pz w x y z
            columns = [
                replace(column, role=f"q{column.name}") if column.name in POSITION_ROLES else column
                for column in columns
            ]
        if all(column.role and column.role not in KEY_ROLES for column in columns):
            columns = [Column(""), *columns]  # the first column is left unnamed
        indices: dict[str, int] = {}
        for index, column in sorted(enumerate(columns), key=lambda entry: entry[1].rank):
            is_used = column.role in (*value_roles, *GEODETIC_ROLES.values(), "z", "name", "stamp")
            first_index = indices.setdefault(column.role, index) if column.role else index
            if is_used and first_index != index and columns[first_index].rank == column.rank:
                raise RelocError(f"the header has two columns for {column.role}")
        prefers_geodetic = "latitude" in value_roles or not indices.keys() & GEODETIC_ROLES.keys()
        if prefers_geodetic and indices.keys() >= set(GEODETIC_ROLES.values()):
            indices |= {role: indices[geodetic_role] for role, geodetic_role in GEODETIC_ROLES.items()}
        if "altitude" in value_roles and "z" in indices:
            indices["altitude"] = indices["z"]
        if missing_roles := [role for role in required_roles if role not in indices]:
            raise RelocError(f"the header has no column for {', '.join(missing_roles)}")
        if not indices.keys() & KEY_ROLES:  # an unnamed column before a named one is a row index
            indices["key"] = min(range(len(columns)), key=lambda i: (bool(columns[i].role), not columns[i].name))
        return cls(columns, indices)

    def get_column(self, role: str) -> Column:
        return self.columns[self.indices[role]]

    def fit_cells(self, cells: list[str], dialect: Dialect) -> list[str] | None:
        """One cell for each column, or None. If the delimiter is a space, the key may contain spaces."""
        extra_cell_count = len(cells) - len(self.columns)
        if self.is_fixed:
            return cells + [""] * -extra_cell_count if len(cells) > self.indices["name"] else None
        if extra_cell_count <= 0 or dialect.delimiter != " ":
            return cells if extra_cell_count >= 0 and not any(cells[len(self.columns) :]) else None
        start = next(self.indices[role] for role in KEY_ROLES if role in self.indices)
        end = start + extra_cell_count + 1
        return None if is_number(cells[end - 1]) else [*cells[:start], " ".join(cells[start:end]), *cells[end:]]

    def apply_unit_row(self, cells: list[str]) -> Header | None:
        """The header with the units of the row below it, or None if that row holds none."""
        units = [normalize_name(cell) for cell in cells] if len(cells) == len(self.columns) else []
        height_index = self.indices.get("z", self.indices.get(ELEVATION_ROLE, 0))
        if not units or any(map(is_number, cells)) or not find_unit(units[height_index], LENGTH_UNITS):
            return None
        return replace(
            self, columns=[replace(column, unit=unit or column.unit) for column, unit in zip(self.columns, units)]
        )

    def get_position_factors(self, roles: tuple[str, ...] = POSITION_ROLES) -> list[float]:
        """The factors that convert the x, y and z columns to meters, or longitude and latitude to degrees."""
        columns = [self.get_column(role) for role in roles]
        units = [ANGLE_UNITS if column.role in GEODETIC_ROLES.values() else LENGTH_UNITS for column in columns]
        factors = [find_unit(column.unit, unit_table) for column, unit_table in zip(columns, units)]
        last_column = self.columns[-1]
        is_trailing_unit = last_column.role in TRAILING_UNIT_ROLES and not any(
            column.unit for column in self.columns[:-1]
        )
        if is_trailing_unit and not last_column.is_up and units[0] is LENGTH_UNITS:
            return [find_unit(last_column.unit, LENGTH_UNITS) or 1.0] * 3  # x y z [mm]
        # An annotation that x and y share is a unit. One of a single column may be a description.
        if factors[0] is None and columns[0].unit == columns[1].unit and columns[0].unit not in ("", *FRAME_NAMES):
            raise RelocError(f"the unit {columns[0].unit!r} is unknown")
        length_factors = {factor for factor, unit_table in zip(factors, units) if unit_table is LENGTH_UNITS}
        if None in length_factors and length_factors - {None, 1.0}:
            raise RelocError("the header gives a unit for only some of x, y and z")
        return [factor or 1.0 for factor in factors]


def parse_header(line: str, dialect: Dialect, first_row: list[str], value_roles: tuple[str, ...]) -> Header | None:
    """None for a title or a comment. A line that looks like a header and can't be interpreted raises a RelocError."""
    comment, header_error = COMMENT.match(line), None
    text = line[comment.end() :] if comment else line
    for index, columns in enumerate(_list_splits('"' * bool(comment and '"' in comment[0]) + text, dialect)):
        try:
            header = Header.from_columns(columns, value_roles)
        except RelocError as error:
            has_row_length = len(columns) in (len(first_row), len([*filter(None, first_row)]))
            role_count = sum(bool(column.role) for column in columns)
            if comment:
                is_header = has_row_length and role_count >= max(3, len(columns) / 2)
            else:
                is_header = (has_row_length and index == 0) or (role_count >= 2 and len(columns) >= len(value_roles))
            header_error = header_error or (error if is_header else None)
            continue
        if header.fit_cells(first_row, dialect):
            return header
        header_error = RelocError(
            f"the header has {len(header.columns)} columns, and the first row has {len(first_row)}"
        )
    if header_error:
        raise header_error
    if "qw" in value_roles and re.search(r"\bq?_?w[ ,]+(q?_?x|p)\b|\bwxyz\b", text, re.IGNORECASE):
        raise RelocError("it puts a quaternion's w first, and is no header")
    return None


def _list_splits(text: str, dialect: Dialect) -> list[list[Column]]:
    """The ways to split a header, which may have another delimiter than its rows, and prose around it."""
    splits = [Dialect(delimiter).split_line(text) for delimiter in dict.fromkeys([dialect.delimiter, *DELIMITERS[:-1]])]
    for cells in splits:
        while cells and not cells[-1]:
            cells.pop()
    if dialect.delimiter == " ":
        splits[0] = [match[0] for match in WORD.finditer(text)]
    parts = dict.fromkeys([text, text.partition(":")[2]])
    return [[Column.from_cell(cell) for cell in cells] for cells in splits] + [_strip_prose(part) for part in parts]


def _strip_prose(text: str) -> list[Column]:
    """The longest run of column names in a line such as `Columns are image x y z, in mm`, with the unit after it."""
    words = list(WORD.finditer(text))
    columns = [Column.from_cell(word[0]) for word in words]
    runs = re.finditer("1+", "".join("1" if column.role else "0" for column in columns))
    start, end = max((run.span() for run in runs), key=lambda span: span[1] - span[0], default=(0, 0))
    prose = normalize_name(text[words[end - 1].end() :] if end else "")
    unit = prose if find_unit(prose, LENGTH_UNITS) else ""
    return [
        replace(column, unit=column.unit or unit) if column.role in POSITION_ROLES else column
        for column in columns[start:end]
    ]
