"""The geometry of registering a second capture: consensus, deformation and their covariance."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from reloc_core import RelocError, Result
from reloc_core.poses import Similarity, apply_pose_delta, compute_pose_error, make_look_at_pose
from reloc_core.refinement.landmark_selection import compute_appearance_weights
from reloc_mapping.editing.anchor_search import check_coverage, list_anchors, require_consensus
from reloc_mapping.editing.deformation import Deformation, fit_deformation
from reloc_mapping.editing.source import Source

DEPTH, FRAME_COUNT, SIGMA = 3.0, 30, 0.002
TRUE_POSES = np.array(
    [make_look_at_pose((0.4 * i, np.sin(i / 3), 1), (0.4 * i, 5, 1), (0, 0, 1)) for i in range(FRAME_COUNT)]
)


def make_source(poses):
    names = [f"{index}.jpg" for index in range(len(poses))]
    return Source(Path("walk"), False, names, [None] * len(poses), np.array(poses), {})


def locate_frames(indices, offset=(0, 0, 0)):
    rng, transform = np.random.default_rng(0), Similarity(translation=np.array(offset))
    poses = {i: transform.transform_pose(apply_pose_delta(TRUE_POSES[i], rng.normal(0, SIGMA, 6))) for i in indices}
    return {index: Result(pose, SIGMA**2 * np.eye(6)) for index, pose in poses.items()}


def register_frames(source, results, is_metric=False):
    transform, anchors = require_consensus(source, results, DEPTH)
    initial = Deformation.from_similarity(source.frame_poses, [*range(0, FRAME_COUNT, 2), FRAME_COUNT - 1], transform)
    return fit_deformation(initial, anchors, DEPTH, is_metric)


def compute_position_errors(deformation):
    return np.array([compute_pose_error(deformation.compute_pose(i), pose)[0] for i, pose in enumerate(TRUE_POSES)])


@settings(max_examples=6)
@given(st.integers(0, 1000), st.floats(-6, 6))
def test_registration_recovers_any_similarity_despite_an_outlier(seed, log_scale):
    rng = np.random.default_rng(seed)
    transform = Similarity(np.exp(log_scale), Rotation.random(rng=rng).as_matrix(), rng.normal(0, 1e4, 3))
    source = make_source([transform.transform_pose(pose) for pose in TRUE_POSES])
    deformation = register_frames(source, locate_frames(range(0, 30, 3)) | locate_frames([4], (0, 9, 0)))
    assert compute_position_errors(deformation).max() < 3 * SIGMA
    assert deformation.compute_transform(7).scale * transform.scale == pytest.approx(1, abs=1e-3)


def test_deformation_absorbs_drift_between_anchors():
    drift = np.array([0, 0.01, 0, 0, 0, 0.003])
    source = make_source([apply_pose_delta(pose, drift * i**2 / 15) for i, pose in enumerate(TRUE_POSES)])
    results = locate_frames([*range(0, 30, 3), 29])
    transform = require_consensus(source, results, DEPTH)[0]
    assert np.abs(transform.transform_points(source.frame_poses[:, :3, 3]) - TRUE_POSES[:, :3, 3]).max() > 0.1
    assert compute_position_errors(register_frames(source, results)).max() < 0.03


def test_covariance_grows_with_distance_from_overlap_and_covers_error():
    deformation = register_frames(make_source(TRUE_POSES), locate_frames(range(4)))
    sigmas = np.trace(deformation.compute_covariances(range(FRAME_COUNT))[:, :3, :3], axis1=1, axis2=2) ** 0.5
    assert sigmas[-1] > 10 * sigmas[1] and np.all(compute_position_errors(deformation) < 3 * sigmas)


@pytest.mark.parametrize("scale", [1, 3])
def test_metric_prior_applies_only_when_anchors_allow_it(scale):
    source = make_source([Similarity(scale).transform_pose(pose) for pose in TRUE_POSES])
    results = {i: Result(result.map_from_camera, 0.03**2 * np.eye(6)) for i, result in locate_frames(range(3)).items()}
    deformation = register_frames(source, results, is_metric=True)
    assert deformation.compute_transform(1).scale * scale == pytest.approx(1, abs=0.01)
    assert (deformation.compute_covariances([1])[0, 6, 6] < 0.02**2) == (scale == 1)


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        (locate_frames(range(8)) | locate_frames(range(20, 23), (0, 9, 0)), "two places.*0.jpg.*20.jpg"),
        (locate_frames(range(3)) | dict.fromkeys(range(3, 20), Result(reason="ambiguous")), "two places"),
        (locate_frames(range(2)), "does not overlap"),
        (locate_frames([0]) | locate_frames([1], (0, 9, 0)) | locate_frames([9], (5, 0, 9)), "does not overlap"),
        ({0: Result(reason="not_in_map")}, "does not overlap"),
    ],
)
def test_consensus_refuses_source_without_exactly_one_fit(results, expected):
    with pytest.raises(RelocError, match=f"walk: .*{expected}"):
        require_consensus(make_source(TRUE_POSES), results, DEPTH)


def test_coverage_check_refuses_source_that_shares_only_a_lobby():
    source, located = make_source(TRUE_POSES), [*locate_frames(range(3)).values()]
    assert len(list_anchors(dict(enumerate(located)))) == 3
    check_coverage(source, located + [Result(reason="weak_support")] * 6)
    with pytest.raises(RelocError, match="look-alike"):
        check_coverage(source, located + [Result(reason="contradicted")] * 20)


def test_appearance_weights_prefer_capture_whose_landmarks_match():
    capture_indices, keyframe_indices = np.array([0, 0, 5, 5]), np.repeat([0, 2], 40)
    weights = compute_appearance_weights(capture_indices, keyframe_indices, np.arange(80) >= 30)
    assert weights[0] == weights[1] < 0.05 and weights[2] == weights[3] == 1
    assert compute_appearance_weights(capture_indices, keyframe_indices[:40], np.ones(40, bool)) is None
