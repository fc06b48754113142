"""A rig's cameras as one generalized camera. Any two queries are a rig, with the mounts that their poses imply."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reloc_core import Localizer, Prior, RelocError, Rig
from reloc_core.map.alignment_uncertainty import AlignmentUncertainty
from reloc_core.poses import apply_pose_delta, compute_angle, compute_pose_delta, compute_pose_error, invert_pose
from reloc_core.rig.measurement import Measurement, fuse_measurements
from reloc_core.verification.evidence import LandmarkState
from repeated_scene import make_shift, repeat_in_map, repeat_in_site

CAMERAS = [None, None]
WEAK_SUPPORT, PATCH_MARGIN_PIXELS = 0.24, 2  # A camera alone needs 0.27 in this map.
MOUNT_ERROR = np.array([0.006, -0.006, 0.005, *np.radians([0.4, 0.6, -0.4])])


@pytest.fixture(scope="module")
def localizer(small_map):
    return Localizer.load(small_map)


@pytest.fixture(scope="module")
def queries(small_queries, easy_query):
    """Two that look in opposite directions."""
    axis = easy_query.truth[:3, 2]
    return easy_query, max(small_queries, key=lambda query: compute_angle(query.truth[:3, 2], axis))


@pytest.fixture(scope="module")
def images(queries):
    return [cv2.imread(query.path) for query in queries]


@pytest.fixture(scope="module")
def pose(queries):
    return queries[0].truth @ apply_pose_delta(np.eye(4), np.array([0.1, 0.3, -0.2, 1, 0, 1]))


@pytest.fixture(scope="module")
def mounts(queries, pose):
    true_mounts = [invert_pose(pose) @ query.truth for query in queries]
    return [apply_pose_delta(mount, sign * MOUNT_ERROR) for mount, sign in zip(true_mounts, (1, -0.3))]


def assert_covers_pose(result, expected):
    assert result.ok, result.reason
    error = compute_pose_delta(result.map_from_base, expected)
    assert np.linalg.norm(error[:3]) < 0.1 and error @ np.linalg.solve(result.covariance, error) < 12.6


def cover_image(image, evidence):
    """Leave the central columns that hold WEAK_SUPPORT of the landmarks as inliers."""
    offsets = np.abs(evidence.pixels[evidence.states == LandmarkState.INLIER, 0] - image.shape[1] / 2)
    max_offset = np.quantile(offsets, WEAK_SUPPORT / evidence.support) + PATCH_MARGIN_PIXELS
    return np.where(np.abs(np.arange(image.shape[1]) - image.shape[1] / 2)[:, None] < max_offset, image, 30)


def test_rig_tracks_second_camera_from_first_and_then_both(localizer, queries, images, mounts, pose):
    rig = Rig(localizer)
    first, second = (rig.locate(images, CAMERAS, mounts) for _ in range(2))
    assert [result.source == "tracked" for result in (*first.results, *second.results)] == [False, True, True, True]
    assert_covers_pose(second, pose)
    for result, query in zip(second.results, queries):
        assert compute_pose_error(result.map_from_camera, query.truth)[0] < 0.03
    rig.restart()
    assert rig.locate(images, CAMERAS, mounts).results[0].source != "tracked"


def test_other_camera_carries_blank_missing_or_masked_one(localizer, images, mounts, pose):
    rig, both = Rig(localizer), Rig(localizer).locate(images, CAMERAS, mounts)
    masks = [np.zeros(images[0].shape[:2], np.uint8), None]
    for image, reason, mask_list in (
        (0 * images[0], "no_detail", None),
        (None, "no_image", None),
        (images[0], "no_detail", masks),
    ):
        result = rig.locate([image, images[1]], CAMERAS, mounts, mask_list)
        assert_covers_pose(result, pose)
        assert [each.reason for each in result.results] == [reason, None]
        assert np.trace(result.covariance) > np.trace(both.covariance)
    assert rig.locate([None, None], CAMERAS, mounts).reason == "no_image"


def test_two_weak_views_suffice_unless_they_are_same_view_or_repeat(localizer, images, mounts, pose):
    rig = Rig(localizer)
    results = rig.locate(images, CAMERAS, mounts).results
    weak_images = [cover_image(image, result.evidence) for image, result in zip(images, results)]
    result = rig.locate(weak_images, CAMERAS, mounts)
    assert_covers_pose(result, pose)
    assert all(each.ok for each in result.results)
    assert rig.locate([weak_images[0]] * 2, CAMERAS, [mounts[0]] * 2).reason == "weak_support"
    for repeat_map in (repeat_in_map, repeat_in_site):
        rig = Rig(localizer)
        assert rig.locate(images, CAMERAS, mounts).ok
        rig.localizer = Localizer(repeat_map(localizer.map, 2))
        assert rig.locate(weak_images, CAMERAS, mounts).reason == "ambiguous"


def test_other_camera_or_prior_resolves_ambiguous_view(localizer, queries, images, mounts, pose):
    map = repeat_in_map(localizer.map, 2)
    rig, expected = Rig(Localizer(map)), make_shift(1) @ pose
    assert rig.locate(images, CAMERAS, mounts).reason == "ambiguous"
    assert_covers_pose(rig.locate(images, CAMERAS, mounts, prior=Prior(expected[:3, 3], 1)), expected)

    # Only the second copy keeps the landmarks behind the first camera.
    local_pose = map.map_from_local.compute_inverse().transform_pose(queries[0].truth)
    landmarks, count = map.landmarks, len(localizer.map.landmarks)
    mask = ((landmarks.points - local_pose[:3, 3]) @ local_pose[:3, 2] < 0) & (np.arange(2 * count) < count)
    pixels = np.where(mask[:, None], landmarks.pixels * 0.5 + 40, landmarks.pixels)
    rig = Rig(Localizer(map.replace_layers(landmarks=replace(landmarks, pixels=pixels))))
    assert rig.localizer.locate(images[0]).reason == "ambiguous"
    result = rig.locate(images, CAMERAS, mounts)
    assert_covers_pose(result, expected)
    assert all(each.ok for each in result.results)


@pytest.mark.parametrize("delta", [[0.5, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0.15, 0], [0, 0, 0, 0, 0, 2.0]])
def test_rig_keeps_refusing_cameras_that_disagree(localizer, images, mounts, delta):
    rig, wrong_mounts = Rig(localizer), [mounts[0], apply_pose_delta(mounts[1], np.array(delta))]
    for _ in range(4):
        result = rig.locate(images, CAMERAS, wrong_mounts)
        assert result.reason == "inconsistent_rig" and not any(each.ok for each in result.results)


def test_contradicting_or_mirrored_camera_refuses_pose(localizer, images, mounts):
    changed = np.roll(images[1], 25, axis=1)  # the same textures, but other bricks
    for start in range(0, changed.shape[1], 100):
        changed[:, start : start + 40] = images[1][:, start : start + 40]
    assert Rig(localizer).locate([images[0], changed], CAMERAS, mounts).reason == "contradicted"
    assert Rig(localizer).locate([cv2.flip(images[0], 1), images[1]], CAMERAS, mounts).reason == "mirrored"


def test_strict_prior_limits_base_and_other_prior_allows_recovery(localizer, images, mounts, pose):
    refused = Rig(localizer).locate(images, CAMERAS, mounts, prior=Prior(pose[:3, 3] + 0.5, 0.5))
    assert refused.reason == "outside_prior" and not any(each.ok for each in refused.results)
    assert_covers_pose(Rig(localizer).locate(images, CAMERAS, mounts, prior=Prior((9, 9, 9), 0.5, False)), pose)


def test_georeference_error_counts_once_and_hides_no_disagreement(localizer, images, mounts):
    alignment = AlignmentUncertainty(np.zeros(3), np.diag([4, 4, 4, 0, 0, 0, 0.0]), "GPS", is_georeference=True)
    rig = Rig(Localizer(replace(localizer.map, alignment=alignment)))
    result, expected = (each.locate(images, CAMERAS, mounts) for each in (rig, Rig(localizer)))
    assert np.allclose(result.covariance - result.georeference_covariance, expected.covariance)
    assert np.allclose(result.georeference_covariance, alignment.covariance[:6, :6])
    assert rig.locate(images, CAMERAS, [mounts[0], make_shift(0.1) @ mounts[1]]).reason == "inconsistent_rig"


@given(st.integers(0, 2**32 - 1), st.integers(1, 4))
def test_fused_covariance_covers_fully_correlated_map_error(seed, count):
    """Each camera's error is a linear function of one common map error, plus its mount's."""
    rng = np.random.default_rng(seed)
    map_factors, mount_factors = 1e-3 * rng.normal(size=(2, count, 6, 6))

    def fuse_errors(errors):
        covariances = zip(map_factors @ map_factors.mT, mount_factors @ mount_factors.mT)
        poses = [apply_pose_delta(np.eye(4), 1e-3 * error) for error in errors]
        pose, covariance = fuse_measurements([Measurement(p, *c, *[None] * 5) for p, c in zip(poses, covariances)])
        return compute_pose_delta(pose, np.eye(4)) / 1e-3, covariance

    # Each column of a factor is an independent error source.
    sources = [*map_factors.transpose(2, 0, 1)]
    sources += [np.eye(count)[index][:, None] * column for index in range(count) for column in mount_factors[index].T]
    errors, covariance = np.array([fuse_errors(source)[0] for source in sources]), fuse_errors(0 * sources[0])[1]
    assert np.linalg.eigvals(np.linalg.solve(covariance, errors.T @ errors)).real.max() < 1.001


@pytest.mark.parametrize(
    "arguments",
    [
        {"images": []},
        {"images": None},
        {"cameras": [None]},
        {"cameras": ["front.yaml", None]},
        {"masks": [None]},
        {"base_from_cameras": [np.eye(4), None]},
        {"base_from_cameras": [np.eye(4), np.diag([1, 1, -1, 1])]},
        {"base_from_cameras": [np.eye(4), np.diag([2, 2, 2, 1])]},
        {"prior": (0, 0, 0)},
    ],
)
def test_rig_rejects_invalid_arguments(localizer, images, mounts, arguments):
    with pytest.raises(RelocError, match=next(iter(arguments)).removesuffix("s")):
        Rig(localizer).locate(**{"images": images, "cameras": CAMERAS, "base_from_cameras": mounts} | arguments)
