"""The materials, the shading and the haze of the ground in a synthetic photo."""

import math

import cv2
import numpy as np

from reloc_core.poses import Array
from reloc_terrain.rendering.surface import sample_heights
from reloc_terrain.synthetic.geometry import ViewGeometry
from reloc_terrain.synthetic.sky import Lighting
from reloc_terrain.synthetic.textures import (
    ColorRange,
    apply_smoothstep,
    blend_layers,
    generate_fractal_noise,
    sample_color,
    sample_fractal_noise,
    sample_log_uniform,
)
from reloc_terrain.synthetic.weather import Weather

ROCK_COLORS: ColorRange = (5, 50), (0, 0.45), (0.15, 0.8)
GRASS_COLORS: ColorRange = (25, 110), (0.25, 0.8), (0.25, 0.65)
FOREST_COLORS: ColorRange = (60, 170), (0.2, 0.7), (0.08, 0.35)
SNOW_COLORS: ColorRange = (190, 240), (0, 0.06), (0.85, 1.05)
ICE_COLORS: ColorRange = (180, 220), (0, 0.25), (0.55, 0.95)
WATER_COLORS: ColorRange = (165, 225), (0.1, 0.8), (0.15, 0.7)
HAZE_TINTS: ColorRange = (200, 230), (0, 0.45), (0.7, 1)
SHADOW_STRIDE = 4  # pixels between the rays toward the sun


def render_ground(
    random: np.random.Generator, geometry: ViewGeometry, weather: Weather, lighting: Lighting
) -> tuple[Array, Array]:
    """The lit colors of the ground, and its snow mask."""
    shape = geometry.coverage.shape
    # Log-polar coordinates give the texture the same detail at all distances, and a discontinuity at each silhouette.
    u = geometry.azimuths * geometry.focal_length + random.normal(0, 8) * geometry.slopes[0]
    v = np.log(geometry.distances) * geometry.focal_length * sample_log_uniform(random, 0.05, 0.4)
    v += geometry.elevations * geometry.focal_length * random.uniform(0, 0.8)  # for cliffs, which have one distance
    if random.random() < 0.3:  # strata
        u, v = u * random.uniform(0.3, 1), v + random.normal(0, 0.7) * u
    patches, relief, grain = (
        sample_fractal_noise(random, u, v, sample_log_uniform(random, *wavelengths), random.uniform(0.55, 0.95))
        for wavelengths in ((8, 64), (4, 32), (2, 8))
    )
    speckle = generate_fractal_noise(random, shape, sample_log_uniform(random, 2, 16), random.uniform(0.6, 1.1))
    heights, steepness = (
        _standardize_values(geometry.points[2], geometry),
        _standardize_values(np.hypot(*geometry.slopes), geometry),
    )
    # Materials and shadows also change with the distance, so that one ridge differs from the next.
    remoteness = _standardize_values(np.log(geometry.distances), geometry)
    heights += random.uniform(-0.2, 1) * remoteness

    rock = blend_layers(
        sample_color(random, ROCK_COLORS), sample_color(random, ROCK_COLORS), apply_smoothstep(patches + relief, 4)
    )
    albedo = rock * (1 + random.uniform(0.02, 0.25) * grain)
    for colors, noise in ((GRASS_COLORS, relief), (FOREST_COLORS, patches)):
        cover = random.normal(-0.5, 1.3) - heights - 0.4 * steepness + 0.6 * noise + 0.2 * speckle
        color = sample_color(random, colors)[:, None, None] * (1 + random.uniform(0.03, 0.35) * speckle)
        albedo = blend_layers(albedo, color, apply_smoothstep(cover, sample_log_uniform(random, 0.1, 2)))
    snow_scores = random.uniform(0.2, 1.5) * heights - random.random() * steepness
    snow_scores += random.uniform(0.1, 0.8) * patches + random.uniform(0, 0.6) * (relief + 0.5 * grain)
    snow_scores -= np.quantile(_select_ground(snow_scores, geometry), 1 - weather.snow_cover)
    snow = apply_smoothstep(snow_scores, sample_log_uniform(random, 0.05, 0.8)) * (weather.snow_cover > 0)
    albedo = blend_layers(albedo, sample_color(random, SNOW_COLORS), snow)
    if random.random() < 0.6 * weather.snow_cover:  # a glacier with crevasses
        glacier = apply_smoothstep(random.normal(-0.3, 0.6) - heights - steepness + 0.2 * patches, 0.2)
        ice = sample_color(random, ICE_COLORS)[:, None, None] * (1 - random.uniform(0, 0.35) * np.abs(grain))
        albedo, snow = blend_layers(albedo, ice, glacier), np.maximum(snow, glacier)

    bumps = sample_log_uniform(random, 0.03, 0.5) * (1 - random.uniform(0.3, 1) * snow)
    sunlight = _compute_sunlight(random, geometry, weather, bumps * np.stack([relief, 0.5 * grain]), patches)
    skylight = 1 + random.uniform(0, 0.12) * (0.5 * bumps * relief - 0.5 * steepness)
    illumination = lighting.sunlight[:, None, None] * sunlight + lighting.skylight[:, None, None] * skylight
    illumination *= 1 - max(random.uniform(-0.8, 0.8), 0) * apply_smoothstep(random.normal(0.3) - remoteness, 0.2)
    return (albedo * illumination).clip(0), snow > 0.5


def compute_haze(
    random: np.random.Generator, geometry: ViewGeometry, weather: Weather, clear_sky: Array
) -> tuple[Array, Array]:
    """The colors and the opacity of the air in front of the ground. It is denser in the valleys."""
    densities = np.exp(-random.uniform(0, 0.45) * _standardize_values(geometry.points[2], geometry))
    opacity = 1 - np.exp(-geometry.distances / weather.haze_distance * densities)
    return clear_sky * blend_layers(sample_color(random, HAZE_TINTS), np.ones(3, np.float32), opacity**3), opacity


def add_water(
    random: np.random.Generator, image: Array, geometry: ViewGeometry, lighting: Lighting, haze_opacity: Array
) -> Array:
    """Lakes, which reflect the image at their far shore."""
    if not geometry.water_mask.any():
        return image
    pixel_indices: Array = np.indices(geometry.water_mask.shape, np.float32)
    rows, columns = pixel_indices[0], pixel_indices[1]
    shore_rows = np.maximum.accumulate(np.where(geometry.water_mask, 0, rows), axis=0)
    ripples = sample_fractal_noise(random, columns / 4, rows, 4, 0.8)
    source_rows = 2 * shore_rows - rows + sample_log_uniform(random, 0.2, 12) * ripples
    reflection = np.stack(
        [cv2.remap(plane, columns, source_rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for plane in image]
    )
    color = sample_color(random, WATER_COLORS) * lighting.mean_illumination
    water = blend_layers(color, reflection, random.uniform(0.05, 0.9) + 0.02 * ripples)
    return blend_layers(image, water, geometry.water_mask * geometry.coverage * (1 - haze_opacity))


def _compute_sunlight(
    random: np.random.Generator, geometry: ViewGeometry, weather: Weather, bumps: Array, noise: Array
) -> Array:
    """Lambertian shading, with the shadows of the terrain and of the clouds."""
    azimuth, elevation = random.uniform(0, 2 * np.pi), math.radians(max(weather.sun_elevation, 5))
    east, north, tangent = math.sin(azimuth), math.cos(azimuth), math.tan(elevation)
    slope_x, slope_y = geometry.slopes + bumps
    cosines = (tangent - slope_x * east - slope_y * north) * math.cos(elevation) / np.sqrt(1 + slope_x**2 + slope_y**2)
    x, y, heights = geometry.points[:, ::SHADOW_STRIDE, ::SHADOW_STRIDE]
    steps = geometry.terrain.cell_size * np.geomspace(2, 80, 8, dtype=np.float32)[:, None, None]
    obstacle_tangents = (sample_heights(geometry.terrain, x + east * steps, y + north * steps) - heights) / steps
    clearance = cv2.resize(tangent - np.nan_to_num(obstacle_tangents).max(axis=0), noise.shape[::-1])
    cloud_gaps = generate_fractal_noise(random, noise.shape, 128, 0.4) + 3 - 4 * weather.cloud_cover
    is_lit = apply_smoothstep(clearance + 0.02 * noise, 0.03) * apply_smoothstep(cloud_gaps + 0.2 * noise, 1)
    return np.maximum(cosines, 0) ** 0.6 * is_lit


def _select_ground(values: Array, geometry: ViewGeometry) -> Array:
    """A sample of the values of the ground's pixels."""
    sample, is_ground = values[::4, ::4], geometry.coverage[::4, ::4] > 0
    return sample[is_ground] if is_ground.any() else sample


def _standardize_values(values: Array, geometry: ViewGeometry) -> Array:
    sample = _select_ground(values, geometry)
    return ((values - sample.mean()) / (sample.std() + 1e-3)).clip(-3, 3)
