"""Subscribes to /tf and /tf_static, and stores the transforms in a TransformBuffer."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition
from time import monotonic

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from tf2_msgs.msg import TFMessage

from reloc_core.poses import Array
from reloc_core.transforms import FutureExtrapolationError, TransformBuffer

HISTORY_SECONDS = 10.0
MAX_GAP_SECONDS = 1.0  # between two samples that are interpolated
STATIC_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class TfListener:
    """Thread-safe. A failed lookup raises TransformError."""

    def __init__(self, node: Node, history_seconds: float = HISTORY_SECONDS) -> None:
        self._node, self._buffer, self._condition = node, TransformBuffer(history_seconds, MAX_GAP_SECONDS), Condition()
        self._subscriptions = [
            node.create_subscription(TFMessage, "/tf", lambda message: self._add_message(message, False), 100),
            node.create_subscription(
                TFMessage, "/tf_static", lambda message: self._add_message(message, True), STATIC_QOS
            ),
        ]

    def lookup_transform(
        self, target: str, source: str, stamp: float | None = None, timeout_seconds: float = 0.0
    ) -> Array:
        """`target_from_source`. Off the executor thread, it can wait `timeout_seconds` for a late transform."""
        deadline = monotonic() + timeout_seconds
        with self._condition:
            while True:
                try:
                    return self._buffer.lookup_transform(target, source, stamp)
                except FutureExtrapolationError:
                    if monotonic() >= deadline:
                        raise
                    self._condition.wait(deadline - monotonic())

    def get_latest_common_stamp(self, target: str, source: str) -> float:
        with self._condition:
            return self._buffer.get_latest_common_stamp(target, source)

    def list_children(self, frame: str) -> list[str]:
        with self._condition:
            return [child for child, parent in self._buffer.parents.items() if parent == frame]

    @contextmanager
    def lock_buffer(self) -> Iterator[TransformBuffer]:
        """Hold the lock, so that several queries read the same state of the buffer."""
        with self._condition:
            yield self._buffer

    def close(self) -> None:
        for subscription in self._subscriptions:
            self._node.destroy_subscription(subscription)

    def _add_message(self, message: TFMessage, static: bool) -> None:
        with self._condition:
            self._buffer.add_message(message, static)
            self._condition.notify_all()
