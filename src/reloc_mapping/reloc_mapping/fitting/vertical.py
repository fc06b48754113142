"""The up direction with its covariance, from camera orientations and the scene's horizontal and vertical planes.

Each constraint is a 3×3 cost matrix M for which upᵀ M up is a χ² value. The estimate minimizes their sum.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.poses import Array, estimate_up

MAX_ROLL_DEGREES, MAX_TILT_DEGREES = 10.0, 4.0
MAX_INDEPENDENT_VIEW_COUNT = 10  # handheld roll is correlated over time, so more frames add no information
MAX_CORRELATED_ROLL_DEGREES = 1.0  # the part of the roll that varies with the heading, and so does not average out
ROLL_BIAS_SIGMA_DEGREES = 3.0  # of a roll that all frames share
# A plane that is perpendicular to another belongs to a building. Any other may be sloping ground, or a false mode.
MAX_SKEW_DEGREES = 2.0
BUILDING_SIGMA_DEGREES, BUILDING_OUTLIER_COST = 0.8, 25.0  # a plane is left out if it adds more than this to χ²
OTHER_SIGMA_DEGREES, OTHER_OUTLIER_COST = 2.0, 6.0


@dataclass(frozen=True)
class VerticalEstimate:
    up: Array
    covariance: Array  # 3×3, of `up`
    roll_degrees: float  # RMS over the cameras
    plane_count: int  # that are horizontal or vertical

    @property
    def sigma_degrees(self) -> float:
        """The standard deviation in the least certain direction."""
        return float(np.degrees(np.sqrt(np.linalg.eigvalsh(self.covariance)[-1])))


def estimate_vertical(poses: Array, plane_normals: Sequence[Array] = ()) -> VerticalEstimate:
    """Assume that the cameras' x axes are about horizontal, and refine that with the consistent `plane_normals`."""
    x_axes = poses[:, :3, 0]
    variances, axes = np.linalg.eigh(x_axes.T @ x_axes / len(poses))
    roll_degrees = float(np.degrees(np.arcsin(np.sqrt(max(variances[0], 0)))))
    if roll_degrees > MAX_ROLL_DEGREES:
        raise RelocError(f"poor fit: the camera was not held level ({roll_degrees:.0f}° RMS of roll); use --positions")
    degenerate_message = "degenerate fit: the camera faced too few directions to tell which way is up; use --positions"
    noise_degrees = max(roll_degrees, 0.5)
    # A wall is then indistinguishable from the floor.
    if np.sqrt(max(variances[1], 0)) < 2.5 * np.sin(np.radians(noise_degrees)):
        raise RelocError(degenerate_message)
    plane_costs = [_make_plane_cost(normal, plane_normals, axes[:, 0]) for normal in plane_normals]
    cost_matrix, plane_count = _combine_consistent_costs(_make_camera_cost(x_axes, noise_degrees), plane_costs)
    costs, axes = np.linalg.eigh(cost_matrix)
    up = axes[:, 0] * np.sign(axes[:, 0] @ estimate_up(poses))
    covariance = axes[:, 1:] / (costs[1:] - costs[0]) @ axes[:, 1:].T
    vertical = VerticalEstimate(
        up, covariance, float(np.degrees(np.arcsin(np.sqrt(np.mean((x_axes @ up) ** 2))))), plane_count
    )
    if vertical.sigma_degrees > MAX_TILT_DEGREES:
        raise RelocError(degenerate_message)
    return vertical


def _make_camera_cost(x_axes: Array, roll_degrees: float) -> Array:
    variance = roll_degrees**2 / min(len(x_axes), MAX_INDEPENDENT_VIEW_COUNT)
    variance += min(roll_degrees, MAX_CORRELATED_ROLL_DEGREES) ** 2
    mean = x_axes.mean(0)
    cost_matrix = np.cov(x_axes.T, bias=True) / variance + np.outer(mean, mean) / (
        variance + ROLL_BIAS_SIGMA_DEGREES**2
    )
    return cost_matrix / np.radians(1) ** 2


def _make_plane_cost(normal: Array, all_normals: Sequence[Array], approximate_up: Array) -> Array:
    """The plane's outlier cost is subtracted, so that including a consistent plane lowers the sum."""
    is_building = any(abs(normal @ other_normal) < np.sin(np.radians(MAX_SKEW_DEGREES)) for other_normal in all_normals)
    sigma = np.radians(BUILDING_SIGMA_DEGREES if is_building else OTHER_SIGMA_DEGREES)
    projection, is_horizontal = np.outer(normal, normal), abs(normal @ approximate_up) > np.sqrt(0.5)
    cost_matrix = (np.eye(3) - projection if is_horizontal else projection) / sigma**2
    return cost_matrix - np.eye(3) * (BUILDING_OUTLIER_COST if is_building else OTHER_OUTLIER_COST)


def _combine_consistent_costs(camera_cost: Array, plane_costs: list[Array]) -> tuple[Array, int]:
    """The sum with the subset of `plane_costs` that has the lowest cost, and the size of that subset."""
    sums = [
        (sum(subset, camera_cost), subset_size)
        for subset_size in range(len(plane_costs) + 1)
        for subset in combinations(plane_costs, subset_size)
    ]
    return min(sums, key=lambda item: np.linalg.eigvalsh(item[0])[0])
