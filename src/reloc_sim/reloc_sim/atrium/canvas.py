"""Procedural textures. Lengths are in metres, x points right and y up, and colors are BGR from 0 to 255."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from reloc_core.poses import Array

TEXELS_PER_METER = 64


class Canvas:
    def __init__(self, pixels: Array, rng: Generator) -> None:
        self.pixels, self.rng = pixels, rng
        self.height, self.width = np.divide(pixels.shape[:2], TEXELS_PER_METER)

    @classmethod
    def from_color(cls, width: float, height: float, color: ArrayLike, rng: Generator) -> Canvas:
        return cls(np.full((meters_to_texels(height), meters_to_texels(width), 3), color, np.float32), rng)

    def get_region(self, x: float, y: float, width: float, height: float) -> Canvas:
        """A writable view of the rectangle whose lower left corner is (x, y). It is never empty."""
        row_count, column_count = self.pixels.shape[:2]
        top = min(max(row_count - round((y + height) * TEXELS_PER_METER), 0), row_count - 1)
        left = min(max(round(x * TEXELS_PER_METER), 0), column_count - 1)
        return Canvas(
            self.pixels[top : top + meters_to_texels(height), left : left + meters_to_texels(width)], self.rng
        )

    def get_inset_region(self, margin: float) -> Canvas:
        return self.get_region(margin, margin, self.width - 2 * margin, self.height - 2 * margin)

    def sample_region(self, width: float, height: float) -> Canvas:
        x, y = self.rng.random(2) * np.maximum([self.width - width, self.height - height], 0)
        return self.get_region(x, y, width, height)

    def blend_color(self, color: ArrayLike, opacity: Array | float = 1.0) -> Canvas:
        self.pixels += (np.asarray(color, np.float32) - self.pixels) * np.asarray(opacity, np.float32)[..., None]
        return self

    def generate_noise(self, max_wavelength: float, aspect_ratio: float = 1, persistence: float = 0.7) -> Array:
        """Fractal noise with a standard deviation of about 1, in octaves from `max_wavelength` down to one texel.

        `aspect_ratio` is its features' height over width, and `persistence` the amplitude ratio of successive octaves.
        """
        row_count, column_count = self.pixels.shape[:2]
        noise, wavelength_texels, weight = (
            np.zeros((1, 1), np.float32),
            max_wavelength * TEXELS_PER_METER,
            (1 - persistence**2) ** 0.5,
        )
        while wavelength_texels >= 1.4:
            shape = int(row_count / wavelength_texels / aspect_ratio) + 2, int(column_count / wavelength_texels) + 2
            noise = cv2.resize(noise, shape[::-1], interpolation=cv2.INTER_CUBIC)
            noise += weight * self.rng.standard_normal(shape, np.float32)
            wavelength_texels, weight = wavelength_texels / 2, weight * persistence
        return cv2.resize(noise, (column_count, row_count))

    def apply_noise(
        self, max_wavelength: float, amplitude: float, aspect_ratio: float = 1, persistence: float = 0.7
    ) -> Canvas:
        """Multiply the pixels by 1 + `amplitude` × fractal noise."""
        self.pixels *= (1 + amplitude * self.generate_noise(max_wavelength, aspect_ratio, persistence))[..., None]
        return self

    def generate_blob_mask(self, edge_noise: float = 0.25, edge_width: float = 0.3) -> Array:
        """The opacity mask of an ellipse that fills the canvas, with its outline perturbed by `edge_noise`."""
        y, x = (np.linspace(-1, 1, count, dtype=np.float32) for count in self.pixels.shape[:2])
        edge_distance = 1 - np.hypot(y[:, None], x)
        if edge_noise:
            edge_distance = np.minimum(
                edge_distance - edge_noise * (1 + self.generate_noise(min(self.width, self.height) / 3)), edge_distance
            )
        return np.clip(edge_distance / edge_width, 0, 1)

    def draw_masonry(
        self, brick_size: tuple[float, float], color: ArrayLike, color_sigma: float, joint_color: ArrayLike
    ) -> Canvas:
        """Draw bricks or slabs in a running bond, each with a random color gain."""
        brick_length, course_height = map(meters_to_texels, brick_size)
        y, x = np.arange(self.pixels.shape[0])[:, None], np.arange(self.pixels.shape[1])
        x = x + (y // course_height % 2) * (brick_length // 2)
        grid_shape = y.max() // course_height + 1, x.max() // brick_length + 1
        brick_gains = self.rng.normal(1, color_sigma, (*grid_shape, 1)) + self.rng.normal(
            0, color_sigma / 7, (*grid_shape, 3)
        )
        brick_gains[self.rng.random(grid_shape) < 0.03] *= 0.65
        self.pixels[:] = (brick_gains * np.asarray(color)).astype(np.float32)[y // course_height, x // brick_length]
        self.pixels[(y % course_height == 0) | (x % brick_length == 0)] = joint_color
        return self

    def draw_leaves(self, opacity: Array | float = 1.0) -> Canvas:
        leaf_color = self.rng.uniform((35, 95, 50), (65, 135, 105))
        leaf_canvas = (
            Canvas(np.full_like(self.pixels, leaf_color), self.rng)
            .apply_noise(0.12, 0.4, persistence=0.8)
            .apply_noise(1, 0.15)
        )
        leaf_canvas.blend_color(
            sample_paint_color(self.rng), (leaf_canvas.generate_noise(0.06) > self.rng.uniform(1.2, 3)) * 0.9
        )
        return self.blend_color(leaf_canvas.pixels, opacity)

    def draw_text(self, text: str, color: ArrayLike, opacity: Array | float = 1.0) -> Canvas:
        """Draw `text`, scaled to fill the canvas."""
        (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_DUPLEX, 2, 4)
        mask = np.zeros((height + 24, width + 24), np.uint8)
        cv2.putText(mask, text, (12, height + 10), cv2.FONT_HERSHEY_DUPLEX, 2, 255, 4, cv2.LINE_AA)
        return self.blend_color(
            color, cv2.resize(mask, self.pixels.shape[1::-1], interpolation=cv2.INTER_AREA) / 255 * opacity
        )

    def draw_random_polyline(self, color: ArrayLike, thickness: int, vertex_count: int) -> Canvas:
        """Draw a random walk from left to right: a crack if thin, graffiti if thick."""
        row_count, column_count = self.pixels.shape[:2]
        x = np.linspace(0.1, 0.9, vertex_count) + self.rng.normal(0, 0.04, vertex_count)
        y = self.rng.normal(size=vertex_count).cumsum()
        polyline = np.stack([x * column_count, (0.1 + 0.8 * (y - y.min()) / np.ptp(y)) * row_count], axis=1).astype(
            np.int32
        )
        mask = cv2.polylines(
            np.zeros((row_count, column_count), np.uint8), [polyline], False, 255, thickness, cv2.LINE_AA
        )
        return self.blend_color(color, mask / 300)


def meters_to_texels(length: float) -> int:
    return max(1, round(length * TEXELS_PER_METER))


def sample_paint_color(rng: Generator) -> Array:
    """Sample a saturated BGR color with a uniform hue."""
    hue_saturation_value = rng.uniform((0, 0.35, 110), (360, 0.8, 220)).astype(np.float32)
    return cv2.cvtColor(hue_saturation_value[None, None], cv2.COLOR_HSV2BGR)[0, 0]
