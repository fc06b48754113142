"""Checks the mounts of two cameras against each other: both must give the same robot pose."""

import numpy as np

from reloc_core.poses import Array, compute_pose_error
from reloc_node.relocalizer.mount.motion import Votes
from reloc_node.relocalizer.mount.observation import Observation

MAX_INTERVAL_SECONDS = 0.5  # between the two images
# Each in metres and degrees.
TOLERANCE = np.array([0.25, 10.0])  # a mount that was measured by hand stays within it
SHARED_FRAME_TOLERANCE = np.array([0.02, 1.0])
MAX_MOTION_RATIO = 2.0  # to the tolerance: with more motion between the two images, their agreement is inconclusive
TOLERANCE_SIGMAS, SPEED_MARGIN = 4.0, 2.0


class CameraPair:
    def __init__(self) -> None:
        self.votes = Votes()
        self.error = np.zeros(2)  # metres and degrees, at the last disagreement
        self._last_voters: tuple[Observation, ...] = ()

    def compare_observations(self, observation: Observation, other: Observation, speed: Array) -> bool | None:
        """Whether they agree; None if they cannot be compared. `speed` is in metres and degrees per second."""
        interval_seconds = abs(observation.stamp - other.stamp)
        motion = SPEED_MARGIN * speed * interval_seconds if interval_seconds else np.zeros(2)
        if interval_seconds > MAX_INTERVAL_SECONDS or not np.isfinite(motion).all():
            return None
        tolerance = SHARED_FRAME_TOLERANCE if observation.mount.has_same_source(other.mount) else TOLERANCE
        noise = TOLERANCE_SIGMAS * np.hypot(observation.sigmas, other.sigmas)
        error = np.array(compute_pose_error(observation.map_from_base, other.map_from_base))
        agrees = bool((error <= tolerance + noise + motion).all())
        if agrees and (motion > MAX_MOTION_RATIO * tolerance + noise).any():
            return None
        if not agrees:
            self.error = error
        if not any(other is voter for voter in self._last_voters):  # each image votes once
            self.votes.add_vote(agrees)
            self._last_voters = observation, other
        return agrees
