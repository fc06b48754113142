"""Position priors, in a map of one atrium and in rows of identical ones."""

import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from command_runner import parse_json_rows, run_cli
from reloc_core import Localizer, Map, Prior, RelocError, Tracker
from reloc_core.hypotheses.generators import SequenceState
from reloc_core.map.site_layers import SubmapAliases
from reloc_core.poses import Similarity, compute_pose_error, make_pose
from repeated_scene import SPACING, make_shift, repeat_in_map, repeat_in_site

COPY_COUNT = 5
VECTORS = st.tuples(*[st.floats(-3, 3)] * 3)


@pytest.fixture(scope="module")
def localizer(small_map):
    return Localizer.load(small_map)


@pytest.fixture(scope="module")
def image(easy_query):
    return cv2.imread(easy_query.path)


@pytest.fixture(scope="module")
def pose(easy_query):
    return easy_query.truth


@pytest.fixture(scope="module")
def site(localizer):
    return repeat_in_site(localizer.map, COPY_COUNT)


@pytest.fixture(scope="module", params=["map", "site"])
def row_localizer(request, localizer, site):
    return Localizer(site if request.param == "site" else repeat_in_map(localizer.map, COPY_COUNT))


def locate_with_prior(localizer, image, position, radius, is_strict, near=None):
    return localizer.locate(image, near=near, state=SequenceState(prior=Prior(position, radius, is_strict)))


def assert_has_pose(result, expected, tolerance=0.05):
    assert result.ok, result.reason
    assert compute_pose_error(result.map_from_camera, expected)[0] < tolerance


@pytest.mark.parametrize("is_strict", [True, False])
def test_prior_selects_identical_atrium_that_no_alias_names(row_localizer, image, pose, is_strict):
    expected = make_shift(2) @ pose
    for near in (None, make_shift(3) @ pose):
        assert_has_pose(locate_with_prior(row_localizer, image, expected[:3, 3] + 1, 3, is_strict, near), expected)


def test_identical_atria_are_ambiguous_without_prior_and_inside_one(row_localizer, image, pose):
    assert row_localizer.locate(image).reason == "ambiguous"
    position, near = pose[:3, 3] + 2.5 * SPACING, make_shift(2) @ pose
    assert locate_with_prior(row_localizer, image, position, 6, True, near).reason == "ambiguous"


def test_repetition_just_outside_prior_still_competes(row_localizer, image, pose):
    position = pose[:3, 3] + 2.49 * SPACING
    assert locate_with_prior(row_localizer, image, position, 5, False).reason == "ambiguous"


def test_site_is_ambiguous_when_nearest_keyframes_have_no_alias(localizer, site, image):
    indices, counts = np.unique(localizer.locate(image).evidence.keyframe_indices, return_counts=True)
    aliases = site.submap_aliases
    mask = ~np.isin(aliases.keyframe_indices % len(localizer.map.keyframes), indices[np.argsort(-counts)[:4]])
    aliases = SubmapAliases(*(array[mask] for array in vars(aliases).values()))
    near = localizer.locate(image).map_from_camera
    assert Localizer(site.replace_layers(submap_aliases=aliases)).locate(image, near=near).reason == "ambiguous"


def test_prior_does_not_select_look_alike_when_other_pose_fits_clearly_better(localizer, image, pose):
    map = repeat_in_map(localizer.map, 2)
    landmarks, count = map.landmarks, len(localizer.map.landmarks)
    pixels = landmarks.pixels.copy()
    pixels[count::3] = pixels[count::3] * 0.5 + 40  # A third of the second copy's patches differ.
    look_alike_localizer = Localizer(map.replace_layers(landmarks=replace(landmarks, pixels=pixels)))
    near = make_shift(1) @ pose
    assert look_alike_localizer.locate(image, near=near, radius=2).reason == "outside_prior"
    result = locate_with_prior(look_alike_localizer, image, near[:3, 3], 2, False, near)
    assert result.reason == "ambiguous" or compute_pose_error(result.map_from_camera, pose)[0] < 0.05


@pytest.mark.parametrize("method", ["cascade", "regressor", "retrieval"])
def test_strict_prior_is_hard_limit_and_other_prior_allows_recovery(localizer, image, pose, method):
    localizer, far_position = Localizer(localizer.map, method), pose[:3, 3] + (0, 3, 0)
    refused = localizer.locate(image, near=far_position, radius=1)
    assert refused.reason == "outside_prior" and "position" not in refused.to_json_row(include_best_guess=True)
    assert_has_pose(locate_with_prior(localizer, image, far_position, 1, False), pose, 1.5)
    assert_has_pose(localizer.locate(image, near=pose, radius=2), pose, 1.5)


def test_prior_is_in_frame_and_units_of_aligned_map(row_localizer, image, pose):
    new_from_map = Similarity(100.0, Rotation.from_rotvec([1, 2, 0]).as_matrix(), np.array([5e5, 4e6, 30]))
    tracker = Tracker(Localizer(row_localizer.map.transform_frame(new_from_map, metric=False)))
    expected = new_from_map.transform_pose(make_shift(3) @ pose)
    for _ in range(2):
        result = tracker.locate(image, prior=Prior(expected[:3, 3] + 100, 300))
        assert_has_pose(result, expected, 5)
    assert result.source == "tracked"
    assert tracker.locate(image).reason == "ambiguous"


@given(VECTORS, VECTORS, VECTORS, st.floats(0.01, 100))
def test_transform_frame_scales_distance_and_radius(position, point, rotation_vector, scale):
    similarity = Similarity(scale, Rotation.from_rotvec(rotation_vector).as_matrix(), np.array(point))
    prior, pose = Prior(position, 2, is_strict=False), make_pose(np.eye(3), point)
    moved = prior.transform_frame(similarity)
    assert (moved.radius, moved.is_strict) == (2 * scale, False)
    expected = scale * prior.compute_distance(pose)
    assert moved.compute_distance(similarity.transform_pose(pose)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("near", "radius"),
    [(None, 1), ((1, 2), 1), ("abc", 1), ((0, 0, np.nan), 1), ((1e300, 0, 0), 1), ((0, 0, 0), 0), ((0, 0, 0), "1")],
)
def test_locate_rejects_invalid_prior(localizer, image, near, radius):
    with pytest.raises(RelocError, match="radius"):
        localizer.locate(image, near=near, radius=radius)
    with pytest.raises(RelocError, match="prior must be a Prior"):
        Tracker(localizer).locate(image, prior=(near, radius))


def test_commands_take_negative_prior_and_add_geodetic_pose(capsys, small_map, easy_query, pose, tmp_path):
    map = Map.load(small_map).transform_frame(Similarity(translation=np.full(3, -20.0)), metric=True)
    replace(map, datum=(48.0, 11.0, 500.0), vertical_datum="ellipsoid").save(path := tmp_path / "earth.reloc")
    arguments = (
        "locate",
        path,
        shutil.copy(easy_query.path, tmp_path),
        "--json",
        "--near",
        "-20,-20.5,-18.5",
        "--radius",
    )
    (row,) = parse_json_rows(run_cli(capsys, *arguments, 5)[1])
    assert row["position"] == pytest.approx(pose[:3, 3] - 20, abs=0.05)
    assert (row["latitude"], row["longitude"]) == pytest.approx((47.9998, 10.9997), abs=1e-4)
    (row,) = parse_json_rows(run_cli(capsys, *arguments, 0.01, "--track", "--best-guess")[1])
    assert row["reason"] == "outside_prior" and not {"position", "latitude"} & {*row}
    for options in (["--near", "1,2,3"], ["--radius", "1"], ["--near", "1,2", "--radius", "1"]):
        status, _, error = run_cli(capsys, *arguments[:3], *options)
        assert status == 1 and "--near" in error and error.count("\n") == 1
