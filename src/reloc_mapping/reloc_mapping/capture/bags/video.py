"""Decoding a CompressedImage topic that carries an H.264 or H.265 stream, one access unit in each message."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from reloc_mapping.capture.bags.h264 import FrameGapDetector

if TYPE_CHECKING:
    from reloc_mapping.capture.bags.images import BagImage

CODECS = {"h264": "h264", "h.264": "h264", "h265": "hevc", "h.265": "hevc", "hevc": "hevc"}
MAX_FRAME_PIXELS = 8192 * 8192


def get_video_codec(message: Any) -> str | None:
    words = re.split(r"[;\s]+", getattr(message, "format", "").lower())
    return next((CODECS[word] for word in words if word in CODECS), None)


def decode_video(images: Iterable[BagImage], codec_name: str) -> Iterator[BagImage]:
    """Yield every image once, with its `video_frame` if it has an intact one."""
    import av

    codec: Any = av.CodecContext.create(codec_name, "r")
    codec.options, codec.thread_count = {"max_pixels": str(MAX_FRAME_PIXELS), "err_detect": "explode"}, 1
    pending: dict[int, BagImage] = {}  # by message index, which is also the packet's pts
    error_indices: list[int] = []  # of the messages that are damaged or follow a gap, since the last keyframe
    gap_detector = FrameGapDetector()
    has_keyframe = False

    def match_frames(frames: list[Any]) -> Iterator[BagImage]:
        nonlocal has_keyframe
        for frame in frames:
            if (index := frame.pts) not in pending:
                continue
            if frame.is_corrupt:
                error_indices.append(index)
            elif frame.key_frame:
                has_keyframe, error_indices[:] = (
                    True,
                    [error_index for error_index in error_indices if error_index > index],
                )
            if frame.key_frame or not codec.has_b_frames:
                yield from (pending.pop(pending_index) for pending_index in list(pending) if pending_index < index)
            if codec.has_b_frames:
                # Frames come out in display order, so the earliest pending stamp is this frame's.
                earliest_index = min(pending, key=lambda key: pending[key].stamp)
                pending[index], pending[earliest_index] = pending[earliest_index], pending[index]
            # A frame that is predicted from a damaged one shows stale content, until the next keyframe.
            is_intact = has_keyframe and all(index < error_index for error_index in error_indices)
            yield replace(pending.pop(index), video_frame=frame if is_intact else None)

    for index, image in enumerate(images):
        data = bytes(image.message.data) or b"\0"  # an empty packet ends the stream
        pending[index], packet = image, av.Packet(data)
        packet.pts = index
        if codec_name == "h264" and gap_detector.detect_gap(data):
            error_indices.append(index)
        try:
            yield from match_frames(codec.decode(packet))
        except av.FFmpegError:
            error_indices.append(index)
            yield pending.pop(index)
    with suppress(av.FFmpegError):
        yield from match_frames(codec.decode(None))
    yield from pending.values()
