"""The step of atrium.launch.py that builds a missing map."""

import os
import signal
import subprocess
from time import monotonic, sleep

import psutil


def test_atrium_map_leaves_no_traceback_process_or_file_when_interrupted_while_rendering(tmp_path):
    command = ["atrium_map", "--map", tmp_path / "atrium.reloc"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        children, deadline = [], monotonic() + 60
        while not any(child.cpu_times().user > 1 for child in children) and monotonic() < deadline:
            sleep(0.1)
            children = psutil.Process(process.pid).children()
        os.killpg(process.pid, signal.SIGINT)  # as a terminal sends it
        error_output = process.communicate(timeout=30)[1]
    assert process.returncode == 130 and "Traceback" not in error_output
    assert children and not any(child.is_running() for child in children)
    assert not list(tmp_path.iterdir())
