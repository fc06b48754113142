"""Line matches: input validation, normalization, and the reprojection error under a pose."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.poses import Array, Similarity, normalize_vectors

MIN_LINE_COUNT = 5
MAX_COORDINATE = 1e30  # so that products cannot overflow
MIN_RELATIVE_LENGTH = 1e-14  # of a segment, to its coordinates: a shorter one is rounding error
MAX_ROUND_TRIP_PIXELS = 0.1
MAX_ERROR_PIXELS = 16.0  # a match with a larger error is an outlier at any noise level
DIFFERENCE_STEP_RADIANS = 1e-6


@dataclass(frozen=True)
class LineMatches:
    """Image segments and infinite 3D lines. Methods take a pose or a stack of poses, in the normalized frame."""

    rays: Array  # n × 2 × 3: through the image endpoints, with a norm of the pixels per radian across the segment
    points: Array  # n × 2 × 3: the 3D endpoints
    directions: Array  # n × 3: unit vectors

    def __len__(self) -> int:
        return len(self.rays)

    def __getitem__(self, indices: Array | slice) -> LineMatches:
        return LineMatches(self.rays[indices], self.points[indices], self.directions[indices])

    def compute_image_normals(self) -> Array:
        """The unit normal of the plane through each image segment and the camera center, in the camera frame."""
        return normalize_vectors(compute_cross(self.rays[..., 0, :], self.rays[..., 1, :]))

    def project_lines(self, poses: Array) -> tuple[Array, Array, Array]:
        """For each 3D line, in the normalized frame: the unit normal of its plane through the camera center, the
        perpendicular vector from the center to the line, and that vector's norm.
        """
        offsets = self.points[..., 0, :] - poses[..., None, :3, 3]
        perpendiculars = offsets - self.directions * compute_dot(offsets, self.directions)[..., None]
        distances = np.sqrt(compute_dot(perpendiculars, perpendiculars)) + 1e-12
        return compute_cross(perpendiculars, self.directions) / distances[..., None], perpendiculars, distances

    def compute_errors(self, poses: Array) -> Array:
        """The RMS pixel distance of each segment's endpoints from its projected line. Infinite behind the camera."""
        normals, perpendiculars, _ = self.project_lines(poses)
        normals, first_rays, second_rays = normals @ poses[..., :3, :3], self.rays[:, 0], self.rays[:, 1]
        errors = np.sqrt((compute_dot(first_rays, normals) ** 2 + compute_dot(second_rays, normals) ** 2) / 2)
        return np.where(compute_dot(first_rays + second_rays, perpendiculars @ poses[..., :3, :3]) > 0, errors, np.inf)

    def compute_pair_errors(self, others: LineMatches, pose: Array) -> Array:
        """As `compute_errors`, for every image segment (rows) and every 3D line of `others`, at any depth."""
        normals = (others.project_lines(pose)[0] @ pose[:3, :3]).T
        return np.sqrt(((self.rays[:, 0] @ normals) ** 2 + (self.rays[:, 1] @ normals) ** 2) / 2)

    def compute_depth(self, pose: Array) -> float:
        """The median distance from the camera to the 3D lines, along the rays through the segments' midpoints."""
        _, perpendiculars, distances = self.project_lines(pose)
        projections = compute_dot(normalize_vectors(self.rays.sum(axis=1)), perpendiculars @ pose[:3, :3])
        return float(np.median(distances**2 / np.maximum(np.abs(projections), 1e-30)))


def compute_dot(first: Array, second: Array) -> Array:
    """As `np.vecdot`, which is slower for 3-vectors."""
    return first[..., 0] * second[..., 0] + first[..., 1] * second[..., 1] + first[..., 2] * second[..., 2]


def compute_cross(first: Array, second: Array) -> Array:
    """As `np.cross`, without its overhead for each call."""
    x, y, z, u, v, w = first[..., 0], first[..., 1], first[..., 2], second[..., 0], second[..., 1], second[..., 2]
    return np.stack([y * w - z * v, z * u - x * w, x * v - y * u], axis=-1)


def create_matches(
    image_segments: ArrayLike, map_segments: ArrayLike, camera: Camera
) -> tuple[LineMatches, Similarity]:
    """Return the matches and map_from_normalized. That frame has the endpoints' median at 0 and a spread of 1."""
    pixels = _validate_segments("image_segments", image_segments, 2)
    points = _validate_segments("map_segments", map_segments, 3)
    if len(pixels) != len(points):
        raise RelocError(f"{len(pixels)} image_segments and {len(points)} map_segments; give one of each per match")
    if not isinstance(camera, Camera):
        raise RelocError(f"camera must be a reloc_core.Camera, not {type(camera).__name__}; see load_camera")
    if camera.focal_sigma:
        raise RelocError("a pose from lines needs a known focal length; give a calibrated camera, with focal_sigma 0")
    rays, valid_mask = _unproject_segments(pixels, camera)
    if valid_mask.sum() < MIN_LINE_COUNT:
        raise RelocError(
            f"only {valid_mask.sum()} image_segments are where the camera's distortion model is invertible; "
            "give the calibration of this image"
        )
    vectors = points[:, 1] - points[:, 0]  # before centering, which can round a short segment to a point
    directions = normalize_vectors(vectors / np.abs(vectors).max(axis=1, keepdims=True))
    center = np.median(points, axis=(0, 1))
    scale = float(np.median(np.abs(points - center).max(axis=(1, 2))))
    points = np.clip(points - center, -scale * MAX_COORDINATE, scale * MAX_COORDINATE) / scale
    matches = LineMatches(rays, points, directions)
    # A duplicate is no evidence. Midpoints are compared, since the order of endpoints is arbitrary.
    midpoints = np.c_[pixels.sum(axis=1), points.sum(axis=1)][valid_mask].copy()  # in C order
    indices = np.sort(np.unique(midpoints.view(f"V{midpoints[0].nbytes}"), return_index=True)[1])
    if len(indices) < MIN_LINE_COUNT:
        raise RelocError(f"only {len(indices)} matches are distinct; a pose needs at least {MIN_LINE_COUNT}")
    return matches[np.flatnonzero(valid_mask)[indices]], Similarity(scale, translation=center)


def _validate_segments(name: str, values: ArrayLike, dimension_count: int) -> Array:
    try:
        segments = np.asarray(values).astype(float, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise RelocError(f"{name} must be an N × 2 × {dimension_count} array of real numbers") from error
    if segments.shape[1:] != (2, dimension_count):
        raise RelocError(f"{name} has shape {segments.shape}; give an N × 2 × {dimension_count} array of endpoints")
    if len(segments) < MIN_LINE_COUNT:
        raise RelocError(f"{name} has {len(segments)} segments; a pose needs at least {MIN_LINE_COUNT}")
    magnitudes = np.abs(segments).max(axis=(1, 2))
    if not (finite_mask := magnitudes < MAX_COORDINATE).all():
        raise RelocError(f"{name}[{finite_mask.argmin()}] has a non-finite or out-of-range value; remove that match")
    lengths = np.abs(segments[:, 1] - segments[:, 0]).max(axis=1)
    if (zero_length_mask := lengths <= MIN_RELATIVE_LENGTH * magnitudes).any():
        raise RelocError(f"{name}[{zero_length_mask.argmax()}] has zero length; remove that match")
    return segments


def _unproject_segments(pixels: Array, camera: Camera) -> tuple[Array, Array]:
    """Return `LineMatches.rays`, and a mask of the segments for which the distortion model is invertible."""
    rays = normalize_vectors(camera.unproject_pixels(pixels))
    normals = normalize_vectors(compute_cross(rays[:, :1], rays[:, 1:]))
    projections = camera.project_points(rays)
    along_steps = camera.project_points(rays + DIFFERENCE_STEP_RADIANS * compute_cross(normals, rays)) - projections
    across_steps = camera.project_points(rays + DIFFERENCE_STEP_RADIANS * normals) - projections
    pixel_normals = normalize_vectors(along_steps)[..., ::-1] * (1, -1)
    pixels_per_radian = np.abs((pixel_normals * across_steps).sum(axis=2)) / DIFFERENCE_STEP_RADIANS
    valid_mask = (np.abs(projections - pixels).max(axis=2) < MAX_ROUND_TRIP_PIXELS) & (pixels_per_radian > 0)
    return rays * pixels_per_radian[..., None], valid_mask.all(axis=1)
