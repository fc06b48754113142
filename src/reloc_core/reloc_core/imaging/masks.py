"""Masks of the usable part of a query image. A mask spans the whole image, at any resolution."""

import cv2
import numpy as np

from reloc_core.errors import RelocError
from reloc_core.poses import Array

MASK_GRID_SIZE = (64, 48)  # columns and rows


def reduce_mask(mask: Array) -> Array:
    """A boolean grid that is True where all of `mask` is usable: at least half of its maximum, such as white."""
    if not isinstance(mask, np.ndarray) or mask.ndim not in (2, 3) or not mask.size or mask.dtype.kind not in "buif":
        raise RelocError("mask must be a NumPy image that is white, or True, where the image may be used")
    mask = mask[..., 0] if mask.ndim == 3 else mask
    usable_mask = (mask if mask.dtype == bool else mask > mask.max() / 2).astype(np.uint8) * np.uint8(255)
    return cv2.resize(usable_mask, MASK_GRID_SIZE, interpolation=cv2.INTER_AREA) == 255


def fill_masked_pixels(image: Array, grid: Array) -> Array:
    """A copy that has the usable pixels' mean color outside `grid`, so that no feature is detected there."""
    usable_mask = cv2.resize(grid.astype(np.uint8), image.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    filled = cv2.rectangle(np.empty_like(image), (0, 0), image.shape[1::-1], cv2.mean(image, usable_mask), cv2.FILLED)
    return cv2.copyTo(image, usable_mask, filled)


def erode_grid(grid: Array) -> Array:
    """The cells of `grid` in which a landmark's patch is mostly usable."""
    return cv2.erode(grid.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
