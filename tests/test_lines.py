"""Pose from line matches."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from line_scene import (
    CAMERA,
    DEPTH,
    add_mismatches,
    create_scene,
    create_segments,
    load_oxford_scenes,
    observe_segments,
)
from reloc_core import Camera, RelocError, estimate_pose_from_lines
from reloc_core.lines.dlt import solve_dlt
from reloc_core.lines.matches import create_matches
from reloc_core.lines.p3l import solve_p3l
from reloc_core.lines.refinement import linearize_residuals
from reloc_core.poses import Similarity, apply_pose_delta, compute_pose_error

pytestmark = pytest.mark.filterwarnings("error")
SEEDS = st.integers(0, 2**32)
SCENE = create_scene("general", 20, seed=0)


def assert_pose_close(pose, scene, max_degrees):
    distance, degrees = compute_pose_error(pose, scene.map_from_camera)
    assert degrees < max_degrees and distance < DEPTH * np.radians(max_degrees)
    assert np.linalg.det(pose) == pytest.approx(1)


def assert_estimate_close(scene, max_degrees):
    assert_pose_close(estimate_pose_from_lines(*scene.arguments), scene, max_degrees)


def assert_refused(scene, message):
    with pytest.raises(RelocError, match=message):
        estimate_pose_from_lines(*scene.arguments)


def replace_element(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@settings(max_examples=20)
@given(SEEDS, st.sampled_from(["general", "manhattan", "planar", "facade"]), st.integers(-12, 12))
def test_exact_matches_give_exact_pose_in_any_frame(seed, layout, scale_exponent):
    scene, scale = create_scene(layout, 12, seed, noise=0), 10.0**scale_exponent
    utm_from_map = Similarity(scale, Rotation.random(rng=seed).as_matrix(), scale * np.array([5e5, 5e6, 300]))
    pose = estimate_pose_from_lines(scene.image_segments, utm_from_map.transform_points(scene.map_segments), CAMERA)
    assert_pose_close(utm_from_map.compute_inverse().transform_pose(pose), scene, 1e-4)


@given(SEEDS, st.sampled_from(["general", "manhattan", "planar", "facade"]))
def test_minimal_solutions_include_true_pose(seed, layout):
    scene = create_scene(layout, 5, seed, noise=0)
    matches, map_from_normalized = create_matches(*scene.arguments)
    poses = map(map_from_normalized.transform_pose, solve_p3l(matches, np.array([[0, 1, 2], [1, 2, 3], [2, 4, 1]])))
    assert min(np.abs(pose - scene.map_from_camera).max() for pose in poses) < 1e-3


@pytest.mark.parametrize(
    ("line_count", "mismatch_ratio", "noise", "max_degrees"), [(5, 0, 0, 1e-6), (200, 0.3, 1, 0.3)]
)
def test_dlt_alone_finds_pose(line_count, mismatch_ratio, noise, max_degrees):
    scene = create_scene("general", line_count, 1, mismatch_ratio, noise=noise)
    matches, map_from_normalized = create_matches(*scene.arguments)
    assert_pose_close(map_from_normalized.transform_pose(solve_dlt(matches)), scene, max_degrees)


def test_dlt_rejects_coplanar_lines():
    assert solve_dlt(create_matches(*create_scene("planar", 30, 0).arguments)[0]) is None


def test_jacobian_matches_finite_differences():
    matches, map_from_normalized = create_matches(*SCENE.arguments)
    pose = apply_pose_delta(
        map_from_normalized.compute_inverse().transform_pose(SCENE.map_from_camera), np.full(6, 0.1)
    )
    residuals, jacobian = linearize_residuals(matches, pose)
    steps = [linearize_residuals(matches, apply_pose_delta(pose, delta))[0] - residuals for delta in 1e-7 * np.eye(6)]
    np.testing.assert_allclose(np.stack(steps, axis=2) / 1e-7, jacobian, atol=0.01)


@pytest.mark.parametrize(
    ("layout", "line_count", "mismatch_ratio", "noise", "max_degrees"),
    [
        ("general", 5, 0, 0, 1e-6),
        ("manhattan", 5, 0, 0, 1e-6),
        ("planar", 5, 0, 0, 1e-6),
        ("general", 1000, 0.2, 0.5, 0.05),
        ("general", 100, 0.2, 4, 1),
        ("manhattan", 100, 0.7, 0.5, 0.3),
        ("facade", 60, 0.5, 0.5, 0.5),
        ("grid", 60, 0.5, 0.5, 0.5),
    ],
)
def test_pose_is_accurate(layout, line_count, mismatch_ratio, noise, max_degrees):
    assert_estimate_close(create_scene(layout, line_count, 1, mismatch_ratio, noise=noise), max_degrees)


@pytest.mark.parametrize(
    "camera",
    [
        replace(CAMERA, skew=0.04, fy=850),
        replace(CAMERA, skew=-0.02, distortion=(-0.3, 0.1, 0.002, -0.001)),
        replace(CAMERA, fx=300, fy=300, model="equidistant", distortion=(0.05, -0.01, 0, 0)),
    ],
)
def test_skew_and_distortion_are_removed(camera):
    assert_estimate_close(create_scene("general", 30, 2, noise=0, camera=camera), 1e-4)


def test_segment_outside_distortion_domain_is_ignored():
    scene = create_scene("general", 20, 2, noise=0, camera=replace(CAMERA, distortion=(-0.2,)))
    assert_estimate_close(replace(scene, image_segments=replace_element(scene.image_segments, (3, 0), 5000)), 1e-4)
    assert_refused(replace(scene, image_segments=scene.image_segments + 5000), "invertible")


def test_3d_segments_may_be_disjoint_from_image_segments_and_extend_behind_camera():
    vectors = np.diff(SCENE.map_segments, axis=1)
    assert_estimate_close(replace(SCENE, map_segments=SCENE.map_segments + vectors * [[3], [40]]), 0.3)


def test_segment_that_centering_rounds_to_point_keeps_its_direction():
    map_segments = replace_element(SCENE.map_segments, 0, SCENE.map_segments[0] * 1e-25)
    assert_estimate_close(replace(SCENE, map_segments=map_segments), 0.3)
    matches, _ = create_matches(SCENE.image_segments, map_segments, CAMERA)
    np.testing.assert_allclose(np.linalg.norm(matches.directions, axis=1), 1)


def test_lines_behind_camera_are_outliers():
    # Reflected through the camera center, a line has the same projection. Here most lines fit in front.
    reflected_segments = 2 * SCENE.map_from_camera[:3, 3] - SCENE.map_segments[:5]
    scene = replace(SCENE, map_segments=replace_element(SCENE.map_segments, slice(5), reflected_segments))
    assert_estimate_close(scene, 0.3)
    matches, map_from_normalized = create_matches(*scene.arguments)
    errors = matches.compute_errors(map_from_normalized.compute_inverse().transform_pose(scene.map_from_camera))
    assert np.isinf(errors).tolist() == [True] * 5 + [False] * 15


def test_left_handed_map_with_dominant_plane_is_refused():
    random = np.random.default_rng(0)
    scene = observe_segments(
        np.r_[create_segments("facade", 40, random), create_segments("general", 15, random)], random
    )
    assert_refused(replace(scene, map_segments=scene.map_segments * (-1, 1, 1)), "right-handed")


def test_one_collinear_pair_among_few_lines_is_accepted():
    random = np.random.default_rng(0)
    map_segments = create_segments("general", 6, random)
    map_segments[5] = map_segments[0] + np.diff(map_segments[0], axis=0)
    assert_estimate_close(observe_segments(map_segments, random, noise=0), 1e-4)


def test_result_is_deterministic_and_input_is_unchanged():
    scene = create_scene("general", 50, 0, 0.4)
    lists = scene.image_segments.tolist(), scene.map_segments.tolist()
    pose = estimate_pose_from_lines(*scene.arguments)
    assert np.array_equal(pose, estimate_pose_from_lines(*lists, CAMERA))
    assert (scene.image_segments.tolist(), scene.map_segments.tolist()) == lists


def test_mismatches_selected_with_seed_0_do_not_fill_scored_subset():
    assert_estimate_close(add_mismatches(create_scene("general", 1000, 1), 0.2, np.random.default_rng(0)), 0.05)


@pytest.mark.parametrize("layout", ["parallel", "concurrent"])
@pytest.mark.parametrize(("line_count", "map_noise"), [(20, 0), (30, 0.01), (300, 0.01)])
def test_degenerate_lines_are_refused(layout, line_count, map_noise):
    scene = create_scene(layout, line_count, 5)
    map_segments = np.random.default_rng(0).normal(scene.map_segments, map_noise)
    assert_refused(replace(scene, map_segments=map_segments), "parallel or concurrent")


def test_pose_that_depends_on_one_mismatch_is_refused():
    random = np.random.default_rng(0)
    scene = observe_segments(np.r_[create_segments("parallel", 30, random), [[[-1, 0, 0], [1, 0, 0]]]], random)
    map_segments = replace_element(scene.map_segments, (-1, slice(None), 1), 2)
    assert_refused(replace(scene, map_segments=map_segments), "do not determine")


@pytest.mark.parametrize(("layout", "line_count"), [("general", 5), ("manhattan", 8), ("grid", 12), ("facade", 40)])
def test_all_matches_wrong_is_refused(layout, line_count):
    assert_refused(create_scene(layout, line_count, 0, mismatch_ratio=1), "by chance")


def test_two_consistent_groups_are_refused():
    map_segments = replace_element(SCENE.map_segments, slice(10), SCENE.map_segments[:10] + np.array([2, 1, 0]))
    assert_refused(replace(SCENE, map_segments=map_segments), "ambiguous")


def test_distant_plane_with_two_solutions_is_refused():
    scene = create_scene("planar", 30, 0, camera=replace(CAMERA, fx=4e4, fy=4e4), depth=2000)
    assert_refused(scene, "ambiguous")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image_segments": SCENE.image_segments.reshape(-1, 4)}, r"image_segments has shape \(20, 4\)"),
        ({"map_segments": SCENE.image_segments}, "map_segments has shape"),
        ({"map_segments": SCENE.map_segments[:19]}, "20 image_segments and 19 map_segments"),
        ({"image_segments": SCENE.image_segments[:4]}, "at least 5"),
        ({"image_segments": []}, "shape"),
        ({"image_segments": None}, "real numbers"),
        ({"image_segments": [[1, 2], [3]]}, "real numbers"),
        ({"map_segments": SCENE.map_segments * 1j}, "real numbers"),
        ({"image_segments": replace_element(SCENE.image_segments, (3, 0, 1), np.nan)}, r"\[3\] has a non-finite"),
        ({"map_segments": replace_element(SCENE.map_segments, 4, np.inf)}, r"map_segments\[4\] has a non-finite"),
        ({"map_segments": SCENE.map_segments * 1e300}, "out-of-range"),
        ({"image_segments": replace_element(SCENE.image_segments, 7, 0)}, r"image_segments\[7\] has zero length"),
        ({"map_segments": replace_element(SCENE.map_segments, 2, 1)}, r"map_segments\[2\] has zero length"),
        ({name: getattr(SCENE, name)[:3].repeat(5, 0) for name in ("image_segments", "map_segments")}, "3 matches"),
        ({"camera": CAMERA.matrix}, "must be a reloc_core.Camera"),
        ({"camera": Camera.from_image_size(1024, 768)}, "known focal length"),
    ],
)
def test_invalid_input_is_refused(changes, message):
    assert_refused(replace(SCENE, **changes), message)


def test_importing_reloc_core_does_not_import_lines():
    program = "import sys, reloc_core; print('reloc_core.lines' in sys.modules, hasattr(reloc_core, 'missing'))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "False"]


def test_oxford_views_with_mismatches(data):
    scenes = [add_mismatches(scene, 0.2, np.random.default_rng(0)) for scene in load_oxford_scenes(data)]
    errors = [compute_pose_error(estimate_pose_from_lines(*scene.arguments), scene.map_from_camera) for scene in scenes]
    degrees = np.array(errors)[:, 1]
    assert np.median(degrees) < 0.05 and degrees.max() < 1
