"""The small atrium with a part of one wall repainted."""

import cv2
import numpy as np

from reloc_core.poses import transform_points

WALL_Y, CHANGED_X_RANGE, CHANGED_Z_RANGE = 3.5, (-1.5, 1.0), (0.2, 3.0)
MURAL = cv2.resize(np.random.default_rng(0).integers(40, 220, (40, 40, 3), np.uint8), (400, 400))


def repaint_wall(view):
    """The view's image with a mural on the wall. Where its depth is unknown, the wall is taken to be visible."""
    origin = view.map_from_camera[:3, 3]
    rays = view.camera.unproject_pixels(view.camera.make_pixel_grid().reshape(-1, 2))
    directions = (transform_points(view.map_from_camera, rays) - origin).reshape(*view.depth.shape, 3)
    wall_depth = (WALL_Y - origin[1]) / np.maximum(directions[..., 1], 1e-6)
    x, _, z = np.moveaxis(origin + directions * wall_depth[..., None], -1, 0)
    u, v = (x - CHANGED_X_RANGE[0]) / np.ptp(CHANGED_X_RANGE), (z - CHANGED_Z_RANGE[0]) / np.ptp(CHANGED_Z_RANGE)
    is_visible = (view.depth == 0) | (view.depth > wall_depth - 0.3)
    mask = is_visible & (np.abs(u - 0.5) < 0.5) & (np.abs(v - 0.5) < 0.5)
    mural = cv2.remap(MURAL, *(np.float32(values.clip(0, 1) * 399) for values in (u, v)), cv2.INTER_LINEAR)
    return np.where(mask[..., None], mural, view.image)
