"""Noise, colors and blending for synthetic photos. Colors are float32 BGR, with white at 1."""

import colorsys
import math

import cv2
import numpy as np

from reloc_core.poses import Array

type Range = tuple[float, float]
type ColorRange = tuple[Range, Range, Range]  # of the hue in degrees, the saturation and the value

TEXTURE_SHAPE = 384, 512


def generate_fractal_noise(
    random: np.random.Generator, shape: tuple[int, ...], wavelength: float, roughness: float, is_billowed: bool = False
) -> Array:
    """Standardized noise with octaves from `wavelength` down to one pixel, each `roughness` times as strong."""
    noise, amplitude = np.zeros((1, 1), np.float32), 1.0
    for level in range(max(round(math.log2(wavelength)), 1), -1, -1):
        height, width = ((side >> level) + 3 for side in shape)
        octave = random.random((height // 2 + 2, width // 2 + 2), np.float32) - 0.5
        noise, octave = (cv2.resize(part, (width, height), interpolation=cv2.INTER_CUBIC) for part in (noise, octave))
        noise += amplitude * (np.abs(octave) if is_billowed else octave)
        amplitude *= roughness
    mean, deviation = (value.item() for value in cv2.meanStdDev(noise))
    return (noise[: shape[0], : shape[1]] - mean) / deviation


def sample_fractal_noise(
    random: np.random.Generator, u: Array, v: Array, wavelength: float, roughness: float, is_billowed: bool = False
) -> Array:
    """New fractal noise at the texture coordinates `u` and `v`."""
    noise = generate_fractal_noise(random, TEXTURE_SHAPE, wavelength, roughness, is_billowed)
    u, v = (np.abs(values + random.uniform(0, 1000), dtype=np.float32) for values in (u, v))
    # OpenCV reflects a coordinate in a loop, so large ones are reduced to one period first.
    u, v = (values - 2 * side * np.floor(values / (2 * side)) for values, side in zip((u, v), TEXTURE_SHAPE[::-1]))
    return cv2.remap(noise, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def sample_log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def sample_color(random: np.random.Generator, color_range: ColorRange) -> Array:
    hue, saturation, value = (random.uniform(*bounds) for bounds in color_range)
    return np.array(colorsys.hsv_to_rgb(hue / 360 % 1, saturation, value)[::-1], np.float32)


def apply_smoothstep(values: Array, width: float) -> Array:
    """From 0 at -width / 2 to 1 at width / 2."""
    ramp = (values / width + 0.5).clip(0, 1)
    return ramp * ramp * (3 - 2 * ramp)


def blend_layers(background: Array, foreground: Array, opacity: Array) -> Array:
    """The layers are 3 × height × width, or single colors. NumPy is several times slower with interleaved channels."""
    background, foreground = (layer[:, None, None] if layer.ndim == 1 else layer for layer in (background, foreground))
    return background + (foreground - background) * opacity
