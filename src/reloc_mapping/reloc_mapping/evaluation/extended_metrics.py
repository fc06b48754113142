"""The metrics of `reloc eval --json`: those that a map records, plus tail latency and covariance diagnostics."""

from dataclasses import replace

import numpy as np

from reloc_core.poses import Array
from reloc_core.result import Result
from reloc_mapping.evaluation.metrics import (
    EvaluationSample,
    collect_errors_and_covariances,
    compute_metrics,
    compute_outlier_mask,
    compute_squared_mahalanobis_distances,
    convert_to_json_numbers,
    list_latencies_ms,
)

MAX_MAHALANOBIS_DISTANCE = 5  # A wrong pose is overconfident if its position or its rotation exceeds this.


def compute_extended_metrics(samples: list[EvaluationSample]) -> dict[str, float | None]:
    best_guess_metrics = compute_metrics([accept_best_guess(sample) for sample in samples])
    return (
        compute_metrics(samples)
        | {"p99_ms": float(np.percentile(list_latencies_ms(samples), 99))}
        | {f"best_guess_{name}": best_guess_metrics[name] for name in ("median_error", "median_degrees")}
        | compute_covariance_metrics(*collect_errors_and_covariances(samples))
    )


def accept_best_guess(sample: EvaluationSample) -> EvaluationSample:
    return sample if sample.result.ok else replace(sample, result=Result(sample.result.best_guess))


def compute_covariance_metrics(errors: Array, covariances: Array) -> dict[str, float | None]:
    if not len(errors):
        return {"overconfident": 0.0, "sigma_over_error": None, "sigma_error_rank": None}
    squared_distances = compute_squared_mahalanobis_distances(errors, covariances)[:2].max(axis=0)
    # Each has a position column and a rotation column.
    error_norms = np.linalg.norm(errors.reshape(-1, 2, 3), axis=2)
    sigmas = np.sqrt(np.einsum("nii->ni", covariances).reshape(-1, 2, 3).sum(axis=2))
    with np.errstate(divide="ignore"):  # A median error of 0 leaves the ratio undefined.
        sigma_ratios = np.median(sigmas, axis=0) / np.median(error_norms, axis=0)
    metrics = {
        "overconfident": np.sum(compute_outlier_mask(errors) & (squared_distances > MAX_MAHALANOBIS_DISTANCE**2)),
        "sigma_over_error": sigma_ratios.max(),
        "sigma_error_rank": compute_rank_correlation(sigmas[:, 0], error_norms[:, 0]),
    }
    return convert_to_json_numbers(metrics)


def compute_rank_correlation(first: Array, second: Array) -> float:
    """Return Spearman's coefficient, or NaN if either input is constant. scipy.stats would slow the start-up."""
    if not (np.ptp(first) and np.ptp(second)):
        return np.nan
    return np.corrcoef(compute_ranks(first), compute_ranks(second))[0, 1]


def compute_ranks(values: Array) -> Array:
    """Equal values get the mean of their ranks."""
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[indices]
