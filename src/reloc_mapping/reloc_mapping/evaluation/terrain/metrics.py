"""Accuracy in a terrain map, where distances are horizontal and the limits are those of a landscape."""

import numpy as np

from reloc_core.poses import Array
from reloc_mapping.evaluation.extended_metrics import (
    MAX_MAHALANOBIS_DISTANCE,
    accept_best_guess,
    compute_extended_metrics,
)
from reloc_mapping.evaluation.metrics import (
    EvaluationSample,
    RatingCriteria,
    collect_errors_and_covariances,
    compute_errors,
    convert_to_json_numbers,
)
from reloc_mapping.evaluation.terrain.geodetic_poses import compute_horizontal_sigma

# Each pair is in horizontal meters and in degrees.
ACCURATE_ERRORS, MAX_ERRORS, MIN_OVERCONFIDENT_ERRORS = (1000, 1), (1000, 3), (100, 0.5)
SHARED_METRIC_NAMES = (
    "queries", "answered", "median_degrees", "best_guess_median_degrees", "inside_95_ellipsoid", "median_ms", "p99_ms",
)  # fmt: skip


def compute_error_norms(errors: Array) -> Array:
    """The horizontal meters and the degrees of n × 6 pose errors, as n × 2."""
    return np.column_stack([np.hypot(*errors[:, :2].T), np.degrees(np.linalg.norm(errors[:, 3:], axis=1))])


def compute_wrong_mask(errors: Array) -> Array:
    return (compute_error_norms(errors) > MAX_ERRORS).any(axis=1)


def compute_median_distance(samples: list[EvaluationSample]) -> float:
    """A rejection counts as an infinite error."""
    distances = compute_error_norms(compute_errors(samples))[:, 0]
    return float(np.median(np.r_[distances, np.full(len(samples) - len(distances), np.inf)]))


def compute_terrain_metrics(samples: list[EvaluationSample]) -> dict[str, float | None]:
    shared_metrics, (errors, covariances) = compute_extended_metrics(samples), collect_errors_and_covariances(samples)
    norms, rotation_variances = compute_error_norms(errors), np.einsum("nii->n", covariances[:, 3:, 3:])
    sigmas = np.column_stack([compute_horizontal_sigma(covariances), np.degrees(np.sqrt(rotation_variances))])
    within_1km, within_1deg = (norms < ACCURATE_ERRORS).sum(axis=0) / len(samples)
    is_overconfident = norms > np.maximum(MAX_MAHALANOBIS_DISTANCE * sigmas, MIN_OVERCONFIDENT_ERRORS)
    metrics = {
        "median_error": compute_median_distance(samples),
        "best_guess_median_error": compute_median_distance([accept_best_guess(sample) for sample in samples]),
        "median_sigma": np.median(sigmas[:, 0]) if len(sigmas) else np.nan,
        "within_1deg": within_1deg,
        "within_1km": within_1km,
        "wrong": compute_wrong_mask(errors).sum(),
        "overconfident": is_overconfident.any(axis=1).sum(),
    }
    return {name: shared_metrics[name] for name in SHARED_METRIC_NAMES} | convert_to_json_numbers(metrics)


TERRAIN_CRITERIA = RatingCriteria(
    compute_wrong_mask,
    "1 km or 3°",
    "Give a prior and a calibration, and check that the terrain covers the mountains.",
    "--explain shows the skyline of each refused view.",
)
