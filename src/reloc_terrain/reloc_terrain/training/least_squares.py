"""The fit of the skyline filters."""

import math
from collections.abc import Iterable

import numpy as np

from reloc_core.poses import Array
from reloc_terrain.skyline.filters import BUCKET_SHAPE, describe_pixels
from reloc_terrain.synthetic.photos import SyntheticPhoto

SAMPLE_COUNT = 1500  # of each photo
SAMPLE_SIGMA, SCORE_SIGMA, MAX_OFFSET = 2.5, 0.7, 1.0  # rows from the skyline
BACKGROUND_FRACTION = 0.2  # of the samples, which lie anywhere in their column
REGULARIZATION = 1.0


def fit_filters(photos: Iterable[SyntheticPhoto], seed: int) -> Array:
    """The `filters` of `apply_filters`, by ridge regression in each bucket."""
    random, bucket_count = np.random.default_rng(seed), math.prod(BUCKET_SHAPE)
    features, buckets, offsets = map(
        np.concatenate, zip(*(_sample_pixels(random, photo) for photo in photos if photo.skyline_visibility.any()))
    )
    scores = np.exp(-0.5 * (offsets / SCORE_SIGMA) ** 2)
    filters = np.empty((bucket_count, 2, features.shape[1]), np.float32)
    for bucket in range(bucket_count):
        indices = np.flatnonzero(buckets == bucket)
        near_indices = indices[np.abs(offsets[indices]) < MAX_OFFSET]
        filters[bucket, 0] = _solve_ridge_regression(features[indices], scores[indices])
        filters[bucket, 1] = _solve_ridge_regression(features[near_indices], offsets[near_indices])
    return filters


def _sample_pixels(random: np.random.Generator, photo: SyntheticPhoto) -> tuple[Array, Array, Array]:
    height = len(photo.image)
    columns = random.choice(np.flatnonzero(photo.skyline_visibility), SAMPLE_COUNT)
    rows = np.where(
        random.random(SAMPLE_COUNT) < BACKGROUND_FRACTION,
        random.integers(height, size=SAMPLE_COUNT),
        np.rint(random.normal(photo.skyline_rows[columns], SAMPLE_SIGMA)).clip(0, height - 1).astype(int),
    )
    return *describe_pixels(photo.image, rows, columns), photo.skyline_rows[columns] - rows


def _solve_ridge_regression(features: Array, targets: Array) -> Array:
    features = features.astype(float)
    return np.linalg.solve(features.T @ features + REGULARIZATION * np.eye(features.shape[1]), features.T @ targets)
