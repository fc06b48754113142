"""Pose measurements paired with odometry, so that they can be propagated to other stamps and compared."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from reloc_core.poses import Array, compute_angle, compute_pose_delta, compute_pose_error, invert_pose
from reloc_core.transforms import transform_pose_with_covariance
from reloc_node.fusion.covariances import is_valid_covariance, make_isotropic_covariance
from reloc_node.fusion.errors import FusionError, InsufficientEvidenceError

PLANAR_AXES, ALL_AXES = [0, 1, 5], [0, 1, 2, 3, 4, 5]  # axes of a covariance: x, y and yaw, or all

ODOMETRY_DRIFT_RATIO = 0.05  # odometry's error over a few seconds, as a fraction of the motion
HEADING_DRIFT_DEGREES_PER_METER = 0.5
COVARIANCE_MARGIN = make_isotropic_covariance(0.02, 0.5)  # for errors in the camera's mount and stamps
FALSE_ALARM_RATE = 1e-3  # of the χ² test in `agrees_with`
MAX_TILT_DEGREES = 25.0  # between the z axes of the map and of odometry; a ramp stays below it
MAX_COORDINATE_METERS = 1e8  # above any UTM or Earth-centred coordinate


def is_within_limits(limits: tuple[float, float], pose: Array, reference: Array, axes: list[int]) -> bool:
    """Whether two poses differ along `axes` by less than the limits, in metres and degrees."""
    scales = np.repeat([limits[0], np.radians(limits[1])], 3)
    return bool(np.linalg.norm((compute_pose_delta(pose, reference) / scales)[axes]) <= 1)


@dataclass(frozen=True)
class PoseMeasurement:
    """A pose of the robot in the map, and its odometry pose at the same stamp."""

    stamp: float
    map_from_base: Array
    covariance: Array
    odom_from_base: Array

    @property
    def map_from_odom(self) -> Array:
        return self.map_from_base @ invert_pose(self.odom_from_base)

    def propagate_to_stamp(self, stamp: float, odom_from_base: Array) -> PoseMeasurement:
        """Propagate by odometry. The covariance grows with the motion's lever arm and with odometry drift."""
        motion = invert_pose(self.odom_from_base) @ odom_from_base
        pose, covariance = transform_pose_with_covariance(self.map_from_base, self.covariance, motion)
        meters, degrees = compute_pose_error(pose, self.map_from_base)
        drift_sigmas = np.repeat(
            [
                ODOMETRY_DRIFT_RATIO * meters,
                np.radians(ODOMETRY_DRIFT_RATIO * degrees + HEADING_DRIFT_DEGREES_PER_METER * meters),
            ],
            3,
        )
        return PoseMeasurement(stamp, pose, covariance + np.diag(drift_sigmas**2), odom_from_base)

    def agrees_with(self, other: PoseMeasurement, axes: list[int]) -> bool:
        other = other.propagate_to_stamp(self.stamp, self.odom_from_base)
        error = compute_pose_delta(other.map_from_base, self.map_from_base)[axes]
        error_covariance = (self.covariance + other.covariance + COVARIANCE_MARGIN)[np.ix_(axes, axes)]
        return bool(error @ np.linalg.solve(error_covariance, error) <= chdtri(len(axes), FALSE_ALARM_RATE))

    def validate(self, axes: list[int]) -> None:
        """Raise FusionError for invalid values that a filter would accept silently."""
        if not (np.abs(self.map_from_base) <= MAX_COORDINATE_METERS).all():
            raise FusionError("invalid_pose", f"its position must be finite and within {MAX_COORDINATE_METERS:g} m")
        if not (np.abs(self.odom_from_base) <= MAX_COORDINATE_METERS).all():
            raise FusionError("no_odometry", f"odometry must be finite and within {MAX_COORDINATE_METERS:g} m")
        if not is_valid_covariance(self.covariance, axes):
            raise FusionError("invalid_pose", "its covariance must be finite, symmetric and positive definite")
        tilt_degrees = compute_angle(self.map_from_base[2, :3], self.odom_from_base[2, :3])
        if axes == PLANAR_AXES and tilt_degrees > MAX_TILT_DEGREES:
            raise FusionError(
                "tilted_pose",
                f"it tilts the robot by {tilt_degrees:.0f}°; level the map with `reloc align`, "
                "and check the relocalizer's base_frame and the camera's mount in TF",
            )

    def require_sigma(self, max_sigma: float, advice: str) -> None:
        """Raise InsufficientEvidenceError if the horizontal position is less certain than `max_sigma` metres."""
        sigma = np.sqrt(np.linalg.eigvalsh(self.covariance[:2, :2])[-1])
        if round(sigma, 3) > max_sigma:
            symptom = f"the position's sigma is {sigma:.3f} m, above max_sigma ({max_sigma:g} m)"
            raise InsufficientEvidenceError("uncertain_pose", f"{symptom}; {advice}")

    def compute_generalized_variance(self, axes: list[int]) -> float:
        """The determinant of `covariance` + COVARIANCE_MARGIN on `axes`: a scalar position and heading uncertainty."""
        return float(np.linalg.det((self.covariance + COVARIANCE_MARGIN)[np.ix_(axes, axes)]))


class Consensus:
    """Tests whether the latest measurements agree with each other and with odometry."""

    MIN_COUNT = 3
    MIN_SPAN_SECONDS = 0.5  # simultaneous images have correlated errors, regardless of their count
    MIN_INLIER_RATIO = 0.8
    HISTORY_SECONDS = 10.0
    MAX_HISTORY_LENGTH = 200

    def __init__(self, axes: list[int]) -> None:
        self._axes = axes
        self._measurements: list[PoseMeasurement] = []

    def add_measurement(self, measurement: PoseMeasurement) -> None:
        # Several cameras may report out of order, but a larger step back is a clock reset.
        recent = [
            previous
            for previous in self._measurements
            if measurement.stamp - self.HISTORY_SECONDS < previous.stamp < measurement.stamp + self.MIN_SPAN_SECONDS
        ]
        self._measurements = [
            *(previous for previous in recent[-self.MAX_HISTORY_LENGTH :] if previous.stamp != measurement.stamp),
            measurement,
        ]

    def confirm_newest(self) -> PoseMeasurement:
        """The most certain inlier of the newest measurement, propagated to its stamp.

        Raises InsufficientEvidenceError without enough measurements or inliers.
        """
        window = self._select_window()
        if not window:
            raise InsufficientEvidenceError(
                "too_few_poses",
                f"confirmation needs {self.MIN_COUNT} poses that span {self.MIN_SPAN_SECONDS:g} to "
                f"{self.HISTORY_SECONDS:g} s; see reloc/status",
            )
        newest = window[-1]
        inliers = [measurement for measurement in window if newest.agrees_with(measurement, self._axes)]
        if len(inliers) < self.MIN_INLIER_RATIO * len(window) or inliers[0] is not window[0]:
            raise InsufficientEvidenceError(
                "poses_disagree",
                "the latest poses disagree with each other or with odometry; "
                "if this persists, check the odometry, the camera's mount in TF and the images' stamps",
            )
        propagated = [measurement.propagate_to_stamp(newest.stamp, newest.odom_from_base) for measurement in inliers]
        return min(reversed(propagated), key=lambda measurement: measurement.compute_generalized_variance(self._axes))

    def _select_window(self) -> list[PoseMeasurement]:
        """The shortest suffix of the history with MIN_COUNT measurements over MIN_SPAN_SECONDS, or an empty list."""
        for start_index in range(len(self._measurements) - self.MIN_COUNT, -1, -1):
            if self._measurements[-1].stamp - self._measurements[start_index].stamp >= self.MIN_SPAN_SECONDS:
                return self._measurements[start_index:]
        return []
