"""A lifecycle node that rejects invalid transitions, and that Nav2's lifecycle manager can take over."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic, sleep

from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.node import Node, NodeNameNonExistentError

MAX_DISCOVERY_SECONDS = 1.0  # by which the graph's list of a node's clients may lag that node's request
MANAGER_SERVICE_SUFFIX = "/manage_nodes"


class ManagedNode(LifecycleNode):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._is_autostarted = False  # and no transition has been made since
        service = next(service for service in self.services if service.srv_type is ChangeState)
        self._change_state, service.callback = service.callback, self._on_change_state

    def autostart(self) -> bool:
        """Configure and activate. Returns whether both succeeded."""
        triggers = self.trigger_configure, self.trigger_activate
        self._is_autostarted = all(trigger() == TransitionCallbackReturn.SUCCESS for trigger in triggers)
        return self._is_autostarted

    def finalize(self) -> None:
        """Make the shutdown transition, unless the node is finalized already."""
        request = ChangeState.Request(transition=Transition(label="shutdown"))
        if self._get_state_label() != "finalized":
            self._change_state(request, ChangeState.Response())

    def _get_state_label(self) -> str:
        return self._state_machine.current_state[1]

    def _on_change_state(self, request: ChangeState.Request, response: ChangeState.Response) -> ChangeState.Response:
        requested = request.transition.label or request.transition.id
        # Nav2's manager starts with `configure`, and aborts the bringup of all its nodes if that fails.
        if self._is_autostarted and requested in ("configure", Transition.TRANSITION_CONFIGURE) and has_manager(self):
            self.get_logger().info("A lifecycle manager takes over; set autostart to false to configure only once")
            self.trigger_deactivate()
            self.trigger_cleanup()
        # rclpy raises for an invalid id.
        if not any(requested in transition[:2] for transition in self._state_machine.available_transitions):
            self.get_logger().warning(f"transition {requested!r} is invalid in the state {self._get_state_label()}")
            return ChangeState.Response(success=False)
        self._is_autostarted = False
        return self._change_state(request, response)


def has_manager(node: Node) -> bool:
    """Whether a node with the service of Nav2's lifecycle manager has a client for `node`'s transitions."""
    service_name = f"{node.get_fully_qualified_name()}/change_state"
    deadline = monotonic() + MAX_DISCOVERY_SECONDS
    while has_manager_service(node.get_service_names_and_types()) and monotonic() < deadline:
        for peer in node.get_node_names_and_namespaces():
            with suppress(NodeNameNonExistentError):
                is_client = service_name in dict(node.get_client_names_and_types_by_node(*peer))
                if is_client and has_manager_service(node.get_service_names_and_types_by_node(*peer)):
                    return True
        sleep(0.05)
    return False


def has_manager_service(names_and_types: list[tuple[str, list[str]]]) -> bool:
    return any(name.endswith(MANAGER_SERVICE_SUFFIX) for name, _ in names_and_types)


@contextmanager
def destroy_new_entities_on_error(node: Node) -> Iterator[None]:
    """If the block raises, destroy the publishers, subscriptions, services and timers that it created."""

    def list_entities() -> dict:
        return {
            **dict.fromkeys(node.publishers, node.destroy_publisher),
            **dict.fromkeys(node.subscriptions, node.destroy_subscription),
            **dict.fromkeys(node.services, node.destroy_service),
            **dict.fromkeys(node.timers, node.destroy_timer),
        }

    existing_entities = list_entities()
    try:
        yield
    except Exception:
        for entity, destroy in list_entities().items():
            if entity not in existing_entities:
                destroy(entity)
        raise
