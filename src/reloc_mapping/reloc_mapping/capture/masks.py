"""Removing the masked pixels of an image, so that their content is never stored in a map."""

import cv2
import numpy as np

from reloc_core.poses import Array

MARGIN_RATIO = 0.025  # of the image's longer side: the radius of a landmark's patch and of its plane fit


def resize_mask(valid_mask: Array, size: tuple[int, int]) -> Array:
    """Resize to `size`. An output pixel is valid only if all the input pixels that it covers are."""
    return cv2.resize(valid_mask.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0.999


def erode_mask(valid_mask: Array) -> Array:
    kernel_size = 2 * round(MARGIN_RATIO * max(valid_mask.shape)) + 1
    return cv2.erode(valid_mask.astype(np.uint8), np.ones((kernel_size, kernel_size), np.uint8)) > 0


def fill_masked_pixels(image: Array, valid_mask: Array) -> Array:
    """Inpaint the masked pixels smoothly from the valid ones, as a sharp edge would be detected as a feature."""
    weights = valid_mask.astype(np.float32)[..., None]
    filled = _interpolate_pixels(np.concatenate([image * weights, weights], axis=2))
    return np.where(valid_mask[..., None], image, np.rint(filled[..., :3]).astype(np.uint8))


def _interpolate_pixels(premultiplied: Array) -> Array:
    """`premultiplied` is colors times the weight in its last channel. Coarser levels fill in weights below 1."""
    height, width = premultiplied.shape[:2]
    if max(height, width) == 1:
        return premultiplied / max(float(premultiplied[0, 0, 3]), 1e-12)
    coarse = cv2.pyrUp(_interpolate_pixels(cv2.pyrDown(premultiplied)), dstsize=(width, height))
    return premultiplied + (1 - premultiplied[..., 3:]) * coarse
