"""Looks up odometry at any recent stamp, including the current time."""

from typing import Protocol

from reloc_core.errors import RelocError
from reloc_core.poses import Array, interpolate_poses

MAX_EXTRAPOLATION_SECONDS = 0.25  # past the latest transform
VELOCITY_INTERVAL_SECONDS = 0.1  # over which the velocity is measured


class TransformSource(Protocol):
    def lookup_transform(self, target: str, source: str, stamp: float | None = None) -> Array: ...
    def get_latest_common_stamp(self, target: str, source: str) -> float: ...


def lookup_odometry(transforms: TransformSource, odom_frame: str, base_frame: str, stamp: float) -> Array:
    """`odom_from_base`. The latest transform always lags, so later stamps are extrapolated at constant velocity."""
    latest_stamp = transforms.get_latest_common_stamp(odom_frame, base_frame)
    if stamp <= latest_stamp:
        return transforms.lookup_transform(odom_frame, base_frame, stamp)
    if stamp - latest_stamp > MAX_EXTRAPOLATION_SECONDS:
        raise RelocError(
            f"{odom_frame} → {base_frame} ends {stamp - latest_stamp:.2f} s too early; "
            "check the odometry, and that every node has the same use_sim_time"
        )
    previous_pose, latest_pose = (
        transforms.lookup_transform(odom_frame, base_frame, latest_stamp - age_seconds)
        for age_seconds in (VELOCITY_INTERVAL_SECONDS, 0)
    )
    return interpolate_poses(previous_pose, latest_pose, 1 + (stamp - latest_stamp) / VELOCITY_INTERVAL_SECONDS)
