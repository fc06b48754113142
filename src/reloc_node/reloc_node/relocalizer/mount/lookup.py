"""The mount that TF and CameraInfo state for one image."""

from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

import numpy as np
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Header

from reloc_core.errors import RelocError
from reloc_core.geometry.optical_frame import list_optical_descendants, list_stereo_offsets, select_optical_frame
from reloc_core.poses import Array, compute_pose_error, invert_pose
from reloc_core.transforms import TransformError, stamp_to_seconds
from reloc_node.common.odometry import lookup_odometry
from reloc_node.common.tf_listener import TfListener
from reloc_node.relocalizer.mount.observation import Mount

TF_TIMEOUT_SECONDS = 0.2  # by which the transform of a moving mount may lag its image
MAX_EXACT_GAP_SECONDS = 0.25  # across a longer gap in TF, the mount may be anywhere between its two samples
CACHE_TTL_SECONDS = 1.0
MIN_SPEED_METERS_PER_SECOND, SPEED_INTERVAL_SECONDS = 0.02, 0.2  # above this speed the robot counts as moving


@dataclass(frozen=True)
class FrameNeighborhood:
    """The TF frames related to a camera's frame. Computing it traverses the whole TF tree."""

    stereo_offsets: list[Array]
    optical_descendants: dict[str, Array]


class MountLookup:
    def __init__(self, tf: TfListener, base_frame: str, odom_frame: str) -> None:
        self._tf, self._base_frame, self._odom_frame = tf, base_frame, odom_frame
        self._cache: dict[tuple[object, ...], FrameNeighborhood] = {}
        self._cache_expiry = 0.0

    def get_mount(self, header: Header, info: CameraInfo, arrival_time: float) -> Mount:
        """Raises TransformError, or RelocError for a bad baseline. `arrival_time` is on the monotonic clock."""
        with self._tf.lock_buffer() as buffer:
            frame = select_optical_frame(buffer, header.frame_id, info.header.frame_id, self._base_frame)
        stamp, timeout_seconds = stamp_to_seconds(header.stamp), arrival_time + TF_TIMEOUT_SECONDS - monotonic()
        frame_from_base = self._tf.lookup_transform(frame, self._base_frame, stamp, timeout_seconds)
        with self._tf.lock_buffer() as buffer:
            bounds = buffer.lookup_bounds(frame, self._base_frame, stamp, MAX_EXACT_GAP_SECONDS)
        neighborhood = self._get_neighborhood(frame, info)
        camera_from_frame, *other_offsets = map(invert_pose, neighborhood.stereo_offsets)
        alternatives = [offset @ frame_from_base for offset in other_offsets]
        alternatives += [camera_from_frame @ bound for bound in bounds if not np.array_equal(bound, frame_from_base)]
        return Mount(
            frame,
            tuple(camera_from_frame[:3, 3].round(3).tolist()),
            camera_from_frame @ frame_from_base,
            alternatives,
            neighborhood.optical_descendants,
        )

    def get_odometry(self, stamp: float) -> Array | None:
        """`odom_from_base`, if TF has it. It does not wait."""
        with suppress(RelocError):
            return lookup_odometry(self._tf, self._odom_frame, self._base_frame, stamp)
        return None

    def is_moving(self, stamp: float) -> bool:
        """Also true if there is no odometry SPEED_INTERVAL_SECONDS before `stamp`."""
        pose, earlier_pose = self.get_odometry(stamp), self.get_odometry(stamp - SPEED_INTERVAL_SECONDS)
        if pose is None or earlier_pose is None:
            return True
        return compute_pose_error(pose, earlier_pose)[0] > MIN_SPEED_METERS_PER_SECOND * SPEED_INTERVAL_SECONDS

    def _get_neighborhood(self, frame: str, info: CameraInfo) -> FrameNeighborhood:
        if monotonic() > self._cache_expiry:
            self._cache, self._cache_expiry = {}, monotonic() + CACHE_TTL_SECONDS
        with self._tf.lock_buffer() as buffer:
            key = frame, info.p.tobytes(), info.r.tobytes(), buffer.link_count
            if key not in self._cache:
                descendants = {}
                for name in list_optical_descendants(buffer, frame):
                    with suppress(TransformError):
                        descendants[name] = buffer.lookup_transform(frame, name)
                self._cache[key] = FrameNeighborhood(list_stereo_offsets(buffer, frame, info), descendants)
        return self._cache[key]
