"""Cross-correlation of a skyline with many horizons, over all rotations.

Pitch and roll add a sinusoid of the azimuth to a skyline's elevations, which a band-pass filter removes. So only the
heading is searched, by FFT. Each band is normalized locally, so that a false summit in the model or in the photo
costs no more than its width.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from scipy import fft
from scipy.spatial.transform import Rotation

from reloc_core.poses import Array, normalize_vectors
from reloc_terrain.matching.observation import SkylineSamples
from reloc_terrain.rendering.horizon import convert_angles_to_rays, convert_rays_to_angles
from reloc_terrain.rendering.view import make_camera_pose

BAND_SIGMAS = (1.2, 4.5)  # in azimuth steps: each band is the difference to the previous blur
ENERGY_SIGMA_RATIO = 2.0  # of the window of a band's local energy to the band's sigma
AMPLITUDE_FLOOR_RATIO = 0.75  # to the median amplitude of the skyline's band; weaker relief is not amplified
HORIZON_ENERGY_WEIGHT = 0.6  # 1 would give the squared difference, and 0 the plain correlation
MIN_AZIMUTH_COUNT, REWEIGHTING_ITERATIONS = 8, 3


@dataclass(frozen=True)
class SkylineTemplate:
    """A skyline at heading 0, for one assumed focal length and roll, on the horizons' azimuths."""

    log_focal_ratio: float
    level_from_camera: Array
    rays: Array  # in the level frame
    amplitude_floors: Array  # of each band
    kernels: Array  # the conjugate spectra that multiply each of a horizon's bands, and then their energy

    def compute_rotation(self, horizon_elevations: Array, heading_index: int) -> Array:
        """The optical frame's rotation that lays the skyline on the horizon, at this index into its azimuths."""
        step = 2 * np.pi / len(horizon_elevations)
        azimuths = convert_rays_to_angles(self.rays)[0] + heading_index * step
        elevations = np.interp(
            azimuths, step * np.arange(len(horizon_elevations)), horizon_elevations, period=2 * np.pi
        )
        targets, weights = convert_angles_to_rays(azimuths, elevations), None
        for _ in range(REWEIGHTING_ITERATIONS):
            rotation = Rotation.align_vectors(targets, self.rays, weights)[0]
            squares = np.square(rotation.apply(self.rays) - targets).sum(axis=1)
            weights = 1 / (squares + np.median(squares) + 1e-12)
        return rotation.as_matrix() @ self.level_from_camera


def make_template(
    samples: SkylineSamples, azimuth_count: int, log_focal_ratio: float, roll_degrees: float, elevation_degrees: float
) -> SkylineTemplate | None:
    """`elevation_degrees` is assumed for the skyline's center. None if it covers too few azimuths."""
    camera_rays = normalize_vectors(samples.scale_rays(log_focal_ratio))
    rolled_rays = camera_rays @ make_camera_pose(np.zeros(3), 0, 0, roll_degrees)[:3, :3].T
    pitch = elevation_degrees - np.degrees(np.median(np.arctan2(rolled_rays[:, 2], rolled_rays[:, 1])))
    level_from_camera = make_camera_pose(np.zeros(3), 0, pitch, roll_degrees)[:3, :3]
    rays = camera_rays @ level_from_camera.T
    elevations = _resample_elevations(rays, azimuth_count, samples.bin_angle * np.exp(-log_focal_ratio))
    if len(valid_indices := np.flatnonzero(np.isfinite(elevations))) < MIN_AZIMUTH_COUNT:
        return None
    # Gaps are interpolated, and the trend is removed, so that the ends add no curvature.
    indices = np.arange(azimuth_count)
    elevations -= np.polynomial.Polynomial.fit(valid_indices, elevations[valid_indices], 1)(indices)
    bands = split_bands(np.interp(indices, valid_indices, elevations[valid_indices])[None].astype(np.float32))
    floors = AMPLITUDE_FLOOR_RATIO * np.median(np.abs(bands)[:, 0, valid_indices], axis=1) + 1e-7
    signals = [2 * band[0] for band in normalize_bands(bands, floors)] + [
        np.full(azimuth_count, -HORIZON_ENERGY_WEIGHT)
    ]
    signals = fft.ifftshift(np.isfinite(elevations) * signals, axes=1) / np.sqrt(len(valid_indices))
    return SkylineTemplate(
        log_focal_ratio, level_from_camera, rays, floors, np.conj(fft.rfft(signals)).astype(np.complex64)
    )


def correlate_horizons(horizon_elevations: Array, templates: Sequence[SkylineTemplate]) -> Array:
    """Scores as templates × horizons × headings. Those of different templates vary equally by chance."""
    floors = np.median([template.amplitude_floors for template in templates], axis=0)
    bands = normalize_bands(split_bands(horizon_elevations.astype(np.float32, copy=False)), floors)
    spectra = [fft.rfft(signal) for signal in (*bands, sum(band * band for band in bands))]
    products = [sum(map(np.multiply, spectra, template.kernels, strict=True)) for template in templates]
    return fft.irfft(products, horizon_elevations.shape[1])


def split_bands(elevations: Array) -> list[Array]:
    levels = [elevations, *(blur_rows(elevations, sigma) for sigma in BAND_SIGMAS)]
    return [finer - coarser for finer, coarser in pairwise(levels)]


def normalize_bands(bands: Sequence[Array], amplitude_floors: Array) -> list[Array]:
    return [
        band / np.sqrt(blur_rows(band * band, ENERGY_SIGMA_RATIO * sigma) + floor**2)
        for band, sigma, floor in zip(bands, BAND_SIGMAS, amplitude_floors.tolist())
    ]


def blur_rows(values: Array, sigma: float) -> Array:
    """A circular Gaussian filter."""
    radius = int(3 * sigma)
    padded = cv2.copyMakeBorder(values, 0, 0, radius, radius, cv2.BORDER_WRAP)
    return cv2.GaussianBlur(padded, (2 * radius + 1, 1), sigma)[:, radius:-radius]


def _resample_elevations(rays: Array, azimuth_count: int, sample_angle: float) -> Array:
    """At the horizons' azimuths, with heading 0 at the center index; NaN where no ray is near."""
    azimuths, elevations = convert_rays_to_angles(rays)
    order, step = np.argsort(azimuths), 2 * np.pi / azimuth_count
    azimuths, elevations = azimuths[order], elevations[order]
    grid = step * (np.arange(azimuth_count) - azimuth_count // 2)
    gaps = np.diff(azimuths, prepend=-np.inf, append=np.inf)[np.searchsorted(azimuths, grid)]
    return np.where(gaps < max(2 * step, 3 * sample_angle), np.interp(grid, azimuths, elevations), np.nan)
