"""Polycam's raw export: keyframes/ has a JSON camera, an image and a depth image for each stamp in microseconds."""

import json
from functools import partial
from pathlib import Path

from reloc_core.geometry.camera import Camera
from reloc_core.io.text_file import read_text
from reloc_mapping.capture import Capture
from reloc_mapping.capture.file_discovery import check_frame_count, list_files_with_suffix
from reloc_mapping.capture.formats.nerf import OPENGL_FROM_OPTICAL
from reloc_mapping.capture.formats.scanners.export import Directory, ExportFormat
from reloc_mapping.capture.formats.scanners.frames import ScanFrame, build_scan_capture, read_images, read_png_depth
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.parsing.text_parsing import MAX_TEXT_BYTES, parse_pose_matrix, wrap_parse_errors


def is_root(directory: Directory) -> bool:
    name = directory.resolve().name if isinstance(directory, Path) else directory.name
    return name == "keyframes" and any((directory / name).exists() for name in ("cameras", "corrected_cameras"))


def extract_capture(root: Path, output_directory: Path, options: CaptureOptions) -> Capture:
    """Corrected cameras describe the corrected images. They are never mixed with the raw ones, which have drifted."""
    is_corrected = bool(list_files_with_suffix(root / "corrected_cameras", ".json")) and (
        (root / "corrected_images").is_dir() or not (root / "cameras").is_dir()
    )
    prefix = "corrected_" if is_corrected else ""
    paths = list_files_with_suffix(camera_directory := root / f"{prefix}cameras", ".json")
    check_frame_count(camera_directory, len(paths))
    frames = [_read_frame(path, options) for path in paths]
    images = read_images(root / f"{prefix}images", frames)
    return build_scan_capture(camera_directory, frames, images, output_directory, options, is_corrected)


def _read_frame(path: Path, options: CaptureOptions) -> ScanFrame:
    with wrap_parse_errors(path, "JSON with width, height, fx, fy, cx, cy and t_00 to t_23, named after its stamp"):
        fields = json.loads(read_text(path, MAX_TEXT_BYTES, "a Polycam camera"))
        pose = parse_pose_matrix([fields[f"t_{row}{column}"] for row in range(3) for column in range(4)])
        fx, fy, cx, cy = (float(fields[name]) for name in ("fx", "fy", "cx", "cy"))
        camera, stamp = Camera(int(fields["width"]), int(fields["height"]), fx, fy, cx, cy), int(path.stem) / 1e6
    read_depth = partial(read_png_depth, path.parents[1], path.stem, options)
    return ScanFrame(f"{path.stem}.jpg", stamp, pose @ OPENGL_FROM_OPTICAL, camera, read_depth)


FORMAT = ExportFormat(is_root, extract_capture, "keyframes")
find_source, read_source = FORMAT.find_source, FORMAT.read_source
