"""Converts poses, stamps and images to and from ROS messages. rclpy silently corrupts a number that is no `float`."""

import array
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Pose, PoseWithCovarianceStamped, Quaternion, TransformStamped, Vector3
from rclpy.clock import Clock
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from reloc_core.geometry.camera import Camera
from reloc_core.poses import Array, make_pose_from_quaternion, pose_to_quaternion


def seconds_to_stamp(seconds: float) -> Time:
    sec, nanosec = divmod(round(seconds * 1e9), 10**9)
    return Time(sec=sec, nanosec=nanosec)


def read_clock_stamp(clock: Clock) -> Time:
    """The current time, limited to a stamp's range: /clock can exceed it by a nanosec field of a second or more."""
    sec, nanosec = clock.now().seconds_nanoseconds()
    return Time(sec=min(sec, 2**31 - 1), nanosec=nanosec)


def parse_pose(message: Pose) -> Array:
    p, q = message.position, message.orientation
    return make_pose_from_quaternion([p.x, p.y, p.z], [q.x, q.y, q.z, q.w])


def parse_estimate(message: Any) -> tuple[Array, Array]:
    """The pose and 6×6 covariance of a PoseWithCovarianceStamped or an Odometry."""
    return parse_pose(message.pose.pose), np.array(message.pose.covariance).reshape(6, 6)


def make_pose_message(pose: Array) -> Pose:
    position, orientation = zip("xyz", pose[:3, 3].tolist()), zip("xyzw", pose_to_quaternion(pose).tolist())
    return Pose(position=Point(**dict(position)), orientation=Quaternion(**dict(orientation)))


def make_estimate_message(pose: Array, covariance: Array, stamp: Time, frame: str) -> PoseWithCovarianceStamped:
    message = PoseWithCovarianceStamped(header=Header(stamp=stamp, frame_id=frame))
    message.pose.pose, message.pose.covariance = make_pose_message(pose), covariance.astype(float).ravel()
    return message


def make_transform_message(parent: str, child: str, parent_from_child: Array, stamp: Time) -> TransformStamped:
    message = TransformStamped(header=Header(stamp=stamp, frame_id=parent), child_frame_id=child)
    pose = make_pose_message(parent_from_child)
    message.transform.translation = Vector3(x=pose.position.x, y=pose.position.y, z=pose.position.z)
    message.transform.rotation = pose.orientation
    return message


def to_byte_array(values: Array) -> array.array:
    """Convert to the only type that rclpy accepts for a uint8[] field without a loop in Python."""
    data = array.array("B")
    data.frombytes(np.ascontiguousarray(values).ravel().view(np.uint8).data)
    return data


def make_image_message(image: Array, header: Header) -> Image:
    """`image` is 8-bit BGR or grayscale."""
    height, width = image.shape[:2]
    encoding = "mono8" if image.ndim == 2 else "bgr8"
    return Image(
        header=header, height=height, width=width, encoding=encoding, step=image[0].size, data=to_byte_array(image)
    )


def make_camera_info_message(camera: Camera, header: Header) -> CameraInfo:
    return CameraInfo(
        header=header,
        width=camera.width,
        height=camera.height,
        distortion_model=camera.model,
        d=[float(value) for value in camera.distortion],
        k=camera.matrix.ravel(),
        r=np.eye(3).ravel(),
        p=(camera.matrix @ np.eye(3, 4)).ravel(),
    )
