"""The columns that identify a table's rows: image names and stamps."""

import math
from contextlib import suppress
from datetime import datetime

import numpy as np

from reloc_core.io.image_file import IMAGE_SUFFIXES
from reloc_core.poses import Array
from reloc_mapping.tables.cells import Dialect, is_number
from reloc_mapping.tables.columns import TIME_UNITS, find_unit
from reloc_mapping.tables.header import Header

NANOSECOND_COLUMNS = ("field_", "p_rs_")  # `rostopic echo -p` and EuRoC


def parse_keys(cells: dict[str, list[str]], header: Header, dialect: Dialect) -> tuple[list[str], bool, Array | None]:
    """Each row's name, whether those are images' names, and each stamp in seconds. An unreadable stamp is NaN."""
    keys = cells.get("name") or cells.get("key", [])
    is_frame_number = cells.keys() == {"key"} and header.get_column("key").role == "key"
    has_names = "name" in cells or is_frame_number or sum(map(is_number, keys)) < len(keys) / 2
    stamp_roles = ("seconds",) if {"seconds", "nanoseconds"} <= cells.keys() else ("stamp", "seconds", "nanoseconds")
    role = next((role for role in stamp_roles if role in cells), None if has_names else "key")
    if role is None:
        return keys, True, None
    stamps = np.array([_parse_stamp(cell, dialect) for cell in cells[role]])
    stamps *= _get_time_unit(header, role, cells[role], stamps)
    if role == "seconds" and "nanoseconds" in cells:
        stamps += np.array([_parse_stamp(cell, dialect) for cell in cells["nanoseconds"]]) * 1e-9
    if np.isfinite(stamps).all():
        return keys if has_names else [cell.replace(",", ".") for cell in cells[role]], has_names, stamps
    if has_names or any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells[role]):
        return keys if has_names else cells[role], True, None
    return cells[role], False, stamps


def infer_time_unit(stamp: float) -> float:
    """The unit of the Unix time `stamp`, in seconds: a second, or a milli-, micro- or nanosecond."""
    return 1 / next((ticks_per_second for ticks_per_second in (1e9, 1e6, 1e3) if stamp > 1e8 * ticks_per_second), 1)


def _get_time_unit(header: Header, role: str, cells: list[str], stamps: Array) -> float:
    if unit := find_unit(header.get_column(role).unit, TIME_UNITS):
        return unit
    is_nanosecond_format = header.get_column("x").name.startswith(NANOSECOND_COLUMNS) and all(map(str.isdigit, cells))
    if role == "nanoseconds" or (is_nanosecond_format and role != "seconds"):
        return 1e-9
    return infer_time_unit(float(np.median(stamps)))


def _parse_stamp(cell: str, dialect: Dialect) -> float:
    with suppress(ValueError):
        return dialect.parse_number(cell)
    with suppress(ValueError, OverflowError):
        if (time := datetime.fromisoformat(cell)).tzinfo:
            return time.timestamp()
    return math.nan
