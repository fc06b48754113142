"""Discovers the subscribers to the initial pose, and records which of them have been sent one."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import gettempdir

from rclpy.node import Node


@dataclass(frozen=True)
class ConsumerEndpoint:
    """One subscription. A respawned node has a new `gid`, while DDS may still list the dead one."""

    gid: bytes
    node_name: str = field(compare=False)
    topic: str

    @property
    def marker_path(self) -> Path:
        """An empty file that tells a respawned initializer that this subscription was seeded."""
        return Path(gettempdir(), f"reloc-seeded-{os.getuid()}-{self.gid.hex()}")


def find_consumers(node: Node, topic: str, patterns: list[str]) -> Iterator[ConsumerEndpoint]:
    """Subscriptions of the nodes that match `patterns`, to `topic` or to `<its namespace>/<node name>/initialpose`.

    RTAB-Map's launch file uses the second form. Any other namespace may be another robot's.
    """
    namespace = topic.rpartition("/")[0]
    for node_name in {"", *(name for name in node.get_node_names() if matches_any(name, patterns))}:
        candidate_topic = f"{namespace}/{node_name}/initialpose" if node_name else topic
        for info in node.get_subscriptions_info_by_topic(candidate_topic):
            is_pose = info.topic_type == "geometry_msgs/msg/PoseWithCovarianceStamped"
            if is_pose and matches_any(info.node_name, [node_name] if node_name else patterns):
                yield ConsumerEndpoint(bytes(info.endpoint_gid), info.node_name, candidate_topic)


def matches_any(node_name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(node_name, pattern) for pattern in patterns)


def mark_seeded(consumers: Iterable[ConsumerEndpoint]) -> None:
    with suppress(OSError):  # on a read-only file system, a respawned initializer relies on map→odom alone
        for consumer in consumers:
            consumer.marker_path.touch()
