"""Validates 6×6 covariances, and adapts them to their consumers."""

import numpy as np

from reloc_core.poses import Array

MAX_VARIANCE = 1e9  # AMCL rejects a larger element
MIN_RELATIVE_VARIANCE = 1e-14  # a smaller eigenvalue, relative to the largest or to 1, is rounding error
MAX_RELATIVE_ASYMMETRY = 1e-6


def is_valid_covariance(covariance: Array, axes: list[int]) -> bool:
    """Bounded by MAX_VARIANCE, with no negative variance, and symmetric positive definite on `axes`."""
    if not (np.abs(covariance) <= MAX_VARIANCE).all() or (np.diag(covariance) < 0).any():
        return False
    block = covariance[np.ix_(axes, axes)]
    eigenvalues = np.linalg.eigvalsh(block)
    is_symmetric = np.abs(block - block.T).max() <= MAX_RELATIVE_ASYMMETRY * eigenvalues[-1]
    return bool(is_symmetric and eigenvalues[0] > MIN_RELATIVE_VARIANCE * max(eigenvalues[-1], 1))


def decouple_covariance(covariance: Array, axes: list[int]) -> Array:
    """Symmetric, with no correlation outside `axes`.

    In its 2D mode robot_localization overwrites the other variances and keeps their cross terms,
    which leaves an indefinite matrix.
    """
    result = np.diag(np.diag(covariance))
    result[np.ix_(axes, axes)] = covariance[np.ix_(axes, axes)]
    return (result + result.T) / 2


def make_isotropic_covariance(sigma_meters: float, sigma_degrees: float) -> Array:
    return np.diag(np.repeat([sigma_meters, np.radians(sigma_degrees)], 3) ** 2)


def compute_diagonal_bound(covariance: Array, floor: Array) -> Array:
    """A diagonal matrix that is at least `covariance` in every direction, and at least the diagonal matrix `floor`.

    AMCL rejects negative elements, but dropping or negating correlations would understate some direction.
    """
    variances = np.maximum(np.diag(covariance), np.diag(floor))
    scale = np.linalg.eigvalsh(covariance / np.sqrt(np.outer(variances, variances)))[-1]
    return np.diag(np.minimum(variances * max(scale, 1), MAX_VARIANCE))
