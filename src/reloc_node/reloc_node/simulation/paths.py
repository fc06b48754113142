"""Publishes the ground-truth and the estimated trajectory as Path messages for RViz."""

from collections import deque

from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry, Path
from rclpy.node import Node

from reloc_core.transforms import stamp_to_seconds
from reloc_node.common.node_runner import run_node

POSE_INTERVAL_SECONDS, MAX_POSE_COUNT = 0.5, 240


class PathPublisher(Node):
    def __init__(self) -> None:
        super().__init__("paths")
        self._create_path_topic("sim/truth", "sim/true_path")
        self._create_path_topic("odometry/global", "reloc/path")

    def _create_path_topic(self, odometry_topic: str, path_topic: str) -> None:
        publisher = self.create_publisher(Path, path_topic, 1)
        poses: deque[PoseStamped] = deque(maxlen=MAX_POSE_COUNT)

        def append_pose(message: Odometry) -> None:
            if (
                not poses
                or abs(stamp_to_seconds(message.header.stamp) - stamp_to_seconds(poses[-1].header.stamp))
                >= POSE_INTERVAL_SECONDS
            ):
                poses.append(PoseStamped(header=message.header, pose=message.pose.pose))
                publisher.publish(Path(header=message.header, poses=list(poses)))

        self.create_subscription(Odometry, odometry_topic, append_pose, 1)


def main() -> int:
    return run_node(PathPublisher)
