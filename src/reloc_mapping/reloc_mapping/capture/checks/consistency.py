"""A fast check that a capture's poses, cameras and depth are consistent with its images.

A capture is rejected only on evidence: it passes if the sampled images have too few matches.
"""

from pathlib import Path

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.orientation import orient_size
from reloc_core.io.image_file import read_header
from reloc_core.poses import Array
from reloc_mapping.capture import Capture
from reloc_mapping.capture.checks.convention_errors import Correction, enumerate_convention_errors
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.sfm.pairs import FramePair, sample_depth, sample_pairs

MIN_FRAME_COUNT = 3
MAX_GOOD_ERROR_DEGREES, MIN_MISMATCH_ERROR_DEGREES = 0.2, 1.0  # median epipolar error
MIN_BASELINE_RATIO = 0.02  # the path's extent over the distance to the scene
MAX_RELATIVE_DEPTH_ERROR = 0.1
PURE_ROTATION_MESSAGE = (
    "the camera only rotated, or its poses have no translation; capture again, moving it through the scene"
)


def check_capture(capture: Capture) -> None:
    """Raises a RelocError that names the cause, if the capture cannot give a good map."""
    frames = capture.frames
    if len(frames) < MIN_FRAME_COUNT:
        raise RelocError(f"{capture.path}: has {len(frames)} posed images; capture at least {MIN_FRAME_COUNT}")
    for frame in frames:
        _check_companion_shape(frame, frame.depth_path, "register the depth to the colour camera")
        _check_companion_shape(frame, frame.mask_path, "give each mask the size of its image")
    depth_frames = [frame for frame in frames if frame.depth_path]
    if depth_frames and not any(frame.read_depth().any() for frame in depth_frames[:: len(depth_frames) // 20 + 1]):
        raise RelocError(f"{capture.path}: its depth images are empty; export them in millimetres, or remove them")
    path_extent = float(np.linalg.norm(np.ptp([frame.map_from_camera[:3, 3] for frame in frames], axis=0)))
    pairs = sample_pairs(frames)
    error_message = (
        detect_convention_error(pairs)
        or _detect_pure_rotation(pairs, path_extent)
        or _detect_pose_mismatch(pairs)
        or _detect_depth_mismatch(pairs)
    )
    if error_message:
        raise RelocError(f"{capture.path}: {error_message}")


def detect_convention_error(pairs: list[FramePair]) -> str | None:
    """The message of the convention error whose correction greatly reduces the epipolar error, or None."""

    def compute_median_error(correction: Correction) -> float:
        return float(np.median([np.median(pair.compute_residuals(correction).error) for pair in pairs]))

    if len(pairs) < 2 or (uncorrected_error := compute_median_error(lambda frame: frame)) < MAX_GOOD_ERROR_DEGREES:
        return None
    corrected_errors = [
        (compute_median_error(correction), message)
        for message, correction in enumerate_convention_errors(pairs[0].first)
    ]
    min_error = min(error for error, _ in corrected_errors)
    if min_error > min(uncorrected_error / 3, 2 * MAX_GOOD_ERROR_DEGREES):
        return None
    return next(message for error, message in corrected_errors if error <= 1.05 * min_error)


def _check_companion_shape(frame: Frame, path: Path | None, remedy: str) -> None:
    if path:
        size = read_header(path).size
        width, height = orient_size(size, frame.get_companion_orientation(size))
        if abs(np.log(width / height * frame.camera.height / frame.camera.width)) > 0.02:
            raise RelocError(
                f"{path}: is {width}×{height}, which is no scaling of its image's "
                f"{frame.camera.width}×{frame.camera.height}; {remedy}"
            )


def _detect_pure_rotation(pairs: list[FramePair], path_extent: float) -> str | None:
    parallaxes = [np.radians(max(np.median(pair.compute_residuals().parallax), 0.01)) for pair in pairs]
    scene_distance = min((pair.baseline / parallax for pair, parallax in zip(pairs, parallaxes)), default=0)
    return PURE_ROTATION_MESSAGE if path_extent <= max(1e-6, MIN_BASELINE_RATIO * scene_distance) else None


def _detect_pose_mismatch(pairs: list[FramePair]) -> str | None:
    errors = [np.median(pair.compute_residuals().error) for pair in pairs]
    if (
        len(pairs) < 3
        or np.median(errors) < MIN_MISMATCH_ERROR_DEGREES
        or np.quantile(errors, 0.25) < MIN_MISMATCH_ERROR_DEGREES / 2
    ):
        return None
    worst_pair = pairs[int(np.argmax(errors))]
    return (
        f"the poses do not match the images: the median epipolar error is {np.median(errors):.1f}° "
        f"(largest between {worst_pair.first.name} and {worst_pair.second.name}); "
        "check that each pose is its own image's, "
        "and that the clocks and the calibration are correct"
    )


def _detect_depth_mismatch(pairs: list[FramePair]) -> str | None:
    log_ratios = [np.log(ratios) for pair in pairs if len(ratios := _compute_depth_ratios(pair)) >= 15]
    if (
        len(log_ratios) < 2
        or np.quantile([np.median(np.abs(pair_log_ratios)) for pair_log_ratios in log_ratios], 0.25)
        < MAX_RELATIVE_DEPTH_ERROR
    ):
        return None
    ratio = float(np.exp(np.median([np.median(pair_log_ratios) for pair_log_ratios in log_ratios])))
    if (
        np.median([np.median(np.abs(pair_log_ratios - np.log(ratio))) for pair_log_ratios in log_ratios])
        > MAX_RELATIVE_DEPTH_ERROR
    ):
        return (
            "the depth does not match the images and poses; check that each depth image is its image's, and contains z"
        )
    return (
        f"the depth is {ratio:.4g} times what the poses and images imply, so it is in the wrong unit or the poses are "
        f"not in metres; if they are, give --depth-unit {pairs[0].first.depth_unit / ratio:.2g}, rounded to the unit"
    )


def _compute_depth_ratios(pair: FramePair) -> Array:
    """Sensor depth over triangulated depth, at the matches that the poses triangulate well."""
    if pair.first.depth_path is None:
        return np.zeros(0)
    residuals, ray_lengths = (
        pair.compute_residuals(),
        np.linalg.norm(pair.first.camera.unproject_pixels(pair.pixels[0]), axis=1),
    )
    ratios = sample_depth(pair.first, pair.pixels[0]) * ray_lengths / residuals.distance
    return ratios[
        (ratios > 0)
        & (residuals.parallax > max(0.5, 10 * np.median(residuals.error)))
        & (residuals.error < 0.1 * residuals.parallax)
    ]
