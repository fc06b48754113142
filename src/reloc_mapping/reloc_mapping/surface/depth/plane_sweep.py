"""Plane-sweep stereo: score a family of surfaces by correlation, and select among them by semi-global matching."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.imaging.images import convert_to_gray
from reloc_core.poses import Array, invert_pose
from reloc_mapping.capture.frame import Frame
from reloc_mapping.multiview.depth_maps import downscale_camera

WINDOW_SIZE = (5, 5)
NOISE_GRAY_LEVELS = 2.0  # at full resolution: texture with less contrast gives no correlation
UNCORRELATED_COST = 256  # the cost at zero correlation. Costs are 16-bit integers, for speed
MAX_MATCH_COST = 0.65 * UNCORRELATED_COST
SMALL_STEP_PENALTY, DISCONTINUITY_PENALTY = 60, 700


@dataclass(frozen=True)
class StereoImage:
    camera: Camera
    map_from_camera: Array
    gray: Array  # float32
    noise_sigma: float

    @staticmethod
    def from_frame(frame: Frame, max_side: int) -> StereoImage:
        camera = downscale_camera(frame.camera, max_side)
        gray = convert_to_gray(frame.read_image()).astype(np.float32)
        noise_sigma = max(0.25, NOISE_GRAY_LEVELS * camera.width / frame.camera.width)
        gray = cv2.resize(gray, camera.size, interpolation=cv2.INTER_AREA)
        return StereoImage(camera, frame.map_from_camera, gray, noise_sigma)


class DepthWarp:
    """Maps the pixels of `camera` into `target_camera`, given their inverse depth."""

    def __init__(self, camera: Camera, pose: Array, target_camera: Camera, target_pose: Array) -> None:
        projection = target_camera.matrix @ (invert_pose(target_pose) @ pose)[:3]
        homography = (projection[:, :3] @ np.linalg.inv(camera.matrix)).astype(np.float32)[..., None, None]
        x, y = np.arange(camera.width, dtype=np.float32), np.arange(camera.height, dtype=np.float32)[:, None]
        self.at_infinity = homography[:, 0] * x + homography[:, 1] * y + homography[:, 2]
        self.translation = projection[:, 3].astype(np.float32)

    def __call__(self, inverse_depth: Array) -> tuple[Array, Array, Array]:
        """Return x and y in the target camera, and the ratio of the depth in that camera to the depth in this one."""
        x, y, z = (
            cv2.scaleAdd(inverse_depth, float(translation), at_infinity)
            for at_infinity, translation in zip(self.at_infinity, self.translation, strict=True)
        )
        np.maximum(z, 1e-6, out=z)
        x /= z
        y /= z
        return x, y, z


def sweep_surfaces(
    reference: StereoImage, sources: list[StereoImage], start: Array, step: Array, step_count: int
) -> Array:
    """Return each pixel's best inverse depth `start + i * step`, or 0 if i is at either end or the match is poor."""
    costs = compute_matching_costs(reference, sources, start, step, step_count)
    horizontal_costs = aggregate_costs(_transpose_slices(costs), reference.gray.T)
    total_costs = aggregate_costs(costs, reference.gray) + _transpose_slices(horizontal_costs)
    best_indices = total_costs.argmin(axis=0)
    interior_indices = np.clip(best_indices, 1, step_count - 2)
    neighbor_indices = interior_indices + np.arange(-1, 2)[:, None, None]
    previous_cost, best_cost, next_cost = np.take_along_axis(total_costs, neighbor_indices, axis=0).astype(np.float32)
    subpixel_offset = (previous_cost - next_cost) / (2 * np.maximum(previous_cost + next_cost - 2 * best_cost, 1))
    inverse_depth = start + (interior_indices + subpixel_offset).astype(np.float32) * step
    # The smoothness prior may determine a textureless region, but not a textured one with a high matching cost.
    cost = cv2.blur(np.take_along_axis(costs, best_indices[None], axis=0)[0], WINDOW_SIZE)
    mismatch_mask = (cost > MAX_MATCH_COST) & (compute_local_contrast(reference.gray) > 5 * reference.noise_sigma)
    return np.where((best_indices == interior_indices) & ~mismatch_mask, np.maximum(inverse_depth, 0), 0)


def compute_local_contrast(gray: Array) -> Array:
    """Return the standard deviation of `gray` in each window."""
    return np.sqrt(np.maximum(cv2.blur(gray * gray, WINDOW_SIZE) - cv2.blur(gray, WINDOW_SIZE) ** 2, 0))


def compute_matching_costs(
    reference: StereoImage, sources: list[StereoImage], start: Array, step: Array, step_count: int
) -> Array:
    """Return step_count × height × width costs. Each pixel uses its two best `sources`, to tolerate occlusion."""
    gray, noise_variance = reference.gray - 128, reference.noise_sigma**2
    mean = cv2.blur(gray, WINDOW_SIZE)
    normalization = UNCORRELATED_COST / np.hypot(compute_local_contrast(gray), reference.noise_sigma)
    warps = [
        DepthWarp(reference.camera, reference.map_from_camera, source.camera, source.map_from_camera)
        for source in sources
    ]
    images = [source.gray - 128 for source in sources]
    costs = np.empty((step_count, *gray.shape), np.int16)
    for index in range(step_count):
        inverse_depth, best, second_best = start + index * step, np.zeros_like(gray), np.zeros_like(gray)
        for warp, image in zip(warps, images, strict=True):
            warped = cv2.remap(image, *warp(inverse_depth)[:2], cv2.INTER_LINEAR)
            warped_mean = cv2.blur(warped, WINDOW_SIZE)
            covariance = cv2.blur(warped * gray, WINDOW_SIZE) - warped_mean * mean
            correlation = covariance / np.sqrt(
                cv2.blur(warped * warped, WINDOW_SIZE) - warped_mean * warped_mean + noise_variance
            )
            np.maximum(second_best, np.minimum(best, correlation), out=second_best)
            np.maximum(best, correlation, out=best)
        costs[index] = UNCORRELATED_COST - (best + second_best) * normalization / 2
    return costs


def aggregate_costs(costs: Array, gray: Array) -> Array:
    """Aggregate `costs` down and up the image (Hirschmüller 2008). The discontinuity penalty is lower at edges."""
    discontinuity_penalties = (
        2 * SMALL_STEP_PENALTY + DISCONTINUITY_PENALTY / (1 + np.abs(np.diff(gray, axis=0)) / 12)
    ).astype(np.int16)
    total_costs, rows = np.zeros_like(costs), range(len(gray))
    for row_order in rows, rows[::-1]:
        path_costs = costs[:, row_order[0]]
        total_costs[:, row_order[0]] += path_costs
        for previous_row, row in pairwise(row_order):
            path_costs = path_costs - path_costs.min(axis=0)
            small_step_costs = path_costs + SMALL_STEP_PENALTY
            np.minimum(path_costs, discontinuity_penalties[min(previous_row, row)], out=path_costs)
            np.minimum(path_costs[1:], small_step_costs[:-1], out=path_costs[1:])
            np.minimum(path_costs[:-1], small_step_costs[1:], out=path_costs[:-1])
            path_costs += costs[:, row]
            total_costs[:, row] += path_costs
    return total_costs


def _transpose_slices(volume: Array) -> Array:
    return np.array([cv2.transpose(cost_slice) for cost_slice in volume])
