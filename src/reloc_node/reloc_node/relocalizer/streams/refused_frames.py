"""Saves refused frames with their calibrations, in the layout that `reloc locate` reads, up to a total size."""

import json
import math
import re
import zlib
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from time import monotonic

import cv2
import yaml

from reloc_core import Camera, RelocError
from reloc_core.io.files import wrap_write_errors, write_atomically
from reloc_core.poses import Array

MIN_INTERVAL_SECONDS = 1.0
# The checksum is that of the image and the calibration. It shows that a file is this module's and is unchanged.
STEM_PATTERN = re.compile(r"refused-(?P<index>\d{8,})-\w+-(?P<checksum>[0-9a-f]{8})", re.ASCII)


class RefusedFrameStore:
    """A ring buffer in `directory`: images/STEM.png and cameras/STEM.yaml. It continues that of an earlier run."""

    def __init__(self, directory: Path, max_bytes: float) -> None:
        self._directory, self._max_bytes = directory, max_bytes
        self._frames: deque[tuple[str, int]] | None = None  # stem and size, oldest first
        self._next_index = 0

    def save_frame(self, image: Array, camera: Camera, reason: str, comment: str = "") -> None:
        """Delete the oldest frames to make room. Raises RelocError, and then leaves no part of the new frame."""
        contents = cv2.imencode(".png", image)[1].tobytes(), format_calibration(camera, image, comment).encode()
        if (size := sum(map(len, contents))) > self._max_bytes:
            raise RelocError(f"one frame takes {size / 1e6:.2f} MB; raise max_refused_megabytes")
        with wrap_write_errors(self._directory, "choose another refused_directory"):
            frames = self._frames = self._frames or self._list_frames()
            excess_bytes = size + sum(frame_size for _, frame_size in frames) - self._max_bytes
            while excess_bytes > 0:
                self._delete_frame(frames[0][0])
                excess_bytes -= frames.popleft()[1]
            stem = f"refused-{self._next_index:08d}-{reason}-{compute_checksum(*contents)}"
            image_path, camera_path = self._get_paths(stem)
            with write_atomically(camera_path) as stream:
                stream.write(contents[1])
            try:
                with write_atomically(image_path) as stream:
                    stream.write(contents[0])
            except RelocError:
                camera_path.unlink()
                raise
        frames.append((stem, size))
        self._next_index += 1

    def _list_frames(self) -> deque[tuple[str, int]]:
        stems = [path.stem for path in self._directory.glob("images/*.png")]
        indexed_stems = sorted((int(match["index"]), match[0]) for match in map(STEM_PATTERN.fullmatch, stems) if match)
        frames: deque[tuple[str, int]] = deque()
        for index, stem in indexed_stems:
            self._next_index = index + 1
            with suppress(FileNotFoundError):
                frames.append((stem, sum(path.stat().st_size for path in self._get_paths(stem))))
        return frames

    def _delete_frame(self, stem: str) -> None:
        """A frame that somebody has edited stays, and no longer counts."""
        with suppress(FileNotFoundError):
            paths = self._get_paths(stem)
            if stem.endswith(compute_checksum(*(path.read_bytes() for path in paths))):
                for path in paths:
                    path.unlink()

    def _get_paths(self, stem: str) -> tuple[Path, Path]:
        return self._directory / "images" / f"{stem}.png", self._directory / "cameras" / f"{stem}.yaml"


class RefusedFrameWriter:
    """Saves at most one frame in MIN_INTERVAL_SECONDS, on its own thread, so that a slow disk delays no pose."""

    def __init__(self, store: RefusedFrameStore) -> None:
        self._store, self._executor = store, ThreadPoolExecutor(1)
        self._future: Future | None = None
        self._submit_time = -math.inf
        self.error: BaseException | None = None  # of the last frame

    def submit_frame(self, image: Array, camera: Camera, reason: str, comment: str) -> None:
        if monotonic() - self._submit_time >= MIN_INTERVAL_SECONDS and (self._future is None or self._future.done()):
            self._submit_time = monotonic()
            self._future = self._executor.submit(self._store.save_frame, image, camera, reason, comment)
            self._future.add_done_callback(self._record_error)

    def close(self) -> None:
        self._executor.shutdown()

    def _record_error(self, future: Future) -> None:
        self.error = future.exception()


def format_calibration(camera: Camera, image: Array, comment: str) -> str:
    camera = camera.adapt_to_image_size(*image.shape[1::-1])
    fields = {
        "image_width": camera.width,
        "image_height": camera.height,
        "camera_matrix": camera.matrix.ravel().tolist(),
        "distortion_model": camera.model,
        "distortion_coefficients": list(camera.distortion),
    }
    return f"# {json.dumps(comment)}\n{yaml.safe_dump(fields, default_flow_style=None, sort_keys=False)}"


def compute_checksum(*contents: bytes) -> str:
    return f"{zlib.crc32(b''.join(contents)):08x}"
