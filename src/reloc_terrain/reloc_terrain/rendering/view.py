"""A camera's view of a terrain: the depth, the position and the class of each pixel."""

import math
from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from reloc_core import Camera
from reloc_core.map.terrain_layers import Terrain
from reloc_core.poses import Array, make_pose
from reloc_terrain.rendering.horizon import NO_GROUND_TANGENT, convert_rays_to_angles
from reloc_terrain.rendering.surface import compute_tangents, make_ray_distances, sample_grid, sample_heights

MAX_AZIMUTH_COUNT = 4096
# The typical altitude of perennial snow, by absolute latitude.
SNOW_LINE_LATITUDES, SNOW_LINE_METERS = (0, 25, 46, 60, 70, 80), (4900, 5500, 2900, 1300, 700, 300)
MAX_SNOW_SLOPE = math.tan(math.radians(40))


class PixelClass(IntEnum):
    SKY = 0
    TERRAIN = 1
    WATER = 2
    SNOW = 3


@dataclass(frozen=True)
class TerrainView:
    depth: Array  # along the optical axis, in meters; infinite for the sky
    points: Array  # height × width × 3, in the grid frame; NaN for the sky


def make_camera_pose(position: Array, heading: float, pitch: float = 0.0, roll: float = 0.0) -> Array:
    """The optical frame in the grid frame. The angles are in degrees, and the heading is from the grid's y axis."""
    return make_pose(Rotation.from_euler("ZXZ", [-heading, pitch - 90, roll], degrees=True).as_matrix(), position)


def render_view(terrain: Terrain, camera: Camera, grid_pose: Array, min_distance: float = 1.0) -> TerrainView:
    """Ground that is horizontally nearer than `min_distance` is left out."""
    camera_rays = camera.unproject_pixels(camera.make_pixel_grid())
    rays, position = camera_rays @ grid_pose[:3, :3].T, grid_pose[:3, 3]
    azimuths, elevations = convert_rays_to_angles(rays)
    center_azimuth = azimuths[camera.height // 2, camera.width // 2]
    offsets = (azimuths - center_azimuth + np.pi) % (2 * np.pi) - np.pi
    first_offset, span = offsets.min(), np.ptp(offsets) + 1e-9
    azimuth_count = min(math.ceil(span * camera.focal_length) + 1, MAX_AZIMUTH_COUNT)
    ray_azimuths = center_azimuth + first_offset + np.linspace(0, span, azimuth_count)
    ray_indices = np.rint((offsets - first_offset) / span * (azimuth_count - 1)).astype(int)
    distances = _intersect_ground(terrain, position, ray_azimuths, min_distance, ray_indices, elevations)
    depth = distances / np.maximum(np.hypot(rays[..., 0], rays[..., 1]), 1e-9)
    x, y = (position[axis] + np.where(depth < np.inf, depth, np.nan) * rays[..., axis] for axis in range(2))
    return TerrainView(depth, np.stack([x, y, sample_heights(terrain, x, y)], axis=-1))


def compute_snow_line(latitude: float) -> float:
    return float(np.interp(abs(latitude), SNOW_LINE_LATITUDES, SNOW_LINE_METERS))


def classify_points(terrain: Terrain, points: Array, snow_line: float) -> Array:
    """The PixelClass of `TerrainView.points`. Snow lies above `snow_line`, except on cliffs."""
    x, y, heights = np.moveaxis(points, -1, 0)
    step = terrain.cell_size
    slopes = np.hypot(sample_heights(terrain, x + step, y) - heights, sample_heights(terrain, x, y + step) - heights)
    is_water = sample_grid(terrain.water_mask.view(np.uint8), step, x, y) > 0
    is_snow = (heights > snow_line) & (slopes < MAX_SNOW_SLOPE * step)
    classes = PixelClass.SKY, PixelClass.WATER, PixelClass.SNOW
    return np.select([np.isnan(x), is_water, is_snow], classes, PixelClass.TERRAIN).astype(np.uint8)


def _intersect_ground(
    terrain: Terrain, position: Array, azimuths: Array, min_distance: float, ray_indices: Array, elevations: Array
) -> Array:
    """The horizontal distance at which each of `elevations` meets the ground, along its index into `azimuths`."""
    distances = make_ray_distances(terrain, position, min_distance)
    tangents = compute_tangents(terrain, position, azimuths, distances)
    ground_elevations = np.arctan(cv2.patchNaNs(tangents, NO_GROUND_TANGENT))
    # With 2π between rays, one sorted array holds the running maxima of all of them.
    maxima = np.maximum.accumulate(ground_elevations, axis=1) + 2 * np.pi * np.arange(len(azimuths))[:, None]
    indices = np.searchsorted(maxima.ravel(), elevations.T + 2 * np.pi * ray_indices.T).T - ray_indices * len(distances)
    far_indices = indices.clip(1, len(distances) - 1)
    near_elevations, far_elevations = (ground_elevations[ray_indices, far_indices - shift] for shift in (1, 0))
    fractions = ((elevations - near_elevations) / np.maximum(far_elevations - near_elevations, 1e-12)).clip(0, 1)
    hit_distances = distances[far_indices - 1] + fractions * np.diff(distances)[far_indices - 1]
    return np.where(indices < len(distances), hit_distances, np.inf)
