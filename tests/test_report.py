import html
import os
import re
import shutil
import subprocess
from base64 import b64decode

import cv2
import numpy as np
import pytest

from reloc_core import Map, Result
from reloc_core.poses import Similarity, apply_pose_delta
from reloc_mapping.evaluation.metrics import EvaluationSample
from reloc_mapping.evaluation.report import write_report
from reloc_mapping.evaluation.report.report_data import build_report_data
from reloc_mapping.evaluation.report.worst_frames import MAX_ROW_COUNT, WorstFrameImages

HTML_INJECTION_NAME = "</script><img src=x onerror=document.body.remove()><!-- /*SCRIPT*/ & ü.jpg"


@pytest.fixture(scope="module")
def loaded_map(small_map):
    return Map.load(small_map)


def make_accepted_samples(poses, reported_sigma=0.01):
    """Results whose errors have a sigma of 0.01, and whose covariances are those of `reported_sigma`."""
    errors = np.random.default_rng(0).normal(0, 0.01, (len(poses), 6))
    results = [
        Result(apply_pose_delta(pose, error), reported_sigma**2 * np.eye(6), "refined", inliers=50)
        for pose, error in zip(poses, errors)
    ]
    return [EvaluationSample(f"{index}.jpg", pose, result) for index, (pose, result) in enumerate(zip(poses, results))]


def test_calibration_curve_shows_overconfidence(loaded_map):
    poses = np.tile(loaded_map.frame_poses, (8, 1, 1))
    calibrated_curve, overconfident_curve = (
        build_report_data(loaded_map, make_accepted_samples(poses, reported_sigma))["calibration"]["position"]
        for reported_sigma in (0.01, 0.003)
    )
    np.testing.assert_allclose(calibrated_curve, np.linspace(0, 1, 21), atol=0.08)
    assert overconfident_curve[19] < 0.3


def test_write_report_succeeds_when_every_query_is_rejected(loaded_map, tmp_path):
    write_report(
        tmp_path / "r.html", loaded_map, [EvaluationSample("a.jpg", np.eye(4), Result(reason="no_detail"))], "title"
    )
    assert "Poor" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize("rejected_ratio", [0, 0.05, 0.5, 0.95, 1])
def test_report_has_image_of_each_worst_frame_and_renders_few_others(loaded_map, rejected_ratio):
    samples, worst_images = make_accepted_samples(np.tile(np.eye(4), (300, 1, 1))), WorstFrameImages()
    for index in np.flatnonzero(np.random.default_rng(0).random(len(samples)) < rejected_ratio):
        samples[index] = EvaluationSample(samples[index].name, np.eye(4), Result(reason="not_in_map"))
    rendered_names = []
    for sample in samples:
        worst_images.add_sample(sample, lambda name=sample.name: rendered_names.append(name) or name.encode())
    report_data = build_report_data(loaded_map, samples, 0, worst_images)
    assert [b64decode(image).decode() for image in report_data["worst_images"]] == [
        row[0] for row in report_data["worst"]
    ]
    assert sum(worst_images.find_jpeg(sample) is not None for sample in samples) == MAX_ROW_COUNT
    assert len(rendered_names) < len(samples) / 4


def test_scene_axes_and_radius_convert_plot_coordinates_to_map_units(loaded_map):
    poses = loaded_map.frame_poses
    scene = build_report_data(loaded_map, make_accepted_samples(poses))["scene"]
    offset = np.subtract(scene["cameras"][len(poses) // 2]["at"], scene["cameras"][0]["at"]) * scene["radius"]
    actual = [offset @ scene["axes"][name] for name in "xyz"]
    np.testing.assert_allclose(actual, poses[len(poses) // 2, :3, 3] - poses[0, :3, 3], atol=0.01)


def render_report(report_path):
    """The page's HTML after its script ran, up to that script."""
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("install chromium")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]
    command = [browser, *flags, f"--user-data-dir={report_path.with_name('profile')}", report_path.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180, check=True).stdout
    return dom.partition("<script")[0]


def test_report_without_samples_shows_map_and_stored_metrics_in_current_units(loaded_map, tmp_path):
    scaled_map = loaded_map.transform_frame(Similarity(2.0), metric=True)
    write_report(tmp_path / "report.html", scaled_map, [], "title", notes=[HTML_INJECTION_NAME])
    rendered_html, metrics = render_report(tmp_path / "report.html"), loaded_map.info["held_out"]["cascade"]
    assert 'data-drawn="yes"' in rendered_html and "Worst frames" not in rendered_html
    assert f"median error {200 * metrics['median_error']:.3g} cm" in rendered_html
    assert f"<li>{html.escape(HTML_INJECTION_NAME)}</li>" in rendered_html


def test_report_renders_in_browser_and_escapes_names(loaded_map, tmp_path):
    samples = [
        *make_accepted_samples(loaded_map.frame_poses),
        EvaluationSample(HTML_INJECTION_NAME, loaded_map.frame_poses[3], Result(reason="not_in_map")),
    ]
    worst_images, jpeg = WorstFrameImages(), cv2.imencode(".jpg", np.zeros((8, 8), np.uint8))[1].tobytes()
    worst_images.add_sample(samples[-1], lambda: jpeg)
    write_report(report_path := tmp_path / "report.html", loaded_map, samples, HTML_INJECTION_NAME, 0, worst_images)
    assert not re.search(r"https?:|url\(|href=", report_path.read_text("utf-8"))
    rendered_html, escaped_name = render_report(report_path), html.escape(HTML_INJECTION_NAME)
    assert 'data-drawn="yes"' in rendered_html
    assert rendered_html.count("<img") == rendered_html.count('<img src="data:image/jpeg;base64,') == 1
    assert f'<h1 id="title">{escaped_name}</h1>' in rendered_html
    assert f"<td>{escaped_name}</td><td>refused</td><td>not_in_map: " in rendered_html
    assert f"<td>{escaped_name}</td><td>1 refused, 0 weak</td>" in rendered_html
    assert rendered_html.count("<rect") == 40
    assert f"{len(loaded_map.frame_names)} strong" in rendered_html
