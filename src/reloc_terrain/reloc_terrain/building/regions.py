"""Connected regions of a resampled grid: voids to fill, and water."""

import cv2
import numpy as np
from rasterio.fill import fillnodata

from reloc_core.poses import Array

MAX_FILLED_VOID_CELL_COUNT, FILL_RADIUS_CELLS = 256, 16
MIN_WATER_SQUARE_METERS, MIN_WATER_CELL_COUNT = 50_000, 9
SHORE_KERNEL = np.ones((7, 7), np.uint8)
WATER_LEVEL_TOLERANCE_METERS = 0.25
MAX_DROP_RATIO = 0.33  # of the ground's drop along a shore to its rise. A resampled source undershoots there


def fill_small_voids(heights: Array) -> int:
    """Interpolate the small voids that known heights surround, in place. Return the number of filled cells."""
    void_mask = np.isnan(heights)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(np.pad(void_mask, 1, constant_values=True).view("u1"))
    is_small = statistics[:, cv2.CC_STAT_AREA] <= MAX_FILLED_VOID_CELL_COUNT
    is_small[[0, labels[0, 0]]] = False  # the known cells, and the voids that reach the edge
    if (fill_mask := is_small[labels[1:-1, 1:-1]]).any():
        heights[fill_mask] = fillnodata(heights.copy(), ~void_mask, FILL_RADIUS_CELLS)[fill_mask]
    return int(fill_mask.sum())


def find_water(heights: Array, flat_mask: Array, cell_size: float) -> Array:
    """The large flat regions that lie below their shores. A plain in whole meters has flat terraces, which do not."""
    label_count, labels, statistics, _ = cv2.connectedComponentsWithStats(flat_mask.view(np.uint8))
    flat_labels, flat_heights = labels[flat_mask], heights[flat_mask]
    min_heights = cv2.erode(np.nan_to_num(heights, nan=np.inf), SHORE_KERNEL)[flat_mask]
    max_heights = cv2.dilate(np.nan_to_num(heights, nan=-np.inf), SHORE_KERNEL)[flat_mask]
    drops, rises = (
        np.bincount(flat_labels, (differences - WATER_LEVEL_TOLERANCE_METERS).clip(0), label_count)
        for differences in (flat_heights - min_heights, max_heights - flat_heights)
    )
    min_cell_count = max(MIN_WATER_SQUARE_METERS / cell_size**2, MIN_WATER_CELL_COUNT)
    is_water = (statistics[:, cv2.CC_STAT_AREA] >= min_cell_count) & (drops <= MAX_DROP_RATIO * rises)
    is_water[0] = False
    # A cell is flat only if its whole kernel is, which leaves out the water next to the shore.
    return cv2.dilate(is_water[labels].view(np.uint8), None).view(bool) & np.isfinite(heights)
