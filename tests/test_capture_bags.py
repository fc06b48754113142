import os
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest

from capture_files import START_SECONDS, BagWriter, compute_stamp, write_bag, write_calibration
from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.imaging.images import read_image
from reloc_core.poses import apply_pose_delta, compute_pose_error, invert_pose, make_pose
from reloc_mapping.capture.bags.images import open_bag
from reloc_mapping.capture.formats import CaptureOptions, read_capture
from reloc_mapping.evaluation.queries import read_queries

CAMERA = Camera(64, 48, 50, 50, 31.5, 23.5)
GRAY_IMAGE = np.full((48, 64, 3), 128, np.uint8)


@pytest.fixture(scope="module")
def frames(small_scene):
    return read_capture(small_scene / "capture", small_scene).frames[5:15]


def write_moving_camera(bag, topic="/camera/image_raw", rectification=None):
    for index in range(3):
        bag.write_image(topic, compute_stamp(index), GRAY_IMAGE)
        bag.write_camera_info("/camera/camera_info", compute_stamp(index), CAMERA, rectification=rectification)
    for index in (-1, 3):
        bag.write_transform("/tf", compute_stamp(index), "map", "optical", make_pose(np.eye(3), (index, 0, 0)))


@pytest.mark.parametrize(
    ("name", "bag_options"),
    [("run", {}), ("run", {"storage": "SQLITE3", "pose_source": "odometry"}), ("run.bag", {"is_compressed": True})],
)
def test_read_capture_round_trips_bag(name, bag_options, frames, tmp_path):
    capture = read_capture(write_bag(tmp_path / name, frames[:6], **bag_options), tmp_path / "work")
    assert capture.metric
    assert [expected.stamp for expected in capture.frames] == [compute_stamp(index) for index in range(6)]
    for actual, expected in zip(capture.frames, frames):
        np.testing.assert_allclose(actual.map_from_camera, expected.map_from_camera, atol=1e-5)
        np.testing.assert_array_equal(actual.read_depth(), expected.read_depth())
        assert actual.camera == expected.camera
        assert cv2.absdiff(read_image(actual.image_path), read_image(expected.image_path)).mean() < 2


def test_read_capture_removes_odometry_drift_and_keeps_frame_and_scale(frames, tmp_path):
    drifted_frames = [frames[0]]
    for previous_frame, frame in pairwise(frames):
        relative_pose = apply_pose_delta(
            invert_pose(previous_frame.map_from_camera) @ frame.map_from_camera, np.radians([0, 0, 0, 0, 0.5, 0])
        )
        drifted_frames.append(replace(frame, map_from_camera=drifted_frames[-1].map_from_camera @ relative_pose))
    capture = read_capture(write_bag(tmp_path / "run", drifted_frames, "odometry"), tmp_path / "work")

    def compute_max_error(actual_frames):
        return np.max(
            [
                compute_pose_error(actual.map_from_camera, expected.map_from_camera)
                for actual, expected in zip(actual_frames, frames)
            ],
            axis=0,
        )

    assert "refined the poses" in capture.notes[0]
    assert (compute_max_error(capture.frames) < compute_max_error(drifted_frames) / (2, 4)).all()


def test_read_capture_takes_scale_from_depth_when_bag_has_no_poses(frames, tmp_path):
    capture = read_capture(write_bag(tmp_path / "run", frames[:7], pose_source=None), tmp_path / "work")
    end_frames, true_frame_by_stamp = (
        (capture.frames[0], capture.frames[-1]),
        {compute_stamp(i): true_frame for i, true_frame in enumerate(frames)},
    )
    assert capture.metric
    expected_distance = compute_pose_error(*(true_frame_by_stamp[frame.stamp].map_from_camera for frame in end_frames))[
        0
    ]
    assert compute_pose_error(*(frame.map_from_camera for frame in end_frames))[0] == pytest.approx(
        expected_distance, rel=0.05
    )


def test_read_capture_diagnoses_body_frame_used_as_optical_frame(frames, tmp_path):
    optical_from_body = make_pose([[0, -1, 0], [0, 0, -1], [1, 0, 0]], (0, 0, 0))
    body_frames = [replace(frame, map_from_camera=frame.map_from_camera @ optical_from_body) for frame in frames[:6]]
    with pytest.raises(RelocError, match="ROS body frame"):
        read_capture(write_bag(tmp_path / "run", body_frames), tmp_path / "work")


def test_read_capture_interpolates_poses_and_applies_rectification(tmp_path):
    rectification = cv2.Rodrigues(np.array([0, 0.1, 0]))[0]
    with BagWriter(tmp_path / "run") as bag:
        write_moving_camera(bag, "/camera/image_rect", rectification)
    frame = read_capture(tmp_path / "run", tmp_path / "work").frames[1]
    np.testing.assert_allclose(frame.map_from_camera, make_pose(rectification.T, (1, 0, 0)), atol=1e-5)
    assert frame.camera == CAMERA


def test_read_capture_registers_depth_from_another_camera(tmp_path):
    depth = np.full((48, 64), 4, np.float32)
    depth[:, 30:34] = 1  # a post straight ahead of the depth camera
    with BagWriter(tmp_path / "run") as bag:
        write_moving_camera(bag)
        bag.write_transform("/tf_static", START_SECONDS, "optical", "infrared", make_pose(np.eye(3), (0.2, 0, 0)))
        bag.write_camera_info("/depth/camera_info", START_SECONDS, CAMERA, "infrared")
        bag.write_image("/depth/image_raw", START_SECONDS, depth, "32FC1", "infrared")
    first_frame, second_frame, _ = read_capture(tmp_path / "run", tmp_path / "work").frames
    assert np.flatnonzero(first_frame.load_view().depth[24] == 1).mean() == pytest.approx(31.5 + 0.2 * 50, abs=1)
    assert second_frame.depth_path is None


def test_bag_image_decodes_compressed_depth(tmp_path):
    png = cv2.imencode(".png", np.full((48, 64), 4000, np.uint16))[1].tobytes()
    with BagWriter(tmp_path / "run") as bag:
        bag.write_compressed_image("/a", START_SECONDS, bytes(12) + png, "16UC1; compressedDepth png")
        bag.write_compressed_image(
            "/b", START_SECONDS, np.array([0, 10100, -1050], "<f4").tobytes() + png, "32FC1; compressedDepth png"
        )
    with open_bag(tmp_path / "run") as bag:
        assert [
            next(bag.read_images(topic)).decode_depth().mean() for topic in bag.list_image_topics(True)
        ] == pytest.approx([4, 2])


def test_read_capture_uses_cache_until_bag_or_extracted_image_changes(tmp_path):
    def read_image_path():
        return read_capture(tmp_path / "run", tmp_path / "work").frames[0].image_path

    with BagWriter(tmp_path / "run") as bag:
        write_moving_camera(bag)
    image_path = read_image_path()
    expected_data = image_path.read_bytes()
    image_path.write_bytes(b"corrupt")
    assert read_image_path().read_bytes() == expected_data
    os.utime(image_path, (0, 0))  # Extracting the image again would set its modification time.
    assert read_image_path().stat().st_mtime == 0
    with (tmp_path / "run/metadata.yaml").open("a") as stream:
        stream.write("# changed\n")
    assert read_image_path().stat().st_mtime > 0


def test_read_queries_continues_after_corrupt_bag_image(tmp_path):
    jpeg = cv2.imencode(".jpg", GRAY_IMAGE)[1].tobytes()
    with BagWriter(tmp_path / "run") as bag:
        for index, data in enumerate([jpeg, b"noise", jpeg]):
            bag.write_compressed_image("/camera/image_raw/compressed", compute_stamp(index), data)
        bag.write_camera_info("/camera/camera_info", compute_stamp(1), CAMERA)
    actual = [(query.stamp, query.camera, query.reason) for query in read_queries([tmp_path / "run"])]
    assert actual == [(compute_stamp(i), CAMERA, reason) for i, reason in enumerate([None, "unreadable_image", None])]


def test_read_queries_takes_bag_camera_from_directory_or_ignores_camera_info(tmp_path):
    with BagWriter(tmp_path / "run") as bag:
        write_moving_camera(bag, "/camera/image_raw")
    write_calibration(tmp_path / "cameras/run.yaml", expected := replace(CAMERA, fx=77))
    assert next(read_queries([tmp_path / "run"], tmp_path / "cameras")).camera == expected
    assert next(read_queries([tmp_path / "run"], "auto")).camera is None


def test_read_queries_uses_projection_matrix_when_topic_is_rectified(tmp_path):
    calibration_path = write_calibration(tmp_path / "lens.yaml", replace(CAMERA, distortion=(0.3,)))
    calibration_path.write_text(
        f"{calibration_path.read_text()}projection_matrix: [40, 0, 30, 0, 0, 40, 20, 0, 0, 0, 1, 0]"
    )
    with BagWriter(tmp_path / "run") as bag:
        write_moving_camera(bag, "/camera/image_rect")
    assert next(read_queries([tmp_path / "run"], calibration_path)).camera == Camera(64, 48, 40, 40, 30, 20)


def test_real_bags_are_read_or_report_missing_data(data, tmp_path):
    (query,) = read_queries([data / "samples/bags/aruco_images.bag"])
    assert query.image.shape == (960, 1280, 3)
    assert query.camera.fx == pytest.approx(1014.343, abs=1e-3)
    fisheye_path, options = (
        data / "samples/bags/trimmed_locoffice.bag",
        CaptureOptions(image_topic="camera/fisheye1/image_raw"),
    )
    with pytest.raises(RelocError, match="no CameraInfo"):
        read_capture(fisheye_path, tmp_path, options)
    options = replace(options, camera=data / "samples/formats/camera_info/t265_left_equidistant.yaml")
    with pytest.raises(RelocError, match=r"no TF says where the camera .* is mounted"):
        read_capture(fisheye_path, tmp_path, options)
