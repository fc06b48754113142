"""Converting a table's coordinates from the coordinate reference system (CRS) that its first line names."""

import re

import numpy as np
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError

from reloc_core.errors import RelocError
from reloc_core.poses import Array
from reloc_mapping.tables import Table

CRS_PATTERN = re.compile(r"\+[a-z]\w*=|epsg:|wgs ?84\s+(utm|longlat)", re.IGNORECASE)
UTM_PATTERN = re.compile(r"wgs ?84\s+utm\s+(?P<zone>\d{1,2})\s*(?P<hemisphere>[ns])", re.IGNORECASE)
WGS84_RADIUS_METERS = 6378137.0


def convert_to_geodetic(table: Table, crs_name: str) -> Array:
    """Return WGS 84 latitude and longitude, and the height in meters. Its vertical datum is not converted.

    As in OpenDroneMap, x is the easting or the longitude, whatever the order of the CRS's own axes.
    """
    location = f"{table.path}: {crs_name[:80]}"
    try:
        crs = _parse_crs(crs_name)
        if not (crs.is_projected or crs.is_geographic) or crs.ellipsoid is None:
            raise RelocError(f"{location} is no projected or geographic CRS; name one, such as EPSG:32633")
        # A datum that PROJ cannot convert is close to WGS 84 only if it has the same ellipsoid.
        allow_ballpark = crs.ellipsoid.semi_major_metre == WGS84_RADIUS_METERS
        transformer = Transformer.from_crs(crs.to_2d(), "EPSG:4326", always_xy=True, allow_ballpark=allow_ballpark)
    except ProjError, ValueError:
        raise RelocError(
            f"{location} is no CRS that converts to WGS 84; give an EPSG code, a PROJ string or as in: WGS84 UTM 33N"
        ) from None
    x_column, horizontal_unit = table.header.get_column("x"), crs.axis_info[0].unit_conversion_factor
    if x_column.role == "longitude" and not crs.is_geographic:
        raise RelocError(f"{location} is projected, and the table has latitude and longitude; remove that line")
    if table.header.get_position_factors() != [1, 1, 1] or (
        x_column.unit and crs.is_projected and horizontal_unit != 1
    ):
        raise RelocError(f"{location} sets the units; remove them from the header")
    if crs.is_projected and horizontal_unit != 1 and len(crs.axis_info) < 3:
        raise RelocError(
            f"{location} is not in metres, and states no unit of height; add a vertical CRS as in EPSG:2230+6360, "
            "or +vunits=m or +vunits=us-ft"
        )
    x, y, z = table.values[:, :3].T
    longitudes, latitudes = transformer.transform(x, y)
    if len(rows := np.flatnonzero(~np.isfinite(longitudes) | ~(np.abs(latitudes) <= 90))):
        raise RelocError(
            f"{table.get_location(int(rows[0]))}: is outside {crs_name[:80]}; put the easting or the longitude first"
        )
    return np.c_[latitudes, longitudes, z * (crs.axis_info[2].unit_conversion_factor if crs.axis_info[2:] else 1)]


def _parse_crs(name: str) -> CRS:
    if match := UTM_PATTERN.fullmatch(name):
        return CRS(proj="utm", zone=int(match["zone"]), south=match["hemisphere"].lower() == "s", datum="WGS84")
    return CRS(name)
