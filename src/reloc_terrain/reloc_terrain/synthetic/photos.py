"""Synthetic photos of a terrain, with their true classes and skyline."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from reloc_core import Camera
from reloc_core.map.terrain_layers import Terrain
from reloc_core.poses import Array
from reloc_terrain.rendering.view import PixelClass
from reloc_terrain.synthetic.foreground import render_foreground_object
from reloc_terrain.synthetic.geometry import ViewGeometry, render_geometry
from reloc_terrain.synthetic.ground import add_water, compute_haze, render_ground
from reloc_terrain.synthetic.sensor import capture_image, sample_gains, sample_glare_opacity
from reloc_terrain.synthetic.sky import add_clouds, render_clear_sky, render_low_clouds, sample_lighting
from reloc_terrain.synthetic.textures import blend_layers
from reloc_terrain.synthetic.weather import CLEAR_WEATHER, Weather, sample_weather

__all__ = ["CLEAR_WEATHER", "SyntheticPhoto", "Weather", "render_photo", "shade_geometry"]

MIN_VISIBLE_CONTRAST = 0.01  # between the ground and the sky, in the channel where it is largest
MAX_CLOUD_OPACITY, MAX_HAZE_OPACITY = 0.85, 0.985  # beyond which the ground counts as hidden


@dataclass(frozen=True)
class SyntheticPhoto:
    image: Array  # BGR uint8
    classes: Array  # the PixelClass that each pixel shows: a cloud or fog is SKY, and a foreground object is TERRAIN
    skyline_visibility: Array  # for each column, whether the true skyline can be seen
    skyline_rows: Array  # for each column, the subpixel row of the true skyline, limited to the image's borders


def render_photo(
    terrain: Terrain, camera: Camera, grid_pose: Array, random: np.random.Generator, weather: Weather | None = None
) -> SyntheticPhoto:
    """Without `weather`, it is drawn from `random`, and may hide the skyline."""
    return shade_geometry(render_geometry(terrain, camera, grid_pose), random, weather or sample_weather(random))


def shade_geometry(geometry: ViewGeometry, random: np.random.Generator, weather: Weather) -> SyntheticPhoto:
    coverage, lighting = geometry.coverage, sample_lighting(random, weather)
    clear_sky = render_clear_sky(random, geometry, lighting)
    sky = add_clouds(random, clear_sky, geometry, weather, lighting)
    ground, snow_mask = render_ground(random, geometry, weather, lighting)
    haze, haze_opacity = compute_haze(random, geometry, weather, clear_sky)
    ground = blend_layers(ground, haze, haze_opacity)
    image, cloud_opacity = blend_layers(sky, ground, coverage), np.zeros_like(coverage)
    if weather.low_cloud_cover:
        clouds, cloud_opacity = render_low_clouds(random, geometry, weather, lighting)
        image = blend_layers(image, clouds, cloud_opacity)
    image = add_water(random, image, geometry, lighting, np.maximum(haze_opacity, cloud_opacity))
    object_mask = np.zeros(coverage.shape, bool)
    for _ in range(weather.foreground_object_count):
        albedo, opacity = render_foreground_object(random, coverage)
        image = blend_layers(image, albedo * lighting.mean_illumination[:, None, None], opacity)
        object_mask |= opacity > 0.5
    glare_opacity = sample_glare_opacity(random, coverage.shape, weather.sensor_degradation)
    glare_color = lighting.shaded_cloud[:, None, None] * random.uniform(0.5, 1) * (1 + 0.3 * glare_opacity)
    image = blend_layers(image, glare_color, glare_opacity)

    gains = sample_gains(random, coverage.shape, weather.sensor_degradation)
    hidden_mask = (cloud_opacity > MAX_CLOUD_OPACITY) | (haze_opacity > MAX_HAZE_OPACITY)
    classes = np.select(
        [object_mask, hidden_mask | (coverage < 0.5), geometry.water_mask, snow_mask],
        [PixelClass.TERRAIN, PixelClass.SKY, PixelClass.WATER, PixelClass.SNOW],
        PixelClass.TERRAIN,
    )
    rows = (1 - coverage).sum(axis=0) - 0.5
    at_skyline = ..., np.ceil(rows).astype(int).clip(0, len(coverage) - 1), np.arange(len(rows))
    sky_colors, ground_colors = (np.minimum(layer[at_skyline] * gains[at_skyline], 1) for layer in (sky, ground))
    contrasts = np.abs(sky_colors - ground_colors).max(axis=0)
    contrasts *= (1 - cloud_opacity[at_skyline]) * (1 - glare_opacity[at_skyline])
    visibility = (gaussian_filter1d(contrasts, 3) > MIN_VISIBLE_CONTRAST) & (rows > 0.5) & (rows < len(coverage) - 1.5)
    visibility &= ~(hidden_mask[at_skyline] | object_mask[at_skyline])
    image = capture_image(random, image * gains, weather.sensor_degradation)
    return SyntheticPhoto(image, classes.astype(np.uint8), visibility, rows)
