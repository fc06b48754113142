"""transforms.json, as nerfstudio and instant-ngp write it: camera axes are OpenGL's, pixel centres are at 0.5."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.io.calibration_fields import normalize_key, reject_unread_fields
from reloc_core.io.text_file import read_text
from reloc_mapping.capture import Capture
from reloc_mapping.capture.file_discovery import find_entry, list_files_with_suffix, require_single
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.parsing.image_records import ImageRecord, build_capture, sort_records
from reloc_mapping.capture.parsing.text_parsing import (
    MAX_TEXT_BYTES,
    has_text_near_start,
    parse_pose_matrix,
    wrap_parse_errors,
)

OPENGL_FROM_OPTICAL = np.diag([1.0, -1, -1, 1])
PERSPECTIVE_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")
COEFFICIENT_NAMES = ("k1", "k2", "k3", "k4", "p1", "p2")  # in the order of distortion_params

type JsonObject = dict[str, Any]  # with keys in lower case


def find_source(path: Path, options: CaptureOptions) -> Path | None:
    files = [
        file
        for file in list_files_with_suffix(path, ".json")
        if file == path or has_text_near_start(file, "transform_matrix")
    ]
    return find_entry(path, "transforms.json", "transforms_train.json") or require_single(files, "files of poses")


def read_source(path: Path, cache_directory: Path, options: CaptureOptions) -> Capture:
    with wrap_parse_errors(path, "JSON with frames, each with a file_path and a transform_matrix"):
        text = read_text(path, MAX_TEXT_BYTES, "a transforms.json")
        shared_fields = json.loads(text, object_hook=lambda entry: {key.lower(): value for key, value in entry.items()})
        records = [_parse_frame(path, shared_fields | frame) for frame in shared_fields.pop("frames")]
        if not 0 < (depth_unit := float(shared_fields.get("integer_depth_scale", 0.001))) < 1e9:
            raise ValueError(f"integer_depth_scale is {depth_unit}")
    return build_capture(path, path.parent, sort_records(records), options, depth_unit=depth_unit)


def _parse_frame(path: Path, entry: JsonObject) -> ImageRecord:
    pose = parse_pose_matrix(entry.pop("transform_matrix")) @ OPENGL_FROM_OPTICAL
    depth, mask = entry.get("depth_file_path") or entry.get("depth_path"), entry.get("mask_path")

    def make_camera(width: int, height: int) -> Camera:
        with wrap_parse_errors(path, "a camera's fl_x, fl_y, cx, cy, w and h as numbers"):
            return _parse_camera(entry, width, height)

    return ImageRecord(str(entry["file_path"]), make_camera, pose, depth and str(depth), mask=mask and str(mask))


def _parse_camera(entry: JsonObject, image_width: int, image_height: int) -> Camera:
    width, height = int(entry.get("w", image_width)), int(entry.get("h", image_height))
    fx, fy = _get_focal_length(entry, "x", width), _get_focal_length(entry, "y", height)
    lens_fields = {normalize_key(key): (key, value) for key, value in entry.items()}
    coefficients = entry.get("distortion_params") or [entry.get(name, 0) for name in COEFFICIENT_NAMES]
    lens_fields |= {name: (name, value) for name, value in zip(COEFFICIENT_NAMES, coefficients, strict=True)}
    model = "OPENCV_FISHEYE" if entry.get("is_fisheye") else entry.get("camera_model", "OPENCV").upper()
    if model not in (*PERSPECTIVE_MODELS, "OPENCV_FISHEYE"):
        raise RelocError(f"the camera_model {model} is not supported; undistort the images")
    is_fisheye = model == "OPENCV_FISHEYE"
    names = ("k1", "k2", "k3", "k4") if is_fisheye else ("k1", "k2", "p1", "p2", "k3")
    reject_unread_fields(lens_fields, (*names, "distortionparams", "isfisheye"))
    if not (fx or fy):
        raise RelocError("has neither fl_x nor camera_angle_x; give a calibration with --camera")
    principal_point = float(entry.get("cx", width / 2)) - 0.5, float(entry.get("cy", height / 2)) - 0.5
    distortion = tuple(float(lens_fields[name][1]) for name in names)
    model = "equidistant" if is_fisheye else "plumb_bob"
    return Camera(width, height, fx or fy, fy or fx, *principal_point, model, distortion if any(distortion) else ())


def _get_focal_length(entry: JsonObject, axis: str, size_pixels: int) -> float:
    """0 if the entry does not give it."""
    angle = float(entry.get(f"camera_angle_{axis}") or math.radians(float(entry.get(f"{axis}_fov", 0))))
    return float(entry.get(f"fl_{axis}") or (angle and size_pixels / 2 / math.tan(angle / 2)))
