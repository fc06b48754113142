"""Grouping stale voxels into areas, each with the frames that show it."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from reloc_core import Map
from reloc_core.poses import Array
from reloc_mapping.evaluation.staleness.voxels import VoxelKey, VoxelStatistics

MIN_AREA_VOXEL_COUNT = 4  # a smaller group is a reflection, or landmarks that never were reliable
MIN_STALE_LANDMARK_RATIO = 0.25  # of a keyframe's landmarks, for it to be stale
UNCOVERED, CURRENT = -2, -1  # labels of landmarks. Those from 0 are the indices of areas


@dataclass(frozen=True)
class StaleArea:
    points: Array  # its landmarks, in the map's frame
    keyframe_ids: list[int]
    frame_ranges: list[tuple[int, int]]  # inclusive ranges of frame ids, whose only keyframes are `keyframe_ids`

    @property
    def position(self) -> Array:
        return np.median(self.points, axis=0)

    @property
    def radius(self) -> float:
        return float(np.quantile(np.linalg.norm(self.points - self.position, axis=1), 0.95))


@dataclass(frozen=True)
class MapCondition:
    areas: list[StaleArea]  # the one with the most landmarks first
    coverage: float  # the fraction of the map's landmarks that are known to be current or stale
    voxel_labels: dict[VoxelKey, int]


def assess_map(map: Map, statistics: VoxelStatistics) -> MapCondition:
    """An area needs a stale keyframe: any map has some sparse voxels whose landmarks never match."""
    voxel_labels = label_voxels(statistics.classify_voxels())
    area_points, area_keyframe_ids = defaultdict[int, list[Array]](list), defaultdict[int, set[int]](set)
    keyframe_captures, covered_count, landmark_count = dict[int, int](), 0, 0
    for part in map.parts:
        points, keyframes, keyframe_indices = part.points, part.keyframes, part.landmarks.keyframe_indices
        labels = label_points(points, statistics, voxel_labels)
        covered_count += int(np.count_nonzero(labels != UNCOVERED))
        landmark_count += len(labels)
        keyframe_captures.update(zip(keyframes.ids.tolist(), keyframes.capture_indices.tolist()))
        for label in np.unique(labels[labels >= 0]).tolist():
            area_points[label].append(points[labels == label])
        for index in np.unique(keyframe_indices[labels >= 0]):
            keyframe_labels = labels[keyframe_indices == index]
            if np.mean(keyframe_labels >= 0) >= MIN_STALE_LANDMARK_RATIO:
                label = int(np.bincount(keyframe_labels[keyframe_labels >= 0]).argmax())
                area_keyframe_ids[label].add(int(keyframes.ids[index]))
    areas = [
        StaleArea(np.concatenate(area_points[label]), sorted(ids), list_frame_ranges(ids, keyframe_captures))
        for label, ids in area_keyframe_ids.items()
    ]
    voxel_labels = {key: label if label in area_keyframe_ids else CURRENT for key, label in voxel_labels.items()}
    return MapCondition(sorted(areas, key=lambda area: -len(area.points)), covered_count / landmark_count, voxel_labels)


def label_voxels(verdicts: dict[VoxelKey, bool]) -> dict[VoxelKey, int]:
    """Stale voxels that touch, also at a corner, are one area."""
    labels = {key: CURRENT for key, is_stale in verdicts.items() if not is_stale}
    if stale_keys := [key for key, is_stale in verdicts.items() if is_stale]:
        pairs = KDTree(stale_keys).query_pairs(1, p=np.inf, output_type="ndarray")
        graph = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(stale_keys), len(stale_keys)))
        components = connected_components(graph, directed=False)[1]
        sizes = np.bincount(components)
        labels |= {key: int(i) for key, i in zip(stale_keys, components) if sizes[i] >= MIN_AREA_VOXEL_COUNT}
    return labels


def label_points(points: Array, statistics: VoxelStatistics, voxel_labels: dict[VoxelKey, int]) -> Array:
    keys, indices = statistics.group_points(points)
    return np.array([voxel_labels.get(key, UNCOVERED) for key in keys], int)[indices]


def list_frame_ranges(stale_ids: set[int], keyframe_captures: dict[int, int]) -> list[tuple[int, int]]:
    """The runs of consecutive stale keyframes in one capture. `keyframe_captures` has every keyframe's, by its id."""
    runs = groupby(sorted(keyframe_captures), key=lambda id: (id in stale_ids, keyframe_captures[id]))
    return [(ids[0], ids[-1]) for (is_stale, _), run in runs if is_stale for ids in [list(run)]]
