"""When a depth image was exposed, relative to its colour image.

A later stamp can mean a later exposure, or a driver that stamps the same exposure late. The images distinguish them.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np

from reloc_core.poses import Array, invert_pose, transform_points
from reloc_core.transforms import TransformError
from reloc_mapping.capture.bags.poses import PoseLookup
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.sfm.pairs import FramePair, sample_depth, sample_pairs

MIN_DELAY_SECONDS = 0.001  # a shorter delay counts as none
MIN_PARALLAX_DEGREES, MIN_POINT_COUNT = 1.0, 50
MAX_RELATIVE_ERROR = 0.1  # a point's depth error is clipped to this
MAX_ERROR_RATIO = 0.97  # an offset must reduce the error to this ratio; most of the error is noise


def compute_motion(get_pose: PoseLookup, stamp: float, delay: float) -> Array | None:
    """The camera at `stamp + delay` in the camera at `stamp`. At an end of the path, the velocity is kept."""
    if abs(delay) < MIN_DELAY_SECONDS:
        return np.eye(4)
    for start in (stamp, stamp - delay):
        with suppress(TransformError):
            return invert_pose(get_pose(start)) @ get_pose(start + delay)
    return None


def estimate_stamp_offset(frames: list[Frame], delays: dict[Path, float], period: float, get_pose: PoseLookup) -> float:
    """The seconds by which depth is stamped after its exposure: 0, or an offset that synchronizes it with the images.

    `frames` have depth that is not compensated for `delays`, by image path. `period` is that of the depth topic.
    """
    delay = float(np.median(list(delays.values())))
    offsets = [0.0, delay, delay - period, delay + period]
    errors: list[Array] = [np.zeros((len(offsets), 0))]
    for pair in sample_pairs(frames):
        if (frame := pair.first).depth_path:
            motions = [
                compute_motion(get_pose, frame.stamp or 0, delays[frame.image_path] - offset) for offset in offsets
            ]
            points = _triangulate_matches(pair)
            rows = [_compute_depth_errors(frame, points, motion) for motion in motions if motion is not None]
            if len(rows) == len(offsets):
                errors.append(np.array(rows))
    all_errors = np.concatenate(errors, axis=1)
    common_errors = all_errors[:, np.isfinite(all_errors).all(axis=0)]
    if common_errors.shape[1] < MIN_POINT_COUNT:
        return 0.0
    mean_errors = common_errors.mean(axis=1)
    return offsets[mean_errors.argmin()] if mean_errors.min() < MAX_ERROR_RATIO * mean_errors[0] else 0.0


def _triangulate_matches(pair: FramePair) -> Array:
    """The well-conditioned points, in the first frame's camera."""
    residuals, rays = pair.compute_residuals(), pair.first.camera.unproject_pixels(pair.pixels[0])
    is_reliable = (
        (residuals.parallax > MIN_PARALLAX_DEGREES)
        & (residuals.error < 0.1 * residuals.parallax)
        & (residuals.distance > 0)
    )
    return (rays * (residuals.distance / np.linalg.norm(rays, axis=1))[:, None])[is_reliable]


def _compute_depth_errors(frame: Frame, points: Array, motion: Array) -> Array:
    """The relative error of the frame's depth at each point, if it was exposed after `motion`. NaN where unknown."""
    points = transform_points(invert_pose(motion), points)
    pixels, is_visible = frame.camera.project_with_visibility(points)
    depths = sample_depth(frame, np.where(is_visible[:, None], pixels, 0))
    errors = np.abs(points[:, 2] - depths) / np.where(is_visible & (depths > 0), depths, np.nan)
    return np.minimum(errors, MAX_RELATIVE_ERROR)
