"""Output validation and atomic writes: no command overwrites or deletes an input or an unrelated file."""

import os
import stat
import sys
from pathlib import Path

import pytest
import trimesh

from reloc_cli.cli import main
from reloc_core import RelocError
from reloc_core.io.files import wrap_write_errors, write_atomically, write_directory
from reloc_core.io.outputs import EMPTY_DIRECTORY, Output, OutputKind, check_outputs
from reloc_mapping.evaluation.trajectory_output import TRAJECTORY_MAGIC_BYTES
from reloc_sim.atrium.__main__ import main as atrium_main
from reloc_sim.io.glb import is_reloc_glb
from reloc_sim.io.mesh_file import save_glb
from target_board import make_board_mesh

TEXT_KIND = OutputKind.from_magic_bytes("a text", b"TEXT")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_directory_tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("output_names", "expected"),
    [
        (["input"], "is also an input"),
        (["symlink"], "is also an input"),
        (["hard_link"], "is also an input"),
        (["new", "directory/../new"], "overlaps"),
        (["new", "new/child"], "overlaps"),
        (["other"], "is not a text"),
        (["directory"], "is not a text"),
        (["fifo"], "is not a text"),
        (["other/child"], "Not a directory"),
        (["loop"], "symbolic links"),
        (["n" * 300], "name too long"),
    ],
)
def test_check_outputs_raises_and_modifies_nothing(output_names, expected):
    Path("input").write_text("TEXT")
    Path("other").write_text("T")
    Path("symlink").symlink_to("input")
    Path("hard_link").hardlink_to("input")
    Path("loop").symlink_to("loop")
    Path("directory").mkdir()
    os.mkfifo("fifo")
    initial_tree = read_directory_tree()
    with pytest.raises(RelocError, match=expected):
        check_outputs([Output(Path(name), "--out", TEXT_KIND) for name in output_names], [Path("input"), None])
    assert read_directory_tree() == initial_tree


def test_check_outputs_accepts_own_kind_and_creates_nothing():
    Path("earlier").write_text("TEXT 1")
    Path("empty").touch()
    Path("volume/lost+found").mkdir(parents=True)
    initial_tree = read_directory_tree()
    outputs = [Output(Path(name), "--out", TEXT_KIND) for name in ("earlier", "empty", "new/child")]
    check_outputs([*outputs, Output(None, "--tum", TEXT_KIND), Output(Path("volume"), "--out", EMPTY_DIRECTORY)])
    assert read_directory_tree() == initial_tree


def test_write_atomically_preserves_symlink_and_mode():
    target = Path("n" * 255)
    target.write_text("old")
    target.chmod(0o640)
    Path("link").symlink_to(target)
    with write_atomically(Path("link")) as stream:
        stream.write(b"new")
    assert Path("link").is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o640
    assert read_directory_tree() == {target: b"new", Path("link"): b"new"}


def test_wrap_write_errors_reports_full_disk():
    with pytest.raises(RelocError, match=r"map: .*the disk is full"), wrap_write_errors(Path("map")):
        Path("/dev/full").write_bytes(b"data")


def test_write_directory_fills_existing_directory_in_place():
    """A mount point cannot be replaced by a rename, so the inode must stay."""
    Path("volume").mkdir()
    inode = Path("volume").stat().st_ino
    with pytest.raises(KeyboardInterrupt), write_directory(Path("volume")) as directory:
        (directory / "incomplete").touch()
        raise KeyboardInterrupt
    with write_directory(Path("volume")) as directory:
        (directory / "result").write_text("1")
    assert Path("volume").stat().st_ino == inode
    assert read_directory_tree() == {Path("volume"): False, Path("volume/result"): b"1"}


def test_write_directory_keeps_result_when_rename_fails():
    with pytest.raises(RelocError, match=r"the result is in .*\.partial"), write_directory(Path("views")) as directory:
        (directory / "result").write_text("1")
        Path("views/other").mkdir(parents=True)
    assert (directory / "result").read_text() == "1"


def test_is_reloc_glb_distinguishes_user_meshes():
    save_glb(make_board_mesh(), Path("reloc.glb"))
    trimesh.creation.box().export("user.glb")
    Path("text.glb").write_text("notes")
    assert [is_reloc_glb(Path(f"{name}.glb")) for name in ("reloc", "user", "text")] == [True, False, False]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("mesh capture --out user.glb", "is not a mesh that reloc wrote"),
        ("mesh capture --out reloc.glb --mesh reloc.glb", "is also an input"),
        ("mesh capture --out user.glb/new.glb", "Not a directory"),
        ("mesh mistyped --out new.glb", "mistyped"),
        ("build mistyped --out new.reloc", "mistyped"),
        ("build capture --out map.reloc --init map.reloc", "is also an input"),
        ("build capture --out notes", "notes.html: exists already"),
        ("eval map.reloc queries --truth poses.txt --tum poses.txt", "is also an input"),
        ("eval map.reloc queries --tum queries/truth.txt", "is also an input"),
        ("eval map.reloc queries --tum new --report new", "overlaps"),
        ("locate map.reloc queries --tum user.glb/new", "Not a directory"),
        ("study scene --out notes.html", "is not a study"),
        ("render reloc.glb --out queries", "is not an empty directory"),
    ],
)
def test_command_rejects_invalid_output_before_processing(capsys, command, expected):
    trimesh.creation.box().export("user.glb")
    save_glb(make_board_mesh(), Path("reloc.glb"))
    Path("queries").mkdir()
    contents = {"map.reloc": b"RELOCMAP", "notes.html": b"notes"}
    for name, content in (contents | dict.fromkeys(["poses.txt", "queries/truth.txt"], TRAJECTORY_MAGIC_BYTES)).items():
        Path(name).write_bytes(content)
    initial_tree = read_directory_tree()
    assert main(command.split()) == 1
    stderr = capsys.readouterr().err
    assert stderr.count("\n") == 1 and expected in stderr
    assert read_directory_tree() == initial_tree


@pytest.mark.parametrize(
    ("options", "expected"),
    [("--mesh notes", "is not a mesh"), ("--mesh scene", "overlaps"), (f"--seed {10**30}", "--seed from 0")],
)
def test_atrium_rejects_invalid_option_before_processing(monkeypatch, capsys, options, expected):
    Path("notes").write_text("notes")
    monkeypatch.setattr(sys, "argv", ["atrium", "scene", "--small", *options.split()])
    with pytest.raises(SystemExit, match="1"):
        atrium_main()
    assert expected in capsys.readouterr().err
    assert read_directory_tree() == {Path("notes"): b"notes"}
