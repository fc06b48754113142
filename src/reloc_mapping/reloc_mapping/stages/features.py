"""The feature database for descriptor matching: SIFT features with map points, compressed by PCA."""

from dataclasses import replace

import cv2
import numpy as np

from reloc_core.geometry.view import View
from reloc_core.hypotheses.matching import FULL_MATCHING, project_descriptors
from reloc_core.imaging.features import compute_vlad
from reloc_core.map.layers import FeatureDatabase
from reloc_core.poses import Array
from reloc_mapping.capture.frame import Frame
from reloc_mapping.multiview.depth_maps import estimate_surface_points
from reloc_mapping.parallel import map_in_threads

DESCRIPTOR_DIMENSION, QUANTIZATION_STEP = 48, 1 / 64
VLAD_CENTROID_COUNT = 32
MAX_TRAINING_DESCRIPTOR_COUNT = 20_000

type ViewFeatures = tuple[Array, Array]  # map points, and their RootSIFT descriptors


def extract_view_features(view: View) -> ViewFeatures:
    """Return the features in `view` that have depth."""
    features = FULL_MATCHING.extract_features(view.image)
    points, _, valid_mask = estimate_surface_points(view, features.pixels)
    return points[valid_mask], features.compute_root_sift()[valid_mask]


def build_feature_database(keyframes: list[Frame], seed: int) -> FeatureDatabase:
    """Fit the projection and the VLAD centroids to the features of `keyframes`, and store those features."""
    features = list(map_in_threads(lambda frame: extract_view_features(frame.load_view()), keyframes))
    descriptors = np.concatenate([view_descriptors for _, view_descriptors in features])
    descriptors = descriptors[:: len(descriptors) // MAX_TRAINING_DESCRIPTOR_COUNT + 1]
    axes = np.linalg.eigh(np.cov(descriptors.T))[1][:, -DESCRIPTOR_DIMENSION:] / QUANTIZATION_STEP
    projection = np.vstack([axes, descriptors.mean(axis=0) @ axes]).astype(np.float32)
    cv2.setRNGSeed(seed)
    centroid_count, criteria = min(VLAD_CENTROID_COUNT, len(descriptors)), (cv2.TERM_CRITERIA_COUNT, 15, 0)
    projected = project_descriptors(descriptors, projection)
    centroids = cv2.kmeans(projected, centroid_count, None, criteria, 1, cv2.KMEANS_PP_CENTERS)[2]
    empty_database = FeatureDatabase(
        keyframe_indices=np.zeros(0, int),
        offsets=np.zeros(1, int),
        points=np.zeros((0, 3), np.float32),
        descriptors=np.zeros((0, DESCRIPTOR_DIMENSION), np.int8),
        projection=projection,
        centroids=centroids,
        global_descriptors=np.zeros((0, centroids.size), np.int8),
    )
    return append_views(empty_database, features, np.arange(len(keyframes)))


def append_views(database: FeatureDatabase, features: list[ViewFeatures], keyframe_indices: Array) -> FeatureDatabase:
    descriptors = [project_descriptors(view_descriptors, database.projection) for _, view_descriptors in features]
    global_descriptors = [100 * compute_vlad(rows, database.centroids) for rows in descriptors]
    return replace(
        database,
        keyframe_indices=np.concatenate([database.keyframe_indices, keyframe_indices]),
        offsets=np.cumsum([0, *np.diff(database.offsets), *map(len, descriptors)]),
        points=np.vstack([database.points, *(points for points, _ in features)], dtype=np.float32),
        descriptors=np.vstack([database.descriptors, *map(quantize_to_int8, descriptors)]),
        global_descriptors=np.vstack([database.global_descriptors, *map(quantize_to_int8, global_descriptors)]),
    )


def quantize_to_int8(values: Array) -> Array:
    return np.rint(values).astype(np.int8)
