"""Configure and activate one lifecycle node, then exit: python -m reloc_node.launching.activation NODE_NAME PID

launch_ros and Nav2's lifecycle manager send each transition once. After a crash, DDS lists the dead process's services
until its lease expires, so that request can be lost, and both then wait forever. This polls the state instead, and so
repeats a lost request.
"""

import os
import signal
import sys
from time import monotonic, sleep
from typing import Any

import rclpy
from lifecycle_msgs.msg import State, Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

POLL_INTERVAL_SECONDS = 0.05
RESPONSE_TIMEOUT_SECONDS = 1.0
ACTIVATION_TIMEOUT_SECONDS = 600.0  # Loading a large pose graph blocks the node's services.
NEXT_TRANSITIONS = {
    State.PRIMARY_STATE_UNCONFIGURED: Transition(id=Transition.TRANSITION_CONFIGURE, label="configure"),
    State.PRIMARY_STATE_INACTIVE: Transition(id=Transition.TRANSITION_ACTIVATE, label="activate"),
}


def call_service(node: Node, client: Any, request: Any) -> Any:
    """The response, or None after a timeout."""
    if not client.wait_for_service(RESPONSE_TIMEOUT_SECONDS):
        return None
    future = client.call_async(request)
    rclpy.spin_until_future_complete(node, future, timeout_sec=RESPONSE_TIMEOUT_SECONDS)
    return future.result() if future.done() else None


def is_running(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except ProcessLookupError:
        return False
    return True


def activate_node(node: Node, target_name: str, target_pid: int) -> str | None:
    """Return None once the target is active or has exited, or else an error message."""
    state_client = node.create_client(GetState, f"{target_name}/get_state")
    transition_client = node.create_client(ChangeState, f"{target_name}/change_state")
    deadline = monotonic() + ACTIVATION_TIMEOUT_SECONDS
    pending: dict[int, Any] = {}  # state id: the future of the transition requested in that state
    while monotonic() < deadline:
        response = call_service(node, state_client, GetState.Request())
        state = response.current_state.id if response else State.PRIMARY_STATE_UNKNOWN
        if state == State.PRIMARY_STATE_ACTIVE or not is_running(target_pid):
            return None
        if state == State.PRIMARY_STATE_FINALIZED:
            return f"{target_name} was finalized before it became active; see its log"
        if state in NEXT_TRANSITIONS and transition_client.wait_for_service(RESPONSE_TIMEOUT_SECONDS):
            transition = NEXT_TRANSITIONS[state]
            if state in pending and pending[state].done() and not pending[state].result().success:
                return f"{target_name} failed to {transition.label}; see its log"
            pending[state] = transition_client.call_async(ChangeState.Request(transition=transition))
            rclpy.spin_until_future_complete(node, pending[state], timeout_sec=RESPONSE_TIMEOUT_SECONDS)
        sleep(POLL_INTERVAL_SECONDS)
    return f"{target_name} is not active after {ACTIVATION_TIMEOUT_SECONDS:g} s"


if __name__ == "__main__":
    signal.signal(signal.SIGINT, lambda *_: os._exit(0))  # The launch is shutting down.
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    error_message = activate_node(rclpy.create_node(f"_reloc_activation_{os.getpid()}"), sys.argv[1], int(sys.argv[2]))
    rclpy.shutdown()
    sys.exit(error_message)
