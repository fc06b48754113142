"""The relocalizer's transitions, parameters, state topic, service and bond, over DDS."""

import os
import shutil
from pathlib import Path
from threading import Condition
from time import monotonic

import numpy as np
import pytest
from bond.msg import Status as BondStatus
from geometry_msgs.msg import PoseWithCovarianceStamped
from lifecycle_msgs.msg import Transition
from rcl_interfaces.msg import Parameter, ParameterType, ParameterValue
from rcl_interfaces.srv import SetParameters, SetParametersAtomically
from reloc_msgs.srv import Localize
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

from reloc_core import Map
from reloc_core.poses import compute_pose_error, invert_pose, make_pose
from reloc_node.common.messages import make_transform_message, parse_pose, seconds_to_stamp
from reloc_node.harness.mock_camera import MockCamera
from reloc_node.relocalizer.localize_service import MAX_PENDING_REQUESTS, RequestQueue
from relocalizer_client import STATE_QOS, start_relocalizer


@pytest.fixture(scope="module")
def client(small_map):
    with start_relocalizer(small_map) as client:
        yield client
        assert "Traceback" not in client.harness.read_output(client.process)


def test_change_state_rejects_every_invalid_transition(client):
    client.reset_node()
    labels = {"configure", "cleanup", "activate", "deactivate", "create", "transition_success", "no such label"}
    for state, valid_transitions, next_transition in [
        ("unconfigured", {1, 5, "configure"}, "configure"),
        ("inactive", {2, 3, 6, "cleanup", "activate"}, "activate"),
        ("active", {4, 7, "deactivate"}, "deactivate"),
    ]:
        for transition in {*range(13), 30, 60, 97, 255, *labels} - valid_transitions:
            assert not client.change_state(transition), (state, transition)
        assert client.get_state() == state
        assert client.change_state(next_transition)


def test_failed_activation_leaks_nothing_and_can_be_retried(client):
    client.reset_node(base_frame="base_link", cameras=["image", "reloc/pose"])  # the second topic has another type
    expected = client.count_baseline_resources()
    assert client.change_state("configure")
    assert [client.change_state("activate") for _ in range(3)] == [False] * 3
    assert client.get_state() == "inactive"
    client.harness.wait_until(lambda: "activation failed" in client.states[-1].detail, "the cause in reloc/state")
    assert "/reloc/pose for PoseWithCovarianceStamped, not Image" in client.harness.read_output(client.process)
    client.harness.spin_for(0.2)
    client.assert_resources(expected)
    client.activate_node()


@pytest.mark.parametrize("cameras", [["image", "/image"], ["no spaces"]])
def test_configure_rejects_invalid_cameras(client, cameras):
    client.reset_node(base_frame="base_link", cameras=cameras)
    assert not client.change_state("configure") and client.get_state() == "unconfigured"


def test_map_without_network_gives_poses_and_rejects_regressor_method(client, small_map, easy_query, tmp_path):
    Map.load(small_map).replace_layers(regressor=None, gallery=None).save(path := tmp_path / "instant.reloc")
    client.reset_node(map=str(path), method="regressor")
    assert not client.change_state("configure") and client.get_state() == "unconfigured"
    client.harness.wait_until(lambda: "the map has no network" in client.states[-1].detail, "the cause in reloc/state")

    client.activate_node(map=str(path))
    mock_camera = MockCamera(client.harness)
    assert mock_camera.send_and_wait(*easy_query.make_messages(), 10.0).compute_error(easy_query.truth)[0] < 0.02
    cnn_poses = client.harness.collect_messages(PoseWithCovarianceStamped, "reloc/cnn_pose")
    client.harness.spin_for(0.3)  # for discovery
    for stamp_seconds in (20.0, 30.0):
        response = mock_camera.send_and_wait(*easy_query.make_messages(), stamp_seconds)
        assert response.compute_error(easy_query.truth)[0] < 0.02
    assert not cnn_poses


def test_set_parameters_rejects_malformed_values(client):
    client.reset_node()
    for name, value in [
        ("rectified", None), ("reliable", None), ("map", None), ("use_sim_time", None), ("use_sim_time", 1),
        ("reliable", "yes"), ("datum_sigma", np.nan), ("datum_sigma", 1e200), ("max_repeats", -1), ("map", 5),
        ("map_frame", ""), ("mask", 1), ("mask", [1]), ("mask", None), ("no_such_parameter", 1),
        ("map", [1]), ("map_frame", ["a", ""]), ("max_rate", -1), ("max_rate", "5"), ("max_refused_megabytes", 0),
    ]:  # fmt: skip
        result = client.set_parameters(**{name: value})
        assert not result.successful and result.reason, name
    unknown_type_parameters = [Parameter(name="map", value=ParameterValue(type=99))] * 2
    results = client.call_service(
        SetParameters, "relocalizer/set_parameters", parameters=unknown_type_parameters
    ).results
    assert [result.successful for result in results] == [False, False]
    response = client.call_service(
        SetParametersAtomically, "relocalizer/set_parameters_atomically", parameters=unknown_type_parameters
    )
    assert not response.result.successful and "99" in response.result.reason
    assert client.change_state("configure")
    assert not client.set_parameters(map=client.map_path, track=False).successful
    assert client.set_parameters(map=client.map_path, cameras=["image"]).successful


def test_state_follows_lifecycle_poses_and_map(client, easy_query, tmp_path):
    client.activate_node(max_repeats=0, map_frame="hall")
    mock_camera = MockCamera(client.harness)
    assert mock_camera.send_and_wait(*easy_query.make_messages()).pose
    state = client.wait_for_state("")
    assert (state.localized, state.map, state.header.frame_id) == (True, client.map_path, "hall")
    late_subscriber_states = client.harness.collect_messages(type(state), "reloc/state", STATE_QOS)
    client.harness.wait_until(lambda: late_subscriber_states == [state], "the latched state")

    for _ in range(3):
        assert not mock_camera.send_and_wait(Image(), CameraInfo()).status.ok
        client.harness.spin_for(0.1)
        assert mock_camera.send_and_wait(*easy_query.make_messages()).pose
    assert not client.set_parameters(map=f"{tmp_path}/missing.reloc").successful
    other_map = str(shutil.copy(client.map_path, tmp_path / "other.reloc"))
    assert client.set_parameters(map=other_map).successful
    mock_camera.send_and_wait(Image(), CameraInfo())
    assert client.wait_for_state("unreadable_image").detail

    assert mock_camera.send_and_wait(*easy_query.make_messages()).pose
    pose_time = monotonic()
    mock_camera.send_and_wait(Image(), CameraInfo())
    client.wait_for_state("no_images")
    assert 2.5 < monotonic() - pose_time < 5
    mock_camera.destroy_publishers()
    assert client.change_state("deactivate") and client.change_state("cleanup")
    client.harness.wait_until(lambda: late_subscriber_states[-1].reason == "unconfigured", "the last state")
    assert [(state.localized, state.map, state.reason) for state in late_subscriber_states[1:]] == [
        (False, other_map, "map_changed"),
        (False, other_map, "unreadable_image"),
        (True, other_map, ""),
        (False, other_map, "no_images"),
        (False, other_map, "inactive"),
        (False, "", "unconfigured"),
    ]


def make_request(query, seconds):
    image, info = query.make_messages()
    image.header = info.header = Header(stamp=seconds_to_stamp(seconds), frame_id="camera_optical")
    return {"image": image, "camera_info": info}


def publish_mount(publisher, base_from_camera, seconds):
    transform = make_transform_message("base_link", "camera_optical", base_from_camera, seconds_to_stamp(seconds))
    publisher.publish(TFMessage(transforms=[transform]))


@pytest.fixture
def tf_publisher(client):
    client.activate_node(base_frame="base_link")
    publisher = client.harness.node.create_publisher(TFMessage, "/tf", 10)
    yield publisher
    client.harness.node.destroy_publisher(publisher)


def test_localize_waits_for_late_transform(client, tf_publisher, easy_query):
    mount = make_pose(easy_query.truth[:3, :3], [0.2, 0, 1])

    def request_localization(seconds):
        return client.call_service(Localize, "reloc/localize", **make_request(easy_query, seconds))

    client.harness.wait_until(
        lambda: publish_mount(tf_publisher, mount, 10) or request_localization(10).status.ok, "the first mount"
    )
    future = client.call_async(Localize, "reloc/localize", **make_request(easy_query, 10.5))
    assert not client.harness.spin_for(0.08, future.done)
    publish_mount(tf_publisher, mount, 10.5)
    response = client.wait_for_response(future)
    assert response.status.ok, response.status.detail
    assert compute_pose_error(parse_pose(response.pose.pose.pose), easy_query.truth @ invert_pose(mount))[0] < 0.1
    assert request_localization(20).status.reason == "missing_transform"


def test_localize_responds_when_deactivated_during_requests(client, tf_publisher, easy_query):
    client.harness.wait_for_discovery(tf_publisher)
    publish_mount(tf_publisher, np.eye(4), 10)
    client.harness.wait_until(lambda: client.call_service(Localize, "reloc/localize", **make_request(easy_query, 10)))
    futures = [client.call_async(Localize, "reloc/localize", **make_request(easy_query, 20)) for _ in range(3)]
    client.harness.spin_for(0.08)
    assert client.change_state("deactivate")
    # As a request that is still in DDS at the transition. Scheduling decides how many of the others are, too.
    futures.append(client.call_async(Localize, "reloc/localize", **make_request(easy_query, 20)))
    reasons = [client.wait_for_response(future).status.reason for future in futures]
    handled_count = reasons.index("inactive")
    assert reasons == ["missing_transform"] * handled_count + ["inactive"] * (len(futures) - handled_count)
    client.harness.wait_until(
        lambda: not client.harness.node.count_services("reloc/localize"), "the service to be destroyed"
    )


def test_request_queue_refuses_queued_request_when_closed(client, easy_query):
    node = client.harness.node
    queue, request = RequestQueue(node, [], Condition()), Localize.Request(**make_request(easy_query, 10))
    task = node.executor.create_task(queue.handle_request, request, Localize.Response())
    client.harness.wait_until(lambda: queue.has_image, "a queued request", timeout_seconds=10)
    queue.close()
    assert client.wait_for_response(task).status.reason == "inactive"


def test_localize_refuses_requests_when_its_queue_is_full(client, easy_query):
    client.activate_node()
    request, futures = make_request(easy_query, 10), []

    def is_busy():
        futures.extend(client.call_async(Localize, "reloc/localize", **request) for _ in range(8))
        client.harness.spin_for(0.01)
        return any(future.done() and future.result().status.reason == "busy" for future in futures)

    client.harness.wait_until(is_busy, "a refusal", timeout_seconds=10)
    assert len(futures) > MAX_PENDING_REQUESTS


def test_localize_finds_camera_info_by_either_frame_id(client, easy_query):
    client.activate_node()
    image, info = easy_query.make_messages()
    info.header.frame_id = "info_frame"
    publishers = [
        client.harness.node.create_publisher(*pair, 1) for pair in ((Image, "image"), (CameraInfo, "camera_info"))
    ]

    def get_reason(frame_id):
        for publisher, message in zip(publishers, (Image(header=Header(frame_id="image_frame")), info)):
            publisher.publish(message)
        image.header.frame_id = frame_id
        return client.call_service(Localize, "reloc/localize", image=image).status.reason

    client.harness.wait_until(lambda: get_reason("image_frame") == "", "a pose", timeout_seconds=10)
    assert [get_reason("info_frame"), get_reason("other_frame")] == ["", "no_camera_info"]
    for publisher in publishers:
        client.harness.node.destroy_publisher(publisher)


def test_bond_sends_heartbeats_during_slow_map_load_and_breaks_on_deactivation(client, tmp_path):
    heartbeats = client.harness.collect_messages(BondStatus, "bond")
    client.activate_node()
    os.mkfifo(pipe := tmp_path / "slow.reloc")
    value = ParameterValue(type=ParameterType.PARAMETER_STRING, string_value=str(pipe))
    future = client.call_async(
        SetParameters, "relocalizer/set_parameters", parameters=[Parameter(name="map", value=value)]
    )
    with pipe.open("wb") as writer:  # returns when the node's executor has opened the pipe, and so is blocked
        client.harness.spin_for(0.05)
        heartbeats.clear()
        client.harness.wait_until(lambda: len(heartbeats) > 2, "heartbeats", timeout_seconds=4)
        writer.write(Path(client.map_path).read_bytes())
    assert client.wait_for_response(future).results[0].successful
    assert (heartbeats[-1].id, heartbeats[-1].active) == ("relocalizer", True)
    assert client.change_state("deactivate")
    client.harness.wait_until(lambda: not heartbeats[-1].active, "the bond to break")
    final_heartbeat = heartbeats[-1]
    assert not client.harness.spin_for(0.25, lambda: heartbeats[-1] is not final_heartbeat)
    assert client.change_state("activate")
    client.harness.wait_until(lambda: heartbeats[-1].active, "a new bond")
    assert heartbeats[-1].instance_id != final_heartbeat.instance_id


def test_autostarted_node_survives_exceptions_yields_to_manager_and_reports_exit(small_map):
    with start_relocalizer(small_map, autostart=True, use_sim_time=True) as client:
        heartbeats = client.harness.collect_messages(BondStatus, "bond")
        clock_publisher = client.harness.node.create_publisher(Clock, "/clock", 1)
        negative_time = Clock(clock=seconds_to_stamp(-1))  # raises in rclpy's own callback
        client.harness.wait_until(
            lambda: clock_publisher.publish(negative_time) or "Traceback" in client.harness.read_output(client.process)
        )
        assert not client.change_state(Transition.TRANSITION_CONFIGURE) and client.get_state() == "active"
        client.harness.node.create_service(Trigger, "lifecycle_manager/manage_nodes", lambda _, response: response)
        client.harness.spin_for(0.2)
        assert client.change_state(Transition.TRANSITION_CONFIGURE) and client.get_state() == "inactive"
        assert client.change_state(Transition.TRANSITION_ACTIVATE)
        assert not client.change_state(Transition.TRANSITION_CONFIGURE)
        client.harness.wait_until(lambda: heartbeats and heartbeats[-1].active, "a heartbeat")
        assert client.harness.stop_node(client.process) == 0
        assert not client.wait_for_state("shutdown").localized
        client.harness.wait_until(lambda: not heartbeats[-1].active, "the bond to break")
