"""Bundle adjustment in which the images constrain the shape, and the recorded poses the frame and scale.

A point is a ray in its host frame and an inverse depth, which stays well conditioned under pure rotation.
COLMAP's bundle adjuster is faster, but has priors on position only, and leaves larger errors after a pose jump.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from reloc_core.poses import Array, apply_pose_delta, compute_pose_delta

LOSS_SCALES_PIXELS = (16, 8, 4, 2, 2, 1, 1, 1)  # one per iteration; large first, to close loops with large errors
RELATIVE_DEPTH_SIGMA = 0.02
RELATIVE_ODOMETRY_SIGMA = 0.05  # as a fraction of each step
LOCALIZATION_SIGMAS = np.repeat([0.05, np.radians(1)], 3)  # of a pose in a map's frame, in metres and radians


@dataclass(frozen=True)
class Observations:
    """Each row is one point of a host frame, observed in a target frame."""

    host_index: Array
    target_index: Array
    point_index: Array
    host_ray: Array  # at depth 1, in the host frame
    target_xy: Array  # normalized image coordinates in the target frame
    focal: Array
    sensor_inverse_depths: Array  # one per point; 0 without sensor depth


def run_bundle_adjustment(
    poses: Array, recorded_poses: Array, observations: Observations, is_odometry: bool, fix_poses: bool = False
) -> tuple[Array, float]:
    """Return the poses optimized from `poses`, and their mean reprojection error in pixels."""
    inverse_depths = np.zeros(observations.point_index.max() + 1)
    for optimize_poses, loss_scale in [
        (False, 100),
        (False, 10),
        *((not fix_poses, scale) for scale in LOSS_SCALES_PIXELS),
    ]:
        pixel_errors, residuals, pose_jacobian, point_jacobian = _compute_reprojection_terms(
            poses, inverse_depths, observations, loss_scale
        )
        depth_weights, depth_residuals = _compute_depth_terms(
            inverse_depths, observations.sensor_inverse_depths * (loss_scale in LOSS_SCALES_PIXELS)
        )
        point_hessian_diagonal = np.asarray(point_jacobian.power(2).sum(0)).ravel() + depth_weights + 1
        point_gradient = point_jacobian.T @ residuals + depth_weights * depth_residuals
        if optimize_poses:
            prior_residuals, prior_jacobian = _compute_recorded_pose_terms(poses, recorded_poses, is_odometry)
            cross_hessian = pose_jacobian.T @ point_jacobian
            scaled_cross_hessian = cross_hessian @ sparse.diags(1 / point_hessian_diagonal)
            schur_complement = (
                pose_jacobian.T @ pose_jacobian
                - scaled_cross_hessian @ cross_hessian.T
                + prior_jacobian.T @ prior_jacobian
            )
            reduced_gradient = (
                pose_jacobian.T @ residuals - scaled_cross_hessian @ point_gradient + prior_jacobian.T @ prior_residuals
            )
            pose_update = -spsolve(schur_complement.tocsc(), reduced_gradient)
            poses = np.array([apply_pose_delta(pose, delta) for pose, delta in zip(poses, pose_update.reshape(-1, 6))])
            point_gradient += cross_hessian.T @ pose_update
        inverse_depths = (inverse_depths - point_gradient / point_hessian_diagonal).clip(0)
    return poses, float(pixel_errors.clip(max=5).mean())


def compute_odometry_sigmas(recorded_poses: Array) -> Array:
    """The sigmas of each odometry step: three for position in metres, three for rotation in radians."""
    deltas = compute_pose_delta(recorded_poses[1:], recorded_poses[:-1])
    distances, angles = np.linalg.norm(deltas[:, :3], axis=1), np.linalg.norm(deltas[:, 3:], axis=1)
    return np.repeat(
        np.c_[
            0.002 + RELATIVE_ODOMETRY_SIGMA * distances, 0.002 + RELATIVE_ODOMETRY_SIGMA * (angles + distances / 4) / 2
        ],
        3,
        axis=1,
    )


def _compute_reprojection_terms(
    poses: Array, inverse_depths: Array, observations: Observations, loss_scale: float
) -> tuple[Array, Array, sparse.csr_array, sparse.csr_array]:
    """Errors in pixels; then, robustly weighted, the residuals and their Jacobians by pose and by inverse depth."""
    inverse_depth, target_from_map = (
        inverse_depths[observations.point_index, None],
        poses[observations.target_index, :3, :3].transpose(0, 2, 1),
    )
    ray = np.einsum("nij,nj->ni", poses[observations.host_index, :3, :3], observations.host_ray)
    baseline = poses[observations.host_index, :3, 3] - poses[observations.target_index, :3, 3]
    direction = ray + inverse_depth * baseline
    target_direction = np.einsum("nij,nj->ni", target_from_map, direction)
    depth = target_direction[:, 2:].clip(0.05)
    projected_xy = target_direction[:, :2] / depth
    pixel_errors = np.linalg.norm(projected_xy - observations.target_xy, axis=1) * observations.focal
    weight = (observations.focal * (target_direction[:, 2] > 0.05) / np.hypot(1, pixel_errors / loss_scale))[:, None]
    direction_jacobian = (target_from_map[:, :2] - projected_xy[..., None] * target_from_map[:, 2:]) * (weight / depth)[
        ..., None
    ]
    position_jacobian = direction_jacobian * inverse_depth[..., None]
    host_jacobian = np.concatenate([position_jacobian, np.cross(ray[:, None], direction_jacobian)], axis=2)
    target_jacobian = -np.concatenate([position_jacobian, np.cross(direction[:, None], direction_jacobian)], axis=2)
    pose_jacobian = _make_block_matrix(host_jacobian, observations.host_index, len(poses)) + _make_block_matrix(
        target_jacobian, observations.target_index, len(poses)
    )
    point_jacobian = _make_block_matrix(
        direction_jacobian @ baseline[..., None], observations.point_index, len(inverse_depths)
    )
    return pixel_errors, (weight * (projected_xy - observations.target_xy)).ravel(), pose_jacobian, point_jacobian


def _compute_depth_terms(inverse_depths: Array, sensor_inverse_depths: Array) -> tuple[Array, Array]:
    """Squared weights and residuals. Sensor depth is first scaled to the poses, so a wrong unit has no effect."""
    valid_mask = (sensor_inverse_depths > 0) & (inverse_depths > 0)
    expected = sensor_inverse_depths * (
        np.median(inverse_depths[valid_mask] / sensor_inverse_depths[valid_mask]) if valid_mask.any() else 0
    )
    residuals = inverse_depths - expected
    return valid_mask / ((RELATIVE_DEPTH_SIGMA * expected) ** 2 + residuals**2 / 9 + 1e-12), residuals


def _compute_recorded_pose_terms(
    poses: Array, recorded_poses: Array, is_odometry: bool
) -> tuple[Array, sparse.csr_array]:
    """Residuals and Jacobian of the priors that each step and each pose is as recorded.

    Odometry is exact at its start, and its sigma grows from there. A localizer is about as accurate everywhere, except
    for outliers such as its start, so those poses define the frame together, under a Geman-McClure loss.
    """
    pose_count, indices = len(poses), np.arange(len(poses))
    sigmas = compute_odometry_sigmas(recorded_poses)
    expected = poses[:-1] @ np.linalg.solve(recorded_poses[:-1], recorded_poses[1:])
    step_errors = compute_pose_delta(poses[1:], expected)
    # A Cauchy loss, because SLAM poses have discontinuities.
    step_weights = 1 / sigmas / np.hypot(1, np.linalg.norm(step_errors / sigmas, axis=1, keepdims=True) / 5)
    adjoints = np.tile(np.eye(6), (pose_count - 1, 1, 1))
    adjoints[:, :3, 3:] = np.cross(np.eye(3), (expected - poses[:-1])[:, None, :3, 3]).transpose(0, 2, 1)
    step_jacobian = _make_block_matrix(
        step_weights[..., None] * np.eye(6), indices[1:], pose_count
    ) - _make_block_matrix(step_weights[..., None] * adjoints, indices[:-1], pose_count)
    pose_errors = compute_pose_delta(poses, recorded_poses)
    if is_odometry:
        pose_weights = 1 / np.cumsum([np.full(6, 0.002), *sigmas], axis=0)
    else:
        distances = np.linalg.norm(pose_errors / LOCALIZATION_SIGMAS, axis=1, keepdims=True)
        # A median beyond LOCALIZATION_SIGMAS means that the poses drift too, so they must not deform the shape.
        pose_weights = 1 / LOCALIZATION_SIGMAS / (max(1, np.median(distances)) ** 2 + distances**2)
    residuals = np.r_[(step_weights * step_errors).ravel(), (pose_weights * pose_errors).ravel()]
    return residuals, sparse.vstack([step_jacobian, sparse.diags(pose_weights.ravel())]).tocsr()


def _make_block_matrix(blocks: Array, column_indices: Array, column_count: int) -> sparse.csr_array:
    """A sparse matrix with one block in each block row, at `column_indices` of `column_count` block columns."""
    row_count, height, width = blocks.shape
    return sparse.bsr_array(
        (blocks, column_indices, np.arange(row_count + 1)), shape=(row_count * height, column_count * width)
    ).tocsr()
