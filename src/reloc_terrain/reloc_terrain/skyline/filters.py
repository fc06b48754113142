"""Linear filters that each pixel's structure tensor selects (Ahmad et al. 2021), which locate the skyline's edge."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reloc_core.poses import Array

FILTERS_PATH = Path(__file__).with_name("filters.npy")
PATCH_RADIUS = 3
ORIENTATION_COUNT = 8
STRENGTH_THRESHOLDS, COHERENCE_THRESHOLDS = (3, 10), (0.5, 0.8)  # the strength is in gray levels per pixel
BUCKET_SHAPE = ORIENTATION_COUNT, len(STRENGTH_THRESHOLDS) + 1, len(COHERENCE_THRESHOLDS) + 1


def apply_filters(image: Array, rows: Array, columns: Array, filters: Array | None = None) -> tuple[Array, Array]:
    """For these pixels of a BGR image, a score that is near 1 on the skyline, and the rows from each to the skyline.

    `filters` is buckets × 2 × features, and defaults to the trained ones.
    """
    features, buckets = describe_pixels(image, rows, columns)
    scores, offsets = np.einsum("nof,nf->on", (_load_filters() if filters is None else filters)[buckets], features)
    return scores, offsets


def describe_pixels(image: Array, rows: Array, columns: Array) -> tuple[Array, Array]:
    """The features of each pixel's patch, and the index of its filter."""
    side = 2 * PATCH_RADIUS + 1
    padded = cv2.copyMakeBorder(image, *[PATCH_RADIUS] * 4, cv2.BORDER_REPLICATE)
    # Channels × rows × columns × pixels: with the long axis last, NumPy is several times as fast.
    patches = np.moveaxis(sliding_window_view(padded, (side, side), (0, 1))[rows, columns], 0, -1)
    patches = np.ascontiguousarray(patches).astype(np.float32)
    # The sky may be brighter or darker than the ground, so the filters get the distance from the color above the pixel.
    differences = patches - patches[:, :2, PATCH_RADIUS - 1 : PATCH_RADIUS + 2].mean(axis=(1, 2), keepdims=True)
    distances = np.sqrt(np.einsum("cijn,cijn->ijn", differences, differences))
    contrasts = distances[PATCH_RADIUS : PATCH_RADIUS + 3, PATCH_RADIUS].max(axis=0) + 1
    channels = np.minimum(distances / contrasts, 1.5), np.log(distances + 1) / 4
    features = np.vstack([*(channel.reshape(side**2, -1) for channel in channels), np.ones_like(contrasts)])
    return features.T, _select_buckets(patches)


def _select_buckets(patches: Array) -> Array:
    """Quantize the orientation, the strength and the coherence of each patch's structure tensor."""
    gradient_x = (patches[:, 2:-2, 3:-1] - patches[:, 2:-2, 1:-3]) / 2
    gradient_y = (patches[:, 3:-1, 2:-2] - patches[:, 1:-3, 2:-2]) / 2
    xx, xy, yy = (product.mean(axis=(0, 1, 2)) for product in (gradient_x**2, gradient_x * gradient_y, gradient_y**2))
    anisotropy = np.hypot(xx - yy, 2 * xy)
    strength, weak_strength = (np.sqrt(np.maximum(xx + yy + sign * anisotropy, 0) / 2) for sign in (1, -1))
    coherence = (strength - weak_strength) / (strength + weak_strength + 1e-6)
    orientations = np.rint(np.arctan2(2 * xy, yy - xx) / (2 * np.pi) * ORIENTATION_COUNT).astype(int)
    indices = orientations, np.digitize(strength, STRENGTH_THRESHOLDS), np.digitize(coherence, COHERENCE_THRESHOLDS)
    return np.ravel_multi_index(indices, BUCKET_SHAPE, mode="wrap")


@cache
def _load_filters() -> Array:
    return np.load(FILTERS_PATH).astype(np.float32)
