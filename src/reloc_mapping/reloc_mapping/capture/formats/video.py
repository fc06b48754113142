"""A video. Its frames are stamped with their seconds from the start, and named after them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from reloc_core.errors import RelocError
from reloc_core.geometry.orientation import orient_pixels, orient_size, resolve_orientation
from reloc_mapping.capture import Capture
from reloc_mapping.capture.cache import load_or_compute_capture, write_image
from reloc_mapping.capture.file_discovery import VIDEO_SUFFIXES, find_images, list_files_with_suffix, require_single
from reloc_mapping.capture.formats.posed_images import load_camera_mount
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.keyframe_selection import select_keyframes_by_flow, subsample_uniformly
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.parsing.text_parsing import wrap_parse_errors
from reloc_mapping.capture.sfm.reconstruction import UnposedFrame, make_default_camera, reconstruct_capture
from reloc_mapping.capture.trajectory import read_trajectory
from reloc_mapping.capture.video_file import read_video_frames


def find_source(path: Path, options: CaptureOptions) -> Path | None:
    videos = list_files_with_suffix(path, *VIDEO_SUFFIXES)
    return require_single(videos, "videos") if videos and len(find_images(path)) < 3 * len(videos) else None


def read_source(path: Path, cache_directory: Path, options: CaptureOptions) -> Capture:
    calibration = options.load_calibration(path.parent)
    if options.trajectory and calibration is None:
        raise RelocError(f"{path}: a video with a trajectory needs its calibration too; give it with --camera")

    def extract_capture(output_directory: Path) -> Capture:
        frames, stream = (
            [],
            tqdm(read_video_frames(path, not calibration), "selecting frames", leave=False, disable=None),
        )
        for (stamp, _, orientation), pixels in select_keyframes_by_flow((frame, frame.pixels) for frame in stream):
            size, camera_from_image = pixels.shape[1::-1], np.eye(4)
            if calibration:
                with wrap_parse_errors(path, "a calibration"):
                    orientation, camera, camera_from_image = resolve_orientation(calibration, size, orientation)
            else:
                camera = make_default_camera(*orient_size(size, orientation))
            file = write_image(output_directory / f"{stamp:.6f}.jpg", orient_pixels(pixels, orientation))
            frames.append(Frame(file.name, camera, camera_from_image, file, stamp=stamp))
        if options.trajectory:
            return _apply_trajectory(path, frames, options.trajectory, options)
        unposed_frames = [
            UnposedFrame(frame, None if calibration else "video") for frame in subsample_uniformly(frames)
        ]
        return reconstruct_capture(path, unposed_frames, output_directory, options.seed)

    return load_or_compute_capture(path, cache_directory, options, extract_capture)


def _apply_trajectory(path: Path, frames: list[Frame], trajectory_file: Path, options: CaptureOptions) -> Capture:
    """On input, each frame's `map_from_camera` is its pose in the calibration's optical frame."""
    trajectory = read_trajectory(trajectory_file)
    mount = load_camera_mount(trajectory, trajectory_file, path.parent, options)
    posed_frames = [
        replace(frame, map_from_camera=pose @ mount.imu_from_camera @ frame.map_from_camera)
        for frame in frames
        if (pose := trajectory.interpolate_pose((frame.stamp or 0) + mount.time_offset)) is not None
    ]
    if not posed_frames:
        raise RelocError(
            f"{trajectory_file}: has no pose at any frame's time; count its stamps from the start of the video"
        )
    notes = (f"skipped {len(frames) - len(posed_frames)} of {len(frames)} frames that have no pose at their time",)
    return Capture(
        path, posed_frames, metric=trajectory.has_imu_poses, notes=notes if len(posed_frames) < len(frames) else ()
    )
