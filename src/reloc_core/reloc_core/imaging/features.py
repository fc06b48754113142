"""SIFT features: extraction, matching with the ratio test, and VLAD global descriptors."""

from dataclasses import dataclass

import cv2
import numpy as np

from reloc_core.imaging.images import convert_to_gray
from reloc_core.poses import Array

CONTRAST_THRESHOLD = 0.015
TARGET_MEAN_INTENSITY, MAX_GAIN = 110, 8.0  # the contrast threshold is absolute, so the exposure is normalized


@dataclass(frozen=True)
class SiftFeatures:
    """SIFT features, strongest first."""

    pixels: Array  # in the full-size image
    descriptors: Array  # uint8
    pixel_size: float  # of the downscaled detection image, in full-size pixels

    @classmethod
    def from_image(cls, image: Array, max_side: float, max_count: int, normalize_exposure: bool = True) -> SiftFeatures:
        """Detect about `max_count` features at most, in `image` downscaled to `max_side` pixels."""
        size = np.array(image.shape[1::-1])
        scaled_size = np.rint(size * min(1, max_side / size.max())).astype(int).clip(1)
        gray = cv2.resize(convert_to_gray(image), scaled_size.tolist(), interpolation=cv2.INTER_AREA)
        if normalize_exposure:
            gray = cv2.convertScaleAbs(gray, alpha=min(MAX_GAIN, TARGET_MEAN_INTENSITY / (float(gray.mean()) + 1)))
        sift, pixel_size = cv2.SIFT.create(max_count, contrastThreshold=CONTRAST_THRESHOLD), size / scaled_size
        keypoints, descriptors = sift.detectAndCompute(gray, None)
        if not keypoints:
            return cls(np.zeros((0, 2)), np.zeros((0, 128), np.uint8), float(pixel_size[0]))
        sort_keys = np.array([(point.angle, *point.pt, -point.response) for point in keypoints])
        order = np.lexsort(sort_keys.T)
        # OpenCV's SIFT reports positions a quarter of a pixel too far right and down.
        pixels = (sort_keys[order, 1:3] + 0.25) * pixel_size - 0.5
        return cls(pixels, descriptors[order].astype(np.uint8), float(pixel_size[0]))

    def compute_root_sift(self) -> Array:
        return np.sqrt(self.descriptors / np.maximum(self.descriptors.sum(1, keepdims=True), 1).astype(np.float32))


def compute_squared_distances(first: Array, second: Array) -> Array:
    """Between each row of `first` and each of `second`, in float32 and by a single matrix product."""
    first, second = first.astype(np.float32, copy=False), second.astype(np.float32, copy=False)
    first_norms, second_norms = (np.einsum("ij,ij->i", rows, rows)[:, None] for rows in (first, second))
    first_rows = np.hstack([-2 * first, first_norms, np.ones_like(first_norms)])
    return first_rows @ np.hstack([second, np.ones_like(second_norms), second_norms]).T


def match_descriptors(first: Array, second: Array, max_ratio: float, excluded_mask: Array | None = None) -> Array:
    """Index pairs of mutual nearest neighbors, at most `max_ratio` times as distant as the second nearest neighbor.

    `excluded_mask` is True for the pairs of rows that are not compared.
    """
    if not len(first) or len(second) < 2:
        return np.zeros((0, 2), int)
    distances = compute_squared_distances(first, second)
    if excluded_mask is not None:
        np.putmask(distances, excluded_mask, np.inf)
    rows, columns = np.arange(len(first)), distances.argmin(axis=1)
    nearest_distances = distances[rows, columns]
    valid_mask = np.isfinite(nearest_distances) & (nearest_distances <= distances.min(axis=0)[columns])
    distances[rows, columns] = np.inf
    valid_mask &= nearest_distances <= max_ratio**2 * distances.min(axis=1)
    return np.stack([rows, columns], axis=1)[valid_mask]


def compute_vlad(descriptors: Array, centroids: Array) -> Array:
    """The VLAD descriptor: for each centroid, the normalized sum of the residuals of its descriptors."""
    nearest_indices = compute_squared_distances(descriptors, centroids).argmin(axis=1)
    assignments = np.eye(len(centroids), dtype=np.float32)[nearest_indices].T
    residuals = assignments @ descriptors - assignments.sum(axis=1, keepdims=True) * centroids
    return (residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-6)).ravel()
