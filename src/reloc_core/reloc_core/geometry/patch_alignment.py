"""Batched subpixel alignment of small templates to an image."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from reloc_core.poses import Array

PATCH_SIZE_PIXELS = 12  # side length, at any pyramid level
EFFECTIVE_PIXEL_COUNT = 12  # independent samples in a patch: errors of neighboring pixels are correlated
MAX_WHOLE_PIXEL_ITERATIONS = 2  # the first ones, with no interpolation, which takes several times as long
HESSIAN_DAMPING = 0.004 * np.eye(2, dtype=np.float32)
ADJUGATE_SIGNS = np.array([[1, -1], [-1, 1]], np.float32)


@lru_cache(maxsize=32)
def make_patch_grid(patch_size: int) -> Array:
    """1, x and y of a patch's pixels relative to its center, as 3 × patch_size²."""
    y, x = np.mgrid[:patch_size, :patch_size].reshape(2, -1) - (patch_size - 1) / 2
    return np.stack([np.ones_like(x), x, y]).astype(np.float32)


def sample_bilinear(image: Array, x: Array, y: Array) -> Array:
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def extract_patches(image: Array, pixels: Array) -> Array:
    """The patch centered on each of `pixels`, as a row of PATCH_SIZE_PIXELS² values."""
    return sample_bilinear(
        image, *(pixels.astype(np.float32).T[..., None] + make_patch_grid(PATCH_SIZE_PIXELS)[1:, None])
    ).astype(np.float32)


def crop_patches(image: Array, pixels: Array) -> tuple[Array, Array]:
    """As `extract_patches`, at the nearest centers that need no interpolation. Also return those centers."""
    size, (height, width) = PATCH_SIZE_PIXELS, image.shape
    padded = cv2.copyMakeBorder(image, size, size, size, size, cv2.BORDER_REPLICATE)
    corners = np.rint(pixels - (size - 1) / 2)
    x, y = (corners + size).clip(0, (width + size, height + size)).astype(int).T
    windows = np.ndarray((height + size + 1, width + size + 1, size, size), padded.dtype, padded, 0, padded.strides * 2)
    return windows[y, x].reshape(len(pixels), -1).astype(np.float32), corners + (size - 1) / 2


@dataclass(frozen=True)
class PatchAlignment:
    pixels: Array
    ncc_scores: Array  # normalized cross-correlation with the template
    covariance: Array  # n × 2 × 2 in pixels²: elongated along an edge, and large for a poor match
    contrast: Array  # the standard deviation of the image patch divided by the template's
    templates: Array  # n × PATCH_SIZE_PIXELS², without their border
    patches: Array  # of the image, in the last iteration


def align_patches(templates: Array, image: Array, pixels: Array, iteration_count: int) -> PatchAlignment:
    """Lucas-Kanade from `pixels`, invariant to patch brightness and contrast. Templates have a 1-pixel border."""
    patch_count = len(templates)
    basis = np.empty((patch_count, 3, PATCH_SIZE_PIXELS, PATCH_SIZE_PIXELS), np.float32)
    np.subtract(templates[:, 1:-1, 2:], templates[:, 1:-1, :-2], out=basis[:, 0])
    np.subtract(templates[:, 2:, 1:-1], templates[:, :-2, 1:-1], out=basis[:, 1])
    basis[:, 2] = templates[:, 1:-1, 1:-1]
    basis = subtract_mean(basis.reshape(patch_count, 3, -1))
    gram = np.vecdot(basis[:, :, None], basis[:, None])
    energy = gram[:, 2, 2] + 1
    gain_coupling = gram[:, :2, 2] / energy[:, None]  # the component of each gradient that a contrast change explains
    hessian = (gram[:, :2, :2] - gain_coupling[:, :, None] * gram[:, None, 2, :2]) / (4 * energy[:, None, None])
    inverse_hessian = invert_matrices(hessian + HESSIAN_DAMPING)

    for iteration in range(iteration_count):
        if iteration < min(MAX_WHOLE_PIXEL_ITERATIONS, iteration_count - 1):
            patches, pixels = crop_patches(image, pixels)
        else:
            patches = extract_patches(image, pixels)
        products = np.matvec(basis, patches)
        patch_energy = np.vecdot(patches, patches) - sum_rows(patches) ** 2 / PATCH_SIZE_PIXELS**2
        scale = np.sqrt((np.abs(patch_energy) + 1) * energy)  # Rounding can make a constant patch's negative.
        gradient = (products[:, :2] - gain_coupling * products[:, 2:]) / (
            2 * np.maximum(products[:, 2], 0.6 * scale)[:, None]
        )
        pixels = pixels - np.einsum("nij,nj->ni", inverse_hessian, gradient).clip(-1.5, 1.5)
    ncc_scores = products[:, 2] / scale
    noise_variance = (1.01 / ncc_scores.clip(0.05, 1) ** 2 - 1) / EFFECTIVE_PIXEL_COUNT
    covariance, templates = inverse_hessian * noise_variance[:, None, None], templates[:, 1:-1, 1:-1]
    return PatchAlignment(pixels, ncc_scores, covariance, scale / energy, templates.reshape(patch_count, -1), patches)


def sum_rows(rows: Array) -> Array:
    """By one BLAS call, which is faster than a reduction."""
    return (rows.reshape(-1, rows.shape[-1]) @ np.ones(rows.shape[-1], np.float32)).reshape(rows.shape[:-1])


def subtract_mean(rows: Array) -> Array:
    return rows - sum_rows(rows)[..., None] / rows.shape[-1]


def compute_determinants(matrices: Array) -> Array:
    return matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] * matrices[:, 1, 0]


def invert_matrices(matrices: Array) -> Array:
    """Invert n × 2 × 2 matrices in closed form, which is several times faster than LAPACK."""
    adjugate = matrices[:, ::-1, ::-1].mT * ADJUGATE_SIGNS
    return adjugate / compute_determinants(matrices)[:, None, None]


def compute_whitening(covariance: Array) -> Array:
    """The inverse square roots of n × 2 × 2 covariances."""
    sqrt_determinant = np.sqrt(compute_determinants(covariance))[:, None, None]
    trace = (covariance[:, 0, 0] + covariance[:, 1, 1])[:, None, None]
    return invert_matrices((covariance + sqrt_determinant * np.eye(2)) / np.sqrt(trace + 2 * sqrt_determinant))
