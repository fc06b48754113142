"""Detects a camera that republishes old images with new stamps, which would freeze a moving robot's pose."""

import zlib

import numpy as np

from reloc_core.poses import Array, compute_pose_error

MAX_BUFFER_COUNT = 8  # a stalled driver may cycle through its buffers
CHECKSUM_ROW_COUNT = 60
MAX_MOTION = 0.05, 3.0  # metres and degrees of odometry, beyond which two poses cannot give the same image


class RepeatDetector:
    """`max_repeats` is how many images in a row may be copies of recent ones. 0 allows any number."""

    def __init__(self, max_repeats: int) -> None:
        self._max_repeats = max_repeats
        self.clear()

    def clear(self) -> None:
        self._first_odometry_by_checksum: dict[int, Array | None] = {}  # least recently received first
        self._repeat_count = 0

    def is_frozen(self, image: Array, odom_from_base: Array | None) -> bool:
        """Add `image` to the history. True if it repeats despite odometry motion, or more than `max_repeats` times."""
        checksum = zlib.crc32(image[:: max(1, len(image) // CHECKSUM_ROW_COUNT)].tobytes())
        self._repeat_count = self._repeat_count + 1 if checksum in self._first_odometry_by_checksum else 0
        first_odometry = self._first_odometry_by_checksum[checksum] = self._first_odometry_by_checksum.pop(
            checksum, odom_from_base
        )
        if len(self._first_odometry_by_checksum) > MAX_BUFFER_COUNT:
            del self._first_odometry_by_checksum[next(iter(self._first_odometry_by_checksum))]
        has_moved = False
        if self._repeat_count and first_odometry is not None and odom_from_base is not None:
            has_moved = bool(np.greater(compute_pose_error(odom_from_base, first_odometry), MAX_MOTION).any())
        return self._max_repeats > 0 and (has_moved or self._repeat_count > self._max_repeats)
