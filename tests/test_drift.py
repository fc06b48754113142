import numpy as np
import pytest

from drift_scene import compute_position_errors, make_capture, make_loop, simulate_localization, simulate_odometry
from reloc_mapping.capture.checks.drift import refine_poses


@pytest.fixture(scope="module")
def loop():
    return make_loop(np.random.default_rng(0))


@pytest.mark.parametrize("convergence_frames", [5, -20])
def test_refine_poses_keeps_map_frame_despite_initial_error(loop, convergence_frames):
    poses, features, matches = loop
    capture = make_capture(simulate_localization(np.random.default_rng(1), poses, convergence_frames))
    recorded_errors = compute_position_errors(capture, poses)
    errors = compute_position_errors(refine_poses(capture, features, matches, is_odometry=False), poses)
    assert recorded_errors[0] > 0.2
    assert np.median(errors) < np.median(recorded_errors) < 0.02
    assert errors.max() < 0.05


def test_refine_poses_keeps_first_pose_of_odometry(loop):
    poses, features, matches = loop
    capture = make_capture(simulate_odometry(np.random.default_rng(1), poses))
    errors = compute_position_errors(refine_poses(capture, features, matches, is_odometry=True), poses)
    assert errors[0] < 0.002
    assert np.median(errors) < np.median(compute_position_errors(capture, poses)) / 2
