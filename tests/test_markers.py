"""`reloc align --marker-size`, on a map whose four keyframes are replaced by rendered views of markers."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from alignment_scene import load_released_map, run_align
from reloc_core.map.alignment_uncertainty import SCALE
from reloc_core.poses import make_look_at_pose, make_pose
from reloc_mapping.alignment.markers.corners import refine_corners
from reloc_mapping.alignment.markers.detection import DICTIONARIES, MarkerDetector, compute_side_lengths
from reloc_sim.atrium.sensors import simulate_camera_response
from reloc_sim.atrium.shapes import assemble_mesh, build_marker, transform_surfaces
from reloc_sim.renderers import embedded

RELEASED_MAP, SIDE_METERS = load_released_map(), 0.2
POSITIONS = np.array([(-0.7, -1.3, 0.2), (-0.2, -1.1, -0.3), (0.3, -1.4, 0.4), (0.8, -1.2, 0)])


def make_marker(marker_id=3, x=0.0, side_meters=SIDE_METERS, stretch=1.0):
    surface = build_marker(cv2.aruco.DICT_4X4_50, marker_id, side_meters)
    return transform_surfaces([surface], make_pose(np.diag([stretch, 1, 1]), (x, 0, 0)))[0]


def render_map(markers, later_markers=None, positions=POSITIONS):
    """The last two keyframes show `later_markers`."""
    poses = np.array([make_look_at_pose(position, (0, 0, 0), (0, 0, 1)) for position in positions])
    rng, jpegs = np.random.default_rng(0), []
    for surfaces, rows in (
        [(markers, slice(2)), (later_markers, slice(2, 4))] if later_markers else [(markers, slice(4))]
    ):
        with embedded.opened(assemble_mesh(surfaces), RELEASED_MAP.camera) as renderer:
            images = [simulate_camera_response(renderer.render(pose).image, rng, 1, 1.5) for pose in poses[rows]]
        jpegs += [cv2.imencode(".jpg", image[..., 0])[1].ravel() for image in images]
    offsets = np.cumsum([0, *map(len, jpegs)])
    keyframes = replace(RELEASED_MAP.keyframes, poses=poses, jpegs=np.concatenate(jpegs), jpeg_offsets=offsets)
    return RELEASED_MAP.replace_layers(keyframes=keyframes)


def draw_marker(dictionary_id, marker_id, corners, gamma=1.0):
    """A blurred 100×100 image of the marker, and the mask of its black cells."""
    dictionary = cv2.aruco.getPredefinedDictionary(dictionary_id)
    cells = dictionary.generateImageMarker(marker_id, dictionary.markerSize + 2)
    square = np.float32([(0, 0), (1, 0), (1, 1), (0, 1)]) * len(cells) - 0.5
    homography = cv2.getPerspectiveTransform(square, np.float32(8 * (corners + 0.5) - 0.5))
    image = cv2.warpPerspective(cells, homography, (800, 800), flags=cv2.INTER_NEAREST, borderValue=255)
    image = cv2.GaussianBlur(cv2.resize(image / 255, (100, 100), interpolation=cv2.INTER_AREA), None, 0.7)
    return np.uint8(255 * (0.05 + 0.8 * image) ** gamma), cells == 0


def sample_corners(rng):
    return rng.normal([(30, 30), (70, 30), (70, 70), (30, 70)], 2.5)


@pytest.fixture
def align(capsys, tmp_path):
    return partial(run_align, capsys, tmp_path)


@settings(max_examples=10)
@given(st.integers(0, 999), st.floats(0.45, 2))
def test_refined_corners_give_unbiased_size_at_any_gamma(marker_id, gamma):
    corners = sample_corners(rng := np.random.default_rng(marker_id))
    image, black_mask = draw_marker(cv2.aruco.DICT_5X5_1000, marker_id, corners, gamma)
    actual = refine_corners(image, rng.normal(corners, 0.4), black_mask)
    np.testing.assert_allclose(actual, corners, atol=0.15)
    assert compute_side_lengths(actual).mean() == pytest.approx(compute_side_lengths(corners).mean(), abs=0.06)


@pytest.mark.parametrize("name", DICTIONARIES)
def test_detector_identifies_every_dictionary(name):
    image, _ = draw_marker(DICTIONARIES[name], 21, sample_corners(np.random.default_rng(0)))
    assert [detection.code for detection in MarkerDetector().detect_markers(image)] == [(name, 21)]


def test_refine_corners_allows_for_glare():
    corners = sample_corners(np.random.default_rng(0))
    image, black_mask = draw_marker(cv2.aruco.DICT_4X4_50, 3, corners)
    np.testing.assert_allclose(
        refine_corners(np.uint8(0.3 * image + 1.5 * np.arange(100)), corners, black_mask), corners, atol=0.15
    )


def test_refine_corners_rejects_other_pattern():
    corners = sample_corners(np.random.default_rng(0))
    image, black_mask = draw_marker(cv2.aruco.DICT_4X4_50, 3, corners)
    black_mask[1:3, 1] ^= True
    assert refine_corners(image, corners, black_mask) is None


def test_marker_gives_scale_and_sigma_with_levelling(align):
    aligned, output = align(render_map([make_marker()]), "--marker-size", SIDE_METERS, "--level", "--height", 1.5)
    assert aligned.metric and aligned.map_from_local.scale == pytest.approx(1, abs=0.004)
    assert aligned.alignment.source == "a marker, levelling" and "ArUco 4×4 id 3" in output
    assert 0.005 < np.sqrt(aligned.alignment.covariance[SCALE, SCALE]) < 0.01
    assert aligned.frame_poses[0, 2, 3] == pytest.approx(1.5)


def test_markers_of_different_sizes_need_marker_id(align):
    marker_map = render_map([make_marker(3, -0.2), make_marker(4, 0.2, 0.18)])
    assert "the markers differ in size" in align(marker_map, "--marker-size", 0.18)[1]
    aligned, _ = align(marker_map, "--marker-size", 0.18, "--marker-id", 4)
    assert aligned.map_from_local.scale == pytest.approx(1, abs=0.004)


@pytest.mark.parametrize(
    ("make_map", "expected"),
    [
        (lambda: RELEASED_MAP, "no keyframe shows"),
        (lambda: render_map([make_marker()], [make_marker(x=0.15)]), "was moved or has several copies"),
        (lambda: render_map([make_marker(x=-0.2), make_marker(x=0.2)]), "only 4 of its 8 views agree"),
        (lambda: render_map([make_marker()], [make_marker(x=9)]), "only 2 of the keyframes"),
        (lambda: render_map([make_marker(), make_marker(4, 0.35, 0.15)], [make_marker()]), "give its --marker-id"),
        (lambda: render_map([make_marker(stretch=1.1)]), "not a flat square"),
        (lambda: render_map([make_marker()], positions=POSITIONS * 0.1 - (0, 1.2, 0)), "the limit is 1%"),
        (lambda: render_map([make_marker()], positions=POSITIONS * 0 - (0, 1.2, 0)), "too few directions"),
    ],
)
def test_align_refuses_unusable_marker(align, make_map, expected):
    assert expected in align(make_map(), "--marker-size", SIDE_METERS)[1]
