"""Triangulating control points in a map's frame, from their marks in the original images."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.geometry.orientation import ORIENTATION_AXES, orient_size
from reloc_core.poses import Array, normalize_vectors
from reloc_mapping.alignment.control_points.cameras import ROTATED_ORIENTATIONS, SourceCamera, find_source_cameras
from reloc_mapping.alignment.control_points.reader import ControlPoint, Mark
from reloc_mapping.alignment.frames import FrameFinder
from reloc_mapping.capture.file_discovery import format_name_list
from reloc_mapping.fitting.rays import Rays

MAX_ERROR_PIXELS = 5.0  # in a keyframe
MAX_SIGMA_RATIO = 0.05  # of a point's distance, for 1 px of noise: about 3° of parallax at a focal length of 500 px
NO_PARALLAX_REASON = "is marked from too few directions"
UNKNOWN_CAMERA_REASON = "whose camera the map does not store (give its calibration as --camera)"


@dataclass(frozen=True)
class MarkedFrame:
    index: int
    pose: Array
    source: SourceCamera
    mark: Mark


@dataclass(frozen=True)
class TriangulatedPoint:
    control_point: ControlPoint
    frames: list[MarkedFrame]
    rays: Rays  # one for each of `frames`
    inlier_mask: Array
    position: Array | None = None
    sigma: float = np.inf  # of `position`, for 1 px of noise
    failure: str = ""  # why there is no position


def triangulate_points(
    finder: FrameFinder, points: list[ControlPoint], calibration: Camera | None
) -> tuple[list[TriangulatedPoint], list[str]]:
    """Return a result for each of `points`, and notes on how their marks were read.

    Some tools mark an image as it is displayed, and others as it is stored. The map does not store EXIF orientations,
    so the reading in which the marks agree is taken.
    """
    frame_lists, notes = _find_marked_frames(finder, points, calibration)

    def triangulate_all(orientation: int) -> list[TriangulatedPoint]:
        return [_triangulate_point(point, frames, orientation) for point, frames in zip(points, frame_lists)]

    def count_inliers(results: list[TriangulatedPoint]) -> int:
        return sum(result.inlier_mask.sum() for result in results if result.position is not None)

    results = triangulate_all(1)
    if count_inliers(results) < 0.8 * sum(map(len, frame_lists)):
        rotated_results = max(map(triangulate_all, ROTATED_ORIENTATIONS), key=count_inliers)
        if count_inliers(rotated_results) > max(1.25 * count_inliers(results), 0.5 * sum(map(len, frame_lists))):
            return rotated_results, [*notes, "the marks fit the images as stored, before their EXIF orientation"]
    return results, notes


def _find_marked_frames(
    finder: FrameFinder, points: list[ControlPoint], calibration: Camera | None
) -> tuple[list[list[MarkedFrame]], list[str]]:
    sources, poses = find_source_cameras(finder.map, calibration), finder.map.frame_poses
    frame_lists, skipped_names = [], defaultdict[str, list[str]](list)
    for point in points:
        frames = dict[int, MarkedFrame]()
        for mark in point.marks:
            try:
                index = finder.find_index(mark.image_name)
            except RelocError as error:
                raise RelocError(f"{mark.location}: {error}") from error
            if index is None or (source := sources[index]) is None:
                reason = "that are not among the map's frames" if index is None else UNKNOWN_CAMERA_REASON
                skipped_names[reason].append(mark.image_name)
                continue
            if index in frames:
                raise RelocError(f"{mark.location}: {point.name} is marked twice in {mark.image_name}; keep one")
            if mark.pixel.min() < -0.5 or mark.pixel.max() > max(source.camera.size):
                raise RelocError(
                    f"{mark.location}: the pixel is outside the {source.camera.width}×{source.camera.height} image; "
                    "mark the images that the map was built from, counting from their top left corner"
                )
            frames[index] = MarkedFrame(index, poses[index], source, mark)
        frame_lists.append([frames[index] for index in sorted(frames)])
    return frame_lists, [
        f"skipped {len(names)} marks in images {reason}: {format_name_list(dict.fromkeys(names))}"
        for reason, names in skipped_names.items()
    ]


def _triangulate_point(point: ControlPoint, frames: list[MarkedFrame], orientation: int) -> TriangulatedPoint:
    rays = Rays(
        np.reshape([frame.pose[:3, 3] for frame in frames], (-1, 3)),
        np.reshape([_compute_direction(frame, orientation) for frame in frames], (-1, 3)),
        np.array([frame.source.keyframe_focal_length for frame in frames]),
    )
    inlier_mask = rays.select_inliers(MAX_ERROR_PIXELS) if len(rays) > 1 else np.zeros(len(rays), bool)
    if len(rays) < 2:
        failure = f"has {len(rays)} usable marks, and 2 are needed"
    elif rays.has_parallax() and inlier_mask.sum() <= len(rays) / 2:
        failure = "has marks that disagree"
    elif inlier_mask.sum() < 2:
        failure = NO_PARALLAX_REASON
    else:
        position = (inliers := rays[inlier_mask]).triangulate_point()
        sigma = inliers.compute_sigma(position)
        if (
            inliers.has_parallax()
            and sigma < MAX_SIGMA_RATIO * np.linalg.norm(position - inliers.origins, axis=1).mean()
        ):
            return TriangulatedPoint(point, frames, rays, inlier_mask, position, sigma)
        failure = NO_PARALLAX_REASON
    return TriangulatedPoint(point, frames, rays, inlier_mask, failure=failure)


def _compute_direction(frame: MarkedFrame, orientation: int) -> Array:
    """`orientation` applies if the stored image would then be in landscape, as sensors store it."""
    camera, pixel = frame.source.camera, frame.mark.pixel
    if (stored_size := orient_size(camera.size, orientation))[0] >= stored_size[1]:
        offset = ORIENTATION_AXES[orientation] @ (pixel - (np.array(stored_size) - 1) / 2)
        pixel = offset + (np.array(camera.size) - 1) / 2
    return frame.pose[:3, :3] @ normalize_vectors(camera.unproject_pixels(pixel[None])[0])
