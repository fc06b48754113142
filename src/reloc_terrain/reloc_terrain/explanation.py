"""Drawing a photo's skyline and the terrain's silhouettes on a resized BGR copy of the photo."""

import math

import cv2
import numpy as np

from reloc_core import Camera, Map
from reloc_core.poses import Array
from reloc_terrain.frames import GridFrame
from reloc_terrain.rendering.horizon import convert_angles_to_rays, convert_rays_to_angles, render_silhouettes
from reloc_terrain.rendering.view import MAX_AZIMUTH_COUNT
from reloc_terrain.skyline.detection import MIN_CONFIDENCE, Skyline

HORIZON_COLOR, RIDGE_COLOR = (200, 0, 255), (255, 230, 0)
CONFIDENT_COLOR, UNCONFIDENT_COLOR = (60, 230, 60), (0, 130, 255)
LEGEND_COLORS = {
    "model's horizon": HORIZON_COLOR,
    "model's ridges": RIDGE_COLOR,
    "skyline, confident": CONFIDENT_COLOR,
    "skyline, doubtful": UNCONFIDENT_COLOR,
}
CONFIDENT_RADIUS_PIXELS = 3  # The horizon is thinner, so that both are visible where they coincide.
COLOR_RAMP_WIDTH = 0.25  # of confidence, on each side of MIN_CONFIDENCE


def draw_skyline(panel: Array, skyline: Skyline, image_size: tuple[int, int]) -> None:
    """`skyline` is of an image of `image_size`. Confident columns are thick, which shows without color vision too."""
    pixels = (skyline.pixels + 0.5) * panel.shape[1::-1] / image_size - 0.5
    weights = np.interp(skyline.confidences - MIN_CONFIDENCE, (-COLOR_RAMP_WIDTH, COLOR_RAMP_WIDTH), (0, 1))[:, None]
    colors = weights * CONFIDENT_COLOR + (1 - weights) * UNCONFIDENT_COLOR
    for center, color, confidence in zip(pixels.round().astype(int).tolist(), colors.tolist(), skyline.confidences):
        cv2.circle(panel, center, CONFIDENT_RADIUS_PIXELS if confidence >= MIN_CONFIDENCE else 1, color, cv2.FILLED)


def draw_silhouettes(panel: Array, map: Map, camera: Camera, map_from_image: Array) -> None:
    """Draw the horizon and the inner ridges of a terrain map. `camera` may have any size with the panel's shape."""
    assert map.datum
    camera = camera.resize_intrinsics(*panel.shape[1::-1])
    pose = GridFrame(map.datum).convert_pose_to_grid(map_from_image)
    silhouettes = render_silhouettes(map.terrain, pose[:3, 3], list_view_azimuths(camera, pose[:3, :3]))
    rays = convert_angles_to_rays(silhouettes.azimuths, silhouettes.elevations) @ pose[:3, :3]
    pixels, visible_mask = camera.project_with_visibility(rays)
    is_horizon = np.isinf(silhouettes.background_distances)
    for mask, color in ((~is_horizon, RIDGE_COLOR), (is_horizon, HORIZON_COLOR)):
        columns, rows = pixels[visible_mask & mask].astype(int).T
        for offset in (0, 1):  # the two rows that enclose each point
            panel[np.minimum(rows + offset, len(panel) - 1), columns] = color


def list_view_azimuths(camera: Camera, level_from_image: Array) -> Array:
    """Azimuths that span the view, about half a pixel apart."""
    rays = camera.unproject_pixels(camera.make_pixel_grid()[::8, ::8]) @ level_from_image.T
    center_azimuth, _ = convert_rays_to_angles(level_from_image[:, 2])
    offsets = (convert_rays_to_angles(rays)[0] - center_azimuth + np.pi) % (2 * np.pi) - np.pi
    first_offset, last_offset = offsets.min() - 8 / camera.focal_length, offsets.max() + 8 / camera.focal_length
    count = min(math.ceil(2 * (last_offset - first_offset) * camera.focal_length), MAX_AZIMUTH_COUNT)
    return center_azimuth + np.linspace(first_offset, last_offset, count)
