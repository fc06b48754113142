"""The tests that the lines determine all six degrees of freedom of a pose."""

import math

import numpy as np
from scipy.special import stdtrit

from reloc_core.errors import RelocError
from reloc_core.lines.matches import LineMatches, compute_cross
from reloc_core.lines.refinement import linearize_residuals
from reloc_core.poses import Array, normalize_vectors

MIN_CONCURRENCY_RESIDUAL = 1e-3  # in the normalized frame
MIN_NOISE_PIXELS = 0.1
CONFIDENCE = 0.99
MAX_POSE_ERROR = 0.05  # at CONFIDENCE: in radians, and as a fraction of the depth
MAX_REDUCED_SIGMA = 0.04  # in the same units, without the most influential inliers
SPURIOUS_INFORMATION_FACTOR = 2.0  # to its expected value
MAX_DIRECTION_SIGMA_RADIANS = 0.2


def check_line_configuration(matches: LineMatches) -> None:
    """Refuse 3D lines with a common point (x, w), finite or not: x × direction = w · moment for all of them."""
    moments = compute_cross(matches.points[:, 0], matches.directions)
    rows = np.concatenate([compute_cross(matches.directions[:, None], np.eye(3)), moments[..., None]], axis=2)
    if np.linalg.svd(rows.reshape(-1, 4), compute_uv=False)[-1] < MIN_CONCURRENCY_RESIDUAL * math.sqrt(len(matches)):
        raise RelocError(
            "the map_segments are all parallel or concurrent, which does not determine a pose; "
            "add lines of other directions and positions"
        )


def check_uncertainty(inliers: LineMatches, pose: Array, depth: float, removed_count: int) -> None:
    """Refuse a pose that is imprecise, or that only its `removed_count` most influential inliers determine."""
    residuals, jacobian = linearize_residuals(inliers, pose)
    degrees_of_freedom = residuals.size - 6
    noise = max(MIN_NOISE_PIXELS, math.sqrt((residuals**2).sum() / degrees_of_freedom))
    jacobian *= np.repeat([depth, 1], 3) / noise
    jacobians = np.stack([jacobian, _compute_jacobian_noise(inliers, pose, jacobian, noise)])
    covariance = _compute_covariance(jacobians)
    error_bound = _compute_max_sigma(covariance) * stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2)
    while removed_count > 0:
        # Removing a match increases the covariance's trace by about its squared gain over 1 - leverage.
        gains = (jacobians[0].reshape(-1, 6) @ covariance).reshape(-1, 12)
        leverages = np.vecdot(gains, jacobians[0].reshape(-1, 12))
        index = np.argmax(np.vecdot(gains, gains) / np.maximum(1 - leverages, 0.01))
        collinear_mask = inliers.compute_pair_errors(inliers[index : index + 1], pose)[:, 0] < 3 * noise
        collinear_mask[index] = True
        jacobians[:, collinear_mask] = 0
        removed_count -= int(collinear_mask.sum())
        covariance = _compute_covariance(jacobians)
    if not (error_bound < MAX_POSE_ERROR and _compute_max_sigma(covariance) < MAX_REDUCED_SIGMA):
        raise RelocError(
            f"the {len(inliers)} inliers do not determine the pose to {math.degrees(MAX_POSE_ERROR):.0f}° and "
            f"{MAX_POSE_ERROR:.0%} of the distance: they are too few, too noisy, or nearly parallel or concurrent; "
            "add lines of other directions and positions"
        )


def _compute_jacobian_noise(inliers: LineMatches, pose: Array, jacobian: Array, noise: float) -> Array:
    """The change of `jacobian` when each projected line turns by the angle that `noise` at its endpoints causes."""
    rays, map_rays = normalize_vectors(inliers.rays @ pose[:3, :3].T), normalize_vectors(inliers.points - pose[:3, 3])
    angles = np.linalg.norm([rays[:, 1] - rays[:, 0], map_rays[:, 1] - map_rays[:, 0]], axis=2).max(axis=0)
    lengths = angles * np.linalg.norm(inliers.rays[:, 0], axis=1)
    direction_sigmas = np.minimum(math.sqrt(2) * noise / lengths, MAX_DIRECTION_SIGMA_RADIANS)
    derivatives = compute_cross(rays[:, :, None], jacobian.reshape(-1, 2, 2, 3)).reshape(-1, 2, 6)
    return derivatives * direction_sigmas[:, None, None]


def _compute_covariance(jacobians: Array) -> Array:
    """Noise in the map makes parallel or concurrent lines seem to determine a pose. That information is subtracted."""
    rows, noise_rows = jacobians.reshape(2, -1, 6)
    eigenvalues, eigenvectors = np.linalg.eigh(rows.T @ rows - SPURIOUS_INFORMATION_FACTOR * noise_rows.T @ noise_rows)
    return eigenvectors / np.maximum(eigenvalues, 1e-6) @ eigenvectors.T


def _compute_max_sigma(covariance: Array) -> float:
    """The standard deviation in the least determined direction of the position or the rotation."""
    return math.sqrt(np.linalg.eigvalsh([covariance[:3, :3], covariance[3:, 3:]]).max())
