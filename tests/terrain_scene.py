"""A small procedural terrain map, and synthetic photos that can be located in it."""

from functools import cache

import numpy as np

from reloc_core import Camera
from reloc_terrain.building.horizon_grid import compute_horizon_grid
from reloc_terrain.frames import GridFrame
from reloc_terrain.rendering.horizon import render_horizon
from reloc_terrain.rendering.surface import EYE_HEIGHT_METERS, sample_heights
from reloc_terrain.rendering.view import make_camera_pose
from reloc_terrain.synthetic.landscape import generate_terrain
from reloc_terrain.synthetic.photos import CLEAR_WEATHER, render_photo
from reloc_terrain.terrain_map import make_terrain_map

DATUM = (46.5, 9.8, 0.0)
CAMERA = Camera(512, 384, 440, 440, 255.5, 191.5)
VIEWS = ((1000, -500, 200), (-3200, 2100, 95), (2600, 3900, 250), (4100, -2900, 310))  # x, y and heading


@cache
def get_terrain_map():
    terrain = generate_terrain(0)
    return make_terrain_map(terrain, compute_horizon_grid(terrain), DATUM, "ellipsoid", {"terrain_files": []})


def make_grid_pose(terrain, x, y, heading, height=EYE_HEIGHT_METERS):
    position = np.array([x, y, sample_heights(terrain, x, y) + height])
    horizon = render_horizon(terrain, position, np.radians(heading + np.arange(-30.0, 30)))
    return make_camera_pose(position, heading, np.degrees(horizon.elevations.mean()) - 4, 2)


@cache
def render_terrain_query(index=0):
    """The image, the camera and map_from_camera of one of VIEWS."""
    terrain = get_terrain_map().terrain
    grid_pose = make_grid_pose(terrain, *VIEWS[index])
    photo = render_photo(terrain, CAMERA, grid_pose, np.random.default_rng(index), CLEAR_WEATHER)
    return photo.image, CAMERA, GridFrame(DATUM).convert_pose_to_map(grid_pose)
