"""Interpretation of a bag's topics: RealSense streams, video, TF namespaces, and the timing of depth."""

import struct
from dataclasses import replace

import av
import cv2
import numpy as np
import pytest

from capture_files import START_SECONDS, BagWriter, compute_stamp
from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.poses import apply_pose_delta, make_pose, pose_to_quaternion
from reloc_mapping.capture import Capture
from reloc_mapping.capture.bags.depth import DepthReader, find_depth_topic
from reloc_mapping.capture.bags.images import BagImage, open_bag
from reloc_mapping.capture.bags.poses import add_optical_frame, read_camera_path, read_tf, select_tree
from reloc_mapping.capture.checks.depth_consistency import remove_inconsistent_frames
from reloc_mapping.capture.formats import CaptureOptions, read_capture
from reloc_mapping.capture.frame import Frame
from reloc_mapping.evaluation.queries import read_queries

CAMERA = Camera(64, 48, 50, 50, 31.5, 23.5)
GRAY_IMAGE = np.full((48, 64, 3), 128, np.uint8)
DEPTH_RAMP = np.tile(np.arange(1000, 1064, dtype=np.uint16), (48, 1))
COLOR_STREAM, DEPTH_STREAM, INFRARED_STREAM = (
    f"/device_0/sensor_{name}" for name in ("1/Color_0", "0/Depth_0", "0/Infrared_1")
)


def make_x_translation(x):
    return make_pose(np.eye(3), (x, 0, 0))


def write_realsense_stream(bag, stream, camera, model, pixels, encoding, stream_from_depth, depth_unit):
    roi = bag.make_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    matrices = np.array(camera.distortion or [0.0] * 5), camera.matrix.ravel(), np.zeros(9), np.zeros(12)
    fields = bag.make_header(0, ""), camera.height, camera.width, model, *matrices, 0, 0, roi
    bag.write_message(f"{stream}/info/camera_info", 0, "sensor_msgs/CameraInfo", *fields)
    translation = bag.make_message("geometry_msgs/Vector3", *stream_from_depth[:3, 3])
    rotation = bag.make_message("geometry_msgs/Quaternion", *pose_to_quaternion(stream_from_depth))
    bag.write_message(f"{stream}/tf/0", 0, "geometry_msgs/Transform", translation, rotation)
    header, data = (
        bag.make_header(START_SECONDS, "0" if depth_unit is None else "1"),
        np.frombuffer(pixels.tobytes(), np.uint8),
    )
    image = bag.make_message("sensor_msgs/Image", header, 48, 64, encoding, 0, len(data) // 48, data)
    suffix = b"" if depth_unit is None else struct.pack("<f", depth_unit)
    connection = bag.writer.add_connection(f"{stream}/image/data", image.__msgtype__, typestore=bag.typestore)
    bag.writer.write(connection, 10**9, bytes(bag.typestore.serialize_ros1(image, image.__msgtype__)) + suffix)


def read_first_depth(path, directory):
    """The first image's camera, and the depth registered to it at its size."""
    with open_bag(path) as bag:
        bag_image = next(bag.read_images(topic := bag.select_image_topic(None)))
        tf_tree = select_tree(bag, read_tf(bag), bag_image.frame_id, CaptureOptions())
        depth_topic = find_depth_topic(bag, topic, CaptureOptions())
        reader = DepthReader(bag, depth_topic, tf_tree, bag_image.frame_id, bag_image.frame_id, np.eye(4), None)
        (frame,) = reader.attach_depth(
            [Frame("0", bag_image.camera, np.eye(4), directory / "0.jpg", stamp=bag_image.stamp)]
        )
    return bag_image.camera, cv2.resize(
        frame.read_depth(), bag_image.camera.size, interpolation=cv2.INTER_NEAREST_EXACT
    )


@pytest.mark.parametrize(("image_unit", "option_unit"), [(None, 0.0001), (0.0001, 0.001), (0.0, 0.0001)])
def test_realsense_depth_is_registered_by_stream_calibration(image_unit, option_unit, tmp_path):
    color_camera = replace(CAMERA, fx=70, fy=70, distortion=(-0.05, 0.06, 0.001, 0.001, -0.02))
    depth = np.full((48, 64), 40000, np.uint16)
    depth[:, 30:34] = 10000  # a post 1 m ahead of the depth camera
    streams = [
        (COLOR_STREAM, color_camera, "Inverse Brown Conrady", GRAY_IMAGE, "rgb8", make_x_translation(0.2)),
        (DEPTH_STREAM, CAMERA, "Brown Conrady", depth, "mono16", np.eye(4)),
        (INFRARED_STREAM, CAMERA, "Brown Conrady", GRAY_IMAGE[..., 0], "8UC1", np.eye(4)),
    ]
    with BagWriter(tmp_path / "run.bag") as bag:
        bag.write_message("/device_0/sensor_0/option/Depth Units/value", 0, "std_msgs/Float32", option_unit)
        for stream in streams:
            write_realsense_stream(bag, *stream, image_unit)
    camera, registered_depth = read_first_depth(tmp_path / "run.bag", tmp_path)
    assert camera == color_camera
    assert np.flatnonzero(registered_depth[24] == 1).mean() == pytest.approx(31.5 + 0.2 * 70, abs=1)
    assert next(read_queries([tmp_path / "run.bag"], topic=f"{INFRARED_STREAM}/image/data")).camera == CAMERA


@pytest.mark.parametrize(("has_info", "expected"), [(False, "has no CameraInfo"), (True, "TF does not link")])
def test_depth_from_uncalibrated_camera_is_refused(has_info, expected, tmp_path):
    with BagWriter(tmp_path / "run") as bag:
        bag.write_image("/camera/image", START_SECONDS, GRAY_IMAGE)
        bag.write_camera_info("/camera/camera_info", START_SECONDS, CAMERA)
        bag.write_image("/depth/image", START_SECONDS, DEPTH_RAMP, "16UC1", "other")
        if has_info:
            bag.write_camera_info("/depth/camera_info", START_SECONDS, CAMERA, "other")
    with pytest.raises(RelocError, match=expected):
        read_first_depth(tmp_path / "run", tmp_path)


@pytest.mark.parametrize(
    ("encodings", "expected_cameras", "expected_depths"),
    [
        ({"/camera/image": "16UC1"}, ["/camera/image"], []),
        ({"/camera/image": "16UC1", "/depth/image": "16UC1"}, ["/camera/image"], ["/depth/image"]),
        ({"/camera/image": "mono16", "/tof/image": "16UC1"}, ["/camera/image"], ["/tof/image"]),
        ({"/depth_cam/ir/image": "16UC1", "/depth_to_ir": "16UC1"}, ["/depth_cam/ir/image"], ["/depth_to_ir"]),
    ],
)
def test_16_bit_topics_are_classified(encodings, expected_cameras, expected_depths, tmp_path):
    with BagWriter(tmp_path / "run") as bag:
        for topic, encoding in encodings.items():
            bag.write_image(topic, START_SECONDS, DEPTH_RAMP, encoding)
    with open_bag(tmp_path / "run") as bag:
        assert (bag.list_image_topics(False), bag.list_image_topics(True)) == (expected_cameras, expected_depths)


@pytest.mark.parametrize(
    ("image_frame", "info_frame", "baseline", "expected_x"),
    [("base_link", "left", 0, 2.0), ("left", "left", 0.12, 2.12), ("right", "right", 0.12, 2.12)],
)
def test_camera_pose_follows_camera_info(image_frame, info_frame, baseline, expected_x, tmp_path):
    with BagWriter(tmp_path / "run") as bag:
        bag.write_image("/camera/image", START_SECONDS, GRAY_IMAGE, frame_id=image_frame)
        bag.write_camera_info("/camera/camera_info", START_SECONDS, CAMERA, info_frame, baseline=baseline)
        bag.write_transform("/tf", START_SECONDS, "odom", "base_link", make_x_translation(1))
        bag.write_transform("/tf_static", START_SECONDS, "base_link", "left", make_x_translation(1))
        bag.write_transform("/tf_static", START_SECONDS, "left", "right", make_x_translation(0.12))
    with open_bag(tmp_path / "run") as bag:
        tf_trees, options = read_tf(bag), CaptureOptions(image_topic="/camera/image")
        get_pose = read_camera_path(bag, tf_trees, add_optical_frame(bag, tf_trees, image_frame, options), options)
    np.testing.assert_allclose(get_pose(START_SECONDS), make_x_translation(expected_x), atol=1e-9)


@pytest.mark.parametrize(("frame_id", "expected"), [("optical", CAMERA), ("", CAMERA), ("other", None)])
def test_camera_info_in_other_namespace_is_matched_by_frame_id(frame_id, expected, tmp_path):
    with BagWriter(tmp_path / "run") as bag:
        bag.write_image("/cam0/image", START_SECONDS, GRAY_IMAGE)
        bag.write_camera_info("/calibration", START_SECONDS, CAMERA, frame_id)
    assert next(read_queries([tmp_path / "run"])).camera == expected


def encode_video(codec_name, b_frame_count):
    """The frame index and data of each packet. A frame's gray level is 20 times its index; keyframes are 4 apart."""
    codec = av.CodecContext.create(f"libx{codec_name[1:]}", "w")
    codec.width, codec.height, codec.pix_fmt, codec.framerate = 64, 48, "yuv420p", 8
    parameters = f"bframes={b_frame_count}:b-adapt=0:keyint=4:min-keyint=4:scenecut=0:open-gop=0:repeat-headers=1"
    codec.options = {f"x{codec_name[1:]}-params": parameters + ":log-level=0" * (codec_name == "h265")}
    packets = []
    for index in range(12):
        frame = av.VideoFrame.from_ndarray(np.full_like(GRAY_IMAGE, 20 * index), format="bgr24")
        frame.pts = index
        packets += codec.encode(frame)
    return [(packet.pts, bytes(packet)) for packet in packets + codec.encode(None)]


def read_video_indices(path, codec_name, packets):
    """For each stamp in order, the index that its image shows, or None if it is unreadable."""
    with BagWriter(path) as bag:
        for packet_index, (frame_index, data) in enumerate(packets):
            fields = bag.make_header(compute_stamp(frame_index), "optical"), codec_name, np.frombuffer(data, np.uint8)
            bag.write_message(
                "/camera/image_compressed", compute_stamp(packet_index), "sensor_msgs/CompressedImage", *fields
            )
    queries = sorted(read_queries([path], CAMERA), key=lambda query: query.stamp)
    return [None if query.image is None else round(query.image.mean() / 20) for query in queries]


@pytest.mark.parametrize(("codec_name", "b_frame_count"), [("h264", 0), ("h264", 2), ("h265", 0)])
@pytest.mark.parametrize("is_stamped_in_decode_order", [False, True])
def test_video_frames_have_correct_stamps(codec_name, b_frame_count, is_stamped_in_decode_order, tmp_path):
    packets = encode_video(codec_name, b_frame_count)
    if is_stamped_in_decode_order:
        packets = list(enumerate(data for _, data in packets))
    assert read_video_indices(tmp_path / "run", codec_name, packets) == list(range(12))


def test_video_frames_without_intact_keyframe_are_unreadable(tmp_path):
    packets = encode_video("h264", 0)
    packets[6] = 6, b"noise"
    expected = [None, None, 4, 5, None, None, 8, 9, 10, 11]
    assert read_video_indices(tmp_path / "run", "h264", packets[2:]) == expected


@pytest.mark.parametrize("codec_name", ["h264", "h265"])
def test_video_frames_after_dropped_message_are_unreadable(codec_name, tmp_path):
    packets = encode_video(codec_name, 0)
    del packets[5]
    assert read_video_indices(tmp_path / "run", codec_name, packets) == [0, 1, 2, 3, 4, None, None, 8, 9, 10, 11]


@pytest.mark.parametrize("robot_id", [1, 2])
def test_read_camera_path_uses_tree_of_image_namespace(robot_id, tmp_path):
    with BagWriter(tmp_path / "run") as bag:
        for recorded_id in (1, 2):
            bag.write_image(f"/robot{recorded_id}/image", START_SECONDS, GRAY_IMAGE)
            bag.write_transform(
                f"/robot{recorded_id}/tf_static",
                START_SECONDS,
                "base_link",
                "optical",
                make_x_translation(0.1 * recorded_id),
            )
            for index in range(3):
                bag.write_transform(
                    f"/robot{recorded_id}/tf",
                    compute_stamp(index),
                    "odom",
                    "base_link",
                    make_x_translation(10 * recorded_id + index),
                )
    with open_bag(tmp_path / "run") as bag:
        get_pose = read_camera_path(bag, read_tf(bag), "optical", CaptureOptions(image_topic=f"robot{robot_id}/image"))
        assert get_pose(compute_stamp(1.5))[0, 3] == pytest.approx(10.1 * robot_id + 1.5)
        with pytest.raises(RelocError, match="robot1, robot2"):
            read_camera_path(bag, read_tf(bag), "optical", CaptureOptions())


@pytest.mark.parametrize(
    ("correction", "map_frame", "expected"), [(0.1, None, False), (0.1, "odom", True), (0, None, True)]
)
def test_read_camera_path_distinguishes_odometry_from_localization(correction, map_frame, expected, tmp_path):
    with BagWriter(tmp_path / "run") as bag:
        for index in range(2):
            bag.write_transform("/tf", compute_stamp(index), "map", "odom", make_x_translation(correction * index))
            bag.write_transform("/tf", compute_stamp(index), "odom", "optical", make_x_translation(index))
    with open_bag(tmp_path / "run") as bag:
        assert (
            read_camera_path(bag, read_tf(bag), "optical", CaptureOptions(map_frame=map_frame)).is_odometry == expected
        )


def render_wall(camera, map_from_camera):
    """The image and depth of a textured wall, z = 2 + x."""
    rays, origin = camera.unproject_pixels(camera.make_pixel_grid()) @ map_from_camera[:3, :3].T, map_from_camera[:3, 3]
    depth = (2 + origin[0] - origin[2]) / (rays[..., 2] - rays[..., 0])
    texture_coordinates = ((origin + rays * depth[..., None])[..., :2] * 25 + 100).astype(np.float32)
    texture = np.random.default_rng(0).integers(0, 256, (256, 256), np.uint8)
    return cv2.remap(texture, texture_coordinates, None, cv2.INTER_CUBIC), depth.astype(np.float32)


@pytest.mark.parametrize(("stamp_delay", "exposure_delay"), [(0.03, 0.03), (0.03, 0), (0.09, 0)])
def test_delayed_depth_matches_image_of_moving_camera(stamp_delay, exposure_delay, tmp_path):
    camera = Camera(200, 150, 250, 250, 99.5, 74.5)

    def get_pose(seconds):
        return apply_pose_delta(np.eye(4), np.array([0.8, 0.8, 0, 0, -0.4, 0]) * seconds)

    with BagWriter(tmp_path / "run") as bag:
        for index in range(4):
            image, depth = (
                render_wall(camera, get_pose(index / 8))[0],
                render_wall(camera, get_pose(index / 8 + exposure_delay))[1],
            )
            bag.write_image("/camera/image", compute_stamp(index), image, "mono8")
            bag.write_camera_info("/camera/camera_info", compute_stamp(index), camera)
            bag.write_image("/depth/image", compute_stamp(index) + stamp_delay, depth, "32FC1")
            bag.write_transform("/tf", compute_stamp(index), "map", "optical", get_pose(index / 8))
    frames = read_capture(tmp_path / "run", tmp_path / "work").frames
    assert len(frames) == 4
    for index, frame in enumerate(frames):
        depth, expected = frame.load_view().depth, render_wall(camera, get_pose(index / 8))[1]
        assert np.mean(depth > 0) > 0.9
        assert np.median(np.abs(depth - expected)[depth > 0]) < 0.005


def test_remove_inconsistent_frames_drops_only_wrong_pose(capture):
    frames = [replace(frame, stamp=index) for index, frame in enumerate(capture.frames[5:11])]
    frames[5] = replace(frames[5], map_from_camera=frames[5].map_from_camera @ make_pose(np.eye(3), (0, 0.7, 1)))
    result = remove_inconsistent_frames(Capture(capture.path, frames, metric=True))
    assert [frame.name for frame in result.frames] == [frame.name for frame in frames[:5]]
    assert frames[5].name in result.notes[0]


def test_decode_image_refuses_unsupported_color_space():
    frame = av.VideoFrame(64, 48, "yuv420p")
    frame.colorspace = 14  # ICtCp
    with pytest.raises(RelocError, match="colour space is unsupported"):
        BagImage(0.0, None, None, video_frame=frame).decode_image()
