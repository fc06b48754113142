"""The relocalizer's lifecycle: configuring loads the map and the masks, and activating starts the pipeline."""

import os
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial

from rcl_interfaces.msg import SetParametersResult
from rcl_interfaces.srv import SetParameters
from rclpy.lifecycle import LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter

from reloc_core import RelocError
from reloc_core.image_mask import ImageMask
from reloc_node.common.heartbeat import Heartbeat
from reloc_node.common.managed_node import ManagedNode, destroy_new_entities_on_error
from reloc_node.common.node_runner import run_node
from reloc_node.relocalizer.floors.floor import Floor
from reloc_node.relocalizer.localize_service import LocalizeService
from reloc_node.relocalizer.pipeline import Pipeline
from reloc_node.relocalizer.settings import Settings, convert_to_setting, validate_parameter
from reloc_node.relocalizer.state import StatePublisher
from reloc_node.relocalizer.terrain.search_thread import has_search_thread

SUCCESS, FAILURE = TransitionCallbackReturn.SUCCESS, TransitionCallbackReturn.FAILURE
SWAPPED_PARAMETERS = {"map", "map_frame"}


class Relocalizer(ManagedNode):
    def __init__(self) -> None:
        super().__init__("relocalizer")
        self._floors: list[Floor] = []
        self._masks: list[ImageMask | None] = []
        self._pipeline: Pipeline | None = None
        Settings.declare_parameters(self)
        self.add_on_set_parameters_callback(self._on_parameters)
        self._heartbeat, self._state_publisher = Heartbeat(self), StatePublisher(self)
        self._service = LocalizeService(self)
        self._state_publisher.reset_state("unconfigured")
        service = next(service for service in self.services if service.srv_type is SetParameters)
        service.callback = partial(self._on_set_parameters_request, service.callback)
        if self.get_parameter("autostart").value and not self.autostart():
            raise SystemExit(1)

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        try:
            settings = Settings.from_node(self)
            if len({self.resolve_topic_name(name) for name in settings.cameras}) < len(settings.cameras):
                raise RelocError(f"cameras is {list(settings.cameras)}, which names a topic twice; list each once")
            self._masks = settings.load_masks()
            self._load_floors(settings)
        except Exception as error:  # rclpy would not log it
            return self._report_failure("unconfigured", str(error))
        return SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        settings = Settings.from_node(self)
        try:
            with destroy_new_entities_on_error(self):
                self._pipeline = Pipeline(self, settings, self._floors, self._masks, self._state_publisher)
        except Exception as error:
            advice = "check `cameras` and the remappings; to change a parameter, clean the node up first"
            return self._report_failure("inactive", f"activation failed: {error}; {advice}")
        self._service.open(self._pipeline.requests)
        self._heartbeat.start()
        self._log_floors()
        return SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._stop_pipeline("inactive")

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._floors = []
        return self._stop_pipeline("unconfigured")

    on_error = on_cleanup

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._floors = []
        return self._stop_pipeline("shutdown")

    def _stop_pipeline(self, reason: str) -> TransitionCallbackReturn:
        pipeline, self._pipeline = self._pipeline, None
        if pipeline:
            pipeline.close()
            self._service.close()
        self._heartbeat.stop()
        self._state_publisher.reset_state(reason, self._floors)
        return SUCCESS

    def _report_failure(self, reason: str, message: str) -> TransitionCallbackReturn:
        message = " ".join(message.split())
        self.get_logger().error(message)
        self._state_publisher.reset_state(reason, self._floors, message)
        return FAILURE

    def _load_floors(self, settings: Settings) -> None:
        floors = settings.load_floors()
        if self._pipeline:
            self._pipeline.set_floors(floors)  # If it raises, the current floors stay.
        self._floors = floors
        if self._pipeline:
            self._log_floors()
        else:
            self._state_publisher.reset_state("inactive", self._floors)

    def _log_floors(self) -> None:
        for floor in self._floors:
            self.get_logger().info(f"Using the map {floor.path} in the frame {floor.frame}")

    def _on_set_parameters_request(
        self, callback: Callable, request: SetParameters.Request, response: SetParameters.Response
    ) -> SetParameters.Response:
        """rclpy applies parameters one by one. A request with a map and a frame, as of `ros2 param load`, is atomic."""
        if not {message.name for message in request.parameters} >= SWAPPED_PARAMETERS:
            return callback(request, response)
        result = self.set_parameters_atomically(list(map(Parameter.from_parameter_msg, request.parameters)))
        return SetParameters.Response(results=[result] * len(request.parameters))

    def _on_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        try:
            for parameter in parameters:
                validate_parameter(parameter.name, parameter.value)
            if self._floors:
                self._apply_while_configured({parameter.name: parameter.value for parameter in parameters})
        except Exception as error:  # if the new map fails to load for any reason, the current one stays in use
            self.get_logger().error(f"Nothing changed: {error}")
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _apply_while_configured(self, values: dict) -> None:
        """Load a new `map`, with its `map_frame`. Raises RelocError if `values` changes any other setting."""
        settings = Settings.from_node(self)
        changes = {
            name: convert_to_setting(values[name]) for name in values.keys() & {item.name for item in fields(settings)}
        }
        for name in changes.keys() - (SWAPPED_PARAMETERS if "map" in changes else set()):
            if changes[name] != getattr(settings, name):
                advice = "set it together with map" if name == "map_frame" else "clean the node up first"
                raise RelocError(f"{name} is read when the node is configured; {advice}")
        if "map" in changes:
            self._load_floors(replace(settings, **changes))


def main() -> int:
    exit_status = run_node(Relocalizer)
    if has_search_thread():  # Python would wait for a cancelled search, and `ros2 launch` sends SIGKILL after 10 s.
        os._exit(exit_status)
    return exit_status
