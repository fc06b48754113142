"""Resolving the optical frame of a camera's messages in TF, and its stereo offset. Nodes and bag readers share it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import get_info_array
from reloc_core.poses import Array, compute_pose_error, invert_pose, make_pose, orthonormalize_pose
from reloc_core.transforms import TransformBuffer, TransformError

MAX_BASELINE_METERS = 5.0
BASELINE_TOLERANCE_RATIO, BASELINE_TOLERANCE_DEGREES = 0.15, 5.0  # between a stereo calibration and TF
FIRST_CAMERA_PATTERN = re.compile(r"left|(cam|camera)_?0|(infra|fisheye)_?1|(^|[_/])l($|[_/])", re.IGNORECASE)
SECOND_CAMERA_PATTERN = re.compile(r"right|(cam|camera)_?1|(infra|fisheye)_?2|(^|[_/])r($|[_/])", re.IGNORECASE)


def select_optical_frame(tf: TransformBuffer, image_frame: str, info_frame: str, base_frame: str = "") -> str:
    """The frame_id of the image or that of its CameraInfo: an optical frame is a descendant of its mount's frames."""
    image_frame, info_frame = image_frame.lstrip("/"), info_frame.lstrip("/")
    if info_frame in ("", image_frame):
        return image_frame
    if image_frame in ("", base_frame.lstrip("/")) or image_frame in _list_ancestors(tf, info_frame):
        return info_frame
    parents = tf.parents
    if info_frame not in parents or info_frame in _list_ancestors(tf, image_frame):
        return image_frame
    is_named_optical = "optical" in info_frame and "optical" not in image_frame
    return info_frame if is_named_optical or image_frame not in parents else image_frame


def list_optical_descendants(tf: TransformBuffer, frame: str) -> list[str]:
    """The descendants of `frame` with "optical" in their names; empty if `frame` has it too."""
    names = [] if "optical" in frame else [name for name in tf.parents if "optical" in name]
    return [name for name in names if frame in _list_ancestors(tf, name)]


def list_stereo_offsets(tf: TransformBuffer, frame: str, info: Any) -> list[Array]:
    """The possible values of `frame_from_optical`, the most likely first.

    The second camera of a stereo pair has the baseline in P. ROS's convention stamps it with the first camera's
    frame, but many drivers give it its own. The other camera's frame in TF decides which, or else the frame's name.
    """
    first_from_second = _parse_baseline(info)
    if first_from_second is None:
        return [np.eye(4)]
    poses = list(_lookup_frame_poses(tf, frame))
    is_first, is_second = _has_pose(poses, first_from_second), _has_pose(poses, invert_pose(first_from_second))
    if is_first == is_second:
        is_first, is_second = bool(FIRST_CAMERA_PATTERN.search(frame)), bool(SECOND_CAMERA_PATTERN.search(frame))
    if is_second and not is_first:
        return [np.eye(4)]
    if not (baseline := np.linalg.norm(first_from_second[:3, 3])) < MAX_BASELINE_METERS:
        raise RelocError(f"the calibration's P has a stereo baseline of {baseline:.3g} m; give P[3] as -fx × metres")
    return [first_from_second, np.eye(4)] if is_first == is_second else [first_from_second]


def _parse_baseline(info: Any) -> Array | None:
    """The second camera's optical frame in the first camera's rectified one. None for a first or single camera."""
    rotation, projection = get_info_array(info, "r"), get_info_array(info, "p")
    fx, tx, fy, ty = projection[[0, 3, 5, 7]].tolist()
    if not (tx or ty) or not (fx > 0 and fy > 0):
        return None
    rotation = rotation.reshape(3, 3)
    is_rotation = np.abs(rotation).max() < 2 and np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-3)
    return orthonormalize_pose(make_pose(rotation if is_rotation else np.eye(3), (-tx / fx, -ty / fy, 0)))


def _list_ancestors(tf: TransformBuffer, frame: str) -> list[str]:
    return [link.parent for link in tf.get_ancestor_links(frame)]


def _lookup_frame_poses(tf: TransformBuffer, frame: str) -> Iterator[Array]:
    parents = tf.parents
    for name in {*parents, *parents.values()} - {frame}:
        with suppress(TransformError):
            yield tf.lookup_transform(frame, name)


def _has_pose(poses: list[Array], expected: Array) -> bool:
    tolerance = BASELINE_TOLERANCE_RATIO * np.linalg.norm(expected[:3, 3])
    nearby_poses = (pose for pose in poses if np.linalg.norm(pose[:3, 3] - expected[:3, 3]) < tolerance)
    return any(compute_pose_error(pose, expected)[1] < BASELINE_TOLERANCE_DEGREES for pose in nearby_poses)
