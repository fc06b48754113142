"""Pose samplers. Distances are in scene depths and angles in degrees, except for the fields of SamplingConfig."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from reloc_core.errors import RelocError
from reloc_core.poses import Array, interpolate_poses, make_look_at_pose, make_pose
from reloc_sim.sampling.site import SceneStatistics

# The mixture weights of "auto". In scenes with little geometry visible at a distance, the last two are rejected more.
SAMPLER_WEIGHTS = {"around": 0.25, "between": 0.08, "level": 0.17, "free": 0.5}
# Per-axis standard deviations of position and rotation.
PERTURBATION_SIGMAS = [(0.04, 5.0), (0.1, 10.0), (0.18, 15.0)]
ORBIT_PROBABILITY = 0.5  # that a perturbed pose is aimed at the original pose's look-at point
LEVEL_PITCH_SIGMA_DEGREES = 12.0  # about a random fraction of a captured pitch
FREE_PITCH_RANGE_DEGREES = (-90.0, 5.0)
ROLL_SIGMA_DEGREES = 5.0
GRID_RADIUS, GRID_STEP_COUNT, GRID_HEADING_COUNT = 0.35, 12, 8  # 3 m in steps of 25 cm at a scene depth of 8.6 m


@dataclass(frozen=True)
class SamplingConfig:
    """The sampler and its parameters, in map units."""

    name: str = "auto"  # a key of SAMPLERS
    box: Array | None = None  # two opposite corners, along the map's axes
    trajectory: Array | None = None  # n × 4 × 4 poses of the optical frame
    spacing: float | None = None  # of the grid
    reach: float | None = None  # the grid's radius about each captured pose

    def __post_init__(self) -> None:
        if self.name == "box" and self.box is None:
            raise RelocError("sampling in a box needs its two corners; specify them with --box")
        if self.name == "trajectory" and (self.trajectory is None or not len(self.trajectory)):
            raise RelocError("sampling along a trajectory needs its poses; specify them with --along")

    def shift_origin(self, origin: Array) -> SamplingConfig:
        """The same configuration in a frame that is translated to `origin`."""
        box = None if self.box is None else np.reshape(self.box, (2, 3)) - origin
        trajectory = None if self.trajectory is None else make_pose(np.eye(3), -origin) @ self.trajectory
        return replace(self, box=box, trajectory=trajectory)


def sample_auto(scene: SceneStatistics, sampling: SamplingConfig, rng: Generator) -> Array:
    weights = np.array([*SAMPLER_WEIGHTS.values()])
    return SAMPLERS[rng.choice([*SAMPLER_WEIGHTS], p=weights / weights.sum())](scene, sampling, rng)


def sample_around(scene: SceneStatistics, sampling: SamplingConfig, rng: Generator) -> Array:
    index = rng.integers(len(scene.poses))
    return perturb_pose(
        scene.poses[index], scene.median_depths[index], PERTURBATION_SIGMAS[rng.integers(len(PERTURBATION_SIGMAS))], rng
    )


def sample_between(scene: SceneStatistics, sampling: SamplingConfig, rng: Generator) -> Array:
    """Interpolate between a captured pose and another, whose distance rank is log-uniform, and perturb the result."""
    index = rng.integers(len(scene.poses))
    sorted_indices = np.argsort(np.linalg.norm(scene.positions - scene.positions[index], axis=1), kind="stable")
    neighbor_index = sorted_indices[min(int(len(scene.poses) ** rng.random()), len(scene.poses) - 1)]
    pose = interpolate_poses(scene.poses[index], scene.poses[neighbor_index], rng.random())
    return perturb_pose(pose, scene.median_depths[index], PERTURBATION_SIGMAS[rng.integers(2)], rng)


def sample_level(scene: SceneStatistics, sampling: SamplingConfig, rng: Generator) -> Array:
    """Sample a position at a captured height, a pitch near the captured one, and a uniform heading."""
    pose = scene.poses[rng.integers(len(scene.poses))]
    position = sample_point_in_hull(scene, rng, height=pose[:3, 3] @ scene.up + rng.normal(0, 0.03 * scene.scene_depth))
    pitch = rng.normal(compute_pitch(pose, scene.up) * rng.random(), LEVEL_PITCH_SIGMA_DEGREES)
    return make_upright_pose(position, scene.up, rng.uniform(0, 360), pitch, rng.normal(0, ROLL_SIGMA_DEGREES))


def sample_free(scene: SceneStatistics, sampling: SamplingConfig, rng: Generator) -> Array:
    return sample_pose_at_position(sample_point_in_hull(scene, rng), scene.up, rng)


def sample_grid(scene: SceneStatistics, sampling: SamplingConfig, rng: Generator) -> Array:
    max_radius = sampling.reach or GRID_RADIUS * scene.scene_depth
    spacing = sampling.spacing or max_radius / GRID_STEP_COUNT
    pose, direction = scene.poses[rng.integers(len(scene.poses))], rng.normal(size=3)
    # The position must stay within max_radius after snapping to the grid.
    radius = max(0.0, max_radius - spacing * 3**0.5 / 2) * rng.random() ** (1 / 3)
    position = np.round((pose[:3, 3] + radius * direction / np.linalg.norm(direction)) / spacing) * spacing
    return make_upright_pose(
        position,
        scene.up,
        rng.integers(GRID_HEADING_COUNT) * 360 / GRID_HEADING_COUNT,
        compute_pitch(pose, scene.up),
        0,
    )


def sample_box(scene: SceneStatistics, sampling: SamplingConfig, rng: Generator) -> Array:
    assert sampling.box is not None
    first_corner, opposite_corner = np.reshape(sampling.box, (2, 3))
    return sample_pose_at_position(first_corner + rng.random(3) * (opposite_corner - first_corner), scene.up, rng)


def sample_trajectory(scene: SceneStatistics, sampling: SamplingConfig, rng: Generator) -> Array:
    assert sampling.trajectory is not None
    index, fraction = divmod(rng.uniform(0, len(sampling.trajectory) - 1), 1)
    segment = sampling.trajectory[int(index) : int(index) + 2]
    return perturb_pose(
        interpolate_poses(segment[0], segment[-1], fraction), scene.scene_depth, PERTURBATION_SIGMAS[0], rng
    )


SAMPLERS: dict[str, Callable[[SceneStatistics, SamplingConfig, Generator], Array]] = {
    sampler.__name__.removeprefix("sample_"): sampler
    for sampler in (
        sample_auto,
        sample_around,
        sample_between,
        sample_level,
        sample_free,
        sample_grid,
        sample_box,
        sample_trajectory,
    )
}


def perturb_pose(pose: Array, depth: float, sigmas: tuple[float, float], rng: Generator) -> Array:
    position = pose[:3, 3] + rng.normal(0, sigmas[0] * depth, 3)
    if rng.random() < ORBIT_PROBABILITY:
        pose = make_look_at_pose(position, pose[:3, 3] + depth * pose[:3, 2], -pose[:3, 1])
    perturbation = Rotation.from_rotvec(rng.normal(0, sigmas[1], 3), degrees=True)
    return make_pose(pose[:3, :3] @ perturbation.as_matrix(), position)


def sample_point_in_hull(scene: SceneStatistics, rng: Generator, height: float | None = None) -> Array:
    """Sample uniformly in the scene's convex hull, or in its cross-section at `height`."""
    points = rng.uniform(scene.hull_vertices.min(axis=0), scene.hull_vertices.max(axis=0), (64, 3))
    if height is not None:
        points += np.outer(height - points @ scene.up, scene.up)
    return points[scene.contains_points(points).argmax()]


def sample_pose_at_position(position: Array, up: Array, rng: Generator) -> Array:
    return make_upright_pose(
        position, up, rng.uniform(0, 360), rng.uniform(*FREE_PITCH_RANGE_DEGREES), rng.normal(0, ROLL_SIGMA_DEGREES)
    )


def compute_pitch(pose: Array, up: Array) -> float:
    return float(np.degrees(np.arcsin(np.clip(pose[:3, 2] @ up, -1, 1))))


def make_upright_pose(position: Array, up: Array, heading: float, pitch: float, roll: float) -> Array:
    """`heading` is counter-clockwise from the map's x axis (y, if x is nearly `up`); `pitch` is above the horizon."""
    axis = np.eye(3)[int(abs(up[0]) > 0.9)]
    level_rotation = make_look_at_pose(np.zeros(3), axis - (axis @ up) * up, up)[:3, :3]
    return make_pose(
        level_rotation @ Rotation.from_euler("YXZ", [-heading, pitch, roll], degrees=True).as_matrix(), position
    )
