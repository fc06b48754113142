"""Convert a list of nodes to a launch description."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from launch import LaunchContext, LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    GroupAction,
    OpaqueFunction,
    RegisterEventHandler,
)
from launch.event_handlers import OnProcessStart
from launch.logging import get_logger, launch_config
from launch_ros.actions import Node

from reloc_node.launching import ConfigurationError
from reloc_node.launching.arguments import ARGUMENTS
from reloc_node.launching.configuration import Configuration, get_defaults
from reloc_node.launching.nodes import ATRIUM_MAP, RVIZ, NodeSpec
from reloc_node.launching.prerequisites import check_prerequisites
from reloc_node.launching.supervision import Supervisor, is_top_level


def create_description(nodes: Sequence[NodeSpec], **default_overrides: Any) -> LaunchDescription:
    """`default_overrides` replace the defaults in ARGUMENTS."""
    nodes = [*nodes, RVIZ]
    defaults = get_defaults(nodes, default_overrides)

    def start_nodes(context: LaunchContext) -> list[Any]:
        supervisor = Supervisor(may_shut_down=is_top_level(description, context))
        given = dict(context.launch_configurations)
        try:
            configuration = Configuration(nodes, defaults, given, given.get("ros_namespace") or "")
            check_prerequisites(configuration)
            return ActionFactory(configuration, supervisor).create_actions(given)
        except (ConfigurationError, OSError) as error:  # An exception would shut a parent down.
            return supervisor.report_failure(context, f"no node was started: {error}")

    # No argument is declared as required, because a parent would raise for a missing one.
    declarations = [
        DeclareLaunchArgument(name, default_value="", description=describe_argument(name, default))
        for name, default in defaults.items()
    ]
    # The group's scope keeps the declarations out of the parent's launch configurations.
    description = LaunchDescription([GroupAction([*declarations, OpaqueFunction(function=start_nodes)])])
    return description


def describe_argument(name: str, default: Any) -> str:
    suffix = "" if default in (None, "") else f". If unset: {str(default).lower()}"
    return ARGUMENTS[name].description + suffix


class ActionFactory:
    def __init__(self, configuration: Configuration, supervisor: Supervisor) -> None:
        self._configuration, self._supervisor = configuration, supervisor

    def create_actions(self, launch_configurations: dict[str, Any]) -> list[Any]:
        nodes = [node for node in self._configuration.nodes if node != ATRIUM_MAP]
        actions = [action for node in nodes for action in self._create_node_actions(node)]
        if ATRIUM_MAP not in self._configuration.nodes:
            return actions
        # By the end of the build, a parent's group has dropped its parameters and remappings from the context.
        restore = OpaqueFunction(function=lambda context: context.launch_configurations.update(launch_configurations))
        on_exit = self._create_step_handler("building the map", [GroupAction([restore, *actions])])
        return [self._create_node(ATRIUM_MAP, on_exit=on_exit)]

    def _create_node_actions(self, node: NodeSpec) -> list[Any]:
        if node.is_visualization:
            return [self._create_node(node)]
        name = self._configuration.get_node_name(node)
        respawn, delay_seconds = (self._configuration.values[key] for key in ("respawn", "respawn_delay"))

        def on_exit(event: Any, context: LaunchContext) -> list[Any]:
            if context.is_shutdown:
                return []
            message = f"{name} exited with status {event.returncode}"
            if respawn:
                get_logger("reloc").error(f"{message}; restarting it in {delay_seconds:g} s")
                return []
            return self._supervisor.report_failure(context, f"{message}; respawn:=true would restart it")

        def on_start(event: Any, _: LaunchContext) -> ExecuteProcess:
            command = [sys.executable, "-m", "reloc_node.launching.activation", name, str(event.pid)]
            on_activated = self._create_step_handler(f"activating {name}", [])
            return ExecuteProcess(cmd=command, name="activation", output="screen", on_exit=on_activated)

        action = self._create_node(node, respawn=respawn, respawn_delay=delay_seconds, on_exit=on_exit)
        if node.needs_activation and self._configuration.is_autostarted(node):
            return [RegisterEventHandler(OnProcessStart(target_action=action, on_start=on_start)), action]
        return [action]

    def _create_step_handler(self, step: str, next_actions: list[Any]) -> Any:
        """The exit handler of a process that is expected to exit with status 0."""

        def on_exit(event: Any, context: LaunchContext) -> list[Any]:
            if context.is_shutdown:
                return []
            if event.returncode:
                return self._supervisor.report_failure(context, f"{step} failed with status {event.returncode}")
            return next_actions

        return on_exit

    def _create_node(self, node: NodeSpec, **options: Any) -> Node:
        configuration = self._configuration
        return Node(
            package=node.package,
            executable=node.executable,
            name=node.name,
            namespace=configuration.namespace,
            parameters=configuration.write_parameter_files(node, Path(launch_config.log_dir)),
            remappings=configuration.get_remappings(node),
            arguments=configuration.get_command_arguments(node),
            output="screen",
            **options,
        )
