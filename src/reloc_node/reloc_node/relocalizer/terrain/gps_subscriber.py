"""Subscribes to gps/fix, and gives the prior for an image's stamp."""

from collections import deque
from collections.abc import Callable, Iterator
from time import monotonic

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import NavSatFix

from reloc_core import Map, Prior, RelocError
from reloc_node.common.connections import find_connection_problems
from reloc_node.common.diagnostics import ERROR, WARN, Problem
from reloc_node.relocalizer.terrain.gps_fix import MAX_AGE_SECONDS, GpsFix

GPS_QOS = QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT)  # matches reliable publishers too
HISTORY_LENGTH = 1000  # of fixes, because a request to reloc/localize may have an earlier image
MAX_REORDERING_SECONDS = 1.0  # a larger step back between two stamps is a clock reset


class GpsSubscriber:
    """The executor stores fixes, and the worker thread makes priors. `is_own_fix` recognizes those of reloc/fix."""

    def __init__(self, node: Node, is_own_fix: Callable[[NavSatFix], bool]) -> None:
        self._node, self._is_own_fix = node, is_own_fix
        self._fixes: deque[GpsFix] = deque(maxlen=HISTORY_LENGTH)
        self._message_problem: Problem | None = None  # of the last message
        self._prior_problem: Problem | None = None  # of the last image
        self._own_fix_time = -MAX_AGE_SECONDS  # on the monotonic clock
        self._subscription = node.create_subscription(NavSatFix, "gps/fix", self._on_fix, GPS_QOS)
        self._topic = self._subscription.topic_name

    def make_prior(self, map: Map, stamp: float) -> Prior | None:
        """From the fix that is nearest to `stamp`. Raises RelocError if that is outside the terrain."""
        if not (fix := min(list(self._fixes), key=lambda fix: abs(fix.stamp - stamp), default=None)):
            return None
        try:
            prior = fix.make_prior(map, stamp)
        except RelocError as error:
            self._prior_problem = Problem(ERROR, "outside_terrain", f"on {self._topic}, {error}")
            raise RelocError(f"On {self._topic}, {error}.") from error
        symptom = f"the nearest usable fix is {fix.stamp - stamp:+.0f} s from the image's stamp, so there is no prior"
        self._prior_problem = None if prior else Problem(WARN, "stale_fix", f"{symptom}; check the GPS and its clock")
        return prior

    def find_problems(self) -> Iterator[Problem]:
        """GPS is optional, so a topic with no publisher is no problem."""
        yield from find_connection_problems(self._node, self._subscription)
        yield from filter(None, (self._message_problem, self._prior_problem))
        if monotonic() - self._own_fix_time < MAX_AGE_SECONDS:
            advice = "remap `gps/fix` to the receiver's topic"
            yield Problem(ERROR, "own_fix", f"{self._topic} carries this node's reloc/fix, which is ignored; {advice}")
        elif not (self._fixes or self._message_problem) and self._node.count_publishers(self._topic):
            yield Problem(WARN, "no_fix", f"{self._topic} has a publisher, but no message has arrived")

    def close(self) -> None:
        self._node.destroy_subscription(self._subscription)

    def _on_fix(self, message: NavSatFix) -> None:
        if self._is_own_fix(message):
            self._own_fix_time = monotonic()
            return
        try:
            fix, self._message_problem = GpsFix.from_message(message), None
        except RelocError as error:
            self._message_problem = Problem(WARN, "no_fix", f"the last message on {self._topic} is unusable: {error}")
            return
        if self._fixes and fix.stamp < self._fixes[-1].stamp - MAX_REORDERING_SECONDS:
            self._fixes.clear()
        self._fixes.append(fix)
