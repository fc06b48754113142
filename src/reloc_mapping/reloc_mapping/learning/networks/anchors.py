"""Anchors: points distributed over the scene's surface, which are the classes of the default network."""

import numpy as np
from scipy.spatial import KDTree

from reloc_core.poses import Array
from reloc_mapping.learning.examples import TrainingExample, sample_surface_points
from reloc_mapping.learning.networks.base import TrainingError

KMEANS_ITERATION_COUNT = 6


def compute_anchors(examples: list[TrainingExample], anchor_count: int, seed: int) -> Array:
    """Return `anchor_count` k-means centers of the points in `examples`, in random order."""
    rng = np.random.default_rng(seed)
    points = sample_surface_points(examples, 16 * anchor_count, rng)
    if len(points) <= anchor_count:
        raise TrainingError("almost none of the scene's surface was reconstructed; capture it with more overlap")
    # Drawn uniformly, the initial centers would concentrate on surfaces near the cameras.
    sparsity = KDTree(points).query(points, [16])[0][:, 0] + 1e-9
    sparsity = np.minimum(sparsity, np.quantile(sparsity, 0.9))
    anchors = rng.permutation(rng.choice(points, anchor_count, replace=False, p=sparsity / sparsity.sum()))
    for _ in range(KMEANS_ITERATION_COUNT):
        indices, sums = KDTree(anchors).query(points)[1], anchors.copy()
        np.add.at(sums, indices, points)
        anchors = sums / (1 + np.bincount(indices, minlength=anchor_count))[:, None]
    return anchors
