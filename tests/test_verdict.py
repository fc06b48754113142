import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from reloc_cli.cli import main
from reloc_core import Map, Result
from reloc_core.poses import Similarity, make_pose
from reloc_mapping.cache import Cache
from reloc_mapping.evaluation.metrics import MISSING_IMAGE, EvaluationSample, compute_metrics, format_quality_rating
from reloc_mapping.evaluation.report.report_data import build_report_data
from reloc_mapping.learning import validation
from reloc_mapping.stages import cascade_calibration, coarse_calibration
from reloc_mapping.stages.preprocessing import preprocess_capture

MAP_PATH = Path(__file__).with_name("format-2.reloc")
REJECTED_SAMPLE, MISSING_SAMPLE = (
    EvaluationSample("", np.eye(4), Result(reason=reason)) for reason in ("not_in_map", MISSING_IMAGE)
)


@pytest.fixture(scope="module")
def loaded_map():
    return Map.load(MAP_PATH)


@pytest.fixture(scope="module")
def local_frames(capture, tmp_path_factory):
    return preprocess_capture(capture, Cache(tmp_path_factory.mktemp("cache")))[0]


def make_sample(error, sigma):
    return EvaluationSample("", np.eye(4), Result(make_pose(np.eye(3), np.array([error, 0, 0])), sigma**2 * np.eye(6)))


ACCURATE_SAMPLE = make_sample(0.01, 0.01)


@pytest.mark.parametrize(
    ("samples", "unscored_count", "expected"),
    [
        ([ACCURATE_SAMPLE] * 10, 0, "Good: nearly every view is located."),
        ([ACCURATE_SAMPLE] * 10, 1, "Good: nearly every view is located. 1 images have no true pose"),
        ([ACCURATE_SAMPLE] * 5, 245, "Incomplete: only 5 of 250 images have a true pose."),
        ([ACCURATE_SAMPLE] * 5 + [MISSING_SAMPLE] * 245, 0, "Incomplete: 245 of the 250 images"),
        ([make_sample(0.1, 0.01)] * 10, 0, "Overconfident: 0% of the poses"),
        ([make_sample(1, 1)] + [ACCURATE_SAMPLE] * 9, 0, "Coarse: 1 of 10 poses are over 25 cm or 10° off."),
        ([ACCURATE_SAMPLE] * 6 + [REJECTED_SAMPLE] * 4, 0, "Usable, with gaps"),
        ([REJECTED_SAMPLE], 0, "Poor"),
    ],
)
def test_quality_rating_names_each_problem_and_matches_report(loaded_map, samples, unscored_count, expected):
    rating = format_quality_rating(samples, loaded_map, unscored_count)
    assert rating.startswith(expected) and ("Good" in rating) == ("Good" in expected)
    assert build_report_data(loaded_map, samples, unscored_count)["verdict"] == rating


@pytest.mark.parametrize(("scale", "expected"), [(1, "Coarse"), (1000, "Good")])
def test_quality_rating_scales_distance_limit_when_map_is_not_metric(loaded_map, scale, expected):
    unscaled_map = loaded_map.transform_frame(Similarity(scale), metric=False)
    assert format_quality_rating([make_sample(2.35, 2)] * 10, unscaled_map).startswith(expected)


def test_eval_counts_missing_images(small_map, small_scene, easy_query, tmp_path, capsys):
    shutil.copytree(small_scene / "query", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.jpg"))
    shutil.copy(easy_query.path, tmp_path / "images")
    assert main(["eval", str(small_map), str(tmp_path), "--json"]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert metrics.items() >= {"queries": 20, "answered": 0.05, "missing_images": 19, "median_error": None}.items()
    assert metrics["median_ms"] > 0 and metrics["verdict"].startswith("Incomplete: 19 of the 20")


@pytest.mark.parametrize("command", ["locate", "eval"])
def test_command_fails_when_every_image_is_unreadable(tmp_path, capsys, command):
    (tmp_path / "a.jpg").write_text("text")
    (tmp_path / "truth.txt").write_text("a.jpg 0 0 0 0 0 0 1\n")
    assert main([command, str(MAP_PATH), str(tmp_path), "--tum", str(tmp_path / "poses.txt")]) == 1
    stderr = capsys.readouterr().err
    assert stderr.count("\n") == 1 and "a.jpg" in stderr
    assert not (tmp_path / "poses.txt").exists()


@pytest.mark.parametrize("frame_count", [3, 13, 14, 60, 299, 3000])
def test_list_folds_partitions_validation_frames_by_segment(frame_count):
    frame_indices = validation.split_train_validation(list(range(frame_count)))[1]
    folds = validation.list_folds(frame_count)
    assert sorted(index for fold in folds for index in fold) == list(range(len(frame_indices)))
    fold_by_frame = {frame_indices[index]: fold_index for fold_index, fold in enumerate(folds) for index in fold}
    assert all(fold_by_frame.get(frame + 1, fold_index) == fold_index for frame, fold_index in fold_by_frame.items())


def test_calibrate_cascade_evaluates_no_frame_with_its_own_fit(small_map, local_frames, monkeypatch):
    frames, fitted_names, fit_model = local_frames[5::15], [], cascade_calibration.fit_model

    def record_fit(map, measurements):
        fitted_names.append({measurement.frame.name for measurement in measurements})
        return fit_model(map, measurements)

    monkeypatch.setattr(cascade_calibration, "fit_model", record_fit)
    frames[0] = replace(frames[0], map_from_camera=frames[0].map_from_camera + 0.1 * np.eye(4, k=3))
    samples = cascade_calibration.calibrate_cascade(Map.load(small_map), frames, seed=0)[1]
    names = [frame.name for frame in frames]
    assert [sample.name for sample in samples] == names
    assert fitted_names == [*(set(names) - {name} for name in names), set(names)]  # each fold, and the map's model
    assert compute_metrics(samples[:1])["inside_95_ellipsoid"] == 0


def test_leave_out_neighbors_removes_keyframe_of_validation_frame(small_map, local_frames):
    map = Map.load(small_map)
    for keyframe_id in map.keyframes.ids[::10]:
        remaining_ids = cascade_calibration.leave_out_neighbors(map, local_frames[keyframe_id]).keyframes.ids
        assert keyframe_id not in remaining_ids and len(remaining_ids) > len(map.keyframes) / 2


def test_cross_validate_evaluates_no_frame_with_its_own_fit(small_map, local_frames, monkeypatch):
    """One frame has a 50 m pose error, which only a covariance model fitted on that frame would cover."""
    monkeypatch.setattr(validation, "TARGET_QUERY_COUNT", 0)
    frames = local_frames[5::15]
    frames[0] = replace(frames[0], map_from_camera=frames[0].map_from_camera + 50 * np.eye(4, k=3))
    split = validation.FrameSplit(frames, frames[:1], frames, [])
    calibrator = coarse_calibration.CoarseCalibrator(Map.load(small_map), split, seed=0)

    def cross_validate(folds):
        monkeypatch.setattr(coarse_calibration, "list_folds", lambda frame_count: folds)
        return coarse_calibration.cross_validate(calibrator, split)["retrieval"]

    samples = cross_validate([{0}, {1, 2, 3}])
    assert [sample.name for sample in samples] == [frame.name for frame in frames]
    assert compute_metrics(samples[:1])["inside_95_ellipsoid"] == 0
    single_fold_samples = cross_validate([{0}])
    assert compute_metrics(single_fold_samples)["inside_95_ellipsoid"] is None
    assert "covariance is untested" in build_report_data(calibrator.map, single_fold_samples)["verdict"]
