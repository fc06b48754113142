"""A mock robot, filter and SLAM for the installed gate and initializer, over real DDS with the files in params/."""

from pathlib import Path

import numpy as np
import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import ListParameters
from rosgraph_msgs.msg import Clock
from std_srvs.srv import Empty
from tf2_msgs.msg import TFMessage

from reloc_core.poses import compute_pose_error, invert_pose
from reloc_core.transforms import stamp_to_seconds
from reloc_node.common.messages import make_estimate_message, make_transform_message, parse_pose, seconds_to_stamp
from reloc_sim.robot import make_planar_pose

PARAMS_DIRECTORY = Path(__file__).parents[1] / "params"
PARAMS_FILES = {"ekf_gate": "ekf.yaml", "initializer": "initializer.yaml"}
COVARIANCE = np.outer(*2 * [np.array([0.02, -0.02, 0.02, 0.003, -0.003, 0.003])]) * (0.7 * np.eye(6) + 0.3)
INITIAL_POSE, DISTANT_POSE = make_planar_pose(5, 2, 1), make_planar_pose(-8, 3, -2)
STEP_SECONDS, POSE_LATENCY_SECONDS, ODOMETRY_LATENCY_SECONDS = 0.1, 0.3, 0.08
PATH_RADIUS_METERS = 4


class MockPoseConsumer:
    """A mock filter or SLAM: the poses that it has received from one node, and its estimate."""

    def __init__(self, messages):
        self.messages, self.map_from_odom, self.covariance = messages, None, COVARIANCE


class FusionTestRobot:
    """Publishes /clock, and advances it only when the nodes have processed the last step. Drives in a circle."""

    def __init__(self, harness, *executables, speed=1.0):
        self.harness, self.time, self.map_from_odom = harness, 10.0, INITIAL_POSE
        self._segments = [(0.0, 0.0, speed)]  # start time, distance at that time, speed
        self.processes, self._clients = {}, {}
        self.clock_publisher = harness.node.create_publisher(Clock, "/clock", 10)
        self.tf_publisher = harness.node.create_publisher(TFMessage, "/tf", 100)
        self.pose_publisher = harness.node.create_publisher(PoseWithCovarianceStamped, "reloc/pose", 10)
        self.estimate_publisher = None
        self.filter = MockPoseConsumer(harness.collect_messages(PoseWithCovarianceStamped, "ekf_map/set_pose"))
        self.slam = MockPoseConsumer(harness.collect_messages(PoseWithCovarianceStamped, "initialpose"))
        self.diagnostics = harness.collect_messages(DiagnosticArray, "/diagnostics")
        self.enable_requests = []
        harness.node.create_service(
            Empty, "ekf_map/enable", lambda request, response: self.enable_requests.append(request) or response
        )
        self.start_nodes(*executables)

    def start_nodes(self, *executables):
        for executable in executables:
            params_path = PARAMS_DIRECTORY / PARAMS_FILES[executable]
            self.processes[executable] = self.harness.start_node(
                executable, "--params-file", params_path, use_sim_time=True
            )
            self._clients[executable] = self.harness.node.create_client(ListParameters, f"{executable}/list_parameters")
        self.harness.wait_until(
            lambda: all(client.service_is_ready() for client in self._clients.values()), "the nodes"
        )
        publishers = self.clock_publisher, self.tf_publisher, self.pose_publisher
        self.harness.wait_until(
            lambda: all(publisher.get_subscription_count() >= len(executables) for publisher in publishers)
        )

    def get_logs(self):
        return "".join(map(self.harness.read_output, self.processes.values()))

    def stop_nodes(self, allow_tracebacks=False):
        assert all(self.harness.stop_node(process) == 0 for process in self.processes.values())
        assert allow_tracebacks or "Traceback" not in self.get_logs(), self.get_logs()
        self.harness.wait_until(
            lambda: not self.pose_publisher.get_subscription_count(), "the nodes to leave the graph"
        )

    def start_filter(self):
        """Start a disabled mock filter. An earlier filter's publisher stays in the graph, as after SIGKILL."""
        self.estimate_publisher = self.harness.node.create_publisher(Odometry, "odometry/global", 10)
        self.filter.map_from_odom = None

    def start_consumer(self, name, namespace=""):
        """Create a node that subscribes to its own initialpose, and is destroyed with the harness's context."""
        node = rclpy.create_node(name, namespace=namespace, context=self.harness.node.context)
        node.create_subscription(PoseWithCovarianceStamped, "initialpose", lambda _: None, 1)
        return node

    def set_speed(self, speed):
        self._segments.append((self.time, self._get_distance(self.time), speed))

    def get_odometry(self, time):
        angle = self._get_distance(time) / PATH_RADIUS_METERS
        return make_planar_pose(PATH_RADIUS_METERS * np.sin(angle), PATH_RADIUS_METERS * (1 - np.cos(angle)), angle)

    def get_true_pose(self, time):
        return self.map_from_odom @ self.get_odometry(time)

    def drive_for(self, seconds, has_poses=True, frame="map", corrupt_pose=lambda pose: pose, covariance=COVARIANCE):
        for _ in range(round(seconds / STEP_SECONDS)):
            self.time = round(self.time + STEP_SECONDS, 3)
            self.publish_motion()
            if has_poses:
                stamp = self.time - POSE_LATENCY_SECONDS
                pose = corrupt_pose(self.get_true_pose(stamp))
                self.pose_publisher.publish(make_estimate_message(pose, covariance, seconds_to_stamp(stamp), frame))
            self.wait_for_nodes()

    def publish_motion(self):
        self.clock_publisher.publish(Clock(clock=seconds_to_stamp(self.time)))
        time = self.time - ODOMETRY_LATENCY_SECONDS
        odometry, stamp = self.get_odometry(time), seconds_to_stamp(time)
        transforms = [make_transform_message("odom", "base_link", odometry, stamp)]
        if self.slam.map_from_odom is not None:
            transforms.append(make_transform_message("map", "odom", self.slam.map_from_odom, stamp))
        if self.filter.map_from_odom is not None:
            estimate = make_estimate_message(self.filter.map_from_odom @ odometry, self.filter.covariance, stamp, "map")
            self.estimate_publisher.publish(Odometry(header=estimate.header, pose=estimate.pose))
        self.tf_publisher.publish(TFMessage(transforms=transforms))

    def wait_for_nodes(self):
        """Wait until the nodes are idle: each has one thread, and handles queued messages before a request."""
        for _ in range(2):
            futures = [client.call_async(ListParameters.Request()) for client in self._clients.values()]
            self.harness.wait_until(lambda futures=futures: all(future.done() for future in futures), "the nodes")

    def wait_for_problems(self, *expected, **drive_arguments):
        """Wait until every node's next diagnostics report all `expected` problems, and none is still connecting.

        With `drive_arguments` the robot keeps publishing. Returns the messages by node.
        """
        self.diagnostics.clear()

        def get_messages():
            statuses = [status for array in self.diagnostics for status in array.status]
            return {status.name.partition(":")[0]: status.message for status in statuses}

        for _ in range(100):
            messages = get_messages()
            is_ready = messages.keys() == self.processes.keys() and "connecting:" not in str(messages)
            if is_ready and all(f"{name}:" in message for name in expected for message in messages.values()):
                return messages
            if drive_arguments:
                self.drive_for(STEP_SECONDS, **drive_arguments)
            self.harness.spin_for(STEP_SECONDS)
        pytest.fail(f"expected {expected} in {messages}")

    def apply_last_pose(self, consumer):
        """Check that the last message is the true pose at the current time, and set it as `consumer`'s estimate."""
        message = consumer.messages[-1]
        stamp, pose = stamp_to_seconds(message.header.stamp), parse_pose(message.pose.pose)
        meters, degrees = compute_pose_error(pose, self.get_true_pose(stamp))
        assert message.header.frame_id == "map"
        assert meters < 0.01 and degrees < 0.1
        assert stamp == pytest.approx(self.time, abs=STEP_SECONDS + 1e-6)
        consumer.map_from_odom = pose @ invert_pose(self.get_odometry(stamp))

    def drive_until_sent(self, seconds, *consumers, pause_seconds=0.0, **drive_arguments):
        """Drive until each consumer has received and applied a new pose. `pause_seconds` allows for DDS discovery."""
        message_counts = {consumer: len(consumer.messages) for consumer in consumers}
        for _ in range(round(seconds / STEP_SECONDS)):
            self.drive_for(STEP_SECONDS, **drive_arguments)
            for consumer in [consumer for consumer, count in message_counts.items() if len(consumer.messages) > count]:
                self.apply_last_pose(consumer)
                del message_counts[consumer]
            if not message_counts:
                return
            self.harness.spin_for(pause_seconds)
        pytest.fail(f"no pose was sent in {seconds} s\n{self.get_logs()}")

    def drive_until_discovered(self, *consumers, **drive_arguments):
        self.drive_until_sent(30, *consumers, pause_seconds=STEP_SECONDS, **drive_arguments)

    def _get_distance(self, time):
        start_time, start_distance, speed = [segment for segment in self._segments if segment[0] <= time][-1]
        return start_distance + speed * (time - start_time)
