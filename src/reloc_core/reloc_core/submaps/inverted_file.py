"""The reliable index of a site: retrieval of SIFT features by aggregated selective match kernels (ASMK)."""

import numpy as np

from reloc_core.hypotheses.matching import project_descriptors
from reloc_core.imaging.features import compute_squared_distances
from reloc_core.map.site_layers import SIGNATURE_BITS, InvertedFile
from reloc_core.poses import Array

MAX_HAMMING_DISTANCE = 10
KERNEL_WEIGHTS = (1 - 2 * np.arange(MAX_HAMMING_DISTANCE + 1) / SIGNATURE_BITS) ** 3
MIN_VIEW_WORD_COUNT = 100  # a lower bound on the normalization: a few words can all match by chance


def compute_signatures(root_sift: Array, projection: Array, vocabulary: Array) -> tuple[Array, Array]:
    """The distinct words of one image's descriptors, and for each the signs of the sum of its residuals."""
    descriptors = project_descriptors(root_sift, projection)
    nearest_words = compute_squared_distances(descriptors, vocabulary).argmin(axis=1)
    words, rows = np.unique(nearest_words, return_inverse=True)
    residuals = np.zeros((len(words), SIGNATURE_BITS), np.float32)
    np.add.at(residuals, rows, (descriptors - vocabulary[nearest_words])[:, :SIGNATURE_BITS])
    return words, np.packbits(residuals > 0, axis=1).view("<u4").ravel()


class SubmapRetriever:
    def __init__(self, index: InvertedFile) -> None:
        self._index = index
        word_counts = np.zeros(index.view_offsets[-1], int)
        np.add.at(word_counts, index.view_indices, 1)
        self._view_norms = np.sqrt(word_counts.clip(MIN_VIEW_WORD_COUNT))

    def score_submaps(self, root_sift: Array) -> Array:
        """For each submap, the similarity of its best view to an image: 1 for the view's own descriptors."""
        index = self._index
        words, signatures = compute_signatures(root_sift, index.projection, index.vocabulary)
        starts, lengths = index.word_offsets[words], np.diff(index.word_offsets)[words]
        rows = np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths)
        distances = np.bitwise_count(index.signatures[rows] ^ signatures.repeat(lengths))
        matches = np.flatnonzero(distances <= MAX_HAMMING_DISTANCE)
        view_indices, weights = index.view_indices[rows[matches]].astype(int), KERNEL_WEIGHTS[distances[matches]]
        votes = np.bincount(view_indices, weights, len(self._view_norms))
        similarities = votes / self._view_norms / np.sqrt(max(len(words), MIN_VIEW_WORD_COUNT))
        return np.maximum.reduceat(similarities, index.view_offsets[:-1])
