"""Validation of the arguments of the Python API."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.poses import Array, orthonormalize_pose

MAX_COORDINATE = 1e15
MAX_ROTATION_ERROR = 0.01  # of an element of a rotation matrix


def parse_path(value: Any) -> Path:
    with suppress(TypeError, UnicodeError):
        if b"\0" not in os.fsencode(value):
            return Path(os.fsdecode(value))
    raise RelocError(f"path must be a str or Path that is a valid file name; got {type(value).__name__}")


def convert_to_finite_array(value: Any, shape: tuple[int, ...]) -> Array | None:
    """None unless `value` is an array of finite numbers with this `shape`."""
    with suppress(TypeError, ValueError):
        array = np.asarray(value)
        if array.shape == shape and array.dtype.kind in "iuf" and np.isfinite(array).all():
            return array.astype(float)
    return None


def parse_optional_pose(value: Any, name: str) -> Array | None:
    if value is None:
        return None
    if (pose := convert_to_finite_array(value, (4, 4))) is None:
        raise RelocError(f"{name} must be a finite 4×4 matrix or None; got an invalid {type(value).__name__}")
    return pose


def parse_rigid_pose(value: Any, name: str) -> Array:
    """Rounding errors of the rotation are removed."""
    if (pose := convert_to_finite_array(value, (4, 4))) is not None and np.abs(pose).max() <= MAX_COORDINATE:
        rigid_pose = orthonormalize_pose(pose)
        if np.allclose(pose, rigid_pose, atol=MAX_ROTATION_ERROR) and np.linalg.det(rigid_pose[:3, :3]) > 0:
            return rigid_pose
    raise RelocError(
        f"{name} must be a 4×4 matrix of a rotation and a translation; got an invalid {type(value).__name__}"
    )


def parse_position(value: Any, name: str) -> Array:
    if (position := convert_to_finite_array(value, (3,))) is None or np.abs(position).max() > MAX_COORDINATE:
        raise RelocError(
            f"{name} must be x, y and z, each within ±{MAX_COORDINATE:g}; got an invalid {type(value).__name__}"
        )
    return position
