"""Models of a camera and a depth sensor, applied to an ideal rendered view."""

from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np
from numpy.random import Generator

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.view import View
from reloc_core.poses import Array
from reloc_sim.atrium.facade import DOOR_RECESS_METERS, WINDOW_RECESS_METERS

HORIZON_COLOR, ZENITH_COLOR = np.array([240, 232, 224]), np.array([228, 180, 140])  # BGR
MAX_DEPTH_METERS = 40.0
# The depth's standard deviation is the first plus the second times depth².
DEPTH_SIGMA_METERS, DEPTH_SIGMA_PER_SQUARE_METER = 0.003, 0.0002
MAX_DEPTH_SLOPE = np.tan(np.radians(84))  # a larger incidence angle, or a depth discontinuity, gives no return


def simulate_capture_view(view: View, size: Array, rng: Generator) -> View:
    """Apply low image noise, a small gain variation and the depth sensor model."""
    image = simulate_camera_response(composite_sky(view), rng, gain=rng.normal(1, 0.03), noise_sigma=1.5)
    return replace(view, image=image, depth=simulate_depth_sensor(view, size, rng))


def simulate_query_view(view: View, rng: Generator) -> View:
    """Apply motion blur and a random exposure, white balance, gamma and noise level."""
    blur_kernel = np.zeros((15, 15), np.uint8)
    blur_offset = rng.uniform(-2.5, 2.5, 2) * view.camera.width / 640
    cv2.line(
        blur_kernel,
        *(np.rint(16 * (7 + sign * blur_offset)).astype(int).tolist() for sign in (-1, 1)),
        255,
        1,
        cv2.LINE_8,
        4,
    )
    blurred = cv2.filter2D(composite_sky(view), -1, blur_kernel / blur_kernel.sum())
    gain = np.exp(rng.uniform(-0.45, 0.25)) * rng.normal(1, 0.03, 3)
    return replace(
        view,
        image=simulate_camera_response(blurred, rng, gain, noise_sigma=rng.uniform(2, 6), gamma=rng.uniform(0.85, 1.2)),
    )


def simulate_camera_response(
    image: Array, rng: Generator, gain: Array | float, noise_sigma: float, gamma: float = 1.0
) -> Array:
    """Apply lens blur, `gamma`, `gain` and Gaussian noise."""
    response = np.clip(255 * np.linspace(0, 1, 256)[:, None, None] ** gamma * gain * np.ones(3), 0, 255)
    exposed = cv2.LUT(cv2.GaussianBlur(image, (3, 3), 0.55), response.astype(np.float32))
    exposed += noise_sigma * rng.standard_normal((*image.shape[:2], 1), np.float32)
    return cv2.convertScaleAbs(np.maximum(exposed, 0))


def composite_sky(view: View) -> Array:
    rays = compute_pixel_rays(view.camera.resize_intrinsics(16, 12))
    elevation = np.clip(rays @ view.map_from_camera[2, :3] / np.linalg.norm(rays, axis=-1), 0, 1)[..., None]
    sky = cv2.resize((HORIZON_COLOR + elevation * (ZENITH_COLOR - HORIZON_COLOR)).astype(np.uint8), view.camera.size)
    return cv2.copyTo(view.image, (view.depth > 0).view(np.uint8), sky)


def simulate_depth_sensor(view: View, size: Array, rng: Generator) -> Array:
    def generate_smooth_noise(wavelength_pixels: int) -> Array:
        shape = view.camera.height // wavelength_pixels + 1, view.camera.width // wavelength_pixels + 1
        return cv2.resize(rng.standard_normal(shape, np.float32), view.camera.size, interpolation=cv2.INTER_CUBIC)

    depth, pose = view.depth, view.map_from_camera.astype(np.float32)
    depth_gradient = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) / 2
    dropout_noise = generate_smooth_noise(12)
    oblique_mask = depth_gradient * view.camera.focal_length > MAX_DEPTH_SLOPE * depth * (1 + 0.2 * dropout_noise)
    # Only window glass is recessed this far into a wall.
    x, y = (np.abs(compute_pixel_rays(view.camera) @ pose[axis, :3] * depth + pose[axis, 3]) for axis in range(2))
    glass_mask = (
        np.maximum(x - float(size[0]) / 2, y - float(size[1]) / 2) > (DOOR_RECESS_METERS + WINDOW_RECESS_METERS) / 2
    )
    invalid_mask = (
        oblique_mask
        | (glass_mask & (dropout_noise < 0.5))
        | (dropout_noise > 2.6)
        | (depth > MAX_DEPTH_METERS)
        | (depth == 0)
    )
    return np.where(
        invalid_mask,
        0,
        depth + (DEPTH_SIGMA_METERS + DEPTH_SIGMA_PER_SQUARE_METER * depth**2) * generate_smooth_noise(3),
    )


@lru_cache(maxsize=2)
def compute_pixel_rays(camera: Camera) -> Array:
    return camera.unproject_pixels(camera.make_pixel_grid()).astype(np.float32)
