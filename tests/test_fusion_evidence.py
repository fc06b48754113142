"""When a filter's or SLAM's estimate is overridden, without ROS. Most tests run on both Gate and InitialPosePolicy."""

from dataclasses import replace

import numpy as np
import pytest

from fusion_scene import (
    COVARIANCE,
    DISTANT_POSE,
    INITIAL_POSE,
    UNKNOWN_HEADING_COVARIANCE,
    make_planar_pose,
    make_timestamps,
)
from reloc_node.fusion.errors import FusionError, InsufficientEvidenceError
from reloc_node.fusion.gate import Gate
from reloc_node.fusion.initial_pose_policy import InitialPosePolicy, is_localized
from reloc_node.fusion.measurements import PLANAR_AXES, PoseMeasurement

ORIGIN = np.eye(4)
PROCESS_NOISE = np.diag(np.repeat([0.002, 0.0001], 3))  # per second, as in params/ekf.yaml
REVERSED_HEADING_POSE = INITIAL_POSE @ make_planar_pose(0.3, 0, np.pi)


class MockEstimator:
    """Sets its estimate to each pose that it receives."""

    def __init__(self):
        self.estimate, self.withhold_reason = None, None
        self.respawn_node()

    def run_sequence(self, times, get_pose, get_odometry=lambda time: ORIGIN, covariance=COVARIANCE):
        """Process one measurement at each of `times`, and return the times at which the estimate was overridden."""
        override_times = []
        for time in times:
            try:
                override = self.process_measurement(
                    PoseMeasurement(time, get_pose(time), covariance, get_odometry(time))
                )
            except InsufficientEvidenceError as error:
                override, self.withhold_reason = None, error.name
            if override:
                self.estimate = override
                override_times.append(time)
        return override_times

    def matches_transform(self, map_from_odom):
        return np.allclose(self.estimate.map_from_odom, map_from_odom)


class MockFilter(MockEstimator):
    def respawn_node(self):
        self.gate = Gate(PLANAR_AXES)

    def process_measurement(self, measurement):
        if estimate := self.estimate:
            covariance = estimate.covariance + PROCESS_NOISE * (measurement.stamp - estimate.stamp)
            estimate = replace(
                measurement, map_from_base=estimate.map_from_odom @ measurement.odom_from_base, covariance=covariance
            )
        decision = self.gate.gate_measurement(measurement, estimate)
        if decision.pose_to_fuse and np.array_equal(measurement.covariance, COVARIANCE):
            self.estimate = measurement
        return decision.reset_pose


class MockSlam(MockEstimator):
    def respawn_node(self):
        self.policy = InitialPosePolicy(PLANAR_AXES)
        if self.estimate is None:
            self.policy.request_seed()

    def process_measurement(self, measurement):
        return self.policy.select_seed(measurement, self.estimate and self.estimate.map_from_odom)


@pytest.fixture(params=[MockFilter, MockSlam])
def uninitialized_consumer(request):
    return request.param()


@pytest.fixture
def consumer(uninitialized_consumer):
    """A consumer that was initialized to INITIAL_POSE while stationary."""
    assert uninitialized_consumer.run_sequence(make_timestamps(0, 1), lambda time: INITIAL_POSE) == [0.5]
    return uninitialized_consumer


@pytest.mark.parametrize("respawn", [False, True])
@pytest.mark.parametrize(
    "wrong_pose", [DISTANT_POSE, make_planar_pose(1.5) @ INITIAL_POSE, INITIAL_POSE @ make_planar_pose(0, 0, 0.5)]
)
def test_repeated_view_does_not_override_after_one_hour_stationary(consumer, wrong_pose, respawn):
    assert consumer.run_sequence(make_timestamps(1, 3, 2), lambda time: wrong_pose) == []
    if respawn:
        consumer.respawn_node()
    assert consumer.run_sequence(make_timestamps(3600, 3602, 2), lambda time: wrong_pose) == []
    assert consumer.matches_transform(INITIAL_POSE) and consumer.withhold_reason == "waiting_for_viewpoint"


def test_gate_does_not_fuse_nearby_wrong_pose_after_one_hour_stationary():
    consumer = MockFilter()
    consumer.run_sequence(make_timestamps(0, 1), lambda time: INITIAL_POSE)
    consumer.run_sequence(make_timestamps(3600, 3602, 2), lambda time: make_planar_pose(0.6) @ INITIAL_POSE)
    assert consumer.matches_transform(INITIAL_POSE)


@pytest.mark.parametrize(("speed", "yaw_rate", "rate"), [(1, 0, 5), (0.2, 0, 5), (0.2, 0, 20), (0, 0.2, 5)])
def test_kidnap_recovery_takes_under_two_seconds_of_motion(consumer, speed, yaw_rate, rate):
    def get_odometry(time):
        return make_planar_pose(speed * max(time - 2, 0), 0, yaw_rate * max(time - 2, 0))

    times = consumer.run_sequence(
        make_timestamps(1, 4, rate), lambda time: DISTANT_POSE @ get_odometry(time), get_odometry
    )
    assert len(times) == 1 and 2 < times[0] <= 3.5
    assert consumer.matches_transform(DISTANT_POSE)


@pytest.mark.parametrize(
    "get_motion", [lambda time: make_planar_pose(1.5 * time), lambda time: make_planar_pose(0, 0, 1.2 * time)]
)
@pytest.mark.parametrize("is_path_continuous", [True, False])
def test_visual_motion_allows_override_without_odometry_motion(consumer, get_motion, is_path_continuous):
    assert consumer.run_sequence(make_timestamps(1, 3, 4), lambda time: INITIAL_POSE @ get_motion(time - 1)) == []
    final_pose = INITIAL_POSE @ get_motion(2) if is_path_continuous else DISTANT_POSE
    assert len(consumer.run_sequence(make_timestamps(3, 4, 4), lambda time: final_pose)) == 1
    assert consumer.matches_transform(final_pose)


@pytest.mark.parametrize("offsets", [(0, 5, 10, 15, 20, 25), (0, 0.3, 0.6, 0.3, 0, 0.3, 0.6)])
def test_jumps_between_aliased_poses_do_not_count_as_motion(consumer, offsets):
    poses = [make_planar_pose(offset) @ DISTANT_POSE for offset in offsets]
    assert consumer.run_sequence(make_timestamps(1, len(poses) + 1, 4), lambda time: poses[int(time) - 1]) == []


def test_odometry_drift_is_not_a_new_viewpoint(consumer):
    times = make_timestamps(1, 11, 2)
    assert (
        consumer.run_sequence(
            times, lambda time: DISTANT_POSE, lambda time: make_planar_pose(0.05 * time), 100 * COVARIANCE
        )
        == []
    )


def test_second_camera_that_agrees_with_the_estimate_prevents_an_override(consumer):
    def get_pose(time):
        return (INITIAL_POSE if round(time * 30) % 10 == 0 else DISTANT_POSE) @ make_planar_pose(2 * time - 2)

    assert consumer.run_sequence(make_timestamps(1, 3, 30), get_pose, lambda time: make_planar_pose(2 * time - 2)) == []


def test_unknown_heading_gives_first_pose_that_precise_measurement_corrects(uninitialized_consumer):
    assert uninitialized_consumer.run_sequence(
        make_timestamps(0, 1), lambda time: REVERSED_HEADING_POSE, covariance=UNKNOWN_HEADING_COVARIANCE
    ) == [0.5]
    assert np.allclose(uninitialized_consumer.estimate.covariance, UNKNOWN_HEADING_COVARIANCE)
    assert uninitialized_consumer.run_sequence(make_timestamps(1, 2.2), lambda time: INITIAL_POSE) in ([1.5], [2.0])
    assert uninitialized_consumer.matches_transform(INITIAL_POSE)


def test_unknown_heading_does_not_override_a_precise_estimate(consumer):
    assert (
        consumer.run_sequence(
            make_timestamps(1, 3, 2), lambda time: REVERSED_HEADING_POSE, covariance=UNKNOWN_HEADING_COVARIANCE
        )
        == []
    )
    assert consumer.run_sequence(make_timestamps(3, 5, 2), lambda time: REVERSED_HEADING_POSE) == []


def test_gate_corrects_drift_from_one_viewpoint_after_long_drive_without_measurements():
    consumer = MockFilter()
    consumer.run_sequence(make_timestamps(0, 1), lambda time: INITIAL_POSE)
    assert consumer.run_sequence(
        make_timestamps(500, 501),
        lambda time: INITIAL_POSE @ make_planar_pose(100, 3),
        lambda time: make_planar_pose(100),
    ) == [500.5]


@pytest.mark.parametrize(("pose", "variance"), [(DISTANT_POSE, 1e6), (ORIGIN, 1e-9)])
def test_gate_resets_running_filter_when_uninitialized(pose, variance):
    consumer = MockFilter()
    consumer.estimate = PoseMeasurement(0, pose, variance * np.eye(6), ORIGIN)
    assert consumer.run_sequence(make_timestamps(0, 1), lambda time: INITIAL_POSE) == [0.5]


def test_gate_keeps_reset_pending_while_propagation_fails():
    def propagate(measurement):
        if measurement.stamp < 0.7:
            raise InsufficientEvidenceError("no_odometry", "late")
        return measurement

    consumer = MockFilter()
    consumer.gate = Gate(PLANAR_AXES, propagate=propagate)
    assert consumer.run_sequence(make_timestamps(0, 1), lambda time: INITIAL_POSE) == [0.7]


def test_policy_seeds_second_consumer_only_when_pose_agrees_with_first():
    consumer = MockSlam()
    consumer.run_sequence(make_timestamps(0, 1), lambda time: INITIAL_POSE)
    consumer.policy.request_seed(has_localized_peer=True)
    assert consumer.run_sequence(make_timestamps(1, 3, 2), lambda time: DISTANT_POSE) == []
    assert consumer.run_sequence(make_timestamps(3, 4), lambda time: INITIAL_POSE) == [3.5]


def test_force_seed_reports_max_sigma_when_pose_is_too_uncertain():
    consumer = MockSlam()
    assert consumer.run_sequence(make_timestamps(0, 1), lambda time: INITIAL_POSE, covariance=400 * COVARIANCE) == []
    with pytest.raises(FusionError, match=r"0\.400 m, above max_sigma"):
        consumer.policy.force_seed()


@pytest.mark.parametrize(
    ("map_from_odom", "odom_from_base", "expected"),
    [
        (INITIAL_POSE, make_planar_pose(5), True),
        (None, make_planar_pose(5), False),
        (INITIAL_POSE, ORIGIN, False),
        (ORIGIN, make_planar_pose(5), False),
        (make_planar_pose(-4.7), make_planar_pose(5), False),
    ],
)
def test_is_localized_rejects_startup_defaults(map_from_odom, odom_from_base, expected):
    assert is_localized(map_from_odom, odom_from_base, PLANAR_AXES) == expected
