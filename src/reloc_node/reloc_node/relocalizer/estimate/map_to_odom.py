"""map→odom with no filter. The EKF gate's rules decide which poses move it."""

import math

import numpy as np

from reloc_core.poses import Array, apply_pose_delta, invert_pose
from reloc_node.fusion.covariances import decouple_covariance
from reloc_node.fusion.gate import Gate
from reloc_node.fusion.measurements import ALL_AXES, PLANAR_AXES, PoseMeasurement
from reloc_node.relocalizer.estimate.prior import Estimate


class MapToOdom:
    """For one map. With `is_planar`, the transform has only x, y and yaw."""

    def __init__(self, frame: str, is_planar: bool) -> None:
        self.frame, self._is_planar = frame, is_planar
        self._axes = PLANAR_AXES if is_planar else ALL_AXES
        self._gate = Gate(self._axes)

    def add_pose(self, located: Estimate, odom_from_base: Array) -> None:
        """Raises FusionError if the pose is not used."""
        covariance = decouple_covariance(located.covariance, self._axes)
        measurement = PoseMeasurement(located.stamp, located.map_from_base, covariance, odom_from_base)
        measurement.validate(self._axes)
        reference = self._gate.reference
        self._gate.gate_measurement(
            measurement, reference and reference.propagate_to_stamp(located.stamp, odom_from_base)
        )

    def compute_transform(self) -> Array | None:
        """`map_from_odom`, or None before the first confirmed pose."""
        if not (reference := self._gate.reference):
            return None
        if not self._is_planar:
            return reference.map_from_odom
        return project_to_plane(reference.map_from_base) @ invert_pose(project_to_plane(reference.odom_from_base))

    def compute_estimate(self, stamp: float, odom_from_base: Array) -> Estimate | None:
        if not (reference := self._gate.reference):
            return None
        propagated = reference.propagate_to_stamp(stamp, odom_from_base)
        return Estimate(stamp, self.frame, propagated.map_from_base, propagated.covariance)


def project_to_plane(pose: Array) -> Array:
    return apply_pose_delta(np.eye(4), np.array([*pose[:2, 3], 0, 0, 0, math.atan2(pose[1, 0], pose[0, 0])]))
