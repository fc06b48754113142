"""Detecting perceptual aliasing across submaps: keyframes whose image also fits another location in another submap."""

from collections.abc import Iterator, Sequence

import numpy as np

from reloc_core.hypotheses.matching import project_descriptors
from reloc_core.map.container import Map
from reloc_core.map.site_layers import InvertedFile, SubmapAliases
from reloc_core.poses import Array, invert_pose
from reloc_core.refinement.pose_refiner import PoseRefiner
from reloc_core.submaps.inverted_file import SubmapRetriever
from reloc_mapping.parallel import map_in_threads
from reloc_mapping.stages.aliasing import KeyframeView, find_alias_transforms
from reloc_mapping.submaps.indexing import restore_root_sift

MIN_SIMILARITY = 0.015  # of a keyframe to another submap's best view, for it to be located in that submap
MAX_TARGET_COUNT = 2  # for each keyframe: one competitor suffices to refuse a view


def detect_submap_aliases(submaps: Sequence[Map], inverted_file: InvertedFile, mean_descriptor: Array) -> SubmapAliases:
    retriever, rows, keyframe_offset = SubmapRetriever(inverted_file), [], 0
    for source_index, source in enumerate(submaps):
        root_sift = restore_root_sift(source.features, mean_descriptor)
        views = [KeyframeView.from_layers(source.keyframes, source.features, i) for i in range(len(source.keyframes))]
        scores = np.array([retriever.score_submaps(root_sift[view.feature_rows]) for view in views])
        scores[:, source_index] = 0
        target_mask = (scores >= MIN_SIMILARITY) & (np.argsort(-scores).argsort() < MAX_TARGET_COUNT)
        for target_index in np.flatnonzero(target_mask.any(axis=0)).tolist():
            selected_views = [view for view, is_selected in zip(views, target_mask[:, target_index]) if is_selected]
            for view, transform in locate_in_submap(source, selected_views, root_sift, submaps[target_index]):
                rows.append((keyframe_offset + view.index, target_index, transform))
        keyframe_offset += len(views)
    keyframe_indices, submap_indices, transforms = zip(*rows) if rows else ((), (), ())
    return SubmapAliases(
        np.array(keyframe_indices, int), np.array(submap_indices, int), np.reshape(transforms, (-1, 4, 4))
    )


def locate_in_submap(
    source: Map, views: list[KeyframeView], root_sift: Array, target: Map
) -> Iterator[tuple[KeyframeView, Array]]:
    """Yield each view with each of its alias transforms, in the site's local frame. `root_sift` is of `source`."""
    refiner, features = PoseRefiner(target.keyframes, target.landmarks), target.features
    site_from_source, site_from_target = (map.map_from_local.transform_pose(np.eye(4)) for map in (source, target))
    target_from_site = invert_pose(site_from_target)

    def find_aliases(view: KeyframeView) -> list[Array]:
        descriptors = project_descriptors(root_sift[view.feature_rows], features.projection)
        return find_alias_transforms(view, descriptors, refiner, features, target_from_site @ site_from_source)

    for view, transforms in zip(views, map_in_threads(find_aliases, views)):
        yield from ((view, site_from_target @ transform @ target_from_site) for transform in transforms)
