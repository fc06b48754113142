"""Runs Python in a new process, for behaviour that depends on import order or on process-wide state."""

import os
import subprocess
import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]
# Variables that reloc sets in the test process, and those that disable ONNX Runtime's telemetry on a CI server.
REMOVED_PREFIXES = ("OMP_", "OPENBLAS_NUM", "LP_", "OPENCV_", "ORT_", "HF_HUB_DISABLE", "XDG_", "CI", "GITHUB_")


def make_user_environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(REMOVED_PREFIXES)}
    return inherited | {name: str(value) for name, value in variables.items()}


def run_python(program, *arguments, wrapper=(), **variables):
    """The standard output of `program`, which must exit with status 0."""
    command = [*wrapper, sys.executable, "-c", program, *map(str, arguments)]
    environment = make_user_environment(**variables)
    process = subprocess.run(
        command, cwd=REPOSITORY_ROOT / "tests", env=environment, capture_output=True, text=True, timeout=300
    )
    assert process.returncode == 0, process.stderr
    return process.stdout
