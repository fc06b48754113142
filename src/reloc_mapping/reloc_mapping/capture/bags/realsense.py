"""The conventions of bags that librealsense writes, as from RealSense Viewer."""

import math
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from reloc_core.poses import Array, invert_pose, make_pose_from_quaternion

if TYPE_CHECKING:
    from reloc_mapping.capture.bags.messages import MessageReader

STREAM_TOPIC_PATTERN = re.compile(r"/?(?P<stream>(?P<sensor>(?P<device>device_\d+)/sensor_\d+)/\w+_\d+)/(?P<rest>.+)")
# The SDK projects with "Inverse" coefficients in the forward direction. That and "Modified" differ from plumb_bob
# only in applying the tangential terms after the radial ones: hundredths of a pixel for these cameras.
DISTORTION_MODELS = {
    "Brown Conrady": "plumb_bob",
    "Inverse Brown Conrady": "plumb_bob",
    "Modified Brown Conrady": "plumb_bob",
    "Kannala Brandt4": "equidistant",
}


def get_stream_name(topic: str) -> str | None:
    """The stream of a topic, as in device_0/sensor_1/Color_0. It serves as the stream's frame."""
    match = STREAM_TOPIC_PATTERN.fullmatch(topic)
    return match["stream"] if match else None


def deserialize_image(data: bytes, stream: str, types: Any) -> Any:
    """A ROS 1 Image, whose frame_id holds a format version. Version 1 appends an undeclared float: the depth unit."""
    has_depth_unit = data[12:17] == b"\x01\0\0\x001"
    image = types.deserialize_ros1(memoryview(data)[: -4 if has_depth_unit else None], "sensor_msgs/msg/Image")
    (depth_unit,) = struct.unpack("<f", data[-4:]) if has_depth_unit else (0,)
    image.header.frame_id = stream
    return SimpleNamespace(**vars(image), depth_unit=depth_unit if 0 < depth_unit < math.inf else None)


def translate_camera_info(info: Any) -> Any:
    """The CameraInfo with ROS's name for its distortion model."""
    model = DISTORTION_MODELS.get(info.distortion_model)
    return replace(info, distortion_model=model) if model else info


def read_depth_unit(bag: MessageReader, topic: str) -> float | None:
    """The "Depth Units" option of the topic's sensor, in metres."""
    if match := STREAM_TOPIC_PATTERN.fullmatch(topic):
        for option_topic in bag.list_topics("Float32", "String"):
            if re.fullmatch(f"/?{match['sensor']}/option/Depth[ _]Units/value", option_topic):
                with suppress(ValueError):
                    unit = float(bag.get_first_message(option_topic).data)
                    return unit if 0 < unit < math.inf else None
    return None


def read_extrinsics(bag: MessageReader) -> Iterator[tuple[str, str, Array]]:
    """The reference frame, the stream and reference_from_stream. A topic STREAM/tf/GROUP holds the inverse."""
    for topic in bag.list_topics("Transform"):
        if (match := STREAM_TOPIC_PATTERN.fullmatch(topic)) and match["rest"].startswith("tf/"):
            p, q = bag.get_first_message(topic).translation, bag.get_first_message(topic).rotation
            if abs(math.hypot(q.x, q.y, q.z, q.w) - 1) < 0.01 and math.isfinite(p.x + p.y + p.z):
                stream_from_reference = make_pose_from_quaternion((p.x, p.y, p.z), (q.x, q.y, q.z, q.w))
                yield f"{match['device']}/{match['rest']}", match["stream"], invert_pose(stream_from_reference)
