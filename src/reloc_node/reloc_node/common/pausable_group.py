"""A callback group whose subscriptions can be left unread."""

from typing import Any

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.node import Node


class PausableCallbackGroup(MutuallyExclusiveCallbackGroup):
    """While it is paused, the middleware replaces old messages by the QoS depth, and none is deserialized."""

    def __init__(self, node: Node) -> None:
        super().__init__()
        self._node, self.is_paused = node, False

    def can_execute(self, entity: Any) -> bool:
        return not self.is_paused and super().can_execute(entity)

    def pause_callbacks(self) -> None:
        self.is_paused = True

    def resume_callbacks(self) -> None:
        if self.is_paused:
            self.is_paused = False
            self._node.executor.wake()  # so that it waits for the group's subscriptions again
