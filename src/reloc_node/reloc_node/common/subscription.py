"""A subscription whose reliability QoS matches that of its publishers."""

from collections.abc import Callable
from time import monotonic
from typing import Any

from rclpy.callback_groups import CallbackGroup
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from reloc_core.errors import RelocError

OVERLAP_SECONDS = 1.0  # for which a replaced subscription keeps receiving, while publishers discover the new one


class MatchingSubscription:
    """With `reliable` "auto": reliable if there are publishers and all are reliable, otherwise best effort."""

    def __init__(
        self,
        node: Node,
        message_type: type,
        topic: str,
        callback: Callable,
        depth: int,
        reliable: bool | str,
        callback_group: CallbackGroup | None = None,
    ) -> None:
        for endpoint in (*node.publishers, *node.subscriptions):  # Fast DDS reports this as "invalid allocator"
            if endpoint.topic_name == topic and endpoint.msg_type is not message_type:
                raise RelocError(f"the node uses {topic} for {endpoint.msg_type.__name__}, not {message_type.__name__}")
        self._node, self._message_type, self._topic, self._callback = node, message_type, topic, callback
        self._depth, self._reliable, self._callback_group = depth, reliable, callback_group
        self._replaced_subscription: Any = None
        self._replacement_time = 0.0
        self._last_source_timestamp = 0
        self.active_subscription = self._subscribe(self._select_reliability())

    def update_reliability(self) -> None:
        """Call periodically, to resubscribe when publishers with another reliability appear or disappear."""
        reliability = self._select_reliability()
        if reliability != self.active_subscription.qos_profile.reliability:
            self.active_subscription, self._replaced_subscription = (
                self._replaced_subscription or self._subscribe(reliability),
                self.active_subscription,
            )
            self._replacement_time = monotonic()
        elif self._replaced_subscription and monotonic() - self._replacement_time > OVERLAP_SECONDS:
            self._node.destroy_subscription(self._replaced_subscription)
            self._replaced_subscription = None

    def close(self) -> None:
        for subscription in filter(None, (self.active_subscription, self._replaced_subscription)):
            self._node.destroy_subscription(subscription)

    def _select_reliability(self) -> ReliabilityPolicy:
        is_reliable = self._reliable
        if is_reliable == "auto":
            publishers = self._node.get_publishers_info_by_topic(self._topic)
            is_reliable = {info.qos_profile.reliability for info in publishers} == {ReliabilityPolicy.RELIABLE}
        return ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT

    def _subscribe(self, reliability: ReliabilityPolicy) -> Any:
        qos = QoSProfile(depth=self._depth, reliability=reliability)
        return self._node.create_subscription(
            self._message_type, self._topic, self._on_message, qos, callback_group=self._callback_group
        )

    def _on_message(self, message: Any, message_info: dict[str, Any]) -> None:
        """During an overlap each message arrives twice. A middleware without source timestamps gives 0."""
        timestamp, last_timestamp = message_info["source_timestamp"], self._last_source_timestamp
        if timestamp and (timestamp == last_timestamp or (self._replaced_subscription and timestamp < last_timestamp)):
            return
        self._last_source_timestamp = timestamp
        self._callback(message)
