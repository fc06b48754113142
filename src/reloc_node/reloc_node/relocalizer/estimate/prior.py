"""Converts an estimate of the robot's pose to a prior, if it is recent and is no start-up guess."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from reloc_core import Prior
from reloc_core.poses import Array, compute_pose_error
from reloc_core.transforms import transform_pose_with_covariance
from reloc_node.fusion.measurements import PLANAR_AXES, is_within_limits

MAX_AGE_SECONDS = 1.0  # between the estimate's stamp and the image's
MAX_SPEED_METERS_PER_SECOND = 2.0
RADIUS_SIGMAS, MAX_SIGMA_METERS = 3.5, 10.0
MARGIN_METERS = 0.5  # for a filter that is overconfident
UNKNOWN_MOUNT_METERS = 2.0  # from the base to a camera
SAME_POSE_LIMITS = 0.5, 20.0  # metres and degrees


@dataclass(frozen=True)
class Estimate:
    stamp: float
    frame: str
    map_from_base: Array
    covariance: Array

    def make_prior(self, stamp: float, frame: str, base_from_target: Array | None) -> Prior | None:
        """For the position of a frame on the robot, whose mount may be unknown. The prior is never strict."""
        age_seconds = abs(stamp - self.stamp)
        if frame != self.frame or age_seconds > MAX_AGE_SECONDS:
            return None
        pose, covariance = transform_pose_with_covariance(
            self.map_from_base, self.covariance, np.eye(4) if base_from_target is None else base_from_target
        )
        variance = np.linalg.eigvalsh(covariance[:3, :3])[-1]
        if not 0 < variance <= MAX_SIGMA_METERS**2:
            return None
        margin = MARGIN_METERS + MAX_SPEED_METERS_PER_SECOND * age_seconds
        margin += UNKNOWN_MOUNT_METERS if base_from_target is None else 0
        return Prior(pose[:3, 3], RADIUS_SIGMAS * float(np.sqrt(variance)) + margin, is_strict=False)

    def agrees_with(self, map_from_base: Array) -> bool:
        return is_within_limits(SAME_POSE_LIMITS, self.map_from_base, map_from_base, PLANAR_AXES)


class FilterEstimate:
    """A filter with no fix starts at the origin and follows odometry, often with a small covariance.

    Such an estimate is not used until it jumps elsewhere, or until a located pose agrees with it.
    """

    def __init__(self) -> None:
        self._latest: Estimate | None = None
        self._has_fix = False
        self._height_offset = 0.0  # a planar filter's z is 0, whatever the floor's height in the map

    def add_estimate(self, estimate: Estimate, get_odometry: Callable[[], Array | None]) -> None:
        previous = self._latest
        if previous is None or previous.frame != estimate.frame or has_jumped(previous, estimate):
            guesses = np.eye(4), get_odometry()
            self._has_fix = not any(guess is not None and estimate.agrees_with(guess) for guess in guesses)
        self._latest = estimate

    def record_pose(self, located: Estimate) -> None:
        latest = self._latest
        is_comparable = latest and latest.frame == located.frame and abs(latest.stamp - located.stamp) < MAX_AGE_SECONDS
        if latest and is_comparable and latest.agrees_with(located.map_from_base):
            self._has_fix, self._height_offset = True, located.map_from_base[2, 3] - latest.map_from_base[2, 3]

    def discard_fix(self) -> None:
        self._has_fix = False

    def get_estimate(self) -> Estimate | None:
        if self._latest is None or not self._has_fix:
            return None
        map_from_base = self._latest.map_from_base.copy()
        map_from_base[2, 3] += self._height_offset
        return replace(self._latest, map_from_base=map_from_base)


def has_jumped(previous: Estimate, estimate: Estimate) -> bool:
    max_distance = MARGIN_METERS + MAX_SPEED_METERS_PER_SECOND * abs(estimate.stamp - previous.stamp)
    return compute_pose_error(previous.map_from_base, estimate.map_from_base)[0] > max_distance
