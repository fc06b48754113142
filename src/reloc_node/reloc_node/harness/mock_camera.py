"""A mock camera that sends images to a relocalizer and collects its responses, for the demo, benchmarks and tests."""

import time
from dataclasses import dataclass
from pathlib import Path
from posixpath import dirname, join
from weakref import WeakValueDictionary

import cv2
import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import PoseWithCovarianceStamped
from reloc_msgs.msg import Status
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from reloc_core.geometry.camera import Camera
from reloc_core.imaging.images import read_image
from reloc_core.io.calibration_file import load_camera
from reloc_core.poses import Array, compute_pose_error
from reloc_mapping.capture.trajectory import read_trajectory
from reloc_node.common.messages import make_camera_info_message, make_image_message, parse_pose, seconds_to_stamp
from reloc_node.harness.node_harness import NodeTestHarness

WRONG_POSE_THRESHOLDS = 0.25, 10.0  # metres and degrees


@dataclass(frozen=True)
class Query:
    path: Path
    camera: Camera
    truth: Array  # map_from_camera

    def make_messages(self, camera: Camera | None = None) -> tuple[Image, CameraInfo]:
        """The messages that a driver would publish. With `camera`, the image is warped to its intrinsics and size."""
        image = read_image(self.path)
        if camera is not None:
            scale = np.array([camera.fx / self.camera.fx, camera.fy / self.camera.fy])
            shift = (camera.cx, camera.cy) - scale * (self.camera.cx, self.camera.cy)
            image = cv2.warpAffine(image, np.column_stack([np.diag(scale), shift]), camera.size)
        return make_image_message(image, Header()), make_camera_info_message(camera or self.camera, Header())


def read_queries(directory: Path) -> list[Query]:
    """`directory` contains images/, camera.yaml and truth.txt."""
    camera = load_camera(directory / "camera.yaml")
    ground_truth = read_trajectory(directory / "truth.txt")
    return [
        Query(directory / "images" / name, camera, pose) for name, pose in zip(ground_truth.names, ground_truth.poses)
    ]


@dataclass
class Response:
    """Populated as the node's messages arrive. `status` stays None for an image that the node dropped."""

    stamp: Time
    send_time: float
    status: Status | None = None
    pose: PoseWithCovarianceStamped | None = None
    round_trip_ms: float = np.nan

    @property
    def is_complete(self) -> bool:
        return self.status is not None and (self.pose is not None or not self.status.ok)

    def compute_error(self, truth: Array) -> tuple[float, float]:
        """The pose error in metres and degrees; infinite without a pose."""
        return compute_pose_error(parse_pose(self.pose.pose.pose), truth) if self.pose else (np.inf, np.inf)

    def is_wrong(self, truth: Array) -> bool:
        return self.pose is not None and bool(np.greater(self.compute_error(truth), WRONG_POSE_THRESHOLDS).any())


class MockCamera:
    def __init__(self, harness: NodeTestHarness, topic: str = "image", frame: str = "camera_optical") -> None:
        self._harness, self._topic, self.frame = harness, topic, frame
        self.info_frame = ""  # CameraInfo's frame_id, if it is not the image's
        self._responses: WeakValueDictionary[tuple[int, int], Response] = WeakValueDictionary()
        harness.node.create_subscription(PoseWithCovarianceStamped, "reloc/pose", self._on_pose, 100)
        harness.node.create_subscription(Status, "reloc/status", self._on_status, 100)
        self.create_publishers()

    def create_publishers(self) -> None:
        """Blocks until the node has responded to a test image."""
        node = self._harness.node
        self._publishers = {
            CameraInfo: node.create_publisher(CameraInfo, join(dirname(self._topic), "camera_info"), 5),
            CompressedImage: node.create_publisher(CompressedImage, f"{self._topic}/compressed", 1),
            Image: node.create_publisher(Image, self._topic, 1),
        }
        self._harness.wait_for_discovery(*self._publishers.values())
        black_image = make_image_message(np.zeros((48, 64), np.uint8), Header())
        self.send_and_wait(
            black_image, make_camera_info_message(Camera(64, 48, 50, 50, 32, 24), Header()), retry_seconds=0.2
        )

    def destroy_publishers(self) -> None:
        for publisher in self._publishers.values():
            self._harness.node.destroy_publisher(publisher)

    def send_image(
        self, image: Image | CompressedImage, info: CameraInfo, stamp_seconds: float | None = None
    ) -> Response:
        """Publish both messages, stamped with `stamp_seconds` or, by default, the current time."""
        stamp = seconds_to_stamp(time.time() if stamp_seconds is None else stamp_seconds)
        image.header = Header(stamp=stamp, frame_id=self.frame)
        info.header = Header(stamp=stamp, frame_id=self.info_frame or self.frame)
        response = self._responses[stamp.sec, stamp.nanosec] = Response(stamp, time.monotonic())
        self._publishers[CameraInfo].publish(info)
        self._publishers[type(image)].publish(image)
        return response

    def send_and_wait(
        self,
        image: Image | CompressedImage,
        info: CameraInfo,
        stamp_seconds: float | None = None,
        retry_seconds: float = 5.0,
    ) -> Response:
        """Send and wait for the response. Resends after `retry_seconds`, since best-effort QoS may drop an image."""
        response = self.send_image(image, info, stamp_seconds)

        def poll_response() -> bool:
            nonlocal response
            if response.status is None and time.monotonic() > response.send_time + retry_seconds:
                response = self.send_image(image, info, stamp_seconds)
            return response.is_complete

        self._harness.wait_until(poll_response, "the node's response")
        return response

    def _on_pose(self, message: PoseWithCovarianceStamped) -> None:
        if response := self._responses.get((message.header.stamp.sec, message.header.stamp.nanosec)):
            response.pose = message

    def _on_status(self, message: Status) -> None:
        if response := self._responses.get((message.header.stamp.sec, message.header.stamp.nanosec)):
            response.status, response.round_trip_ms = message, (time.monotonic() - response.send_time) * 1000
