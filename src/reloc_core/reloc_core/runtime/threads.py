"""Thread limits for native libraries. A spin-waiting pool is many times slower than one thread if a core is busy."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath
from threading import Lock

import cv2
from threadpoolctl import ThreadpoolController

PROCESS_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

_blas_limit_lock = Lock()


def count_available_cores() -> int:
    """The cores in this process's affinity mask, limited by its cgroup CPU quotas, rounded down."""
    return max(1, int(min([os.process_cpu_count() or 1, *read_cpu_quotas()])))


def read_cpu_quotas() -> Iterator[float]:
    """The quota, in cores, of each of this process's cgroups and of their ancestors that has one."""
    for line in PROCESS_CGROUPS.read_text().splitlines() if PROCESS_CGROUPS.exists() else []:
        _, controllers, cgroup = line.split(":", 2)
        file_names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # cgroup v1, or v2
        relative_path = PurePosixPath(cgroup.lstrip("/"))
        for ancestor in (relative_path, *relative_path.parents):
            directory = CGROUP_ROOT / controllers / ancestor
            with suppress(OSError):
                quota, period = " ".join((directory / name).read_text() for name in file_names).split()
                if quota not in ("max", "-1"):
                    yield int(quota) / int(period)


def configure_thread_pools() -> None:
    """Set process-wide limits, before torch or Mesa is loaded. Only reloc's own executables call this.

    A variable that the user has set keeps its value.
    """
    core_count = count_available_cores()
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OMP_NUM_THREADS", str(core_count))  # torch, with its MKL and oneDNN
    os.environ.setdefault("LP_NUM_THREADS", str(core_count))  # Mesa's software rasterizer
    cv2.setNumThreads(min(core_count, cv2.getNumThreads()))
    # OpenBLAS has no passive mode. Large jobs run several single-threaded calls in a ThreadPoolExecutor instead.
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        find_blas_libraries().limit(limits=1)


@cache
def find_blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS on one thread inside the block, and restore the program's own setting after it."""
    # The setting is process-wide. A second thread would save the first one's limit, and later restore that.
    if not _blas_limit_lock.acquire(blocking=False):
        yield
        return
    try:
        with find_blas_libraries().limit(limits=1):
            yield
    finally:
        _blas_limit_lock.release()
