"""Start installed nodes in other processes and communicate with them over DDS, for the demo, benchmarks and tests."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any

import rclpy
import yaml
from ament_index_python import get_package_prefix
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile

from reloc_core.errors import RelocError

DOMAIN_COUNTER = count(os.getpid())


class NodeTestHarness:
    """A node in a separate ROS domain. Exiting its `with` block terminates the processes that it started."""

    def __init__(self) -> None:
        os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
        self._domain_id = 1 + next(DOMAIN_COUNTER) % 100
        self._context = rclpy.Context()
        self._context.init(args=[], domain_id=self._domain_id)
        self.node = rclpy.create_node("probe", context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._log_files: dict[subprocess.Popen, Any] = {}

    def __enter__(self) -> NodeTestHarness:
        return self

    def __exit__(self, *_: object) -> None:
        for process, log_file in self._log_files.items():
            self.stop_node(process)
            log_file.close()
        self._executor.shutdown()
        self.node.destroy_node()
        self._context.shutdown()

    def start_node(self, executable: str, *ros_arguments: str | Path, **parameters: Any) -> subprocess.Popen:
        """As `ros2 run reloc_node EXECUTABLE --ros-args ROS_ARGUMENTS -p NAME:=VALUE`."""
        command = [Path(get_package_prefix("reloc_node"), "lib/reloc_node", executable), "--ros-args", *ros_arguments]
        for name, value in parameters.items():
            command += ["-p", f"{name}:={format_yaml_value(value)}"]
        log_file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        environment = os.environ | {"ROS_DOMAIN_ID": str(self._domain_id)}
        if executable == "relocalizer":  # as on a robot: the large shared-memory segment is for image publishers
            environment = {name: value for name, value in environment.items() if "DEFAULT_PROFILES_FILE" not in name}
        process = subprocess.Popen(command, env=environment, stdout=log_file, stderr=subprocess.STDOUT)
        self._log_files[process] = log_file
        return process

    def stop_node(self, process: subprocess.Popen) -> int:
        """Send SIGINT, or SIGKILL after 20 s, and return the exit status."""
        process.send_signal(signal.SIGINT)
        try:
            return process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            return process.wait()

    def read_output(self, process: subprocess.Popen) -> str:
        return Path(self._log_files[process].name).read_text(errors="replace")

    def collect_messages(self, message_type: type, topic: str, qos: QoSProfile | int = 1000) -> list[Any]:
        """Subscribe to `topic`. Each message is appended to the returned list while the harness spins."""
        messages: list[Any] = []
        self.node.create_subscription(message_type, topic, lambda message: messages.append(message), qos)
        return messages

    def spin_for(self, duration_seconds: float, until: Callable[[], Any] = lambda: False) -> bool:
        """Spin for `duration_seconds`, or until `until()` is true. Returns whether it was."""
        deadline = monotonic() + duration_seconds
        while not (is_done := bool(until())) and (remaining_seconds := deadline - monotonic()) > 0:
            self._executor.spin_once(timeout_sec=min(remaining_seconds, 0.05))
        return is_done

    def wait_until(
        self, condition: Callable[[], Any], description: str = "a condition", timeout_seconds: float = 60
    ) -> None:
        """Spin until `condition()` is true. Raises RelocError with the nodes' output on timeout or if a node exits."""
        running_processes = [process for process in self._log_files if process.returncode is None]

        def has_process_exited() -> bool:
            return any(process.poll() is not None for process in running_processes)

        if not self.spin_for(timeout_seconds, lambda: has_process_exited() or condition()) or has_process_exited():
            raise RelocError(
                "\n".join(
                    [f"timeout or node exit while waiting for {description}", *map(self.read_output, running_processes)]
                )
            )

    def wait_for_discovery(self, *endpoints: Any) -> None:
        """Spin until each of `endpoints`, the harness's publishers and subscriptions, has matched a peer."""
        count_getters = [
            getattr(endpoint, "get_subscription_count", None) or endpoint.get_publisher_count for endpoint in endpoints
        ]
        self.wait_until(
            lambda: all(get_count() for get_count in count_getters),
            ", ".join(endpoint.topic_name for endpoint in endpoints),
        )

    def call_service(self, service_type: Any, service_name: str, **fields: Any) -> Any:
        client = self.node.create_client(service_type, service_name)
        self.wait_until(client.service_is_ready, service_name)
        future = client.call_async(service_type.Request(**fields))
        self.wait_until(future.done, f"a response from {service_name}")
        self.node.destroy_client(client)
        return future.result()

    def set_parameter(self, node_name: str, name: str, value: Any) -> Any:
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call_service(SetParameters, f"{node_name}/set_parameters", parameters=parameters).results[0]


def format_yaml_value(value: Any) -> str:
    text = yaml.safe_dump(
        [str(value) if isinstance(value, Path) else value], default_flow_style=True, width=10**6, allow_unicode=True
    )
    return text.strip()[1:-1]
