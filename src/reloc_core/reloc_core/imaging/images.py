"""Image reading, conversion, and resampling into another camera. Color is BGR, as in OpenCV."""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.geometry.orientation import orient_pixels
from reloc_core.io.image_file import read_pixels
from reloc_core.poses import Array

MAX_SATURATED_RATIO = 0.25  # of the pixels; a larger ratio at the maximum is white scene content
MAX_WHITE_RATIO = 2.0  # of the white level to the 98th percentile


def read_image(path: Path, orientation: int | None = None) -> Array:
    """The image as 8-bit BGR. The orientation defaults to the file's own."""
    pixels, orientation_tag = read_pixels(path)
    return orient_pixels(convert_to_bgr(pixels), orientation or orientation_tag)


def convert_to_bgr(pixels: Array) -> Array:
    image = convert_to_uint8(pixels)
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image


def convert_to_uint8(image: Array) -> Array:
    """8-bit gray (height × width) or BGR, from any bit depth, with or without alpha."""
    if not isinstance(image, np.ndarray):
        raise RelocError(
            f"a {type(image).__name__} is not an image; give a NumPy array, and check that the file was read"
        )
    if image.ndim not in (2, 3) or not image.size or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise RelocError(
            f"an array of shape {image.shape} is not an image; give height × width, with 1, 3 or 4 channels"
        )
    if image.ndim == 3 and image.shape[2] != 3:
        image = image[..., :3] if image.shape[2] == 4 else image[..., 0]
    if image.dtype != np.uint8:
        if image.dtype.kind not in "buif":
            raise RelocError(f"an array of type {image.dtype} is not an image; give integers or floats")
        with np.errstate(over="ignore", invalid="ignore"):
            image = np.nan_to_num(image.astype(np.float32), copy=False, posinf=0, neginf=0).clip(0)
        white_level = estimate_white_level(image)
        image = cv2.convertScaleAbs(np.minimum(image, white_level), alpha=255 / white_level)
    return np.ascontiguousarray(image)


def estimate_white_level(image: Array) -> float:
    """The largest value that is not an outlier. Sensors store 10 or 12 bits in 16, so the dtype does not give it."""
    stride = max(1, min(image.shape[:2]) // 64)
    maximum, sample = float(image.max()), image[::stride, ::stride]
    is_saturated = sample == maximum
    unsaturated = sample[(sample > 0) & ~(is_saturated & (is_saturated.mean() < MAX_SATURATED_RATIO))]
    limit = MAX_WHITE_RATIO * float(np.quantile(unsaturated, 0.98)) if unsaturated.size else maximum
    return max(maximum if maximum <= limit else float(image.max(where=image <= limit, initial=0)), 1e-9)


def convert_to_gray(image: Array) -> Array:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def shrink_image(image: Array, size: tuple[int, int]) -> Array:
    """Average up to 64 samples for each pixel of `size`, so that the time does not grow with `image`."""
    for factor in (4, 2, 1):
        if factor * size[0] < image.shape[1]:
            image = cv2.resize(image, (factor * size[0], factor * size[1]))
    return image


@lru_cache(maxsize=16)
def compute_remap_table(source: Camera, target: Camera) -> Array:
    """For each pixel of `target`, the pixel of `source` on the same ray; -1e4 where that is outside its image."""
    rays = target.unproject_pixels(target.make_pixel_grid())
    return np.where(source.is_in_frustum(rays, margin=-0.5)[..., None], source.project_points(rays), -1e4).astype(
        np.float32
    )


def reproject_image(image: Array, source: Camera, target: Camera, interpolation: int = cv2.INTER_LINEAR) -> Array:
    """Resample `image` from `source` into `target` at the same pose. Pixels outside `source` are black."""
    return image if source == target else cv2.remap(image, compute_remap_table(source, target), None, interpolation)
