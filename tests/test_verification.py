"""Locating with occluders, masks, changed light and a wrong calibration, in the small atrium."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from miscalibration import BARREL_DISTORTION, scale_focal_length
from reloc_core import Camera, Localizer, Map, RelocError, Tracker
from reloc_core.geometry.correction import Correction
from reloc_core.hypotheses.generators import Generators
from reloc_core.hypotheses.search import PoseSearch
from reloc_core.imaging.images import read_image, reproject_image
from reloc_core.imaging.static_occluders import StaticOccluders
from reloc_core.poses import compute_pose_error
from reloc_core.verification.evidence import LandmarkState
from reloc_mapping.evaluation.extended_metrics import compute_extended_metrics
from reloc_mapping.evaluation.metrics import EvaluationSample


@pytest.fixture(scope="module")
def localizer(small_map):
    return Localizer.load(small_map)


@pytest.fixture(scope="module")
def camera(small_queries):
    return small_queries[0].camera


@pytest.fixture(scope="module")
def queries(small_scene):
    from reloc_mapping.capture.trajectory import read_trajectory

    truth = read_trajectory(small_scene / "query/truth.txt")
    return [(read_image(small_scene / "query/images" / name), pose) for name, pose in zip(truth.names, truth.poses)]


def evaluate_queries(locate, queries):
    return compute_extended_metrics([EvaluationSample("", pose, locate(image)) for image, pose in queries])


def cover_rows(image, first_row=160):
    """Cover the lower rows with a texture that is the same in every image."""
    texture = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    return np.vstack([image[:first_row], cv2.resize(texture, image.shape[1::-1])[first_row:]])


def distort_image(image, camera, correction):
    return reproject_image(image, camera, replace(camera, correction=correction), cv2.INTER_CUBIC)


def test_locate_accepts_pose_when_occluder_covers_almost_half_of_view(localizer, camera, queries):
    metrics = evaluate_queries(lambda image: localizer.locate(cover_rows(image, 132), camera), queries[::2])
    assert metrics["within_5cm_5deg"] >= 0.8 and metrics["wrong"] == 0
    assert metrics["inside_95_ellipsoid"] >= 0.8


def test_evidence_separates_occluded_saturated_and_contradicted_landmarks(localizer, camera, queries, other_scene):
    image = cover_rows(queries[0][0])
    image[:160, :80] = 255
    evidence = localizer.locate(image, camera).evidence
    x, y = evidence.pixels.T
    assert np.mean(evidence.states[y > 170] == LandmarkState.OCCLUDED) > 0.85
    assert np.all(evidence.states[(x < 70) & (y < 150)] == LandmarkState.SATURATED)
    assert np.mean(evidence.states[(x > 90) & (y < 150)] == LandmarkState.INLIER) > 0.7

    look_alike = localizer.locate(read_image(other_scene / "capture/images/000043.jpg"), camera)
    assert look_alike.reason == "contradicted"
    assert look_alike.evidence.contradiction > 3 * evidence.contradiction


def test_locate_names_overexposure_and_mirroring(localizer, camera, queries):
    image = queries[0][0]
    overexposed_image = np.full_like(image, 255)
    overexposed_image[:12] = image[:12]
    assert localizer.locate(overexposed_image, camera).reason == "overexposed"
    assert localizer.locate(cv2.flip(image, 1), camera).reason == "mirrored"


def test_locate_uses_no_masked_pixel(localizer, camera, queries):
    (image, pose), mask = queries[0], np.zeros((240, 320), np.uint8)
    mask[:160] = 255
    results = [localizer.locate(variant, camera, mask=mask) for variant in (image, cover_rows(image))]
    np.testing.assert_array_equal(results[0].map_from_camera, results[1].map_from_camera)
    assert results[0].inlier_pixels[:, 1].max() < 160
    assert compute_pose_error(results[0].map_from_camera, pose)[0] < 0.05


@pytest.mark.parametrize("mask", ["mask.png", np.zeros(5), np.zeros((0, 0))])
def test_locate_raises_when_mask_is_not_an_image(localizer, camera, queries, mask):
    with pytest.raises(RelocError, match="mask must be"):
        localizer.locate(queries[0][0], camera, mask=mask)


def test_locate_refuses_when_mask_covers_whole_image(localizer, camera, queries):
    assert localizer.locate(queries[0][0], camera, mask=np.zeros((240, 320), bool)).reason == "no_detail"


@pytest.mark.parametrize(
    "fault",
    [
        Correction(focal=0.1),
        Correction(focal=-0.1),
        Correction(aspect=0.1),
        Correction(k1=-0.2),
        Correction(shear=0.03),
    ],
    ids=["long", "short", "stretched", "barrel", "shutter"],
)
def test_covariance_covers_error_when_calibration_is_wrong(localizer, camera, queries, fault):
    metrics = evaluate_queries(lambda image: localizer.locate(distort_image(image, camera, fault), camera), queries)
    assert metrics["within_5cm_5deg"] >= 0.7
    assert metrics["inside_95_ellipsoid"] >= 0.8


def test_locate_solves_for_focal_length_of_uncalibrated_camera(localizer, camera, queries):
    results = [localizer.locate(image, Camera.from_image_size(*camera.size)) for image, _ in queries[::3]]
    focal_lengths = [result.intrinsics.camera.focal_length for result in results if result.ok]
    assert len(focal_lengths) >= 5
    assert np.median(focal_lengths) == pytest.approx(camera.fx, rel=0.01)


def test_locate_selects_rectified_camera_when_image_is_rectified(localizer, camera, queries):
    raw_camera = replace(scale_focal_length(camera, 1.1), distortion=BARREL_DISTORTION, alternative=camera)
    results = [localizer.locate(image, raw_camera) for image, _ in queries[::4]]
    assert all(replace(result.intrinsics.camera, correction=None) == camera for result in results)


def test_locate_adds_focal_uncertainty_of_sfm_only_for_another_calibration(localizer, camera, queries, tmp_path):
    replace(localizer.map, focal_sigma=0.01).save(tmp_path / "sfm.reloc")
    sfm_localizer, image = Localizer(Map.load(tmp_path / "sfm.reloc")), queries[0][0]
    for query_camera, min_ratio, max_ratio in (camera, 0.999, 1.001), (scale_focal_length(camera, 1.001), 4, np.inf):
        actual, base = (
            each.locate(image, query_camera).covariance[:3, :3].trace() for each in (sfm_localizer, localizer)
        )
        assert min_ratio < actual / base < max_ratio


def test_tracker_estimates_focal_length_and_follows_change_of_zoom(localizer, camera, queries):
    tracker = Tracker(localizer)
    for focal_error in 0.04, 0.2:
        for image, _ in queries[:6]:
            tracker.locate(distort_image(image, camera, Correction(focal=focal_error)), camera)
        assert tracker.lens_history.camera.correction.focal == pytest.approx(focal_error, abs=0.01)


def test_tracker_discards_correction_when_zoom_ends(localizer, camera, queries):
    tracker = Tracker(localizer)
    for image, _ in queries[:3]:
        tracker.locate(distort_image(image, camera, Correction(focal=0.3)), camera)
    assert tracker.lens_history.camera.correction.focal > 0.25
    metrics = evaluate_queries(lambda image: tracker.locate(image, camera), queries[3:9])
    assert metrics["within_5cm_5deg"] >= 0.6 and metrics["wrong"] == 0
    assert tracker.lens_history.camera.correction is None


def test_tracker_discards_history_when_only_rectification_changes(localizer, camera, queries):
    tracker, (image, _) = Tracker(localizer), queries[0]
    raw_camera = replace(scale_focal_length(camera, 1.1), distortion=BARREL_DISTORTION)
    poses = []
    for degrees in 1, 6:
        rectified_camera = replace(camera, rectification=tuple(cv2.Rodrigues(np.radians([0, degrees, 0.0]))[0].ravel()))
        poses.append(tracker.locate(image, replace(raw_camera, alternative=rectified_camera)).map_from_camera)
    assert compute_pose_error(*poses)[1] == pytest.approx(5, abs=0.2)


def test_tracker_spreads_slow_generators_while_lost_and_recovers(localizer, camera, queries, monkeypatch):
    calls, run_generator = [], PoseSearch.run_generator

    def record_generator(search, flag):
        calls[-1] |= flag
        return run_generator(search, flag)

    monkeypatch.setattr(PoseSearch, "run_generator", record_generator)
    tracker, rng = Tracker(localizer), np.random.default_rng(0)
    for index in range(15):
        calls.append(Generators(0))
        if index == 14:
            tracker.restart()
        assert not tracker.locate(cv2.resize(rng.integers(0, 256, (30, 40, 3), np.uint8), camera.size), camera).ok
    slow_calls = [flags & ~(Generators.TRACKING | Generators.REGRESSION) for flags in calls]
    assert [len(slow_calls[index]) for index in (0, 1, 14)] == [3, 3, 3]
    assert max(map(len, slow_calls[2:14])) == 1 and len(set(slow_calls[2:14])) == 4
    assert sum(map(len, slow_calls[2:14])) <= 4
    assert tracker.locate(queries[0][0], camera).ok


def test_search_ends_when_two_generators_lead_to_same_inconclusive_pose(localizer, camera, queries, monkeypatch):
    calls, run_generator = [], PoseSearch.run_generator
    monkeypatch.setattr(PoseSearch, "run_generator", lambda *args: calls.append(args[1]) or run_generator(*args))
    monkeypatch.setattr("reloc_core.hypotheses.search.is_conclusive", lambda candidate: False)
    image, true_pose = queries[0]
    assert localizer.locate(image, camera, near=true_pose).ok
    assert calls == [Generators.TRACKING, Generators.REGRESSION]


def test_lost_tracker_matches_every_image_when_map_has_no_network(localizer, camera, queries):
    tracker = Tracker(Localizer(localizer.map.replace_layers(regressor=None)))
    noise = cv2.resize(np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8), camera.size)
    assert not any(tracker.locate(noise, camera).ok for _ in range(2))
    assert tracker.locate(queries[0][0], camera).ok


def test_lost_tracker_keeps_naming_mirrored_images(localizer, camera, queries):
    tracker, image = Tracker(localizer), cv2.flip(queries[0][0], 1)
    assert {tracker.locate(image, camera).reason for _ in range(5)} == {"mirrored"}


def test_locate_is_accurate_when_part_of_view_has_moved(localizer, camera, queries):
    def move_block(image):
        moved_image = image.copy()
        moved_image[100:220, 20:140] = image[100:220, 16:136]
        return moved_image

    metrics = evaluate_queries(lambda image: localizer.locate(move_block(image), camera), queries)
    # One view shows a single wall, where another pose fits both parts. Its covariance must cover that.
    assert metrics["within_5cm_5deg"] >= 0.9 and metrics["inside_95_ellipsoid"] >= 0.9
    assert metrics["overconfident"] == 0


def test_locate_gives_same_pose_when_image_is_large_enough_to_decimate(localizer, camera, queries):
    (image, pose), large_camera = queries[0], camera.scale_intrinsics(9)
    result = localizer.locate(cv2.resize(image, large_camera.size, interpolation=cv2.INTER_CUBIC), large_camera)
    assert compute_pose_error(result.map_from_camera, pose)[0] < 0.02
    assert result.inlier_pixels[:, 0].max() > large_camera.width / 2


def test_tracker_keeps_correct_calibration(localizer, camera, queries):
    tracker = Tracker(localizer)
    for image, _ in queries:
        assert tracker.locate(image, camera).ok
        assert tracker.lens_history.camera.correction is None


def test_tracker_masks_static_occluder_until_it_is_removed(localizer, camera, queries):
    tracker = Tracker(localizer)
    for image, _ in queries[:8]:
        tracker.locate(cover_rows(image), camera)
    mask = tracker.occluders.compute_mask(cover_rows(queries[8][0]))
    assert mask[:32].mean() > 0.97 and mask[32:].mean() < 0.1
    assert tracker.occluders.compute_mask(queries[8][0]) is None


def test_static_occluders_learn_nothing_while_camera_stands_still(queries):
    occluders, (image, pose) = StaticOccluders(), queries[0]
    for _ in range(10):
        occluders.update(image, pose, np.zeros((0, 2)))
    assert occluders.compute_mask(image) is None
