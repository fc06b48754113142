"""max_rate, reloc/pause and reloc/resume. A skipped image stays in the middleware, and is never deserialized."""

from collections.abc import Callable

from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from std_srvs.srv import Trigger

from reloc_node.relocalizer.camera_subscriber import CameraSubscriber


class Throttle:
    """One timer resumes all cameras, so that synchronized ones keep the same stamps. `on_toggle` gets `is_paused`."""

    def __init__(
        self, node: Node, cameras: list[CameraSubscriber], max_rate: float, on_toggle: Callable[[bool], None]
    ) -> None:
        self._node, self._cameras, self._on_toggle = node, cameras, on_toggle
        self.is_paused = False
        clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._timer = node.create_timer(1 / max_rate, self._resume_cameras, clock=clock) if max_rate else None
        self._services = [
            node.create_service(Trigger, "reloc/pause", lambda *_: self._set_paused(True)),
            node.create_service(Trigger, "reloc/resume", lambda *_: self._set_paused(False)),
        ]

    def close(self) -> None:
        if self._timer:
            self._node.destroy_timer(self._timer)
        for service in self._services:
            self._node.destroy_service(service)

    def _resume_cameras(self) -> None:
        if not self.is_paused:
            for camera in self._cameras:
                camera.resume_reading()

    def _set_paused(self, is_paused: bool) -> Trigger.Response:
        if is_paused != self.is_paused:
            self.is_paused = is_paused
            for camera in self._cameras:
                camera.suspend_reading()
            self._on_toggle(is_paused)
            self._resume_cameras()
        return Trigger.Response(success=True, message="paused" if is_paused else "running")
