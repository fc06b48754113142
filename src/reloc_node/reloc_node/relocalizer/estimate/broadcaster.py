"""Publishes map→odom at a constant rate, so that it stays valid between fixes."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from threading import Lock
from time import monotonic

from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from tf2_msgs.msg import TFMessage

from reloc_core import RelocError
from reloc_core.poses import Array
from reloc_core.transforms import TransformError, stamp_to_seconds
from reloc_node.common.diagnostics import ERROR, WARN, Problem
from reloc_node.common.messages import make_transform_message, read_clock_stamp, seconds_to_stamp
from reloc_node.common.odometry import lookup_odometry
from reloc_node.common.tf_listener import TfListener
from reloc_node.fusion.errors import FusionError, InsufficientEvidenceError
from reloc_node.relocalizer.estimate.map_to_odom import MapToOdom
from reloc_node.relocalizer.estimate.prior import Estimate
from reloc_node.relocalizer.settings import Settings

PERIOD_SECONDS = 0.05
LEAD_SECONDS = 0.3  # by which the transform is post-dated, as AMCL's is, so that a lookup at the current time succeeds
HISTORY_LENGTH = 40  # of the transforms in which another publisher is detected


class MapToOdomBroadcaster:
    """The worker thread adds poses, and the executor publishes."""

    def __init__(self, node: Node, settings: Settings, tf: TfListener) -> None:
        self._node, self._settings, self._tf, self._lock = node, settings, tf, Lock()
        self._map_to_odom: MapToOdom | None = None
        self._error: FusionError | None = None  # of the last pose
        self._error_time = -math.inf
        self._sent_stamps: deque[float] = deque(maxlen=10 * HISTORY_LENGTH)
        self._publisher = node.create_publisher(TFMessage, "/tf", 100)
        clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._timer = node.create_timer(PERIOD_SECONDS, self._publish_transform, clock=clock)

    def discard_transform(self) -> None:
        """After this returns, nothing is published until a pose is confirmed."""
        with self._lock:
            self._map_to_odom = None

    def add_pose(self, located: Estimate) -> None:
        with self._lock:
            map_to_odom = self._map_to_odom = self._map_to_odom or MapToOdom(located.frame, self._settings.two_d_mode)
            try:
                map_to_odom.add_pose(located, self._lookup_odometry(located.stamp))
                self._error = None
            except FusionError as error:
                self._error, self._error_time = error, monotonic()

    def compute_estimate(self, stamp: float, odom_from_base: Array) -> Estimate | None:
        with self._lock:
            return self._map_to_odom.compute_estimate(stamp, odom_from_base) if self._map_to_odom else None

    def find_problems(self) -> Iterator[Problem]:
        if (error := self._error) and monotonic() - self._error_time < self._settings.timeout_seconds:
            yield Problem(WARN if isinstance(error, InsufficientEvidenceError) else ERROR, error.name, str(error))
        elif not (self._map_to_odom and self._sent_stamps):
            yield Problem(WARN, "no_poses", "map→odom waits for a confirmed pose; see reloc/status")
        if self._has_other_publisher():
            advice = "switch its broadcast off, or set publish_map_to_odom to false"
            yield Problem(
                ERROR, "other_publisher", f"another node gives {self._settings.odom_frame} a parent; {advice}"
            )

    def close(self) -> None:
        self._node.destroy_timer(self._timer)
        self._node.destroy_publisher(self._publisher)

    def _publish_transform(self) -> None:
        stamp = seconds_to_stamp(stamp_to_seconds(read_clock_stamp(self._node.get_clock())) + LEAD_SECONDS)
        if self._sent_stamps and self._sent_stamps[-1] == stamp_to_seconds(stamp):
            return  # /clock has stopped, and tf2 warns of every repeated stamp
        with self._lock:
            if self._map_to_odom and (transform := self._map_to_odom.compute_transform()) is not None:
                message = make_transform_message(self._map_to_odom.frame, self._settings.odom_frame, transform, stamp)
                self._sent_stamps.append(stamp_to_seconds(stamp))
                self._publisher.publish(TFMessage(transforms=[message]))

    def _has_other_publisher(self) -> bool:
        """Whether TF has a static parent of odom_frame, or a recent transform to it that this node did not send."""
        min_stamp = self._node.get_clock().now().nanoseconds * 1e-9 - HISTORY_LENGTH * PERIOD_SECONDS
        with self._tf.lock_buffer() as buffer, suppress(TransformError):
            for link in buffer.get_ancestor_links(self._settings.odom_frame)[:1]:
                stamps = {stamp for stamp in link.stamps[-HISTORY_LENGTH:] if stamp > min_stamp}
                return link.static or not stamps <= set(self._sent_stamps)
        return False

    def _lookup_odometry(self, stamp: float) -> Array:
        try:
            return lookup_odometry(self._tf, self._settings.odom_frame, self._settings.base_frame, stamp)
        except RelocError as error:
            raise FusionError("no_odometry", str(error)) from None
