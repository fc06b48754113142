"""Gate and InitialPosePolicy, without ROS, on a robot whose true pose is known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from fusion_scene import (
    COVARIANCE,
    DISTANT_POSE,
    INITIAL_POSE,
    call_or_default,
    make_measurement,
    make_planar_pose,
    make_timestamps,
)
from reloc_core.errors import RelocError
from reloc_core.poses import apply_pose_delta, compute_pose_delta, compute_pose_error, invert_pose, make_pose
from reloc_core.transforms import TransformBuffer
from reloc_node.common.odometry import lookup_odometry
from reloc_node.fusion.covariances import compute_diagonal_bound, decouple_covariance, make_isotropic_covariance
from reloc_node.fusion.gate import Gate, GateDecision
from reloc_node.fusion.initial_pose_policy import InitialPosePolicy
from reloc_node.fusion.measurements import ALL_AXES, PLANAR_AXES, Consensus, PoseMeasurement

given_seed = given(st.integers(0, 2**32 - 1))
quick_settings = settings(max_examples=20, deadline=None, derandomize=True)


def make_random_covariance(rng):
    factor = rng.normal(size=(6, 12)) * np.repeat([0.01, 0.002], 3)[:, None]
    return factor @ factor.T


@quick_settings
@given_seed
def test_propagated_covariance_matches_propagated_error(seed):
    rng = np.random.default_rng(seed)
    poses = [make_pose(Rotation.random(random_state=rng).as_matrix(), rng.normal(size=3) * 3) for _ in range(3)]
    delta = rng.normal(size=6) * 1e-4
    nominal, perturbed = (
        PoseMeasurement(0, pose, np.zeros((6, 6)), poses[1]) for pose in (poses[0], apply_pose_delta(poses[0], delta))
    )
    propagated = nominal.propagate_to_stamp(1, poses[2])
    error = compute_pose_delta(perturbed.propagate_to_stamp(1, poses[2]).map_from_base, propagated.map_from_base)
    added_covariance = (
        PoseMeasurement(0, poses[0], np.outer(delta, delta), poses[1]).propagate_to_stamp(1, poses[2]).covariance
        - propagated.covariance
    )
    assert np.allclose(invert_pose(poses[0]) @ propagated.map_from_base, invert_pose(poses[1]) @ poses[2])
    assert np.allclose(added_covariance, np.outer(error, error), atol=1e-8)


@pytest.mark.parametrize("rate", [1, 5, 60])
def test_consensus_requires_three_measurements_and_half_a_second(rate):
    consensus = Consensus(PLANAR_AXES)
    for count, time in enumerate(make_timestamps(0, 3, rate)[:40], 1):
        consensus.add_measurement(make_measurement(time))
        assert (call_or_default(consensus.confirm_newest) is not None) == (count >= 3 and time >= 0.5)


def test_consensus_rejects_frozen_repeated_alternating_or_sparse_measurements():
    sequences = [
        [PoseMeasurement(time, INITIAL_POSE, COVARIANCE, make_planar_pose(time)) for time in make_timestamps(0, 3)],
        [make_measurement(0)] * 10 + [make_measurement(1)] * 10,
        [
            make_measurement(time, [INITIAL_POSE, DISTANT_POSE][index % 2])
            for index, time in enumerate(make_timestamps(0, 3))
        ],
        [make_measurement(time, speed=0) for time in (0, 20, 40, 60)],
    ]
    for sequence in sequences:
        consensus = Consensus(PLANAR_AXES)
        for measurement in sequence:
            consensus.add_measurement(measurement)
            assert call_or_default(consensus.confirm_newest) is None


def test_consensus_tolerates_outlier_and_clock_reset():
    consensus = Consensus(PLANAR_AXES)
    for time in [*make_timestamps(5, 6), *make_timestamps(0, 0.6)]:
        consensus.add_measurement(make_measurement(time, DISTANT_POSE if time >= 5 or time == 0.2 else INITIAL_POSE))
    assert np.allclose(call_or_default(consensus.confirm_newest).map_from_base, make_measurement(0.5).map_from_base)


def gate_or_withhold(gate, measurement, estimate):
    return call_or_default(gate.gate_measurement, measurement, estimate, default=GateDecision())


def make_policy():
    policy = InitialPosePolicy(PLANAR_AXES, lost_after=3.0)
    policy.request_seed()
    return policy


def run_gate(get_map_from_odom, end):
    """The decisions by time, with a filter whose map_from_odom changes only on a reset."""
    gate, estimated_map_from_odom, decisions = Gate(PLANAR_AXES), make_planar_pose(0), {}
    for time in make_timestamps(0, end):
        decisions[time] = gate_or_withhold(
            gate, make_measurement(time, get_map_from_odom(time)), make_measurement(time, estimated_map_from_odom)
        )
        if reset_pose := decisions[time].reset_pose:
            estimated_map_from_odom = reset_pose.map_from_base @ invert_pose(reset_pose.odom_from_base)
    return decisions


def test_gate_resets_at_first_consensus_and_after_kidnap():
    decisions = run_gate(lambda time: INITIAL_POSE if time < 3 else DISTANT_POSE, 5)
    assert [time for time, decision in decisions.items() if decision.reset_pose] == [0.5, 3.5]
    assert [time for time, decision in decisions.items() if decision.pose_to_fuse] == [
        *make_timestamps(0.6, 3),
        *make_timestamps(3.6, 5),
    ]


def test_gate_neither_fuses_outliers_nor_resets_to_them():
    outlier_times = {1.0, 1.5, 2.0, 2.1, 2.2, 2.3, 3.0}
    decisions = run_gate(lambda time: DISTANT_POSE if time in outlier_times else INITIAL_POSE, 4)
    assert [time for time, decision in decisions.items() if decision.reset_pose] == [0.5]
    assert not any(decisions[time].pose_to_fuse for time in outlier_times)


def test_gate_limits_single_measurement_step_when_filter_is_uncertain():
    gate = Gate(PLANAR_AXES)
    assert [gate_or_withhold(gate, make_measurement(time), None) for time in make_timestamps(0, 0.6)][-1].reset_pose
    uncertain = make_measurement(100, covariance=1e6 * COVARIANCE)
    assert (
        gate_or_withhold(gate, make_measurement(100, make_planar_pose(3) @ INITIAL_POSE), uncertain) == GateDecision()
    )
    assert gate_or_withhold(gate, make_measurement(100, make_planar_pose(0.5) @ INITIAL_POSE), uncertain).pose_to_fuse


def test_gate_resets_again_when_estimate_times_out():
    gate = Gate(PLANAR_AXES)
    estimates = {time: make_measurement(min(time, 0.65)) if time > 0.5 else None for time in make_timestamps(0, 3.3)}
    reset_times = [
        time
        for time, estimate in estimates.items()
        if gate_or_withhold(gate, make_measurement(time), estimate).reset_pose
    ]
    assert reset_times == [0.5, 3.2]


def compute_steady_state_covariance(axes, covariance, speed):
    """The covariance of a Kalman filter with no process noise, the worst case, after 20 s of gated measurements."""
    gate, block, estimate = Gate(axes), np.ix_(axes, axes), 100 * COVARIANCE + covariance
    for time in make_timestamps(0, 20, 5):
        measurement = gate_or_withhold(
            gate, *(make_measurement(time, INITIAL_POSE, speed, matrix) for matrix in (covariance, estimate))
        ).pose_to_fuse
        if measurement:
            estimate[block] = np.linalg.inv(
                np.linalg.inv(estimate[block]) + np.linalg.inv(measurement.covariance[block])
            )
    return estimate[block]


@pytest.mark.parametrize("axes", [PLANAR_AXES, ALL_AXES])
@settings(quick_settings, max_examples=4)
@given_seed
def test_filter_covariance_equals_one_measurement_when_stationary(axes, seed):
    covariance = make_random_covariance(np.random.default_rng(seed))
    assert np.allclose(
        compute_steady_state_covariance(axes, covariance, speed=0), covariance[np.ix_(axes, axes)], rtol=0.01, atol=1e-8
    )


def test_gate_counts_one_independent_measurement_per_two_meters():
    assert COVARIANCE[0, 0] / compute_steady_state_covariance(PLANAR_AXES, COVARIANCE, speed=1)[0, 0] == pytest.approx(
        10.5, abs=0.5
    )


@quick_settings
@given_seed
def test_decoupled_covariance_stays_positive_definite_in_2d_mode(seed):
    covariance = decouple_covariance(make_random_covariance(np.random.default_rng(seed)), PLANAR_AXES)
    covariance[[2, 3, 4], [2, 3, 4]] = 1e-6
    assert np.linalg.eigvalsh(covariance)[0] > 0


@quick_settings
@given_seed
def test_diagonal_bound_is_nonnegative_and_covers_the_covariance_and_the_floor(seed):
    rng = np.random.default_rng(seed)
    covariance, floor = make_random_covariance(rng) * 10 ** rng.uniform(-2, 3), make_isotropic_covariance(0.1, 5)
    bound = compute_diagonal_bound(covariance, floor)
    assert bound.min() == 0 and (bound >= floor).all()
    assert np.linalg.eigvalsh(bound - covariance)[0] > -1e-12
    assert (np.diag(bound) <= 6 * np.maximum(np.diag(covariance), np.diag(floor))).all()


@pytest.mark.parametrize(
    ("measurement", "expected_message"),
    [
        (make_measurement(0, covariance=np.zeros((6, 6))), "covariance"),
        (make_measurement(0, covariance=COVARIANCE + 1e-4 * np.eye(6, k=1)), "symmetric"),
        (make_measurement(0, covariance=np.diag([1, 1, -1, 1, 1, 1])), "covariance"),
        (make_measurement(0, covariance=1e308 * np.eye(6)), "covariance"),
        (make_measurement(0, make_planar_pose(np.nan)), "finite"),
        (make_measurement(0, make_planar_pose(1e308)), "within"),
        (PoseMeasurement(0, INITIAL_POSE, COVARIANCE, make_planar_pose(1e11)), "odometry"),
        (
            make_measurement(0, make_pose(Rotation.from_euler("x", 90, degrees=True).as_matrix(), [0, 0, 0])),
            "reloc align",
        ),
    ],
)
def test_validate_reports_cause_of_invalid_measurement(measurement, expected_message):
    with pytest.raises(RelocError, match=expected_message):
        measurement.validate(PLANAR_AXES)


def collect_seed_times(get_slam_transform, end, get_map_from_odom=lambda time: INITIAL_POSE, policy=None, start=0):
    policy = policy or make_policy()
    return [
        time
        for time in make_timestamps(start, end)
        if call_or_default(
            policy.select_seed, make_measurement(time, get_map_from_odom(time)), get_slam_transform(time)
        )
    ]


@pytest.mark.parametrize("slam_transform", [INITIAL_POSE, make_planar_pose(0.4) @ INITIAL_POSE])
def test_policy_seeds_once_unless_slam_is_lost(slam_transform):
    assert collect_seed_times(
        lambda time: slam_transform, 10, lambda time: DISTANT_POSE if 4 <= time < 6 else INITIAL_POSE
    ) == [0.5]


def test_policy_retries_same_pose_with_backoff_when_slam_publishes_no_transform():
    times = collect_seed_times(lambda time: None, 32, lambda time: DISTANT_POSE if 4 <= time < 6 else INITIAL_POSE)
    assert times == [0.5, 2.5, 6.5, 14.5, 30.5]


def test_policy_seeds_again_on_request():
    policy = make_policy()
    assert collect_seed_times(lambda time: INITIAL_POSE, 2, policy=policy) == [0.5]
    assert policy.force_seed().stamp == 1.9
    assert collect_seed_times(lambda time: INITIAL_POSE, 8, policy=policy, start=2) == []


def test_policy_reseeds_with_backoff_when_slam_is_lost():
    times = collect_seed_times(lambda time: INITIAL_POSE if time < 2 else DISTANT_POSE, 25)
    assert times == pytest.approx([0.5, 5, 11.1, 23.2], abs=0.21)


def test_policy_withholds_uncertain_pose_and_selects_most_certain_inlier():
    policy = make_policy()
    uncertain = [
        make_measurement(time, make_planar_pose(0.3) @ INITIAL_POSE, covariance=400 * COVARIANCE)
        for time in make_timestamps(0, 2)
    ]
    assert not any(call_or_default(policy.select_seed, measurement, None) for measurement in uncertain)
    assert (
        compute_pose_error(
            call_or_default(policy.select_seed, make_measurement(2), None).map_from_base,
            make_measurement(2).map_from_base,
        )[0]
        < 1e-9
    )


def test_lookup_odometry_extrapolates_only_up_to_limit():
    transforms = TransformBuffer()
    for time in make_timestamps(0, 1.1):
        transforms.add_transform("odom", "base_link", make_planar_pose(time, 0, time / 2), time)
    for time in (0.55, 1.2):
        assert np.allclose(lookup_odometry(transforms, "odom", "base_link", time), make_planar_pose(time, 0, time / 2))
    with pytest.raises(RelocError, match="use_sim_time"):
        lookup_odometry(transforms, "odom", "base_link", 1.3)
