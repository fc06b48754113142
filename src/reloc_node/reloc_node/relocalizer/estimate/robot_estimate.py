"""The source of the node's priors: its own map→odom if it publishes that, and otherwise odometry/global."""

import math
from collections.abc import Callable

import numpy as np
from nav_msgs.msg import Odometry
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from reloc_core import Prior
from reloc_core.poses import Array
from reloc_core.transforms import stamp_to_seconds
from reloc_node.common.messages import parse_estimate
from reloc_node.common.tf_listener import TfListener
from reloc_node.fusion.covariances import MAX_VARIANCE
from reloc_node.fusion.measurements import MAX_COORDINATE_METERS
from reloc_node.relocalizer.estimate.broadcaster import MapToOdomBroadcaster
from reloc_node.relocalizer.estimate.prior import Estimate, FilterEstimate
from reloc_node.relocalizer.mount.lookup import MountLookup
from reloc_node.relocalizer.processing_result import ProcessingResult
from reloc_node.relocalizer.settings import Settings

ESTIMATE_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)


class RobotEstimate:
    def __init__(self, node: Node, settings: Settings, tf: TfListener | None) -> None:
        self._node, self._settings, self._filter = node, settings, FilterEstimate()
        self._get_odometry: Callable[[float], Array | None] = (
            MountLookup(tf, settings.base_frame, settings.odom_frame).get_odometry if tf else lambda _: None
        )
        self.broadcaster = MapToOdomBroadcaster(node, settings, tf) if tf and settings.publish_map_to_odom else None
        self._subscription = None
        if settings.use_prior and not self.broadcaster:
            self._subscription = node.create_subscription(Odometry, "odometry/global", self._on_estimate, ESTIMATE_QOS)

    def make_prior(self, stamp: float, frame: str, base_from_target: Array | None) -> Prior | None:
        estimate = self._filter.get_estimate()
        if self._settings.use_prior and self.broadcaster and (odom_from_base := self._get_odometry(stamp)) is not None:
            estimate = self.broadcaster.compute_estimate(stamp, odom_from_base)
        return estimate.make_prior(stamp, frame, base_from_target) if estimate else None

    def record_pose(self, processed: ProcessingResult) -> None:
        assert processed.floor is not None
        located = Estimate(processed.stamp, processed.floor.frame, *processed.compute_navigation_estimate())
        self._filter.record_pose(located)
        if self.broadcaster:
            self.broadcaster.add_pose(located)

    def record_map_change(self, has_same_frame: bool) -> None:
        """With `has_same_frame`, the frame of a filter's estimate does not show that it is of the previous map."""
        if has_same_frame:
            self._filter.discard_fix()
        if self.broadcaster:
            self.broadcaster.discard_transform()

    def close(self) -> None:
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
        if self.broadcaster:
            self.broadcaster.close()

    def _on_estimate(self, message: Odometry) -> None:
        q = message.pose.pose.orientation
        if not math.isclose(math.hypot(q.x, q.y, q.z, q.w), 1, abs_tol=0.01):
            return
        (pose, covariance), stamp = parse_estimate(message), stamp_to_seconds(message.header.stamp)
        if (np.abs(pose) <= MAX_COORDINATE_METERS).all() and (np.abs(covariance) <= MAX_VARIANCE).all():
            estimate = Estimate(stamp, message.header.frame_id, pose, covariance)
            self._filter.add_estimate(estimate, lambda: self._get_odometry(stamp))
