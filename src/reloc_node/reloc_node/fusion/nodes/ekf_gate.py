"""Gates reloc/pose for robot_localization: initializes and resets the filter, and prevents overconfidence."""

import math
from collections.abc import Iterator
from time import monotonic

from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rclpy.client import Client
from std_srvs.srv import Empty

from reloc_node.common.diagnostics import ERROR, Problem
from reloc_node.common.node_runner import run_node
from reloc_node.fusion.errors import FusionError, InsufficientEvidenceError
from reloc_node.fusion.gate import ESTIMATE_TIMEOUT_SECONDS, Gate
from reloc_node.fusion.measurements import PoseMeasurement
from reloc_node.fusion.nodes.pose_consumer_node import DISCOVERY_DELAY_SECONDS, PoseConsumerNode

FLUSH_PERIOD_SECONDS = 30.0


class EkfGate(PoseConsumerNode):
    def __init__(self) -> None:
        super().__init__("ekf_gate", "reloc/reset_filter")
        self._gate = Gate(
            self.axes,
            self.declare_setting("new_view_distance", 2.0, "Metres after which a pose counts as independent"),
            self.declare_setting("new_view_angle", 45.0, "Degrees after which a pose counts as independent"),
            self.propagate_to_now,
        )
        self._max_sigma = self.declare_setting("max_sigma", 10.0, "Metres; a less certain position is not used")
        self._filter_gids: set[bytes] = set()
        self._discovery_time = self._estimate_time = -math.inf  # steady clock
        self._first_reset_time: float | None = None
        self._estimate: Odometry | None = None
        self._gated_pose_publisher = self.create_publisher(PoseWithCovarianceStamped, "reloc/gated_pose", 10)
        self._reset_publisher = self.create_publisher(PoseWithCovarianceStamped, "ekf_map/set_pose", 1)
        self._enable_client = self.create_client(Empty, "ekf_map/enable")
        self._flush_client = self.create_client(Empty, "ekf_map/reset")
        self._subscription = self.create_subscription(Odometry, "odometry/global", self._on_estimate, 1)
        self.create_steady_timer(FLUSH_PERIOD_SECONDS, self._flush_disabled_filter)

    def on_measurement(self, measurement: PoseMeasurement) -> None:
        # Such errors, as in a terrain map, stay the same over far more than new_view_distance, and may repeat GPS's.
        measurement.require_sigma(self._max_sigma, "in a terrain map, give the filter only reloc/pose's orientation")
        try:
            estimate = self._parse_estimate()
        except FusionError:
            estimate = None
        decision = self._gate.gate_measurement(measurement, estimate)
        if decision.pose_to_fuse:
            self._gated_pose_publisher.publish(self.make_message(decision.pose_to_fuse))
        if decision.reset_pose:
            self._reset_filter(decision.reset_pose, decision.is_filter_silent)

    def override_estimate(self) -> str:
        is_silent = monotonic() - self._estimate_time > ESTIMATE_TIMEOUT_SECONDS
        return self._reset_filter(self._gate.force_reset(), is_silent)

    def poll_graph(self) -> None:
        """A respawned filter has a new GID, while DDS may still list the dead one."""
        gids = {bytes(info.endpoint_gid) for info in self.get_publishers_info_by_topic(self._subscription.topic_name)}
        if gids - self._filter_gids:
            self._discovery_time, self._estimate, self._first_reset_time = monotonic(), None, None
            self._gate.restart()
        self._filter_gids = gids

    def require_consumer(self) -> None:
        if not (self._filter_gids and self._reset_publisher.get_subscription_count()):
            topics = f"listens on {self._reset_publisher.topic_name} and publishes {self._subscription.topic_name}"
            raise FusionError("no_filter", f"no filter {topics}; start ekf_node as ekf.launch.py does")
        if self._estimate is None and monotonic() - self._discovery_time < DISCOVERY_DELAY_SECONDS:
            raise InsufficientEvidenceError("connecting", "waiting to learn whether the filter already has a pose")

    def get_consumer_problems(self) -> Iterator[Problem]:
        topic, timeout_start = self._subscription.topic_name, monotonic() - ESTIMATE_TIMEOUT_SECONDS
        if self._estimate_time > timeout_start:
            try:
                self._parse_estimate()
            except FusionError as error:
                yield Problem(ERROR, "invalid_estimate", f"cannot use the filter's estimate on {topic}: {error}")
        elif self._first_reset_time is not None and self._first_reset_time < timeout_start:
            yield Problem(ERROR, "silent_filter", f"the filter was set, but publishes nothing on {topic}; see its log")

    def _reset_filter(self, current_pose: PoseMeasurement, is_silent: bool) -> str:
        self._reset_publisher.publish(self.make_message(current_pose))  # applied regardless of its stamp
        self._first_reset_time = self._first_reset_time or monotonic()
        if is_silent:
            call_if_ready(self._enable_client)
        description = "Reset the filter to x {:.2f}, y {:.2f}".format(*current_pose.map_from_base[:2, 3])
        self.get_logger().info(description)
        return description

    def _on_estimate(self, message: Odometry) -> None:
        self._estimate, self._estimate_time = message, monotonic()

    def _parse_estimate(self) -> PoseMeasurement | None:
        return None if self._estimate is None else self.parse_measurement(self._estimate)

    def _flush_disabled_filter(self) -> None:
        """A disabled ekf_node queues every odometry message, without limit."""
        is_unset = self._estimate is None and self._first_reset_time is None
        if is_unset and self._filter_gids and monotonic() - self._discovery_time > FLUSH_PERIOD_SECONDS / 2:
            call_if_ready(self._flush_client)


def call_if_ready(client: Client) -> None:
    if client.service_is_ready():
        client.call_async(Empty.Request())


def main() -> int:
    return run_node(EkfGate)
