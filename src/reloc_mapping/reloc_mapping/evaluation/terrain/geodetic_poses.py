"""Poses and covariances in east, north and up at the camera, whose axes differ from the map's by 0.009° a kilometer."""

from collections.abc import Sequence

import numpy as np

from reloc_core.geometry.geodesy import Datum, enu_to_geodetic, geodetic_to_enu
from reloc_core.poses import Array, Similarity, make_pose, orthonormalize_pose
from reloc_terrain.rendering.view import make_camera_pose


def compute_map_from_enu(geodetic: Sequence[float] | Array, datum: Datum) -> Array:
    """The pose of the east-north-up frame at a latitude, longitude and altitude."""
    origin, *axis_ends = geodetic_to_enu(enu_to_geodetic(np.eye(4, 3, -1), geodetic), datum)
    return orthonormalize_pose(make_pose((axis_ends - origin).T, origin))


def convert_geodetic_to_pose(values: Array, datum: Datum) -> Array:
    """The inverse of `describe_geodetic_pose`: from latitude, longitude, altitude, heading, pitch and roll."""
    return compute_map_from_enu(values[:3], datum) @ make_camera_pose(np.zeros(3), *values[3:])


def compute_enu_covariance(map_from_camera: Array, covariance: Array, datum: Datum) -> Array:
    map_from_enu = compute_map_from_enu(enu_to_geodetic(map_from_camera[:3, 3], datum), datum)
    return Similarity(rotation=map_from_enu[:3, :3].T).transform_covariance(covariance)


def compute_attitude_sigmas(enu_covariance: Array, heading: float, pitch: float) -> Array:
    """The sigmas of heading, pitch and roll. All angles are in degrees."""
    right_axis, _, forward_axis = make_camera_pose(np.zeros(3), heading, pitch)[:3, :3].T
    jacobian = np.linalg.pinv(np.column_stack([(0, 0, -1), right_axis, forward_axis]))
    return np.degrees(np.sqrt(np.diag(jacobian @ enu_covariance[3:, 3:] @ jacobian.T)))


def compute_horizontal_sigma(covariances: Array) -> Array:
    """The root mean square horizontal error of one covariance, or of each in a stack."""
    return np.sqrt(covariances[..., 0, 0] + covariances[..., 1, 1])
