"""The CRS, the height unit and the vertical datum of an elevation file: from the file, or else from the options."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from pyproj import CRS
from pyproj.exceptions import CRSError

from reloc_core.errors import RelocError

METERS_PER_UNIT = {"m": 1.0, "ft": 0.3048, "us-ft": 1200 / 3937, "dm": 0.1, "cm": 0.01, "mm": 0.001}
UNIT_PATTERNS = {
    "m": r"m|met(er|re)s?",
    "ft": r"(international)?(ft|f(oo|ee)t)",
    "us-ft": r"us(survey)?(ft|f(oo|ee)t)|(ft|f(oo|ee)t)us",
    "dm": r"dm|decimet(er|re)s?",
    "cm": r"cm|centimet(er|re)s?",
    "mm": r"mm|millimet(er|re)s?",
}
UNIT_TOLERANCE = 1e-5  # relative; the two kinds of foot count as one


@dataclass(frozen=True)
class ReadOptions:
    """Each applies to the files that do not state its value."""

    crs: str | None = None  # as pyproj reads it, such as "EPSG:32632"
    vertical_datum: str | None = None  # "ellipsoid" or "sea_level"
    height_unit: str | None = None  # a key of METERS_PER_UNIT


@dataclass(frozen=True)
class ReferenceSystem:
    crs: CRS  # horizontal
    meters_per_unit: float  # of a height; negative for depths
    vertical_datum: str  # one of VERTICAL_DATUMS
    contradicted_options: frozenset[str]  # the command-line options for which the file states another value


def resolve_reference_system(
    path: Path, file_crs: CRS | None, band_unit: str | None, options: ReadOptions
) -> ReferenceSystem:
    option_crs = parse_crs(options.crs) if options.crs else None
    crs = file_crs if file_crs and is_georeferenced(file_crs) else option_crs
    if not crs:
        raise RelocError(f"{path}: has no coordinate reference system; give it with --crs, as in --crs EPSG:32632")
    horizontal_crs = crs.to_2d()
    is_crs_contradicted = option_crs and not horizontal_crs.equals(option_crs.to_2d(), ignore_axis_order=True)
    if option_crs and not is_crs_contradicted and len(crs.axis_info) < 3:
        crs = option_crs  # It may add the vertical axis.
    has_vertical_axis = len(crs.axis_info) > 2
    stated_datum = ("sea_level" if crs.is_vertical else "ellipsoid") if has_vertical_axis else None
    option_unit = METERS_PER_UNIT[options.height_unit] if options.height_unit else None
    unit = _select_height_unit(path, crs, band_unit, option_unit)
    contradictions = {
        "--crs": is_crs_contradicted,
        "--heights": stated_datum and options.vertical_datum not in (None, stated_datum),
        "--height-unit": option_unit and not math.isclose(unit, option_unit, rel_tol=UNIT_TOLERANCE),
    }
    return ReferenceSystem(
        horizontal_crs,
        -unit if crs.axis_info[-1].direction == "down" else unit,
        stated_datum or options.vertical_datum or "unknown",
        frozenset(option for option, is_contradicted in contradictions.items() if is_contradicted),
    )


def parse_crs(text: str) -> CRS:
    try:
        if is_georeferenced(crs := CRS.from_user_input(text)):
            return crs
    except CRSError, UnicodeError:
        pass
    raise RelocError(f"--crs {text!r:.60} is no geographic or projected CRS; give a code such as EPSG:32632, or WKT")


def is_georeferenced(crs: CRS) -> bool:
    return crs.is_geographic or crs.is_projected


def _select_height_unit(path: Path, crs: CRS, band_unit: str | None, option_unit: float | None) -> float:
    """Meters per unit. Where the file is ambiguous, the option is required."""
    units = [axis.unit_conversion_factor for axis in crs.axis_info[2:]]
    if band_unit:
        name = re.sub(r"[\W_]", "", band_unit.lower())
        matches = (METERS_PER_UNIT[key] for key, pattern in UNIT_PATTERNS.items() if re.fullmatch(pattern, name))
        units.append(next(matches, math.nan))
    if units and math.isclose(units[0], units[-1], rel_tol=UNIT_TOLERANCE):
        return units[0]
    if option_unit:
        return option_unit
    if units:
        problem = f"its band's unit {band_unit!r:.30} is no known length, or differs from that of its vertical CRS"
    elif crs.is_projected and crs.axis_info[0].unit_conversion_factor != 1:
        problem = f"its coordinates are in {crs.axis_info[0].unit_name!r:.30}, and it states no unit for its heights"
    else:
        return 1.0
    raise RelocError(f"{path}: {problem}; give --height-unit, one of {', '.join(METERS_PER_UNIT)}")
