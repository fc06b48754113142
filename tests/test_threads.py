"""Thread limits. benchmarks/contention.py measures their effect on speed."""

import json
import os

import pytest

from reloc_core.runtime import threads
from subprocesses import run_python

CGROUP_V1_PERIOD_FILE = {"cpu,cpuacct/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("cgroups", "files", "expected"),
    [
        ("0::/", {}, 16),
        ("0::/", {"cpu.max": "max 100000\n"}, 16),
        ("0::/", {"cpu.max": "250000 100000\n"}, 2),
        ("0::/", {"cpu.max": "20000 100000\n"}, 1),
        ("0::/", {"cpu.max": "3200000 100000\n"}, 16),
        ("0::/robot.slice/a:b", {"robot.slice/cpu.max": "300000 100000", "robot.slice/a:b/cpu.max": "max 100000"}, 3),
        (
            "5:memory:/x\n4:cpu,cpuacct:/docker/abc",
            CGROUP_V1_PERIOD_FILE | {"cpu,cpuacct/cpu.cfs_quota_us": "400000\n"},
            4,
        ),
        ("4:cpu,cpuacct:/", CGROUP_V1_PERIOD_FILE | {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}, 16),
    ],
)
def test_core_count_is_limited_by_cgroup_quota(tmp_path, monkeypatch, cgroups, files, expected):
    for name, text in (files | {"cgroup": cgroups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "PROCESS_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(threads, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)
    assert threads.count_available_cores() == expected


def test_core_count_is_limited_by_affinity():
    program = "from reloc_core.runtime.threads import count_available_cores; print(count_available_cores())"
    assert run_python(program, wrapper=["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]) == "1\n"


def test_command_limits_every_thread_pool_to_cgroup_quota(tmp_path):
    program = """
import json, os, sys
from pathlib import Path
from reloc_core.runtime import threads
from reloc_cli.cli import main
threads.CGROUP_ROOT = Path(sys.argv[1])
threads.PROCESS_CGROUPS = threads.CGROUP_ROOT / "cgroup"
main(["info", "missing.reloc"])
assert "torch" not in sys.modules and os.environ["OMP_WAIT_POLICY"] == "PASSIVE"
import cv2, open3d, threadpoolctl, torch, reloc_mapping.surface
thread_counts = [cv2.getNumThreads(), open3d.utility.get_max_threads(), torch.get_num_threads()]
print(json.dumps(thread_counts + [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]))
"""
    (tmp_path / "cgroup").write_text("0::/\n")
    (tmp_path / "cpu.max").write_text("100000 100000\n")
    thread_counts = json.loads(run_python(program, tmp_path))
    assert len(thread_counts) > 4 and set(thread_counts) == {1}


def test_library_limits_blas_threads_only_during_locate():
    program = """
import os
from concurrent.futures import ThreadPoolExecutor
import cv2, scipy.linalg, threadpoolctl

def get_settings():
    variables = {name: value for name, value in os.environ.items() if "THREADS" in name or "OMP" in name}
    return [pool["num_threads"] for pool in threadpoolctl.threadpool_info()], cv2.getNumThreads(), variables

threadpoolctl.threadpool_limits(3)
expected = get_settings()
from reloc_core import Localizer, localizer
assert get_settings() == expected
shared_localizer = Localizer.load("format-2.reloc")
image = shared_localizer.map.keyframes.decode_image(1)
with ThreadPoolExecutor(4) as pool:
    assert all(result.ok for result in pool.map(shared_localizer.locate, [image] * 12))
assert get_settings() == expected
localizer.is_blank = lambda image: print(max(get_settings()[0]))
shared_localizer.locate(image)
"""
    assert run_python(program) == "1\n"
