"""The atrium's robot as a ROS node: publishes camera images, odometry, TF and the ground truth."""

import signal
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic

import numpy as np
from geometry_msgs.msg import Twist, Vector3
from nav_msgs.msg import Odometry
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from reloc_msgs.msg import Status
from rosgraph_msgs.msg import Clock as ClockMessage
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from reloc_core.poses import Array
from reloc_core.transforms import stamp_to_seconds
from reloc_node.common.messages import (
    make_camera_info_message,
    make_image_message,
    make_pose_message,
    make_transform_message,
    seconds_to_stamp,
)
from reloc_node.common.node_runner import run_node
from reloc_node.common.tf_listener import STATIC_QOS
from reloc_sim.atrium import DEFAULT_CAMERA, atrium_mesh
from reloc_sim.renderers import open_renderer
from reloc_sim.robot import BASE_FROM_CAMERA, VELOCITY_NOISE_SIGMAS, Robot, RobotState

STEP_SECONDS = 0.02  # between odometry messages
IMAGE_PERIOD_SECONDS = 0.2
CAMERA_DELAY_SECONDS = 0.1  # from exposure to publication
MAX_STATUS_LAG_SECONDS = 0.3  # simulated time pauses this long after an image that has no reloc/status yet
STATUS_TIMEOUT_SECONDS = 2.0  # wall-clock limit of that pause, counted from the image's publication
CAMERA_FRAME = "camera_optical_frame"


class SimulatedRobot(Node):
    """With use_sim_time it publishes /clock, which runs no faster than real time and pauses during rendering."""

    def __init__(self) -> None:
        super().__init__("simulated_robot")
        seed, renderer = self.declare_parameter("seed", 0).value, self.declare_parameter("renderer", "embedded").value
        self._map_frame, self._odom_frame, self._base_frame = (
            self.declare_parameter(name, default).value
            for name, default in [("map_frame", "map"), ("odom_frame", "odom"), ("base_frame", "base_link")]
        )
        self._use_sim_time = self.get_parameter("use_sim_time").value
        self._robot, self._resources = Robot(seed), ExitStack()
        self._time, self._last_image_index = 0.0, 0
        self._start_stamp: float | None = None  # the stamp at time 0
        self._pending_images: deque[tuple[float, float]] = deque(maxlen=100)  # stamp and monotonic send time

        self._clock_publisher = self.create_publisher(ClockMessage, "/clock", 1) if self._use_sim_time else None
        self._image_publisher = self.create_publisher(Image, "image", 2)
        self._camera_info_publisher = self.create_publisher(CameraInfo, "camera_info", 2)
        self._odometry_publisher = self.create_publisher(Odometry, "odom", 50)
        self._truth_publisher = self.create_publisher(Odometry, "sim/truth", 50)
        self._tf_publisher = self.create_publisher(TFMessage, "/tf", 100)
        mount = make_transform_message(self._base_frame, CAMERA_FRAME, BASE_FROM_CAMERA, seconds_to_stamp(0))
        self.create_publisher(TFMessage, "/tf_static", STATIC_QOS).publish(TFMessage(transforms=[mount]))
        self.create_subscription(Status, "reloc/status", self._on_status, 10)
        self.create_timer(STEP_SECONDS, self._step_simulation, clock=Clock(clock_type=ClockType.STEADY_TIME))
        with exit_on_sigint():
            self._renderer = self._resources.enter_context(open_renderer(renderer, atrium_mesh(seed), DEFAULT_CAMERA))

    def destroy_node(self) -> None:
        self._resources.close()
        super().destroy_node()

    def _step_simulation(self) -> None:
        now = self.get_clock().now().nanoseconds * 1e-9
        if self._start_stamp is None:
            if self._image_publisher.get_subscription_count():
                self._start_stamp = 0.0 if self._use_sim_time else now
            return
        if self._is_ahead_of_relocalizer():
            return
        self._time = round(self._time + STEP_SECONDS, 6) if self._use_sim_time else now - self._start_stamp
        self._publish_motion(self._robot.advance_to_time(self._time), self._start_stamp + self._time)
        image_index = int((self._time - CAMERA_DELAY_SECONDS) / IMAGE_PERIOD_SECONDS + 1e-6)
        if image_index > self._last_image_index:
            self._last_image_index = image_index
            self._publish_image(
                image_index * IMAGE_PERIOD_SECONDS, self._start_stamp + image_index * IMAGE_PERIOD_SECONDS
            )

    def _is_ahead_of_relocalizer(self) -> bool:
        pending_stamps = (
            stamp for stamp, send_time in self._pending_images if monotonic() - send_time < STATUS_TIMEOUT_SECONDS
        )
        return (
            self._use_sim_time and self._time + STEP_SECONDS / 2 > next(pending_stamps, np.inf) + MAX_STATUS_LAG_SECONDS
        )

    def _on_status(self, status: Status) -> None:
        while (
            self._pending_images and self._pending_images[0][0] < stamp_to_seconds(status.header.stamp) + STEP_SECONDS
        ):
            self._pending_images.popleft()

    def _publish_motion(self, state: RobotState, stamp_seconds: float) -> None:
        stamp = seconds_to_stamp(stamp_seconds)
        if self._clock_publisher:
            self._clock_publisher.publish(ClockMessage(clock=stamp))
        transform = make_transform_message(self._odom_frame, self._base_frame, state.odom_from_base, stamp)
        self._tf_publisher.publish(TFMessage(transforms=[transform]))
        odometry = make_odometry_message(
            state.odom_from_base, Header(stamp=stamp, frame_id=self._odom_frame), self._base_frame
        )
        linear, angular = (Vector3(x=x, y=y, z=z) for x, y, z in state.velocity.reshape(2, 3).tolist())
        odometry.twist.twist = Twist(linear=linear, angular=angular)
        odometry.twist.covariance = np.diag(VELOCITY_NOISE_SIGMAS**2).ravel()
        self._odometry_publisher.publish(odometry)
        truth = make_odometry_message(
            state.map_from_base, Header(stamp=stamp, frame_id=self._map_frame), self._base_frame
        )
        self._truth_publisher.publish(truth)

    def _publish_image(self, time: float, stamp_seconds: float) -> None:
        header = Header(stamp=seconds_to_stamp(stamp_seconds), frame_id=CAMERA_FRAME)
        self._camera_info_publisher.publish(make_camera_info_message(DEFAULT_CAMERA, header))
        self._image_publisher.publish(make_image_message(self._robot.capture_image(time, self._renderer), header))
        self._pending_images.append((stamp_seconds, monotonic()))


@contextmanager
def exit_on_sigint() -> Iterator[None]:
    """Exit on SIGINT during a slow startup. Otherwise `ros2 launch` would kill this node and orphan Gazebo."""

    def on_sigint(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        raise SystemExit

    previous_handler = signal.signal(signal.SIGINT, on_sigint)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def make_odometry_message(pose: Array, header: Header, base_frame: str = "base_link") -> Odometry:
    message = Odometry(header=header, child_frame_id=base_frame)
    message.pose.pose = make_pose_message(pose)
    return message


def main() -> int:
    return run_node(SimulatedRobot)
