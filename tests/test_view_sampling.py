from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from reloc_core.errors import RelocError
from reloc_core.poses import Similarity, compute_pose_error, estimate_up
from reloc_sim.atrium import MIN_SIZE_METERS, SMALL_CAMERA, atrium_mesh, routes
from reloc_sim.renderers import open_renderer
from reloc_sim.sampling import SamplingConfig, sample_views
from reloc_sim.sampling.samplers import compute_pitch, make_upright_pose

CAMERA = SMALL_CAMERA.scale_intrinsics(0.25)
ATRIUM_SIZE_METERS = np.array(MIN_SIZE_METERS, float)
CAPTURE_POSES = routes.generate_capture_poses(ATRIUM_SIZE_METERS, 30, np.random.default_rng(0))


@pytest.fixture(scope="module")
def atrium():
    return atrium_mesh(0, MIN_SIZE_METERS)


def sample_poses(mesh, view_count, sampling=None, poses=CAPTURE_POSES, seed=0):
    """Sample `view_count` views, assert that the mesh covers over 30% of each, and return their poses."""
    with open_renderer("embedded", mesh, CAMERA) as renderer:
        views = list(sample_views(renderer, mesh, poses, CAMERA, view_count, np.random.default_rng(seed), sampling))
    assert len(views) == view_count
    assert all((view.depth > 0).mean() > 0.3 for view in views)
    return np.array([view.map_from_camera for view in views])


@pytest.mark.parametrize(
    "new_from_map", [Similarity(), Similarity(40, Rotation.from_rotvec([2, 1, 0]).as_matrix(), np.array([5e5, 5e6, 0]))]
)
def test_default_sampling_covers_free_space_in_any_frame_and_unit(atrium, new_from_map):
    poses = sample_poses(
        replace(atrium, vertices=new_from_map.transform_points(atrium.vertices)),
        300,
        poses=[*map(new_from_map.transform_pose, CAPTURE_POSES)],
    )
    poses = np.array([*map(new_from_map.compute_inverse().transform_pose, poses)])
    positions, pitches = poses[:, :3, 3], np.array([compute_pitch(pose, routes.UP) for pose in poses])
    positions_below_roof = positions[positions[:, 2] < ATRIUM_SIZE_METERS[2]]
    assert (np.abs(positions_below_roof[:, :2]) < ATRIUM_SIZE_METERS[:2] / 2 + 0.18).all() and (
        positions[:, 2] > 0
    ).all()
    assert np.mean((positions[:, 2] > 2.5) & (pitches < -45)) > 0.04
    is_near_capture = [
        any(np.less(compute_pose_error(pose, captured_pose), (0.5, 20)).all() for captured_pose in CAPTURE_POSES)
        for pose in poses[:80]
    ]
    assert np.mean(is_near_capture) > 0.1
    assert np.mean(np.abs(poses[:, 2, 0]) < np.sin(np.radians(20))) > 0.8


def test_sampling_is_determined_by_seed(atrium):
    assert np.array_equal(sample_poses(atrium, 5), sample_poses(atrium, 5))
    assert not np.array_equal(sample_poses(atrium, 5), sample_poses(atrium, 5, seed=1))


def test_grid_sampling_respects_spacing_and_reach(atrium):
    positions = sample_poses(atrium, 60, SamplingConfig("grid", spacing=0.25, reach=1.0))[:, :3, 3]
    assert np.allclose(positions * 4, np.round(positions * 4))
    assert 0.5 < np.linalg.norm(positions[:, None] - CAPTURE_POSES[:, :3, 3], axis=-1).min(axis=1).max() <= 1.0


def test_box_sampling_stays_inside_scene_when_box_crosses_wall(atrium):
    positions = sample_poses(atrium, 60, SamplingConfig("box", box=np.array([6, 1, 3, 2, -1, 2])))[:, :3, 3]
    assert ((positions >= (2, -1, 2)) & (positions <= (4.18, 1, 3))).all()


def test_trajectory_sampling_interpolates_between_poses(atrium):
    endpoint_poses = np.array([make_upright_pose(np.array([x, 0, 3.0]), routes.UP, 90, -40, 0) for x in (-2, 2)])
    poses = sample_poses(atrium, 40, SamplingConfig("trajectory", trajectory=endpoint_poses), poses=[])
    assert np.abs(poses[:, 1:3, 3] - (0, 3)).max() < 0.7
    assert np.histogram(poses[:, 0, 3], 4, (-2, 2))[0].min() > 0


@pytest.mark.parametrize(
    "poses", [CAPTURE_POSES[:0], CAPTURE_POSES[:1], CAPTURE_POSES[[0, 0]]], ids=["none", "one", "twice"]
)
def test_sampling_succeeds_with_fewer_than_two_distinct_captured_poses(atrium, poses):
    sample_poses(atrium, 20, poses=poses)


def test_sampling_raises_when_mesh_is_not_visible(atrium):
    with pytest.raises(RelocError, match="in a row"):
        sample_poses(atrium, 1, SamplingConfig("box", box=np.array([50, 50, -9, 60, 60, -5])))
    with pytest.raises(RelocError, match="frame and units"):
        sample_poses(atrium, 1, poses=[make_upright_pose(np.array([0, 0, -5.0]), routes.UP, 0, -40, 0)])


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.floats(-60, 30))
def test_estimate_up_handles_pitched_cameras_in_any_frame(seed, pitch):
    rng = np.random.default_rng(seed)
    up = Rotation.from_rotvec(rng.normal(size=3) * 2).apply([0, 0, 1])
    poses = np.array(
        [make_upright_pose(np.zeros(3), up, *rng.normal((heading, pitch, 0), 2)) for heading in range(0, 120, 3)]
    )
    assert estimate_up(poses) @ up > np.cos(np.radians(8))
    assert compute_pitch(make_upright_pose(np.zeros(3), up, 77, pitch, 9), up) == pytest.approx(pitch, abs=1e-6)


def test_estimate_up_handles_nadir_cameras():
    poses = np.array([make_upright_pose(np.zeros(3), routes.UP, heading, -90, 0) for heading in [0] * 10 + [180] * 9])
    assert estimate_up(poses) @ routes.UP > 0.99


def test_shift_origin_translates_box_and_trajectory():
    origin, pose = np.array([5e5, 5.4e6, 10]), np.eye(4)
    pose[:3, 3] = origin + 1
    assert np.allclose(
        SamplingConfig("box", box=[*origin, *(origin + 2)]).shift_origin(origin).box, [[0, 0, 0], [2, 2, 2]]
    )
    assert np.allclose(SamplingConfig("trajectory", trajectory=pose[None]).shift_origin(origin).trajectory[0, :3, 3], 1)
