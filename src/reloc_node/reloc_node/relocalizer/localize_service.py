"""reloc/localize. Requests are queued for the worker thread, so that the executor keeps receiving TF."""

from collections import deque
from threading import Condition
from time import monotonic

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.service import Service
from rclpy.task import Future
from reloc_msgs.srv import Localize

from reloc_node.relocalizer.camera_subscriber import CameraSubscriber, ReceivedImage
from reloc_node.relocalizer.outputs import make_result_pose_message, make_status_message
from reloc_node.relocalizer.processing_result import ProcessingResult

MAX_PENDING_REQUESTS = 32
# After a deactivation. Ticks are counted, not time, because a blocked executor reads no request.
IDLE_TICK_SECONDS, MAX_IDLE_TICK_COUNT = 0.25, 4


class RequestQueue:
    """The executor queues requests and notifies `condition`; the worker calls `take_image`, then `complete_request`."""

    def __init__(self, node: Node, cameras: list[CameraSubscriber], condition: Condition) -> None:
        self._node, self._cameras, self._condition = node, cameras, condition
        self._queue: deque[tuple[ReceivedImage, Future]] = deque()
        self._is_closed = False

    @property
    def has_image(self) -> bool:
        return bool(self._queue)

    def take_image(self) -> ReceivedImage:
        """The image of the oldest request, which stays queued until `complete_request`."""
        return self._queue[0][0]

    def complete_request(self, processed: ProcessingResult) -> None:
        """Complete the oldest request."""
        self._queue.popleft()[1].set_result(processed)
        self._node.executor.wake()

    def close(self) -> None:
        """Call after the worker has stopped. Queued and later requests are refused."""
        self._is_closed = True
        while self._queue:
            self.complete_request(make_inactive_result(self.take_image()))

    async def handle_request(self, request: Localize.Request, response: Localize.Response) -> Localize.Response:
        received = parse_request(request, self._cameras)
        if self._is_closed:
            processed = make_inactive_result(received)
        elif len(self._queue) >= MAX_PENDING_REQUESTS:
            processed = ProcessingResult(received).with_refusal(
                "busy", f"{MAX_PENDING_REQUESTS} requests are pending: retry later."
            )
        else:
            with self._condition:
                self._queue.append((received, future := Future()))
                self._condition.notify()
            processed = await future
        response.status = make_status_message(processed)
        if processed.estimate:
            response.pose = make_result_pose_message(processed)
        return response


class LocalizeService:
    """It outlives its RequestQueue until it is idle, because a request that is still in DDS needs a response too."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._service: Service | None = None
        self._idle_tick_count = 0
        clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._close_timer = node.create_timer(IDLE_TICK_SECONDS, self._on_idle_tick, clock=clock, autostart=False)

    def open(self, requests: RequestQueue) -> None:
        self._requests = requests
        self._close_timer.cancel()
        # In the default callback group, a suspended callback would block all the others.
        group, qos = ReentrantCallbackGroup(), QoSProfile(depth=MAX_PENDING_REQUESTS)
        self._service = self._service or self._node.create_service(
            Localize, "reloc/localize", self._on_request, qos_profile=qos, callback_group=group
        )

    def close(self) -> None:
        self._idle_tick_count = 0
        self._close_timer.reset()

    async def _on_request(self, request: Localize.Request, response: Localize.Response) -> Localize.Response:
        self._idle_tick_count = 0
        return await self._requests.handle_request(request, response)

    def _on_idle_tick(self) -> None:
        self._idle_tick_count += 1
        if self._idle_tick_count >= MAX_IDLE_TICK_COUNT:
            self._close_timer.cancel()
            self._node.destroy_service(self._service)
            self._service = None


def make_inactive_result(received: ReceivedImage) -> ProcessingResult:
    return ProcessingResult(received).with_refusal(
        "inactive", "The node was deactivated before it handled the request."
    )


def parse_request(request: Localize.Request, cameras: list[CameraSubscriber]) -> ReceivedImage:
    """A request with an empty CameraInfo gets the CameraInfo and the mask of the one camera that has its frame_id."""
    is_compressed = request.compressed_image.data and not request.image.data
    message, info = request.compressed_image if is_compressed else request.image, request.camera_info
    if info.width or info.k.any():
        return ReceivedImage(message, info, request.rectified, monotonic())
    camera = find_camera(cameras, message.header.frame_id) or find_camera(cameras, info.header.frame_id or None)
    if camera is None:
        return ReceivedImage(message, None, False, monotonic())
    return ReceivedImage(message, camera.latest_info, camera.rectified, monotonic(), camera.mask)


def find_camera(cameras: list[CameraSubscriber], frame_id: str | None) -> CameraSubscriber | None:
    """The only camera whose images have `frame_id`, or else the only one whose CameraInfo has it."""
    info_frame_ids = [(camera, camera.latest_info.header.frame_id) for camera in cameras if camera.latest_info]
    matches = (
        [camera for camera in cameras if camera.frame_id == frame_id]
        or [camera for camera, info_frame_id in info_frame_ids if info_frame_id == frame_id]
        or [camera for camera, info_frame_id in info_frame_ids if not camera.frame_id and not info_frame_id]
    )
    return matches[0] if len(matches) == 1 else None
