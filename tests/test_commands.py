import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from command_runner import parse_json_rows, run_cli
from reloc_cli.cache_directory import open_cache_directory
from reloc_cli.cli import main
from reloc_core import Map, RelocError
from reloc_core.poses import compute_pose_error
from reloc_mapping.cache import save_entry


def test_locate_prints_row_per_image_and_continues_after_corrupt_image(small_map, small_scene, tmp_path, capsys):
    shutil.copytree(small_scene / "query", tmp_path / "query")
    image_paths = sorted((tmp_path / "query/images").iterdir())
    image_paths[1].write_bytes(image_paths[1].read_bytes()[:900])
    status, output, errors = run_cli(
        capsys, "locate", small_map, tmp_path / "query/images", "--json", "--tum", tmp_path / "poses.txt"
    )
    rows = parse_json_rows(output)
    assert status == 0
    assert [row["image"] for row in rows] == [path.name for path in image_paths]
    assert rows[1]["reason"] == "unreadable_image"
    calibration_note, error = errors.splitlines()
    assert "camera.yaml" in calibration_note and image_paths[1].name in error
    accepted_rows = [row for row in rows if row["status"] == "ok"]
    assert len(accepted_rows) >= len(image_paths) - 2
    assert np.linalg.eigvalsh(np.reshape(accepted_rows[0]["covariance"], (6, 6))).min() > 0
    assert np.allclose(
        np.loadtxt(tmp_path / "poses.txt")[:, 1:4], [row["position"] for row in accepted_rows], atol=1e-5
    )


def test_locate_starts_from_previous_pose_when_tracking(small_map, easy_query, small_queries, tmp_path, capsys):
    distant_query = max(small_queries, key=lambda query: compute_pose_error(query.truth, easy_query.truth)[1])
    sequence = [easy_query] * 3 + [distant_query]
    for index, query in enumerate(sequence):
        shutil.copy(query.path, tmp_path / f"{index}.jpg")
    arguments = "locate", small_map, tmp_path, "--camera", easy_query.path.parents[1] / "camera.yaml", "--json"
    for flags, expected in (([], [False] * 4), (["--track"], [False, True, True, False])):
        rows = parse_json_rows(run_cli(capsys, *arguments, *flags)[1])
        assert [row["source"] == "tracked" for row in rows] == expected
        for row, query in zip(rows, sequence):
            assert math.dist(row["position"], query.truth[:3, 3]) < 0.05


def test_locate_adds_pose_to_refused_rows_only_with_best_guess(small_map, small_scene, capsys):
    arguments = "locate", small_map, small_scene / "low", "--method", "regressor", "--json"
    for flags, expected in (([], False), (["--best-guess"], True)):
        refused_rows = [
            row for row in parse_json_rows(run_cli(capsys, *arguments, *flags)[1]) if row["status"] == "refused"
        ]
        assert refused_rows
        assert any("position" in row for row in refused_rows) == expected


def test_eval_and_info_report_map_metrics(small_map, small_scene, tmp_path, capsys):
    metrics = json.loads(
        run_cli(capsys, "eval", small_map, small_scene / "query", "--json", "--report", tmp_path / "r.html")[1]
    )
    assert metrics["median_error"] < 0.01
    assert (tmp_path / "r.html").stat().st_size
    assert "Held-out, cascade" in run_cli(capsys, "info", small_map)[1]


@pytest.mark.parametrize(
    ("corrupt_data", "message"),
    [
        (None, "No such file"),
        (lambda data: b"", "truncated"),
        (lambda data: data[:10], "truncated"),
        (lambda data: data[:-1000], "truncated"),
        (lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:], "damaged"),
        (lambda data: data[:8] + b"\x63" + data[9:], "newer"),
        (lambda data: b"holiday notes", "not a reloc map"),
    ],
)
def test_info_prints_one_error_line_when_map_is_invalid(small_map, tmp_path, capsys, corrupt_data, message):
    path = tmp_path / "bad.reloc"
    if corrupt_data:
        path.write_bytes(corrupt_data(small_map.read_bytes()))
    status, output, errors = run_cli(capsys, "info", path)
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert str(path) in errors and message in errors


def test_build_refuses_to_overwrite_non_map_file(small_scene, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    assert run_cli(capsys, "build", small_scene / "capture", "--out", tmp_path / "notes.txt")[0] == 1
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("option", ["--tum", "--report"])
def test_eval_overwrites_only_its_own_output_type(small_map, small_scene, tmp_path, capsys, option):
    truth_path, output_path = Path(shutil.copy(small_scene / "query/truth.txt", tmp_path)), tmp_path / "output"
    arguments = "eval", small_map, small_scene / "query", "--method", "regressor", option
    assert [run_cli(capsys, *arguments, path)[0] for path in (truth_path, tmp_path, output_path, output_path)] == [
        1,
        1,
        0,
        0,
    ]
    assert truth_path.read_bytes() == (small_scene / "query/truth.txt").read_bytes()


def test_locate_writes_trajectory_when_last_input_is_corrupt(small_map, small_scene, tmp_path, capsys):
    (tmp_path / "bad.bag").write_text("no bag")
    run_cli(capsys, "locate", small_map, small_scene / "query", tmp_path / "bad.bag", "--tum", tmp_path / "poses.txt")
    assert len(np.loadtxt(tmp_path / "poses.txt")) > 15


def test_locate_keeps_existing_trajectory_when_first_input_fails(small_map, easy_query, tmp_path, capsys):
    (tmp_path / "bad.bag").write_text("no bag")
    for path, expected_status in ((easy_query.path, 0), (tmp_path / "bad.bag", 1)):
        assert run_cli(capsys, "locate", small_map, path, "--tum", tmp_path / "poses.txt")[0] == expected_status
        assert np.loadtxt(tmp_path / "poses.txt").shape == (8,)


def test_cache_directory_keeps_checkpoints_when_write_fails(tmp_path):
    with pytest.raises(RelocError, match="cannot be written"), open_cache_directory(tmp_path / "map", []) as cache:
        save_entry(cache.path / "checkpoint", 1)
        save_entry(cache.path / "checkpoint/under a file", 2)
    assert (cache.path / "checkpoint").exists()


def interrupt_build(capture_path, map_path, note, signal_number):
    """Send the signal when `note` is printed. Return the exit status and the later stderr, once every child exited."""
    command = [Path(sys.executable).with_name("reloc"), "build", capture_path, "--out", map_path, "--effort", "quick"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        next(line for line in process.stderr if note in line)
        children = psutil.Process(process.pid).children(recursive=True)
        # A terminal sends SIGINT to the whole process group.
        (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
        errors = process.communicate(timeout=30)[1]
    assert children
    deadline = time.monotonic() + 5
    while any(map(is_running, children)):
        assert time.monotonic() < deadline, f"a child process survived signal {signal_number}"
        time.sleep(0.02)
    return process.returncode, errors


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_interrupted_build_keeps_map_and_cache_and_leaves_no_process(small_map, partial_capture_path, tmp_path):
    """The builds share one cache. The first finds no map, so it writes the instant map."""
    path = tmp_path / "map.reloc"
    status, errors = interrupt_build(partial_capture_path, path, "Reconstructing", signal.SIGKILL)
    assert status == -signal.SIGKILL and "Traceback" not in errors
    assert Map.load(path).info["effort"] == "instant"
    shutil.copy(small_map, path)
    for note, signal_number in (
        ("Reconstructing", signal.SIGINT),
        ("Reconstructing", signal.SIGTERM),
        ("Rendering", signal.SIGHUP),
    ):
        status, errors = interrupt_build(partial_capture_path, path, note, signal_number)
        assert status == 130 and "interrupted" in errors and "Traceback" not in errors, errors
        assert path.read_bytes() == small_map.read_bytes()
    assert list(tmp_path.glob(".*.work/reconstruct_surface-*"))


def test_version_is_that_of_the_project(capsys):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"reloc {project['version']}\n"
