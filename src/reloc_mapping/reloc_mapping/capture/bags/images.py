"""The cameras of a bag: which topics contain images and depth, and each image with its calibration."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reloc_core.depth_messages import decode_depth
from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.image_messages import decode_image_message, get_encoding
from reloc_core.io.calibration_file import parse_camera_info
from reloc_core.poses import Array
from reloc_core.runtime.terminal import print_note
from reloc_core.transforms import stamp_to_seconds
from reloc_mapping.capture.bags import realsense
from reloc_mapping.capture.bags.messages import MessageReader
from reloc_mapping.capture.bags.video import decode_video, get_video_codec
from reloc_mapping.capture.file_discovery import check_frame_count, format_name_list
from reloc_mapping.capture.options import CaptureOptions

RECTIFIED_TOPIC_MARKER = "image_rect"
TRANSPORT_SUFFIX = re.compile(r"/(compressed|compressedDepth|zstd|h264|h265)$")
# Keywords in a topic's name. The last one takes precedence, as in /depth_camera/ir/image_raw.
SECONDARY_CAMERA_PATTERN = r"infra|thermal|confidence|amplitude|intensity|(?<![a-z])ir(?![a-z])"
TOPIC_CONTENT_PATTERN = re.compile(rf"depth|(?P<camera>(?<!to_)(?:{SECONDARY_CAMERA_PATTERN}|mono))")


@dataclass(frozen=True)
class BagImage:
    """An image message, not yet decoded."""

    stamp: float
    camera: Camera | None
    message: Any
    depth_unit: float | None = None  # in metres, if the recorder states it
    video_frame: Any = None  # the decoded frame, if the message is part of a video stream

    @property
    def frame_id(self) -> str:
        return get_frame_id(self.message)

    def decode_image(self) -> Array:
        if self.video_frame is not None:
            try:
                return self.video_frame.to_ndarray(format="bgr24")
            except (OSError, ValueError) as error:
                raise RelocError("the video frame's colour space is unsupported; record YUV 4:2:0") from error
        if codec := get_video_codec(self.message):
            raise RelocError(f"the {codec} frame is damaged, or follows no intact keyframe; record more keyframes")
        return decode_image_message(self.message)

    def decode_depth(self, unit: float | None = None) -> Array:
        """Metres, and 0 where unknown."""
        return decode_depth(self.message, unit or self.depth_unit)


class Bag(MessageReader):
    def select_topic(self, candidates: list[str], requested_topic: str | None, flag: str) -> str | None:
        """The topic that was requested, or the only candidate."""
        if requested_topic == "none":
            return None
        matching_topics = [
            topic for topic in candidates if requested_topic is None or topic.lstrip("/") == requested_topic.lstrip("/")
        ]
        if len(matching_topics) > 1 or (requested_topic and not matching_topics):
            error_message = (
                f"has no such topic as {requested_topic}" if requested_topic else "has several candidate topics"
            )
            raise RelocError(
                f"{self.path}: {error_message}; choose with {flag} from: {', '.join(candidates) or 'none'}"
            )
        return matching_topics[0] if matching_topics else None

    def list_image_topics(self, is_depth: bool, requested_topic: str | None = None) -> list[str]:
        """Image or depth topics. With `requested_topic`, also compressed copies and ambiguous 16-bit topics."""
        contents = {topic: self._classify_topic(topic) for topic in self.list_topics("Image", "CompressedImage")}
        if requested_topic:
            return [topic for topic in contents if contents[topic] != ("camera" if is_depth else "depth")]
        has_camera = not {"camera", "probably camera"}.isdisjoint(contents.values())
        depth_contents = ("depth", "probably depth", "16UC1") if has_camera else ("depth", "probably depth")
        topics = [topic for topic in contents if (contents[topic] in depth_contents) == is_depth]
        return [topic for topic in topics if _strip_transport(topic) == topic or _strip_transport(topic) not in topics]

    def select_image_topic(self, requested_topic: str | None) -> str:
        """The requested topic, or else the only camera. Infrared streams count only if there is no other."""
        topics = self.list_image_topics(False, requested_topic)
        primary_topics = [topic for topic in topics if not re.search(SECONDARY_CAMERA_PATTERN, topic.lower())]
        if len(primary_topics) == 1 and not requested_topic:
            return primary_topics[0]
        if topic := self.select_topic(topics, requested_topic, "--image-topic"):
            return topic
        raise RelocError(
            f"{self.path}: has no camera images, only {format_name_list(self.all_topics, 30) or 'nothing'}; "
            + "; ".join([*self.file_losses[:1], "record an image topic and its camera_info"])
        )

    def load_calibration(self, topic: str, options: CaptureOptions) -> Camera | None:
        """Load `options.camera`, or else, for a topic with no CameraInfo, the calibration file beside the bag."""
        use_file = options.camera or not self.find_info_topic(topic)
        return options.load_calibration(self.path.parent, RECTIFIED_TOPIC_MARKER in topic) if use_file else None

    def read_images(self, topic: str, camera: Camera | None = None, use_camera_info: bool = True) -> Iterator[BagImage]:
        """A topic's images, each with `camera` or else the latest CameraInfo."""
        check_frame_count(self.path, self.count_messages(topic))
        info_topic = self.find_info_topic(topic) if use_camera_info and not camera else None
        images, codec = (
            self._read_image_messages(topic, info_topic, camera),
            get_video_codec(self.get_first_message(topic)),
        )
        return decode_video(images, codec) if codec else images

    def find_info_topic(self, topic: str) -> str | None:
        """The CameraInfo topic beside an image topic, or else the nearest by name with the same frame_id.

        A CameraInfo with no frame_id is also used if it and the image topic are the only ones.
        """
        info_topics, namespace = self.list_topics("CameraInfo"), _strip_transport(topic).rpartition("/")[0]
        for sibling in (f"{namespace}/camera_info", f"{namespace.removesuffix('/image')}/info/camera_info"):
            if sibling in info_topics:
                return sibling
        frame_id, topic_words = get_frame_id(self.get_first_message(topic)), set(re.split("[/_]", topic))
        matching_topics = [info for info in info_topics if get_frame_id(self.get_first_message(info)) == frame_id]
        if not matching_topics and len(info_topics) == 1 and self.list_topics("Image", "CompressedImage") == [topic]:
            return None if get_frame_id(self.get_first_message(info_topics[0])) else info_topics[0]
        return max(
            matching_topics, key=lambda info: len(topic_words.intersection(re.split("[/_]", info))), default=None
        )

    def _read_image_messages(self, topic: str, info_topic: str | None, camera: Camera | None) -> Iterator[BagImage]:
        depth_unit = realsense.read_depth_unit(self, topic)
        info = self.get_first_message(info_topic) if info_topic else None
        # A CameraInfo comes before an image with the same log time.
        for message_topic, log_time, message in self.read_messages(*filter(None, [info_topic]), topic):
            if message_topic == info_topic:
                info = message
                continue
            try:
                camera = (
                    parse_camera_info(realsense.translate_camera_info(info), RECTIFIED_TOPIC_MARKER in topic)
                    if info
                    else camera
                )
            except RelocError as error:
                raise RelocError(f"{self.path}, {info_topic}: {error}, and give the result with --camera") from error
            stamp = stamp_to_seconds(message.header.stamp) or log_time
            yield BagImage(stamp, camera, message, getattr(message, "depth_unit", None) or depth_unit)

    def _classify_topic(self, topic: str) -> str:
        """One of "camera", "depth", "probably camera", "probably depth" and "16UC1", which can be either."""
        try:
            message = self.get_first_message(topic)
            encoding = get_encoding(message)
        except RelocError:
            return "probably depth" if "depth" in topic.lower() else "probably camera"
        if "compressedDepth" in getattr(message, "format", ""):
            return "depth"
        if encoding not in ("32FC1", "16UC1", "mono16", "png", "tiff"):
            return "camera"
        if matches := list(TOPIC_CONTENT_PATTERN.finditer(topic.lower())):
            return "probably camera" if matches[-1]["camera"] else "probably depth"
        return {"32FC1": "probably depth", "16UC1": "16UC1"}.get(encoding, "probably camera")


@contextmanager
def open_bag(path: Path, report_loss: Callable[[str], None] = print_note) -> Iterator[Bag]:
    """A bag's file or directory. `report_loss` gets a line for each truncated file and each topic with damage."""
    with ExitStack() as stack:
        bag = Bag(path, stack)
        for loss in bag.file_losses:
            report_loss(loss)
        yield bag
        for loss in bag.describe_message_losses():
            report_loss(loss)


def get_frame_id(message: Any) -> str:
    return str(message.header.frame_id).lstrip("/")


def _strip_transport(topic: str) -> str:
    return TRANSPORT_SUFFIX.sub("", topic)
