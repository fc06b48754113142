"""Publishes a node's rows (DiagnosticStatus messages) on /diagnostics."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from reloc_node.common.messages import read_clock_stamp

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR


class Problem(NamedTuple):
    level: bytes  # WARN or ERROR
    name: str  # a stable identifier, such as no_images
    advice: str  # the cause and the fix


class DiagnosticsPublisher:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._logged_errors: dict[str, set[str]] = {}
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def make_row(self, subject: str, problems: Iterable[Problem], values: Mapping[str, Any]) -> DiagnosticStatus:
        """The row `<node name>: <subject>`. Logs each ERROR problem that the subject's previous row did not have."""
        problems = list(problems)
        errors = {name: advice for level, name, advice in problems if level == ERROR}
        for name, advice in errors.items():
            if name not in self._logged_errors.get(subject, ()):
                self._node.get_logger().warning(f"{name}: {advice}")
        self._logged_errors[subject] = set(errors)
        return DiagnosticStatus(
            name=f"{self._node.get_name()}: {subject}",
            hardware_id=self._node.get_fully_qualified_name(),
            level=max((level for level, _, _ in problems), default=OK),
            message=" | ".join(f"{name}: {advice}" for _, name, advice in problems) or "ok",
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )

    def publish(self, rows: Iterable[DiagnosticStatus]) -> None:
        message = DiagnosticArray(status=list(rows))
        message.header.stamp = read_clock_stamp(self._node.get_clock())
        self._publisher.publish(message)

    def close(self) -> None:
        self._node.destroy_publisher(self._publisher)
