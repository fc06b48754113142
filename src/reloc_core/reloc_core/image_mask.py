"""A mask file that applies to all images of one camera."""

import math
from pathlib import Path

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.orientation import get_companion_orientation, orient_pixels, orient_size
from reloc_core.imaging.masks import reduce_mask
from reloc_core.io.image_file import read_pixels
from reloc_core.poses import Array

ASPECT_RATIO_TOLERANCE = 0.02  # relative, between a mask and its image


class MaskError(RelocError):
    """A mask has another aspect ratio than its image."""


class ImageMask:
    def __init__(self, path: Path) -> None:
        self.path, self._pixels = path, read_mask_pixels(path).astype(np.uint8)
        self._grids = {1: reduce_mask(self._pixels)}  # by orientation
        if not self._grids[1].any():
            raise RelocError(f"{path}: masks the whole image; make the mask white where the image may be used")

    def get_grid(self, image_size: tuple[int, int], image_orientation: int = 1) -> Array:
        """The `mask` argument of `Localizer.locate`, for an image of `image_size` after `image_orientation`."""
        size = self._pixels.shape[1::-1]
        orientation = get_companion_orientation(size, image_size, image_orientation)
        width, height = orient_size(size, orientation)
        if not math.isclose(width * image_size[1], height * image_size[0], rel_tol=ASPECT_RATIO_TOLERANCE):
            raise MaskError(
                f"{self.path}: the mask is {width}×{height}, and the image is {image_size[0]}×{image_size[1]}; "
                "give a mask with the image's aspect ratio"
            )
        if orientation not in self._grids:
            self._grids[orientation] = reduce_mask(orient_pixels(self._pixels, orientation))
        return self._grids[orientation]


def read_mask_pixels(path: Path) -> Array:
    """True where the stored pixels are brighter than half of their maximum. Alpha is ignored."""
    values = np.atleast_3d(read_pixels(path)[0])[..., :3].max(axis=2)
    return values > values.max() / 2
