"""Rigid transforms as 4×4 float64 arrays, and their covariance in ROS's convention."""

import math
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation

Array = NDArray[Any]


def make_pose(rotation: ArrayLike, position: ArrayLike) -> Array:
    pose = np.zeros((4, 4))
    pose[:3, :3], pose[:3, 3], pose[3, 3] = rotation, position, 1
    return pose


def make_pose_from_quaternion(position: ArrayLike, quaternion_xyzw: ArrayLike) -> Array:
    return make_pose(Rotation.from_quat(quaternion_xyzw).as_matrix(), position)


def pose_to_quaternion(pose: Array) -> Array:
    """The rotation as x, y, z, w, with w not negative."""
    quaternion = Rotation.from_matrix(pose[:3, :3]).as_quat()
    return -quaternion if quaternion[3] < 0 else quaternion


def invert_pose(pose: Array) -> Array:
    return make_pose(pose[:3, :3].T, -pose[:3, :3].T @ pose[:3, 3])


def orthonormalize_pose(pose: Array) -> Array:
    """Replace the rotation block of `pose` with the nearest orthogonal matrix."""
    u, _, vt = np.linalg.svd(pose[:3, :3])
    return make_pose(u @ vt, pose[:3, 3])


def transform_points(pose: Array, points: Array) -> Array:
    return points @ pose[:3, :3].T + pose[:3, 3]


def normalize_vectors(vectors: Array) -> Array:
    """Scale to unit length along the last axis. A zero vector stays zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


def make_look_at_pose(position: ArrayLike, target: ArrayLike, up: ArrayLike) -> Array:
    """The optical frame (x right, y down, z forward) of an upright camera."""
    forward = np.asarray(target, float) - np.asarray(position, float)
    right = np.cross(forward, np.asarray(up, float))
    axes = np.stack([right, np.cross(forward, right), forward], axis=1)
    return make_pose(axes / np.linalg.norm(axes, axis=0), position)


def estimate_up(poses: Array) -> Array:
    """Estimate the up vector, assuming that cameras have no roll. Their mean -y axis resolves any ambiguity."""
    right_axes, mean_up, mean_backward = poses[:, :3, 0], -poses[:, :3, 1].mean(axis=0), -poses[:, :3, 2].mean(axis=0)
    # In a nadir survey the -y axes cancel, and -z points up.
    up_prior = mean_up * np.linalg.norm(mean_up) + 0.03 * mean_backward + 1e-9
    return normalize_vectors(np.linalg.solve(right_axes.T @ right_axes / len(poses) + 0.01 * np.eye(3), up_prior))


def compute_angle(first: Array, second: Array) -> float:
    """The angle between two vectors, in degrees."""
    (x, y, z), (u, v, w) = first.tolist(), second.tolist()
    sine = math.hypot(y * w - z * v, z * u - x * w, x * v - y * u)
    return math.degrees(math.atan2(sine, x * u + y * v + z * w))


def apply_pose_delta(pose: Array, delta: Array) -> Array:
    """Apply the 6-vector `delta`: a translation, then a rotation vector about the parent frame's fixed axes."""
    return make_pose(cv2.Rodrigues(delta[3:])[0] @ pose[:3, :3], pose[:3, 3] + delta[:3])


def compute_pose_delta(pose: Array, reference: Array) -> Array:
    """The delta from `reference` to `pose`, as `apply_pose_delta` takes it: the error that a covariance describes.

    Stacks of poses give one row each.
    """
    rotation = Rotation.from_matrix(pose[..., :3, :3] @ reference[..., :3, :3].mT)
    return np.concatenate([pose[..., :3, 3] - reference[..., :3, 3], rotation.as_rotvec()], axis=-1)


def interpolate_poses(start_pose: Array, end_pose: Array, fraction: float) -> Array:
    """The pose at constant velocity: `start_pose` at `fraction` 0, `end_pose` at 1, and extrapolated beyond."""
    return apply_pose_delta(start_pose, fraction * compute_pose_delta(end_pose, start_pose))


def compute_pose_error(pose: Array, reference: Array) -> tuple[float, float]:
    """The translation error in map units and the rotation error in degrees."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = (pose[:3, :3] @ reference[:3, :3].T).tolist()
    angle = math.atan2(math.hypot(zy - yz, xz - zx, yx - xy), xx + yy + zz - 1)
    return math.dist(pose[:3, 3].tolist(), reference[:3, 3].tolist()), math.degrees(angle)


@dataclass(frozen=True)
class Similarity:
    """A similarity transform: x ↦ scale · rotation · x + translation."""

    scale: float = 1.0
    rotation: Array = field(default_factory=lambda: np.eye(3))
    translation: Array = field(default_factory=lambda: np.zeros(3))

    def transform_points(self, points: Array) -> Array:
        return self.scale * np.asarray(points, float) @ self.rotation.T + self.translation

    def transform_pose(self, pose: Array) -> Array:
        return make_pose(self.rotation @ pose[:3, :3], self.transform_points(pose[:3, 3]))

    def transform_covariance(self, covariance: Array) -> Array:
        jacobian = np.zeros((6, 6))
        jacobian[:3, :3], jacobian[3:, 3:] = self.scale * self.rotation, self.rotation
        result = jacobian @ covariance @ jacobian.T
        return (result + result.T) / 2

    def compute_inverse(self) -> Similarity:
        return Similarity(1 / self.scale, self.rotation.T, -self.rotation.T @ self.translation / self.scale)

    def __matmul__(self, other: Similarity) -> Similarity:
        return Similarity(
            self.scale * other.scale, self.rotation @ other.rotation, self.transform_points(other.translation)
        )
