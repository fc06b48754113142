"""Whether a stream's pose continues its last one, so that the robot cannot have changed floor between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from reloc_core.imaging.images import convert_to_gray, convert_to_uint8
from reloc_core.poses import Array
from reloc_node.relocalizer.floors.search import View

MAX_GAP_SECONDS = 1.0  # between stamps, without the time for which locating kept the node from taking images
MAX_STEP_METERS, MAX_SPEED_METERS_PER_SECOND = 0.5, 2.0
# A camera can track an elevator's cabin through a whole ride. So a robot that stays within this radius for this long
# may be on another floor.
MIN_RIDE_SECONDS, STANDSTILL_RADIUS_METERS = 3.0, 0.5
THUMBNAIL_SIZE = 16, 12
MAX_THUMBNAIL_DIFFERENCE = 12  # in gray levels, at any pixel of an unchanged view


@dataclass
class Track:
    """A stream's last pose on the current floor."""

    stamp: float
    position: Array
    standstill_stamp: float  # since which the camera is near `standstill_position`, with no comparison of the floors
    standstill_position: Array
    rank: float = 0.0
    locating_seconds: float = 0.0
    is_interrupted: bool = False  # by a refusal
    unique_thumbnail: Array | None = None  # of the last views that fitted no other floor

    def is_recent(self, stamp: float) -> bool:
        return abs(stamp - self.stamp) <= MAX_GAP_SECONDS + self.locating_seconds

    def is_unbroken(self, stamp: float) -> bool:
        return self.is_recent(stamp) and abs(stamp - self.stamp) < MIN_RIDE_SECONDS and not self.is_interrupted

    def is_near(self, stamp: float, position: Array) -> bool:
        max_distance = MAX_STEP_METERS + MAX_SPEED_METERS_PER_SECOND * abs(stamp - self.stamp)
        return self.is_recent(stamp) and bool(np.linalg.norm(position - self.position) <= max_distance)

    def may_be_in_elevator(self, stamp: float, views: Sequence[View]) -> bool:
        """True after a standstill of MIN_RIDE_SECONDS, unless `views` are still those that were unique."""
        if stamp - self.standstill_stamp < MIN_RIDE_SECONDS:
            return False
        if self.unique_thumbnail is None:
            return True
        return bool(cv2.absdiff(make_thumbnail(views), self.unique_thumbnail).max() > MAX_THUMBNAIL_DIFFERENCE)

    def add_pose(self, stamp: float, position: Array, rank: float) -> None:
        if np.linalg.norm(position - self.standstill_position) > STANDSTILL_RADIUS_METERS:
            self.standstill_stamp, self.standstill_position = stamp, position
        self.stamp, self.position, self.rank, self.is_interrupted = stamp, position, rank, False

    def record_unique_view(self, views: Sequence[View]) -> None:
        self.standstill_stamp, self.unique_thumbnail = self.stamp, make_thumbnail(views)


def make_thumbnail(views: Sequence[View]) -> Array:
    """Sampled before it is averaged, so that the time does not grow with the images."""
    samples = [cv2.resize(view.image, [10 * length for length in THUMBNAIL_SIZE]) for view in views]
    gray_samples = [convert_to_gray(convert_to_uint8(sample)) for sample in samples]
    return np.vstack([cv2.resize(sample, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA) for sample in gray_samples])
