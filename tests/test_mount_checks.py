"""Camera mount validation, on synthetic poses."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from reloc_core import RelocError
from reloc_core.geometry.optical_frame import list_stereo_offsets, select_optical_frame
from reloc_core.poses import apply_pose_delta, compute_angle, invert_pose, make_look_at_pose, make_pose
from reloc_core.transforms import TransformBuffer
from reloc_node.relocalizer.mount.checker import MountChecker
from reloc_node.relocalizer.mount.observation import Mount, Observation
from reloc_node.relocalizer.mount.tilt import Z_AXIS, find_map_up, find_tilt_fault
from reloc_sim.robot import CYCLE_SECONDS, KIDNAP_TIME_SECONDS, Robot

BODY_FROM_OPTICAL = make_look_at_pose((0, 0, 0), (1, 0, 0), Z_AXIS)
SIGMAS = np.repeat([0.005, np.radians(0.1)], 3)
COVARIANCE = np.diag(SIGMAS**2)
LEVEL_MAP = SimpleNamespace(frame_poses=BODY_FROM_OPTICAL[None], datum=(0, 0, 0))


def make_rotation(axes, *degrees, position=(0, 0, 0)):
    return make_pose(Rotation.from_euler(axes, np.squeeze(degrees), degrees=True).as_matrix(), position)


def make_mount(yaw, pitch):
    return make_rotation("ZY", yaw, pitch, position=(0.3, 0.1, 1.0)) @ BODY_FROM_OPTICAL


def make_observation(map_from_camera, base_from_frame, stamp=0.0, odom_from_base=None, frame="optical", **fields):
    mount = Mount(frame, (0, 0, 0), invert_pose(base_from_frame), **fields)
    return Observation(stamp, map_from_camera, COVARIANCE, mount, odom_from_base, is_moving=lambda: stamp > 2)


@given(st.floats(-180, 180), st.floats(-90, 90), st.floats(-10, 10), st.floats(-10, 10))
def test_tilt_check_accepts_correct_mount_and_refuses_body_frame(yaw, pitch, robot_roll, robot_pitch):
    mount = make_mount(yaw, pitch)
    map_from_camera = make_rotation("xy", robot_roll, robot_pitch) @ mount
    assert find_tilt_fault(make_observation(map_from_camera, mount), Z_AXIS) is None
    assert find_tilt_fault(make_observation(map_from_camera, mount @ invert_pose(BODY_FROM_OPTICAL)), Z_AXIS)


@given(st.floats(-65, 65), st.sampled_from([90, 180, 270]))
def test_tilt_check_reports_rotated_image(pitch, degrees):
    mount = make_mount(0, pitch)
    assert (
        find_tilt_fault(make_observation(mount @ make_rotation("z", degrees), mount), Z_AXIS).reason == "rotated_image"
    )


def test_find_map_up_returns_z_only_when_capture_supports_it():
    def find_up(poses):
        return find_map_up(SimpleNamespace(frame_poses=np.array(poses), datum=None))

    trajectory = [make_rotation("z", yaw, position=(yaw / 20, 0, 0)) @ make_mount(0, 20) for yaw in range(0, 40, 5)]
    first_from_map = invert_pose(trajectory[0])  # SfM's frame: the first camera's, with z forward
    assert compute_angle(find_up([first_from_map @ pose for pose in trajectory]), first_from_map[:3, 2]) < 10
    for mount in (make_mount(0, -90), make_mount(0, 0) @ make_rotation("z", 90)):
        assert find_up([make_pose(np.eye(3), (x, 0, 0)) @ mount for x in range(10)]) is Z_AXIS


def simulate_cycle(true_mounts, declared_mounts, frames, has_odometry=True):
    """Each camera's fault reasons at 5 Hz, over the simulated robot's cycle with its drift, stop and kidnap."""
    robot, rng, checker = Robot(), np.random.default_rng(0), MountChecker(LEVEL_MAP, len(frames))
    reasons = [[] for _ in frames]
    for index, frame in enumerate(frames):
        checker.add_mount(str(index), Mount(frame, (0, 0, 0), np.eye(4)))
    for step, time in enumerate(np.arange(0.1, KIDNAP_TIME_SECONDS + 3, 0.2 / len(frames)) % CYCLE_SECONDS):
        state, index = robot.advance_to_time(time), step % len(frames)
        map_from_camera = apply_pose_delta(state.map_from_base @ true_mounts[index], rng.normal(0, SIGMAS))
        odometry = state.odom_from_base if has_odometry else None
        fault = checker.add_and_check_observation(
            str(index), make_observation(map_from_camera, declared_mounts[index], time, odometry, frames[index])
        )
        reasons[index].append(fault and fault.reason)
    return reasons


@pytest.mark.parametrize("has_odometry", [True, False])
def test_checker_accepts_correct_mounts_during_drift_and_kidnap(has_odometry):
    mounts = [make_mount(0, 10), make_mount(180, -90)]
    for reasons in simulate_cycle(mounts, mounts, ["front", "ceiling"], has_odometry):
        assert np.mean([reason is None for reason in reasons]) > 0.97
        assert reasons[0] is None and reasons[-1] is None


def test_checker_resolves_shared_frame_with_odometry():
    front_reasons, rear_reasons = simulate_cycle(
        [make_mount(0, 0), make_mount(180, 0)], 2 * [make_mount(0, 0)], ["front", "front"]
    )
    assert set(rear_reasons) == {"shared_frame", "wrong_mount"}
    assert set(front_reasons[:10]) == {"shared_frame"} and set(front_reasons[20:]) == {None}


def test_checker_refuses_stereo_pair_with_shared_frame_and_no_baseline():
    left_mount = make_mount(0, 0)
    for reasons in simulate_cycle(
        [left_mount, left_mount @ make_pose(np.eye(3), (0.12, 0, 0))], [left_mount, left_mount], ["left", "left"]
    ):
        assert set(reasons) == {"shared_frame"}


def test_checker_refuses_ceiling_camera_stamped_with_parent_of_optical_frame():
    rotation = make_rotation("z", 90)
    observation = make_observation(rotation, np.eye(4), optical_descendants={"camera_optical": rotation})
    assert MountChecker(LEVEL_MAP, 1).check_observation(observation).reason == "not_optical_frame"


@pytest.mark.parametrize(
    ("image_frame", "info_frame", "expected"),
    [("link", "a_optical", "a_optical"), ("a_optical", "b_optical", "a_optical"), ("link", "stale", "link")],
)
def test_select_optical_frame_chooses_between_unrelated_frames(image_frame, info_frame, expected):
    tf = TransformBuffer()
    for frame in ("link", "a_optical", "b_optical"):
        tf.add_transform("base_link", frame, np.eye(4))
    assert select_optical_frame(tf, image_frame, info_frame, "base_link") == expected


def test_stereo_offsets_list_convention_then_alternative_when_tf_is_empty():
    info = SimpleNamespace(r=np.eye(3).ravel(), p=np.array([500, 0, 320, -60, 0, 500, 240, 0, 0, 0, 1, 0.0]))
    assert [pose[0, 3] for pose in list_stereo_offsets(TransformBuffer(), "camera_optical", info)] == [0.12, 0]
    info.p[3] *= 1000
    with pytest.raises(RelocError, match="baseline of 120 m"):
        list_stereo_offsets(TransformBuffer(), "camera_optical", info)
