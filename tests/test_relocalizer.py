"""The installed node in another process, over DDS, with one camera."""

import time
from dataclasses import replace

import cv2
import numpy as np
import pytest
from ament_index_python import get_package_share_path
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped
from reloc_msgs.msg import Status
from reloc_msgs.srv import Localize
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2, RegionOfInterest
from std_msgs.msg import Header

from reloc_core import Localizer, Map, Result
from reloc_core.image_messages import decode_image_message
from reloc_core.imaging.images import read_image
from reloc_mapping.evaluation.metrics import EvaluationSample, compute_metrics
from reloc_node.common.messages import make_image_message, parse_estimate, to_byte_array
from reloc_node.harness.mock_camera import MockCamera
from reloc_node.harness.node_harness import NodeTestHarness
from reloc_node.relocalizer.camera_subscriber import LARGE_IMAGE_BYTES


@pytest.fixture(scope="module")
def harness(small_map):
    params_path = get_package_share_path("reloc_node") / "params/relocalizer.yaml"
    with NodeTestHarness() as harness:
        process = harness.start_node("relocalizer", "--params-file", params_path, map=small_map, map_frame="hall")
        yield harness
        assert harness.stop_node(process) == 0 and "Traceback" not in harness.read_output(process)


@pytest.fixture(scope="module")
def mock_camera(harness):
    return MockCamera(harness)


def test_pose_stamp_frame_and_covariance_match_ground_truth(mock_camera, small_queries):
    responses = [
        (query, mock_camera.send_and_wait(*query.make_messages(), 100.25 + 5 * i))
        for i, query in enumerate(small_queries)
    ]
    assert not any(response.is_wrong(query.truth) for query, response in responses)
    samples = []
    for query, response in responses:
        assert (response.pose.header.frame_id, response.pose.header.stamp.nanosec) == ("hall", 250_000_000)
        assert response.status.source and response.status.latency_ms > response.status.locate_ms > 0
        samples.append(EvaluationSample(query.path.name, query.truth, Result(*parse_estimate(response.pose))))
    metrics = compute_metrics(samples)
    assert metrics["within_5cm_5deg"] >= 0.95 and metrics["inside_95_ellipsoid"] >= 0.85
    assert metrics["median_error"] < metrics["median_sigma"] < min(0.02, 5 * metrics["median_error"])


def test_topic_and_service_match_library_result(harness, mock_camera, small_map, easy_query):
    result = Localizer.load(small_map).locate(read_image(easy_query.path), easy_query.camera)
    image, info = easy_query.make_messages()
    mock_camera.send_and_wait(make_image_message(np.zeros((3, 4), np.uint8), Header()), info)  # resets the lens history
    poses = [mock_camera.send_and_wait(image, info, 7.0).pose]
    poses += [
        harness.call_service(Localize, "reloc/localize", image=image, **extra_fields).pose
        for extra_fields in ({}, {"camera_info": info})
    ]
    for message in poses:
        pose, covariance = parse_estimate(message)
        np.testing.assert_allclose(pose, result.map_from_camera, atol=1e-5)
        np.testing.assert_allclose(covariance, result.covariance, rtol=1e-2, atol=1e-10)
    status = harness.call_service(Localize, "reloc/localize").status
    assert (status.ok, status.reason) == (False, "unreadable_image")


def test_node_locates_padded_gray_compressed_and_resized_images(mock_camera, easy_query):
    image, info = easy_query.make_messages()
    bgr = decode_image_message(image)
    rows = np.pad(bgr[..., ::-1].reshape(len(bgr), -1), ((0, 0), (0, 13)))
    for variant in (
        Image(width=image.width, height=image.height, encoding="rgb8", step=rows.shape[1], data=to_byte_array(rows)),
        make_image_message(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), Header()),
        CompressedImage(format="jpg", data=to_byte_array(cv2.imencode(".jpg", bgr)[1])),
        make_image_message(cv2.resize(bgr, None, fx=2, fy=2), Header()),
    ):
        assert mock_camera.send_and_wait(variant, info).compute_error(easy_query.truth)[0] < 0.1


def test_refused_frame_has_reason_and_no_pose(harness, mock_camera, easy_query):
    image, info = easy_query.make_messages()
    bgr, poses = decode_image_message(image), harness.collect_messages(PoseWithCovarianceStamped, "reloc/pose")
    noise = np.random.default_rng(0).integers(256, size=bgr.shape, dtype=np.uint8)
    harness.wait_until(lambda: mock_camera.send_and_wait(*easy_query.make_messages(), 0.5) and poses, "a first pose")
    for stamp_seconds, (invalid_image, invalid_info, expected_reasons) in enumerate(
        [
            (Image(), info, {"unreadable_image"}),
            (Image(width=2, height=2, step=2, encoding="h264", data=bytes(4)), info, {"unreadable_image"}),
            (CompressedImage(data=b"\xff\xd8\xff rubbish"), info, {"unreadable_image"}),
            (image, CameraInfo(), {"bad_calibration"}),
            (make_image_message(bgr[:100], Header()), info, {"bad_calibration"}),
            (make_image_message(0 * bgr, Header()), info, {"no_detail"}),
            (make_image_message(noise, Header()), info, {"not_in_map", "weak_support"}),
        ],
        start=1,
    ):
        status = mock_camera.send_and_wait(invalid_image, invalid_info, stamp_seconds).status
        assert not status.ok and status.reason in expected_reasons and status.detail
    assert mock_camera.send_and_wait(image, info, 50).pose
    harness.wait_until(lambda: poses[-1].header.stamp.sec == 50, "the last pose")
    assert {pose.header.stamp.sec for pose in poses} == {0, 50}


def test_cnn_pose_is_published_while_tracking(small_map, easy_query, tmp_path):
    # A regressor trained with `--effort quick` rarely meets the acceptance thresholds. Its accuracy is not tested.
    loaded_map = Map.load(small_map)
    model = replace(loaded_map.regressor.uncertainty_model, min_inlier_ratio=0, max_sigma=1e9)
    loaded_map = loaded_map.replace_layers(regressor=replace(loaded_map.regressor, uncertainty_model=model))
    loaded_map.save(tmp_path / "lenient.reloc")
    with NodeTestHarness() as harness:
        harness.start_node("relocalizer", map=tmp_path / "lenient.reloc", max_repeats=0)
        cnn_poses, mock_camera = (
            harness.collect_messages(PoseWithCovarianceStamped, "reloc/cnn_pose"),
            MockCamera(harness),
        )
        responses = [
            mock_camera.send_and_wait(*easy_query.make_messages(), 200 + i / 30, retry_seconds=60) for i in range(5)
        ]
        harness.wait_until(lambda: len(cnn_poses) == 5, "a cnn_pose for each frame")
    assert [response.status.source for response in responses[1:]] == ["tracked"] * 4
    assert [pose.header.stamp for pose in cnn_poses] == [response.stamp for response in responses]
    expected = Localizer(loaded_map).regress(read_image(easy_query.path), easy_query.camera)
    pose, covariance = parse_estimate(cnn_poses[-1])
    np.testing.assert_allclose(pose, expected.map_from_camera, atol=1e-3)
    np.testing.assert_allclose(covariance, expected.covariance, atol=0.01 * covariance.max())


def test_node_reads_next_large_image_after_pose_and_after_refusal(mock_camera, easy_query):
    image, info = easy_query.make_messages(easy_query.camera.scale_intrinsics(6))
    assert len(image.data) > LARGE_IMAGE_BYTES
    for index, camera_info in enumerate([info, CameraInfo(), info]):
        status = mock_camera.send_and_wait(image, camera_info, 250 + index).status
        assert status.ok == (camera_info is info)


def test_tracking_does_not_reuse_pose_after_viewpoint_jump(mock_camera, small_queries):
    for i, query in enumerate(small_queries[::2]):
        meters, degrees = mock_camera.send_and_wait(*query.make_messages(), 300 + i / 30).compute_error(query.truth)
        assert meters < 0.05 and degrees < 1


def test_node_skips_to_newest_frame_when_overloaded(harness, mock_camera, easy_query):
    image, info = easy_query.make_messages()
    statuses = harness.collect_messages(Status, "reloc/status")
    harness.wait_until(lambda: mock_camera.send_and_wait(Image(), info) and statuses, "a first status")
    mirrored_image = make_image_message(
        cv2.flip(decode_image_message(image), 1), Header()
    )  # slow: runs every stage of the cascade
    burst = [mock_camera.send_image(mirrored_image, info, 400 + i) for i in range(30)]
    assert mock_camera.send_and_wait(image, info, 430).pose
    processed_stamps = [status.header.stamp.sec for status in statuses if 400 <= status.header.stamp.sec < 430]
    assert processed_stamps == sorted(processed_stamps) and len(processed_stamps) < len(burst) / 2


def test_node_publishes_map_points_and_inlier_image(harness, mock_camera, small_map, easy_query):
    clouds, inlier_images = (
        harness.collect_messages(PointCloud2, "reloc/map_points"),
        harness.collect_messages(Image, "reloc/inlier_image"),
    )
    harness.wait_until(lambda: clouds, "the map's points")
    points = np.frombuffer(clouds[0].data, np.float32).reshape(-1, 3)
    np.testing.assert_allclose(points, Localizer.load(small_map).map.points, atol=1e-4)
    image, info = easy_query.make_messages()
    harness.wait_until(
        lambda: mock_camera.send_and_wait(Image(), info) and mock_camera.send_and_wait(image, info) and inlier_images,
        "an inlier image",
    )
    assert (decode_image_message(inlier_images[0]) == (60, 220, 60)).all(axis=2).sum() > 200


def test_diagnostics_report_ok_for_valid_stream(harness, mock_camera, easy_query):
    diagnostics = harness.collect_messages(DiagnosticArray, "/diagnostics")
    image, info = easy_query.make_messages()
    pixels, rng = decode_image_message(image), np.random.default_rng(0)

    def is_reported_ok():
        mock_camera.send_and_wait(
            make_image_message(pixels | rng.integers(2, size=pixels.shape, dtype=np.uint8), Header()), info
        )
        return harness.spin_for(
            0.2, lambda: diagnostics and [row.message for row in diagnostics[-1].status] == ["ok", "ok"]
        )

    harness.wait_until(is_reported_ok, "diagnostics that report ok")
    assert float({value.key: value.value for value in diagnostics[-1].status[1].values}["accepted_hz"]) > 0


def test_node_reports_frozen_camera_when_two_buffers_alternate(mock_camera, easy_query):
    image, info = easy_query.make_messages()
    mock_camera.send_and_wait(make_image_message(0 * decode_image_message(image), Header()), info)
    buffers = [make_image_message(decode_image_message(image) | bit, Header()) for bit in (0, 1)]
    assert [mock_camera.send_and_wait(buffer, info).status.reason for buffer in 7 * buffers] == [""] * 12 + [
        "frozen_camera"
    ] * 2


def test_node_applies_roi_when_scaled_to_full_size(mock_camera, easy_query):
    image, info = easy_query.make_messages()
    info.roi = RegionOfInterest(x_offset=60, y_offset=20, width=240, height=180)
    zoomed = make_image_message(
        cv2.resize(decode_image_message(image)[20:200, 60:300], (image.width, image.height)), Header()
    )
    meters, degrees = mock_camera.send_and_wait(zoomed, info).compute_error(easy_query.truth)
    assert meters < 0.05 and degrees < 1
    info.roi.height = 200
    assert mock_camera.send_and_wait(zoomed, info).status.reason == "bad_calibration"


def test_diagnostics_report_frozen_camera_zero_stamps_and_other_clock(harness, mock_camera, easy_query):
    diagnostics = harness.collect_messages(DiagnosticArray, "/diagnostics")
    image, info = easy_query.make_messages()
    mock_camera.send_and_wait(make_image_message(0 * decode_image_message(image), Header()), info)
    assert [mock_camera.send_and_wait(image, info).status.reason for _ in range(12)] == [""] * 11 + ["frozen_camera"]

    def is_problem_reported(name, stamp_seconds):
        mock_camera.send_and_wait(image, info, stamp_seconds)
        return harness.spin_for(0.2, lambda: diagnostics and name in diagnostics[-1].status[1].message)

    harness.wait_until(lambda: is_problem_reported("frozen_camera", time.time()), "frozen_camera")
    harness.wait_until(lambda: is_problem_reported("zero_stamps", 0), "zero_stamps")
    harness.wait_until(lambda: is_problem_reported("other_clock", 12.5), "other_clock")
