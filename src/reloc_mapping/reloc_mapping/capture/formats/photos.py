"""A directory of photos with no poses."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.geometry.orientation import orient_size, resolve_orientation
from reloc_core.imaging.images import read_image
from reloc_core.io.image_file import IMAGE_SUFFIXES, read_header
from reloc_core.poses import Array
from reloc_mapping.capture import Capture
from reloc_mapping.capture.cache import load_or_compute_capture
from reloc_mapping.capture.companions import attach_companions
from reloc_mapping.capture.file_discovery import describe_skipped_images, find_images, list_image_files
from reloc_mapping.capture.formats.posed_images import find_image_directory
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.keyframe_selection import select_keyframes_by_flow, subsample_uniformly
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.parsing.image_records import describe_unreadable_images
from reloc_mapping.capture.parsing.text_parsing import wrap_parse_errors
from reloc_mapping.capture.sfm.exif import PhotoTags, read_tags
from reloc_mapping.capture.sfm.gps import compute_enu_positions, georeference_capture
from reloc_mapping.capture.sfm.reconstruction import UnposedFrame, make_default_camera, reconstruct_capture
from reloc_mapping.capture.trajectory import parse_name_stamp

MAX_UNFILTERED_PHOTO_COUNT = 60  # more are likely the frames of a video


def find_source(path: Path, options: CaptureOptions) -> Path | None:
    if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file():
        raise RelocError(f"{path}: one photo is not a capture; give the directory that contains all of them")
    return path if find_images(path) else None


def read_source(path: Path, cache_directory: Path, options: CaptureOptions) -> Capture:
    return load_or_compute_capture(
        path,
        cache_directory,
        options,
        lambda output_directory: _reconstruct_capture(path, cache_directory, output_directory, options),
    )


def _reconstruct_capture(root: Path, cache_directory: Path, output_directory: Path, options: CaptureOptions) -> Capture:
    image_directory, errors, unreadable_files = find_image_directory(root), [], []
    calibration = options.load_calibration(image_directory)
    supported_files, all_files = list_image_files(image_directory)
    files = [file for file in supported_files if not file.resolve().is_relative_to(cache_directory.resolve())]

    def read_images() -> Iterator[tuple[Path, Array]]:
        for file in files:
            try:
                yield file, read_image(file)
            except RelocError as error:
                errors.append(str(error))
                unreadable_files.append(file)

    stream = read_images() if len(files) <= MAX_UNFILTERED_PHOTO_COUNT else select_keyframes_by_flow(read_images())
    selected_files = subsample_uniformly([file for file, _ in stream])
    if errors and not selected_files:
        raise RelocError(errors[0])
    tags = {file.relative_to(image_directory).as_posix(): read_tags(file) for file in selected_files}
    frames = [_make_frame(name, image_directory / name, tags[name], calibration, options) for name in tags]
    frames, companion_notes = attach_companions(frames, root)
    positions, _ = compute_enu_positions(tags)
    unposed_frames = [
        UnposedFrame(
            frame,
            None if calibration else tags[frame.name].lens_id,
            tags[frame.name].focal is not None,
            positions.get(frame.name),
        )
        for frame in frames
    ]
    capture = georeference_capture(reconstruct_capture(root, unposed_frames, output_directory, options.seed), tags)
    skip_notes = describe_skipped_images(all_files, selected_files + unreadable_files, "are near-duplicates of others")
    return replace(capture, notes=(*describe_unreadable_images(errors), *skip_notes, *companion_notes, *capture.notes))


def _make_frame(name: str, file: Path, tags: PhotoTags, calibration: Camera | None, options: CaptureOptions) -> Frame:
    header = read_header(file)
    if calibration:
        with wrap_parse_errors(file, "a calibration"):
            orientation, camera, _ = resolve_orientation(calibration, header.size, header.orientation)
    else:
        orientation = header.orientation
        camera = make_default_camera(*orient_size(header.size, orientation), tags.focal)
    depth_unit = options.depth_unit or 0.001
    return Frame(
        name, camera, np.eye(4), file, depth_unit=depth_unit, stamp=parse_name_stamp(name), orientation=orientation
    )
