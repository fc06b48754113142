"""Named places, and their positions on a terrain."""

import math
from dataclasses import dataclass
from itertools import compress, product

import numpy as np

from reloc_core import RelocError
from reloc_core.geometry.geodesy import Datum
from reloc_core.map.terrain_layers import Terrain
from reloc_core.poses import Array
from reloc_terrain.frames import create_grid_projection
from reloc_terrain.rendering.surface import sample_heights

# Another vertical datum and the model's smoothing explain an elevation up to this far above the model.
MAX_GEOID_OFFSET_METERS, MAX_SMOOTHING_LOSS_CELLS = 110.0, 2
METERS_PER_FOOT, MIN_UNIT_CHECK_COUNT = 0.3048, 3
DUPLICATE_TILE_METERS = 200.0
NEIGHBOR_OFFSETS = list(product((0, -1, 1), repeat=2))


@dataclass(frozen=True)
class Places:
    names: list[str]
    coordinates: Array  # n × 3: longitude and latitude in degrees, and the elevation in meters or NaN


@dataclass(frozen=True)
class GridPlaces:
    """In order of descending elevation, so that a lower index is a more important place."""

    names: list[str]
    points: Array  # n × 3, in the grid frame
    outside_count: int  # of the places that were left out because the terrain is unknown there
    airborne_names: list[str]  # of the places that are at their own elevation, far above the model


def convert_places_to_grid(places: Places, terrain: Terrain, datum: Datum) -> GridPlaces:
    """A place lies on the model, to which the poses are fitted, unless its elevation is far above it.

    Raises RelocError if no place is on the terrain, or if the elevations are in feet.
    """
    longitudes, latitudes, elevations = places.coordinates.T
    x, y = create_grid_projection(datum)(longitudes.tolist(), latitudes.tolist())
    points = np.column_stack([x, y, sample_heights(terrain, x, y)])
    if not (inside_mask := np.isfinite(points).all(axis=1)).any():
        raise RelocError(
            f"has no place inside the terrain, whose center is at latitude {datum[0]:.4f}, longitude {datum[1]:.4f}; "
            "check the order and signs of the coordinates"
        )
    points[inside_mask] = snap_to_summits(terrain, points[inside_mask])
    tolerance = MAX_GEOID_OFFSET_METERS + MAX_SMOOTHING_LOSS_CELLS * terrain.cell_size
    check_elevation_unit(elevations, points[:, 2], tolerance)
    order = np.argsort(-np.fmax(elevations, points[:, 2]), kind="stable")
    is_airborne = elevations > points[:, 2] + tolerance
    points[is_airborne, 2] = elevations[is_airborne]
    indices = remove_duplicates(order[inside_mask[order]].tolist(), places.names, points)
    names = [places.names[index] for index in indices]
    return GridPlaces(names, points[indices], int((~inside_mask).sum()), list(compress(names, is_airborne[indices])))


def snap_to_summits(terrain: Terrain, points: Array) -> Array:
    """Move each point to a local maximum of the model in its own cell or a neighboring one, if there is any."""
    counts = np.array(terrain.heights.shape[::-1])

    def find_highest_neighbors(cells: Array) -> tuple[Array, Array]:
        neighbors = (cells[:, None] + NEIGHBOR_OFFSETS).clip(0, counts - 1)
        heights = np.nan_to_num(terrain.heights[neighbors[..., 1], neighbors[..., 0]], nan=-math.inf)
        return neighbors[np.arange(len(cells)), heights.argmax(axis=1)], heights.max(axis=1)

    cells, heights = find_highest_neighbors(np.rint(points[:, :2] / terrain.cell_size + (counts - 1) / 2).astype(int))
    is_summit = (find_highest_neighbors(cells)[1] == heights) & (heights > points[:, 2])
    summits = np.column_stack([(cells - (counts - 1) / 2) * terrain.cell_size, heights])
    return np.where(is_summit[:, None], summits, points)


def check_elevation_unit(elevations: Array, ground_heights: Array, tolerance: float) -> None:
    """Read as meters, elevations in feet would lift hidden summits into view."""
    meter_count, foot_count = (
        int(np.count_nonzero(np.abs(elevations * factor - ground_heights) < tolerance))
        for factor in (1, METERS_PER_FOOT)
    )
    if foot_count >= max(2 * meter_count, MIN_UNIT_CHECK_COUNT):
        raise RelocError("its elevations fit the terrain as feet; name them elevation_ft, or convert them to metres")


def remove_duplicates(indices: list[int], names: list[str], points: Array) -> list[int]:
    """Of places with one name in the same or in neighboring tiles, keep the first of `indices`."""
    unique_indices, keys = [], set[tuple[str, float, float]]()
    for index, (x, y) in zip(indices, (points[indices, :2] // DUPLICATE_TILE_METERS).tolist()):
        if keys.isdisjoint([(names[index], x + x_offset, y + y_offset) for x_offset, y_offset in NEIGHBOR_OFFSETS]):
            keys.add((names[index], x, y))
            unique_indices.append(index)
    return unique_indices
