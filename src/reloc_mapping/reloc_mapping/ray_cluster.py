"""Running build tasks on Ray. Workers read the capture and write their results through a shared file system."""

import logging
import os
import secrets
import signal
import socket
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from reloc_core.errors import RelocError
from reloc_core.runtime.command_line import describe_error
from reloc_core.runtime.threads import configure_thread_pools, count_available_cores
from reloc_mapping.cache import compute_source_digest
from reloc_mapping.parallel import WorkerKilledError
from reloc_mapping.progress import track_progress

LOCAL_ADDRESS, LOOPBACK_HOSTS = "local", ("127.0.0.1", "localhost", "::1")
CONNECTION_TIMEOUT_SECONDS = 10
MAX_RETRY_COUNT = 3  # of a task whose worker is killed
OBJECT_STORE_BYTES = 10**8  # Only arguments pass through it.
MAX_SOCKET_DIRECTORY_LENGTH = 20  # Ray adds about 80 characters, and a socket's path has at most 107.


@dataclass(frozen=True)
class Task:
    function: Callable[[], None]
    paths: list[Path]  # that the worker must be able to read
    core_count: int
    memory_bytes: float


def check_ray_address(address: str) -> None:
    """Raise RelocError unless Ray is installed, and `address` is "local" or accepts connections."""
    if not find_spec("ray"):
        raise RelocError('--ray needs Ray; install it with pip install ".[ray]" in a clone of reloc, or omit --ray')
    if address == LOCAL_ADDRESS:
        return
    try:
        url = urlsplit(f"//{address}")
        if not (url.hostname and url.port) or url.netloc != address:
            raise ValueError
        socket.create_connection((url.hostname, url.port), CONNECTION_TIMEOUT_SECONDS).close()
    except ValueError:
        raise RelocError(f"--ray {address}: not an address; give local, or the head node's HOST:PORT") from None
    except OSError as error:
        raise RelocError(f"--ray {address}: cannot connect ({error.strerror or error}); start the cluster") from error


@contextmanager
def connect_to_ray(address: str) -> Iterator[Any]:
    """Yield the `ray` module, connected to the cluster at `address` or to a new one on the loopback interface."""
    is_local = address == LOCAL_ADDRESS
    variables = {"RAY_USAGE_STATS_ENABLED": "0"}
    if is_local or urlsplit(f"//{address}").hostname in LOOPBACK_HOSTS:
        variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this binds Ray to the loopback
    if is_local:  # Without a token, any user of this machine could submit tasks.
        variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    parent = "/tmp" if len(gettempdir()) > MAX_SOCKET_DIRECTORY_LENGTH else None
    with (
        patch.dict(os.environ, variables),
        TemporaryDirectory("", "ray", parent, ignore_cleanup_errors=True) as directory,
    ):
        import ray

        options = {"num_cpus": count_available_cores(), "object_store_memory": OBJECT_STORE_BYTES}
        local_options = {**options, "include_dashboard": False, "_temp_dir": directory} if is_local else {}
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        try:
            # Even with the dashboard and usage statistics off, the API server queries cloud metadata addresses.
            with patch("ray._private.node.Node.start_api_server"):
                try:
                    ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local_options)
                except Exception as error:  # Ray raises the base class too
                    raise RelocError(f"--ray {address}: {summarize_error(error)}; check the cluster") from error
            signal.signal(signal.SIGTERM, sigterm_handler)
            yield ray
        finally:
            ray.shutdown()


def run_on_ray(address: str, tasks: Sequence[Task]) -> None:
    """Run each task in a process of its own. If that is killed, only its task runs again."""
    with redirect_stdout(sys.stderr), connect_to_ray(address) as ray:  # Ray prints its notes on standard output.
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        largest_node: dict[str, float] = max(nodes, key=lambda resources: resources["CPU"], default={})
        run_remotely = ray.remote(max_calls=1, max_retries=MAX_RETRY_COUNT, retry_exceptions=[WorkerKilledError])(
            run_task
        )
        pending = [
            run_remotely.options(
                num_cpus=min(task.core_count, largest_node.get("CPU", task.core_count)),
                memory=int(min(task.memory_bytes, largest_node.get("memory", task.memory_bytes))),
            ).remote(task, Path.cwd(), compute_source_digest())
            for task in tasks
        ]
        for _ in track_progress(tasks, "Building submaps on Ray", len(tasks)):
            (finished,), pending = ray.wait(pending)
            try:
                ray.get(finished)
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, ImportError):
                    raise RelocError(f"a Ray worker: {error.cause}; install this reloc on every node") from error
                if describe_error(error.cause):
                    raise error.cause from None
                raise
            except ray.exceptions.RayError as error:
                raise RelocError(f"--ray {address}: {summarize_error(error)}; run the command again") from error


def run_task(task: Task, working_directory: Path, source_digest: bytes) -> None:
    worker_name = f"the Ray worker on {socket.gethostname()}"
    if compute_source_digest() != source_digest:
        raise RelocError(f"{worker_name} has another version of reloc; install this one on every node")
    with suppress(OSError):  # It matters only to relative paths, which are checked next.
        os.chdir(working_directory)
    if missing_path := next((path for path in task.paths if not os.access(path, os.R_OK)), None):
        raise RelocError(f"{missing_path}: {worker_name} cannot read it; mount it at the same path on every node")
    configure_thread_pools()
    task.function()


def summarize_error(error: Exception) -> str:
    return textwrap.shorten(str(error), 200).rstrip(".") or type(error).__name__
