"""Checks a mount by comparing a camera's located motion with odometry's."""

from collections import deque

import cv2
import numpy as np

from reloc_core.poses import Array, compute_angle, invert_pose
from reloc_node.relocalizer.mount.observation import Observation

TRANSLATION, ROTATION = 0, 1
MIN_MOTION = 0.1, 10.0  # metres and degrees between the two images of a vote
MIN_MOTION_SIGMAS = 4.0
MAX_LENGTH_RATIO = 1.3
MAX_DIRECTION_DEGREES = 30.0
MAX_DEGREES_PER_METER = 200.0  # at higher curvature, an error in the center of rotation changes the camera's direction


class Votes:
    """A majority vote of the last 3 comparisons, so that an outlier expires and a corrected mount is detected."""

    def __init__(self) -> None:
        self._agreements: deque[bool] = deque(maxlen=3)

    def add_vote(self, agrees: bool) -> None:
        self._agreements.append(agrees)

    @property
    def is_passing(self) -> bool:
        return 2 * sum(self._agreements) > len(self._agreements)

    @property
    def is_failing(self) -> bool:
        return bool(self._agreements) and not self.is_passing


class MotionVotes(Votes):
    """Votes on one `component` of the motion, TRANSLATION or ROTATION.

    A mount that is rotated wrongly changes the direction of a motion, and keeps its length. Slip, a kidnap and a wrong
    pose change the length, and so give no vote.
    """

    def __init__(self, component: int) -> None:
        super().__init__()
        self._component = component
        self._reference: Observation | None = None
        self.error_degrees = 0.0  # of the last vote against
        self.has_lateral_agreement = False  # in a direction that rotating the image by 180° would have changed

    def add_observation(self, observation: Observation) -> None:
        """`observation` has odometry."""
        reference = self._reference = self._reference or observation
        located, expected = _compute_motions(reference, observation)
        sigma = np.hypot(reference.sigmas[self._component], observation.sigmas[self._component])
        lengths = np.linalg.norm([located, expected], axis=2)
        min_length, max_length = sorted(lengths[:, self._component])
        if max_length < max(MIN_MOTION[self._component], MIN_MOTION_SIGMAS * sigma):
            return
        self._reference = observation
        is_high_curvature = (
            self._component == TRANSLATION and lengths[:, ROTATION].max() > MAX_DEGREES_PER_METER * max_length
        )
        if max_length > MAX_LENGTH_RATIO * min_length or is_high_curvature:
            return
        error_degrees = compute_angle(located[self._component], expected[self._component])
        self.add_vote(agrees := error_degrees <= MAX_DIRECTION_DEGREES)
        if agrees:
            self.has_lateral_agreement |= bool(np.linalg.norm(expected[self._component, :2]) > min_length / 2)
        else:
            self.error_degrees = error_degrees


def _compute_motions(start: Observation, end: Observation) -> tuple[Array, Array]:
    """As located and by odometry: rows of translation and rotation (degrees), in the camera's frame at `start`."""
    assert start.odom_from_base is not None and end.odom_from_base is not None
    base_motion = invert_pose(start.odom_from_base) @ end.odom_from_base
    located = invert_pose(start.map_from_camera) @ end.map_from_camera
    expected = start.mount.camera_from_base @ base_motion @ invert_pose(end.mount.camera_from_base)
    return _split_motion(located), _split_motion(expected)


def _split_motion(motion: Array) -> Array:
    return np.array([motion[:3, 3], np.degrees(cv2.Rodrigues(motion[:3, :3])[0].ravel())])
