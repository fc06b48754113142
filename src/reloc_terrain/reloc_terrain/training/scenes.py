"""Seeded synthetic photos of procedural terrain, for training and validation."""

import math
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from reloc_core import Camera
from reloc_core.map.terrain_layers import Terrain
from reloc_core.poses import Array
from reloc_terrain.rendering.horizon import render_horizon
from reloc_terrain.rendering.surface import sample_heights
from reloc_terrain.rendering.view import PixelClass, make_camera_pose
from reloc_terrain.synthetic.foreground import render_clutter
from reloc_terrain.synthetic.geometry import ViewGeometry, render_geometry
from reloc_terrain.synthetic.landscape import generate_terrain
from reloc_terrain.synthetic.photos import SyntheticPhoto, shade_geometry
from reloc_terrain.synthetic.sensor import capture_image
from reloc_terrain.synthetic.textures import generate_fractal_noise, sample_log_uniform
from reloc_terrain.synthetic.weather import sample_weather

FIRST_VALIDATION_SEED = 1_000_000  # training uses only smaller seeds
VIEWS_PER_TERRAIN, TERRAIN_SIDE_CELLS = 8, 640
CLUTTER_PROBABILITY = 0.08


def render_scene_photos(seed: int, size: tuple[int, int], photo_count: int) -> list[SyntheticPhoto]:
    """One view in `photo_count` weathers. A few photos show clutter without a sky instead."""
    random = np.random.default_rng(seed)
    terrain = _generate_varied_terrain(seed // VIEWS_PER_TERRAIN)
    geometry = _roughen_skyline(random, render_geometry(terrain, *_sample_view(random, terrain, size)))
    return [
        render_clutter_photo(random, size)
        if random.random() < CLUTTER_PROBABILITY
        else shade_geometry(geometry, random, sample_weather(random))
        for _ in range(photo_count)
    ]


def render_clutter_photo(random: np.random.Generator, size: tuple[int, int]) -> SyntheticPhoto:
    width, height = size
    image = capture_image(random, render_clutter(random, (height, width)), random.random())
    classes = np.full((height, width), PixelClass.TERRAIN, np.uint8)
    return SyntheticPhoto(image, classes, np.zeros(width, bool), np.full(width, -0.5, np.float32))


@lru_cache(maxsize=1)
def _generate_varied_terrain(seed: int) -> Terrain:
    """From hills to spires, with lakes or plains."""
    random = np.random.default_rng([seed, 1])
    cell_size = sample_log_uniform(random, 20, 70)
    heights = generate_terrain(seed, TERRAIN_SIDE_CELLS, relief=1, roughness=random.uniform(0.4, 0.62)).heights
    heights = heights ** random.uniform(1, 2.5) * cell_size * sample_log_uniform(random, 11, 55)
    base_height = np.quantile(heights, random.uniform(0.02, 0.55))
    if random.random() < 0.3:
        return Terrain(np.maximum(heights, base_height), cell_size, heights <= base_height)
    plains = base_height + random.uniform(0.03, 0.5) * (heights - base_height)
    return Terrain(np.maximum(heights, plains), cell_size, np.zeros(heights.shape, bool))


def _sample_view(random: np.random.Generator, terrain: Terrain, size: tuple[int, int]) -> tuple[Camera, Array]:
    """Mostly toward a distant skyline. It may lie at the image's top border, or outside the image."""
    width, height = size
    field_of_view = math.radians(sample_log_uniform(random, 18, 80))
    camera = Camera.from_image_size(width, height, width / 2 / math.tan(field_of_view / 2))
    candidates = []
    for _ in range(random.integers(1, 9)):
        x, y = random.uniform(-0.4, 0.4, 2) * TERRAIN_SIDE_CELLS * terrain.cell_size
        position = np.array([x, y, sample_heights(terrain, x, y) + sample_log_uniform(random, 2, 500)])
        heading = math.atan2(-x, -y) + random.normal(0, 0.8)
        horizon = render_horizon(terrain, position, heading + np.linspace(-0.5, 0.5, 32) * field_of_view, 2)
        candidates.append((np.log(horizon.distances).mean(), position, heading, np.median(horizon.elevations)))
    _, position, heading, elevation = max(candidates, key=lambda candidate: candidate[0])
    row_ratio = random.uniform(*random.choice([(0.1, 0.8), (-0.03, 0.1), (-0.6, 0)], p=[0.7, 0.24, 0.06]))
    pitch = elevation + math.atan((row_ratio - 0.5) * height / camera.focal_length)
    roll = random.normal(0, 12 if random.random() < 0.1 else 2)
    return camera, make_camera_pose(position, math.degrees(heading), math.degrees(pitch), roll)


def _roughen_skyline(random: np.random.Generator, geometry: ViewGeometry) -> ViewGeometry:
    """Crags and distant trees, which are smaller than a terrain's cells."""
    height, width = geometry.coverage.shape
    noise = generate_fractal_noise(random, (1, width), sample_log_uniform(random, 2, 32), random.uniform(0.5, 0.8))
    amplitudes = sample_log_uniform(random, 0.1, 1.6) * np.exp(
        0.5 * generate_fractal_noise(random, (1, width), 64, 0.5)
    )
    skyline_rows = (1 - geometry.coverage).sum(axis=0)
    tree_heights = random.random((1, width), np.float32) ** 2 * max(random.uniform(-12, 5), 0)
    tree_heights = cv2.blur(tree_heights, (2, 1)) * (generate_fractal_noise(random, (1, width), 256, 0.3) > -0.5)
    skyline_rows += (noise * amplitudes - tree_heights)[0] * np.minimum(skyline_rows / 4, 1)
    return replace(geometry, coverage=(np.arange(1, height + 1, dtype=np.float32)[:, None] - skyline_rows).clip(0, 1))
