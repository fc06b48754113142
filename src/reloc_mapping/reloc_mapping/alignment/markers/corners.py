"""Sub-pixel corners of a marker, by fitting its whole blurred pattern to the image.

Blur, gamma and ink spread move every edge toward black or white, so corners from the outline alone bias the size. The
pattern has edges of both signs, which separate that shift from the size.
"""

import cv2
import numpy as np
from scipy.optimize import least_squares
from scipy.special import ndtr

from reloc_core.poses import Array

MARGIN_CELLS = 0.4  # of the white border around the marker that is fitted too
MAX_PATCH_SIDE_PIXELS = 80  # a larger marker is downscaled
INITIAL_BLUR_PIXELS = 0.8
MIN_INITIAL_CORRELATION, MIN_CORRELATION = 0.6, 0.96  # between the pattern and the image
MAX_EVALUATION_COUNT = 15


def refine_corners(image: Array, corners: Array, black_mask: Array) -> Array | None:
    """Return the 4 × 2 corners, or None if `image` does not show the cells of `black_mask` near `corners`."""
    cell_count = len(black_mask)
    patch, scale, origin = _extract_patch(image, corners)
    corners = (corners - origin + 0.5) * scale - 0.5
    pixels = np.indices(patch.shape)[::-1].reshape(2, -1).T.astype(float)
    inside_mask = np.abs(_convert_to_square(pixels, corners) - 0.5).max(axis=1) < 0.5 + MARGIN_CELLS / cell_count
    pixels, intensities = pixels[inside_mask], patch.ravel()[inside_mask].astype(float)
    edges, light_basis = np.linspace(0, 1, cell_count + 1), np.c_[np.ones(len(pixels)), pixels / patch.shape[::-1]]

    def compute_residuals(parameters: Array) -> Array:
        """`parameters` are the corners' offsets, then the log of the blur along each of the marker's axes."""
        points = _convert_to_square(pixels, corners + parameters[:8].reshape(4, 2))
        blur = initial_blur * np.exp(parameters[8:].clip(-3, 3))
        x_weights, y_weights = np.diff(ndtr((edges - points.T[..., None]) / blur[:, None, None]))
        coverage = np.sum((y_weights @ black_mask) * x_weights, axis=1)
        # White and black each vary linearly, for uneven light and glare. The last term is the shift of the edges.
        basis = np.c_[light_basis, light_basis * coverage[:, None], coverage * (1 - coverage)]
        return basis @ np.linalg.lstsq(basis.T @ basis, basis.T @ intensities)[0] - intensities

    def compute_correlation(residuals: Array) -> float:
        return float(np.sqrt(max(1 - np.mean(residuals**2) / (pattern_variance + 1e-9), 0)))

    pattern_variance = np.var(intensities - light_basis @ np.linalg.lstsq(light_basis, intensities)[0])
    initial_blur = INITIAL_BLUR_PIXELS / np.linalg.norm(corners[[1, 3]] - corners[0], axis=1)
    if compute_correlation(compute_residuals(np.zeros(10))) < MIN_INITIAL_CORRELATION:
        return None
    fit = least_squares(compute_residuals, np.zeros(10), ftol=1e-4, max_nfev=MAX_EVALUATION_COUNT)
    if compute_correlation(fit.fun) < MIN_CORRELATION:
        return None
    return (corners + fit.x[:8].reshape(4, 2) + 0.5) / scale - 0.5 + origin


def _extract_patch(image: Array, corners: Array) -> tuple[Array, Array, Array]:
    """The region around `corners`, its scale in x and y, and its first pixel in `image`."""
    extent = np.ptp(corners, axis=0)
    start = (corners.min(0) - 0.15 * extent).clip(min=0).astype(int)
    end = np.ceil(corners.max(0) + 0.15 * extent).astype(int) + 1
    patch = image[start[1] : end[1], start[0] : end[0]]
    size = np.minimum(patch.shape[::-1], MAX_PATCH_SIDE_PIXELS)
    return cv2.resize(patch, size.tolist(), interpolation=cv2.INTER_AREA), size / patch.shape[::-1], start


def _convert_to_square(pixels: Array, corners: Array) -> Array:
    """Apply the homography from `corners` to the unit square. OpenCV's takes float32, too coarse to differentiate."""
    points = np.c_[corners, np.ones(4)].T
    weights = np.linalg.solve(points[:, [1, 3, 0]], points[:, 2])
    x, y, z = np.linalg.solve(points[:, [1, 3, 0]] * weights, np.c_[pixels, np.ones(len(pixels))].T)
    return np.c_[x, y] / (x + y - z)[:, None]
