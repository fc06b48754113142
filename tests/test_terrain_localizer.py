"""Locating synthetic photos in a procedural terrain."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reloc_core import Camera, Localizer, Prior, Tracker
from reloc_core.hypotheses.generators import SequenceState
from reloc_core.map.terrain_layers import Terrain
from reloc_core.poses import apply_pose_delta, compute_pose_delta, compute_pose_error
from reloc_terrain.frames import GridFrame
from reloc_terrain.matching.candidates import PhotoMatcher
from reloc_terrain.matching.observation import CameraPrior, SkylineSamples
from reloc_terrain.matching.refinement import CameraState, linearize_residuals, refine_camera
from reloc_terrain.matching.ridges import compute_edge_directions, compute_ridge_evidence
from reloc_terrain.matching.skyline_evidence import compute_skyline_evidence
from reloc_terrain.rendering.view import make_camera_pose
from reloc_terrain.skyline.detection import detect_skyline
from reloc_terrain.synthetic.landscape import generate_terrain
from reloc_terrain.synthetic.photos import CLEAR_WEATHER, render_photo
from terrain_scene import CAMERA, DATUM, VIEWS, get_terrain_map, make_grid_pose, render_terrain_query

OFFSET = np.array([30, -25, 0])


@cache
def get_localizer():
    return Localizer(get_terrain_map())


def locate_near(image, camera, pose, offset=OFFSET, **arguments):
    return get_localizer().locate(image, camera, pose[:3, 3] + offset, radius=100, **arguments)


def assert_located(result, pose, max_meters=60, max_degrees=0.3):
    assert result.ok, result.reason
    meters, degrees = compute_pose_error(result.map_from_camera, pose)
    delta = compute_pose_delta(result.map_from_camera, pose)
    assert meters < max_meters and degrees < max_degrees
    assert delta @ np.linalg.solve(result.covariance, delta) < 12.6


def render_foreign_photo(terrain, *view, **arguments):
    pose = make_grid_pose(terrain, *view, **arguments)
    image = render_photo(terrain, CAMERA, pose, np.random.default_rng(0), CLEAR_WEATHER).image
    return image, GridFrame(DATUM).convert_pose_to_map(pose)


@cache
def get_matcher(index):
    image, camera, pose = render_terrain_query(index)
    matcher = PhotoMatcher(get_terrain_map().terrain, 800, image, camera, None, detect_skyline(image))
    return matcher, GridFrame(DATUM).convert_pose_to_grid(pose)


@pytest.mark.parametrize("index", [0, 2])
def test_locate_with_prior_is_accurate_and_within_covariance(index):
    image, camera, pose = render_terrain_query(index)
    assert_located(result := locate_near(image, camera, pose), pose)
    assert result.source == "skyline" and result.inliers == len(result.inlier_pixels) > 200


def test_locate_without_prior_converges_when_foreground_forms_part_of_horizon():
    image, camera, pose = render_terrain_query(1)
    assert_located(get_localizer().locate(image, camera), pose)


@pytest.mark.parametrize("camera", [None, replace(CAMERA, fx=1.07 * CAMERA.fx, fy=1.07 * CAMERA.fy)])
def test_missing_or_wrong_focal_length_is_solved(camera):
    image, _, pose = render_terrain_query(2)
    assert_located(result := locate_near(image, camera, pose), pose)
    assert result.refined_camera.fx == pytest.approx(CAMERA.fx, rel=0.01)


def test_covariance_of_uncalibrated_camera_covers_offset_principal_point():
    image, _, pose = render_terrain_query(2)
    assert_located(locate_near(image[12:], None, pose), pose, max_degrees=1.5)


def test_pose_of_rectified_image_is_of_optical_frame():
    image, camera, pose = render_terrain_query(2)
    image_from_optical = np.eye(4)
    image_from_optical[:3, :3] = Rotation.from_euler("y", 4, degrees=True).as_matrix()
    camera = replace(camera, rectification=tuple(image_from_optical[:3, :3].ravel()))
    assert_located(locate_near(image, camera, pose), pose @ image_from_optical)


def test_airborne_camera_is_located_at_altitude_of_prior():
    image, pose = render_foreign_photo(get_terrain_map().terrain, *VIEWS[2], height=400)
    assert_located(locate_near(image, CAMERA, pose), pose, max_meters=100)


def test_mirrored_photo_is_refused_as_mirrored():
    image, camera, pose = render_terrain_query(0)
    assert locate_near(image[:, ::-1], camera, pose).reason == "mirrored"


def test_photo_of_other_range_is_refused_with_and_without_prior():
    image, _ = render_foreign_photo(generate_terrain(1), *VIEWS[0])
    results = locate_near(image, CAMERA, render_terrain_query(0)[2]), get_localizer().locate(image, CAMERA)
    assert {result.reason for result in results} <= {"not_in_map", "ambiguous"}


@pytest.mark.parametrize("offset", [(400, 0, 0), (0, -700, 0)])
def test_wrong_prior_near_true_position_gives_no_pose(offset):
    image, camera, pose = render_terrain_query(2)
    assert not locate_near(image, camera, pose, np.array(offset)).ok


def test_pose_stays_inside_small_prior():
    image, camera, pose = render_terrain_query(2)
    near = pose[:3, 3] + (9, 0, 0)
    assert_located(result := get_localizer().locate(image, camera, near, radius=10), pose)
    assert np.linalg.norm(result.map_from_camera[:2, 3] - near[:2]) <= 10


def test_wrong_non_strict_prior_only_orders_search():
    image, camera, pose = render_terrain_query(2)
    state = SequenceState(prior=Prior(render_terrain_query(0)[2][:3, 3], 100, is_strict=False))
    assert_located(get_localizer().locate(image, camera, state=state), pose)


def test_prior_outside_terrain_is_refused():
    image, camera, _ = render_terrain_query(0)
    assert get_localizer().locate(image, camera, (9e4, 0, 0), radius=100).reason == "not_in_map"


def test_short_skyline_is_refused():
    image, camera, pose = render_terrain_query(0)
    mask = np.zeros(image.shape[:2], bool)
    mask[:, 200:280] = True
    assert locate_near(image, camera, pose, mask=mask).reason == "no_skyline"


def test_flat_skyline_is_refused():
    terrain = get_terrain_map().terrain
    image, pose = render_foreign_photo(replace(terrain, heights=terrain.heights / 500), *VIEWS[0], height=100)
    assert locate_near(image, CAMERA, pose).reason == "flat_skyline"


def test_tracking_does_not_shrink_covariance():
    image, camera, pose = render_terrain_query(2)
    tracker = Tracker(get_localizer())
    first, second = tracker.locate(image, camera, prior=Prior(pose[:3, 3], 100)), tracker.locate(image, camera)
    assert_located(second, pose)
    assert second.source == "tracked" and np.trace(second.covariance) > 0.9 * np.trace(first.covariance)


def test_unknown_vertical_datum_adds_height_variance():
    image, camera, pose = render_terrain_query(2)
    terrain_map = get_terrain_map()
    localizer = Localizer(terrain_map.replace_layers(terrain=replace(terrain_map.terrain, height_offset_sigma=40.0)))
    result = localizer.locate(image, camera, pose)
    assert result.covariance[2, 2] > result.georeference_covariance[2, 2] == pytest.approx(1600, rel=0.001)


@pytest.mark.parametrize("axis", range(7))
def test_jacobian_matches_finite_difference(axis):
    matcher, pose = get_matcher(2)
    step = np.eye(7)[axis] * (10, 10, 10, 1e-3, 1e-3, 1e-3, 5e-3)
    states = [CameraState(apply_pose_delta(pose, sign * step[:6]), sign * step[6]) for sign in (-1, 0, 1)]
    before, center, after = (linearize_residuals(matcher.terrain, matcher.samples, each, 1, np.inf) for each in states)
    expected = (after.residuals - before.residuals) / 2
    assert np.median(np.abs(center.jacobian @ step - expected)) < 0.25 * np.median(np.abs(expected))


def test_false_summit_costs_only_part_of_evidence():
    matcher, pose = get_matcher(2)
    fit = matcher.refine_hypothesis(CameraState(pose), CameraPrior(0.01)).fit
    summit = np.radians(5) * (np.abs(matcher.samples.bin_indices - 100) < 5)
    evidence, damaged = (
        compute_skyline_evidence(matcher.samples, fit.elevations, fit.residuals - k * summit) for k in (0, 1)
    )
    assert evidence > damaged > 0.4 * evidence


def test_straight_horizon_gives_no_evidence_at_large_roll():
    x = (np.arange(200) - 99.5) * 100
    terrain = Terrain(np.tile(-0.8 * x, (200, 1)).astype(np.float32), 100.0, np.zeros((200, 200), bool))
    samples, state = get_matcher(2)[0].samples, CameraState(make_camera_pose(np.array([0, 0, 2.0]), 0, 0, 39))
    fit = refine_camera(terrain, samples, CameraPrior(0.01), state, 0)
    assert compute_skyline_evidence(samples, fit.elevations, fit.residuals) < 3


def test_ridge_evidence_is_positive_only_at_true_pose():
    matcher, pose = get_matcher(0)
    edge_directions = compute_edge_directions(matcher.image, matcher.skyline, None)
    poses = pose, apply_pose_delta(pose, np.radians([0, 0, 0, 0, 0, 8]))
    true_evidence, rotated_evidence = (
        compute_ridge_evidence(matcher.terrain, CAMERA, each, edge_directions) for each in poses
    )
    assert true_evidence > 2 and rotated_evidence < 0


def test_samples_of_tiny_image_are_one_for_each_column():
    image = render_terrain_query(0)[0][::8, ::8]
    samples = SkylineSamples.from_skyline(detect_skyline(image), Camera.from_image_size(64, 48))
    assert len(samples) <= 64 and np.isfinite(samples.rays).all()
