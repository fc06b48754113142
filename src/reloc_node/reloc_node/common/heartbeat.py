"""A node's side of the bond with Nav2's lifecycle manager: heartbeats on `bond`, with the node's name as the id.

The manager's own heartbeats are not read, because a Nav2 node does not react to them either.
"""

from threading import Event, Thread
from time import monotonic
from uuid import uuid4

from bond.msg import Status
from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from reloc_node.common.messages import read_clock_stamp
from reloc_node.common.node_runner import log_exceptions

PERIOD_SECONDS = 0.1
TIMEOUT_SECONDS = 4.0  # informative: the manager applies its own bond_timeout
MAX_STALL_SECONDS = 30.0  # of the executor; after that the heartbeat stops, and the manager detects the failure


class Heartbeat:
    """Publishes from its own thread, because loading a map can block the executor for longer than bond_timeout."""

    def __init__(self, node: Node) -> None:
        self._node, self._clock = node, Clock(clock_type=ClockType.STEADY_TIME)
        self._publisher = node.create_publisher(Status, "bond", 5)
        self._stop_event = Event()
        self._thread: Thread | None = None
        self._executor_time = monotonic()
        node.create_timer(MAX_STALL_SECONDS / 10, self._record_executor_time, clock=self._clock)

    def start(self) -> None:
        self._record_executor_time()
        self._stop_event.clear()
        self._thread = Thread(target=self._run_heartbeat_loop, args=[str(uuid4())], daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Break the bond, if there is one."""
        self._stop_event.set()
        if self._thread:
            self._thread.join()
        self._thread = None

    def _record_executor_time(self) -> None:
        self._executor_time = monotonic()

    def _run_heartbeat_loop(self, instance_id: str) -> None:
        while not self._stop_event.wait(PERIOD_SECONDS):
            if monotonic() - self._executor_time < MAX_STALL_SECONDS:
                self._publish_heartbeat(instance_id, active=True)
        self._publish_heartbeat(instance_id, active=False)

    def _publish_heartbeat(self, instance_id: str, active: bool) -> None:
        message = Status(id=self._node.get_name(), instance_id=instance_id, active=active)
        message.header.stamp = read_clock_stamp(self._clock)
        message.heartbeat_timeout, message.heartbeat_period = TIMEOUT_SECONDS, PERIOD_SECONDS
        with log_exceptions(self._node):
            self._publisher.publish(message)
