"""Selecting keyframes among posed frames, at a spacing relative to the scene's depth."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from reloc_core.errors import RelocError
from reloc_core.imaging.images import convert_to_gray
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.keyframe_selection import subsample_uniformly
from reloc_mapping.multiview.depth_maps import compute_median_depth
from reloc_mapping.multiview.triangulation import FrameFeatures, match_along_epipolar_lines, triangulate_pair
from reloc_mapping.multiview.view_selection import compute_view_distances
from reloc_mapping.parallel import map_in_threads

MIN_KEYFRAME_DISTANCE = 0.08  # as `compute_view_distances` measures it
MIN_KEYFRAME_COUNT = 16  # With fewer, the distance is halved: a landmark needs two keyframes that observe it.
THUMBNAIL_SIDE_PIXELS, THUMBNAIL_FEATURE_COUNT = 320, 500
MIN_MATCH_COUNT, MIN_DISPARITY_PIXELS = 20, 6  # of a pair of thumbnails that gives a depth
NO_OVERLAP_MESSAGE = (
    "the photos give no depth: too little matches where the poses say it should; check the poses and the "
    "calibration, take overlapping photos from different positions, or give depth images or --mesh"
)


@dataclass(frozen=True)
class KeyframeSelection:
    frames: list[Frame]
    median_depth: float  # of the scene


def select_keyframes(frames: list[Frame]) -> KeyframeSelection:
    """Select, sharpest first, each frame that is far enough from all that are already selected."""

    def measure_frame(frame: Frame) -> tuple[float, float]:
        view = frame.load_view(THUMBNAIL_SIDE_PIXELS)
        return cv2.Laplacian(convert_to_gray(view.image), cv2.CV_32F).std(), compute_median_depth(view.depth)

    sharpness, depths = np.array(list(map_in_threads(measure_frame, frames))).T
    has_depth = np.isfinite(depths)
    median_depth = float(np.median(depths[has_depth])) if has_depth.any() else triangulate_median_depth(frames)
    poses, selected_indices = np.array([frame.map_from_camera for frame in frames]), list[int]()
    order, depths = np.lexsort((-sharpness, ~has_depth)), np.where(has_depth, depths, median_depth)
    appearance_indices = [frame.appearance_index for frame in frames]
    for min_distance in MIN_KEYFRAME_DISTANCE, MIN_KEYFRAME_DISTANCE / 2:
        for index in order:
            others = [other for other in selected_indices if appearance_indices[other] == appearance_indices[index]]
            if np.all(compute_view_distances(poses[index], poses[others], depths[index]) > min_distance):
                selected_indices.append(index)
        if len(selected_indices) >= MIN_KEYFRAME_COUNT:
            break
    return KeyframeSelection([frames[index] for index in sorted(selected_indices)], median_depth)


def triangulate_median_depth(frames: list[Frame]) -> float:
    """Estimate the scene's median depth from a few `frames`, widening the baseline until there is parallax."""
    poses = np.array([frame.map_from_camera for frame in frames])

    @cache
    def get_features(index: int) -> FrameFeatures:
        return FrameFeatures.from_frame(frames[index], THUMBNAIL_SIDE_PIXELS, THUMBNAIL_FEATURE_COUNT)

    def triangulate_depth(index: int) -> float | None:
        axis_distances, baselines = np.linalg.norm(poses[:, :3, 2:] - poses[index, :3, 2:], axis=1).T
        order = np.argsort(baselines, kind="stable")
        nearest_indices = order[(axis_distances[order] < 0.8) & (baselines[order] > 0)].tolist()
        for rank in 2 ** np.arange(len(nearest_indices).bit_length()):
            pair = get_features(index), get_features(nearest_indices[rank - 1])
            result = triangulate_pair(*pair, match_along_epipolar_lines(*pair))
            inverse_depths, scales = result[:, result[0] > 0]
            if len(scales) >= MIN_MATCH_COUNT and np.median(inverse_depths * scales) > MIN_DISPARITY_PIXELS:
                return float(1 / np.median(inverse_depths))
        return None

    depths = list(filter(None, map_in_threads(triangulate_depth, subsample_uniformly([*range(len(frames))], 6))))
    if not depths:
        raise RelocError(NO_OVERLAP_MESSAGE)
    return float(np.median(depths))
