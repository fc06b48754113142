"""Evidence of free space: rays that pass close above the floor, and the path of the camera."""

import cv2
import numpy as np

from reloc_core.map.container import Map
from reloc_core.poses import Array, normalize_vectors
from reloc_mapping.export.floor import MAX_CAMERA_HEIGHT_METERS, Floor
from reloc_mapping.export.raster import Raster, find_short_edges
from reloc_mapping.export.sparse_model import SparseModel

MAX_BEAM_RADIANS, MAX_BEAM_WIDTH_METERS = 0.15, 0.3
MAX_SHORT_STEP_METERS, MAX_STEP_METERS = 0.3, 2.0  # between consecutive frames
MIN_STRAIGHT_COSINE = np.cos(np.radians(30))
MIN_SHARED_POINT_COUNT = 10


def count_free_views(model: SparseModel, point_mask: Array, floor: Floor, max_height: float, raster: Raster) -> Array:
    """For each cell, the number of keyframes that see through it below `max_height`, to the points in `point_mask`."""
    counts = np.zeros(raster.shape, np.int32)
    for index in np.flatnonzero(floor.compute_heights(model.poses[:, :3, 3]) > 0).tolist():
        if len(polygons := raster.find_cells(find_beams(model, index, point_mask, floor, max_height))):
            corner, (last_column, last_row) = polygons.min(axis=(0, 1)), polygons.max(axis=(0, 1))
            window = counts[corner[1] : last_row + 1, corner[0] : last_column + 1]
            mask = np.zeros(window.shape, np.uint8)
            for polygon in polygons - corner:  # In one call, overlapping polygons would cancel.
                cv2.fillPoly(mask, [polygon], 1)
            window += mask
    return counts


def find_beams(model: SparseModel, keyframe_index: int, point_mask: Array, floor: Floor, max_height: float) -> Array:
    """n × 4 corners: the quadrilaterals between pairs of a keyframe's rays, where those are below `max_height`.

    The two rays are adjacent in the image, so the free space on the two sides of a blank wall is never joined.
    """
    observations, position = model.get_observations(keyframe_index), model.poses[keyframe_index, :3, 3]
    point_indices = observations.landmark_indices
    rays = model.points[point_indices] - position
    lengths, rises = np.linalg.norm(rays, axis=1), rays @ floor.normal
    # Each of these is a fraction of the ray's length.
    crossings = (max_height - floor.compute_heights(position)) / np.where(rises == 0, 1e-9, rises)
    starts = np.where(rises < 0, crossings, 0).clip(0)
    ends = np.minimum(np.where(rises < 0, 1, crossings), 1 - model.sigmas[point_indices] / lengths)
    edges = find_short_edges(observations.pixels, MAX_BEAM_RADIANS * model.cameras[keyframe_index, 2])
    edges = edges[(point_mask[point_indices] & (starts < ends))[edges].all(axis=1)]
    first_directions, second_directions = normalize_vectors(rays)[edges.T]
    widths = np.linalg.norm(first_directions - second_directions, axis=1) * lengths[edges].max(axis=1)
    edges = edges[widths < MAX_BEAM_WIDTH_METERS]
    near_corners, far_corners = (position + rays[edges] * limits[edges, None] for limits in (starts, ends))
    return np.concatenate([near_corners, far_corners[:, ::-1]], axis=1)


def find_path_segments(map: Map, model: SparseModel, floor: Floor) -> Array:
    """n × 2 positions: each camera on `floor`, and the next one if it moved straight to that, or else itself again.

    Consecutive photos may be on two sides of a wall. So a long step must be in line with the steps before and after
    it, or be between keyframes that observe the same points.
    """
    positions = map.frame_poses[:, :3, 3]
    heights, steps = floor.compute_heights(positions), np.diff(positions, axis=0)
    lengths, directions = np.linalg.norm(steps, axis=1), normalize_vectors(steps)
    frame_mask = (heights > 0) & (heights < MAX_CAMERA_HEIGHT_METERS)
    step_mask = frame_mask[:-1] & frame_mask[1:] & (lengths < MAX_STEP_METERS)
    step_mask &= (np.diff(map.frame_ids) == 1) & (np.diff(map.frame_capture_indices) == 0)
    straight_mask = np.r_[False, np.vecdot(directions[:-1], directions[1:]) > MIN_STRAIGHT_COSINE, False]
    for index in np.flatnonzero(step_mask & (lengths > MAX_SHORT_STEP_METERS)):
        next_index = int(np.searchsorted(model.frame_ids, map.frame_ids[index + 1]))
        shared_indices = np.intersect1d(
            model.get_observations(next_index - 1).landmark_indices, model.get_observations(next_index).landmark_indices
        )
        step_mask[index] = straight_mask[index : index + 2].all() or len(shared_indices) >= MIN_SHARED_POINT_COUNT
    indices = np.flatnonzero(frame_mask)
    return positions[np.c_[indices, indices + np.r_[step_mask, False][indices]]]
