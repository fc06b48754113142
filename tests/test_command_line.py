"""Unusual names, numbers and sizes produce one escaped line of output, and never a traceback."""

import os
import shutil
import signal
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reloc_cli.cli import main
from reloc_core import Map
from reloc_core.runtime.command_line import run_command
from reloc_core.runtime.terminal import escape_text
from subprocesses import run_python

MAP_PATH = Path(__file__).with_name("format-2.reloc")
UNSAFE_NAME, ESCAPED_NAME = os.fsdecode(b"a\x1b[2J\n\xff"), r"a\x1b[2J\n\xff"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_escape_text_changes_only_unsafe_characters():
    assert escape_text(f"{UNSAFE_NAME} \u202e\x9b ü 写真\u202f\\") == f"{ESCAPED_NAME} \\u202e\\x9b ü 写真\u202f\\"


@given(st.binary().map(os.fsdecode))
def test_escape_text_returns_one_encodable_line_and_is_idempotent(name):
    escaped = escape_text(name)
    assert len(escaped.encode().decode().splitlines()) <= 1 and escape_text(escaped) == escaped


def test_eval_and_locate_escape_names_in_errors_results_and_report(capsys):
    map_path = shutil.copy(MAP_PATH, f"{UNSAFE_NAME}.reloc")
    Path("images").mkdir()
    image = cv2.imencode(".png", Map.load(MAP_PATH).keyframes.decode_image(1))[1].tobytes()
    for name, content in {"plain.png": image, f"{UNSAFE_NAME}.png": image, f"{UNSAFE_NAME}.jpg": b"text"}.items():
        Path("images", name).write_bytes(content)
    assert main(["locate", map_path, "images", "--tum", f"{UNSAFE_NAME}.txt"]) == 0
    output, errors = capsys.readouterr()
    assert output.count("\n") == 3 and f"{ESCAPED_NAME}.png: at " in output
    error, calibration_note = errors.splitlines()
    assert f"{ESCAPED_NAME}.jpg" in error and calibration_note.startswith("no calibration")
    assert len(np.loadtxt(Path(f"{UNSAFE_NAME}.txt"))) == 2
    Path("truth.txt").write_text("plain.png 0 0 0 0 0 0 1\n")
    assert main(["eval", map_path, ".", "--report", f"{UNSAFE_NAME}.html"]) == 0
    assert r'"title":"a\\x1b[2J\\n\\xff.reloc' in Path(f"{UNSAFE_NAME}.html").read_text("utf-8")


def test_argument_error_escapes_name(capsys):
    with pytest.raises(SystemExit):
        main(["info", "map", UNSAFE_NAME])
    assert f"unrecognized arguments: {ESCAPED_NAME}\n" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["build", "mesh", "study", "render"])
@pytest.mark.parametrize("seed", [-1, 10**30])
def test_command_refuses_seed_out_of_range(capsys, command, seed):
    assert main([command, "unread", "--out", "out.glb", "--seed", str(seed)]) == 1
    assert "--seed from 0 to" in capsys.readouterr().err


@pytest.mark.parametrize(
    "allocate_memory",
    [lambda: bytearray(2**60), lambda: np.empty(2**60, np.uint8), lambda: cv2.repeat(np.eye(1), 2**29, 2**29)],
)
def test_run_command_reports_failed_allocation(capsys, allocate_memory):
    assert run_command("reloc", allocate_memory) == 1
    assert capsys.readouterr().err.startswith("reloc: out of memory; ")


@pytest.mark.parametrize(("handler", "expected_status"), [(signal.SIG_DFL, 130), (signal.SIG_IGN, 0)])
def test_run_command_treats_sighup_as_interrupt_except_under_nohup(handler, expected_status):
    previous_handler = signal.signal(signal.SIGHUP, handler)
    try:
        assert run_command("reloc", lambda: signal.raise_signal(signal.SIGHUP)) == expected_status
    finally:
        signal.signal(signal.SIGHUP, previous_handler)


def test_oversized_file_is_refused_before_slow_imports(tmp_path):
    program = """
import os, sys
from reloc_cli.cli import main
os.chdir(sys.argv[1])
sys.stderr = sys.stdout
for command in sys.argv[2:]:
    assert main([*command.split(), "--out", "out.glb"]) == 1
assert not {"torch", "open3d", "trimesh"} & sys.modules.keys()
"""
    with Path("large.ply").open("wb") as stream:
        stream.truncate(8 * 10**9)
    commands = [f"{command} unread --mesh large.ply" for command in ("build", "mesh", "study")]
    commands += ["render large.ply", "build unread --init large.ply"]
    lines = run_python(program, tmp_path, *commands).splitlines()
    assert len(lines) == len(commands) and all("large.ply: is larger than the limit" in line for line in lines)
