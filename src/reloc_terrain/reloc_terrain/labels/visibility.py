"""The places that a camera sees, and their pixels.

A line of sight must clear the model by the model's own error, which grows with the local relief. Near both of its ends
it may instead pass that far below the model, since neither the camera nor a summit is exactly where the model has it.
"""

import math
from collections.abc import Collection

import cv2
import numpy as np

from reloc_core import Camera
from reloc_core.map.terrain_layers import Terrain
from reloc_core.poses import Array
from reloc_terrain.rendering.surface import (
    DROP_PER_SQUARE_METER,
    EYE_HEIGHT_METERS,
    get_foreground_distance,
    sample_grid,
    sample_heights,
)

HEIGHT_ERROR_RATIO = 0.3  # of the model's error to the range of heights in 3 × 3 cells
SUMMIT_RADIUS_CELLS = 6  # the distance from a place over which the tolerance turns into the required clearance
HYSTERESIS_FACTOR = 1.5  # on the clearance that a place needs to appear, so that pose noise causes no flicker
COARSE_SAMPLE_COUNT = 32
STRIP_COUNT, MAX_STRIP_PLACE_COUNT = 16, 16  # Each vertical strip of the image keeps its most important places.

type Anchors = dict[int, tuple[float, float]]  # each visible place's pixel by its index, in ascending order


class AnchorFinder:
    def __init__(self, terrain: Terrain, points: Array) -> None:
        """`points` are in the grid frame, with the most important first."""
        self._terrain, self._points = terrain, points
        relief = cv2.morphologyEx(terrain.heights, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        self._height_errors = HEIGHT_ERROR_RATIO * np.nan_to_num(relief, copy=False, posinf=0, neginf=0)

    def find_anchors(self, camera: Camera, grid_pose: Array, previous_indices: Collection[int] = ()) -> Anchors:
        """`previous_indices` are the places that were visible in the previous frame of a sequence."""
        position = grid_pose[:3, 3]
        rays = self._points - position
        distances = np.hypot(rays[:, 0], rays[:, 1])
        rays[:, 2] -= DROP_PER_SQUARE_METER * distances**2
        pixels, inside_mask = camera.project_with_visibility(rays @ grid_pose[:3, :3])
        indices = np.flatnonzero(inside_mask)
        # A few samples reject most hidden places, which keeps a large file fast.
        indices = indices[self._is_visible(position, indices, previous_indices, COARSE_SAMPLE_COUNT)]
        strips = (pixels[indices, 0] * STRIP_COUNT / camera.width).astype(int)
        indices = np.sort(np.concat([indices[strips == strip][:MAX_STRIP_PLACE_COUNT] for strip in range(STRIP_COUNT)]))
        sample_count = math.ceil(2 * distances[indices].max(initial=1) / self._terrain.cell_size)
        indices = indices[self._is_visible(position, indices, previous_indices, sample_count)]
        return {index: (x, y) for index, (x, y) in zip(indices.tolist(), pixels[indices].tolist())}

    def _is_visible(
        self, position: Array, indices: Array, previous_indices: Collection[int], sample_count: int
    ) -> Array:
        """Whether each place's line of sight is free at `sample_count` points. Unknown terrain hides nothing."""
        terrain = self._terrain
        eye_height = np.fmax(position[2], sample_heights(terrain, *position[:2]) + EYE_HEIGHT_METERS)
        eye = np.array([*position[:2], eye_height], np.float32)
        offsets = (self._points[indices] + (0, 0, EYE_HEIGHT_METERS) - eye).astype(np.float32)
        fractions = (np.arange(sample_count, dtype=np.float32) + 0.5) / sample_count
        x, y, line_heights = eye[:, None, None] + offsets.T[..., None] * fractions
        lengths = np.hypot(offsets[:, :1], offsets[:, 1:2])
        camera_distances, place_distances = lengths * fractions, lengths * (1 - fractions)
        line_heights -= DROP_PER_SQUARE_METER * camera_distances * place_distances
        # From -1 at the place and in the foreground, to 1 elsewhere.
        error_factors = 2 * np.minimum(place_distances / (SUMMIT_RADIUS_CELLS * terrain.cell_size), 1) - 1
        error_factors[camera_distances < get_foreground_distance(terrain)] = -1
        is_new = ~np.isin(indices, list(previous_indices))
        error_factors[is_new] += HYSTERESIS_FACTOR - 1
        margins = error_factors * sample_grid(self._height_errors, terrain.cell_size, x, y)
        return ~(sample_heights(terrain, x, y) + margins > line_heights).any(axis=1)
