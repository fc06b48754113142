import json
import pickle
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capture_files import FRAME_PERIOD_SECONDS, write_bag
from command_runner import run_cli
from reloc_core import Localizer, Map, Result
from reloc_core.poses import Similarity, make_pose
from reloc_mapping.evaluation.queries import QueryImage
from reloc_mapping.evaluation.query_locator import LocatedQuery, QueryLocator
from reloc_mapping.evaluation.staleness.areas import assess_map, list_frame_ranges
from reloc_mapping.evaluation.staleness.observations import LandmarkObserver, ViewObservations
from reloc_mapping.evaluation.staleness.survey import Survey
from reloc_mapping.evaluation.staleness.voxels import VoxelStatistics
from stale_scene import CHANGED_X_RANGE, WALL_Y, repaint_wall


@pytest.fixture(scope="module")
def views(capture):
    """Those that face the wall that `repaint_wall` changes."""
    return [frame.load_view() for frame in capture.frames if frame.map_from_camera[1, 2] > 0.3]


@pytest.fixture(scope="module")
def localizer(small_map):
    return Localizer.load(small_map)


@pytest.fixture(scope="module")
def unchanged_results(localizer, views):
    locator = QueryLocator(localizer)
    return [locator.locate(QueryImage("", Path(), view.image, view.camera)) for view in views]


def run_survey(map, results):
    survey = Survey(map)
    for located in results:
        survey.add_query(located)
    return survey


def observe_wall(statistics, camera_x, is_matching):
    """A wall 4 m away, with a landmark in each voxel. `is_matching` takes their x and their row in the image."""
    points = np.array([(x, y, 4) for x in np.arange(-8, 8, 0.5) for y in np.arange(-1.75, 2, 0.5)])
    points = points[np.abs(points[:, 0] - camera_x) < 2]
    image_points = (points[:, :2] - (camera_x, 0)) / 4 + 0.5
    inlier_mask = is_matching(points[:, 0], image_points[:, 1])
    statistics.add_view(ViewObservations(np.array([camera_x, 0, 0]), points, image_points, inlier_mask))


def test_eval_without_truth_reports_repainted_wall_and_refusals(small_map, views, tmp_path, capsys):
    (directory := tmp_path / "<b>recording").mkdir()
    images = [repaint_wall(view) for view in views]
    images[1:1] = [np.zeros_like(images[0])] * 2
    for index, image in enumerate(images):
        cv2.imwrite(str(directory / f"{index}.png"), image)
    report_path = tmp_path / "report.html"
    status, output, _ = run_cli(capsys, "eval", small_map, directory, "--json", "--report", report_path)
    summary = json.loads(output)
    assert status == 0 and summary["queries"] == len(images) and summary["refusals"]["no_detail"] == 2
    interval = summary["refusal_intervals"][0]
    assert (interval["first_image"], interval["last_image"]) == ("1.png", "2.png")
    np.testing.assert_allclose(interval["position_before"], views[0].map_from_camera[:3, 3], atol=0.05)
    np.testing.assert_allclose(interval["position_after"], views[1].map_from_camera[:3, 3], atol=0.05)
    (area,) = summary["stale_areas"]
    assert CHANGED_X_RANGE[0] < area["position"][0] < CHANGED_X_RANGE[1] and abs(area["position"][1] - WALL_Y) < 0.3
    assert 0.2 < summary["coverage"] < 0.8 and "reloc add" in summary["verdict"]
    assert all(Map.load(small_map).frame_poses[id, 1, 2] > 0.3 for id in area["keyframes"])
    page, (first_id, last_id) = report_path.read_text(), area["frame_ranges"][0]
    assert "&lt;b&gt;recording" in page and f"--frames {first_id} {last_id}" in page and "<circle" in page


def test_eval_without_truth_times_refusals_of_bag(small_map, capture, tmp_path, capsys):
    cv2.imwrite(str(blank_path := tmp_path / "blank.jpg"), np.zeros((240, 320, 3), np.uint8))
    frame = capture.frames[0]
    write_bag(tmp_path / "run", [frame, *[replace(frame, image_path=blank_path)] * 3], pose_source=None)
    status, output, _ = run_cli(capsys, "eval", small_map, tmp_path / "run")
    assert status == 0 and f"(3 images, {2 * FRAME_PERIOD_SECONDS:.1f} s): no_detail; last located at" in output


def test_eval_without_truth_is_inconclusive_if_nothing_is_located(small_map, tmp_path, capsys):
    cv2.imwrite(str(image_path := tmp_path / "a.png"), np.zeros((240, 320), np.uint8))
    for _ in range(2):  # The second run replaces the report.
        status, output, _ = run_cli(capsys, "eval", small_map, image_path, "--report", tmp_path / "report.html")
        assert status == 0 and "0% of 1 answered" in output and "Inconclusive" in output


@pytest.mark.parametrize("options", [["--truth", "missing.txt"], ["--method", "retrieval"]])
def test_eval_refuses_missing_truth_that_options_need(options, small_map, tmp_path, capsys):
    status, output, error = run_cli(capsys, "eval", small_map, tmp_path, *options)
    assert status == 1 and not output and "no such file" in error and "--truth" in error


def test_assess_map_finds_no_area_in_unchanged_scene(localizer, unchanged_results):
    condition = assess_map(localizer.map, run_survey(localizer.map, unchanged_results).statistics)
    assert condition.areas == [] and condition.coverage > 0.2


def test_assess_map_counts_no_coverage_from_stationary_camera(localizer, unchanged_results):
    assert assess_map(localizer.map, run_survey(localizer.map, unchanged_results[:1] * 9).statistics).coverage == 0


def test_survey_size_is_bounded_by_map(localizer, unchanged_results):
    sizes = [
        len(pickle.dumps((survey.statistics, survey.intervals)))
        for count in (2, 20)
        for survey in [run_survey(localizer.map, unchanged_results[:3] * count)]
    ]
    assert sizes[1] < 1.1 * sizes[0]


def test_survey_ends_interval_with_its_source(localizer):
    results = [("a", Result(np.eye(4))), ("a", Result(reason="not_in_map")), ("b", Result(reason="no_detail"))]
    survey = run_survey(localizer.map, [LocatedQuery(QueryImage("", Path(name)), result) for name, result in results])
    positions = [(interval.position_before, interval.position_after) for interval in survey.intervals]
    assert positions == [([0, 0, 0], None), (None, None)]


def test_observe_landmarks_uses_refused_pose_only_if_it_continues_path(localizer, unchanged_results):
    located, observer = unchanged_results[0], LandmarkObserver(localizer.map)
    pose, evidence = located.result.map_from_camera, located.result.evidence

    def observe_refusal(reason, offset=0.0):
        best_guess = make_pose(pose[:3, :3], pose[:3, 3] + offset)
        result = Result(reason=reason, best_guess=best_guess, evidence=evidence)
        return observer.observe_landmarks(replace(located, result=result))

    assert observe_refusal("contradicted") is None
    assert observer.observe_landmarks(located).inlier_mask.sum() == evidence.inlier_count
    assert observe_refusal("contradicted", offset=1.0) is None and observe_refusal("ambiguous") is None
    assert observe_refusal("contradicted").inlier_mask.sum() == evidence.inlier_count


def test_observe_landmarks_follows_map_frame(localizer, unchanged_results):
    located, transform = unchanged_results[0], Similarity(3.0, np.eye(3)[[1, 2, 0]], np.array([5e5, 4e6, 10]))
    moved_result = replace(located.result, map_from_camera=transform.transform_pose(located.result.map_from_camera))
    observer = LandmarkObserver(localizer.map.transform_frame(transform, metric=True))
    expected = transform.transform_points(LandmarkObserver(localizer.map).observe_landmarks(located).points)
    actual = observer.observe_landmarks(replace(located, result=moved_result)).points
    np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("camera_xs", "is_matching", "has_stale_voxels"),
    [
        (np.arange(-4, 4, 0.2), lambda camera_x, x, row: np.abs(x) > 0.6, True),
        (np.zeros(40), lambda camera_x, x, row: np.abs(x) > 0.6, False),
        (np.arange(-4, 4, 0.2), lambda camera_x, x, row: np.abs(x + camera_x) > 0.6, False),
        (np.arange(-4, 4, 0.2), lambda camera_x, x, row: row < 2 / 3, False),
    ],
    ids=["changed wall", "stationary camera", "person halfway to the wall", "robot body"],
)
def test_classify_voxels_separates_change_from_occlusion(camera_xs, is_matching, has_stale_voxels):
    statistics = VoxelStatistics(scene_depth=3.0)
    for camera_x in camera_xs:
        observe_wall(statistics, camera_x, lambda x, row, camera_x=camera_x: is_matching(camera_x, x, row))
    assert any(statistics.classify_voxels().values()) == has_stale_voxels


@given(st.dictionaries(st.integers(0, 30), st.booleans()))
def test_list_frame_ranges_covers_exactly_stale_keyframes(is_stale_by_id):
    stale_ids = {id for id, is_stale in is_stale_by_id.items() if is_stale}
    ranges = list_frame_ranges(stale_ids, {id: id // 10 for id in is_stale_by_id})
    assert {id for first, last in ranges for id in is_stale_by_id if first <= id <= last} == stale_ids
    assert all(first // 10 == last // 10 for first, last in ranges)
