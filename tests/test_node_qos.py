"""The relocalizer's subscriptions follow the reliability of their publishers."""

from itertools import count

import pytest
from rclpy.qos import QoSProfile, ReliabilityPolicy
from reloc_msgs.msg import Status
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from reloc_node.common.messages import seconds_to_stamp
from relocalizer_client import start_relocalizer

RELIABLE, BEST_EFFORT = ReliabilityPolicy.RELIABLE, ReliabilityPolicy.BEST_EFFORT


@pytest.fixture(scope="module")
def client(small_map):
    with start_relocalizer(small_map) as client:
        yield client


def list_reliabilities(harness):
    return [info.qos_profile.reliability for info in harness.node.get_subscriptions_info_by_topic("/image")]


def create_image_publisher(harness, reliability):
    return harness.node.create_publisher(Image, "image", QoSProfile(depth=5, reliability=reliability))


def test_auto_reliability_follows_publishers_without_losing_or_repeating_frames(client):
    harness, stamp_counter = client.harness, count(1)
    statuses = harness.collect_messages(Status, "reloc/status")
    client.activate_node()
    harness.wait_until(lambda: list_reliabilities(harness) == [BEST_EFFORT], "a subscription")

    def publish_frame(publisher, timeout_seconds):
        stamp = seconds_to_stamp(next(stamp_counter))
        publisher.publish(Image(header=Header(stamp=stamp)))
        return harness.spin_for(timeout_seconds, lambda: statuses and statuses[-1].header.stamp == stamp)

    def publish_until_reliability(expected):
        def is_switched():
            assert publish_frame(reliable_publisher, timeout_seconds=5)
            return list_reliabilities(harness) == [expected]

        harness.wait_until(is_switched, f"one {expected.name} subscription", timeout_seconds=10)

    reliable_publisher = create_image_publisher(harness, RELIABLE)
    harness.wait_until(lambda: publish_frame(reliable_publisher, timeout_seconds=0.1), "the first status")
    publish_until_reliability(RELIABLE)
    best_effort_publisher = create_image_publisher(harness, BEST_EFFORT)
    publish_until_reliability(BEST_EFFORT)
    assert publish_frame(best_effort_publisher, timeout_seconds=5)
    stamps = [status.header.stamp.sec for status in statuses]
    assert stamps == sorted(set(stamps)) and len(stamps) > 20
    for publisher in (reliable_publisher, best_effort_publisher):
        harness.node.destroy_publisher(publisher)


@pytest.mark.parametrize(
    ("reliable", "offered", "expected"), [(True, BEST_EFFORT, RELIABLE), (False, RELIABLE, BEST_EFFORT)]
)
def test_explicit_reliability_ignores_publishers(client, reliable, offered, expected):
    publisher = create_image_publisher(client.harness, offered)
    client.activate_node(reliable=reliable)
    client.harness.spin_for(0.4)
    client.harness.wait_until(
        lambda: list_reliabilities(client.harness) == [expected], expected.name, timeout_seconds=5
    )
    client.harness.node.destroy_publisher(publisher)
