"""Synthetic photos of a terrain map, with haze and clouds, from random positions on the ground."""

from dataclasses import replace

import cv2
import numpy as np

from reloc_core import Camera
from reloc_terrain.frames import GridFrame
from reloc_terrain.rendering.horizon import render_horizon
from reloc_terrain.rendering.surface import EYE_HEIGHT_METERS, sample_heights
from reloc_terrain.rendering.view import make_camera_pose
from reloc_terrain.synthetic.landscape import generate_noise
from reloc_terrain.synthetic.photos import Weather, render_photo

CAMERA = Camera(800, 600, 800, 800, 399.5, 299.5)
MIN_HORIZON_DISTANCE_METERS = 2000  # the median of a view; nearer, the camera faces a slope
DETAIL_SIGMA_CELLS = {2: 0.06, 4: 0.1, 9: 0.1, 25: 0.08, 80: 0.08}  # by wavelength, in cells of the finer grid


def add_terrain_detail(terrain):
    """The terrain at twice the resolution, with sharper summits and with relief that the model lacks."""
    random = np.random.default_rng(0)
    heights = cv2.resize(terrain.heights, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    slopes = np.hypot(*np.gradient(heights, terrain.cell_size / 2))
    noise = sum(sigma * generate_noise(random, heights.shape, length) for length, sigma in DETAIL_SIGMA_CELLS.items())
    noise *= terrain.cell_size * (0.3 + 2 * cv2.GaussianBlur(slopes, None, 2)).clip(0, 1.5)
    heights = (2 * heights - cv2.GaussianBlur(heights, None, 2.5) + noise).astype(np.float32)
    water_mask = terrain.water_mask.repeat(2, axis=0).repeat(2, axis=1)
    return replace(terrain, heights=heights, cell_size=terrain.cell_size / 2, water_mask=water_mask)


def sample_pose(terrain, random):
    while True:
        x, y = random.uniform(-0.4, 0.4, 2) * terrain.heights.shape[::-1] * terrain.cell_size
        position, heading = np.array([x, y, sample_heights(terrain, x, y) + EYE_HEIGHT_METERS]), random.uniform(0, 360)
        horizon = render_horizon(terrain, position, np.radians(heading + np.arange(-26.0, 27)))
        if np.median(horizon.distances) >= MIN_HORIZON_DISTANCE_METERS:
            pitch = np.degrees(np.median(horizon.elevations)) + random.uniform(-12, 6)
            return make_camera_pose(position, heading, pitch, random.normal(0, 3))


def sample_weather(random, max_snow_cover):
    return Weather(
        sun_elevation=random.uniform(10, 60),
        haze_distance=np.exp(random.uniform(np.log(15_000), np.log(100_000))),
        cloud_cover=random.uniform(0.1, 1),
        low_cloud_cover=random.uniform(0.1, 0.5) * (random.random() < 0.25),
        snow_cover=random.uniform(0, max_snow_cover),
        sensor_degradation=random.uniform(0, 0.6),
    )


def generate_views(directory, terrain, datum, count, seed, max_snow_cover=0.0):
    """Yield images with their poses in the map frame. They are cached in `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        random, path = np.random.default_rng([seed, index]), directory / f"{seed}-{index}.png"
        pose = sample_pose(terrain, random)
        if not path.exists():
            cv2.imwrite(path, render_photo(terrain, CAMERA, pose, random, sample_weather(random, max_snow_cover)).image)
        yield cv2.imread(path), GridFrame(datum).convert_pose_to_map(pose)
