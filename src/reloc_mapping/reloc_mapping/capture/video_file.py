"""The frames of a video, one at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.orientation import ORIENTATION_AXES
from reloc_core.io.image_file import MAX_PIXEL_COUNT
from reloc_core.poses import Array
from reloc_core.runtime.threads import count_available_cores
from reloc_mapping.capture.file_discovery import check_frame_count

# Of FFmpeg's formats only these: a playlist in a video's name would open other files and URLs.
CONTAINER_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts"}
MIN_DURATION_RATIO = 0.9  # of what the container declares; a shorter video is truncated


class VideoFrame(NamedTuple):
    stamp: float  # seconds from the first frame
    pixels: Array  # as stored
    orientation: int  # as in EXIF


def read_video_frames(path: Path, square_pixels: bool = False, ignore_edit_list: bool = False) -> Iterator[VideoFrame]:
    """A truncated video raises after its last valid frame. `square_pixels` stretches anamorphic frames."""
    import av  # imported lazily: only videos need it

    frame_count, options = 0, CONTAINER_OPTIONS | ({"ignore_editlist": "1"} if ignore_edit_list else {})
    try:
        with path.open("rb") as file, av.open(file, options=options) as container:
            for frame_count, frame in enumerate(_decode_frames(path, container, square_pixels), 1):
                check_frame_count(path, frame_count)
                yield frame
    except (av.FFmpegError, OSError, ValueError) as error:
        if frame_count:
            raise RelocError(f"{path}: is truncated or damaged after {frame_count} frames; copy it again") from error
    if not frame_count:
        raise RelocError(f"{path}: not a video, or one that cannot be decoded; convert it to H.264 MP4")


def _decode_frames(path: Path, container: Any, square_pixels: bool) -> Iterator[VideoFrame]:
    if (stream := container.streams.best("video")) is None or (codec := stream.cctx) is None:
        return
    if codec.width * codec.height > MAX_PIXEL_COUNT:
        raise RelocError(f"{path}: its frames have more than {MAX_PIXEL_COUNT // 10**6} million pixels; downscale them")
    check_frame_count(path, stream.frames)
    codec.options = {"max_pixels": str(MAX_PIXEL_COUNT)}
    codec.thread_count = count_available_cores()
    aspect = float(np.clip(float(stream.sample_aspect_ratio or 1), 0.5, 2)) if square_pixels else 1.0
    period, start, stamp = 1 / float(stream.average_rate or 30), None, -1.0
    end_time, packet_count = 0.0, 0
    for packet in container.demux():  # audio too, as it may outlast the video
        if packet.pts is not None:
            end_time = max(end_time, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        packet_count += packet.size > 0
        for frame in _decode_packet(packet):
            time = frame.time or 0.0
            start = time if start is None else start
            stamp = time - start if time - start > stamp else stamp + period
            pixels = frame.to_ndarray(format="bgr24", width=round(frame.width * aspect), height=frame.height)
            yield VideoFrame(stamp, np.ascontiguousarray(pixels), _get_orientation(frame))
    duration, start_time = (container.duration or 0) / 1e6, (container.start_time or 0) / 1e6
    is_short = end_time + period - min(start_time, 0) < MIN_DURATION_RATIO * duration
    lacks_frames = max(packet_count, stamp / period + 1) < MIN_DURATION_RATIO * stream.frames
    if is_short or lacks_frames:
        raise ValueError("the container declares more than it contains")


def _decode_packet(packet: Any) -> list[Any]:
    """A stream may begin before its first keyframe, and a transport stream may have lost packets."""
    import av

    try:
        return packet.decode()
    except av.InvalidDataError:
        return []


def _get_orientation(frame: Any) -> int:
    if (display_matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    axes = np.frombuffer(bytes(display_matrix), np.int32).reshape(3, 3)[:2, :2].T
    return max(ORIENTATION_AXES, key=lambda orientation: np.sum(axes * ORIENTATION_AXES[orientation]))
