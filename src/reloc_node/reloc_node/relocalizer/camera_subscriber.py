"""Subscribes to one camera's image and CameraInfo topics. Only the latest image is kept."""

from collections import deque
from dataclasses import dataclass, replace
from posixpath import basename, dirname, join
from threading import Condition
from time import monotonic
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from reloc_core.image_mask import ImageMask
from reloc_core.runtime.memory import retain_freed_buffers
from reloc_core.transforms import stamp_to_seconds
from reloc_node.common.pausable_group import PausableCallbackGroup
from reloc_node.common.subscription import MatchingSubscription
from reloc_node.relocalizer.settings import Settings

CAMERA_INFO_TIMEOUT_SECONDS = 0.03  # by which a CameraInfo may arrive after the image with the same stamp
# Deserializing a larger image holds the GIL for so long that the next is not read until this one is processed.
LARGE_IMAGE_BYTES = 8_000_000
LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


@dataclass(frozen=True)
class ReceivedImage:
    message: Image | CompressedImage
    info: CameraInfo | None
    rectified: bool
    arrival_time: float  # on the monotonic clock
    mask: ImageMask | None = None


@dataclass(frozen=True, order=True)
class ArrivalRecord:
    time: float  # on the monotonic clock
    stamp: float
    age_seconds: float  # of the stamp, on the node's clock


class CameraSubscriber:
    """The executor thread stores messages and notifies `condition`; the worker thread calls `pop_image`."""

    def __init__(self, node: Node, name: str, settings: Settings, condition: Condition, mask: ImageMask | None) -> None:
        self._node, self._condition, self.mask = node, condition, mask
        self.topic = node.resolve_topic_name(name)
        raw_topic = self.topic.removesuffix("/compressed")
        self.info_topic = resolve_info_topic(node, name, raw_topic)
        has_rectified_name = basename(raw_topic).startswith("image_rect")
        self.rectified = has_rectified_name if settings.rectified == "auto" else bool(settings.rectified)
        self.frame_id = ""
        self.arrivals: deque[ArrivalRecord] = deque(maxlen=1000)
        self.camera_infos: deque[CameraInfo] = deque(maxlen=30)
        self._latest_image: tuple[Any, float] | None = None
        self._infos_are_paired = True
        self._raw_stamps: deque[Any] = deque(maxlen=10)

        self._image_callbacks, self._info_callbacks = PausableCallbackGroup(node), PausableCallbackGroup(node)
        self._is_suspended, self._is_rate_limited = False, bool(settings.max_rate)
        self._latched_subscription: Any = None
        info_reliable = "auto" if settings.reliable else False
        self._subscriptions = {
            "info": MatchingSubscription(
                node, CameraInfo, self.info_topic, self._on_info, 5, info_reliable, self._info_callbacks
            )
        }
        image_topics: dict[str, tuple] = {"compressed": (CompressedImage, self.topic, self._on_image)}
        if not self.topic.endswith("compressed"):
            image_topics = {
                "raw": (Image, self.topic, self._on_raw),
                "compressed": (CompressedImage, f"{self.topic}/compressed", self._on_compressed),
            }
        for key, (message_type, topic, callback) in image_topics.items():
            self._subscriptions[key] = MatchingSubscription(
                node, message_type, topic, callback, 1, settings.reliable, self._image_callbacks
            )

    @property
    def has_image(self) -> bool:
        return self._latest_image is not None

    def pop_image(self) -> ReceivedImage:
        """The latest image, with no CameraInfo. The caller holds `condition`."""
        assert self._latest_image is not None
        (message, arrival_time), self._latest_image = self._latest_image, None
        self._is_suspended |= self._is_rate_limited
        if self._is_suspended:
            self._image_callbacks.pause_callbacks()
        return ReceivedImage(message, None, self.rectified, arrival_time, self.mask)

    def add_camera_info(self, received: ReceivedImage) -> ReceivedImage:
        """Add the CameraInfo of the image's stamp, or else `latest_info`. The caller holds `condition`."""
        message, arrival_time = received.message, received.arrival_time

        def find_matching_info() -> CameraInfo | None:
            return next(
                (info for info in reversed(self.camera_infos) if info.header.stamp == message.header.stamp), None
            )

        info = self._condition.wait_for(
            find_matching_info,
            arrival_time + CAMERA_INFO_TIMEOUT_SECONDS - monotonic() if self._infos_are_paired else 0,
        )
        self._infos_are_paired = info is not None
        return replace(received, info=info or self.latest_info)

    def finish_image(self) -> None:
        """Call once a popped image is processed."""
        with self._condition:
            if not self._is_suspended:
                self._image_callbacks.resume_callbacks()
            elif self.camera_infos:
                self._info_callbacks.pause_callbacks()

    def suspend_reading(self) -> None:
        """Drop the latest image, and leave later messages in the middleware. With max_rate, `pop_image` does so too."""
        with self._condition:
            self._is_suspended, self._latest_image = True, None
            self._image_callbacks.pause_callbacks()

    def resume_reading(self) -> None:
        with self._condition:
            if self._is_suspended:
                self._is_suspended, self._infos_are_paired = False, True
                self._info_callbacks.resume_callbacks()
                self._image_callbacks.resume_callbacks()

    @property
    def latest_info(self) -> CameraInfo | None:
        return self.camera_infos[-1] if self.camera_infos else None

    def list_subscriptions(self) -> list[Any]:
        subscriptions = [subscription.active_subscription for subscription in self._subscriptions.values()]
        return [*subscriptions, self._latched_subscription] if self._latched_subscription else subscriptions

    def update_subscriptions(self) -> None:
        """Match the publishers' QoS. Some drivers publish their CameraInfo once, with transient-local durability."""
        for subscription in self._subscriptions.values():
            subscription.update_reliability()
        if not self.camera_infos and not self._latched_subscription:
            publishers = self._node.get_publishers_info_by_topic(self.info_topic)
            if any(publisher.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for publisher in publishers):
                self._latched_subscription = self._node.create_subscription(
                    CameraInfo, self.info_topic, self._on_info, LATCHED_QOS
                )

    def close(self) -> None:
        for subscription in self._subscriptions.values():
            subscription.close()
        if self._latched_subscription:
            self._node.destroy_subscription(self._latched_subscription)

    def _on_info(self, info: CameraInfo) -> None:
        with self._condition:
            self.camera_infos.append(info)
            self._condition.notify()

    def _on_raw(self, message: Image) -> None:
        self._raw_stamps.append(message.header.stamp)
        self._on_image(message)

    def _on_compressed(self, message: CompressedImage) -> None:
        if message.header.stamp in self._raw_stamps:  # image_transport compresses only while it has a subscriber
            self._subscriptions.pop("compressed").close()
        else:
            self._on_image(message)

    def _on_image(self, message: Image | CompressedImage) -> None:
        now, stamp = monotonic(), stamp_to_seconds(message.header.stamp)
        self.frame_id = message.header.frame_id
        with self._condition:
            if self._is_suspended:
                return
            self.arrivals.append(ArrivalRecord(now, stamp, self._node.get_clock().now().nanoseconds * 1e-9 - stamp))
            if len(message.data) > LARGE_IMAGE_BYTES:
                retain_freed_buffers()
                self._image_callbacks.pause_callbacks()
            self._latest_image = message, now
            self._condition.notify()


def resolve_info_topic(node: Node, name: str, resolved_image_topic: str) -> str:
    """The remapped camera_info topic, or else the sibling of `resolved_image_topic`, as in image_transport."""
    sibling_topic = join(dirname(name.removesuffix("/compressed")), "camera_info")
    resolved_topic = node.resolve_topic_name(sibling_topic)
    is_remapped = resolved_topic != node.resolve_topic_name(sibling_topic, only_expand=True)
    return resolved_topic if is_remapped else join(dirname(resolved_image_topic), "camera_info")
