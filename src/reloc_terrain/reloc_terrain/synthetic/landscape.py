"""Procedural mountains."""

import cv2
import numpy as np

from reloc_core.map.terrain_layers import Terrain
from reloc_core.poses import Array


def generate_noise(random: np.random.Generator, shape: tuple[int, int], wavelength: float) -> Array:
    """Smooth float32 noise with a standard deviation near 1, whose features are `wavelength` cells wide."""
    coarse_shape = [int(side / wavelength) + 3 for side in shape]
    coarse = random.standard_normal(coarse_shape, np.float32)
    return cv2.resize(coarse, None, fx=wavelength, fy=wavelength, interpolation=cv2.INTER_CUBIC)[: shape[0], : shape[1]]


def generate_terrain(
    seed: int, side_cells: int = 400, cell_size: float = 50.0, relief: float = 1200.0, roughness: float = 0.45
) -> Terrain:
    """Ridged fractal mountains of about `relief` meters, with lakes in the lowest valleys.

    `roughness` is the ratio of each octave's amplitude to the previous one's.
    """
    random, shape = np.random.default_rng(seed), (side_cells, side_cells)
    heights, weights = np.zeros(shape, np.float32), np.ones(shape, np.float32)
    wavelength, amplitude = 5000 / cell_size, 1.0
    while wavelength >= 2:
        ridges = np.exp(-1.5 * np.abs(generate_noise(random, shape, wavelength)))
        heights += amplitude * weights * ridges
        weights = np.minimum(1.2 * heights, 1)  # Valleys are smoother than summits.
        wavelength, amplitude = wavelength / 2.1, amplitude * roughness
    heights *= relief / heights.max()
    lake_height = np.quantile(heights, 0.04)
    return Terrain(np.maximum(heights, lake_height), cell_size, heights <= lake_height)
