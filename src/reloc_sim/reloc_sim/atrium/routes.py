"""Capture and query poses. The atrium is centered on the origin, and z is up."""

import numpy as np
from numpy.random import Generator

from reloc_core.poses import Array
from reloc_sim.sampling.samplers import make_upright_pose

UP = np.array([0.0, 0.0, 1.0])
CAMERA_HEIGHT_METERS = 1.55
PITCH_PERIOD_FRAMES, HEADING_PERIOD_FRAMES = 10, 17

# Three laps: facing the walls; facing forward and down; near the center, pitched up towards the upper floors.
# Columns: fraction of the maximum radius; then in degrees, heading from outward, its amplitude, pitch, its amplitude.
LAP_PARAMETERS = np.array([[1.0, 0, 25, 6, 22], [0.7, 115, 50, -16, 12], [0.38, 0, 30, 12, 20]])


def compute_capture_route(size: Array, frame_count: int) -> Array:
    """One row per frame: x, y, heading from the x axis, heading amplitude, pitch and pitch amplitude."""
    lap_progress = np.linspace(0, len(LAP_PARAMETERS), frame_count, endpoint=False)
    knots = np.add.outer(np.arange(len(LAP_PARAMETERS)), [0.06, 0.94]).ravel()
    radius_ratio, heading, *other_parameters = (
        np.interp(lap_progress, knots, np.repeat(column, 2)) for column in LAP_PARAMETERS.T
    )
    circle = np.stack([np.cos(2 * np.pi * lap_progress), np.sin(2 * np.pi * lap_progress)], axis=1)
    rounded_square = circle / np.linalg.norm(circle, ord=4, axis=1, keepdims=True)
    floor_size = size[:2]
    max_radii = floor_size / 2 - np.maximum(2, floor_size / 8)
    return np.column_stack(
        [rounded_square * max_radii * radius_ratio[:, None], heading + 360 * lap_progress, *other_parameters]
    )


def generate_capture_poses(size: Array, frame_count: int, rng: Generator) -> Array:
    poses = []
    for frame_index, (x, y, heading, heading_amplitude, pitch, pitch_amplitude) in enumerate(
        compute_capture_route(size, frame_count)
    ):
        heading += heading_amplitude * np.sin(2 * np.pi * frame_index / HEADING_PERIOD_FRAMES)
        pitch += np.interp(size[2], [4, 18], [-10, 0])  # a lower pitch keeps low walls in view
        pitch += pitch_amplitude * np.sin(2 * np.pi * frame_index / PITCH_PERIOD_FRAMES)
        poses.append(
            make_upright_pose(rng.normal((x, y, CAMERA_HEIGHT_METERS), 0.03), UP, *rng.normal((heading, pitch, 0), 1.5))
        )
    return np.array(poses)


def sample_ground_pose(size: Array, rng: Generator) -> Array:
    return make_upright_pose(
        sample_position(size, rng.uniform(1.2, 1.9), rng), UP, rng.uniform(0, 360), rng.normal(3, 8), rng.normal(0, 2)
    )


def sample_aerial_pose(size: Array, rng: Generator) -> Array:
    height = rng.uniform(min(3, size[2] / 2), size[2])
    return make_upright_pose(
        sample_position(size, height, rng), UP, rng.uniform(0, 360), rng.uniform(-90, -30), rng.normal(0, 2)
    )


def sample_position(size: Array, height: float, rng: Generator) -> Array:
    return np.append(rng.uniform(-1, 1, 2) * (size[:2] / 2 - 2), height)
