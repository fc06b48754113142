"""7-Scenes: the sequences of TrainSplit.txt, or one sequence's directory."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.imaging.images import reproject_image
from reloc_mapping.capture import Capture
from reloc_mapping.capture.cache import load_or_compute_capture, write_depth
from reloc_mapping.capture.file_discovery import find_entry, list_entries
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.parsing.image_records import ImageRecord, build_capture
from reloc_mapping.capture.parsing.text_parsing import (
    FIELD_PATTERN,
    parse_pose_matrix,
    read_data_lines,
    wrap_parse_errors,
)

# The data set is not calibrated. These are the usual intrinsics for its Kinect, whose depth is not registered.
COLOR_CAMERA = Camera(640, 480, 525, 525, 319.5, 239.5)
DEPTH_CAMERA = Camera(640, 480, 585, 585, 319.5, 239.5)


def find_source(path: Path, options: CaptureOptions) -> Path | None:
    return path if find_entry(path, "trainsplit.txt") or any(map(_list_pose_files, _list_sequences(path))) else None


def read_source(path: Path, cache_directory: Path, options: CaptureOptions) -> Capture:
    calibration, records = options.load_calibration(path), []
    for file in (file for sequence in _list_sequences(path) for file in _list_pose_files(sequence)):
        stem = file.relative_to(path).as_posix()[: -len(".pose.txt")]
        with wrap_parse_errors(file, "a 4×4 matrix"):
            pose = parse_pose_matrix([FIELD_PATTERN.findall(line) for _, line in read_data_lines(file)])
        records.append(ImageRecord(f"{stem}.color", calibration or COLOR_CAMERA, pose, f"{stem}.depth"))
    capture = build_capture(path, path, records, options, metric=True)
    if calibration:
        return capture

    def register_capture(directory: Path) -> Capture:
        return replace(
            capture,
            frames=[_register_frame_depth(frame, directory / f"{i:06}.png") for i, frame in enumerate(capture.frames)],
        )

    return load_or_compute_capture(path, cache_directory, options, register_capture)


def _list_sequences(root: Path) -> list[Path]:
    if (split_file := find_entry(root, "trainsplit.txt")) is None:
        return [root, *(directory for directory in list_entries(root) if directory.name.lower().startswith("seq-"))]
    with wrap_parse_errors(split_file, "lines such as sequence1"):
        names = [f"seq-{int(line.lower().removeprefix('sequence')):02}" for _, line in read_data_lines(split_file)]
    if missing_names := [name for name in names if find_entry(root, name) is None]:
        raise RelocError(
            f"{split_file}: names {', '.join(missing_names)}, which is not in {root}; unpack each sequence's archive"
        )
    return [directory for name in names if (directory := find_entry(root, name))]


def _list_pose_files(directory: Path) -> list[Path]:
    return [file for file in list_entries(directory) if file.name.lower().endswith(".pose.txt")]


def _register_frame_depth(frame: Frame, path: Path) -> Frame:
    if frame.depth_path is None:
        return frame
    depth = frame.read_depth()
    size = np.shape(depth)[::-1]
    write_depth(
        path,
        reproject_image(
            depth, DEPTH_CAMERA.resize_intrinsics(*size), COLOR_CAMERA.resize_intrinsics(*size), cv2.INTER_NEAREST
        ),
    )
    return replace(frame, depth_path=path, depth_unit=0.001)
