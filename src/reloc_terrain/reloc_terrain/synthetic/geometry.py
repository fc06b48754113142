"""The part of a synthetic photo that does not depend on the weather."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import distance_transform_edt

from reloc_core import Camera
from reloc_core.map.terrain_layers import Terrain
from reloc_core.poses import Array
from reloc_terrain.rendering.horizon import convert_rays_to_angles, render_horizon
from reloc_terrain.rendering.surface import get_foreground_distance, sample_grid, sample_heights
from reloc_terrain.rendering.view import render_view

FOREGROUND_RECESSION = 12.0  # the distance of the substitute foreground falls by e to this power for each radian


@dataclass(frozen=True)
class ViewGeometry:
    """The arrays are height × width. A pixel of the sky has the values of the nearest pixel of the ground."""

    terrain: Terrain
    focal_length: float
    azimuths: Array  # of each pixel's own ray, from the center pixel's
    elevations: Array  # of each pixel's own ray
    coverage: Array  # the fraction of each pixel below the horizon
    distances: Array
    points: Array  # 3 × height × width, in the grid frame
    slopes: Array  # 2 × height × width, along x and y
    water_mask: Array


def render_geometry(terrain: Terrain, camera: Camera, grid_pose: Array) -> ViewGeometry:
    """The skyline is that of `render_horizon`: ground nearer than `get_foreground_distance` never rises above it."""
    rays = camera.unproject_pixels(camera.make_pixel_grid()) @ grid_pose[:3, :3].T
    azimuths, elevations = convert_rays_to_angles(rays)
    center_azimuth = azimuths[camera.height // 2, camera.width // 2]
    azimuths = (azimuths - center_azimuth + np.pi) % (2 * np.pi) - np.pi
    horizon_azimuths = np.linspace(azimuths.min(), azimuths.max(), 2 * camera.width)
    horizon = render_horizon(terrain, grid_pose[:3, 3], center_azimuth + horizon_azimuths)
    margins = np.interp(azimuths, horizon_azimuths, horizon.elevations) - elevations
    coverage = (0.5 + margins / np.maximum(np.hypot(*np.gradient(margins)), 1e-9)).clip(0, 1)

    min_distance = get_foreground_distance(terrain)
    view = render_view(terrain, camera, grid_pose, min_distance)
    distances = view.depth * np.hypot(rays[..., 0], rays[..., 1])
    nearest = tuple(distance_transform_edt(np.isinf(distances), return_distances=False, return_indices=True))
    distances = np.nan_to_num(distances[nearest], posinf=min_distance)
    x, y, heights = points = np.nan_to_num(np.moveaxis(view.points[nearest], -1, 0)).astype(np.float32, order="C")
    # The rays that pass below the nearest ground all end on it. They get a slope that approaches the camera.
    foreground_angles = np.cumsum(distances <= 1.0001 * min_distance, axis=0) / camera.focal_length
    step = terrain.cell_size / 2
    slopes = np.nan_to_num([sample_heights(terrain, x + step, y), sample_heights(terrain, x, y + step)] - heights)
    return ViewGeometry(
        terrain,
        camera.focal_length,
        azimuths.astype(np.float32),
        elevations.astype(np.float32),
        coverage.astype(np.float32),
        (distances * np.exp(-FOREGROUND_RECESSION * foreground_angles.clip(0, 1))).astype(np.float32),
        points,
        (slopes / step * np.exp(-50 * foreground_angles)).astype(np.float32),
        sample_grid(terrain.water_mask.astype(np.float32), terrain.cell_size, x, y) > 0.5,
    )
