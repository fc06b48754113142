"""Sampled pairs of overlapping frames, and the epipolar residuals of their matches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.imaging.features import SiftFeatures
from reloc_core.poses import Array, normalize_vectors
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.sfm.matching import match_features
from reloc_mapping.parallel import map_in_threads

SAMPLE_PAIR_COUNT = 9
TARGET_FLOW_RATIO = 0.08  # of the image's longer side
MIN_MATCH_COUNT = 40


@dataclass(frozen=True)
class EpipolarResiduals:
    """For each match: error and parallax in degrees, and the point's distance from the first camera, or NaN."""

    error: Array
    parallax: Array
    distance: Array


@dataclass(frozen=True)
class FramePair:
    first: Frame
    second: Frame
    pixels: Array  # 2 × n × 2

    @property
    def flow_ratio(self) -> float:
        """The median displacement of the matches, as a fraction of the image's longer side."""
        return float(np.median(np.linalg.norm(self.pixels[0] - self.pixels[1], axis=1))) / max(self.first.camera.size)

    @property
    def baseline(self) -> float:
        return float(np.linalg.norm(self.first.map_from_camera[:3, 3] - self.second.map_from_camera[:3, 3]))

    def compute_residuals(self, correction: Callable[[Frame], Frame] = lambda frame: frame) -> EpipolarResiduals:
        """The angle from each second ray to the nearest point of the first ray in front of the first camera."""
        frames = correction(self.first), correction(self.second)
        first_rays, second_rays = (
            normalize_vectors(frame.camera.unproject_pixels(pixels) @ frame.map_from_camera[:3, :3].T)
            for frame, pixels in zip(frames, self.pixels)
        )
        offset = frames[0].map_from_camera[:3, 3] - frames[1].map_from_camera[:3, 3]
        baseline_direction, parallax = normalize_vectors(offset), _compute_angles_degrees(first_rays, second_rays)
        # The projection of `second_rays` is baseline_weight · baseline_direction + ray_weight · first_rays, up to
        # scale. Both weights are positive for a point in front of the cameras.
        first_dot_baseline, second_dot_baseline, first_dot_second = (
            first_rays @ baseline_direction,
            second_rays @ baseline_direction,
            (first_rays * second_rays).sum(1),
        )
        baseline_weight, ray_weight = (
            second_dot_baseline - first_dot_baseline * first_dot_second,
            first_dot_second - first_dot_baseline * second_dot_baseline,
        )
        cheirality_mask = (baseline_weight > 0) & (ray_weight > 0)
        error = np.where(
            cheirality_mask,
            _compute_angles_degrees(
                normalize_vectors(baseline_weight[:, None] * baseline_direction + ray_weight[:, None] * first_rays),
                second_rays,
            ),
            parallax,
        )
        return EpipolarResiduals(
            error,
            parallax,
            np.where(cheirality_mask, np.linalg.norm(offset) * ray_weight / np.maximum(baseline_weight, 1e-12), np.nan),
        )


def sample_pairs(frames: list[Frame]) -> list[FramePair]:
    """Pairs from throughout the capture, selected by the images alone, because the poses are unverified."""

    @cache
    def get_features(index: int) -> SiftFeatures:
        try:
            return SiftFeatures.from_image(frames[index].read_image(), 640, 800, normalize_exposure=False)
        except RelocError:
            return SiftFeatures.from_image(np.zeros((8, 8), np.uint8), 8, 1)

    def find_widest_pair(start: int) -> FramePair | None:
        pair, step = None, 1
        while start + step < len(frames) and (pair is None or pair.flow_ratio < TARGET_FLOW_RATIO):
            matches = match_features(get_features(start), get_features(start + step))
            if len(matches) < MIN_MATCH_COUNT:
                break
            pixels = np.stack(
                [get_features(start).pixels[matches[:, 0]], get_features(start + step).pixels[matches[:, 1]]]
            )
            pair, step = FramePair(frames[start], frames[start + step], pixels), 3 * step
        return pair

    start_indices = np.unique(np.linspace(0, len(frames) - 1, SAMPLE_PAIR_COUNT, endpoint=False).astype(int))
    return list(filter(None, map_in_threads(find_widest_pair, start_indices.tolist())))


def sample_depth(frame: Frame, pixels: Array) -> Array:
    """The frame's depth at `pixels` of its image, by nearest neighbor; 0 where unknown."""
    depth = frame.read_depth()
    x, y = ((pixels + 0.5) / frame.camera.size * depth.shape[::-1]).astype(int).T
    return depth[y.clip(0, depth.shape[0] - 1), x.clip(0, depth.shape[1] - 1)]


def _compute_angles_degrees(first: Array, second: Array) -> Array:
    return np.degrees(np.arccos((first * second).sum(1).clip(-1, 1)))
