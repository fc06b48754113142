"""The main function of every node."""

import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import Event
from time import monotonic
from typing import Any

import rclpy
from rcl_interfaces.msg import SetParametersResult
from rcl_interfaces.srv import SetParameters, SetParametersAtomically
from rclpy.exceptions import ParameterException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from reloc_core.errors import RelocError
from reloc_core.runtime.threads import configure_thread_pools
from reloc_node.common.managed_node import ManagedNode

FLUSH_SECONDS = 0.1  # spin time after a shutdown transition, in which pending responses are sent


def run_node(make_node: Callable[[], Node]) -> int:
    """Spin until Ctrl-C or SIGTERM, and return the exit status.

    A RelocError from `make_node` ends the process with one line. An exception from a callback is logged.
    """
    configure_thread_pools()
    # rclpy's handlers shut the context down while a callback is still publishing, and `ros2 launch` signals twice.
    stop_event = Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:  # an argument or a parameter file that rcl cannot parse
        print(f"reloc: {str(error).partition(', at /')[0]}", file=sys.stderr)
        return 1
    node, executor = None, SingleThreadedExecutor()
    try:
        node = make_node()
        guard_parameter_services(node)
        executor.add_node(node)
        spin_until(node, stop_event.is_set, 0.2)
        if isinstance(node, ManagedNode):
            node.finalize()
            deadline = monotonic() + FLUSH_SECONDS
            spin_until(node, lambda: monotonic() > deadline, FLUSH_SECONDS / 5)
    except (RelocError, ParameterException) as error:
        print(f"reloc: {error}", file=sys.stderr)
        return 1
    finally:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_IGN)
        if node is not None:
            node.destroy_node()
        executor.shutdown(timeout_sec=1.0)
        rclpy.try_shutdown()
    return 0


def spin_until(node: Node, condition: Callable[[], bool], poll_seconds: float) -> None:
    while rclpy.ok() and not condition():
        with log_exceptions(node):
            node.executor.spin_once(timeout_sec=poll_seconds)


@contextmanager
def log_exceptions(node: Node) -> Iterator[None]:
    """Suppress an exception and log its traceback."""
    try:
        yield
    except Exception:
        log_traceback(node)


def log_traceback(node: Node) -> None:
    node.get_logger().error(traceback.format_exc(), throttle_duration_sec=10.0)


def guard_parameter_services(node: Node) -> None:
    """rclpy raises for a request with an unknown parameter type, and then sends no response."""
    for service in node.services:
        if service.srv_type in (SetParameters, SetParametersAtomically):
            service.callback = partial(set_parameters_or_reject, service.callback)


def set_parameters_or_reject(callback: Callable, request: Any, response: Any) -> Any:
    try:
        return callback(request, response)
    except Exception as error:
        rejection = SetParametersResult(successful=False, reason=str(error))
        if isinstance(response, SetParameters.Response):
            response.results += [rejection] * (len(request.parameters) - len(response.results))
        else:
            response.result = rejection
        return response
