"""One height measurement for each square bin of landmarks, and the covariance of those measurements."""

import numpy as np
from scipy.spatial.distance import cdist

from reloc_core.poses import Array

MAX_BIN_COUNT, BIN_GROWTH_FACTOR = 500, 1.2
MIN_BIN_POINT_COUNT = 3  # An isolated landmark is often an outlier.
GROUND_QUANTILE = 0.15  # of a bin's heights above the terrain; the higher landmarks may be on trees and buildings
# The terrain's height errors: a fraction of the variance, a correlation length in cells, and the kernel's exponent.
# The smooth term, with exponent 2, tilts a whole area.
CORRELATED_ERROR_TERMS, WHITE_VARIANCE_RATIO = ((0.35, 3.0, 1), (0.6, 12.0, 2)), 0.05
SLOPE_SIGMA_FACTOR = 2.0  # The sigma is proportional to 1 plus this times the slope.
OUTLIER_SIGMAS_ABOVE, OUTLIER_SIGMAS_BELOW = 2.0, 2.5


def assign_bins(positions: Array, min_size: float) -> Array:
    """The bin index of each horizontal position, from 0, or -1 in a bin with too few of them.

    Bins grow from `min_size` until they are at most MAX_BIN_COUNT, and hold most of the positions.
    """
    size, positions = min_size, positions - positions.min(0)
    while True:
        _, indices, counts = np.unique(positions // size @ (1, 1j), return_inverse=True, return_counts=True)
        used_mask = counts >= min(MIN_BIN_POINT_COUNT, len(positions))
        if used_mask.sum() <= MAX_BIN_COUNT and used_mask[indices].mean() > 0.5:
            return np.where(used_mask, used_mask.cumsum() - 1, -1)[indices]
        size *= BIN_GROWTH_FACTOR


def select_ground_points(bin_indices: Array, residuals: Array) -> Array:
    """The index of the point at GROUND_QUANTILE of each bin's `residuals`."""
    counts = np.bincount(bin_indices)
    return np.lexsort((residuals, bin_indices))[counts.cumsum() - counts + (GROUND_QUANTILE * counts).astype(int)]


def compute_error_shape(positions: Array, slopes: Array, resolution: float) -> Array:
    """The covariance of the terrain's height errors at `positions`, for a sigma of 1 on level ground."""
    distances = cdist(positions, positions) / resolution
    correlations = sum(
        weight * np.exp(-((distances / length) ** power)) for weight, length, power in CORRELATED_ERROR_TERMS
    )
    factors = 1 + SLOPE_SIGMA_FACTOR * slopes
    return (correlations + WHITE_VARIANCE_RATIO * np.eye(len(positions))) * np.outer(factors, factors)


def inflate_outlier_variances(covariance: Array, residuals: Array) -> Array:
    """Give a measurement less weight the further it is from the median, and more so if it is above it."""
    variances, deviations = np.diag(covariance), residuals - np.median(residuals)
    thresholds = np.where(deviations > 0, OUTLIER_SIGMAS_ABOVE, OUTLIER_SIGMAS_BELOW) * np.sqrt(variances)
    return covariance + np.diag(variances * (deviations / thresholds) ** 4)
