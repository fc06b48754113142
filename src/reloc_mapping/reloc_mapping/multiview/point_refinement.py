"""Refining 3D points from their observations in cameras with known poses."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from reloc_core.geometry.patch_alignment import compute_whitening
from reloc_core.map.layers import Keyframes, Observations
from reloc_core.poses import Array

PRIOR_SIGMA_DEPTH_RATIO = 0.05
MAX_INLIER_SQUARED_ERROR = 6


@dataclass(frozen=True)
class Rays:
    """One row for each observation of a point."""

    point_indices: Array
    poses: Array  # of the observing camera
    normalized_points: Array  # n × 2: on that camera's plane z = 1
    whitening: Array  # n × 2 × 2: scales a residual on that plane to unit covariance

    @classmethod
    def from_observations(cls, observations: Observations, keyframes: Keyframes, covariances: Array) -> Rays:
        """`covariances` is n × 2 × 2, in pixels²."""
        focal_lengths, principal_points = np.split(keyframes.cameras[observations.keyframe_indices, 2:], 2, axis=1)
        return cls(
            observations.landmark_indices,
            keyframes.poses[observations.keyframe_indices],
            (observations.pixels - principal_points) / focal_lengths,
            compute_whitening(covariances) * focal_lengths[:, None],
        )

    def compute_residuals(self, points: Array) -> tuple[Array, Array]:
        """Return the whitened residuals, n × 2 × 1, and the projections' whitened Jacobians, n × 2 × 3."""
        camera_from_map = self.poses[:, :3, :3].mT
        camera_points = camera_from_map @ (points[self.point_indices] - self.poses[:, :3, 3])[..., None]
        inverse_depths = 1 / np.maximum(camera_points[:, 2:], 1e-6)
        projections = camera_points[:, :2] * inverse_depths
        jacobians = (camera_from_map[:, :2] - projections * camera_from_map[:, 2:]) * inverse_depths
        return self.whitening @ (self.normalized_points[..., None] - projections), self.whitening @ jacobians


def refine_points(points: Array, rays: Rays, prior_points: Array, distances: Array) -> tuple[Array, Array]:
    """Run robust Gauss-Newton on each point. Return the points, and the inlier mask of `rays`.

    The prior on each point has a standard deviation of PRIOR_SIGMA_DEPTH_RATIO times its entry in `distances`.
    """
    ray_count, prior_weights = len(rays.poses), (PRIOR_SIGMA_DEPTH_RATIO * distances[:, None, None]) ** -2
    summation = sparse.csc_array(
        (np.ones(ray_count), rays.point_indices, np.arange(ray_count + 1)), (len(points), ray_count)
    )
    for _ in range(4):
        residuals, jacobians = rays.compute_residuals(points)
        squared_errors = (residuals**2).sum(axis=1, keepdims=True)
        terms = jacobians.mT / (1 + squared_errors / 4) @ np.concatenate([jacobians, residuals], axis=2)
        system = (summation @ terms.reshape(-1, 12)).reshape(-1, 3, 4)
        information = system[..., :3] + prior_weights * np.eye(3)
        gradient = system[..., 3:] + prior_weights * (prior_points - points)[..., None]
        points = points + np.linalg.solve(information, gradient)[..., 0]
    return points, squared_errors[:, 0, 0] < MAX_INLIER_SQUARED_ERROR
