"""Evidence that an estimate is wrong, from the measurements that have contradicted it since the last one that agreed.

A wrong pose repeats for as long as its view does, so neither a jump nor the measurement count is evidence.
"""

from collections import deque

from reloc_core.poses import Array, compute_pose_error
from reloc_node.fusion.measurements import PoseMeasurement

MIN_VIEWPOINT_METERS, MIN_VIEWPOINT_DEGREES = 0.25, 15.0  # either takes about 1.3 s at 0.2 m/s or 0.2 rad/s
MAX_VIEWPOINT_COUNT = 16
MIN_WAYPOINT_COUNT = 4
MAX_CARRY_METERS_PER_SECOND, MAX_CARRY_DEGREES_PER_SECOND = 2.0, 180.0
MAX_CARRY_INTERVAL_SECONDS = 1.5


class OverrideEvidence:
    def __init__(self, axes: list[int], first: PoseMeasurement) -> None:
        self._axes, self._previous = axes, first
        self.start_stamp = first.stamp
        self._viewpoints = deque([first], maxlen=MAX_VIEWPOINT_COUNT)  # the first measurement at each viewpoint
        self._waypoints = [first]  # distinct viewpoints along a continuous path that odometry did not measure
        self._was_carried = False

    def add_measurement(self, measurement: PoseMeasurement) -> None:
        self.start_stamp = min(self.start_stamp, measurement.stamp)  # the clock may jump back
        if not any(self._is_same_observation(measurement, viewpoint) for viewpoint in self._viewpoints):
            self._viewpoints.append(measurement)
        if not self._was_carried:
            self._extend_path(measurement)
            self._was_carried = len(self._waypoints) >= MIN_WAYPOINT_COUNT
        self._previous = measurement

    def supports_pose(self, measurement: PoseMeasurement) -> bool:
        """Whether the camera observed the robot being carried, or another viewpoint agrees with `measurement`."""
        return self._was_carried or any(
            has_moved(measurement, viewpoint) and measurement.agrees_with(viewpoint, self._axes)
            for viewpoint in self._viewpoints
        )

    def _is_same_observation(self, measurement: PoseMeasurement, other: PoseMeasurement) -> bool:
        return not has_moved(measurement, other) and measurement.agrees_with(other, self._axes)

    def _extend_path(self, measurement: PoseMeasurement) -> None:
        """A jump, or a return to an earlier waypoint as between aliased poses, starts a new path."""
        *earlier_waypoints, last_waypoint = self._waypoints
        if not is_continuous(measurement, self._previous):
            self._waypoints = [measurement]
        elif is_new_viewpoint(measurement.map_from_base, last_waypoint.map_from_base) and not measurement.agrees_with(
            last_waypoint, self._axes
        ):
            is_new = all(
                is_new_viewpoint(measurement.map_from_base, waypoint.map_from_base) for waypoint in earlier_waypoints
            )
            self._waypoints = [*self._waypoints, measurement] if is_new else [measurement]


def is_new_viewpoint(pose: Array, reference: Array) -> bool:
    meters, degrees = compute_pose_error(pose, reference)
    return meters >= MIN_VIEWPOINT_METERS or degrees >= MIN_VIEWPOINT_DEGREES


def has_moved(measurement: PoseMeasurement, other: PoseMeasurement) -> bool:
    """By both odometry and the camera: wheels slip, gyroscopes drift, and images freeze."""
    return is_new_viewpoint(measurement.odom_from_base, other.odom_from_base) and is_new_viewpoint(
        measurement.map_from_base, other.map_from_base
    )


def is_continuous(measurement: PoseMeasurement, previous: PoseMeasurement) -> bool:
    """Whether a person could have carried the robot from one pose to the other, in view of the camera."""
    seconds = abs(measurement.stamp - previous.stamp)
    meters, degrees = compute_pose_error(measurement.map_from_base, previous.map_from_base)
    return (
        seconds <= MAX_CARRY_INTERVAL_SECONDS
        and meters <= MAX_CARRY_METERS_PER_SECOND * seconds + MIN_VIEWPOINT_METERS / 2
        and degrees <= MAX_CARRY_DEGREES_PER_SECOND * seconds + MIN_VIEWPOINT_DEGREES / 2
    )
