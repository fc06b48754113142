"""Accuracy and covariance metrics of localization results against ground truth."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import chdtri

from reloc_core.geometry.uncertainty import compute_position_rms
from reloc_core.map.container import Map
from reloc_core.poses import Array, compute_pose_delta
from reloc_core.result import Result

MAX_ERROR_METERS, MAX_ERROR_DEGREES = 0.25, 10.0
MAX_ERROR_DEPTH_RATIO = 0.1  # of the scene depth; replaces MAX_ERROR_METERS if the scale is unknown
MIN_COVERAGE_RATIO = 0.85  # of the poses inside their 95% ellipsoid; the margin allows for a small sample
MISSING_IMAGE = "missing_image"  # the reason in a sample whose true pose has no image
POSE_SLICES = (slice(0, 3), slice(3, 6), slice(0, 6))  # position, rotation, both


@dataclass(frozen=True)
class EvaluationSample:
    name: str
    true_pose: Array
    result: Result


@dataclass(frozen=True)
class RatingCriteria:
    """The part of a quality rating that depends on the kind of map."""

    compute_outlier_mask: Callable[[Array], Array]  # of n × 6 pose errors
    limit_text: str  # the errors above which a pose is an outlier
    poor_advice: str = "Capture again with more overlap, and check the calibration."
    gaps_advice: str = "capture more where views were refused."


def compute_squared_mahalanobis_distances(errors: Array, covariances: Array) -> Array:
    """Return one row per POSE_SLICES, and one column per pose error."""
    squared_distances = [
        np.einsum("ni,nij,nj->n", errors[:, block], np.linalg.inv(covariances[:, block, block]), errors[:, block])
        for block in POSE_SLICES
    ]
    return np.array(squared_distances)


def compute_ellipsoid_ratios(errors: Array, covariances: Array) -> Array:
    """Return squared Mahalanobis distances over their 95% quantile (below 1 is inside), one row per POSE_SLICES."""
    return compute_squared_mahalanobis_distances(errors, covariances) / chdtri([[3], [3], [6]], 0.05)


def compute_errors(samples: list[EvaluationSample]) -> Array:
    """Return the n × 6 pose errors of the samples that have a pose."""
    errors = [
        compute_pose_delta(pose, sample.true_pose)
        for sample in samples
        if (pose := sample.result.map_from_camera) is not None
    ]
    return np.reshape(errors, (-1, 6))


def collect_errors_and_covariances(samples: list[EvaluationSample]) -> tuple[Array, Array]:
    """Return the n × 6 pose errors and n × 6 × 6 covariances of the samples that have a covariance."""
    covariances = [sample.result.covariance for sample in samples if sample.result.covariance is not None]
    errors = compute_errors([sample for sample in samples if sample.result.covariance is not None])
    return errors, np.reshape(covariances, (-1, 6, 6))


def compute_sample_ellipsoid_ratios(samples: list[EvaluationSample]) -> Array:
    return compute_ellipsoid_ratios(*collect_errors_and_covariances(samples))


def compute_outlier_mask(errors: Array, max_distance: float = MAX_ERROR_METERS) -> Array:
    """Mark the pose errors above `max_distance` or MAX_ERROR_DEGREES."""
    distances, angles = np.linalg.norm(errors.reshape(-1, 2, 3), axis=2).T
    return (distances > max_distance) | (np.degrees(angles) > MAX_ERROR_DEGREES)


def list_latencies_ms(samples: list[EvaluationSample]) -> list[float]:
    return [sample.result.ms for sample in samples if sample.result.reason != MISSING_IMAGE]


def convert_to_json_numbers(metrics: dict[str, Any]) -> dict[str, float | None]:
    """Convert each value to a float, or to None if it is not finite."""
    return {name: float(value) if np.isfinite(value) else None for name, value in metrics.items()}


def compute_metrics(samples: list[EvaluationSample]) -> dict[str, float | None]:
    """Distances are in map units. Medians and ratios count a rejection as an infinite error. None means undefined."""
    errors, ratios = compute_errors(samples), compute_sample_ellipsoid_ratios(samples)
    sigmas = [
        compute_position_rms(sample.result.covariance) for sample in samples if sample.result.covariance is not None
    ]
    rejection_errors = np.full(len(samples) - len(errors), np.inf)
    distances = np.r_[np.linalg.norm(errors[:, :3], axis=1), rejection_errors]
    degrees = np.r_[np.degrees(np.linalg.norm(errors[:, 3:], axis=1)), rejection_errors]
    metrics: dict[str, Any] = {
        "queries": len(samples),
        "answered": len(errors) / len(samples),
        "median_error": np.median(distances),
        "median_degrees": np.median(degrees),
        "within_5cm_5deg": np.mean((distances < 0.05) & (degrees < 5)),
        "within_10cm_5deg": np.mean((distances < 0.1) & (degrees < 5)),
        "wrong": compute_outlier_mask(errors).sum(),
        "inside_95_ellipsoid": (ratios < 1).mean(axis=1).min() if sigmas else np.nan,
        "median_sigma": np.median(sigmas) if sigmas else np.nan,
        "median_ms": np.median(list_latencies_ms(samples)),
    }
    return convert_to_json_numbers(metrics)


def format_length(length: float, is_metric: bool) -> str:
    if is_metric and length >= 999.5:
        return f"{length / 1000:.3g} km"
    return f"{length * 100:.3g} cm" if is_metric and length < 1 else f"{length:.3g} {'m' if is_metric else 'map units'}"


def format_accuracy(metrics: dict[str, float | None], is_metric: bool, scale: float = 1.0) -> str:
    """Format a result of `compute_metrics` as one line. `scale` converts its distances to the map's units."""
    error, degrees, coverage_ratio = metrics["median_error"], metrics["median_degrees"], metrics["inside_95_ellipsoid"]
    text = f"{metrics['answered']:.0%} of {metrics['queries']:.0f} answered"
    if error is not None:
        text += f", median error {format_length(error * scale, is_metric)} and {degrees:.2f}°"
    return text if coverage_ratio is None else f"{text}, {coverage_ratio:.0%} inside their 95% ellipsoid"


def format_quality_rating(samples: list[EvaluationSample], map: Map, unscored_count: int = 0) -> str:
    """`rate_samples` for the map of a capture."""
    max_distance = MAX_ERROR_METERS if map.metric else MAX_ERROR_DEPTH_RATIO * map.depth * map.map_from_local.scale
    limit_text = f"{format_length(max_distance, map.metric)} or {MAX_ERROR_DEGREES:g}°"
    criteria = RatingCriteria(partial(compute_outlier_mask, max_distance=max_distance), limit_text)
    return rate_samples(samples, criteria, unscored_count)


def rate_samples(samples: list[EvaluationSample], criteria: RatingCriteria, unscored_count: int) -> str:
    """Describe every problem in `samples`, or return "Good". `unscored_count` counts images with no true pose."""
    present_samples = [sample for sample in samples if sample.result.reason != MISSING_IMAGE]
    missing_count, metrics, errors = (
        len(samples) - len(present_samples),
        compute_metrics(present_samples),
        compute_errors(present_samples),
    )
    outlier_count = np.count_nonzero(criteria.compute_outlier_mask(errors))
    located_ratio, coverage_ratio = len(errors) / len(present_samples), metrics["inside_95_ellipsoid"]
    sentences = []
    if missing_count:
        sentences.append(f"Incomplete: {missing_count} of the {len(samples)} images with a true pose are missing.")
    if unscored_count > len(present_samples):
        sentences.append(
            f"Incomplete: only {len(present_samples)} of "
            f"{len(present_samples) + unscored_count} images have a true pose."
        )
    if coverage_ratio is not None and coverage_ratio < MIN_COVERAGE_RATIO:
        sentences.append(
            f"Overconfident: {coverage_ratio:.0%} of the poses lie inside their 95% ellipsoid. "
            "Check the calibration, and the frame and accuracy of the true poses."
        )
    if outlier_count:
        sentences.append(f"Coarse: {outlier_count} of {len(errors)} poses are over {criteria.limit_text} off.")
    if located_ratio < 0.5:
        sentences.append(f"Poor: most views are refused. {criteria.poor_advice}")
    elif located_ratio < 0.9:
        rating = "Gaps" if sentences else "Usable, with gaps"
        sentences.append(f"{rating}: {criteria.gaps_advice}")
    sentences = sentences or ["Good: nearly every view is located."]
    if len(errors) and coverage_ratio is None:
        sentences.append("The covariance is untested: too few frames were held out.")
    if unscored_count:
        sentences.append(f"{unscored_count} images have no true pose, and were not scored.")
    return " ".join(sentences)
