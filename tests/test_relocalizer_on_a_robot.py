"""The installed node with a robot's frames, several cameras, other maps and a lifecycle manager."""

import time
from dataclasses import replace

import cv2
import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from reloc_msgs.msg import Status
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, NavSatFix
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from reloc_core import Localizer, Map
from reloc_core.geometry.geodesy import geodetic_to_enu
from reloc_core.image_messages import decode_image_message
from reloc_core.imaging.images import read_image
from reloc_core.poses import Similarity, apply_pose_delta, invert_pose, make_look_at_pose, make_pose
from reloc_node.common.messages import make_image_message, make_transform_message, parse_estimate, seconds_to_stamp
from reloc_node.common.tf_listener import STATIC_QOS
from reloc_node.harness.mock_camera import MockCamera
from reloc_node.harness.node_harness import NodeTestHarness
from reloc_node.relocalizer.camera_subscriber import LATCHED_QOS

FRONT_MOUNT = make_look_at_pose([0.9, -0.4, 1.1], [3, 0.5, 0], up=[0, 0.2, 1])  # off-center, pitched, yawed and rolled


@pytest.fixture
def harness():
    with NodeTestHarness() as harness:
        yield harness


def publish_static_transforms(harness, *links):
    message = TFMessage(transforms=[make_transform_message(*link, seconds_to_stamp(0)) for link in links])
    harness.node.create_publisher(TFMessage, "/tf_static", STATIC_QOS).publish(message)


def query_after_transforms(harness, mock_camera, query, stamp_seconds=None):
    """Return the first response after the node has received the transforms."""
    responses = []

    def has_transform():
        mock_camera.send_and_wait(Image(), CameraInfo())
        responses.append(mock_camera.send_and_wait(*query.make_messages(), stamp_seconds))
        return responses[-1].status.reason != "missing_transform"

    harness.wait_until(has_transform, "the mount")
    return responses[-1]


def wait_for_diagnostic(harness, diagnostics, name):
    harness.wait_until(lambda: diagnostics and any(name in row.message for row in diagnostics[-1].status), name)


def test_two_mounted_cameras_report_base_pose(harness, small_map, small_queries, easy_query):
    rear_query = min(small_queries, key=lambda query: query.truth[:3, 2] @ easy_query.truth[:3, 2])
    rear_mount = FRONT_MOUNT @ invert_pose(easy_query.truth) @ rear_query.truth
    cameras = ["front/image_raw", "rear/image_raw"]
    harness.start_node(
        "relocalizer", map=small_map, base_frame="base_link", cameras=cameras, track=False, max_repeats=0
    )
    diagnostics = harness.collect_messages(DiagnosticArray, "/diagnostics")
    front_camera, rear_camera = (
        MockCamera(harness, topic, topic.replace("/image_raw", "_optical")) for topic in cameras
    )
    response_without_tf = front_camera.send_and_wait(*easy_query.make_messages())
    assert response_without_tf.pose is None and response_without_tf.status.reason == "missing_transform"
    harness.wait_until(
        lambda: (
            front_camera.send_and_wait(*easy_query.make_messages())
            and diagnostics
            and "missing_transform" in diagnostics[-1].status[1].message
        )
    )

    publish_static_transforms(
        harness,
        ("base_link", "front", np.eye(4)),
        ("front", "front_optical", FRONT_MOUNT),
        ("base_link", "rear_optical", rear_mount),
    )
    response = query_after_transforms(harness, front_camera, easy_query)
    meters, degrees = response.compute_error(easy_query.truth @ invert_pose(FRONT_MOUNT))
    assert meters < 0.1 and degrees < 1
    result = Localizer.load(small_map).locate(read_image(easy_query.path), easy_query.camera)
    deltas = np.random.default_rng(0).multivariate_normal(np.zeros(6), result.covariance, 4000)
    sampled_covariance = np.cov(
        [(apply_pose_delta(result.map_from_camera, delta) @ invert_pose(FRONT_MOUNT))[:3, 3] for delta in deltas],
        rowvar=False,
    )
    np.testing.assert_allclose(
        parse_estimate(response.pose)[1][:3, :3], sampled_covariance, atol=0.06 * sampled_covariance.trace()
    )

    cropped_camera = easy_query.camera.crop_intrinsics(20, 0, 290, 230)
    responses = (
        front_camera.send_image(*easy_query.make_messages(), stamp_seconds := time.time()),
        rear_camera.send_image(*rear_query.make_messages(cropped_camera), stamp_seconds + 0.01),  # not synchronized
    )
    harness.wait_until(lambda: all(response.is_complete for response in responses), "both cameras")
    for response in responses:
        assert response.pose and not response.is_wrong(easy_query.truth @ invert_pose(FRONT_MOUNT))

    front_camera.frame = "front"
    assert "front_optical" in front_camera.send_and_wait(*easy_query.make_messages()).status.detail


def test_moving_mount_is_interpolated_at_image_stamp(harness, small_map, easy_query):
    def make_panned_mount(degrees):
        return make_pose(Rotation.from_euler("z", degrees, degrees=True).as_matrix(), [0, 0, 0]) @ FRONT_MOUNT

    harness.start_node("relocalizer", map=small_map, base_frame="base_link")
    tf_publisher, mock_camera = harness.node.create_publisher(TFMessage, "/tf", 10), MockCamera(harness)
    links = [
        make_transform_message("base_link", mock_camera.frame, make_panned_mount(80 * i), seconds_to_stamp(10 + i))
        for i in (0, 1)
    ]
    harness.wait_until(
        lambda: (
            tf_publisher.publish(TFMessage(transforms=links))
            or mock_camera.send_and_wait(*easy_query.make_messages(), 10).pose
        )
    )
    response = query_after_transforms(harness, mock_camera, easy_query, 10.5)
    assert response.pose and not response.is_wrong(easy_query.truth @ invert_pose(make_panned_mount(40)))
    assert mock_camera.send_and_wait(*easy_query.make_messages(), 12).status.reason == "missing_transform"


def test_map_swap_loads_valid_map_and_keeps_current_when_invalid(harness, small_map, easy_query, tmp_path):
    shift, datum, loaded_map = Similarity(translation=np.array([30.0, -20, 2])), (46.5, 6.6, 400.0), Map.load(small_map)
    replace(loaded_map.transform_frame(shift, metric=True), datum=datum, vertical_datum="ellipsoid").save(
        tmp_path / "shifted.reloc"
    )
    loaded_map.transform_frame(Similarity(3.0), metric=False).save(tmp_path / "unscaled.reloc")
    (tmp_path / "cut.reloc").write_bytes(small_map.read_bytes()[:-100])
    harness.start_node("relocalizer", map=small_map, base_frame="base_link")
    publish_static_transforms(harness, ("base_link", "camera_optical", FRONT_MOUNT))
    fixes, mock_camera, map_from_base = (
        harness.collect_messages(NavSatFix, "reloc/fix"),
        MockCamera(harness),
        easy_query.truth @ invert_pose(FRONT_MOUNT),
    )
    query_after_transforms(harness, mock_camera, easy_query)

    for name, expected_message in [("missing", "missing.reloc"), ("cut", "cut.reloc"), ("unscaled", "reloc align")]:
        result = harness.set_parameter("relocalizer", "map", f"{tmp_path}/{name}.reloc")
        assert not result.successful and expected_message in result.reason
        assert mock_camera.send_and_wait(*easy_query.make_messages()).compute_error(map_from_base)[0] < 0.1
    assert not harness.set_parameter("relocalizer", "map", "~nobody-of-that-name/map").successful
    assert not harness.set_parameter("relocalizer", "base_frame", "other").successful
    assert not fixes

    assert harness.set_parameter("relocalizer", "map", f"{tmp_path}/shifted.reloc").successful
    assert (
        mock_camera.send_and_wait(*easy_query.make_messages()).compute_error(shift.transform_pose(map_from_base))[0]
        < 0.1
    )
    harness.wait_until(lambda: fixes, "a NavSatFix")
    position = geodetic_to_enu([fixes[0].latitude, fixes[0].longitude, fixes[0].altitude], datum)
    np.testing.assert_allclose(position, shift.transform_pose(map_from_base)[:3, 3], atol=0.1)
    assert fixes[0].header.frame_id == "base_link" and fixes[0].position_covariance[0] > 25


def test_rectified_image_is_not_undistorted_again(harness, small_map, easy_query):
    harness.start_node("relocalizer", "-r", "image:=left/image_rect_color", map=small_map)
    image, info = easy_query.make_messages()
    camera, rectified_from_raw = easy_query.camera, Rotation.from_euler("y", 4, degrees=True).as_matrix()
    homography = camera.matrix @ rectified_from_raw @ np.linalg.inv(camera.matrix)
    image = make_image_message(cv2.warpPerspective(decode_image_message(image), homography, camera.size), Header())
    info.d, info.k, info.r = [-0.4, 0.2, 0.0, 0.0, 0.0], info.k * 1.3, rectified_from_raw.ravel()
    meters, degrees = (
        MockCamera(harness, "left/image_rect_color").send_and_wait(image, info).compute_error(easy_query.truth)
    )
    assert meters < 0.1 and degrees < 1


def test_frame_is_processed_once_when_published_raw_and_compressed(harness, small_map, easy_query):
    harness.start_node("relocalizer", map=small_map)
    mock_camera, (image, info) = MockCamera(harness), easy_query.make_messages()
    assert mock_camera.send_and_wait(image, info, 5).pose
    mock_camera.send_image(CompressedImage(), info, 5)
    harness.wait_until(
        lambda: not harness.node.count_subscribers("image/compressed"), "the second subscription to be destroyed"
    )
    assert mock_camera.send_and_wait(image, info, 6).pose


def test_diagnostics_report_missing_inputs_and_incompatible_qos(harness, small_map, easy_query):
    harness.start_node("relocalizer", map=small_map, use_sim_time=True)  # and no /clock
    diagnostics, statuses = (
        harness.collect_messages(DiagnosticArray, "/diagnostics"),
        harness.collect_messages(Status, "reloc/status"),
    )
    harness.collect_messages(PoseWithCovarianceStamped, "reloc/pose", LATCHED_QOS)
    for name in ("no_images", "no_camera_info", "incompatible_qos"):
        wait_for_diagnostic(harness, diagnostics, name)

    (image, info), image_publisher = easy_query.make_messages(), harness.node.create_publisher(Image, "image", 1)

    def has_status_reason(reason):
        image_publisher.publish(Image())
        harness.spin_for(0.05)
        image_publisher.publish(image)
        return harness.spin_for(0.1, lambda: any(status.reason == reason for status in statuses))

    harness.wait_until(lambda: has_status_reason("no_camera_info"), "a refusal")
    harness.node.create_publisher(CameraInfo, "camera_info", LATCHED_QOS).publish(info)
    harness.wait_until(lambda: has_status_reason(""), "a pose from a latched CameraInfo")


def test_node_follows_lifecycle_manager_transitions(harness, small_map, small_queries, easy_query):
    def change_state(label):
        return harness.call_service(ChangeState, "relocalizer/change_state", transition=Transition(label=label)).success

    process = harness.start_node("relocalizer", autostart=False)
    assert not change_state("configure")
    assert harness.set_parameter("relocalizer", "map", str(small_map)).successful
    assert change_state("configure") and not harness.node.count_publishers("reloc/pose")
    assert change_state("activate")
    mock_camera = MockCamera(harness)
    assert mock_camera.send_and_wait(*easy_query.make_messages()).pose
    assert change_state("deactivate") and change_state("cleanup")
    harness.wait_until(lambda: not harness.node.count_subscribers("image"), "the subscription to be destroyed")
    assert harness.set_parameter("relocalizer", "method", "regressor").successful
    assert change_state("configure") and change_state("activate")
    regress = Localizer.load(small_map).regress
    query = next(query for query in small_queries if regress(read_image(query.path), query.camera).ok)
    response = mock_camera.send_and_wait(*query.make_messages(), retry_seconds=0.3)
    assert response.status.source == "regressor"
    assert response.compute_error(regress(read_image(query.path), query.camera).map_from_camera)[0] < 1e-5
    assert change_state("shutdown") and harness.stop_node(process) == 0


@pytest.mark.parametrize(
    ("parameters", "expected_message"),
    [
        ({"map": "nowhere.reloc"}, "nowhere.reloc"),
        ({"map": 5}, "'map'"),
        ({"use_sim_time": "foo"}, "'use_sim_time'"),
        ({"cameras": ["a/image", "b/image"]}, "base_frame"),
    ],
)
def test_node_exits_with_one_line_when_parameters_are_invalid(harness, parameters, expected_message):
    process = harness.start_node("relocalizer", **parameters)
    assert process.wait(60) == 1
    assert expected_message in harness.read_output(process) and len(harness.read_output(process).splitlines()) == 1


def test_node_exits_without_traceback_when_rcl_cannot_parse_argument(harness):
    process = harness.start_node("relocalizer", cameras=["a", 1])
    assert process.wait(60) == 1
    assert "same type" in harness.read_output(process).splitlines()[-1] and "Traceback" not in harness.read_output(
        process
    )
