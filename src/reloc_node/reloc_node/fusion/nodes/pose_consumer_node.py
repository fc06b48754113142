"""Base class of EkfGate and Initializer: validated pose measurements, diagnostics and a manual override."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any

from geometry_msgs.msg import PoseWithCovarianceStamped
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from std_srvs.srv import Trigger

from reloc_core.errors import RelocError
from reloc_core.poses import Array
from reloc_core.transforms import stamp_to_seconds
from reloc_node.common.diagnostics import ERROR, WARN, DiagnosticsPublisher, Problem
from reloc_node.common.messages import make_estimate_message, parse_estimate, seconds_to_stamp
from reloc_node.common.odometry import lookup_odometry
from reloc_node.common.tf_listener import TfListener
from reloc_node.fusion.covariances import decouple_covariance
from reloc_node.fusion.errors import FusionError, InsufficientEvidenceError
from reloc_node.fusion.measurements import ALL_AXES, PLANAR_AXES, PoseMeasurement

POSE_TIMEOUT_SECONDS = 3.0  # also how long a rejected pose stays in /diagnostics
MAX_STAMP_AGE_SECONDS, MAX_STAMP_LEAD_SECONDS = 10.0, 2.0  # relative to the node's clock
MAX_QUATERNION_NORM_ERROR = 0.01
MIN_PARAMETER_VALUE, MAX_PARAMETER_VALUE = 1e-9, 1e100  # squares must neither underflow nor overflow
DISCOVERY_DELAY_SECONDS = 1.0  # this node may discover a peer before the peer discovers it
GRAPH_POLL_SECONDS = 0.25


class PoseConsumerNode(Node, ABC):
    """`override_service` names the Trigger service that calls `override_estimate`."""

    def __init__(self, name: str, override_service: str) -> None:
        super().__init__(name)
        self.map_frame = self.declare_setting("map_frame", "map", "The frame of reloc/pose")
        self.odom_frame = self.declare_setting("odom_frame", "odom", "TF must link it to base_frame")
        self.base_frame = self.declare_setting("base_frame", "base_link", "The same as the relocalizer's")
        self.axes = PLANAR_AXES if self.declare_setting("two_d_mode", True, "Use only x, y and yaw") else ALL_AXES
        self.tf = TfListener(self)
        self._diagnostics = DiagnosticsPublisher(self)
        self._override_service = self.resolve_service_name(override_service)
        self._received_time = self._usable_time = -math.inf  # steady clock
        self._rejections: dict[str, tuple[float, FusionError]] = {}  # by name: the latest, with its steady time
        self._hold_reason: InsufficientEvidenceError | None = None
        self._pose_subscription = self.create_subscription(PoseWithCovarianceStamped, "reloc/pose", self._on_pose, 10)
        self.create_service(Trigger, override_service, self._on_override_request)
        self.create_steady_timer(GRAPH_POLL_SECONDS, self.poll_graph)
        self.create_steady_timer(1.0, self._publish_diagnostics)

    @abstractmethod
    def on_measurement(self, measurement: PoseMeasurement) -> None:
        """Raises FusionError if `measurement` is not used."""

    @abstractmethod
    def override_estimate(self) -> str:
        """Send the confirmed pose unconditionally, and describe it."""

    @abstractmethod
    def poll_graph(self) -> None: ...

    @abstractmethod
    def require_consumer(self) -> None:
        """Raise FusionError unless the node that receives the poses is ready."""

    @abstractmethod
    def get_consumer_problems(self) -> Iterator[Problem]: ...

    def declare_setting(self, name: str, default: Any, description: str) -> Any:
        descriptor = ParameterDescriptor(description=description, read_only=True, dynamic_typing=True)
        value = self.declare_parameter(name, default, descriptor).value
        if isinstance(default, float):
            if type(value) not in (int, float) or not 0 < value < math.inf:
                raise RelocError(f"the parameter {name} must be a number above 0, not {value!r}")
            return min(max(float(value), MIN_PARAMETER_VALUE), MAX_PARAMETER_VALUE)
        is_name_list = isinstance(value, list) and all(isinstance(item, str) and item for item in value)
        if type(value) is not type(default) or value in ("", []) or (isinstance(value, list) and not is_name_list):
            raise RelocError(f"the parameter {name} must be something like {default!r}, not {value!r}")
        return value

    def create_steady_timer(self, period_seconds: float, callback: Callable[[], None]) -> None:
        """Independent of /clock, which may be absent, stop or jump."""
        self.create_timer(period_seconds, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def get_time_seconds(self) -> float:
        return float(self.get_clock().now().nanoseconds * 1e-9)

    def parse_measurement(self, message: Any) -> PoseMeasurement:
        """From a PoseWithCovarianceStamped or an Odometry. Raises FusionError."""
        if (frame := message.header.frame_id) != self.map_frame:
            raise FusionError("wrong_frame", f"its frame is {frame!r}, but map_frame is {self.map_frame!r}")
        stamp, now = stamp_to_seconds(message.header.stamp), self.get_time_seconds()
        if stamp <= 0 or not -MAX_STAMP_LEAD_SECONDS <= now - stamp <= MAX_STAMP_AGE_SECONDS:
            advice = "give every node the same use_sim_time, and synchronise the machines' clocks"
            raise FusionError("wrong_stamp", f"it is stamped {stamp:.1f} s, but the clock reads {now:.1f} s; {advice}")
        q = message.pose.pose.orientation
        if not abs((norm := math.hypot(q.x, q.y, q.z, q.w)) - 1) <= MAX_QUATERNION_NORM_ERROR:
            raise FusionError("invalid_pose", f"its quaternion must have norm 1, not {norm:g}")
        pose, covariance = parse_estimate(message)
        odom_from_base = self._lookup_odometry(stamp)
        PoseMeasurement(stamp, pose, covariance, odom_from_base).validate(self.axes)
        return PoseMeasurement(stamp, pose, decouple_covariance(covariance, self.axes), odom_from_base)

    def make_message(self, measurement: PoseMeasurement) -> PoseWithCovarianceStamped:
        covariance = decouple_covariance(measurement.covariance, self.axes)
        return make_estimate_message(
            measurement.map_from_base, covariance, seconds_to_stamp(measurement.stamp), self.map_frame
        )

    def propagate_to_now(self, measurement: PoseMeasurement) -> PoseMeasurement:
        now = self.get_time_seconds()
        if abs(now - measurement.stamp) > MAX_STAMP_AGE_SECONDS:
            raise InsufficientEvidenceError(
                "no_poses", f"the last confirmed pose is {now - measurement.stamp:.0f} s old"
            )
        return measurement.propagate_to_stamp(now, self._lookup_odometry(now))

    def _lookup_odometry(self, stamp: float) -> Array:
        try:
            return lookup_odometry(self.tf, self.odom_frame, self.base_frame, stamp)
        except RelocError as error:
            raise FusionError("no_odometry", str(error)) from None

    def _require_odometry(self) -> None:
        self._lookup_odometry(self.get_time_seconds())

    def _require_recent_pose(self) -> None:
        if monotonic() - self._received_time > POSE_TIMEOUT_SECONDS:
            advice = (
                "see reloc/status"
                if self.count_publishers(self._pose_subscription.topic_name)
                else "start the relocalizer"
            )
            raise InsufficientEvidenceError(
                "no_poses", f"no messages arrive on {self._pose_subscription.topic_name}; {advice}"
            )

    def _on_pose(self, message: PoseWithCovarianceStamped) -> None:
        self._received_time = monotonic()
        try:
            measurement = self.parse_measurement(message)
        except FusionError as error:
            self._rejections[error.name] = monotonic(), FusionError(error.name, f"cannot use a pose: {error}")
            return
        self._usable_time, self._hold_reason = monotonic(), None
        try:
            self.require_consumer()
        except FusionError:
            return  # the diagnostics check the consumer themselves
        try:
            self.on_measurement(measurement)
        except InsufficientEvidenceError as error:
            self._hold_reason = error
        except FusionError as error:
            self._rejections[error.name] = monotonic(), error

    def _on_override_request(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        errors = self._find_input_errors()
        try:
            if not errors:
                response.message, response.success = self.override_estimate(), True
        except FusionError as error:
            errors = [error]
        if errors:
            response.message = " | ".join(f"{error.name}: {error}" for error in errors)
        return response

    def _find_input_errors(self) -> list[FusionError]:
        """The errors that prevent sending a pose now, whether or not one is confirmed."""
        errors = []
        for check in (self.require_consumer, self._require_odometry, self._require_recent_pose):
            try:
                check()
            except FusionError as error:
                errors.append(error)
        # A pose in another frame may be of another floor, so the earlier poses no longer hold.
        has_left_frame = "wrong_frame" in self._rejections and self._rejections["wrong_frame"][0] > self._usable_time
        if has_left_frame or monotonic() - self._usable_time > POSE_TIMEOUT_SECONDS:
            errors += self._get_recent_rejections()
        return errors

    def _get_recent_rejections(self) -> list[FusionError]:
        return [error for time, error in self._rejections.values() if monotonic() - time <= POSE_TIMEOUT_SECONDS]

    def _publish_diagnostics(self) -> None:
        errors = [*self._get_recent_rejections(), *self._find_input_errors()]
        if self._hold_reason and monotonic() - self._usable_time <= POSE_TIMEOUT_SECONDS:
            errors.append(self._hold_reason)
        problems = {error.name: self._make_problem(error) for error in errors}
        row = self._diagnostics.make_row("poses", [*problems.values(), *self.get_consumer_problems()], {})
        self._diagnostics.publish([row])

    def _make_problem(self, error: FusionError) -> Problem:
        if error.name == "waiting_for_viewpoint":  # either the camera or the estimate is wrong
            return Problem(ERROR, error.name, f"{error}, or call {self._override_service} if that pose is right")
        return Problem(WARN if isinstance(error, InsufficientEvidenceError) else ERROR, error.name, str(error))
