"""Malformed input to the installed gate and initializer."""

import math
from random import Random

import numpy as np
import pytest
import rclpy
import rclpy.clock
import rclpy.time
from builtin_interfaces.msg import Time
from geometry_msgs.msg import PoseWithCovarianceStamped, Quaternion
from nav_msgs.msg import Odometry
from rcl_interfaces.msg import Parameter, ParameterType, ParameterValue
from rcl_interfaces.srv import SetParameters
from rosgraph_msgs.msg import Clock
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

from fusion_robot import COVARIANCE, DISTANT_POSE, INITIAL_POSE, FusionTestRobot
from reloc_core.errors import RelocError
from reloc_core.poses import compute_pose_error
from reloc_core.transforms import stamp_to_seconds
from reloc_node.common.messages import (
    make_estimate_message,
    make_transform_message,
    parse_estimate,
    read_clock_stamp,
    seconds_to_stamp,
)
from reloc_node.common.tf_listener import STATIC_QOS
from reloc_node.fusion.nodes.initializer import Initializer
from reloc_node.harness.node_harness import NodeTestHarness

FAULT_COUNT = 500
NODE_NAMES = "ekf_gate", "initializer"
INVALID_NUMBERS = math.nan, math.inf, -math.inf, 1e308, -1e308, 1e11
INVALID_STAMPS = Time(), Time(sec=-5), Time(sec=2**31 - 1), Time(sec=2**31 - 1, nanosec=2**32 - 1)
INVALID_COVARIANCES = (
    np.zeros((6, 6)),
    -COVARIANCE,
    np.triu(COVARIANCE),
    np.ones((6, 6)) - 0.5 * np.eye(6),
    1e-300 * COVARIANCE,
    *(np.full((6, 6), number) for number in INVALID_NUMBERS),
    *(np.diag([1, 1, number, 1, 1, 1]) for number in INVALID_NUMBERS),
)
PARAMETER_NAMES = "map_frame", "two_d_mode", "max_sigma", "consumers", "new_view_distance", "use_sim_time", "other", ""
PARAMETER_VALUES = (
    ParameterValue(),
    ParameterValue(type=99),
    ParameterValue(type=ParameterType.PARAMETER_DOUBLE, double_value=math.nan),
    ParameterValue(type=ParameterType.PARAMETER_STRING, string_value="other"),
    ParameterValue(type=ParameterType.PARAMETER_STRING_ARRAY),
)


class FaultInjector:
    def __init__(self, robot, seed):
        self.robot, self.random, node = robot, Random(seed), robot.harness.node
        self.static_tf_publisher = node.create_publisher(TFMessage, "/tf_static", STATIC_QOS)
        self.parameter_clients = [node.create_client(SetParameters, f"{name}/set_parameters") for name in NODE_NAMES]
        self.trigger_clients = [node.create_client(Trigger, f"reloc/{name}") for name in ("reset_filter", "initialize")]

    def inject_fault(self):
        faults = self.send_pose, self.send_estimate, self.send_transform, self.send_clock, self.call_service
        self.random.choices(faults, weights=(6, 4, 4, 1, 4))[0]()

    def send_pose(self):
        self.robot.pose_publisher.publish(self.make_estimate())

    def send_estimate(self):
        estimate = self.make_estimate()
        self.robot.estimate_publisher.publish(Odometry(header=estimate.header, pose=estimate.pose))

    def send_transform(self):
        parent, child = self.random.choice([("odom", "base_link"), ("map", "odom"), ("", "odom"), ("odom", "odom")])
        transform = make_transform_message(
            parent, child, self.robot.get_odometry(self.robot.time), seconds_to_stamp(self.robot.time)
        )
        self.corrupt_field(transform.header, transform.transform, "translation", "rotation")
        self.random.choice([self.robot.tf_publisher, self.static_tf_publisher]).publish(
            TFMessage(transforms=[transform])
        )

    def send_clock(self):
        self.robot.clock_publisher.publish(
            Clock(clock=self.random.choice([stamp for stamp in INVALID_STAMPS if stamp.sec >= 0]))
        )

    def call_service(self):
        if self.random.random() < 0.4:
            future = self.random.choice(self.trigger_clients).call_async(Trigger.Request())
        else:
            parameter = Parameter(name=self.random.choice(PARAMETER_NAMES), value=self.random.choice(PARAMETER_VALUES))
            future = self.random.choice(self.parameter_clients).call_async(
                SetParameters.Request(parameters=[parameter])
            )
        self.robot.harness.wait_until(future.done, "a response", timeout_seconds=10)

    def make_estimate(self):
        time = self.robot.time - 0.1
        message = make_estimate_message(self.robot.get_true_pose(time), COVARIANCE, seconds_to_stamp(time), "map")
        if self.random.random() < 0.4:
            message.pose.covariance = self.random.choice(INVALID_COVARIANCES).astype(float).ravel()
        else:
            self.corrupt_field(message.header, message.pose.pose, "position", "orientation")
        return message

    def corrupt_field(self, header, pose, position_field, orientation_field):
        match self.random.randrange(4):
            case 0:
                header.stamp = self.random.choice(INVALID_STAMPS)
            case 1:
                setattr(pose, orientation_field, Quaternion(w=0.0))
            case _:
                vector = getattr(pose, self.random.choice([position_field, orientation_field]))
                setattr(vector, self.random.choice("xyz"), self.random.choice(INVALID_NUMBERS))


def test_fusion_nodes_still_work_after_random_faults(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with NodeTestHarness() as harness:
        robot = FusionTestRobot(harness, *NODE_NAMES)
        consumers = robot.filter, robot.slam
        fused_poses = harness.collect_messages(PoseWithCovarianceStamped, "reloc/gated_pose")
        robot.start_filter()
        amcl, injector = robot.start_consumer("amcl"), FaultInjector(robot, seed=0)
        robot.drive_until_discovered(*consumers)

        def list_publishers():
            topics = [topic for topic, _ in harness.node.get_topic_names_and_types()]
            infos = [info for topic in topics for info in harness.node.get_publishers_info_by_topic(topic)]
            return sorted(bytes(info.endpoint_gid) for info in infos if info.node_name in NODE_NAMES)

        expected_publishers = list_publishers()
        for index in range(FAULT_COUNT):
            injector.inject_fault()
            if index % 10 == 0:
                robot.wait_for_nodes()
                robot.drive_for(0.1)
        robot.wait_for_nodes()
        assert "Traceback" not in robot.get_logs()
        # rclpy raises in its own callback, and the node logs the exception.
        robot.clock_publisher.publish(Clock(clock=Time(sec=-5)))
        robot.wait_for_nodes()

        robot.drive_for(2)
        assert list_publishers() == expected_publishers
        for message in [*fused_poses, *robot.filter.messages, *robot.slam.messages]:
            pose, covariance = parse_estimate(message)
            assert np.linalg.eigvalsh(covariance)[0] > 0
            assert (
                compute_pose_error(pose, INITIAL_POSE @ robot.get_odometry(stamp_to_seconds(message.header.stamp)))[0]
                < 0.1
            )
        fused_count = len(fused_poses)
        robot.drive_for(0.5)
        assert len(fused_poses) >= fused_count + 4
        robot.map_from_odom = DISTANT_POSE
        robot.drive_until_sent(2, *consumers)
        amcl.destroy_node()
        robot.stop_nodes(allow_tracebacks=True)


@pytest.mark.parametrize(
    "assignment",
    [
        "max_sigma:=.nan",
        "lost_after:=.inf",
        "min_angle_sigma:=true",
        "consumers:=[1,2]",
        "consumers:=['']",
        "consumers:=[]",
        "consumers:=amcl",
    ],
)
def test_initializer_reports_invalid_parameter(assignment):
    rclpy.init(args=["--ros-args", "-p", assignment], domain_id=101)
    try:
        with pytest.raises(RelocError, match=rf"^the parameter {assignment.partition(':')[0]} must be .*$"):
            Initializer()
    finally:
        rclpy.shutdown()


@pytest.mark.parametrize(("seconds", "expected"), [(12, 12), (2**31 + 3, 2**31 - 1)])
def test_read_clock_stamp_stays_in_range(seconds, expected):
    clock = rclpy.clock.ROSClock()
    clock._set_ros_time_is_active(True)
    clock.set_ros_time_override(rclpy.time.Time(seconds=seconds, nanoseconds=5, clock_type=clock.clock_type))
    assert read_clock_stamp(clock) == Time(sec=expected, nanosec=5)
