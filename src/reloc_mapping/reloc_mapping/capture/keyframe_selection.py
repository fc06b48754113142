"""Selecting sharp, well-spaced keyframes from a stream of near-duplicate images."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from reloc_core.imaging.images import convert_to_gray
from reloc_core.poses import Array

THUMBNAIL_SIDE_PIXELS = 320
KEYFRAME_FLOW_RATIO = 0.04  # optical flow between keyframes, as a fraction of the image's longer side
MAX_UNFILTERED_IMAGE_COUNT = 300  # of a posed recording; a longer one is mostly near-duplicates
MAX_KEYFRAME_COUNT = 1000  # a very long recording would take hours to match


def select_keyframes_by_flow[Item](stream: Iterable[tuple[Item, Array]]) -> Iterator[tuple[Item, Array]]:
    """Yield the first frame, then the sharpest of each KEYFRAME_FLOW_RATIO of flow. Buffers two frames at most."""
    previous_thumbnail, sharpest, accumulated_flow = None, None, 0.0
    for item, image in stream:
        scale = THUMBNAIL_SIDE_PIXELS / max(image.shape[:2])
        thumbnail = cv2.resize(convert_to_gray(image), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        accumulated_flow += (
            KEYFRAME_FLOW_RATIO if previous_thumbnail is None else _measure_flow_ratio(previous_thumbnail, thumbnail)
        )
        previous_thumbnail = thumbnail
        if accumulated_flow >= KEYFRAME_FLOW_RATIO / 2:
            sharpness = float(cv2.Laplacian(thumbnail, cv2.CV_32F).var())
            sharpest = (sharpness, item, image) if sharpest is None or sharpness > sharpest[0] else sharpest
        if sharpest and accumulated_flow >= KEYFRAME_FLOW_RATIO:
            yield sharpest[1:]
            sharpest, accumulated_flow = None, 0.0
    if sharpest:
        yield sharpest[1:]


def subsample_uniformly[Item](items: list[Item], max_count: int = MAX_KEYFRAME_COUNT) -> list[Item]:
    """At most `max_count` evenly spaced `items`."""
    return [items[i] for i in np.linspace(0, len(items) - 1, min(len(items), max_count)).round().astype(int)]


def _measure_flow_ratio(previous_image: Array, current_image: Array) -> float:
    """Optical flow over the longer side: 0 for sensor noise alone, and KEYFRAME_FLOW_RATIO if tracking fails."""
    corners = cv2.goodFeaturesToTrack(previous_image, 100, 0.01, 8)
    if corners is None or previous_image.shape != current_image.shape:
        return KEYFRAME_FLOW_RATIO / 4
    tracked_corners, status, _ = cv2.calcOpticalFlowPyrLK(
        previous_image, current_image, corners, corners.copy(), winSize=(15, 15)
    )
    if not status.any():
        return KEYFRAME_FLOW_RATIO
    flow_pixels = float(np.quantile(np.linalg.norm(tracked_corners - corners, axis=-1)[status > 0], 0.7))
    return flow_pixels / THUMBNAIL_SIDE_PIXELS if flow_pixels > 0.05 else 0.0
