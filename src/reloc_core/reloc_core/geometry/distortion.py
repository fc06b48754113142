"""Lens distortion of points on the normalized image plane (z = 1), with coefficients in OpenCV's order."""

import cv2
import numpy as np

from reloc_core.poses import Array

# plumb_bob and rational_polynomial: k1 k2 p1 p2 k3, k4 k5 k6, thin prism s1 s2 s3 s4, sensor tilt τx τy.
MAX_COEFFICIENT_COUNTS = {"plumb_bob": 14, "rational_polynomial": 14, "equidistant": 4}


def pad_coefficients(coefficients: tuple[float, ...]) -> Array:
    return np.array([*coefficients, *[0.0] * 14][:14])


def distort_points(model: str, coefficients: Array, points: Array) -> Array:
    # In NumPy, because OpenCV's projection also fills a large Jacobian that nothing here needs.
    x, y = points[..., :1], points[..., 1:]
    r2 = np.minimum(x * x + y * y, 1e6)
    if model == "equidistant":
        radius = np.maximum(np.sqrt(r2), 1e-12)
        angle = np.arctan(radius)
        return points * angle * np.polyval([*coefficients[3::-1], 1], angle**2) / radius
    if not coefficients.any():
        return points
    k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, tilt_x, tilt_y = coefficients.tolist()
    radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
    points = points * (radial + 2 * (p1 * y + p2 * x)) + r2 * (p2 + s1, p1 + s3)
    if s2 or s4:
        points = points + r2 * r2 * (s2, s4)
    return _project_to_tilted_sensor(points, tilt_x, tilt_y) if tilt_x or tilt_y else points


def undistort_points(model: str, coefficients: Array, points: Array) -> Array:
    flat_points, criteria = points.reshape(-1, 1, 2), (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-9)
    if model == "equidistant":
        flat_points = cv2.fisheye.undistortPoints(flat_points, np.eye(3), coefficients[:4], criteria=criteria)
    else:
        flat_points = cv2.undistortPoints(
            flat_points, np.eye(3), coefficients, R=np.eye(3), P=np.eye(3), criteria=criteria
        )
    return flat_points.reshape(points.shape)


def orient_coefficients(model: str, coefficients: tuple[float, ...], axes: Array) -> tuple[float, ...]:
    """The coefficients after the plane is multiplied by `axes`, a signed permutation. The sensor must have no tilt."""
    if model == "equidistant" or not any(coefficients[2:]):
        return coefficients
    padded = pad_coefficients(coefficients)
    for vector_indices in ([3, 2], [8, 10], [9, 11]):
        padded[vector_indices] = axes @ padded[vector_indices]
    return tuple(padded[: 12 if len(coefficients) > 8 else max(4, len(coefficients))].tolist())


def _project_to_tilted_sensor(points: Array, tilt_x: float, tilt_y: float) -> Array:
    rotation = cv2.Rodrigues(np.array([0, -tilt_y, 0.0]))[0] @ cv2.Rodrigues(np.array([-tilt_x, 0, 0.0]))[0]
    rotated = points @ rotation[:, :2].T + rotation[:, 2]
    return rotated[..., :2] * rotation[2, 2] / rotated[..., 2:] - rotation[:2, 2]
