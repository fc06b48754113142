"""The relocalizer's diagnostics: image rates, the acceptance ratio, and common configuration errors."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from statistics import median
from time import monotonic
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node
from reloc_msgs.msg import Status

from reloc_node.common.connections import find_connection_problems, find_qos_problems
from reloc_node.common.diagnostics import ERROR, WARN, DiagnosticsPublisher, Problem
from reloc_node.relocalizer.camera_subscriber import CameraSubscriber
from reloc_node.relocalizer.floors.floor import Floor
from reloc_node.relocalizer.settings import TIMEOUT_SECONDS
from reloc_node.relocalizer.terrain.search_thread import SearchThread

MAX_CLOCK_OFFSET_SECONDS = 2.0  # between an image's stamp and the node's clock
MIN_CORRECTED_IMAGE_COUNT = 5  # consecutive located images; one view alone may imitate a wrong calibration
INPUT_FAULTS = (
    "unreadable_image", "bad_calibration", "bad_mask", "missing_transform", "frozen_camera", "internal_error",
    "not_optical_frame", "rotated_image", "wrong_mount", "cameras_disagree", "shared_frame", "outside_terrain",
)  # fmt: skip


class RelocalizerDiagnostics:
    """`window_seconds` is the averaging window of the metrics, and the timeout for a camera's messages.

    The searches in a terrain map extend it by their duration.
    """

    def __init__(
        self, node: Node, cameras: list[CameraSubscriber], window_seconds: float, search_thread: SearchThread
    ) -> None:
        self._node, self._window_seconds, self._search_thread = node, window_seconds, search_thread
        self._start_time, self._is_paused = monotonic(), False
        self._status_history: dict[CameraSubscriber, deque[tuple[float, Status]]] = {
            camera: deque(maxlen=1000) for camera in cameras
        }
        self._corrections = {camera: deque[str](maxlen=MIN_CORRECTED_IMAGE_COUNT) for camera in cameras}
        self._logged_cameras: set[CameraSubscriber] = set()  # whose correction has been logged
        self._diagnostics = DiagnosticsPublisher(node)

    def set_paused(self, is_paused: bool) -> None:
        self._start_time, self._is_paused = monotonic(), is_paused

    def record_status(self, camera: CameraSubscriber, status: Status) -> None:
        self._status_history[camera].append((monotonic(), status))

    def record_correction(self, camera: CameraSubscriber, correction: str) -> None:
        """`correction` describes that of a located image, and is empty if its calibration was right."""
        self._corrections[camera].append(correction)
        if camera not in self._logged_cameras and any(self._find_calibration_problems(camera)):
            self._logged_cameras.add(camera)
            self._node.get_logger().warning(f"calibration_corrected: {camera.topic}: {correction}")

    def publish_diagnostics(
        self, floors: list[Floor], publishers: list[Any], problems_by_subject: dict[str, Iterable[Problem]]
    ) -> None:
        """`problems_by_subject` are further rows."""
        is_metric = all(floor.localizer.map.metric for floor in floors)
        values = {"map": ", ".join(floor.path for floor in floors), "metric": is_metric}
        map_row = self._diagnostics.make_row("map", self._find_output_problems(is_metric, publishers), values)
        other_rows = [self._diagnostics.make_row(*item, {}) for item in problems_by_subject.items()]
        self._diagnostics.publish([map_row, *map(self._make_camera_row, self._status_history), *other_rows])

    def close(self) -> None:
        self._diagnostics.close()

    def _make_camera_row(self, camera: CameraSubscriber) -> DiagnosticStatus:
        if self._is_paused:
            return self._diagnostics.make_row(camera.topic, [], {"paused": True})
        window_start = max(self._start_time, monotonic() - self._window_seconds - self._search_thread.delay_seconds)
        window_seconds, image_count = (
            monotonic() - window_start,
            sum(arrival.time > window_start for arrival in camera.arrivals),
        )
        statuses = [status for time, status in list(self._status_history[camera]) if time > window_start]
        values = {
            "received_hz": f"{image_count / window_seconds:.1f}",
            "handled_hz": f"{len(statuses) / window_seconds:.1f}",
            "accepted_hz": f"{sum(status.ok for status in statuses) / window_seconds:.1f}",
        }
        if statuses:
            values["accepted_share"] = f"{sum(status.ok for status in statuses) / len(statuses):.2f}"
            values["median_latency_ms"] = f"{median(status.latency_ms for status in statuses):.1f}"
        problems = [
            *find_connection_problems(self._node, *camera.list_subscriptions()),
            *self._find_stream_problems(camera, image_count),
            *find_refusal_problems(statuses),
            *self._find_calibration_problems(camera),
        ]
        if (search_seconds := self._search_thread.elapsed_seconds) > TIMEOUT_SECONDS:
            advice = f"one image has taken {search_seconds:.0f} s so far; a fix on `gps/fix` shortens the search"
            problems.append(Problem(WARN, "searching", advice))
        return self._diagnostics.make_row(camera.topic, problems, values)

    def _find_stream_problems(self, camera: CameraSubscriber, image_count: int) -> Iterator[Problem]:
        no_data_level = ERROR if monotonic() - self._start_time > self._window_seconds else WARN
        if not image_count:
            advice = "it has a publisher, which is idle or drops its images: for large ones, see params/fastdds.xml"
            advice = advice if self._node.count_publishers(camera.topic) else "start the camera, or remap `image`"
            yield Problem(no_data_level, "no_images", f"no messages arrive on {camera.topic}; {advice}")
        if not camera.camera_infos:
            advice = f"no message has arrived on {camera.info_topic}; publish it, or remap `camera_info`"
            yield Problem(no_data_level, "no_camera_info", advice)
        if image_count and (last_arrival := camera.arrivals[-1]).stamp == 0:
            yield Problem(ERROR, "zero_stamps", "the images are stamped 0, so a filter drops their poses; stamp them")
        elif image_count and abs(last_arrival.age_seconds) > MAX_CLOCK_OFFSET_SECONDS:
            advice = "give every node the same use_sim_time, and synchronise the machines' clocks"
            yield Problem(
                ERROR,
                "other_clock",
                f"the images' stamps are {-last_arrival.age_seconds:+.1f} s from this node's clock; {advice}",
            )

    def _find_calibration_problems(self, camera: CameraSubscriber) -> Iterator[Problem]:
        corrections = list(self._corrections[camera])
        if len(corrections) == MIN_CORRECTED_IMAGE_COUNT and all(corrections):
            yield Problem(WARN, "calibration_corrected", corrections[-1])

    def _find_output_problems(self, is_metric: bool, publishers: list[Any]) -> Iterator[Problem]:
        if not is_metric:
            yield Problem(WARN, "unknown_scale", "positions are in the map's own units, not metres; run `reloc align`")
        for publisher in publishers:
            for subscriber in self._node.get_subscriptions_info_by_topic(topic := publisher.topic_name):
                yield from find_qos_problems(topic, subscriber.node_name, publisher.qos_profile, subscriber.qos_profile)


def find_refusal_problems(statuses: list[Status]) -> Iterator[Problem]:
    """An ERROR for each reason in INPUT_FAULTS. If no image was accepted, a WARN for any other most common reason."""
    details = {status.reason: status.detail for status in statuses}
    yield from (Problem(ERROR, reason, details[reason]) for reason in INPUT_FAULTS if reason in details)
    for reason, _ in Counter(status.reason for status in statuses).most_common(1):
        if reason not in (*INPUT_FAULTS, "no_camera_info") and not any(status.ok for status in statuses):
            yield Problem(WARN, reason, details[reason])
