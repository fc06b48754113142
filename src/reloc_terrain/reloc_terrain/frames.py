"""Conversion between a terrain's grid frame, where z is the height, and its map's east-north-up frame."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from pyproj import Proj

from reloc_core import Map, RelocError
from reloc_core.geometry.geodesy import Datum, enu_to_geodetic, geodetic_to_enu
from reloc_core.poses import Array, make_pose, orthonormalize_pose
from reloc_terrain.rendering.surface import EYE_HEIGHT_METERS, sample_heights


@lru_cache(maxsize=8)
def create_grid_projection(datum: Datum) -> Proj:
    """From longitude and latitude to the grid frame. It is conformal, with a scale error of 6e-5 at 100 km."""
    return Proj(proj="sterea", lat_0=datum[0], lon_0=datum[1], ellps="WGS84")


class GridFrame:
    """A pose in the grid frame has its rotation in the level frame at its own position."""

    def __init__(self, datum: Datum) -> None:
        self._datum, self._projection = datum, create_grid_projection(datum)

    def convert_points_to_map(self, grid_points: ArrayLike) -> Array:
        x, y, heights = np.asarray(grid_points, float).T
        longitudes, latitudes = self._projection(x, y, inverse=True)
        return geodetic_to_enu(np.array([latitudes, longitudes, heights]).T, self._datum)

    def convert_points_to_grid(self, map_points: ArrayLike) -> Array:
        latitudes, longitudes, heights = enu_to_geodetic(map_points, self._datum).T
        return np.array([*self._projection(longitudes, latitudes), heights]).T

    def convert_pose_to_map(self, grid_pose: Array) -> Array:
        map_from_level = self.compute_map_from_level(grid_pose[:3, 3])
        return make_pose(map_from_level[:3, :3] @ grid_pose[:3, :3], map_from_level[:3, 3])

    def convert_pose_to_grid(self, map_pose: Array) -> Array:
        position = self.convert_points_to_grid(map_pose[:3, 3])
        return make_pose(self.compute_map_from_level(position)[:3, :3].T @ map_pose[:3, :3], position)

    def compute_map_from_level(self, grid_position: Array) -> Array:
        """The pose of the frame at `grid_position` that has the grid's axes."""
        origin, *axis_ends = self.convert_points_to_map(grid_position + np.eye(4, 3, -1))
        return orthonormalize_pose(make_pose((axis_ends - origin).T, origin))


def convert_geodetic_to_position(map: Map, latitude: float, longitude: float, altitude: float | None = None) -> Array:
    """The position in a terrain map's frame, as `Localizer.locate` takes `near`. Without `altitude`, on the ground.

    Raises RelocError if the map has no terrain there.
    """
    terrain, datum = map.terrain, map.datum
    assert datum
    if not (abs(latitude) <= 90 and abs(longitude) <= 360):
        raise RelocError(
            f"{latitude:g},{longitude:g} is no latitude and longitude; give both in degrees, in that order"
        )
    ground_height = float(sample_heights(terrain, *create_grid_projection(datum)(longitude, latitude)))
    if math.isnan(ground_height):
        raise RelocError(
            f"{latitude:.5f},{longitude:.5f} is outside the terrain, whose center is {datum[0]:.5f},{datum[1]:.5f}; "
            "check the order and signs of latitude and longitude, or build the map with the tile of this position"
        )
    height = ground_height + EYE_HEIGHT_METERS if altitude is None or math.isnan(altitude) else altitude
    return geodetic_to_enu([latitude, longitude, height], datum)
