"""Bakes daylight into the textures: the sun's shadows, and ambient occlusion of the sky."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator
from scipy.ndimage import map_coordinates

from reloc_core.geometry.camera import Camera
from reloc_core.poses import Array, invert_pose, make_look_at_pose, normalize_vectors, transform_points
from reloc_sim.atrium.shapes import TexturedSurface, assemble_mesh
from reloc_sim.renderers import embedded

SAMPLE_SPACING_TEXELS = 6
SKY_DIRECTION_COUNT = 24
AMBIENT_COLOR, SKY_COLOR, SUN_COLOR = (0.5, 0.52, 0.54), (0.75, 0.7, 0.64), (0.26, 0.34, 0.4)  # BGR
SHADOW_BIAS_METERS = 0.1  # samples are offset along their normals, to prevent self-shadowing


def bake_daylight(surfaces: list[TexturedSurface], rng: Generator) -> None:
    grids = [sample_surface_points(surface) for surface in surfaces]
    normals = np.vstack([compute_grid_normals(grid).reshape(-1, 3) for grid in grids])
    points = np.vstack([grid.reshape(-1, 3) for grid in grids]) + SHADOW_BIAS_METERS * normals
    # A golden-angle spiral over the sky, denser near the zenith, which contributes most of a courtyard's light.
    azimuths, zenith_angles = np.arange(SKY_DIRECTION_COUNT) * 2.4, np.linspace(0.15, 1.25, SKY_DIRECTION_COUNT)
    lights = [
        (azimuth, zenith_angle, np.divide(SKY_COLOR, 0.72 * SKY_DIRECTION_COUNT))
        for azimuth, zenith_angle in zip(azimuths.tolist(), zenith_angles.tolist())
    ]
    lights.append((rng.uniform(0, 2 * np.pi), rng.uniform(0.55, 0.75), np.array(SUN_COLOR)))

    mesh = assemble_mesh([replace(surface, texture=surface.texture[:1, :1]) for surface in surfaces])
    shadow_map_size = round(16 * mesh.diagonal)
    camera, irradiance = (
        Camera(
            shadow_map_size,
            shadow_map_size,
            1.9 * shadow_map_size,
            1.9 * shadow_map_size,
            shadow_map_size / 2,
            shadow_map_size / 2,
        ),
        np.tile(AMBIENT_COLOR, (len(points), 1)),
    )
    with embedded.opened(mesh, camera) as renderer:
        for azimuth, zenith_angle, color in lights:
            direction = np.array(
                [np.sin(zenith_angle) * np.cos(azimuth), np.sin(zenith_angle) * np.sin(azimuth), np.cos(zenith_angle)]
            )
            pose = make_look_at_pose(mesh.center + 2 * mesh.diagonal * direction, mesh.center, (0, 0, 1))
            view, backface_mask = renderer.render_with_backface_mask(pose)
            shadow_map = np.where(view.depth > 0, view.depth + SHADOW_BIAS_METERS, np.where(backface_mask, 0, np.inf))
            light_frame_points = transform_points(invert_pose(pose), points)
            x, y = np.clip(camera.project_points(light_frame_points).round().astype(int), 0, shadow_map_size - 1).T
            irradiance += np.outer(
                (light_frame_points[:, 2] < shadow_map[y, x]) * np.maximum(normals @ direction, 0), color
            )

    split_indices = np.cumsum([grid.size // 3 for grid in grids])
    for surface, grid, light_map in zip(surfaces, grids, np.split(irradiance.astype(np.float32), split_indices)):
        surface.texture[:] *= cv2.resize(
            cv2.GaussianBlur(light_map.reshape(grid.shape), (3, 3), 0), surface.texture.shape[1::-1]
        )


def sample_surface_points(surface: TexturedSurface) -> Array:
    """A grid of surface points that is uniform in texture coordinates."""
    indices = []
    for texel_count, texture_coordinates in zip(surface.texture.shape, (surface.row_v, surface.column_u)):
        sample_count = max(2, texel_count // SAMPLE_SPACING_TEXELS)
        indices.append(
            np.interp(
                (np.arange(sample_count) + 0.5) / sample_count, texture_coordinates, np.arange(len(texture_coordinates))
            )
        )
    grid = np.meshgrid(*indices, indexing="ij")
    return np.stack([map_coordinates(surface.points[..., axis], grid, order=1) for axis in range(3)], axis=-1)


def compute_grid_normals(grid: Array) -> Array:
    return normalize_vectors(np.cross(*np.gradient(grid, axis=(0, 1))))
