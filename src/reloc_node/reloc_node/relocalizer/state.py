"""The latched reloc/state: whether the robot is localized, and in which map."""

from collections import Counter, deque
from collections.abc import Sequence
from threading import Lock
from time import monotonic

from rclpy.node import Node
from reloc_msgs.msg import State, Status

from reloc_node.common.messages import read_clock_stamp
from reloc_node.relocalizer.camera_subscriber import LATCHED_QOS
from reloc_node.relocalizer.floors.floor import Floor
from reloc_node.relocalizer.settings import TIMEOUT_SECONDS

DETAILS_BY_REASON = {
    "unconfigured": "The node is not configured: set `map`, then configure and activate it.",
    "inactive": "The node is not active: activate it.",
    "shutdown": "The node has shut down.",
    "starting": "No image has given a pose since the node was activated.",
    "map_changed": "No image has given a pose since the map was changed.",
    "paused": "The node is paused: call reloc/resume.",
    "resumed": "No image has given a pose since the node was resumed.",
    "searching": "The terrain is being searched for an image's position: a fix on `gps/fix` shortens that.",
    "no_images": "No images arrive: start the camera or remap `image`. /diagnostics has the details.",
}


class StatePublisher:
    """Thread-safe. Publishes only when `localized`, `reason`, the map or its frame changes."""

    def __init__(self, node: Node) -> None:
        self._node, self._lock = node, Lock()
        self._publisher = node.create_publisher(State, "reloc/state", LATCHED_QOS)
        self._state, self._map_and_frame = State(), ("", "")
        self._refusals: deque[tuple[float, Status]] = deque(maxlen=1000)  # since the last pose or reset
        self._start_time = monotonic()  # of the last pose or reset

    def reset_state(self, reason: str, floors: Sequence[Floor] = (), detail: str = "") -> None:
        """Become not localized. `reason` is a key of DETAILS_BY_REASON, which has the default `detail`."""
        with self._lock:
            self._restart_timeout()
            self._map_and_frame = (floors[0].path, floors[0].frame) if len(floors) == 1 else ("", "")
            self._publish_state(reason, detail or DETAILS_BY_REASON[reason], force=bool(detail))

    def record_status(self, status: Status) -> None:
        with self._lock:
            if status.ok:
                self._restart_timeout()
                self._map_and_frame = status.map, status.map_frame
                self._publish_state()
            else:
                self._refusals.append((monotonic(), status))

    def update_state(self, max_pose_age_seconds: float, is_searching: bool) -> None:
        """Call periodically while active. Keeps a reason as long as it recurs, and otherwise takes the most common."""
        with self._lock:
            now = monotonic()
            has_timed_out = now - self._start_time > max_pose_age_seconds
            if self._state.localized and not has_timed_out:
                return
            # An image that was refused just before the camera stopped is not the cause.
            window_seconds = max_pose_age_seconds - (TIMEOUT_SECONDS / 2 if self._state.localized else 0)
            while self._refusals and self._refusals[0][0] < now - window_seconds:
                self._refusals.popleft()
            details = {status.reason: status.detail for _, status in self._refusals}
            if details and self._state.reason not in details:
                [(reason, _)] = Counter(status.reason for _, status in self._refusals).most_common(1)
                self._publish_state(reason, details[reason])
            elif not details and has_timed_out and not is_searching:
                self._publish_state("no_images", DETAILS_BY_REASON["no_images"])
            elif not details and has_timed_out and self._state.reason in ("", *DETAILS_BY_REASON):  # a refusal stays
                self._publish_state("searching", DETAILS_BY_REASON["searching"])

    def _restart_timeout(self) -> None:
        self._start_time = monotonic()
        self._refusals.clear()

    def _publish_state(self, reason: str | None = None, detail: str = "", force: bool = False) -> None:
        """A `reason` of None means localized."""
        state, previous = State(localized=reason is None, reason=reason or "", detail=detail), self._state
        state.map, state.header.frame_id = self._map_and_frame
        if force or get_identity(state) != get_identity(previous):
            state.header.stamp = read_clock_stamp(self._node.get_clock())
            self._publisher.publish(state)
            self._state = state


def get_identity(state: State) -> tuple:
    return state.localized, state.map, state.header.frame_id, state.reason
