"""Sampling a terrain's heights, at points and along azimuths, in the grid frame."""

import math
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import ArrayLike

from reloc_core.map.terrain_layers import Terrain
from reloc_core.poses import Array

EARTH_RADIUS_METERS, REFRACTION_COEFFICIENT = 6_371_000, 0.13
# A point at distance d appears lower by this times d²: the Earth's curvature, less the refraction.
DROP_PER_SQUARE_METER = (1 - REFRACTION_COEFFICIENT) / (2 * EARTH_RADIUS_METERS)
EYE_HEIGHT_METERS = 2.0
# The model is too coarse for the ground next to the camera, where it would hide horizons that a photo shows.
FOREGROUND_CELLS, MAX_FOREGROUND_METERS = 8, 400.0
MIN_STEP_RATIO, MAX_STEP_RATIO = 0.001, 0.02  # of a step along a ray to its distance; between them it is one cell
MAX_REMAP_SIDE = 32_000  # OpenCV's limit


def sample_heights(terrain: Terrain, x: ArrayLike, y: ArrayLike) -> Array:
    """Bilinear heights, in the shape of `x`; NaN where the terrain is unknown."""
    return sample_grid(terrain.heights, terrain.cell_size, x, y)


def sample_grid(values: Array, cell_size: float, x: ArrayLike, y: ArrayLike) -> Array:
    """Interpolate a float32 raster that is laid out as `Terrain.heights`."""
    size = np.size(x)
    shape = (-(-size // MAX_REMAP_SIDE) or 1, min(size, MAX_REMAP_SIDE) or 1)
    columns, rows = (
        np.resize(np.clip(np.divide(coordinates, cell_size) + (count - 1) / 2, -2, count + 1).astype(np.float32), shape)
        for coordinates, count in zip((x, y), values.shape[::-1])
    )
    return _interpolate(values, columns, rows).ravel()[:size].reshape(np.shape(x))


def get_foreground_distance(terrain: Terrain) -> float:
    """The distance within which the ground is left out of horizons."""
    return min(FOREGROUND_CELLS * terrain.cell_size, MAX_FOREGROUND_METERS)


def make_ray_distances(terrain: Terrain, position: Array, min_distance: float, step_scale: float = 1.0) -> Array:
    """The distances at which to sample a ray from `position`, as far as the terrain's farthest corner."""
    half_extents = np.array(terrain.heights.shape[::-1]) * terrain.cell_size / 2
    diagonal = 2 * math.hypot(*half_extents)
    distances = _make_distance_table(terrain.cell_size, min_distance, diagonal, step_scale)
    return distances[: np.searchsorted(distances, math.hypot(*(half_extents + np.abs(position[:2])))) + 1]


def compute_tangents(terrain: Terrain, position: Array, azimuths: Array, distances: Array) -> Array:
    """The tangent of the apparent elevation of the ground, as float32 azimuths × distances; NaN where it is unknown.

    `distances` is one row for all azimuths, or a row for each.
    """
    cell_distances = distances / np.float32(terrain.cell_size)
    columns, rows = (
        direction.astype(np.float32)[:, None] * cell_distances
        + np.float32(origin / terrain.cell_size + (count - 1) / 2)
        for direction, origin, count in zip((np.sin(azimuths), np.cos(azimuths)), position, terrain.heights.shape[::-1])
    )
    tangents = _interpolate(terrain.heights, columns, rows)
    tangents -= np.float32(position[2]) + np.float32(DROP_PER_SQUARE_METER) * distances**2
    tangents /= distances
    return tangents


def _interpolate(values: Array, columns: Array, rows: Array) -> Array:
    return cv2.remap(values, columns, rows, cv2.INTER_LINEAR, borderValue=math.nan)


@lru_cache(maxsize=32)
def _make_distance_table(cell_size: float, min_distance: float, max_distance: float, step_scale: float) -> Array:
    distances = [min_distance]
    while (distance := distances[-1]) < max_distance:
        step = min(max(cell_size, MIN_STEP_RATIO * distance), MAX_STEP_RATIO * distance)
        distances.append(distance + step_scale * step)
    return np.array(distances, np.float32)
