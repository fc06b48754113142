"""Programs that tests/test_ray.py runs in a network namespace. Each prints a JSON value."""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil

from reloc_core import RelocError
from reloc_core.runtime.threads import configure_thread_pools
from reloc_mapping.build import build_site
from reloc_mapping.cache import Cache
from reloc_mapping.capture.formats import read_capture
from reloc_mapping.ray_cluster import Task, connect_to_ray, run_on_ray
from site_scene import SETTINGS, make_region
from subprocesses import run_python


def build_two_submaps(capture_path, directory, ray_address):
    capture = read_capture(capture_path, directory)
    capture = replace(capture, frames=capture.frames[:6])
    regions = [make_region(capture.frames, range(3), range(4)), make_region(capture.frames, range(3, 6), range(2, 6))]
    build_site(capture, regions, Cache(directory), SETTINGS, ray_address)[0].save(directory / "site.reloc")


def kill_first_worker(directory):
    """Once a stage has finished, kill its worker. Return the instance's listening addresses and command lines."""
    while not any(directory.glob("preprocess_capture-*")):
        assert threading.main_thread().is_alive()
        time.sleep(0.02)
    addresses, commands = [], {}
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            addresses += [connection.laddr.ip for connection in process.net_connections() if not connection.raddr]
            commands[process] = " ".join(process.cmdline())
    next(process for process, command in commands.items() if command.startswith("ray::run_task")).kill()
    return addresses, list(commands.values())


def build_with_killed_worker():
    capture_path, directory = map(Path, sys.argv[1:])
    configure_thread_pools()
    killing = ThreadPoolExecutor().submit(kill_first_worker, directory)
    build_two_submaps(capture_path, directory, "local")
    addresses, commands = killing.result(0)
    remaining = psutil.wait_procs(psutil.Process().children(recursive=True), 10)[1]
    print(json.dumps({"addresses": addresses, "commands": commands, "remaining": list(map(str, remaining))}))


def run_with_own_cluster():
    with connect_to_ray("local") as ray:
        program = "import ray_programs; ray_programs.run_tasks_at_address()"
        print(run_python(program, ray.get_runtime_context().gcs_address, sys.argv[1]))


def run_tasks_at_address():
    address, directory = sys.argv[1], Path(sys.argv[2])
    run_on_ray(address, [Task(partial(Path.touch, directory / "result"), [directory], 1, 1e6)])
    try:
        run_on_ray(address, [Task(print, [directory / "unshared.jpg"], 1, 1e6)])
    except RelocError as error:
        print(json.dumps(str(error)))
