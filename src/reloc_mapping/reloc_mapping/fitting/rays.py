"""Triangulating a point from the rays of posed cameras, some of which may be wrong."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from reloc_core.poses import Array, normalize_vectors

MAX_SAMPLE_RAY_COUNT = 16  # the robust search tries every pair of at most this many rays
MIN_PARALLAX_DEGREES = 2.0


@dataclass(frozen=True)
class Rays:
    origins: Array  # n × 3
    directions: Array  # n × 3, of unit length
    focal_lengths: Array  # n: they convert angles to pixels

    def __getitem__(self, indices: Array | list[int]) -> Rays:
        return Rays(self.origins[indices], self.directions[indices], self.focal_lengths[indices])

    def __len__(self) -> int:
        return len(self.origins)

    def has_parallax(self) -> bool:
        """Whether the directions differ enough for a depth."""
        return bool(np.linalg.norm(np.ptp(self.directions, axis=0)) > np.radians(MIN_PARALLAX_DEGREES))

    def compute_residuals(self, point: Array) -> Array:
        """The n × 3 differences of direction, in pixels. They are large if `point` is behind the camera."""
        return (normalize_vectors(point - self.origins) - self.directions) * self.focal_lengths[:, None]

    def compute_errors(self, point: Array) -> Array:
        return np.linalg.norm(self.compute_residuals(point), axis=1)

    def compute_sigma(self, point: Array) -> float:
        """The standard deviation of the triangulated `point` in its least certain direction, for 1 px of noise."""
        information = self._compute_information(point).sum(axis=0)
        return float(max(np.linalg.eigvalsh(information)[0], 1e-30) ** -0.5)

    def triangulate_point(self) -> Array:
        """Minimize the angular errors, by iteratively reweighted least squares."""
        point = center = self.origins.mean(0)
        for _ in range(3):
            information = self._compute_information(point)
            point = (
                center + np.linalg.lstsq(information.sum(0), np.matvec(information, self.origins - center).sum(0))[0]
            )
        return point

    def select_inliers(self, max_error_pixels: float) -> Array:
        """The mask of the largest set of rays that meet within `max_error_pixels`. It needs at least two rays."""
        indices = np.unique(np.linspace(0, len(self) - 1, MAX_SAMPLE_RAY_COUNT).round().astype(int)).tolist()
        subsets = [list(range(len(self))), *map(list, combinations(indices, 2))]
        errors = min(
            (self.compute_errors(self[subset].triangulate_point()) for subset in subsets),
            key=lambda errors: np.sum(errors.clip(max=max_error_pixels) ** 2),
        )
        return errors < max_error_pixels

    def _compute_information(self, point: Array) -> Array:
        """The 3×3 inverse covariance that each ray gives a point near `point`."""
        distances = np.linalg.norm(point - self.origins, axis=1)
        weights = (self.focal_lengths / (distances + 1e-6 * distances.mean() + 1e-12)) ** 2
        return (np.eye(3) - self.directions[:, :, None] * self.directions[:, None]) * weights[:, None, None]
