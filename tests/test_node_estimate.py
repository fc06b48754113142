"""The node's own map→odom, and the prior from a filter's estimate, with no ROS."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reloc_core.poses import apply_pose_delta, compute_pose_error, make_pose
from reloc_node.fusion.covariances import make_isotropic_covariance
from reloc_node.fusion.errors import FusionError, InsufficientEvidenceError
from reloc_node.relocalizer.estimate.map_to_odom import MapToOdom
from reloc_node.relocalizer.estimate.prior import Estimate, FilterEstimate
from reloc_sim.robot import make_planar_pose

COVARIANCE = make_isotropic_covariance(0.01, 0.2)
MAP_FROM_ODOM, KIDNAPPED_FROM_ODOM = make_planar_pose(5, 2, 1), make_planar_pose(-8, 3, -2)


def add_poses(map_to_odom, map_from_odom, stamps, speed=0.0, base_error=None):
    for stamp in stamps:
        odom_from_base = make_planar_pose(speed * stamp, 0, 0)
        pose = apply_pose_delta(map_from_odom @ odom_from_base, np.zeros(6) if base_error is None else base_error)
        with suppress(InsufficientEvidenceError):
            map_to_odom.add_pose(Estimate(stamp, "map", pose, COVARIANCE), odom_from_base)
    return map_to_odom.compute_transform()


def test_transform_needs_confirmation_ignores_an_outlier_and_follows_a_kidnap():
    map_to_odom = MapToOdom("map", is_planar=True)
    assert add_poses(map_to_odom, MAP_FROM_ODOM, [1.0, 1.2], 1) is None
    np.testing.assert_allclose(add_poses(map_to_odom, MAP_FROM_ODOM, [1.6], 1), MAP_FROM_ODOM, atol=1e-9)
    np.testing.assert_allclose(add_poses(map_to_odom, KIDNAPPED_FROM_ODOM, [1.8], 1), MAP_FROM_ODOM, atol=1e-9)
    drifted = make_planar_pose(0.02, 0, 0) @ MAP_FROM_ODOM
    np.testing.assert_allclose(add_poses(map_to_odom, drifted, [2.0], 1), drifted, atol=1e-9)
    transform = add_poses(map_to_odom, KIDNAPPED_FROM_ODOM, [2.2, 2.5, 2.8, 3.1], 1)
    np.testing.assert_allclose(transform, KIDNAPPED_FROM_ODOM, atol=1e-9)


@given(st.tuples(*[st.floats(-3, 3)] * 3), st.floats(-2, 2), st.tuples(*[st.floats(-0.1, 0.1)] * 2))
def test_planar_transform_keeps_the_base_position_whatever_the_tilt_and_height(offset, height, tilt):
    expected, error, stamps = make_planar_pose(*offset), np.array([0, 0, height, *tilt, 0]), [20.0, 20.3, 20.6]
    odom_from_base = make_planar_pose(20.6, 0, 0)
    planar, spatial = (add_poses(MapToOdom("map", flag), expected, stamps, 1, error) for flag in (True, False))
    np.testing.assert_allclose(planar[2], [0, 0, 1, 0], atol=1e-12)
    meters, degrees = compute_pose_error(planar @ odom_from_base, expected @ odom_from_base)
    assert meters < 0.01 and degrees < 1
    if spatial is not None:  # Odometry contradicts a large tilt.
        assert (spatial @ odom_from_base)[2, 3] == pytest.approx(height)


def test_planar_transform_rejects_a_tilted_pose():
    with pytest.raises(FusionError, match="tilts the robot"):
        add_poses(MapToOdom("map", True), MAP_FROM_ODOM, [1.0], base_error=np.array([0, 0, 0, 1.0, 0, 0]))


def test_prior_is_not_strict_and_needs_a_recent_certain_estimate_in_the_same_frame():
    estimate, base_from_camera = Estimate(10.0, "first", MAP_FROM_ODOM, COVARIANCE), make_pose(np.eye(3), (1, 0, 1.5))
    prior = estimate.make_prior(10.1, "first", base_from_camera)
    assert not prior.is_strict and 0.5 < prior.radius < 1
    np.testing.assert_allclose(prior.position, (MAP_FROM_ODOM @ base_from_camera)[:3, 3])
    assert estimate.make_prior(10.1, "first", None).contains_pose(MAP_FROM_ODOM @ base_from_camera)
    assert estimate.make_prior(12.0, "first", None) is None and estimate.make_prior(10.0, "second", None) is None
    for covariance in (1e6 * np.eye(6), np.zeros((6, 6)), -COVARIANCE):
        assert Estimate(10.0, "first", MAP_FROM_ODOM, covariance).make_prior(10.0, "first", None) is None


def add_estimate(filter_estimate, stamp, pose, odom_from_base=None):
    filter_estimate.add_estimate(Estimate(stamp, "map", pose, COVARIANCE), lambda: odom_from_base)
    return filter_estimate.get_estimate()


def test_filter_with_no_fix_gives_no_estimate_however_far_it_drives():
    filter_estimate = FilterEstimate()
    assert not any(add_estimate(filter_estimate, time, make_planar_pose(time, 0, 0)) for time in range(20))
    assert add_estimate(filter_estimate, 19.1, MAP_FROM_ODOM)  # set by an operator or by the gate
    assert not add_estimate(filter_estimate, 19.2, np.eye(4))  # restarted
    assert not add_estimate(FilterEstimate(), 0, MAP_FROM_ODOM, odom_from_base=MAP_FROM_ODOM)
    assert add_estimate(FilterEstimate(), 0, MAP_FROM_ODOM, odom_from_base=KIDNAPPED_FROM_ODOM)


def test_located_pose_confirms_a_filter_at_the_origin_and_gives_its_height():
    filter_estimate = FilterEstimate()
    add_estimate(filter_estimate, 1.0, np.eye(4))
    filter_estimate.record_pose(Estimate(1.0, "map", MAP_FROM_ODOM, COVARIANCE))
    filter_estimate.record_pose(Estimate(1.0, "other", np.eye(4), COVARIANCE))
    assert filter_estimate.get_estimate() is None
    filter_estimate.record_pose(Estimate(1.0, "map", make_pose(np.eye(3), (0.1, 0, 4)), COVARIANCE))
    assert filter_estimate.get_estimate().map_from_base[:3, 3].tolist() == [0, 0, 4]
