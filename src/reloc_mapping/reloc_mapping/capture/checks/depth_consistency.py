"""Detecting frames with a wrong SfM pose, by comparing their depth with that of the other frames."""

from dataclasses import replace

import numpy as np

from reloc_core.poses import Array, invert_pose, transform_points
from reloc_mapping.capture import Capture
from reloc_mapping.capture.file_discovery import format_name_list
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.sfm.pairs import sample_depth

GRID_SIZE = 32  # depth samples along each side of an image
MIN_SAMPLE_COUNT, MIN_INLIER_COUNT = 300, 30
MAX_RELATIVE_ERROR = 0.05  # of an inlier's depth
MAX_COMPARISON_COUNT = 30  # with the frames that are nearest in time
MAX_OUTLIER_RATIO = 0.25  # of the frames; above it, the depth is unreliable and not the poses


def remove_inconsistent_frames(capture: Capture) -> Capture:
    """Remove the frames whose depth is consistent with no other frame's."""
    frames = [frame for frame in capture.frames if frame.depth_path]
    outlier_names = []
    for frame in frames:
        points = _sample_points(frame)
        neighbors = sorted(frames, key=lambda neighbor: abs((neighbor.stamp or 0) - (frame.stamp or 0)))[
            1:MAX_COMPARISON_COUNT
        ]
        if len(points) >= MIN_SAMPLE_COUNT and not any(_is_consistent(points, neighbor) for neighbor in neighbors):
            outlier_names.append(frame.name)
    if not 0 < len(outlier_names) <= MAX_OUTLIER_RATIO * len(frames):
        return capture
    note = (
        f"skipped {len(outlier_names)} frames ({format_name_list(outlier_names)}) whose "
        "pose from SfM contradicts their depth"
    )
    return replace(
        capture,
        frames=[frame for frame in capture.frames if frame.name not in outlier_names],
        notes=(*capture.notes, note),
    )


def _sample_points(frame: Frame) -> Array:
    """The frame's valid depth on a grid, as points in the map."""
    pixels = (np.indices((GRID_SIZE, GRID_SIZE)).reshape(2, -1).T + 0.5) / GRID_SIZE * frame.camera.size - 0.5
    depths = sample_depth(frame, pixels)
    return transform_points(frame.map_from_camera, frame.camera.unproject_pixels(pixels) * depths[:, None])[depths > 0]


def _is_consistent(points: Array, frame: Frame) -> bool:
    """Whether most of the `points` in the frame's view lie on its depth."""
    points = transform_points(invert_pose(frame.map_from_camera), points)
    pixels, is_visible = frame.camera.project_with_visibility(points)
    depths = sample_depth(frame, pixels[is_visible])
    inlier_count = np.count_nonzero(np.abs(points[is_visible, 2] - depths) < MAX_RELATIVE_ERROR * depths)
    return bool(inlier_count >= max(MIN_INLIER_COUNT, np.count_nonzero(depths) / 2))
