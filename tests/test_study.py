import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from reloc_cli.cli import main
from reloc_core import RelocError
from reloc_mapping.cache import Cache
from reloc_mapping.learning.networks.base import TrainingError
from reloc_mapping.learning.settings import EFFORTS, PUBLISHED_EFFORTS, BuildSettings
from reloc_mapping.study import labeled_queries as scenes
from reloc_mapping.study.experiments import Study
from reloc_mapping.study.training_sets import SET_NAMES


def run_study_command(*arguments):
    return main(["study", *map(str, arguments)])


def test_study_reports_progress_resumes_and_labels_sets_that_use_test_poses(small_scene, tmp_path, monkeypatch, capsys):
    scene_directory, report_path, training_calls, run_training = (
        tmp_path / "<i>yard",
        tmp_path / "study.html",
        [],
        Study.run_training,
    )
    shutil.copytree(small_scene / "capture", scene_directory / "capture")
    shutil.copytree(small_scene / "query", scene_directory / "<b>$x^")
    for efforts in (EFFORTS, PUBLISHED_EFFORTS):
        monkeypatch.setitem(efforts, "quick", (3, 40))

    def run_training_with_failures(self, model, name):
        training_calls.append((model, name))
        if len(training_calls) == 3:
            raise KeyboardInterrupt
        if len(training_calls) == 5:
            raise TrainingError("training diverged")
        return run_training(self, model, name)

    monkeypatch.setattr(Study, "run_training", run_training_with_failures)
    set_names = ["captured", "translated", "captured+rendered", "coincide", "captured+diverge"]
    arguments = (
        scene_directory,
        "--out",
        report_path,
        "--models",
        "points",
        "squeezeposenet",
        "--sets",
        *set_names,
        "--json",
    )
    assert run_study_command(*arguments) == 130
    assert "2 of 10 trainings" in report_path.read_text()
    assert run_study_command(*arguments) == 0
    assert len(training_calls) == 11 and len(set(training_calls)) == 10  # only the interrupted run was repeated

    results, report_html = json.loads(capsys.readouterr().out), report_path.read_text()
    quality = {row["set"]: row for row in results["quality"]}
    assert [quality[name]["views"] for name in set_names] == [60, 40, 100, 20, 80]
    assert {name for name in quality if quality[name]["uses_test_poses"]} == {"coincide", "diverge", "captured+diverge"}
    captured, coincide = (quality[name]["queries"]["<b>$x^"] for name in ("captured", "coincide"))
    assert coincide["words"]["median_error"] < captured["words"]["median_error"]
    assert coincide["matches"] > coincide["inliers"] > captured["inliers"] > 5
    assert len(results["trainings"]) == 9 and "points on coincide failed: training diverged" in report_html
    assert results["translation_shift"] < 0.5
    assert all(row["forward_ms"] > 0 and 1 < row["megabytes"] < 5 for row in results["trainings"])
    assert "coincide (uses test poses)" in report_html and report_html.count("data:image/png") == 2
    assert "&lt;i&gt;yard" in report_html and "<i>" not in report_html and "<b>" not in report_html
    assert sorted(path.name for path in tmp_path.iterdir()) == ["<i>yard", "study.html"]


def test_study_raises_when_ground_truth_is_in_another_frame(small_scene, capture, tmp_path):
    def create_study(queries):
        return Study(
            replace(capture, frames=capture.frames[:10]), {"query": queries}, Cache(tmp_path), BuildSettings(views=0)
        )

    queries = scenes.read_labeled_queries(small_scene / "query")
    create_study(queries).check_ground_truth()
    for corrupt_pose in (np.linalg.inv, lambda pose: pose + 100 * np.eye(4, k=3)):
        study = create_study([replace(query, true_pose=corrupt_pose(query.true_pose)) for query in queries])
        with pytest.raises(RelocError, match="one map frame"):
            next(study.run_experiments(["points"], ["captured"]))


def test_read_labeled_queries_subsamples_by_image_count(small_scene, tmp_path, monkeypatch):
    shutil.copytree(small_scene / "query", tmp_path, dirs_exist_ok=True)
    with (tmp_path / "truth.txt").open("a") as stream:
        stream.writelines(f"absent{index}.jpg 0 0 0 0 0 0 1\n" for index in range(2000))
    all_queries = scenes.read_labeled_queries(tmp_path)
    monkeypatch.setattr(scenes, "MAX_QUERY_COUNT", 6)
    assert len(all_queries) == 20
    np.testing.assert_equal(
        [query.true_pose for query in scenes.read_labeled_queries(tmp_path)],
        [query.true_pose for query in all_queries[::4]],
    )


def test_study_has_attribute_for_every_set_part():
    assert all(part == "captured" or hasattr(Study, part) for name in SET_NAMES for part in name.split("+"))


@pytest.mark.parametrize(
    ("corrupt_scene", "expected"),
    [
        (lambda scene: (scene / "query/truth.txt").unlink(), "no scene"),
        (lambda scene: (scene / "query/truth.txt").write_text("other.jpg 0 0 0 0 0 0 1\n"), "has no pose"),
        (lambda scene: (scene / "query/camera.yaml").unlink(), "camera.yaml"),
        (lambda scene: min(scene.glob("query/images/*")).write_text("no image"), "truth.txt"),
        (lambda scene: (scene / "study.html").write_text("mine"), "not a study"),
    ],
)
def test_study_prints_one_error_and_keeps_cache_when_scene_is_invalid(
    small_scene, tmp_path, capsys, corrupt_scene, expected
):
    shutil.copytree(small_scene / "query", tmp_path / "query")
    for directory_name in ("capture", ".study.html.work"):
        (tmp_path / directory_name).mkdir()
    corrupt_scene(tmp_path)
    assert run_study_command(tmp_path, "--out", tmp_path / "study.html") == 1
    (error,) = (line for line in capsys.readouterr().err.splitlines() if not line.startswith("using the calibration"))
    assert expected in error
    assert (tmp_path / ".study.html.work").exists()
