"""Calibration readers: ROS camera_info (a file, a topic dump or a message), OpenCV, Kalibr and EuRoC."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import yaml

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera, get_info_array
from reloc_core.io.calibration_fields import (
    STANDARD_NAMES,
    CalibrationFields,
    is_zero,
    parse_numbers,
    read_yaml,
    reject_unread_fields,
    standardize_fields,
)
from reloc_core.poses import Array, invert_pose, orthonormalize_pose

MODEL_NAMES = {
    "": "plumb_bob",
    "none": "plumb_bob",
    "radtan": "plumb_bob",
    "radial-tangential": "plumb_bob",
    "equi": "equidistant",
    "fisheye": "equidistant",
}
COEFFICIENT_NAMES = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "taux", "tauy")
FISHEYE_COEFFICIENT_NAMES = ("k1", "k2", "k3", "k4")
COEFFICIENT_COUNTS = (0, 1, 2, 4, 5, 8, 12, 14)
MOUNT_NAMES = ("tcamimu", "timucam", "tbs")  # the first is the inverse of the others
READ_NAMES = {*STANDARD_NAMES.values(), *MOUNT_NAMES, "intrinsics", "roi", "header"}
MIN_ALTERNATIVE_SHIFT_PIXELS = 1.0  # between the raw and the rectified camera's projections
MAX_ALTERNATIVE_FOCAL_RATIO = 5.0  # between their focal lengths; beyond it, one is a placeholder such as the identity
IDENTITY_ROTATION = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)


@dataclass(frozen=True)
class ImuMount:
    """The extrinsics and the time offset between a camera and an IMU."""

    imu_from_camera: Array = field(default_factory=lambda: np.eye(4))
    time_offset: float = 0.0  # seconds: IMU time minus camera time


def load_camera(path: Path | str, rectified: bool = False) -> Camera:
    """The camera in a YAML file. Of a Kalibr chain that is cam0, or the one named as in `chain.yaml:cam1`."""
    with _read_fields(path) as fields:
        model = _get_model(fields)
        scalar_names = FISHEYE_COEFFICIENT_NAMES if model == "equidistant" else COEFFICIENT_NAMES
        width, height = _get_size(fields)
        roi = {name.lower(): int(value) for name, value in _get_value(fields, "roi", {}).items() if value.isdigit()}
        info = SimpleNamespace(
            width=width,
            height=height,
            k=_get_camera_matrix(fields),
            d=_get_distortion(fields, scalar_names),
            r=_get_numbers(fields, "rectification_matrix"),
            p=_get_numbers(fields, "projection_matrix"),
            distortion_model=model,
            binning_x=int(_get_value(fields, "binningx", 0)),
            binning_y=int(_get_value(fields, "binningy", 0)),
            roi=SimpleNamespace(**dict.fromkeys(("x_offset", "y_offset", "width", "height"), 0) | roi),
        )
        reject_unread_fields(fields, {*READ_NAMES, *scalar_names}, reject_lists=True)
        return parse_camera_info(info, rectified and "intrinsics" not in fields)


def load_imu_mount(path: Path | str) -> ImuMount:
    """Read the camera-IMU calibration of a Kalibr or EuRoC file."""
    with _read_fields(path) as fields:
        poses = []
        for name in filter(fields.__contains__, MOUNT_NAMES):
            matrix = np.vstack([_get_numbers(fields, name).reshape(-1, 4), (0, 0, 0, 1)])[:4]
            if not np.allclose(pose := orthonormalize_pose(matrix), matrix, atol=0.01) or np.linalg.det(pose) < 0:
                raise RelocError(f"{fields[name][0]} is not a rigid transform; write the 4×4 matrix row by row")
            poses.append(invert_pose(pose) if name == MOUNT_NAMES[0] else pose)
        if not all(np.allclose(pose, poses[0], atol=1e-3) for pose in poses):
            raise RelocError("its transforms between the camera and the IMU disagree; keep one")
        return ImuMount(poses[0] if poses else np.eye(4), float(_get_numbers(fields, "timeshiftcamimu").sum()))


def parse_camera_info(info: Any, rectified: bool = False) -> Camera:
    """The camera of a ROS 1 or ROS 2 CameraInfo. That of a rectified image comes from P and R, with no distortion.

    If `info` describes both the raw and the rectified camera, and an image can tell them apart, `alternative` is set.
    """
    camera = _parse_camera(info, rectified)
    with suppress(RelocError), np.errstate(all="ignore"):
        other = _parse_camera(info, not rectified)
        if _are_distinguishable(*((other, camera) if rectified else (camera, other))):
            # Even an identity rectification marks an alternative as the rectified one.
            rectification = None if rectified else other.rectification or IDENTITY_ROTATION
            return replace(camera, alternative=replace(other, rectification=rectification))
    return camera


@lru_cache(maxsize=64)
def _are_distinguishable(raw: Camera, rectified: Camera) -> bool:
    """R does not count: an image fits every rotation of the camera equally well."""
    if not 1 / MAX_ALTERNATIVE_FOCAL_RATIO < raw.focal_length / rectified.focal_length < MAX_ALTERNATIVE_FOCAL_RATIO:
        return False
    pixels = np.mgrid[0:1:5j, 0:1:5j].reshape(2, -1).T * rectified.size
    shifts = np.linalg.norm(raw.project_points(rectified.unproject_pixels(pixels)) - pixels, axis=1)
    return bool(shifts.max() > MIN_ALTERNATIVE_SHIFT_PIXELS)


def _parse_camera(info: Any, rectified: bool) -> Camera:
    k, d, r, p = (get_info_array(info, name) for name in "kdrp")
    name, matrix, column_count = ("P", p, 4) if rectified else ("K", k, 3)
    if not matrix.any():
        raise RelocError(
            f"the calibration's {name} is all zero, as a driver sends it uncalibrated; calibrate the camera"
        )
    if matrix.size != 3 * column_count or matrix[[column_count, 2 * column_count, 2 * column_count + 1]].any():
        raise RelocError(f"the calibration's {name} is not a 3×{column_count} camera matrix; write it row by row")
    (fx, skew, cx), (_, fy, cy) = matrix.reshape(3, column_count)[:2, :3].tolist()
    size = int(info.width), int(info.height)
    roi = int(info.roi.x_offset), int(info.roi.y_offset), int(info.roi.width), int(info.roi.height)
    has_rectification = rectified and r.any() and tuple(r.tolist()) != IDENTITY_ROTATION
    if has_rectification and (r.size != 9 or not _is_rotation(r.reshape(3, 3))):
        raise RelocError("the calibration's R is not a rotation; calibrate the camera again")
    return Camera(
        *size, fx, fy, cx, cy,
        model="plumb_bob" if rectified else _standardize_model(info.distortion_model),
        distortion=() if rectified or not d.any() else tuple(d.tolist()),
        binning=(max(1, int(info.binning_x)), max(1, int(info.binning_y))),
        roi=roi if all(roi[2:]) and roi != (0, 0, *size) else None,
        rectification=tuple(r.tolist()) if has_rectification else None,
        skew=skew / fx if fx else 0.0,
    )  # fmt: skip


def _is_rotation(matrix: Array) -> bool:
    return bool(np.abs(matrix @ matrix.T - np.eye(3)).max() <= 1e-3 and np.linalg.det(matrix) > 0)


def _standardize_model(name: str) -> str:
    return MODEL_NAMES.get(name.strip().lower(), name.strip().lower())


def _get_value(fields: CalibrationFields, name: str, default: Any) -> Any:
    return (fields[name][1] or default) if name in fields else default


def _get_numbers(fields: CalibrationFields, name: str) -> Array:
    return parse_numbers(*fields[name]) if name in fields else np.zeros(0)


def _get_size(fields: CalibrationFields) -> tuple[int, int]:
    if "resolution" in fields and "image_width" not in fields:
        width, height = parse_numbers(*fields["resolution"])
    else:
        (width,), (height,) = (parse_numbers(*fields[name]) for name in ("image_width", "image_height"))
    return int(width), int(height)


def _get_model(fields: CalibrationFields) -> str:
    """Where several fields name the model, they must agree."""
    camera_model = _get_value(fields, "camera_model", "pinhole")
    names = [_get_value(fields, "distortion_model", ""), "" if camera_model.lower() == "pinhole" else camera_model]
    models = {_standardize_model(name) for name in names if name}
    if names[1] and _standardize_model(camera_model) not in MODEL_NAMES.values():
        raise RelocError(f"the camera model {camera_model!r} is not supported; calibrate with pinhole-equi")
    if not is_zero(_get_value(fields, "fisheye_model", 0)):
        models.add("equidistant")
    if len(models) > 1:
        raise RelocError(f"names the distortion models {' and '.join(sorted(models))}; keep one")
    return models.pop() if models else "plumb_bob"


def _get_camera_matrix(fields: CalibrationFields) -> Array:
    if "camera_matrix" in fields or "intrinsics" not in fields:
        return parse_numbers(*fields["camera_matrix"])
    fx, fy, cx, cy = parse_numbers(*fields["intrinsics"])
    return np.array([fx, 0, cx, 0, fy, cy, 0, 0, 1])


def _get_distortion(fields: CalibrationFields, scalar_names: tuple[str, ...]) -> Array:
    """From a list, or from scalars such as k1, at the top level or under the distortion's key."""
    key, value = fields.get("distortion", ("", []))
    if isinstance(value, dict) and "data" not in (nested := standardize_fields(value)):
        reject_unread_fields(nested, scalar_names)
        return _get_distortion(nested, scalar_names)
    coefficients = parse_numbers(key, value)
    if coefficients.any() and coefficients.size not in COEFFICIENT_COUNTS:
        raise RelocError(f"{key} has {coefficients.size} values, which fits no model; write each with a decimal point")
    scalars = np.array([(_get_numbers(fields, name).tolist() or [0.0]) for name in scalar_names]).reshape(-1)
    if not scalars.any():
        return coefficients
    if coefficients.any() or scalars.size != len(scalar_names):
        raise RelocError(f"gives its distortion in more than one form; keep one list: {', '.join(scalar_names[:5])}")
    return scalars[: max(5, np.flatnonzero(scalars)[-1] + 1)]


@contextmanager
def _read_fields(argument: Path | str) -> Iterator[CalibrationFields]:
    """One camera's fields. An error in the block is raised as a RelocError that names the file."""
    if not isinstance(argument, str | os.PathLike):
        raise RelocError(f"a calibration's path must be a str or a Path, not {type(argument).__name__}")
    selector_match = re.fullmatch(r"(.+):(cam\d+)", os.fsdecode(argument), re.IGNORECASE)
    path = Path(selector_match[1] if selector_match else argument)
    format_hint = "give a ROS camera_info, OpenCV or Kalibr YAML file"
    try:
        fields = standardize_fields(read_yaml(path))
        camera_name = selector_match[2].lower() if selector_match else "cam0"
        yield standardize_fields(fields[camera_name][1]) if selector_match or camera_name in fields else fields
    except KeyError as error:
        raise RelocError(f"{path}: has no {error.args[0]}; {format_hint}") from error
    except (yaml.YAMLError, ValueError, TypeError, AttributeError, OverflowError) as error:
        raise RelocError(f"{path}: not a calibration ({' '.join(str(error).split())[:160]}); {format_hint}") from error
    except RelocError as error:
        raise RelocError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from error
