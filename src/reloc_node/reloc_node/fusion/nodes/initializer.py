"""Publishes the initial pose for AMCL, slam_toolbox or RTAB-Map."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from time import monotonic

from geometry_msgs.msg import PoseWithCovarianceStamped

from reloc_core.poses import Array
from reloc_core.transforms import TransformError
from reloc_node.common.diagnostics import WARN, Problem
from reloc_node.common.node_runner import run_node
from reloc_node.fusion.covariances import compute_diagonal_bound, decouple_covariance, make_isotropic_covariance
from reloc_node.fusion.errors import FusionError, InsufficientEvidenceError
from reloc_node.fusion.initial_pose_policy import InitialPosePolicy, is_localized
from reloc_node.fusion.measurements import PoseMeasurement
from reloc_node.fusion.nodes.consumers import ConsumerEndpoint, find_consumers, mark_seeded
from reloc_node.fusion.nodes.pose_consumer_node import DISCOVERY_DELAY_SECONDS, PoseConsumerNode

STARTUP_SECONDS = 3.0  # a consumer that is discovered within this time may be older than this node
MAX_TRANSFORM_AGE_SECONDS, MAX_TRANSFORM_LEAD_SECONDS = 2.0, 10.0  # of map→odom, which SLAM post-dates


class Initializer(PoseConsumerNode):
    def __init__(self) -> None:
        super().__init__("initializer", "reloc/initialize")
        self._patterns = self.declare_setting("consumers", ["*"], "Names of the nodes to wait for; * matches any")
        self._policy = InitialPosePolicy(
            self.axes,
            self.declare_setting("max_sigma", 0.25, "Metres; a less certain position is not sent"),
            self.declare_setting("lost_distance", 1.0, "Metres that SLAM must be off to count as lost"),
            self.declare_setting("lost_angle", 20.0, "Degrees that SLAM must be off to count as lost"),
            self.declare_setting("lost_after", 1.0, "Seconds that SLAM must stay off to count as lost"),
            self.propagate_to_now,
        )
        self._covariance_floor = make_isotropic_covariance(
            self.declare_setting("min_position_sigma", 0.1, "Metres; the smallest position sigma in initialpose"),
            self.declare_setting("min_angle_sigma", 5.0, "Degrees; the smallest angular sigma in initialpose"),
        )
        publisher = self.create_publisher(PoseWithCovarianceStamped, "initialpose", 1)
        self._topic, self._pose_publishers = publisher.topic_name, {publisher.topic_name: publisher}
        self._start_time = monotonic()
        self._discovery_times: dict[
            ConsumerEndpoint, float
        ] = {}  # of the consumers that DDS lists, on the steady clock
        self._registered_consumers: set[ConsumerEndpoint] = set()
        self._obsolete_stamp = -math.inf  # of a map→odom that a terminated consumer may have left in TF

    def on_measurement(self, measurement: PoseMeasurement) -> None:
        self._register_consumers(measurement)
        if seed := self._policy.select_seed(measurement, self._lookup_map_from_odom()):
            self._publish_seed(seed)

    def override_estimate(self) -> str:
        return self._publish_seed(self._policy.force_seed())

    def poll_graph(self) -> None:
        consumers = find_consumers(self, self._topic, self._patterns)
        self._discovery_times = {consumer: self._discovery_times.get(consumer, monotonic()) for consumer in consumers}
        for topic in {consumer.topic for consumer in self._discovery_times} - self._pose_publishers.keys():
            self._pose_publishers[topic] = self.create_publisher(PoseWithCovarianceStamped, topic, 1)
        self._policy.acknowledge_seed(self._lookup_map_from_odom())

    def require_consumer(self) -> None:
        if not self._discovery_times:
            names = " or ".join(self._patterns)
            advice = "start it, add its name to `consumers`, or remap `initialpose`"
            raise FusionError("no_consumer", f"Waiting for a node named {names} to listen on {self._topic}; {advice}")
        if monotonic() - max(self._discovery_times.values()) < DISCOVERY_DELAY_SECONDS:
            raise InsufficientEvidenceError("connecting", "a consumer has just appeared, and may not be listening yet")

    def get_consumer_problems(self) -> Iterator[Problem]:
        link = f"{self.map_frame} → {self.odom_frame}"
        if self._registered_consumers and self._lookup_map_from_odom() is None:
            advice = "unless its TF broadcast is off, check that it is active and has its map and sensor data"
            yield Problem(WARN, "no_map_to_odom", f"the consumer publishes no {link}; {advice}")
        elif self._policy.unacknowledged_seed:
            advice = "check that the consumer is in localization mode, and that both maps share a frame: `reloc align`"
            yield Problem(WARN, "pose_not_taken", f"{link} disagrees with the pose that was sent; {advice}")

    def _register_consumers(self, measurement: PoseMeasurement) -> None:
        """Request a seed for new consumers, unless they were localized before this node started."""
        unseeded = {
            consumer
            for consumer in self._discovery_times.keys() - self._registered_consumers
            if not consumer.marker_path.exists()
        }
        self._registered_consumers.update(self._discovery_times)
        if not unseeded:
            return
        predates_node = all(
            self._discovery_times[consumer] < self._start_time + STARTUP_SECONDS for consumer in unseeded
        )
        if predates_node and is_localized(self._lookup_map_from_odom(), measurement.odom_from_base, self.axes):
            return
        peer_names = {consumer.node_name for consumer in self._discovery_times} - {
            consumer.node_name for consumer in unseeded
        }
        self._policy.request_seed(has_localized_peer=bool(peer_names))
        with suppress(TransformError):
            self._obsolete_stamp = self.tf.get_latest_common_stamp(self.map_frame, self.odom_frame)

    def _publish_seed(self, seed: PoseMeasurement) -> str:
        covariance = compute_diagonal_bound(decouple_covariance(seed.covariance, self.axes), self._covariance_floor)
        message = self.make_message(replace(seed, covariance=covariance))
        for publisher in self._pose_publishers.values():
            publisher.publish(message)
        mark_seeded(self._discovery_times)
        description = "Sent the initial pose x {:.2f}, y {:.2f}".format(*seed.map_from_base[:2, 3])
        self.get_logger().info(description)
        return description

    def _lookup_map_from_odom(self) -> Array | None:
        """None unless the transform is recent and its stamp is not `_obsolete_stamp`."""
        with suppress(TransformError):
            stamp = self.tf.get_latest_common_stamp(self.map_frame, self.odom_frame)
            is_recent = -MAX_TRANSFORM_LEAD_SECONDS < self.get_time_seconds() - stamp < MAX_TRANSFORM_AGE_SECONDS
            if is_recent and stamp != self._obsolete_stamp:
                return self.tf.lookup_transform(self.map_frame, self.odom_frame)
        return None


def main() -> int:
    return run_node(Initializer)
