"""`reloc build --ray`, on real Ray instances in a network namespace that has only the loopback interface."""

import ipaddress
import json
import socket
import sys

import pytest

from command_runner import run_cli
from ray_programs import build_two_submaps
from subprocesses import run_python


@pytest.fixture
def run_ray_program(offline_wrapper, tmp_path):
    def run_offline(name, *arguments):
        (home := tmp_path / "home").mkdir()
        output = run_python(
            f"import ray_programs; ray_programs.{name}()", *arguments, wrapper=offline_wrapper, HOME=home
        )
        assert not list(home.iterdir())
        return json.loads(output)

    return run_offline


def test_local_instance_is_private_and_builds_identical_map_when_worker_is_killed(
    run_ray_program, small_scene, tmp_path
):
    for name in ("actual", "expected"):
        (tmp_path / name).mkdir()
    report = run_ray_program("build_with_killed_worker", small_scene / "capture", tmp_path / "actual")
    build_two_submaps(small_scene / "capture", tmp_path / "expected", None)
    assert (tmp_path / "actual/site.reloc").read_bytes() == (tmp_path / "expected/site.reloc").read_bytes()
    assert report["addresses"] and all(ipaddress.ip_address(address).is_loopback for address in report["addresses"])
    assert not any("dashboard/dashboard.py" in command for command in report["commands"])
    assert report["remaining"] == []


def test_cluster_runs_task_and_names_file_that_worker_cannot_read(run_ray_program, tmp_path):
    message = run_ray_program("run_with_own_cluster", tmp_path)
    assert (tmp_path / "result").exists()
    assert message.startswith(f"{tmp_path}/unshared.jpg: the Ray worker on ") and "same path on every node" in message


def test_build_fails_early_when_ray_is_missing_or_address_is_unusable(capsys, tmp_path, monkeypatch):
    def assert_build_fails(address, expected):
        status, _, error = run_cli(capsys, "build", tmp_path / "capture", "--out", tmp_path / "map", "--ray", address)
        assert status == 1 and expected in error and error.count("\n") == 1

    for address in ("", "auto", "localhost:port", "ray://localhost:1", "localhost:99999"):
        assert_build_fails(address, "give local, or the head node's HOST:PORT")
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        assert_build_fails(f"127.0.0.1:{closed_socket.getsockname()[1]}", "cannot connect")
    monkeypatch.setitem(sys.modules, "ray", None)
    assert_build_fails("local", 'pip install ".[ray]"')
