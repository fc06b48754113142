"""Time a quick build and locating, on an idle machine and beside a busy loop on one of its cores.

.venv/bin/python benchmarks/contention.py
"""

import json
import os
import subprocess
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from common import DATA_DIRECTORY, create_parser, get_or_build_map, print_header, print_row, run_locate
from reloc_core import Localizer, load_camera
from reloc_core.imaging.images import read_image

ROUND_COUNT = 5  # of locating, alternating between idle and busy


@contextmanager
def occupy_core():
    core = max(os.sched_getaffinity(0))
    with subprocess.Popen(["taskset", "--cpu-list", str(core), "sh", "-c", "while :; do :; done"]) as process:
        try:
            yield
        finally:
            process.kill()


def print_comparison(name, unit, measure, round_count):
    def measure_under(load):
        with load():
            return measure()

    rounds = [[measure_under(load) for load in (nullcontext, occupy_core)] for _ in range(round_count)]
    idle, busy = np.median(rounds, axis=0)
    print_row(name, f"{idle:.1f} {unit}", f"{busy:.1f} {unit}", f"{busy / idle:.2f}")


def time_quick_build(capture):
    with TemporaryDirectory() as directory:
        start_time = time.monotonic()
        get_or_build_map(Path(directory), "quick", capture, "--effort", "quick")
        return time.monotonic() - start_time


def time_command(*arguments):
    return np.median([json.loads(line)["ms"] for line in run_locate(*arguments).splitlines()])


def main():
    cache_directory, scene = create_parser(__doc__).parse_args().work, DATA_DIRECTORY / "scenes/kitchen"
    map_path = get_or_build_map(cache_directory, "kitchen", scene / "capture")
    localizer, camera = Localizer.load(map_path), load_camera(scene / "query/camera.yaml")
    images = [read_image(file) for file in sorted((scene / "query/images").iterdir())]
    mirrored_images = [cv2.flip(image, 1) for image in images[::10]]

    def time_library(queries):
        return np.median([localizer.locate(image, camera).ms for image in queries])

    print_header("Kitchen", "Idle", "Beside a busy loop", "Ratio")
    print_comparison("`reloc locate`, per image", "ms", lambda: time_command(map_path, scene / "query"), ROUND_COUNT)
    print_comparison("`Localizer.locate`", "ms", lambda: time_library(images), ROUND_COUNT)
    print_comparison("A refusal, after matching", "ms", lambda: time_library(mirrored_images), ROUND_COUNT)
    print_comparison("`reloc build --effort quick`", "s", lambda: time_quick_build(scene / "capture"), 1)


if __name__ == "__main__":
    main()
