"""The light, the sky and the clouds of a synthetic photo."""

from typing import NamedTuple

import cv2
import numpy as np

from reloc_core.poses import Array
from reloc_terrain.synthetic.geometry import ViewGeometry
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

SUNSET_ELEVATION, NIGHT_ELEVATION = 10, -5  # degrees


class Lighting(NamedTuple):
    zenith: Array
    horizon: Array
    sunlight: Array
    skylight: Array
    lit_cloud: Array
    shaded_cloud: Array

    @property
    def mean_illumination(self) -> Array:
        return self.skylight + 0.5 * self.sunlight


# The ranges of the colors of `Lighting`.
DAY_COLORS: list[ColorRange] = [
    ((195, 228), (0.2, 0.95), (0.4, 1)),
    ((185, 222), (0.02, 0.5), (0.65, 1.05)),
    ((25, 55), (0, 0.2), (0.45, 0.95)),
    ((205, 230), (0.1, 0.6), (0.25, 0.6)),
    ((0, 360), (0, 0.06), (0.8, 1.1)),
    ((200, 235), (0.03, 0.35), (0.4, 0.9)),
]
OVERCAST_COLORS: list[ColorRange] = [
    ((190, 240), (0, 0.25), (0.45, 1.1)),
    ((180, 250), (0, 0.15), (0.6, 1.1)),
    ((25, 55), (0, 0.15), (0.05, 0.5)),
    ((195, 235), (0, 0.25), (0.45, 0.9)),
    ((0, 360), (0, 0.06), (0.65, 1.1)),
    ((195, 240), (0, 0.3), (0.25, 0.85)),
]
SUNSET_COLORS: list[ColorRange] = [
    ((185, 300), (0.05, 0.5), (0.3, 0.95)),
    ((-40, 55), (0.05, 0.65), (0.65, 1.1)),
    ((-10, 40), (0.2, 0.8), (0.1, 1)),
    ((190, 250), (0.05, 0.5), (0.15, 0.7)),
    ((-15, 50), (0.05, 0.55), (0.7, 1.1)),
    ((200, 380), (0.05, 0.45), (0.2, 0.7)),
]
NIGHT_COLORS: list[ColorRange] = [
    ((190, 260), (0.2, 0.9), (0.03, 0.35)),
    ((150, 400), (0.1, 0.7), (0.12, 0.55)),
    ((180, 250), (0, 0.4), (0, 0.5)),
    ((200, 250), (0.2, 0.7), (0.05, 0.35)),
    ((180, 400), (0.1, 0.5), (0.2, 0.5)),
    ((200, 260), (0.1, 0.6), (0.05, 0.25)),
]


def sample_lighting(random: np.random.Generator, weather: Weather) -> Lighting:
    if weather.sun_elevation < SUNSET_ELEVATION:
        color_ranges = NIGHT_COLORS if weather.sun_elevation < NIGHT_ELEVATION else SUNSET_COLORS
    else:
        color_ranges = OVERCAST_COLORS if weather.cloud_cover > random.uniform(0.4, 1.1) else DAY_COLORS
    return Lighting(*(sample_color(random, color_range) for color_range in color_ranges))


def render_clear_sky(random: np.random.Generator, geometry: ViewGeometry, lighting: Lighting) -> Array:
    """A gradient, and the glow around the sun."""
    azimuths, elevations = geometry.azimuths, geometry.elevations
    span = float(np.ptp(elevations))
    heights = np.maximum(elevations - float(np.median(elevations[:, 0])) + random.uniform(0, 0.2) * span, 0) / span
    sky = blend_layers(lighting.zenith, lighting.horizon, np.exp(-((heights / random.uniform(0.15, 0.9)) ** 1.3)))
    sun_distances = np.hypot(azimuths / span - random.normal(0, 1.2), heights - random.uniform(0.05, 0.8))
    glow = random.random() * np.exp(-sun_distances / sample_log_uniform(random, 0.05, 0.7))
    return blend_layers(sky, 1.2 * lighting.lit_cloud, glow)


def add_clouds(
    random: np.random.Generator, sky: Array, geometry: ViewGeometry, weather: Weather, lighting: Lighting
) -> Array:
    """Stars, and up to three layers of clouds behind the terrain."""
    shape = geometry.coverage.shape
    if weather.sun_elevation < NIGHT_ELEVATION:
        stars = random.random(shape, np.float32) ** sample_log_uniform(random, 60, 2000)
        sky = sky + cv2.GaussianBlur(stars, None, random.uniform(0.3, 0.7)) * random.random()
    if weather.cloud_cover and random.random() < 0.06:  # a contrail
        angle, (rows, columns) = random.normal(0, 0.5), np.indices(shape, np.float32)
        offsets = (rows - random.uniform(0, 0.5) * shape[0]) + angle * (columns - shape[1] / 2)
        offsets = offsets / sample_log_uniform(random, 1, 8) + 0.3 * generate_fractal_noise(random, shape, 8, 0.7)
        sky = blend_layers(sky, lighting.lit_cloud, np.exp(-np.minimum(offsets**2, 20)))
    for _ in range(random.integers(1, 4) if weather.cloud_cover else 0):
        densities = _sample_cloud_densities(random, geometry)
        thicknesses = densities + 3.5 * (weather.cloud_cover * random.uniform(0.6, 1.1) - 0.55)
        opacity = apply_smoothstep(thicknesses, sample_log_uniform(random, 0.2, 5))
        opacity *= min(random.uniform(0.4, 1.6), 1) * float(np.exp(-2500 / weather.haze_distance))
        sky = blend_layers(sky, _shade_cloud(random, thicknesses, lighting), opacity)
    return sky


def render_low_clouds(
    random: np.random.Generator, geometry: ViewGeometry, weather: Weather, lighting: Lighting
) -> tuple[Array, Array]:
    """The colors and the opacity of clouds in front of the terrain: a ceiling, a layer in the valleys or patches."""
    shape, elevations = geometry.coverage.shape, geometry.elevations
    skyline_rows = np.minimum((geometry.coverage < 0.5).sum(axis=0), shape[0] - 1)
    skyline_elevations, skyline_distances = (
        values[skyline_rows, np.arange(shape[1])] for values in (elevations, geometry.distances)
    )
    base_elevation = float(np.quantile(skyline_elevations, 1 - weather.low_cloud_cover))
    heights = (elevations - base_elevation) / (float(np.ptp(elevations)) * sample_log_uniform(random, 0.015, 0.15))
    profile = (
        np.minimum(heights, 4),
        np.minimum(-heights - random.uniform(0, 3), 4),
        3 * weather.low_cloud_cover - 1 - np.abs(heights + random.uniform(-1, 2)),
    )[random.choice(3, p=[0.35, 0.2, 0.45])]
    densities = _sample_cloud_densities(random, geometry)
    distance = float(np.median(skyline_distances)) * random.uniform(0.25, 1)
    penetrations = np.log(geometry.distances / distance) + 0.08 * densities
    is_behind = np.maximum(apply_smoothstep(penetrations, random.uniform(0.1, 0.8)), 1 - geometry.coverage)
    opacity = apply_smoothstep(densities + profile, sample_log_uniform(random, 0.4, 5)) * is_behind
    return _shade_cloud(random, densities + 1, lighting), opacity


def _sample_cloud_densities(random: np.random.Generator, geometry: ViewGeometry) -> Array:
    """Standardized noise: upright cumulus, or a horizontal layer in perspective."""
    shape, span = geometry.coverage.shape, float(np.ptp(geometry.azimuths))
    u, v = geometry.azimuths / span, (geometry.elevations - float(geometry.elevations.mean())) / span
    if is_cumulus := random.random() < 0.5:
        v = v * random.uniform(1, 2.5)
    else:
        depths = 0.5 / (np.abs(v + 0.1) + random.uniform(0.2, 0.8))
        u, v = u * depths * sample_log_uniform(random, 0.3, 1.2), depths * random.uniform(0.7, 3)
        v = v + u * random.normal(0, 0.5)
    warp = generate_fractal_noise(random, shape, shape[1] / 8, 0.5) * random.uniform(0, 8)
    wavelength, roughness = sample_log_uniform(random, 24, 180), random.uniform(0.42, 0.68)
    return sample_fractal_noise(random, 450 * u + warp, 450 * v + warp[::-1], wavelength, roughness, is_cumulus)


def _shade_cloud(random: np.random.Generator, thicknesses: Array, lighting: Lighting) -> Array:
    """Thick parts and undersides are darker."""
    blurred = cv2.blur(thicknesses, (int(sample_log_uniform(random, 2, 25)),) * 2)
    offset = int(random.integers(2, 12))
    occlusion = cv2.copyMakeBorder(blurred, offset, 0, 0, 0, cv2.BORDER_REPLICATE)[:-offset] - thicknesses
    darkness = random.uniform(0, 0.5) * occlusion + random.uniform(0, 0.4) * blurred + random.uniform(-0.7, 0.3)
    return blend_layers(lighting.lit_cloud, lighting.shaded_cloud, apply_smoothstep(darkness, 1.5))
