"""The side of one marker in map units, from its corners in several keyframes."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from reloc_core.errors import RelocError
from reloc_core.poses import Array
from reloc_mapping.alignment.markers.detection import compute_side_lengths
from reloc_mapping.fitting.rays import Rays
from reloc_mapping.fitting.similarity import fit_similarity

SQUARE = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)]) / 2
MIN_VIEW_COUNT = 3  # two views do not show that the marker moved between them
MAX_ERROR_PIXELS = 3.0
MIN_INLIER_RATIO = 0.8
# A keyframe's pose error shifts all four corners alike. Their remaining errors are much smaller.
MIN_SHIFT_SIGMA_PIXELS, MIN_CORNER_SIGMA_PIXELS = 0.3, 0.05
SIDE_BIAS_PIXELS = 0.08  # of the side's length in every view, which does not average out
MAX_SHAPE_ERROR_RATIO = 0.02  # the RMS error of the corners over the side
MAX_SIGMA = 0.05
NO_PARALLAX_REASON = "was seen from too few directions"


@dataclass(frozen=True)
class MarkerSize:
    side: float  # in map units
    sigma: float  # relative
    view_count: int
    side_pixels: float  # the mean over the views
    residual_pixels: float  # RMS


def measure_marker(corner_rays: list[Rays]) -> MarkerSize:
    """`corner_rays` has the views of each corner. Raises RelocError with the reason why they give no size."""
    detection_count = len(corner_rays[0])
    if detection_count < MIN_VIEW_COUNT:
        raise RelocError(f"is in only {detection_count} of the keyframes, and {MIN_VIEW_COUNT} are needed")
    if not corner_rays[0].has_parallax():
        raise RelocError(NO_PARALLAX_REASON)
    inlier_mask = np.all([rays.select_inliers(MAX_ERROR_PIXELS) for rays in corner_rays], axis=0)
    if inlier_mask.sum() < max(MIN_VIEW_COUNT, MIN_INLIER_RATIO * detection_count):
        raise RelocError(
            f"was moved or has several copies: only {inlier_mask.sum()} of its {detection_count} views agree"
        )
    corner_rays = [rays[inlier_mask] for rays in corner_rays]
    directions = np.stack([rays.directions * rays.focal_lengths[:, None] for rays in corner_rays], axis=1)
    side_pixels = float(compute_side_lengths(directions).mean())
    side, sigma, residuals = _fit_square(corner_rays)
    if not sigma < MAX_SIGMA:
        raise RelocError(NO_PARALLAX_REASON)
    if np.sqrt(3 * np.mean((residuals - residuals.mean(0)) ** 2)) > MAX_SHAPE_ERROR_RATIO * side_pixels:
        raise RelocError("is not a flat square")
    sigma, residual_pixels = np.hypot(sigma, SIDE_BIAS_PIXELS / side_pixels), np.sqrt(3 * np.mean(residuals**2))
    return MarkerSize(side, float(sigma), len(directions), side_pixels, float(residual_pixels))


def _fit_square(corner_rays: list[Rays]) -> tuple[float, float, Array]:
    """Return the side, its relative sigma, and the 4 × n × 3 residuals in pixels."""
    initial = fit_similarity(SQUARE, np.array([rays.triangulate_point() for rays in corner_rays]))

    def compute_residuals(parameters: Array) -> Array:
        corners = np.exp(parameters[6].clip(-9, 9)) * Rotation.from_rotvec(parameters[3:6]).apply(SQUARE)
        corners = initial.transform_points(corners + parameters[:3])
        return np.array([rays.compute_residuals(corner) for rays, corner in zip(corner_rays, corners)])

    def compute_weighted_residuals(parameters: Array) -> Array:
        shifts = (residuals := compute_residuals(parameters)).mean(0)
        return np.r_[shifts.ravel() / shift_sigma, (residuals - shifts).ravel() / corner_sigma]

    view_count, parameters = len(corner_rays[0]), np.zeros(7)
    shift_sigma, corner_sigma = MIN_SHIFT_SIGMA_PIXELS, MIN_CORNER_SIGMA_PIXELS
    for _ in range(3):  # each kind of error is weighted by its residuals, over their degrees of freedom
        fit = least_squares(compute_weighted_residuals, parameters, max_nfev=30)
        parameters = fit.x
        shifts = (residuals := compute_residuals(parameters)).mean(0)
        shift_sigma = np.hypot(np.linalg.norm(shifts) / np.sqrt(2 * view_count - 3), MIN_SHIFT_SIGMA_PIXELS)
        corner_sigma = np.hypot(
            np.linalg.norm(residuals - shifts) / np.sqrt(6 * view_count - 4), MIN_CORNER_SIGMA_PIXELS
        )
    variance = np.linalg.inv(fit.jac.T @ fit.jac + 1e-6 * np.eye(7))[6, 6]
    return float(initial.scale * np.exp(parameters[6].clip(-9, 9))), float(np.sqrt(abs(variance))), residuals
