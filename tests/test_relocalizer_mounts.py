"""Misconfigured camera frames, over DDS: the installed node publishes the correct pose, or a refusal reason."""

from dataclasses import replace
from itertools import count

import cv2
import numpy as np
import pytest
from rcl_interfaces.srv import ListParameters
from reloc_msgs.srv import Localize
from scipy.spatial.transform import Rotation
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from reloc_core import Map
from reloc_core.image_messages import decode_image_message
from reloc_core.poses import Similarity, apply_pose_delta, compute_pose_delta, invert_pose, make_look_at_pose, make_pose
from reloc_node.common.messages import make_image_message, make_transform_message, parse_estimate, seconds_to_stamp
from reloc_node.common.tf_listener import STATIC_QOS
from reloc_node.harness.mock_camera import MockCamera
from reloc_node.harness.node_harness import NodeTestHarness

BODY_FROM_OPTICAL = make_look_at_pose((0, 0, 0), (1, 0, 0), (0, 0, 1))
BASE_FROM_BODY = make_pose(np.eye(3), (0.3, -0.1, 0.8))
BASE_FROM_OPTICAL = BASE_FROM_BODY @ BODY_FROM_OPTICAL
LEFT_FROM_RIGHT = make_pose(np.eye(3), (0.12, 0, 0))


def make_rotation(axis, degrees):
    return make_pose(Rotation.from_euler(axis, degrees, degrees=True).as_matrix(), (0, 0, 0))


class TwoCameraRobot:
    """One node with two cameras. Each scenario has frames and stamps of its own, so it starts with no evidence."""

    def __init__(self, harness, map_path):
        self.harness, self._scenario_counter, self._rng = harness, count(1), np.random.default_rng(0)
        self.process = harness.start_node(
            "relocalizer", map=map_path, base_frame="base_link", cameras=["a/image", "b/image"]
        )
        self._static_tf_publisher = harness.node.create_publisher(TFMessage, "/tf_static", STATIC_QOS)
        self._tf_publisher = harness.node.create_publisher(TFMessage, "/tf", 100)
        self.first_camera, self.second_camera = MockCamera(harness, "a/image", "a"), MockCamera(harness, "b/image", "b")
        harness.wait_for_discovery(self._static_tf_publisher, self._tf_publisher)
        self._client = harness.node.create_client(ListParameters, "relocalizer/list_parameters")
        harness.wait_until(self._client.service_is_ready)

    def start_scenario(self, *links):
        """Publish `links` as static transforms. Frame names get the scenario's suffix, except base_link and odom."""
        index = next(self._scenario_counter)
        self.suffix, self.start_time = f"_{index}", 100.0 * index
        self._publish_transforms(self._static_tf_publisher, [(*link, 0) for link in links])

    def publish_samples(self, parent, child, poses_by_time):
        self._publish_transforms(
            self._tf_publisher, [(parent, child, pose, self.start_time + time) for time, pose in poses_by_time.items()]
        )

    def get_frame_id(self, name):
        return name if name in ("base_link", "odom", "") else name + self.suffix

    def send_query(
        self, query, frame, info_frame="", time=0.0, mock_camera=None, is_rotated=False, baseline=0.0, has_noise=True
    ):
        mock_camera, (image, info) = mock_camera or self.first_camera, query.make_messages()
        pixels = cv2.rotate(decode_image_message(image), cv2.ROTATE_180) if is_rotated else decode_image_message(image)
        pixels = pixels | self._rng.integers(1 + has_noise, size=pixels.shape, dtype=np.uint8)
        info.p[3] = -query.camera.fx * baseline
        mock_camera.frame, mock_camera.info_frame = self.get_frame_id(frame), self.get_frame_id(info_frame)
        return mock_camera.send_and_wait(make_image_message(pixels, Header()), info, self.start_time + time)

    def _publish_transforms(self, publisher, links):
        transforms = [
            make_transform_message(self.get_frame_id(parent), self.get_frame_id(child), pose, seconds_to_stamp(time))
            for parent, child, pose, time in links
        ]
        publisher.publish(TFMessage(transforms=transforms))
        for _ in range(2):  # the node's executor handles queued messages before a request
            self.harness.wait_until(self._client.call_async(ListParameters.Request()).done)


@pytest.fixture(scope="module")
def robot(small_map):
    with NodeTestHarness() as harness:
        robot = TwoCameraRobot(harness, small_map)
        yield robot
        assert "Traceback" not in harness.read_output(robot.process)


@pytest.fixture
def map_from_base(easy_query):
    return easy_query.truth @ invert_pose(BASE_FROM_OPTICAL)


def assert_pose(response, expected):
    meters, degrees = response.compute_error(expected)
    assert meters < 0.04 and degrees < 1, response.status


def assert_refusal(response, reason):
    assert response.pose is None and response.status.reason == reason and response.status.detail, response.status


def compute_chi_square(response, expected):
    pose, covariance = parse_estimate(response.pose)
    error = compute_pose_delta(expected, pose)
    return error @ np.linalg.solve(covariance, error)


def test_optical_frame_is_taken_from_image_or_camera_info(robot, easy_query, map_from_base):
    robot.start_scenario(
        ("base_link", "mast", make_rotation("z", 90)),
        ("mast", "camera_link", invert_pose(make_rotation("z", 90)) @ BASE_FROM_BODY),
        ("camera_link", "sensor", BODY_FROM_OPTICAL),
    )
    for frame in ("base_link", "/camera_link", "mast", ""):
        assert_pose(robot.send_query(easy_query, frame, "sensor"), map_from_base)
    assert_pose(robot.send_query(easy_query, "sensor", "camera_link"), map_from_base)
    assert_refusal(robot.send_query(easy_query, "base_link"), "not_optical_frame")


def test_body_frame_is_refused_by_topic_and_service(robot, easy_query):
    robot.start_scenario(
        ("base_link", "level", BASE_FROM_BODY), ("base_link", "pitched", BASE_FROM_BODY @ make_rotation("y", 35))
    )
    assert_refusal(robot.send_query(easy_query, "level"), "not_optical_frame")
    assert robot.send_query(easy_query, "pitched").status.reason in ("not_optical_frame", "wrong_mount")
    image, info = easy_query.make_messages()
    image.header.frame_id = robot.get_frame_id("level")
    status = robot.harness.call_service(Localize, "reloc/localize", image=image, camera_info=info).status
    assert (status.ok, status.reason) == (False, "not_optical_frame")


def test_rotated_image_is_refused_unless_the_mount_is_rotated_too(robot, easy_query, map_from_base):
    robot.start_scenario(("base_link", "upright", BASE_FROM_OPTICAL), ("upright", "inverted", make_rotation("z", 180)))
    assert_refusal(robot.send_query(easy_query, "upright", is_rotated=True), "rotated_image")
    assert_pose(robot.send_query(easy_query, "inverted", is_rotated=True), map_from_base)


def test_camera_with_another_cameras_optical_frame_as_child_is_accepted(robot, easy_query, map_from_base):
    robot.start_scenario(("base_link", "cam0", BASE_FROM_OPTICAL), ("cam0", "cam1_optical", LEFT_FROM_RIGHT))
    assert_pose(robot.send_query(easy_query, "cam0"), map_from_base)


@pytest.mark.parametrize(
    ("frames", "image_frame", "height"),
    [("lr", "l", 1), ("lr", "r", 2), (["left"], "left", 3), (["right"], "right", 4)],
)
def test_right_stereo_camera_is_localized_with_either_frame(robot, easy_query, frames, image_frame, height):
    mount = make_pose(BODY_FROM_OPTICAL[:3, :3], (0, 0, height / 10))  # away from the frames of other scenarios
    mounts, map_from_base = (
        {"l": mount @ invert_pose(LEFT_FROM_RIGHT), "r": mount},
        easy_query.truth @ invert_pose(mount),
    )
    names = {"l": "alpha", "r": "beta"}  # names that do not indicate the side
    robot.start_scenario(*[("base_link", names.get(frame, frame), mounts[frame[0]]) for frame in frames])
    response = robot.send_query(easy_query, names.get(image_frame, image_frame), baseline=0.12)
    assert_pose(response, map_from_base)
    assert np.trace(parse_estimate(response.pose)[1][:3, :3]) < 0.03**2


def test_gap_in_tf_is_refused_or_covered_by_the_covariance(robot, easy_query, map_from_base):
    robot.start_scenario()
    mounts = {time: make_rotation("z", degrees) @ BASE_FROM_OPTICAL for time, degrees in {0: 0, 4: 10, 4.8: 0}.items()}
    robot.publish_samples("base_link", "pan", mounts)
    assert_refusal(robot.send_query(easy_query, "pan", time=2), "missing_transform")
    assert compute_chi_square(robot.send_query(easy_query, "pan", time=4.4), map_from_base) < 12.6


def test_mount_that_contradicts_odometry_is_refused(robot, small_queries):
    robot.start_scenario(
        ("base_link", "forward", BASE_FROM_OPTICAL),
        ("base_link", "backward", make_rotation("z", 180) @ BASE_FROM_OPTICAL),
    )
    queries = small_queries[:4]
    base_poses = [query.truth @ invert_pose(BASE_FROM_OPTICAL) for query in queries]
    robot.publish_samples("odom", "base_link", dict(enumerate(base_poses)))
    for time, (query, map_from_base) in enumerate(zip(queries, base_poses)):
        assert_pose(robot.send_query(query, "forward", time=time), map_from_base)
    responses = [robot.send_query(query, "backward", time=time) for time, query in enumerate(queries)]
    assert [response.status.reason for response in responses[2:]] == ["wrong_mount"] * 2


def test_repeated_image_is_refused_immediately_when_odometry_moves(robot, easy_query, map_from_base):
    robot.start_scenario(("base_link", "optical", BASE_FROM_OPTICAL))
    robot.publish_samples(
        "odom",
        "base_link",
        {0: map_from_base, 1: map_from_base, 2: apply_pose_delta(map_from_base, np.array([0.2, 0, 0, 0, 0, 0]))},
    )
    reasons = [robot.send_query(easy_query, "optical", time=time, has_noise=False).status.reason for time in range(3)]
    assert reasons == ["", "", "frozen_camera"]


def test_tilted_drone_is_accepted_when_odometry_confirms_tilt(robot, easy_query):
    mount = make_rotation("y", 80) @ BASE_FROM_OPTICAL
    robot.start_scenario(("base_link", "optical", mount))
    assert_refusal(robot.send_query(easy_query, "optical"), "wrong_mount")
    map_from_base = easy_query.truth @ invert_pose(mount)
    robot.publish_samples("odom", "base_link", {1: make_rotation("z", 50) @ map_from_base})
    assert_pose(robot.send_query(easy_query, "optical", time=1), map_from_base)


def test_ceiling_camera_is_localized_and_rotated_image_is_uncertain_or_refused(
    robot, small_map, small_queries, tmp_path
):
    # The map is rotated so that one of its walls is the ceiling.
    axis_cosines = np.array([[a.truth[:3, 2] @ b.truth[:3, 2] for a in small_queries] for b in small_queries])
    row = max(axis_cosines, key=lambda row: np.sort(row)[-3])
    queries = [small_queries[index] for index in np.argsort(-row)[:3]]
    new_from_map = Similarity(rotation=queries[0].truth[:3, :3].T)
    replace(Map.load(small_map).transform_frame(new_from_map, metric=True), datum=(46.5, 6.6, 0.0)).save(
        tmp_path / "turned.reloc"
    )
    assert robot.harness.set_parameter("relocalizer", "map", str(tmp_path / "turned.reloc")).successful
    base_poses = [new_from_map.transform_pose(query.truth) @ invert_pose(BASE_FROM_BODY) for query in queries]
    try:
        for is_rotated in (False, True):
            robot.start_scenario(("base_link", "optical", BASE_FROM_BODY))
            robot.publish_samples("odom", "base_link", {-1: base_poses[0]} | dict(enumerate(base_poses)))
            stationary_response, *moving_responses = (
                robot.send_query(query, "optical", time=time, is_rotated=is_rotated)
                for time, query in enumerate(queries)
            )
            assert compute_chi_square(stationary_response, base_poses[0]) < 12.6
            if is_rotated:
                assert [response.status.reason for response in moving_responses] == ["wrong_mount"] * 2
                continue
            for response, map_from_base in zip((stationary_response, *moving_responses), base_poses):
                assert_pose(response, map_from_base)
            assert parse_estimate(moving_responses[-1].pose)[1][5, 5] < np.radians(1) ** 2
    finally:
        robot.harness.set_parameter("relocalizer", "map", str(small_map))


def test_two_cameras_with_shared_frame_or_wrong_mount_are_refused(robot, small_queries, easy_query, map_from_base):
    rear_query = min(small_queries, key=lambda query: query.truth[:3, 2] @ easy_query.truth[:3, 2])
    rear_mount = invert_pose(map_from_base) @ rear_query.truth
    robot.start_scenario(
        ("base_link", "front", BASE_FROM_OPTICAL),
        ("base_link", "rear", rear_mount),
        ("base_link", "side", make_rotation("z", 90) @ rear_mount),
    )

    def query_both_cameras(rear_frame, time):
        rear_response = robot.send_query(rear_query, rear_frame, time=time + 0.01, mock_camera=robot.second_camera)
        return rear_response, robot.send_query(easy_query, "front", time=time + 0.02)

    assert_pose(robot.send_query(easy_query, "front"), map_from_base)
    for time, (rear_frame, reason) in enumerate([("front", "shared_frame"), ("side", "cameras_disagree")], start=1):
        robot.send_query(easy_query, "front", time=time)
        for response in query_both_cameras(rear_frame, time):
            assert_refusal(response, reason)
    for response in query_both_cameras("rear", 3):
        assert_pose(response, map_from_base)
