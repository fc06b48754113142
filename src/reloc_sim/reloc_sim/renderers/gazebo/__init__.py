"""The Gazebo renderer: a dedicated headless `gz sim` process, stepped once for each pose."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.geometry.mesh import Mesh
from reloc_core.geometry.view import View
from reloc_core.poses import Array, make_pose, pose_to_quaternion
from reloc_sim.renderers.gazebo.bridge import POSE_STRUCT
from reloc_sim.renderers.gazebo.installation import BRIDGE_PATH, find_gazebo
from reloc_sim.renderers.gazebo.world import write_world

STARTUP_TIMEOUT_SECONDS, FRAME_TIMEOUT_SECONDS = 120.0, 60.0
OPTICAL_FROM_BODY = np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]])  # Gazebo's camera has x forward, y left and z up

# Waits for EOF on stdin, which also arrives if this process is killed, then removes $1 and kills its process group.
WATCHDOG_SCRIPT = 'trap "" HUP; read _; rm -rf "$1"; kill -KILL 0'

Process = subprocess.Popen[bytes]


@dataclass
class GazeboRenderer:
    """Unlike in the embedded renderer, back faces are culled, so they occlude nothing."""

    camera: Camera
    origin: Array
    server: Process
    bridge: Process
    connection: socket.socket
    log_path: Path

    def render(self, map_from_camera: Array) -> View:
        world_from_body = make_pose(map_from_camera[:3, :3] @ OPTICAL_FROM_BODY, map_from_camera[:3, 3] - self.origin)
        with suppress(ConnectionError):  # receive_bytes reports the failure
            self.connection.sendall(POSE_STRUCT.pack(*world_from_body[:3, 3], *pose_to_quaternion(world_from_body)))
        width, height = self.camera.size
        rgb = self.receive_bytes(3 * width * height, FRAME_TIMEOUT_SECONDS).reshape(height, width, 3)
        depth = self.receive_bytes(4 * width * height, FRAME_TIMEOUT_SECONDS).view(np.float32).reshape(height, width)
        depth = np.nan_to_num(depth, posinf=0, neginf=0)
        return View(self.camera, map_from_camera, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR) * (depth > 0)[..., None], depth)

    def receive_bytes(self, byte_count: int, timeout_seconds: float) -> Array:
        data, received_count, deadline = np.empty(byte_count, np.uint8), 0, time.monotonic() + timeout_seconds
        while received_count < byte_count:
            for name, process in [("Gazebo", self.server), ("Gazebo's Python client", self.bridge)]:
                if process.poll() is not None:
                    raise self.abort_with_error(f"{name} ended with status {process.returncode}")
            if time.monotonic() > deadline:
                raise self.abort_with_error(f"Gazebo gave no frame in {timeout_seconds:g} s")
            with suppress(TimeoutError, ConnectionError):
                received_count += self.connection.recv_into(data[received_count:].data)
        return data

    def abort_with_error(self, message: str) -> RelocError:
        """Kill the bridge, and return an error with `message` and the last 8 log lines."""
        self.bridge.kill()  # so that a late frame is never returned for the next pose
        self.bridge.wait()
        self.connection.shutdown(socket.SHUT_RDWR)
        log_tail = "".join(f" | {line}" for line in self.log_path.read_text(errors="replace").splitlines()[-8:])
        return RelocError(f"{message}; try again, or use --renderer embedded{log_tail}")


@contextmanager
def opened(mesh: Mesh, camera: Camera) -> Iterator[GazeboRenderer]:
    installation = find_gazebo()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="reloc-gazebo-")))
        connection, bridge_socket = (stack.enter_context(endpoint) for endpoint in socket.socketpair())
        connection.settimeout(0.2)
        environment = installation.environment | {
            "GZ_IP": "127.0.0.1",  # with GZ_PARTITION: discovery is local, and isolated from other Gazebos
            "GZ_PARTITION": directory.name,
            "HOME": str(directory),  # for Gazebo's logs and settings
            # Another version of Mesa would resize a shared shader cache's index, and so crash Gazebo with SIGBUS.
            "XDG_CACHE_HOME": str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "reloc", "gazebo")),
        }
        start_process = stack.enter_context(open_process_group(directory, environment))
        server = start_process(
            installation.gz_path, "sim", "-s", "--headless-rendering", write_world(directory, mesh, camera)
        )
        bridge = start_process(
            installation.python_path, BRIDGE_PATH, str(bridge_socket.fileno()), pass_fds=[bridge_socket.fileno()]
        )
        renderer = GazeboRenderer(camera, mesh.center, server, bridge, connection, directory / "log")
        renderer.receive_bytes(1, STARTUP_TIMEOUT_SECONDS)
        yield renderer


@contextmanager
def open_process_group(directory: Path, environment: dict[str, str]) -> Iterator[Callable[..., Process]]:
    """Yield a function that starts processes in `directory`.

    They and their children are killed when the context exits or this process terminates.
    """
    watchdog = subprocess.Popen(
        ["sh", "-c", WATCHDOG_SCRIPT, "watchdog", directory], stdin=subprocess.PIPE, process_group=0
    )
    processes = []

    def start_process(*command: str | Path, pass_fds: tuple[int, ...] = ()) -> Process:
        with (directory / "log").open("ab") as log_file:
            process = subprocess.Popen(
                command,
                cwd=directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                pass_fds=pass_fds,
                process_group=watchdog.pid,
            )
        processes.append(process)
        return process

    try:
        yield start_process
    finally:
        os.killpg(watchdog.pid, signal.SIGKILL)
        for process in (watchdog, *processes):
            process.communicate()
