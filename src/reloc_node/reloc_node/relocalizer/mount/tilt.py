"""Checks a mount by the direction that it implies for the robot's z axis. One image is sufficient."""

import numpy as np

from reloc_core import Map
from reloc_core.poses import Array, compute_angle, estimate_up
from reloc_node.relocalizer.mount.observation import Fault, Mount, Observation

Z_AXIS = np.array([0.0, 0.0, 1.0])
MAX_TILT_DEGREES = 60.0  # the minimum tilt that a body frame causes, at any pitch
MIN_IMPROVEMENT_DEGREES = 30.0  # by which a known error must reduce a smaller tilt, to count as its cause
MAX_VERTICAL_DEGREES = 25.0  # between two axes that count as parallel
MAX_RIGID_DEGREES, MAX_HEIGHT_RATIO = 5.0, 0.1  # of a capture by a robot on a floor

ROTATE_90 = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])
ROTATE_180 = ROTATE_90 @ ROTATE_90
OPTICAL_FROM_BODY = np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]])
# Each is the true optical frame from the stated one. 0 stands for a body frame, and the others for a rotated image.
ERROR_ROTATIONS_BY_DEGREES = {0: OPTICAL_FROM_BODY, 90: ROTATE_90, 180: ROTATE_180, 270: ROTATE_90.T}


def find_map_up(map: Map) -> Array:
    """The z axis if the map is levelled, and otherwise the vertical estimated from the capture's camera poses."""
    if map.datum:
        return Z_AXIS
    poses = map.frame_poses
    up, z_in_cameras, extents = estimate_up(poses), poses[:, 2, :3], np.ptp(poses[:, :3, 3], axis=0)
    # A robot's camera may be mounted in any way, but it keeps its height and its angle to the vertical.
    is_rigid = np.linalg.norm(z_in_cameras.std(axis=0)) < np.radians(MAX_RIGID_DEGREES)
    is_robot = is_rigid and extents[2] < MAX_HEIGHT_RATIO * extents.max()
    return Z_AXIS if is_robot or is_vertical(up) else up


def is_vertical(direction: Array) -> bool:
    """Whether a unit vector is near z or -z."""
    return bool(abs(direction[2]) > np.cos(np.radians(MAX_VERTICAL_DEGREES)))


def find_tilt_fault(observation: Observation, up: Array) -> Fault | None:
    """None if the robot is upright, or tilted as in odometry. `up` is the vertical in the map."""
    mount, odom_from_base = observation.mount, observation.odom_from_base
    observed, camera_from_base = up @ observation.map_from_camera[:3, :3], mount.camera_from_base[:3, :3]
    base_verticals = [Z_AXIS] if odom_from_base is None else [Z_AXIS, odom_from_base[2, :3]]
    for base_vertical in base_verticals:
        expected = camera_from_base @ base_vertical
        tilt_degrees = compute_angle(observed, expected)
        residuals = {
            error_degrees: compute_angle(observed, error @ expected)
            for error_degrees, error in ERROR_ROTATIONS_BY_DEGREES.items()
        }
        causes = {
            error_degrees: residual
            for error_degrees, residual in residuals.items()
            if residual < tilt_degrees - MIN_IMPROVEMENT_DEGREES
        }
        if tilt_degrees <= MAX_TILT_DEGREES and not causes:
            return None
    return _describe_fault(mount, tilt_degrees, causes)


def _describe_fault(mount: Mount, tilt_degrees: float, causes: dict[int, float]) -> Fault:
    """`causes` has the tilt that remains after each error rotation that explains it."""
    symptom = f"The mount of {mount.frame!r} in TF tilts the robot by {tilt_degrees:.0f}°"
    # On a level camera, a body frame tilts the robot like a 90° image rotation. The frame's name breaks the tie.
    if 0 in causes:
        causes[0] += MIN_IMPROVEMENT_DEGREES if "optical" in mount.frame else -MIN_IMPROVEMENT_DEGREES
    degrees = min(causes, key=causes.__getitem__, default=None)
    if degrees:
        advice = "turn off the rotation in the driver, or correct the mount; if the map's z axis is not up, level it"
        return Fault("rotated_image", f"{symptom}, as an image that is rotated by {degrees}° does: {advice}.")
    if mount.optical_descendants:
        return Fault("not_optical_frame", f"{symptom}: stamp the images with {min(mount.optical_descendants)!r}.")
    if degrees is None:
        return Fault("wrong_mount", f"{symptom}: correct it, or level the map with `reloc align`.")
    advice = "add an optical frame (x right, y down, z forward) below it, and stamp the images with that"
    return Fault("not_optical_frame", f"{symptom}, as a body frame (x forward, z up) does: {advice}.")
