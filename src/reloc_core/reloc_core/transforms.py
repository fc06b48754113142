"""A time-varying tree of coordinate frames, as in TF. Nodes and bag readers share it."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.poses import (
    Array,
    interpolate_poses,
    invert_pose,
    make_pose_from_quaternion,
    pose_to_quaternion,
)

# A transform this much older than its link's latest sample means that the clock was reset.
TIME_JUMP_THRESHOLD_SECONDS = 1.0
MAX_TRANSLATION = 1e12  # so that composing transforms cannot overflow
STAMP_TOLERANCE_SECONDS = 1e-6  # float64 resolves current Unix times no finer

TransformSample = tuple[float, ...]  # x, y, z, qx, qy, qz, qw; converted to a matrix on lookup


class TransformError(RelocError):
    """Two frames are not connected, or not at the requested stamp."""


class FutureExtrapolationError(TransformError):
    """The requested stamp is later than the latest transform, so a retry may succeed."""


def stamp_to_seconds(stamp: Any) -> float:
    """Convert a builtin_interfaces/Time, from rclpy or from a bag."""
    return float(stamp.sec + stamp.nanosec * 1e-9)


def transform_pose_with_covariance(
    map_from_camera: Array, covariance: Array, camera_from_base: Array
) -> tuple[Array, Array]:
    """The pose and covariance of a frame fixed to the camera. The lever arm couples angular into position error."""
    map_from_base = map_from_camera @ camera_from_base
    jacobian = np.eye(6)
    jacobian[:3, 3:] = np.cross(np.eye(3), map_from_base[:3, 3] - map_from_camera[:3, 3]).T
    covariance = jacobian @ covariance @ jacobian.T
    return map_from_base, (covariance + covariance.T) / 2


@dataclass
class TransformLink:
    """The samples of `parent_from_child`, sorted by stamp."""

    parent: str
    child: str
    static: bool
    stamps: list[float] = field(default_factory=list)
    samples: list[TransformSample] = field(default_factory=list)

    def interpolate_pose(self, stamp: float, max_gap_seconds: float) -> Array:
        """`parent_from_child` at `stamp`. Raises TransformError outside the samples, or in a gap over the limit."""
        if self.static:
            return self._get_pose(0)
        next_index = bisect_left(self.stamps, stamp - STAMP_TOLERANCE_SECONDS)
        if next_index < len(self.stamps) and self.stamps[next_index] <= stamp + STAMP_TOLERANCE_SECONDS:
            return self._get_pose(next_index)
        if next_index in (0, len(self.stamps)):
            raise (FutureExtrapolationError if next_index else TransformError)(
                f"{self.parent} → {self.child} is known from {self.stamps[0]:.3f} s to {self.stamps[-1]:.3f} s, "
                f"but not at {stamp:.3f} s"
            )
        start_stamp, end_stamp = self.stamps[next_index - 1 : next_index + 1]
        if end_stamp - start_stamp > max_gap_seconds + STAMP_TOLERANCE_SECONDS:
            raise TransformError(
                f"{self.parent} → {self.child} has a gap of {end_stamp - start_stamp:.1f} s at {stamp:.3f} s"
            )
        fraction = (stamp - start_stamp) / (end_stamp - start_stamp)
        return interpolate_poses(self._get_pose(next_index - 1), self._get_pose(next_index), fraction)

    def get_bounds(self, stamp: float, min_gap_seconds: float) -> tuple[Array, Array]:
        """The samples around `stamp` if they are over `min_gap_seconds` apart, or else the interpolation twice."""
        next_index = bisect_left(self.stamps, stamp - STAMP_TOLERANCE_SECONDS)
        is_between = 0 < next_index < len(self.stamps) and self.stamps[next_index] > stamp + STAMP_TOLERANCE_SECONDS
        if is_between and self.stamps[next_index] - self.stamps[next_index - 1] > min_gap_seconds:
            return self._get_pose(next_index - 1), self._get_pose(next_index)
        return (self.interpolate_pose(stamp, math.inf),) * 2

    @property
    def is_constant(self) -> bool:
        return all(sample == self.samples[0] for sample in self.samples)

    def get_last_stamp(self, stamp: float) -> float:
        """The stamp of the last sample at or before `stamp`, or -inf if there is none."""
        index = bisect_right(self.stamps, stamp + STAMP_TOLERANCE_SECONDS)
        return self.stamps[index - 1] if index else -math.inf

    def _get_pose(self, index: int) -> Array:
        return make_pose_from_quaternion(self.samples[index][:3], self.samples[index][3:])


class TransformBuffer:
    """Stores the last `history_seconds` of each link; with `math.inf`, a whole bag, in any order. Not thread-safe."""

    def __init__(self, history_seconds: float = 10.0, max_gap_seconds: float = math.inf) -> None:
        self._history_seconds, self._max_gap_seconds = history_seconds, max_gap_seconds
        self._links: dict[str, dict[str, TransformLink]] = {}  # by child, then by parent: a frame's parent can change

    @property
    def parents(self) -> dict[str, str]:
        """The latest parent of each frame that has one."""
        return {child: self._get_link(child, math.inf).parent for child in self._links}

    @property
    def link_count(self) -> int:
        return len(self._links)

    def merge_buffer(self, other: TransformBuffer) -> None:
        """Add the links of `other` whose child frames have no parent in this buffer."""
        self._links = other._links | self._links

    def get_ancestor_links(self, frame: str, stamp: float = math.inf) -> list[TransformLink]:
        """The links from `frame` up to the root of its tree at `stamp`, by default the latest."""
        frames, links = [frame.lstrip("/")], []
        while frames[-1] in self._links:
            links.append(link := self._get_link(frames[-1], stamp))
            if link.parent in frames:
                raise TransformError(f"TF has a loop through {link.parent!r}")
            frames.append(link.parent)
        return links

    def add_transform(self, parent: str, child: str, parent_from_child: Array, stamp: float | None = None) -> None:
        """A transform without `stamp` is static."""
        self._insert_sample(parent, child, (*parent_from_child[:3, 3], *pose_to_quaternion(parent_from_child)), stamp)

    def add_message(self, message: Any, static: bool = False) -> None:
        """Add a tf2_msgs/TFMessage, from rclpy or from a bag."""
        for transform in message.transforms:
            translation, rotation = transform.transform.translation, transform.transform.rotation
            stamp = None if static else stamp_to_seconds(transform.header.stamp)
            self._insert_sample(
                transform.header.frame_id,
                transform.child_frame_id,
                (translation.x, translation.y, translation.z, rotation.x, rotation.y, rotation.z, rotation.w),
                stamp,
            )

    def lookup_transform(self, target: str, source: str, stamp: float | None = None) -> Array:
        """`target_from_source` at `stamp`, by default the latest at which the whole chain is available."""
        stamp = self.get_latest_common_stamp(target, source) if stamp is None else stamp
        return self._compose_chain(
            target, source, stamp, lambda link: link.interpolate_pose(stamp, self._max_gap_seconds)
        )

    def lookup_bounds(self, target: str, source: str, stamp: float, min_gap_seconds: float) -> list[Array]:
        """`target_from_source` at the start and at the end of any gap of over `min_gap_seconds` around `stamp`."""
        return [
            self._compose_chain(target, source, stamp, lambda link: link.get_bounds(stamp, min_gap_seconds)[0]),
            self._compose_chain(target, source, stamp, lambda link: link.get_bounds(stamp, min_gap_seconds)[1]),
        ]

    def get_latest_common_stamp(self, target: str, source: str) -> float:
        """The latest stamp at which the chain between two frames is available; infinite if it is all static."""
        links = [link for chain in self._find_chains(target, source, math.inf) for link in chain]
        return min((link.stamps[-1] for link in links if not link.static), default=math.inf)

    def _compose_chain(
        self, target: str, source: str, stamp: float, get_pose: Callable[[TransformLink], Array]
    ) -> Array:
        root_from_frames = [np.eye(4), np.eye(4)]
        for side, links in enumerate(self._find_chains(target, source, stamp)):
            for link in links:
                root_from_frames[side] = get_pose(link) @ root_from_frames[side]
        return invert_pose(root_from_frames[0]) @ root_from_frames[1]

    def _insert_sample(self, parent: str, child: str, sample: TransformSample, stamp: float | None) -> None:
        parent, child = parent.lstrip("/"), child.lstrip("/")
        is_rigid = math.hypot(*sample[:3]) < MAX_TRANSLATION and abs(math.hypot(*sample[3:]) - 1) <= 0.01
        if parent == child or not is_rigid:
            return  # as tf2 does
        links = self._links.get(child, {})
        if stamp is None or any(link.static or self._is_time_jump(link, stamp) for link in links.values()):
            links = {}
        link = links.setdefault(parent, TransformLink(parent, child, static=stamp is None))
        stamp = stamp or 0.0
        index = bisect_left(link.stamps, stamp)
        duplicate_slice = slice(index, index + (link.stamps[index : index + 1] == [stamp]))
        link.stamps[duplicate_slice], link.samples[duplicate_slice] = [stamp], [sample]
        oldest_stamp = link.stamps[-1] - self._history_seconds
        expired_slice = slice(bisect_left(link.stamps, oldest_stamp))
        del link.stamps[expired_slice], link.samples[expired_slice]
        self._links[child] = {
            parent_frame: link for parent_frame, link in links.items() if link.stamps[-1] >= oldest_stamp
        }

    def _is_time_jump(self, link: TransformLink, stamp: float) -> bool:
        return math.isfinite(self._history_seconds) and stamp < link.stamps[-1] - TIME_JUMP_THRESHOLD_SECONDS

    def _get_link(self, child: str, stamp: float) -> TransformLink:
        """The link that was last published at `stamp`, or else the earliest."""
        return max(self._links[child].values(), key=lambda link: (link.get_last_stamp(stamp), -link.stamps[0]))

    def _find_chains(self, target: str, source: str, stamp: float) -> tuple[list[TransformLink], list[TransformLink]]:
        """The links from each frame up to their lowest common ancestor, at `stamp`."""
        target_links, source_links = self.get_ancestor_links(target, stamp), self.get_ancestor_links(source, stamp)
        target_frames = [target.lstrip("/"), *(link.parent for link in target_links)]
        source_frames = [source.lstrip("/"), *(link.parent for link in source_links)]
        common_ancestor = next((frame for frame in target_frames if frame in source_frames), None)
        if common_ancestor is None:
            raise TransformError(f"TF does not link {target!r} and {source!r}")
        return target_links[: target_frames.index(common_ancestor)], source_links[
            : source_frames.index(common_ancestor)
        ]
