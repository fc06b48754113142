"""Finds peers that a topic cannot connect to: those with another type, or with an incompatible QoS."""

from collections.abc import Iterator

from rclpy.duration import Infinite
from rclpy.node import Node
from rclpy.qos import QoSCompatibility, QoSProfile, qos_check_compatible
from rclpy.subscription import Subscription

from reloc_node.common.diagnostics import ERROR, Problem


def find_connection_problems(node: Node, *subscriptions: Subscription) -> Iterator[Problem]:
    """`subscriptions` have types of sensor_msgs."""
    for subscription in subscriptions:
        expected_type = f"sensor_msgs/msg/{subscription.msg_type.__name__}"
        for publisher in node.get_publishers_info_by_topic(topic := subscription.topic_name):
            if publisher.topic_type != expected_type:
                yield Problem(ERROR, "wrong_type", f"{topic} carries {publisher.topic_type}, not {expected_type}")
            yield from find_qos_problems(topic, publisher.node_name, publisher.qos_profile, subscription.qos_profile)


def find_qos_problems(topic: str, peer: str, offered: QoSProfile, requested: QoSProfile) -> Iterator[Problem]:
    compatibility, cause = qos_check_compatible(normalize_qos(offered), normalize_qos(requested))
    if compatibility == QoSCompatibility.ERROR:
        yield Problem(
            ERROR, "incompatible_qos", f"on {topic}, with {peer}: {cause.removeprefix('ERROR: ').rstrip(';')}"
        )


def normalize_qos(qos: QoSProfile) -> QoSProfile:
    """An unset deadline is infinite in the graph but 0 in rclpy, which qos_check_compatible reports as a mismatch."""
    deadline = qos.deadline if qos.deadline.nanoseconds else Infinite
    return QoSProfile(depth=1, reliability=qos.reliability, durability=qos.durability, deadline=deadline)
