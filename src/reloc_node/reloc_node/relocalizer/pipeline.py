"""The relocalizer while it is active. A worker thread localizes, so that the executor keeps up with images and TF."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Condition, Lock, Thread

from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from reloc_core.image_mask import ImageMask
from reloc_node.common.diagnostics import WARN, Problem
from reloc_node.common.node_runner import log_exceptions, log_traceback
from reloc_node.common.tf_listener import HISTORY_SECONDS, TfListener
from reloc_node.relocalizer.camera_subscriber import CameraSubscriber, ReceivedImage
from reloc_node.relocalizer.diagnostics import RelocalizerDiagnostics
from reloc_node.relocalizer.estimate.robot_estimate import RobotEstimate
from reloc_node.relocalizer.floors.floor import Floor
from reloc_node.relocalizer.image_processor import ImageProcessor
from reloc_node.relocalizer.localize_service import RequestQueue
from reloc_node.relocalizer.outputs import OutputPublisher
from reloc_node.relocalizer.processing_result import ProcessingResult
from reloc_node.relocalizer.settings import Settings
from reloc_node.relocalizer.state import StatePublisher
from reloc_node.relocalizer.streams.locator import StreamLocator
from reloc_node.relocalizer.streams.refused_frames import RefusedFrameStore, RefusedFrameWriter
from reloc_node.relocalizer.streams.synchronization import take_synchronized_images
from reloc_node.relocalizer.streams.throttle import Throttle
from reloc_node.relocalizer.terrain.locator import TerrainLocator

UPDATE_PERIOD_SECONDS = 0.2  # of the subscriptions' QoS and of reloc/state
REPORT_PERIOD_SECONDS = 1.0
TERRAIN_TF_HISTORY_SECONDS = 60.0  # An image's mount is looked up after its search.


class Pipeline:
    def __init__(
        self,
        node: Node,
        settings: Settings,
        floors: list[Floor],
        masks: list[ImageMask | None],
        state_publisher: StatePublisher,
    ) -> None:
        self._node, self._state_publisher, self._timeout_seconds = node, state_publisher, settings.timeout_seconds
        self._condition, self._processing_lock, self._is_closed = Condition(), Lock(), False
        history_seconds = TERRAIN_TF_HISTORY_SECONDS if floors[0].is_terrain else HISTORY_SECONDS
        self._tf = TfListener(node, history_seconds) if settings.base_frame else None
        self._outputs = OutputPublisher(node, settings)
        self._cameras = [
            CameraSubscriber(node, topic, settings, self._condition, mask)
            for topic, mask in zip(settings.cameras, masks)
        ]
        self._terrain_locator = TerrainLocator(node, settings, self._outputs.is_own_fix)
        self._search_thread = self._terrain_locator.search_thread
        self._diagnostics = RelocalizerDiagnostics(node, self._cameras, settings.timeout_seconds, self._search_thread)
        self._throttle = Throttle(node, self._cameras, settings.max_rate, self._on_pause_toggled)
        self._robot_estimate = RobotEstimate(node, settings, self._tf)
        self._locator = StreamLocator(floors, settings, self._robot_estimate, self._terrain_locator)
        self._processor = ImageProcessor(self._locator, settings, self._tf)
        store = RefusedFrameStore(Path(settings.refused_directory).expanduser(), settings.max_refused_megabytes * 1e6)
        self._refused_frames = RefusedFrameWriter(store) if settings.refused_directory else None
        self.requests = RequestQueue(node, self._cameras, self._condition)
        # On the steady clock, because a simulated clock that does not advance must be reported too.
        clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._timers = [
            node.create_timer(UPDATE_PERIOD_SECONDS, self._update_state_and_qos, clock=clock),
            node.create_timer(REPORT_PERIOD_SECONDS, self._publish_reports, clock=clock),
        ]
        state_publisher.reset_state("starting", floors)
        self._worker = Thread(target=self._run_worker, daemon=True)
        self._worker.start()

    def set_floors(self, floors: list[Floor]) -> None:
        """After this returns, no pose of the previous maps is published."""
        with self._search_thread.cancel_searches(), self._processing_lock:
            self._locator.set_floors(floors)
            self._state_publisher.reset_state("paused" if self._throttle.is_paused else "map_changed", floors)

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        with self._search_thread.cancel_searches():
            self._worker.join()
        for timer in self._timers:
            self._node.destroy_timer(timer)
        sources = self.requests, self._throttle, *self._cameras, self._robot_estimate, self._terrain_locator, self._tf
        for component in (*sources, self._outputs, self._diagnostics, self._refused_frames):
            if component:
                component.close()

    def _run_worker(self) -> None:
        """Serve the cameras and the service round-robin."""
        sources: deque[CameraSubscriber | RequestQueue] = deque([*self._cameras, self.requests])
        while True:
            with log_exceptions(self._node):
                with self._condition:
                    self._condition.wait_for(lambda: self._is_closed or any(source.has_image for source in sources))
                    if self._is_closed:
                        return
                    source = next(source for source in sources if source.has_image)
                    images = {}
                    if isinstance(source, CameraSubscriber):
                        images = take_synchronized_images(source, self._cameras, self._condition)
                for served_source in images or [source]:
                    sources.remove(served_source)
                    sources.append(served_source)
                # A cancelled search drops its images, and leaves its request queued.
                with self._processing_lock, suppress(CancelledError):
                    if source is self.requests:
                        self._handle_request()
                    elif images:
                        self._handle_images(images)

    def _handle_request(self) -> None:
        received = self.requests.take_image()
        [processed] = self._process_or_refuse(lambda: [self._processor.process_single_image(received)], [received])
        self.requests.complete_request(processed)

    def _handle_images(self, images: dict[CameraSubscriber, ReceivedImage]) -> None:
        """`images` have the same stamp. They give one status each, and at most one pose."""
        try:
            if self._throttle.is_paused:
                return
            images_by_topic = {camera.topic: received for camera, received in images.items()}
            process = partial(self._processor.process_stream_images, images_by_topic)
            results = self._process_or_refuse(process, images.values())
            if best := select_best_result(results):
                self._outputs.publish_pose(best)
                self._robot_estimate.record_pose(best)
            for camera, processed in zip(images, results):
                self._report_result(camera, processed)
            for processed in results:
                self._outputs.publish_on_demand(processed, self._processor)
        finally:
            for camera in images:
                camera.finish_image()

    def _report_result(self, camera: CameraSubscriber, processed: ProcessingResult) -> None:
        status = self._outputs.publish_status(processed)
        self._diagnostics.record_status(camera, status)
        if (correction := processed.format_correction()) is not None:
            self._diagnostics.record_correction(camera, correction)
        self._state_publisher.record_status(status)
        # A blank image explains itself, and a fault of the mount is not in the image.
        if self._refused_frames and processed.result and not processed.result.ok and processed.reason != "no_detail":
            view = processed.view
            comment = f"{camera.topic} at {processed.stamp:.3f} s"
            self._refused_frames.submit_frame(view.image, view.camera, processed.result.reason or "", comment)

    def _process_or_refuse(
        self, process: Callable[[], list[ProcessingResult]], images: Iterable[ReceivedImage]
    ) -> list[ProcessingResult]:
        """If `process` raises, log the exception and refuse `images` as internal_error."""
        try:
            return process()
        except CancelledError:
            raise
        except Exception as error:
            log_traceback(self._node)
            return [ProcessingResult(received).with_refusal("internal_error", repr(error)) for received in images]

    def _on_pause_toggled(self, is_paused: bool) -> None:
        # The lock ensures that no pose follows the response of reloc/pause.
        with self._search_thread.cancel_searches(), self._processing_lock:
            self._diagnostics.set_paused(is_paused)
            self._state_publisher.reset_state("paused" if is_paused else "resumed", self._locator.floors)

    def _update_state_and_qos(self) -> None:
        if not self._throttle.is_paused:
            is_searching = self._locator.floor.is_terrain and self._processing_lock.locked()
            self._state_publisher.update_state(self._timeout_seconds, is_searching)
        for camera in self._cameras:
            camera.update_subscriptions()

    def _publish_reports(self) -> None:
        self._update_state_and_qos()  # so that a publisher that has just appeared is not reported as incompatible
        problems: dict[str, Iterable[Problem]] = {}
        if broadcaster := self._robot_estimate.broadcaster:
            problems["map_to_odom"] = broadcaster.find_problems()
        if gps := self._terrain_locator.gps:
            problems["gps"] = gps.find_problems()
        if writer := self._refused_frames:
            problems["refused_frames"] = [Problem(WARN, "cannot_save", str(error))] if (error := writer.error) else []
        self._diagnostics.publish_diagnostics(self._locator.floors, self._outputs.publishers, problems)
        self._outputs.publish_points(self._locator.floor)


def select_best_result(results: list[ProcessingResult]) -> ProcessingResult | None:
    """The rig's pose if there is one, and otherwise the most certain camera's."""
    keys = [
        (not each.rig_result, each.estimate[1][:3, :3].trace(), i) for i, each in enumerate(results) if each.estimate
    ]
    return results[min(keys)[2]] if keys else None
