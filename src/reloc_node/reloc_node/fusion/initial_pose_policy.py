"""Decides when to send SLAM a seed (an initial pose): until it accepts one, on request, and when it is lost."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from reloc_core.poses import Array
from reloc_node.fusion.arbiter import Arbiter
from reloc_node.fusion.measurements import PoseMeasurement, is_within_limits

MIN_RETRY_INTERVAL_SECONDS = 2.0
MAX_START_OFFSET = (1.0, 45.0)  # metres and degrees from the origin, where slam_toolbox matches its first scan
MAX_POWER_ON_MOTION = (0.25, 15.0)  # metres and degrees of odometry


class InitialPosePolicy:
    """SLAM is lost once it has been `lost_distance` metres or `lost_angle` degrees off for `lost_after` seconds.

    Until `request_seed`, SLAM counts as localized. `map_from_odom` is SLAM's own, or None if it publishes none.
    `propagate` propagates a measurement to the current time. If it raises, the seed stays pending.
    """

    def __init__(
        self,
        axes: list[int],
        max_sigma: float = 0.25,
        lost_distance: float = 1.0,
        lost_angle: float = 20.0,
        lost_after: float = 1.0,
        propagate: Callable[[PoseMeasurement], PoseMeasurement] = lambda measurement: measurement,
    ) -> None:
        self._axes, self._max_sigma, self._lost_after, self._propagate = axes, max_sigma, lost_after, propagate
        self._lost_limits = lost_distance, lost_angle
        self._arbiter = Arbiter(axes)
        self._is_requested = False
        self._retry_seconds = MIN_RETRY_INTERVAL_SECONDS
        self.unacknowledged_seed: PoseMeasurement | None = None

    def request_seed(self, has_localized_peer: bool = False) -> None:
        """For a new consumer. A localized peer receives the seed too, so then it must agree with the reference."""
        self._is_requested, self.unacknowledged_seed = True, None
        if not has_localized_peer:
            self._arbiter.reference = None

    def acknowledge_seed(self, map_from_odom: Array | None) -> None:
        if self.unacknowledged_seed and self._matches_estimate(self.unacknowledged_seed, map_from_odom):
            self.unacknowledged_seed = None

    def select_seed(self, measurement: PoseMeasurement, map_from_odom: Array | None) -> PoseMeasurement | None:
        """The pose to send now, or None if none is needed. Raises InsufficientEvidenceError if one is withheld."""
        self._arbiter.consensus.add_measurement(measurement)
        self.acknowledge_seed(map_from_odom)
        if not self._is_requested and self._matches_estimate(measurement, map_from_odom):
            self._arbiter.record_agreement(measurement)
            self.unacknowledged_seed = None
            return None
        reference, previous_seed = self._arbiter.reference, self.unacknowledged_seed
        if self._is_requested and reference is None:
            return self.force_seed()
        # Without a valid map→odom, SLAM may still be working from the last seed, which the reference continues.
        if reference and (self._is_requested or previous_seed or map_from_odom is None):
            map_from_odom = reference.map_from_odom
        if not self._matches_estimate(measurement, map_from_odom):
            return self._override_estimate(measurement, map_from_odom)
        self._arbiter.record_agreement(measurement)
        if self._is_requested:
            return self.force_seed()
        # Each retry restarts a consumer that works but publishes no map→odom, so the interval doubles.
        if previous_seed and abs(measurement.stamp - previous_seed.stamp) >= self._retry_seconds:
            return self._issue_seed(self._arbiter.consensus.confirm_newest(), 2 * self._retry_seconds)
        return None

    def force_seed(self) -> PoseMeasurement:
        """The confirmed pose, regardless of SLAM's estimate."""
        return self._issue_seed(self._arbiter.consensus.confirm_newest(), MIN_RETRY_INTERVAL_SECONDS)

    def _override_estimate(self, measurement: PoseMeasurement, map_from_odom: Array | None) -> PoseMeasurement:
        # SLAM is no more certain than the measurement that it is based on, such as a seed with an unknown heading.
        reference = self._arbiter.reference
        is_refinement = bool(reference and self._agrees_with_estimate(measurement, map_from_odom, reference.covariance))
        confirmed = self._arbiter.confirm_override(measurement, not is_refinement, self._lost_after)
        return self._issue_seed(confirmed, max(MIN_RETRY_INTERVAL_SECONDS, 2 * self._lost_after))

    def _issue_seed(self, confirmed: PoseMeasurement, retry_seconds: float) -> PoseMeasurement:
        confirmed.require_sigma(self._max_sigma, "drive to a better view, align the map better, or raise max_sigma")
        current_pose = self._propagate(confirmed)
        self._arbiter.record_override(confirmed)
        self._is_requested, self.unacknowledged_seed, self._retry_seconds = False, confirmed, retry_seconds
        return current_pose

    def _matches_estimate(self, measurement: PoseMeasurement, map_from_odom: Array | None) -> bool:
        """Within the lost limits, or within the uncertainty of `measurement`."""
        return map_from_odom is not None and (
            is_within_limits(
                self._lost_limits, map_from_odom @ measurement.odom_from_base, measurement.map_from_base, self._axes
            )
            or self._agrees_with_estimate(measurement, map_from_odom, np.zeros((6, 6)))
        )

    def _agrees_with_estimate(
        self, measurement: PoseMeasurement, map_from_odom: Array | None, covariance: Array
    ) -> bool:
        return map_from_odom is not None and measurement.agrees_with(
            replace(measurement, map_from_base=map_from_odom @ measurement.odom_from_base, covariance=covariance),
            self._axes,
        )


def is_localized(map_from_odom: Array | None, odom_from_base: Array, axes: list[int]) -> bool:
    """Whether SLAM that was never seeded has an estimate other than its startup default.

    slam_toolbox starts at the map's origin. RTAB-Map starts at its last pose, untested until the robot has moved.
    """
    return not (
        map_from_odom is None
        or is_within_limits(MAX_POWER_ON_MOTION, odom_from_base, np.eye(4), axes)
        or is_within_limits(MAX_START_OFFSET, map_from_odom, np.eye(4), axes)
        or is_within_limits(MAX_START_OFFSET, map_from_odom @ odom_from_base, np.eye(4), axes)
    )
