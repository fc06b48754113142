"""Decides when pose measurements may override the estimate of a filter or of SLAM."""

from reloc_node.fusion.errors import InsufficientEvidenceError
from reloc_node.fusion.evidence import MIN_VIEWPOINT_DEGREES, MIN_VIEWPOINT_METERS, OverrideEvidence
from reloc_node.fusion.measurements import Consensus, PoseMeasurement

MIN_CERTAINTY_RATIO = 2.0  # of generalized variances, for one measurement to count as more certain than another


class Arbiter:
    def __init__(self, axes: list[int]) -> None:
        self._axes = axes
        self.consensus = Consensus(axes)  # the caller adds every measurement
        self.reference: PoseMeasurement | None = None  # the latest measurement that the estimate is based on
        self._evidence: OverrideEvidence | None = None

    def record_agreement(self, measurement: PoseMeasurement) -> None:
        """`measurement` agrees with the estimate. It replaces the reference unless that is more certain."""
        self._evidence = None
        reference = self.reference and self.reference.propagate_to_stamp(measurement.stamp, measurement.odom_from_base)
        if reference is None or not self.is_more_certain(reference, measurement):
            self.reference = measurement

    def record_override(self, measurement: PoseMeasurement) -> None:
        self.reference, self._evidence = measurement, None

    def confirm_override(
        self, measurement: PoseMeasurement, needs_evidence: bool, min_seconds: float = Consensus.MIN_SPAN_SECONDS
    ) -> PoseMeasurement:
        """Return the pose that replaces an estimate that `measurement` does not support.

        Raises InsufficientEvidenceError until that pose is confirmed.
        """
        self._evidence = self._evidence or OverrideEvidence(self._axes, measurement)
        self._evidence.add_measurement(measurement)
        confirmed = self.consensus.confirm_newest()
        if measurement.stamp - self._evidence.start_stamp < min_seconds:
            raise InsufficientEvidenceError("confirming", f"a new pose must persist for {min_seconds:g} s")
        if needs_evidence and not self._evidence.supports_pose(confirmed):
            x, y = confirmed.map_from_base[:2, 3]
            raise InsufficientEvidenceError(
                "waiting_for_viewpoint",
                f"only one view says that the robot is at x {x:.2f}, y {y:.2f}, which cannot override the estimate; "
                f"drive {MIN_VIEWPOINT_METERS:g} m or turn {MIN_VIEWPOINT_DEGREES:g}°",
            )
        return confirmed

    def is_more_certain(self, measurement: PoseMeasurement, other: PoseMeasurement) -> bool:
        variance, other_variance = (
            candidate.compute_generalized_variance(self._axes) for candidate in (measurement, other)
        )
        return MIN_CERTAINTY_RATIO * variance < other_variance
