"""Evidence of obstacles: the landmarks and feature points in the robot's height band."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from reloc_core.map.container import Map
from reloc_core.poses import Array, normalize_vectors
from reloc_mapping.export.floor import Floor
from reloc_mapping.export.sparse_model import MAX_SIGMA_METERS, SparseModel, concatenate_columns

MAX_MATCH_RADIANS = 0.006  # between the rays of a feature and of the landmark that it is compared with
MAX_FEATURE_SIGMA_METERS = 0.2
MAX_CONFIRMED_SIGMA_METERS = 0.1
MAX_NEIGHBOR_METERS, MAX_CONFIRMING_NEIGHBOR_METERS = 0.3, 0.15
NEIGHBOR_COUNT = 16
MAX_DROP_METERS = 1.5  # A point that is lower is more likely a reflection of the ceiling.


@dataclass(frozen=True)
class Obstacles:
    confirmed_points: Array  # precise, clearly above the floor, and near a point that another keyframe measured
    possible_points: Array  # those, all others that are not isolated, and those of drops such as stairs


def find_obstacles(map: Map, model: SparseModel, floor: Floor, min_height: float, max_height: float) -> Obstacles:
    feature_points, feature_host_indices, feature_sigmas = collect_feature_points(map, model)
    points, host_indices = np.r_[model.points, feature_points], np.r_[model.host_indices, feature_host_indices]
    sigmas, heights = np.r_[model.sigmas, feature_sigmas], floor.compute_heights(points)
    band_mask = (heights > min_height) & (heights < max_height)
    # From the storey below, its ceiling would look like a drop.
    drop_mask = (heights < -min_height - sigmas) & (heights > -MAX_DROP_METERS)
    drop_mask &= floor.compute_heights(model.poses[:, :3, 3])[host_indices] > 0
    indices = np.flatnonzero((band_mask | drop_mask) & (sigmas < MAX_SIGMA_METERS))
    distances, neighbors = KDTree(points).query(points[indices], NEIGHBOR_COUNT)
    independent_mask = host_indices.take(neighbors, mode="clip") != host_indices[indices, None]
    confirmed_mask = (independent_mask & (distances < MAX_CONFIRMING_NEIGHBOR_METERS)).any(axis=1)
    confirmed_mask &= ((heights > min_height + sigmas) & (sigmas < MAX_CONFIRMED_SIGMA_METERS))[indices]
    return Obstacles(points[indices[confirmed_mask]], points[indices[distances[:, 1] < MAX_NEIGHBOR_METERS]])


def collect_feature_points(map: Map, model: SparseModel) -> tuple[Array, Array, Array]:
    """The precise points, their keyframes' indices in `model`, and their sigmas.

    A feature's depth is either a sensor's or interpolated, and the map does not record which. So each capture's
    relative error is measured against its landmarks. Rendered views are left out: they are not independent.
    """
    rows = []
    for part in map.parts:
        features, keyframe_indices = part.features, np.searchsorted(model.frame_ids, part.keyframes.ids)
        for view_index in np.flatnonzero(features.keyframe_indices >= 0).tolist():
            index = keyframe_indices[features.keyframe_indices[view_index]]
            points = part.map_from_local.transform_points(features.points[features.get_view_slice(view_index)])
            rows.append((points, np.full(len(points), index), measure_depth_errors(model, index, points)))
    points, host_indices, errors = concatenate_columns(rows)
    capture_indices = map.frame_capture_indices[np.searchsorted(map.frame_ids, model.frame_ids)][host_indices]
    sigmas = np.linalg.norm(points - model.poses[host_indices, :3, 3], axis=1)
    for capture_index in np.unique(capture_indices):
        capture_errors = errors[(capture_indices == capture_index) & np.isfinite(errors)]
        # 90% of a normal distribution is within 1.645 sigma. The median would miss the heavy tail of interpolation.
        relative_sigma = np.percentile(capture_errors, 90) / 1.645 if len(capture_errors) else np.inf
        sigmas[capture_indices == capture_index] *= relative_sigma
    mask = sigmas < MAX_FEATURE_SIGMA_METERS
    return points[mask], host_indices[mask], sigmas[mask]


def measure_depth_errors(model: SparseModel, keyframe_index: int, points: Array) -> Array:
    """The relative difference in distance between each point and the keyframe's landmark on its ray, or infinity."""
    position = model.poses[keyframe_index, :3, 3]
    landmark_points = model.points[model.get_observations(keyframe_index).landmark_indices]
    rays, landmark_rays = points - position, landmark_points - position
    angles, indices = KDTree(normalize_vectors(landmark_rays)).query(normalize_vectors(rays))
    errors = np.abs(np.linalg.norm(rays, axis=1) / np.linalg.norm(landmark_rays[indices], axis=1) - 1)
    return np.where(angles < MAX_MATCH_RADIANS, errors, np.inf)
