"""Generalized least squares of the position, the rotation and the focal length, on the skyline's elevations.

The residuals are correlated: an error of the elevation model moves a whole summit, and more so a near one.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.distance import cdist

from reloc_core.map.terrain_layers import Terrain
from reloc_core.poses import Array, apply_pose_delta
from reloc_terrain.matching.observation import CameraPrior, SkylineSamples
from reloc_terrain.rendering.horizon import convert_rays_to_angles, render_horizon
from reloc_terrain.rendering.surface import get_foreground_distance

DETECTION_SIGMA_BINS = 0.08
# The errors of the model's heights, as fractions of the variance with correlation lengths in cells.
HEIGHT_ERROR_TERMS, WHITE_VARIANCE_RATIO = ((0.7, 4.0), (0.3, 30.0)), 0.3
MIN_HEIGHT_SIGMA_CELLS, HEIGHT_SIGMA_RESIDUAL_RATIO = 0.03, 2.5  # The ratio is to the median residual.
SLOPE_SIGMA_BINS = 0.8
MIN_HEIGHT_ERROR_CELL_METERS = 15.0  # Trees and snow do not shrink with a finer model.
# The lens's smooth error: what a calibration and the refraction leave, or else all of its distortion.
CALIBRATED_LENS_RADIANS, UNCALIBRATED_LENS_RADIANS, LENS_CORRELATION_RADIANS = 5e-4, 3e-3, 0.3
CAMERA_HEIGHT_SIGMA_METERS, AIRBORNE_HEIGHT_SIGMA_METERS = 25.0, 50.0
PRIOR_SIGMA_RATIO = 0.5  # of each coordinate to the radius, for a uniform distribution on a disk
ROBUST_SIGMAS, MAX_INLIER_SIGMAS = 0.9, 2.5  # Beyond the first, a sample's own variance grows with the fourth power.
# One iteration's translation is limited by the near part of the horizon, where the linearization fails first.
MAX_STEP_DISTANCE_RATIO, NEAR_DISTANCE_QUANTILE, MAX_LOG_FOCAL_STEP = 0.1, 0.15, 0.1
FOREGROUND_MARGIN_RATIO = 1.1
MIN_COLUMN_DERIVATIVE = 0.1  # for a horizon that runs along an image column
RAY_LENGTH_RATIO = 1.5  # to the farthest horizon point of the last iteration
CONVERGED_STEP_SIGMAS = 0.2


@dataclass(frozen=True)
class CameraState:
    pose: Array  # in the grid frame
    log_focal_ratio: float = 0.0


@dataclass(frozen=True)
class SkylineFit:
    state: CameraState
    prior: CameraPrior
    covariance: Array  # 7 × 7: position, rotation and the logarithm of the focal length
    elevations: Array  # of each sample above the optical axis, on the image plane at depth 1
    residuals: Array  # of each sample above the horizon there, along its image column
    inlier_mask: Array
    distance: float  # the horizon's median


@dataclass(frozen=True)
class Linearization:
    residuals: Array  # each sample's elevation above the horizon, in radians
    jacobian: Array
    column_derivatives: Array  # of the residuals by a sample's height on the image plane
    slopes: Array  # of the horizon's elevation by the azimuth
    azimuths: Array
    distances: Array


def refine_camera(
    terrain: Terrain,
    samples: SkylineSamples,
    prior: CameraPrior,
    state: CameraState,
    max_iterations: int,
    step_scale: float = 1.0,
) -> SkylineFit:
    """Iterate from `state` until a step is small against the covariance. `step_scale` is `render_horizon`'s."""
    max_distance, lens_sigma = math.inf, CALIBRATED_LENS_RADIANS if prior.is_calibrated else UNCALIBRATED_LENS_RADIANS
    for iteration in range(max_iterations + 1):
        system = linearize_residuals(terrain, samples, state, step_scale, max_distance)
        max_distance = RAY_LENGTH_RATIO * system.distances.max()
        noise = compute_noise_covariance(
            terrain, system, samples.bin_angle * math.exp(-state.log_focal_ratio), lens_sigma
        )
        sigmas = np.sqrt(np.diag(noise))
        ratios = np.abs(system.residuals) / sigmas
        noise[np.diag_indices_from(noise)] += sigmas**2 * (ratios / ROBUST_SIGMAS) ** 4
        rows = np.c_[system.jacobian, system.residuals]
        products = rows.T @ cho_solve(cho_factor(noise, check_finite=False), rows, check_finite=False)
        products /= max(1.0, products[7, 7] / len(samples))  # A fit that is worse than the model weighs less.
        prior_rows = make_prior_rows(terrain, prior, state)
        products += prior_rows.T @ prior_rows
        covariance = np.linalg.inv(hessian := products[:7, :7])
        step = -covariance @ products[:7, 7]
        if iteration == max_iterations or step @ hessian @ step < CONVERGED_STEP_SIGMAS**2:
            break
        max_translation = MAX_STEP_DISTANCE_RATIO * np.quantile(system.distances, NEAR_DISTANCE_QUANTILE)
        step /= max(1.0, np.linalg.norm(step[:3]) / max_translation, abs(step[6]) / MAX_LOG_FOCAL_STEP)
        state = CameraState(apply_pose_delta(state.pose, step[:6]), state.log_focal_ratio + step[6])
    distance = float(np.median(system.distances))
    # With roll, a sample's azimuth depends on its row, so the horizon at that azimuth would copy the photo's shape.
    elevations = -samples.scale_rays(state.log_focal_ratio)[:, 1]
    residuals = system.residuals / np.maximum(system.column_derivatives, MIN_COLUMN_DERIVATIVE)
    return SkylineFit(state, prior, covariance, elevations, residuals, ratios < MAX_INLIER_SIGMAS, distance)


def linearize_residuals(
    terrain: Terrain, samples: SkylineSamples, state: CameraState, step_scale: float, max_distance: float
) -> Linearization:
    rotation, camera_rays = state.pose[:3, :3], samples.scale_rays(state.log_focal_ratio)
    lengths = np.linalg.norm(camera_rays, axis=1, keepdims=True)
    rays = camera_rays @ rotation.T / lengths
    azimuths, elevations = convert_rays_to_angles(rays)
    azimuths = np.unwrap(azimuths)
    step = max(samples.bin_angle * math.exp(-state.log_focal_ratio), np.ptp(azimuths) / 1024)
    grid = np.arange(azimuths.min() - 2 * step, azimuths.max() + 3 * step, step)
    horizon = render_horizon(terrain, state.pose[:3, 3], grid, step_scale, max_distance)
    slopes = (
        np.interp(azimuths, grid, gaussian_filter1d(horizon.elevations, SLOPE_SIGMA_BINS, order=1, mode="nearest"))
        / step
    )
    distances = horizon.distances[np.rint((azimuths - grid[0]) / step).astype(int)]
    # The gradient of a residual by its ray's direction is normal to the horizon.
    rights = np.stack([np.cos(azimuths), -np.sin(azimuths), 0 * azimuths], axis=1)
    cosines = np.cos(elevations)[:, None]
    normals = np.cross(rights, rays) - slopes[:, None] * rights / cosines
    zoom_derivatives = -(normals * (camera_rays[:, :2] @ rotation[:, :2].T) / lengths).sum(axis=1)
    jacobian = np.c_[normals * cosines / distances[:, None], np.cross(rays, normals), zoom_derivatives]
    residuals = elevations - np.interp(azimuths, grid, horizon.elevations)
    column_derivatives = -normals @ rotation[:, 1] / lengths[:, 0]
    return Linearization(residuals, jacobian, column_derivatives, slopes, azimuths, distances)


def compute_noise_covariance(terrain: Terrain, system: Linearization, bin_angle: float, lens_sigma: float) -> Array:
    """The model's errors are scaled to the residuals, which also widens the basin of convergence."""
    cell_size = max(terrain.cell_size, MIN_HEIGHT_ERROR_CELL_METERS)
    points = system.distances[:, None] / cell_size * np.c_[np.sin(system.azimuths), np.cos(system.azimuths)]
    separations = cdist(points, points).astype(np.float32)
    correlations = sum(weight * np.exp(separations / -length) for weight, length in HEIGHT_ERROR_TERMS)
    slope_factors = np.hypot(1, system.slopes)
    cell_angles = cell_size * slope_factors / system.distances
    residual_cells = float(np.median(np.abs(system.residuals) / cell_angles))
    sigmas = math.hypot(MIN_HEIGHT_SIGMA_CELLS, HEIGHT_SIGMA_RESIDUAL_RATIO * residual_cells) * cell_angles
    azimuths = (system.azimuths / LENS_CORRELATION_RADIANS).astype(np.float32)
    lens_covariance = lens_sigma**2 * np.exp(-(np.subtract.outer(azimuths, azimuths) ** 2))
    covariance = correlations * np.outer(sigmas, sigmas) + lens_covariance
    white_variances = (DETECTION_SIGMA_BINS * bin_angle * slope_factors) ** 2 + WHITE_VARIANCE_RATIO * sigmas**2
    # At the foreground's limit the true horizon is nearer still, and the model does not resolve it.
    foreground_mask = system.distances < FOREGROUND_MARGIN_RATIO * get_foreground_distance(terrain)
    covariance[np.diag_indices_from(covariance)] += white_variances + foreground_mask
    return covariance


def make_prior_rows(terrain: Terrain, prior: CameraPrior, state: CameraState) -> Array:
    """Whitened rows of the priors: the derivatives by the 7 parameters, and then the residual."""
    position, span = state.pose[:3, 3], 2 * terrain.cell_size
    offsets = span * np.array([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1)])
    altitudes = prior.compute_altitudes(terrain, position[:2] + offsets)
    rows = np.c_[np.eye(7), np.zeros(7)]
    rows[2, :2] = (altitudes[3:] - altitudes[1:3]) / (2 * span)
    rows[[0, 1, 2, 6], 7] = *(position[:2] - prior.center), position[2] - altitudes[0], state.log_focal_ratio
    horizontal_sigma = min(max(PRIOR_SIGMA_RATIO * prior.radius, 0.01), 1e6)
    height_sigma = CAMERA_HEIGHT_SIGMA_METERS if prior.altitude is None else AIRBORNE_HEIGHT_SIGMA_METERS
    sigmas = np.array([horizontal_sigma, horizontal_sigma, height_sigma, np.pi, np.pi, np.pi, prior.focal_sigma])
    return np.nan_to_num(rows) / sigmas[:, None]
