"""The rate limit, pausing, map→odom, refused frames, priors and rigs, over DDS with one node."""

import json
import time
from itertools import count

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from reloc_msgs.msg import Status
from reloc_msgs.srv import Localize
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

from reloc_cli.cli import main
from reloc_core import Map
from reloc_core.image_messages import decode_image_message
from reloc_core.poses import compute_pose_error, invert_pose, make_pose
from reloc_core.transforms import TransformBuffer, stamp_to_seconds
from reloc_node.common.messages import (
    make_estimate_message,
    make_image_message,
    make_transform_message,
    parse_pose,
    seconds_to_stamp,
)
from reloc_node.common.tf_listener import STATIC_QOS
from reloc_node.harness.mock_camera import MockCamera
from reloc_node.relocalizer.camera_subscriber import ArrivalRecord
from reloc_node.relocalizer.streams.synchronization import are_synchronized
from reloc_sim.robot import make_planar_pose
from relocalizer_client import start_relocalizer
from repeated_scene import make_shift, repeat_in_map

MAP_FROM_BASE = make_planar_pose(0.5, -0.3, 1)


@pytest.fixture(scope="module")
def module_client(small_map):
    with start_relocalizer(small_map) as client:
        yield client
        assert "Traceback" not in client.harness.read_output(client.process)


@pytest.fixture
def client(module_client):
    node = module_client.harness.node
    publishers, subscriptions = set(node.publishers), set(node.subscriptions)
    yield module_client
    for publisher in set(node.publishers) - publishers:
        node.destroy_publisher(publisher)
    for subscription in set(node.subscriptions) - subscriptions:
        node.destroy_subscription(subscription)


def wait_for_row(client, subject, is_expected, on_poll=lambda: None):
    """Wait for a new row of /diagnostics that `is_expected`, and return it."""
    arrays = client.harness.collect_messages(DiagnosticArray, "/diagnostics")

    def find_row():
        rows = [row for array in arrays for row in array.status if row.name == f"relocalizer: {subject}"]
        return next(filter(is_expected, rows), None)

    client.harness.wait_until(lambda: on_poll() or client.harness.spin_for(0.1, find_row), subject)
    return find_row()


def publish_mounts(client, mounts_by_frame):
    stamp = seconds_to_stamp(0)
    transforms = [make_transform_message("base_link", frame, mount, stamp) for frame, mount in mounts_by_frame.items()]
    client.harness.node.create_publisher(TFMessage, "/tf_static", STATIC_QOS).publish(TFMessage(transforms=transforms))


def test_max_rate_skips_images_with_no_diagnostic_and_pause_stops_them(client, easy_query):
    client.activate_node(max_rate=2, max_repeats=0)
    mock_camera, messages = MockCamera(client.harness), easy_query.make_messages()
    statuses, start_time = client.harness.collect_messages(Status, "reloc/status"), time.monotonic()

    def send_image():
        mock_camera.send_image(*messages)
        client.harness.spin_for(0.03)

    client.harness.wait_until(lambda: send_image() or sum(status.ok for status in statuses) >= 5, "five poses")
    assert len(statuses) <= 2 * (time.monotonic() - start_time) + 2
    wait_for_row(client, "/image", lambda row: row.message == "ok", send_image)

    assert client.call_service(Trigger, "reloc/pause").success and client.wait_for_state("paused").detail
    pause_stamp = time.time()
    assert wait_for_row(client, "/image", lambda row: row.values[0].key == "paused", send_image).message == "ok"
    assert client.call_service(Localize, "reloc/localize", image=messages[0], camera_info=messages[1]).status.ok
    assert not client.harness.spin_for(0.6, lambda: stamp_to_seconds(statuses[-1].header.stamp) > pause_stamp)
    assert client.call_service(Trigger, "reloc/resume").success
    assert mock_camera.send_and_wait(*messages).pose and client.wait_for_state("").localized


def test_map_to_odom_is_planar_outlives_the_poses_and_ends_with_the_map(client, easy_query):
    client.activate_node(base_frame="base_link", publish_map_to_odom=True, max_repeats=0)
    publish_mounts(client, {"camera_optical": invert_pose(MAP_FROM_BASE) @ easy_query.truth})
    publisher, odom_from_base = client.harness.node.create_publisher(TFMessage, "/tf", 100), make_planar_pose(3, 1, -2)
    mock_camera, messages = MockCamera(client.harness), client.harness.collect_messages(TFMessage, "/tf")
    stamps = iter(np.arange(10, 1000, 0.3))

    def list_transforms():
        return [each.transforms[0] for each in messages if each.transforms[0].header.frame_id == "map"]

    def send_odometry_and_image():
        stamp = next(stamps)
        odometry = [
            make_transform_message("odom", "base_link", odom_from_base, seconds_to_stamp(stamp + offset))
            for offset in (0, 0.3)
        ]
        publisher.publish(TFMessage(transforms=odometry))
        mock_camera.send_and_wait(*easy_query.make_messages(), stamp)

    client.harness.wait_until(lambda: send_odometry_and_image() or list_transforms(), "map→odom")
    assert client.call_service(Trigger, "reloc/pause").success
    pause_stamp = time.time()
    client.harness.wait_until(lambda: stamp_to_seconds(list_transforms()[-1].header.stamp) > pause_stamp + 1)
    (buffer := TransformBuffer()).add_message(TFMessage(transforms=list_transforms()))
    map_from_odom = buffer.lookup_transform("map", "odom")
    meters, degrees = compute_pose_error(map_from_odom @ odom_from_base, MAP_FROM_BASE)
    assert meters < 0.05 and degrees < 1 and map_from_odom[2].tolist() == pytest.approx([0, 0, 1, 0], abs=1e-12)
    wait_for_row(client, "map_to_odom", lambda row: row.message == "ok")

    assert client.set_parameters(map=client.map_path, map_frame="roof").successful
    swap_stamp = time.time()

    def publish_other_transform():
        transform = make_transform_message("world", "odom", np.eye(4), seconds_to_stamp(time.time()))
        publisher.publish(TFMessage(transforms=[transform]))

    assert (
        "no_poses"
        in wait_for_row(
            client, "map_to_odom", lambda row: "other_publisher" in row.message, publish_other_transform
        ).message
    )
    assert stamp_to_seconds(list_transforms()[-1].header.stamp) <= swap_stamp + 0.3


def test_refused_frame_is_saved_for_reloc_locate_and_a_write_error_costs_no_pose(client, easy_query, tmp_path, capsys):
    (directory := tmp_path / "refused").write_text("a file where the directory should be")
    client.activate_node(refused_directory=str(directory), max_repeats=0)
    mock_camera, (image, info) = MockCamera(client.harness), easy_query.make_messages()
    mirrored_image = make_image_message(decode_image_message(image)[:, ::-1], Header())
    reason = mock_camera.send_and_wait(mirrored_image, info, retry_seconds=60).status.reason
    wait_for_row(client, "refused_frames", lambda row: row.message.startswith("cannot_save"))
    assert mock_camera.send_and_wait(image, info).pose

    directory.unlink()
    client.harness.spin_for(1)
    mock_camera.send_and_wait(mirrored_image, info, retry_seconds=60)
    wait_for_row(client, "refused_frames", lambda row: row.message == "ok")
    main(["locate", client.map_path, str(directory / "images"), "--json"])
    output = capsys.readouterr()
    assert json.loads(output.out)["reason"] == reason and str(directory / "cameras") in output.err


def test_filter_estimate_separates_identical_atria_once_it_has_a_fix_and_blocks_no_pose(client, easy_query, tmp_path):
    repeat_in_map(Map.load(client.map_path), 2).save(tmp_path / "row.reloc")
    client.activate_node(map=str(tmp_path / "row.reloc"), max_repeats=0)
    publisher = client.harness.node.create_publisher(Odometry, "odometry/global", 1)
    mock_camera, stamps = MockCamera(client.harness), count(5, 5)
    client.harness.wait_for_discovery(publisher)

    def locate_with_estimate(position):
        pose, stamp = make_pose(np.eye(3), position), next(stamps)
        estimate = make_estimate_message(pose, 0.5 * np.eye(6), seconds_to_stamp(stamp), "map")
        publisher.publish(Odometry(header=estimate.header, pose=estimate.pose))
        for _ in range(2):  # the node's executor handles queued messages before a request
            client.get_state()
        return mock_camera.send_and_wait(*easy_query.make_messages(), stamp, retry_seconds=60)

    assert locate_with_estimate((0, 0, 0)).status.reason == "ambiguous"
    assert locate_with_estimate((40, 0, 0)).status.reason == "ambiguous"
    expected = make_shift(1) @ easy_query.truth
    assert locate_with_estimate(expected[:3, 3]).compute_error(expected)[0] < 0.05
    assert client.set_parameters(map=client.map_path).successful
    for position in [(40, 0, 0), (np.nan, 0, 0), (3, 3, 1e30)]:
        assert locate_with_estimate(position).compute_error(easy_query.truth)[0] < 0.05


def test_synchronized_cameras_give_one_pose_and_each_its_own_status(client, small_queries, easy_query):
    rear_query = min(small_queries, key=lambda query: query.truth[:3, 2] @ easy_query.truth[:3, 2])
    mounts = {
        name: invert_pose(MAP_FROM_BASE) @ query.truth for name, query in {"a": easy_query, "b": rear_query}.items()
    }
    client.activate_node(base_frame="base_link", cameras=["a/image", "b/image"], max_repeats=0)
    publish_mounts(client, mounts | {"turned": make_planar_pose(0, 0, 1.5) @ mounts["b"]})
    front_camera, rear_camera = (MockCamera(client.harness, f"{name}/image", name) for name in "ab")
    poses, stamps = (
        client.harness.collect_messages(PoseWithCovarianceStamped, "reloc/pose"),
        iter(np.arange(10, 1e3, 0.1)),
    )
    front_messages, rear_messages = easy_query.make_messages(), rear_query.make_messages()
    dark_messages = make_image_message(0 * decode_image_message(rear_messages[0]), Header()), rear_messages[1]

    def wait_for_outcome(expected_reasons, expected_pose_count, *messages):
        """The node pairs the cameras after their first images, and a slow machine may break a pair."""

        def has_outcome():
            stamp = next(stamps)
            responses = [
                camera.send_image(*each, stamp + offset)
                for camera, each, offset in zip((front_camera, rear_camera), messages, (0, 0.002))
            ]
            client.harness.spin_for(10, lambda: all(response.status for response in responses))
            client.harness.spin_for(0.1)
            pose_count = sum(abs(stamp_to_seconds(pose.header.stamp) - stamp) < 0.01 for pose in poses)
            reasons = [response.status and response.status.reason for response in responses]
            return (reasons, pose_count) == (expected_reasons, expected_pose_count)

        client.harness.wait_until(has_outcome, str(expected_reasons))

    wait_for_outcome(["", ""], 1, front_messages, rear_messages)
    assert np.radians(0.3) ** 2 < poses[-1].pose.covariance[35] < np.radians(1) ** 2  # Only a rig's has the mounts'.
    wait_for_outcome(["no_detail", ""], 1, dark_messages, rear_messages)
    wait_for_outcome([""], 1, front_messages)
    wait_for_outcome(["", "unreadable_image"], 1, front_messages, (Image(), rear_messages[1]))
    rear_camera.frame = "turned"
    wait_for_outcome(["cameras_disagree"] * 2, 0, front_messages, rear_messages)
    rear_camera.frame = "b"
    wait_for_outcome(["", ""], 1, front_messages, rear_messages)
    assert max(compute_pose_error(parse_pose(pose.pose.pose), MAP_FROM_BASE)[0] for pose in poses) < 0.1


@pytest.mark.parametrize(
    ("stamp_offset", "delay_seconds", "expected"),
    [(0.003, 0.01, True), (0.015, 0.01, False), (0, 0.05, False), (-0.2, -0.2, False)],
    ids=["synchronized", "other stamps", "over a frame late", "silent"],
)
def test_cameras_are_synchronized_when_equal_stamps_arrive_together(stamp_offset, delay_seconds, expected):
    times = 10 + np.arange(4) / 30
    first = [ArrivalRecord(time, time, 0) for time in times]
    second = [ArrivalRecord(time + delay_seconds, time + stamp_offset, 0) for time in times[: 3 if expected else 2]]
    assert are_synchronized(first, second) == are_synchronized(second, first) == expected
