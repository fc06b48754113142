"""The plane that a robot drives on, from a map whose z axis is up."""

from dataclasses import dataclass

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.map.container import Map
from reloc_core.poses import Array, compute_angle, estimate_up
from reloc_mapping.export.sparse_model import MAX_SIGMA_METERS, SparseModel

Z_AXIS = np.array([0.0, 0.0, 1.0])
LEVEL_HINT = "run `reloc align MAP --out MAP --level --height METRES`"
MAX_UP_ERROR_DEGREES, MAX_TILT_DEGREES = 45.0, 5.0  # of the cameras' up vector, and of the floor's normal
MIN_UP_COSINE = np.cos(np.radians(MAX_UP_ERROR_DEGREES))
MIN_MOUNT_CONSISTENCY = 0.99  # the length of the mean of the z axis in the optical frames
MAX_CAMERA_HEIGHT_METERS = 2.5
INLIER_METERS = 0.04
MIN_TABLE_HEIGHT_METERS, MAX_LOWER_POINT_RATIO = 0.35, 0.01
MIN_INLIER_COUNT, MIN_INLIER_RATIO = 30, 0.05  # the ratio is of a lower plane's inliers to those of the largest
MIN_WIDTH_METERS = 0.15  # the standard deviation of a plane's inliers across it; less is a line on a wall
HYPOTHESIS_COUNT, MAX_SAMPLE_COUNT = 3000, 2000


@dataclass(frozen=True)
class Floor:
    point: Array
    normal: Array

    @property
    def tilt_degrees(self) -> float:
        return compute_angle(self.normal, Z_AXIS)

    def compute_heights(self, points: Array) -> Array:
        return (points - self.point) @ self.normal


def check_map_frame(map: Map) -> None:
    """Raise RelocError unless `map` is in meters, with z up."""
    if not map.metric:
        raise RelocError(
            "a grid needs metres with z up, and the map's scale is unknown; run `reloc align MAP --out MAP "
            "--trajectory FILE`, or `reloc align MAP --out MAP --level --distance IMAGE IMAGE METRES`"
        )
    poses = map.frame_poses
    # A robot's camera may be mounted on its side or upside down. Its trajectory then defines up.
    is_robot_frame = map.alignment and np.linalg.norm(poses[:, 2, :3].mean(axis=0)) > MIN_MOUNT_CONSISTENCY
    degrees = compute_angle(estimate_up(poses), Z_AXIS)
    if degrees > MAX_UP_ERROR_DEGREES and not is_robot_frame:
        raise RelocError(
            f"a grid needs z up, and the map's z axis is {degrees:.0f}° from the cameras' up; {LEVEL_HINT}"
        )


def find_floor(model: SparseModel, floor_z: float | None) -> Floor:
    """The plane at `floor_z`, or else the lowest large one under the cameras: a table may have more landmarks."""
    drops = model.poses[model.host_indices, 2, 3] - model.points[:, 2]
    mask = (drops > 0) & (drops < MAX_CAMERA_HEIGHT_METERS) & (model.sigmas < MAX_SIGMA_METERS)
    points = model.points[mask]
    planes = find_stacked_planes(points[model.normals[mask, 2] > MIN_UP_COSINE])
    if planes and (degrees := planes[0].tilt_degrees) > MAX_TILT_DEGREES:
        raise RelocError(f"a grid needs z up, and the map's floor is tilted by {degrees:.0f}°; {LEVEL_HINT}")
    if floor_z is not None:
        return Floor(floor_z * Z_AXIS, Z_AXIS)
    if not planes:
        raise RelocError(
            f"no floor was found within {MAX_CAMERA_HEIGHT_METERS} m below the cameras; give its z with --floor-z"
        )
    floor = [plane for plane in planes if plane.tilt_degrees <= MAX_TILT_DEGREES][-1]
    if (ratio := np.mean(floor.compute_heights(points) < -MIN_TABLE_HEIGHT_METERS)) > MAX_LOWER_POINT_RATIO:
        raise RelocError(
            f"the lowest plane, at z = {floor.point[2]:.2f} m, may be a table: {ratio:.0%} of the landmarks are far "
            "below it; give the floor's z with --floor-z"
        )
    return floor


def find_stacked_planes(points: Array) -> list[Floor]:
    """The largest plane, then the largest one under that, and so on."""
    planes, min_count, rng = [], float(MIN_INLIER_COUNT), np.random.default_rng(0)
    while len(points) >= min_count and (plane := fit_plane(points, rng)):
        heights = plane.compute_heights(points)
        if (inlier_count := np.count_nonzero(np.abs(heights) < INLIER_METERS)) < min_count:
            break
        planes.append(plane)
        points, min_count = points[heights < -MIN_TABLE_HEIGHT_METERS], max(min_count, MIN_INLIER_RATIO * inlier_count)
    return planes


def fit_plane(points: Array, rng: np.random.Generator) -> Floor | None:
    """RANSAC among the planes that are about horizontal, then least squares. None if the best has no width."""
    samples = rng.permutation(points)[:MAX_SAMPLE_COUNT] - points[0]
    a, b, c = samples[rng.integers(len(samples), size=(3, HYPOTHESIS_COUNT))]
    normals = np.cross(b - a, c - a)
    lengths = np.linalg.norm(normals, axis=1)
    if not (mask := np.abs(normals[:, 2]) > MIN_UP_COSINE * lengths).any():
        return None
    a, normals = a[mask], normals[mask] / lengths[mask, None]
    best_index = np.count_nonzero(np.abs(samples @ normals.T - np.vecdot(a, normals)) < INLIER_METERS, axis=0).argmax()
    plane = Floor(points[0] + a[best_index], normals[best_index])
    for _ in range(3):
        inliers = points[np.abs(plane.compute_heights(points)) < INLIER_METERS]
        variances, axes = np.linalg.eigh(np.cov(inliers.T))
        if variances[1] < MIN_WIDTH_METERS**2:
            return None
        plane = Floor(inliers.mean(axis=0), axes[:, 0] * np.sign(axes[2, 0]))
    return plane
