"""Learning which parts of an image move with the camera, such as the robot's own body or burnt-in text."""

import cv2
import numpy as np

from reloc_core.imaging.images import convert_to_gray
from reloc_core.imaging.masks import MASK_GRID_SIZE
from reloc_core.imaging.motion_blur import normalize_patches
from reloc_core.poses import Array, compute_pose_error

COLUMN_COUNT, ROW_COUNT, CELL_PIXELS = 16, 12, 8
MIN_STATIC_NCC = 0.9
MIN_ROTATION_DEGREES = 3.0  # between reference images: a rotation moves the scene's image at any depth
MIN_STATIC_COUNT = 3  # consecutive reference images


class StaticOccluders:
    """An occluder is a grid cell that has no inlier, and whose texture stays the same while the camera turns."""

    def __init__(self) -> None:
        self._static_counts = np.zeros(ROW_COUNT * COLUMN_COUNT, int)
        self._reference_cells = np.zeros((ROW_COUNT * COLUMN_COUNT, CELL_PIXELS**2), np.float32)
        self._reference_pose: Array | None = None

    def compute_mask(self, image: Array) -> Array | None:
        """The usable part of `image` at MASK_GRID_SIZE, or None for all. An occluder that has gone is usable."""
        if not (occluded_mask := self._static_counts >= MIN_STATIC_COUNT).any():
            return None
        occluded_mask &= self._find_static_cells(extract_cells(image))
        grid = occluded_mask.reshape(ROW_COUNT, COLUMN_COUNT).astype(np.uint8)
        return cv2.resize(grid, MASK_GRID_SIZE, interpolation=cv2.INTER_NEAREST) == 0 if grid.any() else None

    def update(self, image: Array, pose: Array, inlier_pixels: Array) -> None:
        if (
            self._reference_pose is not None
            and compute_pose_error(pose, self._reference_pose)[1] < MIN_ROTATION_DEGREES
        ):
            return
        cells, (height, width) = extract_cells(image), image.shape[:2]
        x, y = inlier_pixels.T
        inlier_counts = np.histogram2d(y, x, (ROW_COUNT, COLUMN_COUNT), ((0, height), (0, width)))[0].ravel()
        self._static_counts = (self._static_counts + 1) * (self._find_static_cells(cells) & (inlier_counts == 0))
        self._reference_cells, self._reference_pose = cells, pose

    def _find_static_cells(self, cells: Array) -> Array:
        return np.einsum("ni,ni->n", cells, self._reference_cells) > MIN_STATIC_NCC


def extract_cells(image: Array) -> Array:
    """Each grid cell as a normalized row, so that a change of exposure does not matter."""
    size = COLUMN_COUNT * CELL_PIXELS, ROW_COUNT * CELL_PIXELS
    samples = cv2.resize(image, (3 * size[0], 3 * size[1]))  # so that the time does not grow with the image
    thumbnail = cv2.resize(convert_to_gray(samples), size, interpolation=cv2.INTER_AREA).astype(np.float32)
    cells = thumbnail.reshape(ROW_COUNT, CELL_PIXELS, COLUMN_COUNT, CELL_PIXELS).swapaxes(1, 2)
    return normalize_patches(cells.reshape(ROW_COUNT * COLUMN_COUNT, -1))
