"""A relocalizer in another process, driven through its lifecycle and parameter services."""

from collections import Counter
from contextlib import contextmanager

import psutil
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from reloc_msgs.msg import State

from reloc_node.harness.node_harness import NodeTestHarness
from reloc_node.relocalizer.settings import Settings

STATE_QOS = QoSProfile(depth=1000, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class RelocalizerClient:
    def __init__(self, harness, map_path, **parameters):
        self.harness, self.map_path, self._clients = harness, str(map_path), {}
        self.process = harness.start_node("relocalizer", map=map_path, **parameters)
        self.states = harness.collect_messages(State, "reloc/state", STATE_QOS)

    def call_async(self, service_type, name, **fields):
        if name not in self._clients:
            self._clients[name] = self.harness.node.create_client(service_type, name)
        self.harness.wait_until(self._clients[name].service_is_ready, name)
        return self._clients[name].call_async(service_type.Request(**fields))

    def wait_for_response(self, future):
        self.harness.wait_until(future.done, "a response", timeout_seconds=20)
        return future.result()

    def call_service(self, service_type, name, **fields):
        return self.wait_for_response(self.call_async(service_type, name, **fields))

    def change_state(self, transition):
        """`transition` is a label or an id."""
        message = Transition(label=transition) if isinstance(transition, str) else Transition(id=transition)
        return self.call_service(ChangeState, "relocalizer/change_state", transition=message).success

    def get_state(self):
        return self.call_service(GetState, "relocalizer/get_state").current_state.label

    def set_parameters(self, **values):
        messages = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        return self.call_service(
            SetParametersAtomically, "relocalizer/set_parameters_atomically", parameters=messages
        ).result

    def reset_node(self, **parameters):
        """Transition to the unconfigured state, with default parameters except for `parameters`."""
        for transition in {"active": ["deactivate", "cleanup"], "inactive": ["cleanup"]}.get(self.get_state(), []):
            assert self.change_state(transition)
        defaults = vars(Settings(map=self.map_path)) | {"use_sim_time": False}
        assert self.set_parameters(**defaults | parameters).successful

    def activate_node(self, **parameters):
        self.reset_node(**parameters)
        assert self.change_state("configure") and self.change_state("activate")

    def count_resources(self):
        """The process's threads, and the node's endpoints by topic or service name."""
        node, counts = self.harness.node, Counter(threads=psutil.Process(self.process.pid).num_threads())
        for topic, _ in node.get_topic_names_and_types():
            endpoints = node.get_publishers_info_by_topic(topic) + node.get_subscriptions_info_by_topic(topic)
            counts.update((info.endpoint_type.name, topic) for info in endpoints if info.node_name != node.get_name())
        counts.update({name: node.count_services(name) for name, _ in node.get_service_names_and_types()})
        return +counts

    def wait_for_state(self, reason):
        """Wait until reloc/state has `reason`, which is empty when localized, and return the message."""
        self.harness.wait_until(lambda: self.states and self.states[-1].reason == reason, f"the state {reason!r}", 20)
        return self.states[-1]

    def assert_resources(self, expected):
        self.harness.spin_for(10, lambda: self.count_resources() == expected)
        actual = self.count_resources()
        assert actual == expected, f"leaked: {actual - expected}; missing: {expected - actual}"

    def count_baseline_resources(self):
        """Count the resources of the unconfigured node, after waiting for DDS discovery to finish."""
        self.wait_for_state("unconfigured")
        self.harness.wait_until(lambda: not self.harness.node.count_publishers("reloc/pose"), "discovery")
        self.harness.wait_until(lambda: not self.harness.node.count_services("reloc/localize"), "the idle service")
        self.harness.spin_for(0.3)
        return self.count_resources()


@contextmanager
def start_relocalizer(map_path, autostart=False, **parameters):
    with NodeTestHarness() as harness:
        client = RelocalizerClient(harness, map_path, autostart=autostart, **parameters)
        yield client
        assert harness.stop_node(client.process) == 0, harness.read_output(client.process)
