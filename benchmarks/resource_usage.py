"""Measure the wall time, CPU time and peak memory of a command, its worker processes included."""

import os
import resource
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from threading import Event

import psutil

SAMPLE_INTERVAL_SECONDS = 0.25


@dataclass(frozen=True)
class ResourceUsage:
    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int
    core_count: int


def sample_process_tree(root, stop_event):
    """Return the tree's CPU seconds and its peak resident set size. Reading the proportional one slows the command."""
    cpu_seconds_by_process, peak_bytes = {}, 0
    while not stop_event.wait(SAMPLE_INTERVAL_SECONDS):
        total_bytes = 0
        with suppress(psutil.Error):  # The root has exited.
            for process in (root, *root.children(recursive=True)):
                with suppress(psutil.Error):
                    cpu_times = process.cpu_times()
                    cpu_seconds_by_process[process] = cpu_times.user + cpu_times.system
                    total_bytes += process.memory_info().rss
        peak_bytes = max(peak_bytes, total_bytes)
    return sum(cpu_seconds_by_process.values()), peak_bytes


def measure_command(command, stdout=subprocess.DEVNULL):
    """Run `command` and return its ResourceUsage. Raise CalledProcessError if it fails."""
    start_time, stop_event = time.monotonic(), Event()
    with subprocess.Popen(list(map(str, command)), stdout=stdout) as process, ThreadPoolExecutor(1) as executor:
        sampling = executor.submit(sample_process_tree, psutil.Process(process.pid), stop_event)
        try:
            _, status, rusage = os.wait4(process.pid, 0)
            wall_seconds = time.monotonic() - start_time
        finally:
            stop_event.set()
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), process.args)
    # A child inherits this process's ru_maxrss, so only a larger value is its own.
    is_inherited = rusage.ru_maxrss <= resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Both sources are lower bounds. Sampling misses short peaks and the last interval of each process. rusage misses
    # the workers of a fork server, and has the peak memory of one process only.
    sampled_cpu_seconds, sampled_peak_bytes = sampling.result()
    return ResourceUsage(
        wall_seconds,
        max(sampled_cpu_seconds, rusage.ru_utime + rusage.ru_stime),
        max(sampled_peak_bytes, 0 if is_inherited else rusage.ru_maxrss * 1024),
        os.process_cpu_count(),
    )
