"""The similarity of a set of views to the real queries, measured by retrieval and by feature matching."""

from typing import Any

import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.pnp import project_to_normalized_plane
from reloc_core.hypotheses.matching import FULL_MATCHING, INLIER_THRESHOLD_PIXELS, RATIO_TEST_THRESHOLD
from reloc_core.hypotheses.network import warp_to_camera
from reloc_core.hypotheses.retrieval import CUE_WEIGHTS, Retriever
from reloc_core.imaging.features import match_descriptors
from reloc_mapping.learning.examples import TrainingExample, compute_median_depth
from reloc_mapping.stages.gallery import build_gallery
from reloc_mapping.study.labeled_queries import LabeledQuery, compute_error_metrics

MATCHED_VIEW_COUNT = 3  # nearest views per query
MAX_MATCHED_QUERY_COUNT = 100


def measure_view_quality(
    views: list[TrainingExample], camera: Camera, queries: dict[str, list[LabeledQuery]], seed: int
) -> dict[str, Any]:
    gallery, depth = build_gallery(views, camera, seed), compute_median_depth(views)
    cue_sets = {name: [name] for name in CUE_WEIGHTS} | {"both": [*CUE_WEIGHTS]}
    retrievers = {name: Retriever(gallery, depth, cues) for name, cues in cue_sets.items()}

    def compute_query_metrics(labeled_queries: list[LabeledQuery]) -> dict[str, Any]:
        pairs = [
            (query, views[index])
            for query in labeled_queries[:: len(labeled_queries) // MAX_MATCHED_QUERY_COUNT + 1]
            for index in retrievers["words"].find_nearest_views(query.image_pyramid, MATCHED_VIEW_COUNT)[0]
        ]
        errors = {
            name: compute_error_metrics([retriever(query.image_pyramid) for query in labeled_queries], labeled_queries)
            for name, retriever in retrievers.items()
        }
        return errors | compute_match_statistics(pairs, camera)

    return {
        directory_name: compute_query_metrics(labeled_queries) for directory_name, labeled_queries in queries.items()
    }


def compute_match_statistics(pairs: list[tuple[LabeledQuery, TrainingExample]], camera: Camera) -> dict[str, float]:
    """Return the mean match and inlier counts over `pairs`. Inliers are tested against the query's true pose."""
    counts = []
    for query, view in pairs:
        query_features = FULL_MATCHING.extract_features(warp_to_camera(camera, query.image_pyramid)[0])
        view_features = FULL_MATCHING.extract_features(view.image)
        points, valid_mask = view.compute_scene_points(view_features.pixels)
        query_indices, view_indices = match_descriptors(
            query_features.compute_root_sift(), view_features.compute_root_sift()[valid_mask], RATIO_TEST_THRESHOLD
        ).T
        residuals = (
            project_to_normalized_plane(query.true_pose, points[valid_mask][view_indices])[0]
            - camera.unproject_pixels(query_features.pixels)[query_indices, :2]
        )
        counts.append(
            (
                len(query_indices),
                np.sum(np.linalg.norm(residuals, axis=1) < INLIER_THRESHOLD_PIXELS / camera.focal_length),
            )
        )
    return dict(zip(("matches", "inliers"), np.mean(counts, axis=0).tolist()))
