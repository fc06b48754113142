"""The installed gate and initializer over real DDS."""

import os
import select
import subprocess
import sys

import numpy as np
import pytest
from geometry_msgs.msg import PoseWithCovarianceStamped
from std_srvs.srv import Trigger

from fusion_robot import COVARIANCE, DISTANT_POSE, INITIAL_POSE, STEP_SECONDS, FusionTestRobot
from fusion_scene import UNKNOWN_HEADING_COVARIANCE
from reloc_core.poses import apply_pose_delta, compute_pose_error
from reloc_core.transforms import stamp_to_seconds
from reloc_node.common.messages import parse_estimate
from reloc_node.harness.node_harness import NodeTestHarness
from reloc_sim.robot import make_planar_pose

OVERRIDE_SERVICES = "reloc/reset_filter", "reloc/initialize"
RTABMAP_SCRIPT = """
import rclpy
from geometry_msgs.msg import PoseWithCovarianceStamped
rclpy.init()
node = rclpy.create_node("rtabmap", namespace="rtabmap")
node.create_subscription(PoseWithCovarianceStamped, "initialpose", lambda _: print("seeded", flush=True), 1)
print("ready", flush=True)
rclpy.spin(node)
"""


@pytest.fixture
def harness(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # for the initializer's marker files
    with NodeTestHarness() as harness:
        yield harness


def test_gate_resets_filter_at_first_consensus_and_after_kidnap_but_not_for_one_outlier(harness):
    fused_poses = harness.collect_messages(PoseWithCovarianceStamped, "reloc/gated_pose")
    robot = FusionTestRobot(harness, "ekf_gate")
    resets, enable_requests = robot.filter.messages, robot.enable_requests
    robot.start_filter()
    robot.drive_for(1, has_poses=False)

    robot.drive_for(1, frame="")
    robot.drive_for(1, corrupt_pose=lambda pose: apply_pose_delta(pose, np.array([0, 0, 0, np.pi / 2, 0, 0])))
    robot.drive_for(STEP_SECONDS, corrupt_pose=lambda pose: make_planar_pose(np.nan, 0, 0))
    message = robot.wait_for_problems("wrong_frame", "tilted_pose", "invalid_pose")["ekf_gate"]
    assert "map_frame is 'map'" in message
    robot.drive_for(0.4)
    assert not (resets or fused_poses or enable_requests)
    robot.drive_until_sent(1, robot.filter)
    harness.wait_until(lambda: enable_requests, "the filter to be enabled")

    robot.drive_for(0.5)
    robot.drive_for(STEP_SECONDS, corrupt_pose=lambda pose: DISTANT_POSE)
    robot.drive_for(1)
    assert len(resets) == 1 and len(fused_poses) >= 14
    for message in fused_poses:
        pose, covariance = parse_estimate(message)
        assert compute_pose_error(pose, robot.get_true_pose(stamp_to_seconds(message.header.stamp)))[0] < 1e-6
        assert covariance[0, 0] > 10 * COVARIANCE[0, 0] and covariance[0, 2] == 0

    robot.map_from_odom = DISTANT_POSE
    robot.drive_until_sent(1, robot.filter)
    robot.drive_for(1)
    assert len(resets) == 2 and len(enable_requests) == 1

    robot.map_from_odom = np.eye(4)
    fused_count = len(fused_poses)
    robot.drive_for(1, frame="second_floor")
    response = harness.call_service(Trigger, "reloc/reset_filter")
    assert not response.success and "wrong_frame" in response.message
    assert len(resets) == 2 and len(fused_poses) <= fused_count + 1
    robot.map_from_odom = DISTANT_POSE

    robot.start_filter()  # respawned
    robot.drive_until_discovered(robot.filter)
    harness.wait_until(lambda: len(enable_requests) == 2, "the respawned filter to be enabled")
    robot.stop_nodes()
    assert "map_frame is 'map'" in harness.read_output(robot.processes["ekf_gate"])


def start_rtabmap(harness):
    environment = os.environ | {"ROS_DOMAIN_ID": str(harness.node.context.get_domain_id())}
    command = [sys.executable, "-c", RTABMAP_SCRIPT]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def read_line(harness, process):
    """Simulated time stands still meanwhile: DDS may take seconds to connect a respawned process."""
    harness.wait_until(lambda: select.select([process.stdout], [], [], 0)[0], "a line from the consumer")
    return process.stdout.readline()


def test_initializer_seeds_own_consumer_until_acknowledged_and_after_respawn_request_or_kidnap(harness):
    robot = FusionTestRobot(harness, "initializer")
    seeds = robot.slam.messages
    other_robot_nodes = robot.start_consumer("amcl", "robot2"), robot.start_consumer("rtabmap", "robot2/rtabmap")
    other_robot_topics = "/robot2/initialpose", "/robot2/rtabmap/initialpose"
    robot.wait_for_problems("no_consumer", has_poses=True)  # the harness's subscription is not a consumer
    assert not seeds

    # The first process publishes map→odom before any seed. The second appears while DDS still lists the first,
    # whose last map→odom agrees with the seed and is still in TF.
    for map_from_odom, problem in (np.eye(4), "pose_not_taken"), (None, "no_map_to_odom"):
        with start_rtabmap(harness) as rtabmap:
            try:
                assert rtabmap.stdout.readline() == "ready\n"
                seed_count = len(seeds)
                robot.slam.map_from_odom = None
                robot.drive_until_discovered(robot.slam)
                assert read_line(harness, rtabmap) == "seeded\n"
                seed_time = robot.time
                robot.slam.map_from_odom = map_from_odom
                robot.drive_for(STEP_SECONDS)
                robot.wait_for_problems(problem)
                robot.drive_until_sent(3, robot.slam)
                assert robot.time - seed_time == pytest.approx(2, abs=2.01 * STEP_SECONDS)
                assert read_line(harness, rtabmap) == "seeded\n"
                robot.drive_for(4.5)
                assert len(seeds) == seed_count + 2
            finally:
                rtabmap.kill()
            assert rtabmap.stdout.read() == ""

    assert harness.call_service(Trigger, "reloc/initialize").success
    harness.wait_until(lambda: len(seeds) == 5, "the requested pose")
    robot.apply_last_pose(robot.slam)

    robot.map_from_odom = DISTANT_POSE
    robot.drive_for(0.9)
    assert len(seeds) == 5
    robot.drive_until_sent(0.5, robot.slam)
    robot.drive_for(2.5)
    assert len(seeds) == 6
    for message in seeds:
        covariance = parse_estimate(message)[1]
        assert covariance.min() == 0
        assert np.allclose(np.sqrt(np.diag(covariance)), np.repeat([0.1, np.radians(5)], 3))
    assert [harness.node.count_publishers(topic) for topic in other_robot_topics] == [0, 0]
    for node in other_robot_nodes:
        node.destroy_node()
    robot.stop_nodes()


def test_stationary_robot_gets_first_pose_but_override_requires_new_viewpoint_or_service_call(harness):
    robot = FusionTestRobot(harness, "ekf_gate", "initializer", speed=0)
    consumers = robot.filter, robot.slam
    for service, missing_node in zip(OVERRIDE_SERVICES, ("no_filter", "no_consumer"), strict=True):
        response = harness.call_service(Trigger, service)
        assert not response.success
        assert [cause.partition(":")[0] for cause in response.message.split(" | ")] == [
            missing_node,
            "no_odometry",
            "no_poses",
        ]
    robot.start_filter()
    amcl = robot.start_consumer("amcl")
    robot.slam.map_from_odom = make_planar_pose(20, 0, 0)  # a startup default
    robot.drive_for(0.5, has_poses=False)

    robot.map_from_odom = INITIAL_POSE @ make_planar_pose(0.3, 0, np.pi)
    robot.drive_until_discovered(*consumers, covariance=UNKNOWN_HEADING_COVARIANCE)
    for consumer in consumers:
        consumer.covariance = parse_estimate(consumer.messages[0])[1]
        assert np.sqrt(np.diag(consumer.covariance))[[0, 1, 5]] == pytest.approx([0.25, 0.25, np.radians(70)])
    robot.map_from_odom = INITIAL_POSE
    robot.drive_until_sent(1.5, *consumers)
    robot.filter.covariance = COVARIANCE
    robot.drive_for(0.5)

    robot.map_from_odom = DISTANT_POSE
    robot.drive_for(1.5)
    robot.stop_nodes()
    robot.filter.covariance = np.diag(np.repeat([7.2, 0.36], 3))  # after an hour of process noise
    robot.start_nodes("ekf_gate", "initializer")
    robot.wait_for_problems("waiting_for_viewpoint", has_poses=True)
    assert [len(consumer.messages) for consumer in consumers] == [2, 2]

    robot.set_speed(0.2)
    robot.drive_until_sent(2, *consumers)
    robot.set_speed(0)
    robot.drive_for(0.5)

    robot.map_from_odom = INITIAL_POSE
    robot.drive_for(1.5)
    assert [len(consumer.messages) for consumer in consumers] == [3, 3]
    for service, consumer in zip(OVERRIDE_SERVICES, consumers, strict=True):
        assert harness.call_service(Trigger, service).success
        harness.wait_until(lambda consumer=consumer: len(consumer.messages) == 4, "the requested pose")
        robot.apply_last_pose(consumer)

    robot.drive_for(1, covariance=400 * COVARIANCE)
    response = harness.call_service(Trigger, "reloc/initialize")
    assert not response.success and response.message.startswith("uncertain_pose: ")
    amcl.destroy_node()
    robot.stop_nodes()


def test_initializer_exits_with_one_line_when_parameter_is_invalid(harness):
    process = harness.start_node("initializer", lost_after=-1)
    assert process.wait(60) == 1
    assert harness.read_output(process).strip() == "reloc: the parameter lost_after must be a number above 0, not -1"
