"""The horizon and the inner silhouettes that are seen from a position in the grid frame. Angles are in radians."""

from typing import NamedTuple

import numpy as np

from reloc_core.map.terrain_layers import Terrain
from reloc_core.poses import Array
from reloc_terrain.rendering.surface import compute_tangents, get_foreground_distance, make_ray_distances

NO_GROUND_TANGENT = -1e3  # replaces the NaN of unknown terrain
SUMMIT_SAMPLE_FRACTIONS = np.linspace(0, 1, 17, dtype=np.float32)
MIN_SILHOUETTE_DISTANCE_RATIO = 1.15  # of the ground behind a silhouette to the silhouette


class Silhouettes(NamedTuple):
    """Points of occluding contours."""

    azimuths: Array
    elevations: Array
    distances: Array  # horizontal
    background_distances: Array  # of the ground that is seen just above each point; infinite for the sky


def render_horizon(
    terrain: Terrain, position: Array, azimuths: Array, step_scale: float = 1.0, max_distance: float = np.inf
) -> Silhouettes:
    """One point for each azimuth. A `step_scale` above 1 is faster, and misses more of each summit."""
    tangents, distances = _cast_rays(terrain, position, azimuths, step_scale, max_distance)
    # The summit lies between the neighbors of the highest sample.
    indices = tangents.argmax(axis=1)
    near, far = (
        distances[np.maximum(indices - 1, 0), None],
        distances[np.minimum(indices + 1, len(distances) - 1), None],
    )
    distances = near + (far - near) * SUMMIT_SAMPLE_FRACTIONS
    tangents = np.fmax(compute_tangents(terrain, position, azimuths, distances), NO_GROUND_TANGENT)
    summits = np.arange(len(azimuths)), tangents.argmax(axis=1)
    elevations = np.arctan(tangents[summits], dtype=float)
    return Silhouettes(azimuths, elevations, distances[summits].astype(float), np.full(len(azimuths), np.inf))


def render_silhouettes(terrain: Terrain, position: Array, azimuths: Array) -> Silhouettes:
    """The horizon and every ridge that hides farther ground, ordered by azimuth index and then by distance."""
    tangents, distances = _cast_rays(terrain, position, azimuths, 1.0, np.inf)
    visible_mask = (tangents >= np.maximum.accumulate(tangents, axis=1)) & (tangents > NO_GROUND_TANGENT)
    rows, columns = np.nonzero(visible_mask)
    point_distances = distances[columns].astype(float)
    next_distances = np.where(np.diff(rows, append=-1) == 0, np.roll(point_distances, -1), np.inf)
    indices = np.flatnonzero(next_distances > MIN_SILHOUETTE_DISTANCE_RATIO * point_distances)
    elevations = np.arctan(tangents[rows[indices], columns[indices]], dtype=float)
    return Silhouettes(azimuths[rows[indices]], elevations, point_distances[indices], next_distances[indices])


def convert_angles_to_rays(azimuths: Array, elevations: Array) -> Array:
    """Unit vectors in the level frame."""
    cosines = np.cos(elevations)
    return np.stack([np.sin(azimuths) * cosines, np.cos(azimuths) * cosines, np.sin(elevations)], axis=-1)


def convert_rays_to_angles(rays: Array) -> tuple[Array, Array]:
    """The azimuths and elevations of vectors in the level frame."""
    east, north, up = np.moveaxis(rays, -1, 0)
    return np.arctan2(east, north), np.arctan2(up, np.hypot(east, north))


def _cast_rays(
    terrain: Terrain, position: Array, azimuths: Array, step_scale: float, max_distance: float
) -> tuple[Array, Array]:
    distances = make_ray_distances(terrain, position, get_foreground_distance(terrain), step_scale)
    distances = distances[: np.searchsorted(distances, max_distance) + 1]
    tangents = compute_tangents(terrain, position, azimuths, distances)
    return np.fmax(tangents, np.float32(NO_GROUND_TANGENT), out=tangents), distances
