"""The effects of a lens, a sensor and a camera's processing."""

import cv2
import numpy as np

from reloc_core.poses import Array
from reloc_terrain.synthetic.textures import generate_fractal_noise


def sample_gains(random: np.random.Generator, shape: tuple[int, ...], degradation: float) -> Array:
    """The exposure, the color cast and the vignetting, as 3 × height × width factors."""
    y, x = (np.linspace(-1, 1, side, dtype=np.float32) for side in shape)
    vignetting = 1 - degradation * random.uniform(0, 0.25) * (x**2 + y[:, None] ** 2)
    gains = np.exp(degradation * (random.normal(0, 0.25) + random.normal(0, 0.07, 3))).astype(np.float32)
    return gains[:, None, None] * vignetting


def sample_glare_opacity(random: np.random.Generator, shape: tuple[int, ...], degradation: float) -> Array:
    """The uneven veil of a fogged window or of stray light, which only some photos have."""
    if random.random() >= 0.3 * degradation:
        return np.zeros(shape, np.float32)
    densities = generate_fractal_noise(random, shape, shape[1] / 2, 0.35) * random.uniform(0.1, 0.4)
    return 1 - np.exp(-random.uniform(0.2, 2) * np.exp(densities))


def capture_image(random: np.random.Generator, exposed_image: Array, degradation: float) -> Array:
    """BGR uint8 from 3 × height × width, with a tone curve, blur, sharpening, noise and JPEG compression."""
    image = cv2.merge(list(exposed_image.clip(0, 1) ** float(np.exp(degradation * random.normal(0, 0.25)))))
    image = cv2.GaussianBlur(image, None, 0.3 + degradation * 1.3 * random.random() ** 3)
    sharpening = degradation * max(random.uniform(-1, 1), 0)
    image = cv2.addWeighted(image, 1 + sharpening, cv2.GaussianBlur(image, None, 1), -sharpening, 0)
    noise = random.standard_normal(image.shape[:2], np.float32) * (0.002 + degradation * 0.025 * random.random() ** 3)
    image = cv2.convertScaleAbs(np.maximum(image + cv2.merge([noise] * 3), 0), alpha=255)
    quality = round(98 - degradation * 60 * random.random() ** 2)
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_COLOR)
