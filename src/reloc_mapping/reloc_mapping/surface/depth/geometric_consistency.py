"""Multi-view geometric consistency filter. All maps hold inverse depth, and 0 is invalid."""

from dataclasses import dataclass

import cv2
import numpy as np

from reloc_core.poses import Array
from reloc_mapping.capture.frame import Frame
from reloc_mapping.surface.depth.plane_sweep import DepthWarp

MIN_REGION_AREA_RATIO = 1 / 1500  # of the image area


@dataclass(frozen=True)
class DepthCandidates:
    """Alternative inverse depth maps of one frame, all of the same size."""

    frame: Frame
    inverse_depths: Array

    def make_warp(self, source: DepthCandidates) -> DepthWarp:
        reference_camera, source_camera = (
            view.frame.camera.resize_intrinsics(*view.inverse_depths[0].shape[::-1]) for view in (self, source)
        )
        return DepthWarp(reference_camera, self.frame.map_from_camera, source_camera, source.frame.map_from_camera)


def filter_consistent_depth(
    reference_view: DepthCandidates, source_views: list[DepthCandidates], tolerance: float, view_count_threshold: int
) -> Array:
    """Select, for each pixel, the candidate that is consistent with the most `source_views`, or 0.

    One consistent view is required, or two where at least `view_count_threshold` views have a valid depth.
    """
    warps, votes = [reference_view.make_warp(source_view) for source_view in source_views], []
    for inverse_depth in reference_view.inverse_depths:
        vertical_gradient = cv2.medianBlur(np.abs(cv2.Sobel(inverse_depth, cv2.CV_32F, 0, 1, scale=1 / 8)), 5)
        # On the ground plane, half a row is a large change in depth.
        threshold = np.minimum(tolerance + vertical_gradient / 2, 0.03 * inverse_depth)
        consistent_counts, valid_counts = np.zeros((2, *inverse_depth.shape), np.uint8)
        for source_view, warp in zip(source_views, warps, strict=True):
            x, y, depth_ratio = warp(inverse_depth)
            samples = np.array(
                [
                    cv2.remap(source_inverse_depth, x, y, cv2.INTER_LINEAR)
                    for source_inverse_depth in source_view.inverse_depths
                ]
            )
            consistent_counts += (np.abs(samples * depth_ratio - inverse_depth) < threshold).any(axis=0)
            valid_counts += samples.any(axis=0)
        votes.append(consistent_counts * remove_speckles(consistent_counts > (valid_counts >= view_count_threshold)))
    smoothed_votes = [cv2.blur(vote_counts.astype(np.float32), (9, 9)) * (vote_counts > 0) for vote_counts in votes]
    return np.choose(np.argmax(smoothed_votes, axis=0), reference_view.inverse_depths) * np.any(votes, axis=0)


def remove_speckles(mask: Array) -> Array:
    """Remove small and thin regions of `mask`: wrong surfaces are consistent only in spots and where they intersect."""
    opened_mask = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(opened_mask, connectivity=4)
    return (opened_mask > 0) & (statistics[labels, cv2.CC_STAT_AREA] > MIN_REGION_AREA_RATIO * mask.size)
