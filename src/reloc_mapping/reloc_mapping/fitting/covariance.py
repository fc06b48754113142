"""The covariance of a fitted similarity transform, from its residuals."""

import numpy as np
from scipy.special import chdtri, fdtri

from reloc_core.map.alignment_uncertainty import ROTATION, TRANSLATION, compute_pose_jacobian
from reloc_core.poses import Array

MIN_SIGMA_METERS = 1e-4  # keeps the weights finite when the residuals are zero
CONFIDENCE = 0.95
MIN_CORRELATED_RATIO = 1.0  # the variance from map distortion over the variance from noise


def estimate_covariance(points: Array, residuals: Array, rotation_information: Array | None = None) -> Array:
    """The 7×7 covariance about the mean of `points`, the fitted positions in capture order.

    `residuals` is n×3, with NaN where the reference has no value. `rotation_information` is the 3×3 inverse
    covariance of the fit's other constraints on the rotation.
    """
    weighted_jacobian = (compute_position_jacobians(points) / np.sqrt(estimate_variances(residuals))[:, None])[
        np.isfinite(residuals)
    ]
    information = weighted_jacobian.T @ weighted_jacobian
    if rotation_information is not None:
        information[ROTATION, ROTATION] += rotation_information
    # With no height at all, the frame's z origin is a convention and has no error.
    observed_indices = np.ix_(*[np.diag(information) > 0] * 2)
    covariance = np.zeros((7, 7))
    covariance[observed_indices] = np.linalg.inv(information[observed_indices])
    return covariance


def estimate_variances(residuals: Array) -> Array:
    """The variances in x, y and z with which each position counts as an independent measurement."""
    valid_mask = np.isfinite(residuals)
    squares = np.where(valid_mask, residuals, 0) ** 2
    value_count, correlation = int(valid_mask.sum()), compute_autocorrelation(residuals)
    degrees_of_freedom = max(value_count - 7, 1)
    variances = np.full(3, max(squares.sum() / value_count, MIN_SIGMA_METERS**2))
    variances[2] = max(variances[2], squares[:, 2].sum() / max(valid_mask[:, 2].sum(), 1))  # GPS is worst in height
    # Correlated residuals, from drift or a distorted map, are fewer independent samples of the variance.
    effective_degrees = max(degrees_of_freedom * (1 - correlation) / (1 + correlation), min(degrees_of_freedom, 4))
    variances *= value_count / degrees_of_freedom * compute_small_sample_inflation(effective_degrees)
    # Nor do they average out. The fitted positions' mean leverage is 7 / value_count, so this factor retains the
    # correlated part of the variance. Few positions lie too far apart to show a correlation, so one is assumed.
    variances *= 1 + max(correlation * value_count / 7, MIN_CORRELATED_RATIO)
    return variances


def compute_position_jacobians(points: Array) -> Array:
    """The n×3×7 derivatives of `points` by the parameters of a similarity about their mean."""
    return np.array([compute_pose_jacobian(offset)[TRANSLATION] for offset in points - points.mean(0)])


def compute_small_sample_inflation(degrees_of_freedom: float) -> float:
    """The variance is itself an estimate, so a pose's error follows an F distribution. Consumers test it as χ²."""
    return float(6 * fdtri(6, degrees_of_freedom, CONFIDENCE) / chdtri(6, 1 - CONFIDENCE))


def compute_autocorrelation(residuals: Array) -> float:
    """The correlation of consecutive residuals, or 0 if it is negative."""
    return max(0.0, float(np.nansum(residuals[1:] * residuals[:-1]) / max(np.nansum(residuals**2), 1e-300)))
