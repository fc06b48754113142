"""A photo's skyline as rays, and what is known of the camera's position."""

import math
from dataclasses import dataclass, replace

import numpy as np

from reloc_core import Camera
from reloc_core.map.terrain_layers import Terrain
from reloc_core.poses import Array
from reloc_terrain.rendering.surface import EYE_HEIGHT_METERS, sample_heights
from reloc_terrain.skyline.detection import Skyline

BIN_COUNT = 256  # across the image's width
MIN_SAMPLE_CONFIDENCE = 0.1  # Matching tolerates a false stretch, so it uses doubtful columns too.
MAX_BIN_SPREAD = 3.0  # bin widths: a bin with a larger vertical extent holds a jump, such as a tree's side
MIN_AIRBORNE_HEIGHT_METERS = 120.0  # Below it, the errors of GPS and of the vertical datum explain a prior's height.


@dataclass(frozen=True)
class SkylineSamples:
    """The mean skyline point of each usable bin of image columns, from left to right."""

    bin_indices: Array
    pixels: Array
    rays: Array  # in the optical frame, at depth 1
    bin_angle: float  # radians, at the image's center
    stride: int = 1  # of these bins, in those of the full resolution

    @classmethod
    def from_skyline(cls, skyline: Skyline, camera: Camera) -> SkylineSamples:
        pixels, rows = skyline.pixels, skyline.pixels[:, 1]
        bin_width = camera.width / min(BIN_COUNT, len(pixels))
        indices = ((pixels[:, 0] + 0.5) / bin_width).astype(int)
        bin_indices, starts, counts = np.unique(indices, return_index=True, return_counts=True)
        spreads = np.maximum.reduceat(rows, starts) - np.minimum.reduceat(rows, starts)
        confidences = np.add.reduceat(skyline.confidences, starts) / counts
        valid_mask = (confidences >= MIN_SAMPLE_CONFIDENCE) & (spreads < MAX_BIN_SPREAD * bin_width)
        pixels = (np.add.reduceat(pixels, starts) / counts[:, None])[valid_mask]
        return cls(bin_indices[valid_mask], pixels, camera.unproject_pixels(pixels), bin_width / camera.fx)

    def __len__(self) -> int:
        return len(self.rays)

    def scale_rays(self, log_focal_ratio: float) -> Array:
        """The rays of a camera whose focal length is exp(`log_focal_ratio`) times as long."""
        scale = math.exp(-log_focal_ratio)
        return self.rays * (scale, scale, 1)

    def select_samples(self, selection: Array) -> SkylineSamples:
        return replace(
            self, bin_indices=self.bin_indices[selection], pixels=self.pixels[selection], rays=self.rays[selection]
        )

    def subsample_bins(self, stride: int) -> SkylineSamples:
        """The first sample of every `stride` bins."""
        bin_indices, indices = np.unique(self.bin_indices // stride, return_index=True)
        samples = self.select_samples(indices)
        return replace(samples, bin_indices=bin_indices, bin_angle=self.bin_angle * stride, stride=stride)


@dataclass(frozen=True)
class CameraPrior:
    """In the grid frame. With an infinite `radius` the camera may be anywhere."""

    focal_sigma: float  # relative
    is_calibrated: bool = True  # whether the distortion and the principal point are known
    center: tuple[float, float] = (0.0, 0.0)
    radius: float = math.inf
    altitude: float | None = None  # of an airborne camera; None on the ground

    def restrict_position(self, terrain: Terrain, position: Array, radius: float) -> CameraPrior:
        x, y, altitude = position.tolist()
        is_on_ground = altitude - sample_heights(terrain, x, y) < MIN_AIRBORNE_HEIGHT_METERS
        return replace(self, center=(x, y), radius=radius, altitude=None if is_on_ground else altitude)

    def compute_distance(self, position: Array) -> float:
        return math.dist(position[:2], self.center)

    def compute_altitudes(self, terrain: Terrain, points: Array) -> Array:
        """The expected altitude of a camera at each x and y; NaN on unknown ground."""
        if self.altitude is not None:
            return np.full(len(points), self.altitude)
        return sample_heights(terrain, points[:, 0], points[:, 1]) + EYE_HEIGHT_METERS
