"""Synthetic changes of a scene, its light and the camera, applied to queries in memory. docs/scenes.md lists them.

Each takes an image, its calibration and a random generator, and returns the image and the calibration to locate with.
"""

from dataclasses import replace

import cv2
import numpy as np

from reloc_core.geometry.correction import Correction
from reloc_core.imaging.images import reproject_image

GAMMA = 2.2
CROWD_AREA_RATIO = 0.45


def make_noise(size, cell_count, rng):
    """Smooth noise with about unit variance, and `cell_count` independent values across the image."""
    return cv2.resize(rng.standard_normal((cell_count, cell_count), np.float32), size, interpolation=cv2.INTER_CUBIC)


def make_texture(size, rng):
    """Colored noise with detail at every scale, as natural images have."""
    intensity = sum(make_noise(size, cell_count, rng) for cell_count in (8, 20, 50, 120))
    return np.uint8((rng.uniform(70, 160, 3) + 22 * intensity[..., None]).clip(0, 255))


def apply_gain(image, gain, rng, white_electrons=2000):
    """Multiply the linear intensity, add shot noise, and saturate."""
    electrons = rng.poisson(white_electrons * gain * np.power(image / 255, GAMMA))
    return np.uint8(255 * np.power(np.minimum(electrons / white_electrons, 1), 1 / GAMMA))


def add_crowd(image, camera, rng):
    mask = np.zeros(image.shape[:2], np.uint8)
    while np.count_nonzero(mask) < CROWD_AREA_RATIO * mask.size:
        center, width = rng.uniform((0, 0.5), (1, 0.9)) * camera.size, rng.uniform(0.1, 0.18) * camera.width
        cv2.ellipse(mask, (center.tolist(), (width, 4 * width), 0), 1, cv2.FILLED)
    return cv2.copyTo(make_texture(camera.size, rng), mask, image.copy()), camera


def add_robot_body(image, camera, rng):
    first_row = 2 * camera.height // 3
    return np.vstack([image[:first_row], make_texture(camera.size, np.random.default_rng(0))[first_row:]]), camera


def move_objects(image, camera, rng):
    moved_image, (block_width, block_height) = image.copy(), (camera.width // 3, camera.height // 2)
    for min_x in (0, 0.5):
        x, y = (rng.uniform((min_x, 0.2), (min_x + 1 / 6, 0.5)) * camera.size).astype(int)
        shift = int(rng.uniform(0.01, 0.1) * camera.width) * rng.choice((-1, 1))
        block = np.s_[y : y + block_height, x : x + block_width]
        moved_image[block] = np.roll(image, shift, axis=1)[block]
    return moved_image, camera


def add_projector_dots(image, camera, rng):
    dots = np.float32(rng.random(image.shape[:2]) < 0.01)
    return apply_gain(image[..., 2], 0.6 + 16 * cv2.GaussianBlur(dots, (0, 0), 1), rng), camera


def overexpose_image(image, camera, rng):
    return apply_gain(image, rng.uniform(5, 9), rng), camera


def add_shadows(image, camera, rng):
    is_lit = 2 * make_noise(camera.size, 6, rng) + make_noise(camera.size, 24, rng) > 0
    return apply_gain(image, cv2.blur(np.where(is_lit, 2.5, 0.25), (4, 4))[..., None], rng), camera


def light_with_lamp(image, camera, rng):
    offsets = (camera.make_pixel_grid() - rng.uniform(0.2, 0.8, 2) * camera.size) / (0.17 * camera.width)
    irradiance = 2.5 * (1 + np.square(offsets).sum(axis=2, keepdims=True)) ** -1.5
    return apply_gain(image, irradiance * (0.35, 0.7, 1), rng, white_electrons=300), camera


def crop_quarter(x_ratio, y_ratio):
    def crop_image(image, camera, rng):
        x, y, width, height = (
            int(x_ratio * camera.width),
            int(y_ratio * camera.height),
            *np.floor_divide(camera.size, 2),
        )
        return image[y : y + height, x : x + width], camera.crop_intrinsics(x, y, int(width), int(height))

    return crop_image


def warp_image(create_correction):
    """The image of a lens that differs from its calibration."""

    def warp(image, camera, rng):
        return reproject_image(
            image, camera, replace(camera, correction=create_correction(rng)), cv2.INTER_CUBIC
        ), camera

    return warp


DISTURBANCES = {
    "crowd": add_crowd,
    "body": add_robot_body,
    "moved": move_objects,
    "infrared": add_projector_dots,
    "glare": overexpose_image,
    "sun": add_shadows,
    "lamp": light_with_lamp,
    "zoom": crop_quarter(0.25, 0.25),
    "corner": crop_quarter(0.5, 0),
}
CALIBRATION_FAULTS = {
    "shutter": warp_image(lambda rng: Correction(shear=rng.choice((-0.027, 0.027)))),
    "focal": lambda image, camera, rng: (image, replace(camera, fx=1.03 * camera.fx, fy=1.03 * camera.fy)),
    "stretch": lambda image, camera, rng: (image, replace(camera, fy=1.1 * camera.fy)),
    "barrel": lambda image, camera, rng: (
        reproject_image(image, camera, replace(camera, distortion=(-0.23, 0.12, 0, 0, -0.04)), cv2.INTER_CUBIC),
        camera,
    ),
    "cropped": warp_image(lambda rng: Correction(focal=1 / 3)),
}
ALL_KINDS = {
    "clean": lambda image, camera, rng: (image, camera),
    **DISTURBANCES,
    **CALIBRATION_FAULTS,
    "mirrored": lambda image, camera, rng: (cv2.flip(image, 1), camera),
}
