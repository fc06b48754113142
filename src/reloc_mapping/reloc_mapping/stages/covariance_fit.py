"""Fitting the weights of an estimator's covariance terms to its pose errors."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from reloc_core.geometry.uncertainty import PoseEstimate, UncertaintyModel
from reloc_core.poses import Array
from reloc_mapping.evaluation.metrics import compute_ellipsoid_ratios

STUDENT_T_DEGREES_OF_FREEDOM = 5.0  # of the error distribution

ErrorSample = tuple[PoseEstimate, Array]  # an estimate and its pose error


def fit_calibration(
    prior: UncertaintyModel, samples: list[ErrorSample], frame_count: int, variance_factor: float = 1.0
) -> UncertaintyModel:
    """Fit maximum a posteriori weights, then inflate them to cover 95% of the errors and for a small `frame_count`."""
    inflation = variance_factor * (1 + 2 / frame_count)
    if len(samples) < 5:
        return replace(prior, weights=tuple(4 * inflation * weight for weight in prior.weights))
    terms, inlier_ratios = (
        np.array([estimate.covariance_terms for estimate, _ in samples]),
        np.array([estimate.clamped_inlier_ratio for estimate, _ in samples]),
    )
    errors, initial_parameters = (
        np.array([error for _, error in samples]),
        np.r_[np.log(prior.weights), prior.inlier_ratio_exponent],
    )

    def compute_covariances(parameters: Array) -> Array:
        return np.einsum("t,ntij,n->nij", np.exp(parameters[:-1]), terms, inlier_ratios ** -parameters[-1])

    def compute_cost(parameters: Array) -> float:
        covariances = compute_covariances(parameters)
        squared_distances = np.einsum("ni,ni->n", errors, np.linalg.solve(covariances, errors[..., None])[..., 0])
        negative_log_likelihood = np.linalg.slogdet(covariances)[1] + (STUDENT_T_DEGREES_OF_FREEDOM + 6) * np.log1p(
            squared_distances / STUDENT_T_DEGREES_OF_FREEDOM
        )
        # Augmentations of one frame have correlated errors, so the likelihood is weighted by frame_count.
        return float(frame_count * negative_log_likelihood.mean() + np.sum((parameters - initial_parameters) ** 2) / 2)

    solution = minimize(
        compute_cost,
        initial_parameters,
        bounds=[*((value - 8, value + 8) for value in initial_parameters[:-1]), (0.5, 3)],
    ).x
    inflation *= np.quantile(compute_ellipsoid_ratios(errors, compute_covariances(solution)), 0.95, axis=1).max()
    return replace(
        prior, weights=tuple((np.exp(solution[:-1]) * inflation).tolist()), inlier_ratio_exponent=float(solution[-1])
    )


def clamp_weights(min_weights: tuple[float, ...], model: UncertaintyModel) -> UncertaintyModel:
    """Return `model` with each weight raised to at least its entry in `min_weights`."""
    return replace(model, weights=tuple(np.maximum(model.weights, min_weights).tolist()))
