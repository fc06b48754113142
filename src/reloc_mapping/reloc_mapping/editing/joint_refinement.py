"""Bundle adjustment of a deformation, on landmarks that both the added and the existing keyframes observe."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from reloc_core.map.alignment_uncertainty import POSE
from reloc_core.map.container import Map
from reloc_core.poses import Array
from reloc_mapping.editing.deformation import Deformation
from reloc_mapping.multiview.point_refinement import PRIOR_SIGMA_DEPTH_RATIO, Rays, refine_points
from reloc_mapping.stages.keyframe_removal import collect_rays

ITERATION_COUNT = 2
VARIANCE_FACTOR = 30.0  # The errors of one keyframe's observations are correlated.


@dataclass(frozen=True)
class Tracks:
    """Landmarks and their rays, in the map frame."""

    points: Array
    rays: Rays
    frame_indices: Array  # of each ray's keyframe in the source; negative for an existing keyframe, which is fixed

    @classmethod
    def from_map(cls, map: Map, first_frame_id: int) -> Tracks:
        """Those of all landmarks of `map`. The source's frames have the ids from `first_frame_id`."""
        keyframes = map.keyframes
        keyframes = replace(keyframes, poses=map.keyframe_poses)
        rays, keyframe_indices = collect_rays(keyframes, map.landmarks, map.observations)
        points = map.map_from_local.transform_points(map.landmarks.points)
        return cls(points, rays, keyframes.ids[keyframe_indices].astype(int) - first_frame_id)


def refine_jointly(deformation: Deformation, all_tracks: list[Tracks], depth: float) -> Deformation:
    """The deformation's `information` is the prior. It is not updated, because it rests on the same images."""
    total_step = np.zeros(len(deformation.information))
    for _ in range(ITERATION_COUNT):
        system = np.c_[deformation.information, -deformation.information @ total_step]
        system += sum(linearize_tracks(deformation, tracks, depth) for tracks in all_tracks) / VARIANCE_FACTOR
        step = np.linalg.solve(system[:, :-1], system[:, -1])
        deformation, total_step = deformation.apply_step(step), total_step + step
    return deformation


def linearize_tracks(deformation: Deformation, tracks: Tracks, depth: float) -> Array:
    """The normal equations [information | gradient] of the knots, with the points eliminated."""
    free_mask, poses = tracks.frame_indices >= 0, tracks.rays.poses.copy()
    frame_indices, columns = np.unique(tracks.frame_indices[free_mask], return_inverse=True)
    poses[free_mask] = np.array([deformation.compute_pose(index) for index in frame_indices])[columns]
    rays, point_count = replace(tracks.rays, poses=poses), len(tracks.points)
    points = refine_points(tracks.points, rays, tracks.points, np.full(point_count, depth))[0]
    residuals, point_jacobians = rays.compute_residuals(points)
    weights = (1 + (residuals**2).sum(axis=1, keepdims=True) / 4) ** -0.5
    residuals, point_jacobians = (residuals * weights).ravel(), point_jacobians * weights
    offsets = points[rays.point_indices] - poses[:, :3, 3]
    pose_jacobians = np.concatenate([-point_jacobians, np.cross(point_jacobians, offsets[:, None])], axis=2)

    by_pose = sparse.bsr_array(
        (pose_jacobians[free_mask], columns, np.cumsum([0, *free_mask])), (len(residuals), 6 * len(frame_indices))
    )
    by_point = sparse.bsr_array(
        (point_jacobians, rays.point_indices, np.arange(len(poses) + 1)), (len(residuals), 3 * point_count)
    )
    point_information = np.tile(np.eye(3) / (PRIOR_SIGMA_DEPTH_RATIO * depth) ** 2, (point_count, 1, 1))
    np.add.at(point_information, rays.point_indices, point_jacobians.mT @ point_jacobians)
    point_covariance = sparse.bsr_array(
        (np.linalg.inv(point_information), np.arange(point_count), np.arange(point_count + 1))
    )
    coupling = by_pose.T @ by_point
    information = (by_pose.T @ by_pose - coupling @ point_covariance @ coupling.T).toarray()
    gradient = by_pose.T @ residuals - coupling @ (point_covariance @ (by_point.T @ residuals))
    jacobian = np.vstack([deformation.compute_jacobian(index)[POSE] for index in frame_indices])
    return jacobian.T @ np.c_[information @ jacobian, gradient]
