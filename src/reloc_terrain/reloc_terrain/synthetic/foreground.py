"""Near ridges, trees and artificial objects between the camera and the terrain."""

import cv2
import numpy as np

from reloc_core.poses import Array
from reloc_terrain.synthetic.ground import ROCK_COLORS, SNOW_COLORS
from reloc_terrain.synthetic.textures import (
    ColorRange,
    apply_smoothstep,
    generate_fractal_noise,
    sample_color,
    sample_log_uniform,
)

FOLIAGE_COLORS: ColorRange = (30, 160), (0.2, 0.8), (0.03, 0.4)
HOUSING_COLORS: ColorRange = (0, 360), (0, 0.4), (0, 0.2)
PAINT_COLORS: ColorRange = (0, 360), (0, 0.7), (0.1, 1)
WALL_COLORS: ColorRange = (-150, 60), (0, 0.25), (0.3, 1)


def render_foreground_object(random: np.random.Generator, coverage: Array) -> tuple[Array, Array]:
    """The albedo and the opacity of a random object. A ridge stays below the skyline of `coverage`."""
    shape = coverage.shape
    if random.random() < 0.5:
        color_range, max_contrast = ((ROCK_COLORS, 0.4), (FOLIAGE_COLORS, 0.6), (SNOW_COLORS, 0.08))[
            random.choice(3, p=[0.35, 0.5, 0.15])
        ]
        colors = _render_surface(random, shape, color_range, max_contrast)
        return colors * (1 if color_range is SNOW_COLORS else random.uniform(0.2, 1)), _draw_ridge(random, coverage)
    draw_shape, color_range, max_contrast = [
        (_draw_conifers, FOLIAGE_COLORS, 0.5),
        (_draw_foliage, FOLIAGE_COLORS, 0.5),
        (_draw_housing, HOUSING_COLORS, 0.1),
        (_draw_structure, PAINT_COLORS, 0.2),
    ][random.choice(4, p=[0.45, 0.15, 0.2, 0.2])]
    return _render_surface(random, shape, color_range, max_contrast), draw_shape(random, shape)


def render_clutter(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Overlapping objects in front of a wall: a scene with edges and smooth areas, but without a sky."""
    height, width = shape
    canvas = np.full((height, width, 3), 255 * sample_color(random, WALL_COLORS), np.uint8)
    angle, angle_sigma = random.normal(0, 20), sample_log_uniform(random, 2, 60)
    min_row = height * max(random.uniform(-1, 0.7), 0)
    for _ in range(int(sample_log_uniform(random, 3, 40))):
        center, size = random.uniform((0, min_row), (width, height)), width * sample_log_uniform(random, 0.1, 1)
        for _ in range(int(sample_log_uniform(random, 1, 30))):  # an object, and its smaller parts
            sides = size * random.uniform(0.5, 1), size * sample_log_uniform(random, 0.03, 1)
            box = (
                center + random.normal(0, 0.1 * width, 2),
                sides,
                random.normal(angle, angle_sigma) + 90 * random.integers(2),
            )
            color = sample_color(random, (WALL_COLORS, PAINT_COLORS, HOUSING_COLORS)[random.integers(3)])
            _draw_box_or_ellipse(random, canvas, box, (255 * color).tolist())
            size = max(size * random.uniform(0.4, 0.9), 0.03 * width)
    canvas = cv2.blur(canvas, [int(sample_log_uniform(random, 1, 5)) for _ in range(2)])
    noise = generate_fractal_noise(random, shape, 256, random.uniform(0.3, 0.8))
    return np.stack(cv2.split(canvas)) * (1 + random.uniform(0.02, 0.25) * noise) / 235


def _render_surface(
    random: np.random.Generator, shape: tuple[int, ...], color_range: ColorRange, max_contrast: float
) -> Array:
    noise = generate_fractal_noise(random, shape, sample_log_uniform(random, 4, 256), random.uniform(0.3, 1.1))
    return sample_color(random, color_range)[:, None, None] * (1 + random.uniform(0, max_contrast) * noise).clip(0)


def _draw_ridge(random: np.random.Generator, coverage: Array) -> Array:
    height, width = coverage.shape
    profile = generate_fractal_noise(random, (1, width), width / 2, random.uniform(0.35, 0.6))[0]
    tree_heights = random.random(width) ** 2 * max(random.uniform(-12, 12), 0)
    rows = profile * height * random.uniform(0.01, 0.12) - cv2.blur(tree_heights, (1, 2)).ravel()
    rows += ((1 - coverage).sum(axis=0) - rows).max() + 4
    rows += random.random() * max(height - rows.mean(), 0)
    return (np.arange(height)[:, None] - rows).clip(0, 1).astype(np.float32)


def _draw_conifers(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    height, width = shape
    mask, size = np.zeros(shape, np.uint8), height * sample_log_uniform(random, 0.1, 0.8)
    center, spread = random.uniform(0, width), width * random.uniform(0.05, 0.5)
    top_row = random.uniform(0.1, 1) * (height - size)
    for _ in range(int(sample_log_uniform(random, 1, 80))):
        x, top = random.normal(center, spread), top_row + random.normal(0, 0.25) * size
        depths = np.r_[np.linspace(0, size, 79), height - top + size]
        radii = np.minimum(depths, size) * random.uniform(0.12, 0.3) * random.uniform(0.1, 1, (2, 80))
        outline = np.c_[np.r_[x - radii[0], (x + radii[1])[::-1]], top + np.r_[depths, depths[::-1]]]
        cv2.fillPoly(mask, [outline.astype(np.int32)], 255, cv2.LINE_AA)
    return mask / np.float32(255)


def _draw_foliage(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    rows, columns = np.indices(shape, np.float32) / shape[0]
    x, y = shape[1] / shape[0] * random.beta(0.3, 0.3), random.uniform(-0.1, 1)
    distances = np.hypot(columns - x, (rows - y) * random.uniform(0.5, 1.2)) / random.uniform(0.15, 0.5)
    return apply_smoothstep(4 * (1 - distances) + generate_fractal_noise(random, shape, 32, 0.85), 0.4)


def _draw_housing(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """The defocused edge of a window, in the image's corners or along its border."""
    y, x = (np.linspace(-1, 1, side, dtype=np.float32) + random.normal(0, 0.2) for side in shape)
    exponent = sample_log_uniform(random, 1.2, 8)
    radii = (np.abs(x) ** exponent + np.abs(y[:, None]) ** exponent) ** (1 / exponent)
    return apply_smoothstep(radii - np.quantile(radii[::4, ::4], random.uniform(0.85, 0.99)), random.uniform(0.01, 0.1))


def _draw_structure(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """A few boxes, poles and ellipses that reach the image's bottom."""
    mask, center, angle = np.zeros(shape, np.uint8), random.random(2) * shape[::-1], random.normal(0, 15)
    for _ in range(random.integers(1, 5)):
        x, y = center + random.normal(0, 0.08 * shape[0], 2)
        width, height = (shape[0] * sample_log_uniform(random, 0.01, 0.6) for _ in range(2))
        _draw_box_or_ellipse(
            random, mask, ((x, y), (width, max(height, 2 * (shape[0] - y))), random.normal(angle, 4)), [255]
        )
    return mask / np.float32(255)


def _draw_box_or_ellipse(random: np.random.Generator, canvas: Array, box: tuple, color: list[float]) -> None:
    """`box` is OpenCV's rotated rectangle: the center, the sides and the angle in degrees."""
    if random.random() < 0.25:
        cv2.ellipse(canvas, box, color, cv2.FILLED, cv2.LINE_AA)
    else:
        cv2.fillPoly(canvas, [cv2.boxPoints(box).astype(np.int32)], color, cv2.LINE_AA)
