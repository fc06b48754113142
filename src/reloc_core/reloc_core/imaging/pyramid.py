"""An image pyramid whose levels are computed lazily."""

from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial

import cv2
import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.imaging.features import SiftFeatures
from reloc_core.imaging.images import convert_to_gray
from reloc_core.poses import Array

# A larger level is halved with no filter: that would take longer than locating, and its finest detail is not used.
MAX_FILTERED_PIXEL_COUNT = 4_000_000


@lru_cache(maxsize=256)
def compute_level_camera(camera: Camera, level: int) -> Camera:
    """The camera of a pyramid level, whose pixel i is centered on pixel 2i of the next finer level."""
    stride = 2**level
    width, height = -(-camera.width // stride), -(-camera.height // stride)
    return replace(
        camera,
        width=width,
        height=height,
        fx=camera.fx / stride,
        fy=camera.fy / stride,
        cx=camera.cx / stride,
        cy=camera.cy / stride,
    )


class Pyramid:
    def __init__(self, image: Array, camera: Camera, mask: Array | None = None) -> None:
        """`mask` is a boolean grid over the image: True where a landmark may be used."""
        self.camera, self.mask = camera, mask
        self.features: dict[Hashable, SiftFeatures] = {}  # by their settings, so that each are extracted once
        self._levels = {0: image}
        self._source: Pyramid | None = None  # from whose image this one's largest levels are converted
        self._convert: Callable[[Array], Array] = convert_to_gray

    def __getitem__(self, level: int) -> Array:
        if level not in self._levels:
            self._levels[level] = self._compute_level(level)
        return self._levels[level]

    def count_pixels(self, level: int = 0) -> int:
        return self.camera.width * self.camera.height >> 2 * level

    def to_gray(self) -> Pyramid:
        return self._derive_pyramid(convert_to_gray)

    def flip_horizontally(self) -> Pyramid:
        pyramid = self._derive_pyramid(partial(cv2.flip, flipCode=1))
        pyramid.mask, pyramid.features = None if self.mask is None else self.mask[:, ::-1], {}
        return pyramid

    def replace_camera(self, camera: Camera) -> Pyramid:
        """A pyramid that shares this one's levels."""
        pyramid = copy(self)
        pyramid.camera = camera
        return pyramid

    def select_level(self, focal_length: float) -> int:
        """The coarsest level whose focal length is at least `focal_length`, or else level 0."""
        return max(0, int(self.camera.focal_length / focal_length).bit_length() - 1)

    def select_image(self, pixel_count: float) -> tuple[Array, int]:
        """The coarsest level that has at least four times `pixel_count` pixels, or else level 0, and its stride."""
        level = max(0, (int(self.count_pixels() / pixel_count / 4).bit_length() - 1) // 2)
        return self[level], 2**level

    def _derive_pyramid(self, convert: Callable[[Array], Array]) -> Pyramid:
        pyramid = copy(self)
        pyramid._levels, pyramid._source, pyramid._convert = {}, self, convert
        return pyramid

    def _compute_level(self, level: int) -> Array:
        if level > 0 and self.count_pixels(level - 1) <= MAX_FILTERED_PIXEL_COUNT:
            return cv2.pyrDown(self[level - 1])
        stride = 2**level  # OpenCV reads a view of every stride-th row with no copy.
        rows = self._convert(self._source[0][::stride]) if self._source else self[0][::stride]
        return np.ascontiguousarray(rows[:, ::stride])
