"""Motion blur estimation against the map's templates, so that they can be blurred like the image."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from reloc_core.geometry.patch_alignment import subtract_mean
from reloc_core.poses import Array

BLUR_LENGTHS_PIXELS = (2.5, 4.0, 5.5, 7.5, 10.0, 13.0)  # at the pyramid level of the estimation
BLUR_ANGLES_RADIANS = tuple(np.arange(12) * np.pi / 12)
MAX_BLUR_RADIUS_PIXELS = 7


@lru_cache(maxsize=512)
def make_blur_kernel(length: float, angle: float) -> Array:
    """The kernel of a linear motion blur. It is symmetric, so it does not shift the image."""
    radius = int(np.ceil(length / 2))
    offsets = np.linspace(-length / 2, length / 2, 41)[:, None]
    x, y = (
        np.maximum(0, 1 - np.abs(offsets * component - np.arange(-radius, radius + 1)))
        for component in (np.cos(angle), np.sin(angle))
    )
    return (y.T @ x / len(offsets)).astype(np.float32)


@dataclass(frozen=True)
class MotionBlur:
    length: float  # pixels of the full image
    angle: float

    def compute_radius(self, level: int) -> int:
        return int(np.ceil(self.length / 2 ** (level + 1)))

    def blur_patches(self, patches: Array, level: int) -> Array:
        """The blurred patches, cropped by `compute_radius(level)` pixels on each side."""
        radius = self.compute_radius(level)
        if not radius:
            return patches
        stacked = cv2.filter2D(
            patches.reshape(-1, patches.shape[2]), -1, make_blur_kernel(self.length / 2**level, self.angle)
        )
        return stacked.reshape(patches.shape)[:, radius:-radius, radius:-radius]


NO_BLUR = MotionBlur(0.0, 0.0)


def estimate_blur(templates: Array, patches: Array, level: int) -> MotionBlur:
    """The blur that maximizes the NCC of `templates`, which have a border of MAX_BLUR_RADIUS_PIXELS, with `patches`."""
    patches = normalize_patches(patches)

    def compute_ncc_score(blur: MotionBlur) -> float:
        margin = MAX_BLUR_RADIUS_PIXELS - blur.compute_radius(level)
        blurred = blur.blur_patches(templates[:, margin : -margin or None, margin : -margin or None], level)
        return float(np.sum(normalize_patches(blurred) * patches))

    angle = max(
        BLUR_ANGLES_RADIANS, key=lambda angle: compute_ncc_score(MotionBlur(BLUR_LENGTHS_PIXELS[2] * 2**level, angle))
    )
    return max(
        [NO_BLUR, *(MotionBlur(length * 2**level, angle) for length in BLUR_LENGTHS_PIXELS)], key=compute_ncc_score
    )


def normalize_patches(patches: Array) -> Array:
    """Flatten each patch to a row with zero mean and approximately unit norm."""
    rows = subtract_mean(patches.reshape(len(patches), -1))
    return rows / np.sqrt(np.einsum("ni,ni->n", rows, rows) + 1)[:, None]
