"""The topics and messages of a ROS 1 or ROS 2 bag, read without ROS."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from reloc_core.errors import RelocError
from reloc_mapping.capture.bags import realsense
from reloc_mapping.capture.bags.paths import find_storage_files
from reloc_mapping.capture.bags.storage import index_storage_file
from reloc_mapping.capture.bags.storage.channel import MAX_RECORD_BYTES, Channel, DamagedDataError
from reloc_mapping.capture.bags.storage.decompression import ZSTD_MAGIC, decompress_record
from reloc_mapping.capture.file_discovery import format_name_list

MESSAGE_PACKAGES = {
    "Image": "sensor_msgs",
    "CompressedImage": "sensor_msgs",
    "CameraInfo": "sensor_msgs",
    "TFMessage": "tf2_msgs",
    "Odometry": "nav_msgs",
    "PoseStamped": "geometry_msgs",
    "PoseWithCovarianceStamped": "geometry_msgs",
    "Transform": "geometry_msgs",
    "Float32": "std_msgs",
    "String": "std_msgs",
}
# A recorded type's name, as ROS 1 and ROS 2 write it, to the name without its package.
TYPE_NAMES = {f"{package}{infix}{name}": name for name, package in MESSAGE_PACKAGES.items() for infix in ("/", "/msg/")}
TYPE_NAMES["tf/tfMessage"] = "TFMessage"
DESERIALIZATION_ERRORS = (SerdeError, struct.error, ValueError, IndexError, OverflowError, AssertionError)


class MessageReader:
    """Reads every complete message of the types in MESSAGE_PACKAGES, until `stack` closes."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path = path
        files, missing_names = find_storage_files(path)
        self.file_losses = [f"{path}: {format_name_list(missing_names)} is missing, and its messages are lost"] * bool(
            missing_names
        )
        self._channels: dict[str, list[Channel]] = defaultdict(list)
        self._damaged_messages: dict[str, dict[tuple[int, ...], str]] = defaultdict(dict)
        self._first_messages: dict[str, Any] = {}
        for file in files:
            self._add_file(file, stack)
        if not self._channels and self.file_losses:
            raise RelocError(f"{self.file_losses[0]}; no message is readable, so copy or record it again")

    @property
    def all_topics(self) -> list[str]:
        return sorted(self._channels)

    def list_topics(self, *type_names: str) -> list[str]:
        """The topics that have messages of these types, named without their package."""
        return [topic for topic in self.all_topics if _get_type_name(self._channels[topic][0]) in type_names]

    def count_messages(self, topic: str) -> int:
        return sum(len(channel.index) // 3 for channel in self._channels[topic])

    def read_messages(self, *topics: str) -> Iterator[tuple[str, float, Any]]:
        """Each message's topic, its log time in seconds, and the message, by log time. Skips damaged messages."""
        channels = [channel for topic in topics for channel in self._channels[topic]]
        if not channels:
            return
        indexes = [np.frombuffer(channel.index, np.uint64).reshape(-1, 3) for channel in channels]
        rows, channel_indices = (
            np.concatenate(indexes),
            np.repeat(np.arange(len(channels)), [len(index) for index in indexes]),
        )
        for row_index in np.argsort(rows[:, 0], kind="stable"):
            channel, (time, position, offset) = channels[channel_indices[row_index]], rows[row_index].tolist()
            try:
                message = _deserialize_message(channel, channel.read_message(position, offset))
            except (DamagedDataError, OSError) as error:
                self._damaged_messages[channel.topic][time, position, offset] = str(error)
            else:
                yield channel.topic, time / 1e9, message

    def get_first_message(self, topic: str) -> Any:
        if topic not in self._first_messages:
            if (item := next(self.read_messages(topic), None)) is None:
                cause = next(iter(self._damaged_messages[topic].values()))
                raise RelocError(f"{self.path}: no message on {topic} is readable ({cause}); copy or record it again")
            self._first_messages[topic] = item[2]
        return self._first_messages[topic]

    def describe_message_losses(self) -> list[str]:
        """A line for each topic on which `read_messages` has skipped any."""
        return [
            f"{self.path}: skipped {len(causes)} damaged messages on {topic} ({next(iter(causes.values()))})"
            for topic, causes in self._damaged_messages.items()
        ]

    def _add_file(self, file: Path, stack: ExitStack) -> None:
        try:
            index = index_storage_file(file, stack)
        except DamagedDataError as error:
            self.file_losses.append(f"{file}: is not a bag, or is truncated at its start ({error})")
            return
        channels = [channel for channel in index.channels if channel.index]
        for channel in channels:
            topic_channels = self._channels[channel.topic]
            if not topic_channels or _get_type_name(topic_channels[0]) == _get_type_name(channel):
                topic_channels.append(channel)
            else:
                self.file_losses.append(f"{file}: skipped messages of a second type on {channel.topic}")
        if index.loss:
            message_count = sum(len(channel.index) // 3 for channel in channels)
            end_time = max((max(channel.index[::3]) for channel in channels), default=0) / 1e9
            recovered = f" (recovered {message_count:,} messages, up to {end_time:.3f} s)" if message_count else ""
            self.file_losses.append(f"{file}: {index.loss}{recovered}")


def _get_type_name(channel: Channel) -> str | None:
    return TYPE_NAMES.get(channel.message_type) if channel.encoding in ("cdr", "ros1") else None


def _deserialize_message(channel: Channel, data: bytes) -> Any:
    name = TYPE_NAMES[channel.message_type]
    message_type = f"{MESSAGE_PACKAGES[name]}/msg/{name}"
    try:
        if channel.encoding == "cdr":
            if data.startswith(ZSTD_MAGIC):  # recorded with --compression-mode message
                data = decompress_record(data, "zstd", MAX_RECORD_BYTES)
            return _load_ros2_types().deserialize_cdr(data, message_type)
        if name == "Image" and (stream := realsense.get_stream_name(channel.topic)):
            return realsense.deserialize_image(data, stream, _load_ros1_types())
        return _load_ros1_types().deserialize_ros1(data, message_type)
    except DESERIALIZATION_ERRORS as error:
        raise DamagedDataError(f"not a valid {name}") from error


@cache
def _load_ros1_types() -> Any:
    types = get_typestore(Stores.ROS1_NOETIC)
    types.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"))
    return types


@cache
def _load_ros2_types() -> Any:
    return get_typestore(Stores.LATEST)
