"""Run the sourced ROS's `ros2 launch` in a harness's domain, as a terminal would."""

import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from shutil import which

import psutil

from reloc_core.errors import RelocError

SHUTDOWN_TIMEOUT_SECONDS = 30


class LaunchProcess:
    """Leaving its `with` block sends Ctrl-C, and then counts and kills the processes that outlive the launch."""

    def __init__(self, harness, *target, **arguments):
        if not which("ros2"):
            raise RelocError("there is no ros2 command; source a ROS 2 installation that has robot_localization")
        command = ["ros2", "launch", *map(str, target), *(f"{name}:={value}" for name, value in arguments.items())]
        environment = os.environ | {"ROS_DOMAIN_ID": str(harness.node.context.get_domain_id())}
        self._terminal = list(os.openpty())  # Without one, `ros2 launch` sends each node a second SIGINT.
        with tempfile.NamedTemporaryFile(prefix="reloc-launch-", suffix=".log", delete=False) as log:
            self.log_path = Path(log.name)
            self._process = subprocess.Popen(
                command, env=environment, stdin=self._terminal[1], stdout=log, stderr=log, start_new_session=True
            )
        self.orphan_count = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.exit_status is None:
            os.killpg(self._process.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(SHUTDOWN_TIMEOUT_SECONDS)
        self._process.kill()
        self._process.wait()
        psutil.wait_procs(self.find_processes(), 3)
        for orphan in self.find_processes():
            self.orphan_count += 1
            orphan.kill()
        while self._terminal:
            os.close(self._terminal.pop())

    @property
    def exit_status(self):
        return self._process.poll()

    def read_log(self):
        return self.log_path.read_text(errors="replace")

    def find_processes(self, node_name=None):
        """The live processes in the launch's session, or only that of one node."""
        processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, ProcessLookupError):
                is_member = os.getsid(process.pid) == self._process.pid and process.status() != psutil.STATUS_ZOMBIE
                if is_member and (node_name is None or f"__node:={node_name}" in process.cmdline()):
                    processes.append(process)
        return processes
