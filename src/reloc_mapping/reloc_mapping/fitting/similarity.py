"""Fitting a similarity transform between two point sets."""

import numpy as np

from reloc_core.poses import Array, Similarity

SAMPLE_COUNT = 100
MIN_INLIER_THRESHOLD_METERS = 3.0  # consumer GPS lags by a meter or more along a whole flight line


def fit_similarity(
    source: Array, target: Array, direction_term: Array | None = None, scale: float | None = None
) -> Similarity:
    """Umeyama's least squares. `direction_term` is a weighted sum of outer(target direction, source direction)."""
    centered_source, centered_target = source - source.mean(0), target - target.mean(0)
    initial_scale = np.linalg.norm(centered_target) / max(float(np.linalg.norm(centered_source)), 1e-300)
    left, _, right = np.linalg.svd(
        initial_scale * centered_target.T @ centered_source + (0 if direction_term is None else direction_term)
    )
    rotation = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
    scale = scale or float(
        np.sum(centered_target * (centered_source @ rotation.T)) / max(np.sum(centered_source**2), 1e-300)
    )
    return Similarity(scale, rotation, target.mean(0) - scale * rotation @ source.mean(0))


def fit_similarity_robustly(
    source: Array,
    target: Array,
    direction_term: Array | None = None,
    min_threshold: Array | float = MIN_INLIER_THRESHOLD_METERS,
) -> tuple[Similarity, Array]:
    """The fit to the inliers of a least-median-of-squares search, and their mask. Up to half may be outliers.

    An error below `min_threshold`, which may have a value for each point, is no outlier.
    """

    def compute_errors(indices: Array) -> Array:
        return np.linalg.norm(
            fit_similarity(source[indices], target[indices], direction_term).transform_points(source) - target, axis=1
        )

    rng, point_count = np.random.default_rng(0), len(source)
    samples = [np.arange(point_count), *(rng.choice(point_count, 3, replace=False) for _ in range(SAMPLE_COUNT))]
    rank = min(point_count // 2 + 1, point_count - 1)  # above the median, since a sample's own three points always fit
    errors = min(map(compute_errors, samples), key=lambda errors: np.sort(errors)[rank])
    inlier_mask = errors <= np.sort(errors)[rank]
    for _ in range(3):
        inlier_mask = select_inliers(compute_errors(inlier_mask), min_threshold)
    return fit_similarity(source[inlier_mask], target[inlier_mask], direction_term), inlier_mask


def select_inliers(errors: Array, min_threshold: Array | float = MIN_INLIER_THRESHOLD_METERS) -> Array:
    return errors <= compute_inlier_threshold(errors, min_threshold)


def compute_inlier_threshold(errors: Array, min_threshold: Array | float) -> Array:
    return np.maximum(3 * np.median(errors), min_threshold)
