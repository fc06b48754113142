"""Poses and measurements of a robot whose true pose is known, for the tests of Gate and InitialPosePolicy."""

import numpy as np
from scipy.spatial.transform import Rotation

from reloc_core.poses import make_pose
from reloc_node.fusion.errors import InsufficientEvidenceError
from reloc_node.fusion.measurements import PoseMeasurement

COVARIANCE = np.diag(np.repeat([0.02, 0.003], 3) ** 2)
UNKNOWN_HEADING_COVARIANCE = np.diag([0.25, 0.25, 0.01, 0.01, 0.01, np.radians(70)]) ** 2


def make_planar_pose(x, y=0.0, yaw=0.0):
    return make_pose(Rotation.from_euler("z", yaw).as_matrix(), [x, y, 0])


INITIAL_POSE, DISTANT_POSE = make_planar_pose(5, 2, 1), make_planar_pose(-8, 3, -2)


def make_measurement(time, map_from_odom=INITIAL_POSE, speed=1.0, covariance=COVARIANCE):
    odom_from_base = make_planar_pose(speed * time)
    return PoseMeasurement(time, map_from_odom @ odom_from_base, covariance, odom_from_base)


def make_timestamps(start, end, rate=10):
    return np.arange(round(start * rate), round(end * rate)) / rate


def call_or_default(function, *arguments, default=None):
    """Call `function`, and return `default` if it raises InsufficientEvidenceError."""
    try:
        return function(*arguments)
    except InsufficientEvidenceError:
        return default
