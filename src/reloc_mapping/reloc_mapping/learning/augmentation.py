"""Image augmentation: blur, noise, exposure, grayscale conversion and occlusion."""

import cv2
import numpy as np

from reloc_core.poses import Array

INTENSITY_LEVELS = np.arange(256)[:, None, None] / 255


def add_motion_blur(image: Array, width_fraction: float, rng: np.random.Generator) -> Array:
    """Blur along a random direction, over `width_fraction` of the image width."""
    radius, angle = width_fraction * image.shape[1] / 2, rng.uniform(0, np.pi)
    center = int(radius) + 1
    offset = radius * np.array([np.cos(angle), np.sin(angle)])
    line = np.zeros((2 * center + 1,) * 2, np.uint8)
    endpoints = np.rint(16 * (center + np.array([-offset, offset]))).astype(int).tolist()
    cv2.line(line, *endpoints, 255, lineType=cv2.LINE_AA, shift=4)
    kernel = line.astype(np.float32) + line[::-1, ::-1]  # symmetric, so that the image is not shifted
    return cv2.filter2D(image, -1, kernel / kernel.sum())


def jitter_exposure(image: Array, gain: float, rng: np.random.Generator) -> Array:
    tone_curve = INTENSITY_LEVELS ** np.exp(rng.normal(0, 0.15)) * gain * np.exp(rng.normal(0, 0.05, 3))
    return cv2.LUT(image, (tone_curve.clip(0, 1) * 255).astype(np.uint8))


def add_noise(image: Array, sigma: float, rng: np.random.Generator) -> Array:
    return cv2.add(image, rng.standard_normal(image.shape, np.float32) * np.float32(sigma), dtype=cv2.CV_8U)


def sample_ellipse(image: Array, rng: np.random.Generator) -> tuple[list[float], list[float], float]:
    size = np.array(image.shape[1::-1])
    return (rng.random(2) * size).tolist(), (rng.uniform(0.1, 0.5, 2) * size).tolist(), rng.uniform(0, 180)


def add_occlusion(image: Array, rng: np.random.Generator) -> Array:
    return cv2.ellipse(image.copy(), sample_ellipse(image, rng), rng.uniform(0, 200, 3).tolist(), cv2.FILLED)


def add_clutter(image: Array, texture: Array, rng: np.random.Generator) -> Array:
    """Cover up to about half of `image` in place with ellipses of `texture`, and return their mask."""
    mask = np.zeros(image.shape[:2], np.uint8)
    for _ in range(rng.integers(3, 14)):
        cv2.ellipse(mask, sample_ellipse(image, rng), 1, cv2.FILLED)
    texture = cv2.resize(texture, image.shape[1::-1])[..., rng.permutation(3)]
    cv2.copyTo(texture, mask, image)
    return mask > 0


def augment_image(image: Array, rng: np.random.Generator) -> Array:
    """Apply a random combination of augmentations to `image`, which has the network's input size."""
    if rng.random() < 0.1:
        image = add_occlusion(image, rng)
    if rng.random() < 0.25:
        image = add_motion_blur(image, rng.uniform(0.005, 0.06), rng)
    elif rng.random() < 0.5:
        image = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.3, 0.9))
    image = jitter_exposure(image, np.exp(rng.normal(0, 0.2)), rng)
    if rng.random() < 0.15:
        image = add_noise(image, rng.uniform(2, 20), rng)
    if rng.random() < 0.1:
        image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    return image
