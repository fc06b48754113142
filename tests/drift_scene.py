"""A camera that drives a loop past random points, with exact matches and the poses that a robot would record."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from capture_files import BASE_FROM_CAMERA
from reloc_core.geometry.camera import Camera
from reloc_core.imaging.features import SiftFeatures
from reloc_core.poses import apply_pose_delta, invert_pose, make_pose, transform_points
from reloc_mapping.capture import Capture
from reloc_mapping.capture.frame import Frame

CAMERA = Camera(640, 480, 400, 400, 319.5, 239.5)
PLANAR_MASK = np.array([1, 1, 0, 0, 0, 1])


def make_loop(rng, frame_count=100, length_meters=50.0, point_count=1500):
    """The true map_from_base poses, each frame's features with 0.3 px of noise, and their matches."""
    radius, angles = length_meters / 2 / np.pi, np.linspace(0, 2 * np.pi, frame_count, endpoint=False)
    rotations = Rotation.from_euler("z", angles[:, None] + np.pi / 2).as_matrix()
    positions = radius * np.c_[np.cos(angles), np.sin(angles), 0 * angles]
    poses = np.array([make_pose(*pair) for pair in zip(rotations, positions)])
    point_angles = rng.uniform(0, 2 * np.pi, point_count)
    radii = radius + rng.choice([-1, 1], point_count) * rng.uniform(1.5, 3, point_count)
    points = np.c_[radii * np.cos(point_angles), radii * np.sin(point_angles), rng.uniform(0, 2.5, point_count)]
    features, point_ids = [], []
    for pose in poses:
        local_points = transform_points(invert_pose(pose @ BASE_FROM_CAMERA), points)
        pixels, is_visible = CAMERA.project_with_visibility(local_points)
        point_ids.append(ids := np.flatnonzero(is_visible & (local_points[:, 2] < 6)))
        features.append(SiftFeatures(pixels[ids] + rng.normal(0, 0.3, (len(ids), 2)), np.zeros(0), 1.0))
    matches = []
    for i in range(frame_count):
        for j in range(i + 1, frame_count):
            if min(j - i, frame_count + i - j) in (1, 2, 3, 5):
                pairs = np.stack(np.intersect1d(point_ids[i], point_ids[j], return_indices=True)[1:], axis=1)
                matches += [(i, j, pairs)] if len(pairs) >= 20 else []
    return poses, features, matches


def simulate_localization(rng, poses, convergence_frames):
    """Add noise of 1 cm and 0.2°, and an initial error of 22 cm and 2°.

    The error decays with time constant `convergence_frames`, or drops to 0 at frame -`convergence_frames` if negative.
    """
    indices = np.arange(len(poses))
    weights = np.exp(-indices / convergence_frames) if convergence_frames > 0 else indices < -convergence_frames
    errors = np.outer(weights, [0.2, 0.1, 0, 0, 0, np.radians(2)])
    errors += rng.normal(size=errors.shape) * PLANAR_MASK * np.repeat([0.01, np.radians(0.2)], 3)
    return np.array([apply_pose_delta(pose, error) for pose, error in zip(poses, errors)])


def simulate_odometry(rng, poses):
    """Exact at the first pose, then with noise and a heading bias of 0.05° per step."""
    recorded_poses = [poses[0]]
    for step in np.linalg.solve(poses[:-1], poses[1:]):
        error = rng.normal(size=6) * PLANAR_MASK * np.repeat([0.005, np.radians(0.2)], 3)
        error[5] += np.radians(0.05)
        recorded_poses.append(recorded_poses[-1] @ apply_pose_delta(step, error))
    return np.array(recorded_poses)


def make_capture(poses):
    frames = [Frame(str(index), CAMERA, pose @ BASE_FROM_CAMERA, Path()) for index, pose in enumerate(poses)]
    return Capture(Path("loop"), frames, metric=True)


def compute_position_errors(capture, poses):
    positions = np.array([frame.map_from_camera[:3, 3] for frame in capture.frames])
    return np.linalg.norm(positions - (poses @ BASE_FROM_CAMERA)[:, :3, 3], axis=1)
