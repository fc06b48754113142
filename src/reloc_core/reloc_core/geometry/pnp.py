"""Pose estimation from 3D points and their rays. Errors are on the normalized plane, so any camera model works."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from reloc_core.poses import Array, apply_pose_delta, invert_pose, make_pose

DAMPING_FACTORS, DAMPING_OFFSETS = 1 + 1e-9 * np.eye(6), 1e-12 * np.eye(6)
MAX_LEVERAGE = 0.15
LOCAL_RANSAC_SAMPLES = np.random.default_rng(0).random((64, 3))  # fixed, so that results are deterministic
MAX_USAC_ITERATIONS = 2000
MIN_LEVERAGE_ITERATIONS, MAX_LEVERAGE_ITERATIONS = 2, 10


@dataclass(frozen=True)
class PnpSolution:
    """A pose, with the linear system that it solves."""

    pose: Array
    errors: Array  # n: the norm of each point's whitened residual
    weights: Array  # n: small for outliers
    jacobian: Array  # n × 2 × 6: of the weighted residuals
    information: Array
    residuals: Array  # n × 2: whitened and weighted
    whitening: Array  # n × 2 × 2: weighted
    normalized_points: Array  # n × 2: the projections onto z = 1
    depth: float  # the median over the points

    @cached_property
    def covariance(self) -> Array:
        """The pose covariance, assuming independent point errors with the observed residual variance.

        Leverage is limited to MAX_LEVERAGE: one false match near the camera would make the covariance too small.
        """
        information, weights, rows = self.information, np.ones(len(self.jacobian)), self.jacobian.reshape(-1, 6)
        for iteration in range(MAX_LEVERAGE_ITERATIONS):
            leverage = np.vecdot((rows @ np.linalg.inv(information)).reshape(-1, 12), rows.reshape(-1, 12))
            # A dominant point takes several iterations. Leverages sum to 6, so few points cannot all meet the limit.
            has_converged = (leverage * weights).max() < 2 * max(MAX_LEVERAGE, 6 / len(weights))
            if has_converged and iteration >= MIN_LEVERAGE_ITERATIONS:
                break
            weights = 1 / np.maximum(1, leverage / MAX_LEVERAGE)
            information = add_damping((rows.T * weights.repeat(2)) @ rows)
        return np.linalg.inv(information) * compute_residual_variance(self.errors)


def compute_residual_variance(errors: Array) -> float:
    return 0.1 + compute_median(errors) ** 2


def compute_robust_weights(errors: Array) -> Array:
    """Far from the optimum every error is large, so the weights are scaled by the median error."""
    scale = 6 * max(1.0, compute_median(errors)) ** 2
    return scale / (scale + errors * errors)


def add_damping(information: Array) -> Array:
    """Damp the diagonal, so that collinear points give a large covariance instead of an exception."""
    return information * DAMPING_FACTORS + DAMPING_OFFSETS


def compute_median(values: Array) -> float:
    """The upper median, without the overhead of `np.median`."""
    return float(np.sort(values)[len(values) // 2])


def solve_pnp_ransac(
    points: Array, rays: Array, inlier_threshold: float, use_usac: bool, max_usac_iterations: int = MAX_USAC_ITERATIONS
) -> tuple[Array, Array] | None:
    """The pose with the most inliers, and the inlier mask. OpenCV seeds its sampling, so this is deterministic."""
    if len(points) < 6:
        return None
    # USAC has a higher setup cost and much faster iterations, which suits a low inlier ratio.
    # PoseLib is about four times as fast, but has no Linux aarch64 wheels, which robots need.
    method, max_iterations = (cv2.USAC_FAST, max_usac_iterations) if use_usac else (cv2.SOLVEPNP_AP3P, 60)
    pixels, camera_matrix = rays[:, :2] / inlier_threshold, np.diag([1 / inlier_threshold, 1 / inlier_threshold, 1])
    success, rotation_vector, translation, inliers = cv2.solvePnPRansac(
        points, pixels, camera_matrix, None, iterationsCount=max_iterations, reprojectionError=1.0, flags=method
    )
    if not success or inliers is None or len(inliers) < 6 or not np.isfinite([rotation_vector, translation]).all():
        return None
    inlier_mask = np.bincount(inliers.ravel(), minlength=len(points)) > 0
    return invert_pose(make_pose(cv2.Rodrigues(rotation_vector)[0], translation.ravel())), inlier_mask


def project_to_normalized_plane(pose: Array, points: Array) -> tuple[Array, Array]:
    """Projections onto z = 1, and inverse depths. Points behind the camera project far outside the image."""
    camera_points = (points - pose[:3, 3]) @ pose[:3, :3]
    inverse_depth = 1 / np.maximum(camera_points[..., 2], 1e-6)
    return camera_points[..., :2] * inverse_depth[..., None], inverse_depth


def compute_projection_jacobian(normalized_points: Array, inverse_depth: Array) -> Array:
    """Of the projections onto z = 1, with respect to a pose delta in the camera frame: n × 2 × 6."""
    jacobian, (x, y) = np.zeros((len(inverse_depth), 2, 6)), normalized_points.T
    jacobian[:, 0, 0] = jacobian[:, 1, 1] = -inverse_depth
    jacobian[:, :, 2] = normalized_points * inverse_depth[:, None]
    jacobian[:, 0, 3], jacobian[:, 0, 4], jacobian[:, 0, 5] = x * y, -1 - x * x, y
    jacobian[:, 1, 3], jacobian[:, 1, 4], jacobian[:, 1, 5] = 1 + y * y, -x * y, -x
    return jacobian


def solve_local_ransac(pose: Array, points: Array, rays: Array, inlier_threshold: float) -> tuple[Array, Array]:
    """As `solve_pnp_ransac`, for a solution within a few pixels of `pose`: all samples are solved as linear systems."""
    normalized_points, inverse_depth = project_to_normalized_plane(pose, points)
    jacobian = compute_projection_jacobian(normalized_points, inverse_depth).reshape(-1, 3) @ pose[:3, :3].T
    rows = np.hstack([jacobian.reshape(-1, 6), (rays[:, :2] - normalized_points).reshape(-1, 1)])

    def solve_systems(systems: Array) -> Array:
        products = systems.mT @ systems
        return np.linalg.solve(add_damping(products[..., :6, :6]), products[..., :6, 6:])[..., 0]

    point_rows = rows.reshape(-1, 2, 7)
    deltas = solve_systems(point_rows[(LOCAL_RANSAC_SAMPLES * len(points)).astype(int)].reshape(-1, 6, 7))
    squared_errors = (rows[:, :6] @ deltas.T - rows[:, 6:]) ** 2
    inlier_masks = squared_errors[::2] + squared_errors[1::2] < inlier_threshold**2
    inlier_mask = inlier_masks[:, inlier_masks.sum(axis=0).argmax()]
    return apply_pose_delta(pose, solve_systems(point_rows[inlier_mask].reshape(-1, 7))), inlier_mask


def refine_pose(
    pose: Array, points: Array, rays: Array, whitening: Array, iteration_count: int, min_step: float = 0.0
) -> PnpSolution:
    """Robust Gauss-Newton. `whitening` (n × 2 × 2) scales a normalized-plane residual to unit covariance.

    From the second iteration on, a step of under `min_step` sigmas is the last.
    """
    for iteration in range(iteration_count):
        normalized_points, inverse_depth = project_to_normalized_plane(pose, points)
        residuals = np.einsum("nij,nj->ni", whitening, rays[:, :2] - normalized_points)
        errors = np.hypot(residuals[:, 0], residuals[:, 1])
        weights = compute_robust_weights(errors)
        jacobian = compute_projection_jacobian(normalized_points, inverse_depth)
        weighted_whitening, residuals = whitening * weights[:, None, None], residuals * weights[:, None]
        weighted_jacobian = ((weighted_whitening @ jacobian).reshape(-1, 3) @ pose[:3, :3].T).reshape(-1, 6)
        information = add_damping(weighted_jacobian.T @ weighted_jacobian)
        gradient = residuals.ravel() @ weighted_jacobian
        pose = apply_pose_delta(pose, step := np.linalg.solve(information, gradient))
        if iteration and step @ gradient < min_step**2:
            break
    return PnpSolution(
        pose,
        errors,
        weights,
        weighted_jacobian.reshape(-1, 2, 6),
        information,
        residuals,
        weighted_whitening,
        normalized_points,
        1 / compute_median(inverse_depth),
    )


def refine_ransac_pose(pose: Array, points: Array, rays: Array, inlier_threshold: float) -> Array:
    """Refine a RANSAC pose on its inliers, whose sigma is taken as a third of `inlier_threshold`."""
    whitening = np.tile(np.eye(2) * 3 / inlier_threshold, (len(points), 1, 1))
    return refine_pose(pose, points, rays, whitening, iteration_count=3).pose
