"""Caching a capture that a reader extracts or reconstructs, with its frames as files."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from reloc_core.poses import Array
from reloc_mapping.cache import Cache, load_or_compute_entry
from reloc_mapping.capture import Capture
from reloc_mapping.capture.file_discovery import find_calibration_file
from reloc_mapping.capture.options import CaptureOptions


def load_or_compute_capture(
    source: Path, cache_directory: Path, options: CaptureOptions, compute_capture: Callable[[Path], Capture]
) -> Capture:
    """Load the cached capture for these files and options, or call `compute_capture` with an empty directory."""
    cache, root = Cache(cache_directory.absolute()), source.resolve()
    files = [root, *sorted(root.rglob("*")), find_calibration_file(root if root.is_dir() else root.parent)]
    cache_root = cache_directory.resolve()
    input_files = [file for file in files if file and file.is_file() and not file.is_relative_to(cache_root)]
    directory = cache.get_entry_path("capture", source, input_files, options)

    def extract_capture() -> Capture:
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        return replace(compute_capture(directory), path=source)

    return load_or_compute_entry(directory / "capture", extract_capture)


def write_image(path: Path, image: Array) -> Path:
    path.write_bytes(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 98])[1].tobytes())
    return path


def write_depth(path: Path, depth_meters: Array) -> Path:
    """Write a 16-bit PNG in millimetres. Depth of 65.5 m or more becomes 0, which is unknown."""
    depth_millimeters = np.where((depth_meters > 0) & (depth_meters < 65.5), np.rint(depth_meters * 1000), 0).astype(
        np.uint16
    )
    path.write_bytes(cv2.imencode(".png", depth_millimeters)[1].tobytes())
    return path
