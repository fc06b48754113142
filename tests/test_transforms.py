import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from reloc_core.poses import apply_pose_delta, compute_pose_delta, invert_pose, make_pose
from reloc_core.transforms import (
    FutureExtrapolationError,
    TransformBuffer,
    TransformError,
    transform_pose_with_covariance,
)

START_STAMP_SECONDS = 1.8e9


def make_random_pose(rng):
    return make_pose(Rotation.from_quat(rng.normal(size=4)).as_matrix(), rng.normal(size=3))


def compute_trajectory_pose(seconds):
    return make_pose(Rotation.from_euler("z", 0.9 * seconds).as_matrix(), [seconds, 0, 0])


@given(st.integers(0, 999))
def test_lookup_connects_any_two_frames_of_tree(seed):
    rng, buffer, root_from_frames = np.random.default_rng(seed), TransformBuffer(), [np.eye(4)]
    for child in range(1, 8):
        parent, pose = rng.integers(child), make_random_pose(rng)
        buffer.add_transform(f"/f{parent}", f"f{child}", pose)
        root_from_frames.append(root_from_frames[parent] @ pose)
    target, source = rng.integers(8, size=2)
    np.testing.assert_allclose(
        buffer.lookup_transform(f"f{target}", f"f{source}", 5.0),
        invert_pose(root_from_frames[target]) @ root_from_frames[source],
        atol=1e-9,
    )


@given(st.floats(0, 30), st.permutations(range(31)))
def test_lookup_interpolates_regardless_of_insertion_order(seconds, order):
    buffer = TransformBuffer(history_seconds=math.inf)
    for second in order:
        buffer.add_transform("odom", "base", compute_trajectory_pose(second), START_STAMP_SECONDS + second)
    np.testing.assert_allclose(
        buffer.lookup_transform("odom", "base", START_STAMP_SECONDS + seconds),
        compute_trajectory_pose(seconds),
        atol=1e-5,
    )


def test_lookup_raises_when_stamp_is_in_future_or_expired():
    buffer = TransformBuffer(history_seconds=5)
    for second in range(21):
        buffer.add_transform("odom", "base", compute_trajectory_pose(second), second)
    assert buffer.get_latest_common_stamp("odom", "base") == 20
    np.testing.assert_allclose(buffer.lookup_transform("odom", "base"), compute_trajectory_pose(20), atol=1e-9)
    with pytest.raises(FutureExtrapolationError):
        buffer.lookup_transform("odom", "base", 20.01)
    with pytest.raises(TransformError, match="known from 15"):
        buffer.lookup_transform("odom", "base", 14.9)


def test_lookup_of_static_transform_ignores_odometry_stamps():
    buffer = TransformBuffer()
    buffer.add_transform("odom", "base", compute_trajectory_pose(1), 1)
    buffer.add_transform("base", "camera", compute_trajectory_pose(2))
    np.testing.assert_allclose(buffer.lookup_transform("base", "camera", 99), compute_trajectory_pose(2), atol=1e-9)


def test_buffer_resets_history_when_time_jumps_backward():
    buffer = TransformBuffer()
    for stamp, seconds in [(100, 0), (101, 1), (105, 5), (100, 7), (101, 8)]:
        buffer.add_transform("odom", "base", compute_trajectory_pose(seconds), stamp)
    np.testing.assert_allclose(buffer.lookup_transform("odom", "base", 100.5), compute_trajectory_pose(7.5), atol=1e-9)
    assert buffer.get_latest_common_stamp("odom", "base") == 101


def test_lookup_raises_on_time_gap_cycle_or_unconnected_frame():
    buffer = TransformBuffer(max_gap_seconds=1)
    buffer.add_transform("a", "b", np.eye(4), 0)
    buffer.add_transform("a", "b", np.eye(4), 3)
    with pytest.raises(TransformError, match="gap"):
        buffer.lookup_transform("a", "b", 1)
    with pytest.raises(TransformError, match="does not link"):
        buffer.lookup_transform("a", "c")
    buffer.add_transform("b", "a", np.eye(4))
    with pytest.raises(TransformError, match="loop"):
        buffer.lookup_transform("a", "b")


@given(st.integers(0, 999))
def test_transform_pose_with_covariance_propagates_error_through_lever_arm(seed):
    rng = np.random.default_rng(seed)
    map_from_camera, camera_from_base, error = make_random_pose(rng), make_random_pose(rng), rng.normal(size=6) * 1e-6
    map_from_base, covariance = transform_pose_with_covariance(
        map_from_camera, np.outer(error, error), camera_from_base
    )
    base_error = compute_pose_delta(apply_pose_delta(map_from_camera, error) @ camera_from_base, map_from_base)
    np.testing.assert_allclose(covariance, np.outer(base_error, base_error), atol=1e-15)


@given(st.permutations(range(9)))
def test_lookup_uses_parent_at_stamp(order):
    buffer = TransformBuffer(history_seconds=math.inf)
    buffer.add_transform("map", "table", compute_trajectory_pose(1))
    buffer.add_transform("map", "gripper", compute_trajectory_pose(2))
    for second in order:
        buffer.add_transform(
            "gripper" if 3 <= second < 6 else "table", "camera", compute_trajectory_pose(second), second
        )
    for stamp, parent_pose in [
        (0.5, compute_trajectory_pose(1)),
        (4.5, compute_trajectory_pose(2)),
        (7.5, compute_trajectory_pose(1)),
    ]:
        np.testing.assert_allclose(
            buffer.lookup_transform("map", "camera", stamp), parent_pose @ compute_trajectory_pose(stamp), atol=1e-9
        )
    assert buffer.parents["camera"] == "table"


def test_buffer_expires_links_to_former_parents():
    buffer = TransformBuffer(history_seconds=5)
    for second in range(12):
        buffer.add_transform("old" if second < 3 else "new", "camera", compute_trajectory_pose(second), second)
        if second == 6:
            np.testing.assert_allclose(
                buffer.lookup_transform("old", "camera", 1.5), compute_trajectory_pose(1.5), atol=1e-9
            )
    with pytest.raises(TransformError, match="does not link"):
        buffer.lookup_transform("old", "camera", 1.5)
