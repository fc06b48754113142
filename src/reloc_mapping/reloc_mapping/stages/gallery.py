"""Building the gallery of views for image retrieval."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2

from reloc_core.geometry.camera import Camera
from reloc_core.hypotheses.retrieval import (
    compute_color_histogram,
    compute_word_histogram,
    extract_coarse_descriptors,
)
from reloc_core.map.layers import Gallery
from reloc_core.poses import Array
from reloc_mapping.learning.examples import TrainingExample
from reloc_mapping.learning.models import COARSE_PRIOR
from reloc_mapping.parallel import map_in_threads

MAX_WORD_COUNT = 2048
MAX_VOCABULARY_VIEW_COUNT = 300  # views whose descriptors are clustered into the vocabulary


def build_gallery(examples: list[TrainingExample], camera: Camera, seed: int) -> Gallery:
    """Compute each example's histograms. `camera` is the network's, into which queries are warped."""

    def extract_descriptors(example: TrainingExample) -> Array:
        return extract_coarse_descriptors(example.image, example.camera, camera, example.hole_mask)

    def compute_histograms(example: TrainingExample) -> tuple[Array, Array]:
        return compute_word_histogram(extract_descriptors(example), vocabulary), compute_color_histogram(
            example.image, 1 - example.hole_mask
        )

    vocabulary_examples = examples[:: len(examples) // MAX_VOCABULARY_VIEW_COUNT + 1]
    vocabulary = build_vocabulary(np.concatenate([*map_in_threads(extract_descriptors, vocabulary_examples)]), seed)
    word_histograms, color_histograms = (
        np.stack(column, axis=1) for column in zip(*map_in_threads(compute_histograms, examples))
    )
    poses = np.array([example.map_from_camera for example in examples], np.float32)
    return Gallery(camera, poses, vocabulary, word_histograms, color_histograms, COARSE_PRIOR)


def build_vocabulary(descriptors: Array, seed: int) -> Array:
    """Cluster `descriptors` into visual words with k-means, and quantize the centroids to uint8."""
    if len(descriptors) < 8:  # Retrieval then uses only the color histograms.
        return np.zeros((1, 128), np.uint8)
    with warnings.catch_warnings(action="ignore"):  # kmeans2 warns about empty clusters.
        centroids = kmeans2(descriptors, min(MAX_WORD_COUNT, len(descriptors) // 4), iter=8, minit="points", seed=seed)[
            0
        ]
    return np.rint(255 * centroids).astype(np.uint8)
