"""Writes a capture's frames in each supported input format."""

import json
import math
import shutil

import cv2
import numpy as np
import yaml
from PIL import Image
from PIL.ExifTags import IFD, Base
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from reloc_core.poses import invert_pose, make_pose, pose_to_quaternion
from reloc_mapping.capture.sfm.exif import FULL_FRAME_DIAGONAL_MM
from reloc_mapping.evaluation.trajectory_output import write_trajectory

START_SECONDS, FRAME_PERIOD_SECONDS = 1_700_000_000.0, 0.125
BASE_FROM_CAMERA = make_pose([[0, 0, 1], [-1, 0, 0], [0, -1, 0]], (0.2, -0.05, 0.6))


def compute_stamp(index):
    return START_SECONDS + index * FRAME_PERIOD_SECONDS


def copy_file(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    return target


def write_calibration(path, camera):
    fields = {
        "image_width": camera.width,
        "image_height": camera.height,
        "camera_matrix": {"data": camera.matrix.ravel().tolist()},
        "distortion_model": camera.model,
        "distortion_coefficients": {"data": list(camera.distortion)},
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(fields))
    return path


def write_photo(path, image, focal_length=None, orientation=1):
    (exif := Image.Exif())[Base.Orientation] = orientation
    if focal_length:
        equivalent_focal_length = focal_length * FULL_FRAME_DIAGONAL_MM / math.hypot(*image.shape[:2])
        exif.get_ifd(IFD.Exif)[Base.FocalLengthIn35mmFilm] = round(equivalent_focal_length)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image[..., ::-1]).save(path, exif=exif, quality=98)
    return path


def write_colmap(directory, frames):
    rows, camera = [], frames[0].camera
    for image_id, frame in enumerate(frames, 1):
        copy_file(frame.image_path, directory / "images" / frame.name)
        if frame.depth_path:
            copy_file(frame.depth_path, (directory / "depth" / frame.name).with_suffix(".png"))
        camera_from_map = invert_pose(frame.map_from_camera)
        pose_fields = " ".join(
            map(repr, [*np.roll(pose_to_quaternion(camera_from_map), 1).tolist(), *camera_from_map[:3, 3].tolist()])
        )
        rows.append(f"{image_id} {pose_fields} 1 {frame.name}\n\n")
    (directory / "sparse").mkdir()
    (directory / "sparse/images.txt").write_text("".join(rows), "utf-8")
    intrinsics = f"{camera.fx} {camera.fy} {camera.cx + 0.5} {camera.cy + 0.5}"
    (directory / "sparse/cameras.txt").write_text(f"1 PINHOLE {camera.width} {camera.height} {intrinsics}\n")
    return directory


def write_transforms(directory, frames):
    camera, entries = frames[0].camera, []
    for frame in frames:
        copy_file(frame.image_path, directory / "images" / frame.name)
        copy_file(frame.depth_path, directory / "z" / frame.depth_path.name)
        matrix = (frame.map_from_camera * (1, -1, -1, 1)).tolist()
        entries.append(
            {
                "file_path": f"./images/{frame.name}",
                "depth_file_path": f"z/{frame.depth_path.name}",
                "transform_matrix": matrix,
            }
        )
    fields = {"w": camera.width, "h": camera.height, "fl_x": camera.fx, "fl_y": camera.fy}
    fields |= {"cx": camera.cx + 0.5, "cy": camera.cy + 0.5, "frames": entries[::-1]}
    (directory / "transforms.json").write_text(json.dumps(fields))
    return directory


def write_tum(directory, frames):
    write_calibration(directory / "camera.yaml", frames[0].camera)
    write_trajectory(
        directory / "groundtruth.txt", [(compute_stamp(i), frame.map_from_camera) for i, frame in enumerate(frames)]
    )
    (directory / "depth").mkdir()
    image_rows, depth_rows = ["# timestamp filename\n"], ["# timestamp filename\n"]
    for index, frame in enumerate(frames):
        stamp, depth_stamp = f"{compute_stamp(index):.6f}", f"{compute_stamp(index) + 0.011:.6f}"
        copy_file(frame.image_path, directory / "rgb" / f"{stamp}.jpg")
        depth = frame.read_depth()
        cv2.imwrite(
            str(directory / "depth" / f"{depth_stamp}.png"), np.rint(depth * (depth < 13) * 5000).astype(np.uint16)
        )
        image_rows.append(f"{stamp} rgb/{stamp}.jpg\n")
        depth_rows.append(f"{depth_stamp} depth/{depth_stamp}.png\n")
    (directory / "rgb.txt").write_text("".join(image_rows))
    (directory / "depth.txt").write_text("".join(depth_rows))
    return directory


def write_video(path, images, rate=1 / FRAME_PERIOD_SECONDS):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), rate, images[0].shape[1::-1])
    for image in images:
        writer.write(image)
    writer.release()
    return path


class BagWriter:
    """Writes a ROS 1 bag if `path` ends in .bag, and otherwise a ROS 2 bag."""

    def __init__(self, path, storage="MCAP"):
        self.is_ros1, self.connections = path.suffix == ".bag", {}
        self.typestore = get_typestore(Stores.ROS1_NOETIC if self.is_ros1 else Stores.ROS2_JAZZY)
        if self.is_ros1:
            self.typestore.register(
                get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
            )
        plugin = rosbag2.StoragePlugin[storage]
        self.writer = rosbag1.Writer(path) if self.is_ros1 else rosbag2.Writer(path, version=9, storage_plugin=plugin)

    def __enter__(self):
        self.writer.open()
        return self

    def __exit__(self, *_):
        self.writer.close()

    def make_message(self, message_type, *fields):
        return self.typestore.types[message_type.replace("/", "/msg/")](*fields)

    def make_header(self, stamp, frame_id):
        time = self.make_message("builtin_interfaces/Time", int(stamp), round(stamp % 1 * 1e9))
        return self.make_message("std_msgs/Header", *[0] * self.is_ros1, time, frame_id)

    def write_message(self, topic, stamp, message_type, *fields):
        message = self.make_message(message_type, *fields)
        if topic not in self.connections:
            self.connections[topic] = self.writer.add_connection(topic, message.__msgtype__, typestore=self.typestore)
        serialize = self.typestore.serialize_ros1 if self.is_ros1 else self.typestore.serialize_cdr
        self.writer.write(
            self.connections[topic], round(stamp * 1e9) + 30_000_000, serialize(message, message.__msgtype__)
        )

    def write_image(self, topic, stamp, pixels, encoding="bgr8", frame_id="optical"):
        data = np.frombuffer(pixels.tobytes(), np.uint8)
        layout_fields = (*pixels.shape[:2], encoding, 0, len(data) // len(pixels))
        self.write_message(topic, stamp, "sensor_msgs/Image", self.make_header(stamp, frame_id), *layout_fields, data)

    def write_compressed_image(self, topic, stamp, data, image_format="jpeg"):
        self.write_message(
            topic,
            stamp,
            "sensor_msgs/CompressedImage",
            self.make_header(stamp, "optical"),
            image_format,
            np.frombuffer(data, np.uint8),
        )

    def write_camera_info(self, topic, stamp, camera, frame_id="optical", rectification=None, baseline=0.0):
        camera_matrix, roi = camera.matrix, self.make_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        projection = np.c_[camera_matrix, (-camera.fx * baseline, 0, 0)]
        matrices = (
            np.zeros(5),
            camera_matrix.ravel(),
            (np.eye(3) if rectification is None else rectification).ravel(),
            projection.ravel(),
        )
        self.write_message(
            topic,
            stamp,
            "sensor_msgs/CameraInfo",
            self.make_header(stamp, frame_id),
            camera.height,
            camera.width,
            "plumb_bob",
            *matrices,
            0,
            0,
            roi,
        )

    def write_transform(self, topic, stamp, parent, child, pose):
        pose_fields = (
            self.make_message("geometry_msgs/Vector3", *pose[:3, 3]),
            self.make_message("geometry_msgs/Quaternion", *pose_to_quaternion(pose)),
        )
        stamped_transform = self.make_message(
            "geometry_msgs/TransformStamped",
            self.make_header(stamp, parent),
            child,
            self.make_message("geometry_msgs/Transform", *pose_fields),
        )
        self.write_message(topic, stamp, "tf2_msgs/TFMessage", [stamped_transform])

    def write_odometry(self, topic, stamp, pose):
        pose_fields = (
            self.make_message("geometry_msgs/Point", *pose[:3, 3]),
            self.make_message("geometry_msgs/Quaternion", *pose_to_quaternion(pose)),
        )
        pose_with_covariance = self.make_message(
            "geometry_msgs/PoseWithCovariance", self.make_message("geometry_msgs/Pose", *pose_fields), np.zeros(36)
        )
        twist = self.make_message(
            "geometry_msgs/Twist", *[self.make_message("geometry_msgs/Vector3", 0.0, 0.0, 0.0)] * 2
        )
        twist_with_covariance = self.make_message("geometry_msgs/TwistWithCovariance", twist, np.zeros(36))
        self.write_message(
            topic,
            stamp,
            "nav_msgs/Odometry",
            self.make_header(stamp, "odom"),
            "base_link",
            pose_with_covariance,
            twist_with_covariance,
        )


def write_bag(path, frames, pose_source="tf", storage="MCAP", is_compressed=False):
    """`pose_source` is "tf", "odometry", or None for a bag without poses."""
    with BagWriter(path, storage) as bag:
        bag.write_transform("/tf_static", START_SECONDS, "base_link", "optical", BASE_FROM_CAMERA)
        for index, frame in enumerate(frames):
            stamp, map_from_base = compute_stamp(index), frame.map_from_camera @ invert_pose(BASE_FROM_CAMERA)
            if is_compressed:
                bag.write_compressed_image("/camera/image_raw/compressed", stamp, frame.image_path.read_bytes())
            else:
                bag.write_image("/camera/image_raw", stamp, cv2.imread(str(frame.image_path))[..., ::-1], "rgb8")
            bag.write_camera_info("/camera/camera_info", stamp, frame.camera)
            if frame.depth_path:
                bag.write_image(
                    "/depth/image_raw", stamp, cv2.imread(str(frame.depth_path), cv2.IMREAD_UNCHANGED), "16UC1"
                )
            if pose_source == "tf":
                bag.write_transform("/tf", stamp, "odom", "base_link", map_from_base)
            elif pose_source == "odometry":
                bag.write_odometry("/odom", stamp, map_from_base)
    return path
