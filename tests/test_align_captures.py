"""`reloc align` on a map whose captures share names and stamps, and the report that it writes."""

import json
import re
from functools import partial

import numpy as np
import pytest

from alignment_scene import load_released_map, run_align, split_captures
from reloc_mapping.evaluation.trajectory_output import write_trajectory

TRUE_MAP = split_captures(load_released_map())


@pytest.fixture
def align(capsys, tmp_path):
    return partial(run_align, capsys, tmp_path, TRUE_MAP)


def write_rows(path, indices, prefix):
    poses = TRUE_MAP.frame_poses
    rows = [f"{prefix(i)}{TRUE_MAP.frame_names[i]} {' '.join(map(str, poses[i, :3, 3]))}" for i in indices]
    path.write_text("\n".join(rows))
    return path


def test_positions_need_capture_of_shared_name(align, tmp_path):
    path = write_rows(tmp_path / "p.txt", [1, 9, 21, 31], lambda index: "")
    assert "write one of 0:000000.jpg, 1:000000.jpg, or give --capture" in align("--positions", path)[1]
    assert "give one of 0 (capture), 1 (evening)" in align("--positions", path, "--capture", 2)[1]
    np.testing.assert_allclose(
        align("--positions", path, "--capture", 1)[0].frame_poses, TRUE_MAP.frame_poses, atol=1e-6
    )
    write_rows(path, [0, 9, 20, 31], lambda index: f"{index % 2}:")
    np.testing.assert_allclose(align("--positions", path)[0].frame_poses, TRUE_MAP.frame_poses, atol=1e-6)


def test_distance_may_span_two_captures(align):
    distance = np.linalg.norm(TRUE_MAP.frame_poses[0, :3, 3] - TRUE_MAP.frame_poses[9, :3, 3])
    assert "names 2 of the map's frames" in align("--distance", "000000.jpg", "000004.jpg", distance)[1]
    assert "names 0 of the map's frames" in align("--distance", "0:000000.jpg", "1:000044.jpg", distance)[1]
    aligned, _ = align("--distance", "0:000000.jpg", "1:000004.jpg", distance)
    assert aligned.map_from_local.scale == pytest.approx(1)


@pytest.mark.parametrize("has_names", [False, True])
def test_trajectory_that_matches_two_captures_needs_capture(align, tmp_path, has_names):
    write_trajectory(path := tmp_path / "t.txt", enumerate(TRUE_MAP.frame_poses[1::2]))
    if has_names:
        path.write_text(re.sub(r"(?m)^(\d+)\S*", lambda match: f"{match[1]:0>6}.jpg", path.read_text()))
    assert "matches frames of captures 0 (capture), 1 (evening)" in align("--trajectory", path)[1]
    assert "poor fit" in align("--trajectory", path, "--capture", 0)[1]
    np.testing.assert_allclose(
        align("--trajectory", path, "--capture", 1)[0].frame_poses, TRUE_MAP.frame_poses, atol=1e-4
    )


def test_align_writes_report_in_new_units_and_keeps_other_file(align, tmp_path):
    _, output = align("--positions", write_rows(tmp_path / "p.txt", [0, 8, 20, 30], lambda index: "0:"))
    report_path = tmp_path / "out.reloc.html"
    report = json.loads(re.search(r'application/json">(.*?)</script>', report_path.read_text("utf-8"))[1])
    assert report["scene"]["unit"] == "m" and "median error 0.224 cm" in report["verdict"]
    assert report["notes"] == output.splitlines()[:-1]
    assert report["scene"]["cameras"][1]["name"] == "1:000000.jpg"
    report_path.write_text("my notes")
    assert "is not a report" in align("--metric")[1] and report_path.read_text() == "my notes"
