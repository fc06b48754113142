"""Latitude, longitude (degrees) and height above WGS 84, to and from the east-north-up frame at a datum.

An unknown datum height is NaN. The frame is then tangent at height 0, and `enu_to_geodetic` gives NaN heights.
These PROJ pipelines need no grid files, and so no network access.
"""

import math
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from reloc_core.poses import Array

if TYPE_CHECKING:
    from pyproj import Transformer

VERTICAL_DATUMS = ("ellipsoid", "sea_level", "unknown")
GEODETIC_TO_ECEF_STEPS = "+step +proj=axisswap +order=2,1 +step +proj=cart"

type Datum = tuple[float, float, float]  # latitude, longitude and altitude


def geodetic_to_enu(geodetic: ArrayLike, datum: ArrayLike) -> Array:
    return _run_pipeline(f"{GEODETIC_TO_ECEF_STEPS} {_format_enu_step(datum)}", geodetic)


def enu_to_geodetic(enu: ArrayLike, datum: ArrayLike) -> Array:
    geodetic = _run_pipeline(f"{GEODETIC_TO_ECEF_STEPS} {_format_enu_step(datum)}", enu, "INVERSE")
    if np.isnan(np.asarray(datum)[2]):
        geodetic[..., 2] = np.nan
    return geodetic


def ecef_to_geodetic(ecef: ArrayLike) -> Array:
    return _run_pipeline(GEODETIC_TO_ECEF_STEPS, ecef, "INVERSE")


def ecef_to_enu(ecef: ArrayLike, datum: ArrayLike) -> Array:
    return _run_pipeline(_format_enu_step(datum), ecef)


def describe_geodetic_pose(map_from_camera: Array, datum: ArrayLike) -> dict[str, float | None]:
    """The position and the attitude, in degrees, of an optical frame. `altitude` is None if the datum's is unknown.

    `heading` is clockwise from true north, `pitch` is up and `roll` is right side down, all at the camera's position.
    A nadir camera has `roll` 0, and the heading of its image's top. Near the nadir, only their sum is well defined.
    """
    latitude, longitude, altitude = enu_to_geodetic(map_from_camera[:3, 3], datum).tolist()
    local_from_map = _compute_enu_axes(latitude, longitude).T @ _compute_enu_axes(*np.asarray(datum)[:2])
    east, north, up = local_from_map @ map_from_camera[:3, [2, 0, 1]]  # of the forward, right and down axes
    heading, pitch, roll = (
        Rotation.from_matrix([north, east, -up]).as_euler("ZYX", degrees=True, suppress_warnings=True).tolist()
    )
    return {
        "latitude": latitude,
        "longitude": longitude,
        "altitude": None if math.isnan(altitude) else altitude,
        "heading": (heading + 360) % 360,  # Without the addition, -1e-15 would give 360.
        "pitch": pitch,
        "roll": roll,
    }


def _compute_enu_axes(latitude: float, longitude: float) -> Array:
    """The columns are east, north and up, in ECEF."""
    return Rotation.from_euler("ZX", [90 + longitude, 90 - latitude], degrees=True).as_matrix()


def _format_enu_step(datum: ArrayLike) -> str:
    latitude, longitude, height = np.nan_to_num(datum).tolist()
    return f"+step +proj=topocentric +lat_0={latitude} +lon_0={math.remainder(longitude, 360)} +h_0={height}"


def _run_pipeline(steps: str, points: ArrayLike, direction: str = "FORWARD") -> Array:
    """Transform one point, or n × 3 points."""
    x, y, z = np.asarray(points, float).T
    return np.array(_create_transformer(steps).transform(x, y, z, direction=direction)).T


@lru_cache(maxsize=8)
def _create_transformer(steps: str) -> Transformer:
    from pyproj import Transformer  # takes 12 MB, which a map without a datum does not need

    return Transformer.from_pipeline(f"+proj=pipeline +ellps=WGS84 {steps}")
