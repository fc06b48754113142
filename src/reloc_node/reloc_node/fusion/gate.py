"""Decides, for each pose measurement, whether a Kalman filter fuses it, is reset to it, or does not receive it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh

from reloc_core.poses import Array, compute_pose_error
from reloc_node.fusion.arbiter import Arbiter
from reloc_node.fusion.covariances import make_isotropic_covariance
from reloc_node.fusion.errors import InsufficientEvidenceError
from reloc_node.fusion.measurements import PoseMeasurement, is_within_limits

ESTIMATE_TIMEOUT_SECONDS = 2.0
MAX_FUSED_STEP = (1.0, 20.0)  # metres and degrees that one measurement may move the filter, at any covariance
FILTER_MARGIN = make_isotropic_covariance(0.05, 1.0)  # by which the filter may be less certain than the reference
MIN_UNSET_VARIANCE = 1e5  # m²: params/ekf.yaml starts the filter above it
MAX_UNSET_OFFSET = (1e-3, 0.01)  # metres and degrees from the origin, where a filter starts


@dataclass(frozen=True)
class GateDecision:
    pose_to_fuse: PoseMeasurement | None = None
    reset_pose: PoseMeasurement | None = None
    is_filter_silent: bool = False  # the filter publishes nothing, and must be started too


class Gate:
    """Measurements `new_view_distance` metres or `new_view_angle` degrees apart count as independent.

    `propagate` propagates a measurement to the current time. If it raises, the reset stays pending.
    """

    def __init__(
        self,
        axes: list[int],
        new_view_distance: float = 2.0,
        new_view_angle: float = 45.0,
        propagate: Callable[[PoseMeasurement], PoseMeasurement] = lambda measurement: measurement,
    ) -> None:
        self._axes, self._propagate = axes, propagate
        self._new_view_thresholds = np.array([new_view_distance, new_view_angle])
        self._arbiter = Arbiter(axes)
        self._last_sent: PoseMeasurement | None = None  # the last measurement sent to the filter

    @property
    def reference(self) -> PoseMeasurement | None:
        """The latest measurement that the filter's estimate is based on."""
        return self._arbiter.reference

    def restart(self) -> None:
        """Clear the reference, because the filter has restarted."""
        self._arbiter.reference = None

    def gate_measurement(self, measurement: PoseMeasurement, estimate: PoseMeasurement | None) -> GateDecision:
        """`estimate` is the filter's latest. Raises InsufficientEvidenceError if `measurement` is withheld."""
        self._arbiter.consensus.add_measurement(measurement)
        if estimate and abs(measurement.stamp - estimate.stamp) >= ESTIMATE_TIMEOUT_SECONDS:
            estimate = None
        if estimate and self._is_unset(estimate):
            self.restart()
        elif estimate and self._arbiter.reference is None:  # the filter was set before this node started
            self._arbiter.reference = replace(estimate, covariance=np.zeros((6, 6)))
        if self._arbiter.reference is None:
            return self._make_reset_decision(
                self._arbiter.confirm_override(measurement, needs_evidence=False), estimate is None
            )
        reference = self._arbiter.reference.propagate_to_stamp(measurement.stamp, measurement.odom_from_base)
        expected = (estimate or reference).propagate_to_stamp(measurement.stamp, measurement.odom_from_base)
        # The filter's covariance also grows at a standstill, which loses no information. The reference's does not.
        bounded = replace(expected, covariance=reference.covariance + FILTER_MARGIN)
        is_consistent = measurement.agrees_with(expected, self._axes) and measurement.agrees_with(bounded, self._axes)
        if estimate and is_consistent:
            if is_within_limits(MAX_FUSED_STEP, measurement.map_from_base, expected.map_from_base, self._axes):
                return self._make_fuse_decision(measurement, estimate)
            if not self._arbiter.is_more_certain(measurement, reference):
                raise InsufficientEvidenceError(
                    "uncertain_pose", "the pose is far from the filter's, and too uncertain to correct it; drive on"
                )
        return self._make_reset_decision(
            self._arbiter.confirm_override(measurement, needs_evidence=not is_consistent), estimate is None
        )

    def force_reset(self) -> PoseMeasurement:
        """The confirmed pose, regardless of the filter's estimate."""
        current_pose = self._propagate(confirmed := self._arbiter.consensus.confirm_newest())
        self._record_reset(confirmed)
        return current_pose

    def _is_unset(self, estimate: PoseMeasurement) -> bool:
        is_at_origin = is_within_limits(MAX_UNSET_OFFSET, estimate.map_from_base, np.eye(4), self._axes)
        return estimate.covariance[0, 0] > MIN_UNSET_VARIANCE or (is_at_origin and self._arbiter.reference is None)

    def _make_fuse_decision(self, measurement: PoseMeasurement, estimate: PoseMeasurement) -> GateDecision:
        new_view_fraction = np.max(
            compute_pose_error(measurement.odom_from_base, (self._last_sent or measurement).odom_from_base)
            / self._new_view_thresholds
        )
        self._arbiter.record_agreement(measurement)
        self._last_sent = measurement
        return GateDecision(
            pose_to_fuse=replace(
                measurement,
                covariance=self._inflate_covariance(measurement.covariance, estimate.covariance, new_view_fraction),
            )
        )

    def _make_reset_decision(self, confirmed: PoseMeasurement, is_filter_silent: bool) -> GateDecision:
        decision = GateDecision(reset_pose=self._propagate(confirmed), is_filter_silent=is_filter_silent)
        self._record_reset(confirmed)
        return decision

    def _record_reset(self, confirmed: PoseMeasurement) -> None:
        self._arbiter.record_override(confirmed)
        self._last_sent = confirmed

    def _inflate_covariance(self, covariance: Array, filter_covariance: Array, new_view_fraction: float) -> Array:
        """Inflate `covariance`, so that the measurement adds only information that the filter does not have yet.

        Errors from the same view are correlated. So in each direction a measurement may reduce the filter's variance
        to its own, and further only in proportion to `new_view_fraction`.
        """
        block = np.ix_(self._axes, self._axes)
        variance_ratios, eigenvectors = eigh(filter_covariance[block], covariance[block])
        information_weights = np.clip(1 - 1 / np.maximum(variance_ratios, 1), np.clip(new_view_fraction, 1e-6, 1), 1)
        basis = covariance[block] @ eigenvectors
        inflated = covariance.copy()
        inflated[block] = basis / information_weights @ basis.T
        return inflated
