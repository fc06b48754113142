"""Descriptor matching and point refinement, against reference solutions."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from reloc_core.imaging.features import match_descriptors
from reloc_core.poses import invert_pose, make_look_at_pose, transform_points
from reloc_mapping.multiview.point_refinement import Rays, refine_points

FOCAL_LENGTH_PIXELS = 500
POSES = np.array([make_look_at_pose((x, -4, 1), (0, 0, 0), (0, 0, 1)) for x in np.linspace(-2, 2, 6)])


def match_by_brute_force(first, second, max_ratio, excluded_mask):
    distances = np.where(excluded_mask, np.inf, ((first[:, None] - second) ** 2).sum(axis=2))
    matches = []
    for row, row_distances in enumerate(distances if len(second) >= 2 else []):
        column, second_column = np.argsort(row_distances, kind="stable")[:2]
        is_mutual = np.isfinite(row_distances[column]) and row_distances[column] == distances[:, column].min()
        if is_mutual and row_distances[column] <= max_ratio**2 * row_distances[second_column]:
            matches.append([row, column])
    return matches


@given(st.integers(0, 999), st.integers(0, 30), st.integers(0, 30), st.sampled_from([0.5, 0.75, 1]), st.floats(0, 1))
def test_match_descriptors_equals_brute_force(seed, first_count, second_count, max_ratio, excluded_ratio):
    rng = np.random.default_rng(seed)  # The squared distances of integers are exact in float32.
    first, second = (rng.integers(-128, 128, (count, 4)) for count in (first_count, second_count))
    excluded_mask = rng.random((first_count, second_count)) < excluded_ratio
    for mask in (None, excluded_mask):
        actual = match_descriptors(first.astype(np.int8), second.astype(np.int8), max_ratio, mask)
        assert actual.tolist() == match_by_brute_force(first, second, max_ratio, False if mask is None else mask)


def make_rays(points, pixel_errors):
    """Each of POSES observes each point. `pixel_errors` has a row for each pair, ordered by pose."""
    camera_points = np.concatenate([transform_points(invert_pose(pose), points) for pose in POSES])
    return Rays(
        np.tile(np.arange(len(points)), len(POSES)),
        np.repeat(POSES, len(points), axis=0),
        camera_points[:, :2] / camera_points[:, 2:] + pixel_errors / FOCAL_LENGTH_PIXELS,
        np.tile(FOCAL_LENGTH_PIXELS * np.eye(2), (len(camera_points), 1, 1)),
    )


@given(st.integers(0, 999))
def test_refine_points_recovers_points_and_marks_outliers(seed):
    rng = np.random.default_rng(seed)
    true_points = rng.uniform(-1, 1, (10, 3))
    outlier_mask = (np.arange(len(POSES))[:, None] == rng.integers(len(POSES), size=10)).ravel()  # one for each point
    initial_points = true_points + rng.uniform(-0.02, 0.02, (10, 3))
    rays = make_rays(true_points, outlier_mask[:, None] * np.array([30, -40]))
    points, inlier_mask = refine_points(initial_points, rays, initial_points, np.full(10, 4.0))
    assert np.linalg.norm(points - true_points, axis=1).max() < 0.002
    assert np.array_equal(inlier_mask, ~outlier_mask)


def test_refine_points_returns_prior_for_unobserved_point():
    prior_points = np.array([[0.0, 0, 0], [1, 2, 3]])
    points, _ = refine_points(prior_points + 0.01, make_rays(prior_points[:1], 0), prior_points, np.full(2, 4.0))
    np.testing.assert_allclose(points, prior_points, atol=1e-6)
