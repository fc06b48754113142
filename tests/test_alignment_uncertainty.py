"""The covariance of a fit, checked against simulated errors, and the estimate of the vertical."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from reloc_core import RelocError
from reloc_core.map.alignment_uncertainty import AlignmentUncertainty
from reloc_core.poses import Similarity, apply_pose_delta, compute_pose_delta, make_look_at_pose
from reloc_mapping.alignment.correspondences import align_to_poses, align_to_positions
from reloc_mapping.alignment.planes import find_plane_normals
from reloc_mapping.evaluation.metrics import compute_ellipsoid_ratios
from reloc_mapping.fitting.vertical import estimate_vertical

QUERY_POSE = make_look_at_pose((4, -3, 1), (0, 0, 0), (0, 0, 1))


def make_poses(headings_degrees, roll_degrees=0.0, pitch_degrees=-25.0, roll_noise_degrees=0.0):
    rolls = np.random.default_rng(0).normal(roll_degrees, roll_noise_degrees, len(headings_degrees))
    angles = np.c_[headings_degrees, np.full(len(rolls), pitch_degrees - 90), rolls]
    poses = np.tile(np.eye(4), (len(angles), 1, 1))
    poses[:, :3, :3] = Rotation.from_euler("ZXZ", angles, degrees=True).as_matrix()
    return poses


def make_plane(normal, point_count, normal_bias=0.0):
    """Points on a plane through the origin, and their noisy normals."""
    rng, normal = np.random.default_rng(point_count), np.array(normal) / np.linalg.norm(normal)
    points = rng.uniform(-1, 1, (point_count, 3))
    normals = normal + normal_bias + rng.normal(0, 0.04, (point_count, 3))
    return points - np.outer(points @ normal, normal), normals / np.linalg.norm(normals, axis=1, keepdims=True)


def compute_tilt_degrees(poses, *planes):
    points, normals = (np.concatenate(arrays) for arrays in zip(*planes))
    return np.degrees(np.arccos(estimate_vertical(poses, find_plane_normals(points, normals, depth=2.0)).up[2]))


def compute_coverage(alignments):
    """The fraction inside the 95% ellipsoid, and the position's RMS sigma / RMS error. The true fit is the identity."""
    poses = [alignment.new_from_map.transform_pose(QUERY_POSE) for alignment in alignments]
    errors = np.array([compute_pose_delta(pose, QUERY_POSE) for pose in poses])
    covariances = np.array(
        [alignment.uncertainty.compute_pose_covariance(pose[:3, 3]) for alignment, pose in zip(alignments, poses)]
    )
    sigma_ratio = np.sqrt(np.einsum("nii->", covariances[:, :3, :3]) / np.sum(errors[:, :3] ** 2))
    return (compute_ellipsoid_ratios(errors, covariances) < 1).mean(axis=1).min(), sigma_ratio


@given(st.integers(0, 1000))
def test_pose_covariance_matches_finite_difference_in_any_frame(seed):
    rng = np.random.default_rng(seed)
    delta, center = rng.normal(0, 1e-6, 7), rng.normal(0, 5, 3)
    perturbation = Similarity(np.exp(delta[6]), Rotation.from_rotvec(delta[3:6]).as_matrix(), center + delta[:3])
    perturbed = (perturbation @ Similarity(translation=-center)).transform_pose(QUERY_POSE)
    new_from_old = Similarity(rng.uniform(0.1, 10), Rotation.random(rng=rng).as_matrix(), rng.normal(0, 100, 3))
    error = compute_pose_delta(new_from_old.transform_pose(perturbed), new_from_old.transform_pose(QUERY_POSE))
    uncertainty = AlignmentUncertainty(center, np.outer(delta, delta), "").change_frame(new_from_old)
    actual = uncertainty.compute_pose_covariance(new_from_old.transform_points(QUERY_POSE[:3, 3]))
    np.testing.assert_allclose(actual, np.outer(error, error), rtol=0, atol=1e-3 * error @ error)


@pytest.mark.parametrize(("point_count", "max_sigma_ratio"), [(3, 6), (6, 2.5), (20, 2)])
def test_position_fit_covariance_covers_error(point_count, max_sigma_ratio):
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, point_count, endpoint=False)
    points = np.c_[3 * np.cos(angles), np.sin(angles), np.zeros(point_count)]
    alignments = [align_to_positions(["a"] * point_count, points, rng.normal(points, 0.01)) for _ in range(100)]
    coverage, sigma_ratio = compute_coverage(alignments)
    assert coverage >= 0.92 and sigma_ratio < max_sigma_ratio


def test_trajectory_fit_covariance_covers_drift_and_mount_error():
    rng, alignments = np.random.default_rng(0), []
    poses = np.array(
        [
            make_look_at_pose((3 * np.cos(angle), 3 * np.sin(angle), 1), (0, 0, 0), (0, 0, 1))
            for angle in np.linspace(0, 3, 30)
        ]
    )
    for _ in range(20):
        deltas = np.c_[rng.normal(0, 0.004, (30, 3)).cumsum(axis=0), np.tile(rng.normal(0, 0.003, 3), (30, 1))]
        deltas[:, :3] -= deltas[:, :3].mean(0)  # no fit can observe a translation of the whole reference
        alignments.append(
            align_to_poses(["a"] * 30, poses, np.array([apply_pose_delta(*pair) for pair in zip(poses, deltas)]))
        )
    coverage, sigma_ratio = compute_coverage(alignments)
    assert coverage >= 0.85 and sigma_ratio < 3


def test_estimate_vertical_uses_planes_when_cameras_share_roll():
    poses = make_poses(np.linspace(-25, 25, 40), roll_degrees=5, roll_noise_degrees=3.5)
    with pytest.raises(RelocError, match="too few directions"):
        estimate_vertical(poses)
    table, wall, chair = make_plane((0, 0, 1), 900, 0.03), make_plane((0, 1, 0), 300), make_plane((2, 1, 1), 80)
    assert compute_tilt_degrees(poses, table, wall, chair) < 0.7


def test_estimate_vertical_ignores_sloping_ground():
    poses = make_poses(np.linspace(0, 360, 40), roll_noise_degrees=1)
    assert compute_tilt_degrees(poses, make_plane((0.17, 0, 1), 1000)) < 0.5


def test_estimate_vertical_raises_when_wall_and_floor_are_ambiguous():
    with pytest.raises(RelocError, match="too few directions"):
        compute_tilt_degrees(
            make_poses(np.zeros(20), pitch_degrees=-80), make_plane((0, 0, 1), 900), make_plane((0, 1, 0), 300)
        )
