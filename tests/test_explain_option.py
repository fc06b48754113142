"""The images of `--explain`, and their directory."""

import shutil

import cv2
import numpy as np
import pytest

from command_runner import run_cli
from reloc_core.imaging.images import read_image
from reloc_core.verification.evidence import LandmarkState
from reloc_mapping.evaluation.explanation.directory import ExplanationDirectory
from reloc_mapping.evaluation.explanation.drawing import MARKERS, MASK_COLOR, PANEL_SIDE_PIXELS


def count_color_pixels(image, color):
    return np.count_nonzero(np.abs(image.astype(int) - color).max(axis=2) < 30)


def test_explain_draws_located_blank_and_unreadable_images(small_map, easy_query, tmp_path, capsys):
    (directory := tmp_path / "images").mkdir()
    image = read_image(easy_query.path)
    cv2.imwrite(directory / "located.png", image)
    cv2.imwrite(directory / "blank.png", 0 * image)
    (directory / "unreadable\udcff\n.png").write_text("notes")
    cv2.imwrite(tmp_path / "mask.png", np.pad(np.full((40, 64), 255, np.uint8), ((8, 0), (0, 0))))
    arguments = "locate", small_map, directory, "--mask", tmp_path / "mask.png", "--explain", tmp_path / "new/explain"
    assert [run_cli(capsys, *arguments)[0] for _ in range(2)] == [0, 0]
    blank, located, unreadable = map(read_image, sorted((tmp_path / "new/explain").iterdir()))
    assert located.shape[1] > 2 * PANEL_SIDE_PIXELS > blank.shape[1] and len(unreadable) < len(blank)
    inlier_color = MARKERS[LandmarkState.INLIER][0]
    assert count_color_pixels(located, inlier_color) > 1000 and count_color_pixels(blank, inlier_color) == 0
    assert count_color_pixels(blank, 0.6 * np.array(MASK_COLOR)) == pytest.approx(PANEL_SIDE_PIXELS**2 / 8, rel=0.1)


def test_explain_refuses_directories_with_inputs_or_other_files(small_map, easy_query, tmp_path, capsys):
    for name in ("query", "photos"):
        (tmp_path / name).mkdir()
        shutil.copy(easy_query.path, tmp_path / name / "a.jpg")
    original_paths = sorted(tmp_path.rglob("*"))
    for name in (".", "query", "query/explain", "photos", "photos/a.jpg"):
        status, output, errors = run_cli(capsys, "locate", small_map, tmp_path / "query", "--explain", tmp_path / name)
        assert (status, output, errors.count("\n")) == (1, "", 1) and "choose another --explain" in errors
    assert sorted(tmp_path.rglob("*")) == original_paths
    assert (tmp_path / "photos/a.jpg").read_bytes() == easy_query.path.read_bytes()


def test_write_image_gives_each_query_its_own_file_inside_directory(tmp_path):
    directory = ExplanationDirectory(tmp_path / "explain", [])
    for name in ("a.jpg", "A.png", "a-2.jpg", "rear/a.jpg", "../../b.jpg", "/c.jpg", "v.mp4@1.500000", "..", "é" * 300):
        directory.write_image(name, b"")
    expected_stems = ["a", "A-2", "a-2-2", "rear_a", "b", "c", "v.mp4@1.500000", "image", "é" * 100]
    assert set(tmp_path.rglob("*.jpg")) == {tmp_path / "explain" / f"{stem}.jpg" for stem in expected_stems}


def test_eval_writes_explanations_and_embeds_worst_in_report(small_map, small_scene, small_queries, tmp_path, capsys):
    outputs = "--explain", tmp_path / "explain", "--report", tmp_path / "report.html"
    assert run_cli(capsys, "eval", small_map, small_scene / "query", *outputs)[0] == 0
    assert len(list((tmp_path / "explain").iterdir())) == len(small_queries)
    assert (tmp_path / "report.html").read_text("utf-8").count('"/9j/') == 12  # how a JPEG file starts in Base64
