"""Building the inverted file of a site from the feature databases of its submaps."""

from collections.abc import Sequence

import numpy as np

from reloc_core.hypotheses.matching import FULL_MATCHING, project_descriptors
from reloc_core.imaging.features import compute_squared_distances
from reloc_core.map.container import Map
from reloc_core.map.layers import FeatureDatabase
from reloc_core.map.site_layers import InvertedFile
from reloc_core.poses import Array
from reloc_core.submaps.inverted_file import compute_signatures
from reloc_mapping.capture.keyframe_selection import subsample_uniformly

WORD_COUNT, KMEANS_ITERATIONS = 1024, 5
MAX_TRAINING_SUBMAP_COUNT, TRAINING_KEYFRAME_COUNT = 8, 48


def extract_training_descriptors(submaps: Sequence[Map]) -> Array:
    """The RootSIFT descriptors of keyframes from throughout the site."""
    indices, descriptors = subsample_uniformly([*range(len(submaps))], MAX_TRAINING_SUBMAP_COUNT), []
    for keyframes in (submaps[index].keyframes for index in indices):
        for index in subsample_uniformly([*range(len(keyframes))], TRAINING_KEYFRAME_COUNT // len(indices)):
            descriptors.append(FULL_MATCHING.extract_features(keyframes.decode_image(index)).compute_root_sift())
    return np.concatenate(descriptors)


def restore_root_sift(features: FeatureDatabase, mean_descriptor: Array) -> Array:
    """Invert the database's own projection. The components that it discarded are those of `mean_descriptor`."""
    offsets = features.descriptors - project_descriptors(mean_descriptor, features.projection)
    return (mean_descriptor + offsets @ np.linalg.pinv(features.projection[:-1])).astype(np.float32, copy=False)


def build_inverted_file(submaps: Sequence[Map], training_descriptors: Array, seed: int) -> InvertedFile:
    rng, projection = np.random.default_rng(seed), submaps[0].features.projection
    # The rotation spreads the variance evenly over the bits of a signature.
    projection = (projection @ np.linalg.qr(rng.normal(size=(projection.shape[1],) * 2)).Q).astype(np.float32)
    vocabulary = fit_vocabulary(project_descriptors(training_descriptors, projection), rng)
    entries, view_offsets = [], [0]
    for features in (submap.features for submap in submaps):
        views = np.split(restore_root_sift(features, training_descriptors.mean(axis=0)), features.offsets[1:-1])
        entries += [compute_signatures(descriptors, projection, vocabulary) for descriptors in views]
        view_offsets.append(len(entries))
    words, signatures = map(np.concatenate, zip(*entries))
    view_indices = np.arange(len(entries), dtype=np.min_scalar_type(len(entries)))
    view_indices = view_indices.repeat([len(view_words) for view_words, _ in entries])
    order = np.argsort(words, kind="stable")
    word_offsets = np.searchsorted(words[order], np.arange(len(vocabulary) + 1))
    return InvertedFile(
        projection, vocabulary, word_offsets, signatures[order], view_indices[order], np.array(view_offsets)
    )


def fit_vocabulary(descriptors: Array, rng: np.random.Generator) -> Array:
    """Lloyd's algorithm. With this many words, a matrix product is several times as fast as cv2.kmeans."""
    vocabulary = rng.choice(descriptors, min(WORD_COUNT, len(descriptors)), replace=False)
    for _ in range(KMEANS_ITERATIONS):
        words = compute_squared_distances(descriptors, vocabulary).argmin(axis=1)
        np.add.at(vocabulary, words, descriptors)  # The word counts as one of its descriptors, so none is empty.
        vocabulary /= 1 + np.bincount(words, minlength=len(vocabulary))[:, None]
    return vocabulary
