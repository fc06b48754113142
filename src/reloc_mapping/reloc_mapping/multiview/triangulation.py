"""Sparse depth: features matched along epipolar lines between frames whose poses are known."""

from dataclasses import dataclass

import numpy as np

from reloc_core.imaging.features import SiftFeatures, match_descriptors
from reloc_core.poses import Array, invert_pose
from reloc_mapping.capture.frame import Frame
from reloc_mapping.multiview.view_selection import select_source_frames
from reloc_mapping.parallel import map_in_threads

IMAGE_SIDE_PIXELS, MAX_FEATURE_COUNT = 800, 1800
MAX_SOURCE_COUNT = 6
MAX_ERROR_PIXELS = 2.0  # in the downscaled image
MIN_DISPARITY_PIXELS = 10 * MAX_ERROR_PIXELS
RATIO_TEST_THRESHOLD = 0.75
MIN_DESCRIPTOR_SIMILARITY = 0.8


@dataclass(frozen=True)
class TriangulatedFrame:
    frame: Frame
    points: Array  # in the frame's optical frame
    source_frames: list[Frame]  # those that agree with many of the points, best first


@dataclass(frozen=True)
class FrameFeatures:
    frame: Frame
    features: SiftFeatures
    rays: Array

    @classmethod
    def from_frame(cls, frame: Frame, max_side: int, max_count: int) -> FrameFeatures:
        features = SiftFeatures.from_image(frame.read_image(), max_side, max_count)
        return cls(frame, features, frame.camera.unproject_pixels(features.pixels).astype(np.float32))

    @property
    def focal_length(self) -> float:
        """In pixels of the downscaled image."""
        return self.frame.camera.focal_length / self.features.pixel_size


def triangulate_frames(
    frames: list[Frame], candidates: list[Frame], median_depth: float, max_source_count: int
) -> list[TriangulatedFrame]:
    """Triangulate the features of each of `frames`, with up to `max_source_count` of `candidates`."""
    sources = {frame.name: select_source_frames(frame, candidates, median_depth, max_source_count) for frame in frames}
    used_frames = {source.name: source for frame in frames for source in (frame, *sources[frame.name])}
    extracted = map_in_threads(
        lambda frame: FrameFeatures.from_frame(frame, IMAGE_SIDE_PIXELS, MAX_FEATURE_COUNT), used_frames.values()
    )
    features = dict(zip(used_frames, extracted))
    pairs = sorted({(min(name, other.name), max(name, other.name)) for name in sources for other in sources[name]})
    matched = map_in_threads(lambda pair: match_along_epipolar_lines(features[pair[0]], features[pair[1]]), pairs)
    matches = dict(zip(pairs, matched))
    matches |= {(second, first): index_pairs[:, ::-1] for (first, second), index_pairs in matches.items()}
    return [
        fuse_pair_depths(
            features[name],
            source_frames,
            [
                triangulate_pair(features[name], features[other.name], matches[name, other.name])
                for other in source_frames
            ],
        )
        for name, source_frames in sources.items()
    ]


def transform_rays(reference: FrameFeatures, source: FrameFeatures) -> tuple[Array, Array]:
    """Return the rays and the center of `reference` in the optical frame of `source`."""
    source_from_reference = invert_pose(source.frame.map_from_camera) @ reference.frame.map_from_camera
    return reference.rays @ source_from_reference[:3, :3].T, source_from_reference[:3, 3]


def match_along_epipolar_lines(reference: FrameFeatures, source: FrameFeatures) -> Array:
    """Return index pairs into the features of `reference` and `source`."""
    rays, translation = transform_rays(reference, source)
    epipolar_lines = np.cross(translation, rays)
    epipolar_lines *= source.focal_length / (np.hypot(epipolar_lines[:, :1], epipolar_lines[:, 1:2]) + 1e-20)
    errors = np.abs(epipolar_lines.astype(np.float32) @ source.rays.T)
    first, second = reference.features.compute_root_sift(), source.features.compute_root_sift()
    # The second-best match is taken from a wide band: the epipolar line has too few features for a ratio test.
    index_pairs = match_descriptors(first, second, RATIO_TEST_THRESHOLD, errors > 10 * MAX_ERROR_PIXELS)
    rows, columns = index_pairs.T
    similarities = (first[rows] * second[columns]).sum(axis=1)
    return index_pairs[(errors[rows, columns] < MAX_ERROR_PIXELS) & (similarities > MIN_DESCRIPTOR_SIMILARITY)]


def triangulate_pair(reference: FrameFeatures, source: FrameFeatures, index_pairs: Array) -> Array:
    """Return 2×n for the n features of `reference`: inverse depth, and disparity per unit of inverse depth.

    Disparity is in pixels of `source`. Both rows are 0 for an unmatched feature.
    """
    (rays, translation), (rows, columns) = transform_rays(reference, source), index_pairs.T
    rays, matched_points = rays[rows], source.rays[columns, :2]
    directions = translation[:2] - matched_points * translation[2]  # of the epipolar lines
    squared_lengths = (directions**2).sum(axis=1) + 1e-20
    inverse_depths = ((matched_points * rays[:, 2:] - rays[:, :2]) * directions).sum(axis=1) / squared_lengths
    depth_ratios = rays[:, 2] + inverse_depths * translation[2]
    valid_mask = (inverse_depths > 0) & (depth_ratios > 0)
    result = np.zeros((2, len(reference.rays)))
    result[0, rows[valid_mask]] = inverse_depths[valid_mask]
    result[1, rows[valid_mask]] = source.focal_length * np.sqrt(squared_lengths[valid_mask]) / depth_ratios[valid_mask]
    return result


def fuse_pair_depths(reference: FrameFeatures, source_frames: list[Frame], pairs: list[Array]) -> TriangulatedFrame:
    """Keep the features whose depth is consistent in two `pairs`, or in the only one.

    A single source frame gives false matches on repetitive texture.
    """
    if not pairs:
        return TriangulatedFrame(reference.frame, np.zeros((0, 3)), [])
    inverse_depths, disparity_scales = np.stack(pairs, axis=1)
    min_scales = np.minimum(disparity_scales, disparity_scales[:, None])
    differences = np.abs(inverse_depths - inverse_depths[:, None]) * min_scales
    consistency = (min_scales > 0) & (differences < MAX_ERROR_PIXELS)
    inlier_mask = np.take_along_axis(consistency, consistency.sum(axis=1).argmax(axis=0)[None, None], axis=0)[0]
    weights = inlier_mask * disparity_scales**2
    mean_inverse_depths = (weights * inverse_depths).sum(axis=0) / (weights.sum(axis=0) + 1e-20)
    disparities = mean_inverse_depths * np.sqrt(weights.sum(axis=0))
    valid_mask = (inlier_mask.sum(axis=0) >= min(2, len(pairs))) & (disparities > MIN_DISPARITY_PIXELS)
    inlier_counts = inlier_mask[:, valid_mask].sum(axis=1)
    return TriangulatedFrame(
        reference.frame,
        reference.rays[valid_mask] / mean_inverse_depths[valid_mask, None],
        [frame for frame, count in zip(source_frames, inlier_counts) if count >= 0.2 * inlier_counts.max()],
    )
