"""A correction of a camera's calibration: a displacement of distorted points on the normalized image plane."""

from typing import NamedTuple

import numpy as np

from reloc_core.poses import Array

MAX_COORDINATE = 2.0  # the displacement is constant beyond it, so that no distant point folds into the image
MAX_INVERSE_ITERATIONS, CONVERGED_STEP = 6, 1e-4  # the remaining error is a fraction of the last step


class Correction(NamedTuple):
    """Each parameter is 0 for a correct calibration. The displacement is linear in them."""

    focal: float = 0.0  # relative change of fx and fy
    aspect: float = 0.0  # further relative change of fy
    center_x: float = 0.0  # shift of the principal point, in focal lengths
    center_y: float = 0.0
    k1: float = 0.0  # radial distortion
    k2: float = 0.0
    p1: float = 0.0  # tangential distortion
    p2: float = 0.0
    # The rolling shutter of one image: the shear from translation, and the rotation per unit of y, in radians.
    shear: float = 0.0
    pitch: float = 0.0
    yaw: float = 0.0
    roll: float = 0.0


PARAMETER_COUNT = len(Correction._fields)
LENS_PARAMETERS, SHUTTER_PARAMETERS = slice(0, 8), slice(8, None)


def compute_displacement(parameters: Correction | Array, points: Array) -> Array:
    focal, aspect, center_x, center_y, k1, k2, p1, p2, shear, pitch, yaw, roll = parameters
    x, y = (points[..., axis].clip(-MAX_COORDINATE, MAX_COORDINATE) for axis in range(2))
    r2 = x * x + y * y
    scale = focal + r2 * (k1 + k2 * r2) + 2 * (p1 * y + p2 * x) + y * (yaw * x - pitch * y)
    shift_x = x * scale + center_x + p2 * r2 + y * (shear + yaw - roll * y)
    shift_y = y * (scale + aspect - pitch + roll * x) + center_y + p1 * r2
    return np.stack([shift_x, shift_y], axis=-1)


def compute_correction_jacobian(points: Array) -> Array:
    """Of the displacement of n points with respect to the parameters: n × 2 × PARAMETER_COUNT."""
    return compute_displacement(np.eye(PARAMETER_COUNT)[..., None], points).transpose(1, 2, 0)


def apply_correction(correction: Correction, points: Array) -> Array:
    if not any(correction[1:]):  # a zoom
        return points * (1 + correction.focal)
    return points + compute_displacement(correction, points)


def invert_correction(correction: Correction, corrected_points: Array) -> Array:
    points = corrected_points / (1 + correction.focal)
    for _ in range(MAX_INVERSE_ITERATIONS):
        points = points + (step := (corrected_points - apply_correction(correction, points)) / (1 + correction.focal))
        if np.abs(step).max() < CONVERGED_STEP:
            break
    return points
