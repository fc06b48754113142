"""The atrium's simulated robot follows its scenario."""

from itertools import pairwise

import numpy as np
import pytest

from reloc_core.geometry.view import View
from reloc_core.poses import compute_pose_error, invert_pose
from reloc_sim.atrium import DEFAULT_CAMERA, DEFAULT_SIZE_METERS, routes
from reloc_sim.robot import CYCLE_SECONDS, KIDNAP_TIME_SECONDS, OCCLUSION_INTERVAL_SECONDS, STOP_INTERVAL_SECONDS, Robot

STEP_SECONDS = 0.1
TIMES = (np.arange(1, 2 * CYCLE_SECONDS / STEP_SECONDS) + 0.5) * STEP_SECONDS


@pytest.fixture(scope="module")
def states():
    robot = Robot()
    return [robot.advance_to_time(time) for time in TIMES]


def test_robot_moves_at_one_meter_per_second_and_jumps_only_at_kidnap(states):
    step_lengths = np.array(
        [compute_pose_error(previous.map_from_base, current.map_from_base)[0] for previous, current in pairwise(states)]
    )
    jump_mask = step_lengths > 1.01 * STEP_SECONDS
    assert TIMES[1:][jump_mask] == pytest.approx(
        [KIDNAP_TIME_SECONDS, CYCLE_SECONDS + KIDNAP_TIME_SECONDS], abs=STEP_SECONDS
    )
    assert step_lengths[jump_mask].min() > 10
    assert np.median(step_lengths) == pytest.approx(STEP_SECONDS, rel=0.01)
    assert step_lengths[(STOP_INTERVAL_SECONDS[0] < TIMES[:-1]) & (TIMES[1:] < STOP_INTERVAL_SECONDS[1])].max() < 1e-9


def test_odometry_ignores_kidnap_and_drifts_over_one_meter(states):
    assert (
        max(
            compute_pose_error(previous.odom_from_base, current.odom_from_base)[0]
            for previous, current in pairwise(states)
        )
        < 1.1 * STEP_SECONDS
    )
    first, last = (
        states[round(KIDNAP_TIME_SECONDS / STEP_SECONDS) + 5],
        states[round((CYCLE_SECONDS + KIDNAP_TIME_SECONDS) / STEP_SECONDS) - 5],
    )
    dead_reckoned_pose = first.map_from_base @ invert_pose(first.odom_from_base) @ last.odom_from_base
    assert 1 < compute_pose_error(dead_reckoned_pose, last.map_from_base)[0] < 3


def test_robot_stays_on_obstacle_free_route(states):
    route = routes.compute_capture_route(np.array(DEFAULT_SIZE_METERS, float), 3000)[:, :2]
    assert max(np.linalg.norm(route - state.map_from_base[:2, 3], axis=1).min() for state in states) < 0.06


def test_capture_image_returns_varying_dark_noise_when_occluded():
    class GrayRenderer:
        def render(self, pose):
            return View(
                DEFAULT_CAMERA.scale_intrinsics(0.1),
                pose,
                np.full((48, 64, 3), 128, np.uint8),
                np.ones((48, 64), np.float32),
            )

    robot = Robot()
    before, first, last, after = (
        robot.capture_image(boundary_time + offset, GrayRenderer())
        for boundary_time in OCCLUSION_INTERVAL_SECONDS
        for offset in (-0.1, 0.1)
    )
    assert min(before.mean(), after.mean()) > 60 and max(first.max(), last.max()) < 40
    assert not np.array_equal(first, last)
