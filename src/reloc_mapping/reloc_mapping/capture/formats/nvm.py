"""VisualSFM's NVM. Of several models in a file, the first, which is the largest."""

from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.poses import Array, make_pose
from reloc_mapping.capture import Capture
from reloc_mapping.capture.file_discovery import list_files_with_suffix, require_single
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.parsing.image_records import ImageRecord, build_capture, sort_records
from reloc_mapping.capture.parsing.text_parsing import (
    MAX_COORDINATE,
    MAX_MODEL_BYTES,
    parse_pose,
    read_data_lines,
    wrap_parse_errors,
)

MIN_FOCAL_PIXELS, MAX_RADIAL_COEFFICIENT = 1.0, 1e6


def find_source(path: Path, options: CaptureOptions) -> Path | None:
    return require_single(list_files_with_suffix(path, ".nvm"), "NVM files")


def read_source(path: Path, cache_directory: Path, options: CaptureOptions) -> Capture:
    return build_capture(path, path.parent, sort_records(read_records(path)), options)


def read_records(path: Path) -> list[ImageRecord]:
    rows, records = read_data_lines(path, MAX_MODEL_BYTES), []
    with wrap_parse_errors(path, "NVM_V3, the number of cameras, and a line for each"):
        (_, header), (_, camera_count) = islice(rows, 2)
        version, *settings = header.split()
        if version != "NVM_V3":
            raise ValueError(f"found {version[:20]!r}")
        principal_point = (float(settings[2]), float(settings[4])) if settings[:1] == ["FixedK"] else None
        for location, line in islice(rows, int(camera_count)):
            with wrap_parse_errors(location, "a name, focal length, quaternion, position, distortion and 0"):
                name, *fields = line.rsplit(maxsplit=10)
                focal, w, x, y, z, *position, radial, _ = map(float, fields)
                pose = make_camera_pose(position, [w, x, y, z])
                records.append(ImageRecord(name.strip('"'), partial(make_camera, focal, radial, principal_point), pose))
        if len(records) < int(camera_count):
            raise RelocError(f"is truncated after {len(records)} of {camera_count} cameras; copy it again")
    return records


def make_camera_pose(position: list[float], quaternion_wxyz: list[float]) -> Array:
    """The position is the camera's in the map, but the rotation is the map's in the camera."""
    w, x, y, z = quaternion_wxyz
    return make_pose(parse_pose(position, (x, y, z, w))[:3, :3].T, position)


def make_camera(
    focal: float, radial: float, principal_point: tuple[float, float] | None, width: int, height: int
) -> Camera:
    """NVM's coefficient removes distortion and OpenCV's add it, so they are fitted to its inverse."""
    if not (MIN_FOCAL_PIXELS < focal < MAX_COORDINATE and abs(radial) < MAX_RADIAL_COEFFICIENT):
        raise RelocError(f"the NVM focal length {focal} or distortion {radial} is out of range; export the model again")
    cx, cy = principal_point or (width / 2, height / 2)
    distorted = np.linspace(0, np.hypot(width, height) / 2 / focal, 50)
    undistorted = distorted * (1 + radial * distorted**2)
    k1, k2, k3 = np.linalg.lstsq(undistorted[:, None] ** np.array([3, 5, 7]), distorted - undistorted, rcond=None)[
        0
    ].tolist()
    return Camera(width, height, focal, focal, cx - 0.5, cy - 0.5, distortion=(k1, k2, 0, 0, k3) if radial else ())
