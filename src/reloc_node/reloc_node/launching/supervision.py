"""Report a failure: in the log and the exit status always, and by a shutdown only from the top-level launch file."""

import sys
from pathlib import Path
from typing import Any

from launch import LaunchContext, LaunchDescription, events
from launch.actions import IncludeLaunchDescription, Shutdown
from launch.logging import get_logger


def is_top_level(description: LaunchDescription, context: LaunchContext) -> bool:
    """Whether `description` is that of the file on the `ros2 launch` command line.

    `ros2 launch` starts by emitting an event that includes that file. Nested includes, from any frontend, run while
    that same event is handled, but are not its direct children. A parent can emit such an event too, hence `sys.argv`.
    """
    event = context.get_locals_as_dict().get("event")
    if not isinstance(event, events.IncludeLaunchDescription) or len(event.launch_description.entities) != 1:
        return False
    (include,) = event.launch_description.entities
    if not isinstance(include, IncludeLaunchDescription):
        return False
    source = include.launch_description_source
    is_named = source.location in sys.argv or {"reloc_node", Path(source.location).name} <= set(sys.argv)
    return is_named and source.get_launch_description(context) is description


class Supervisor:
    def __init__(self, may_shut_down: bool) -> None:
        self._may_shut_down = may_shut_down

    def report_failure(self, context: LaunchContext, message: str) -> list[Any]:
        """Return the actions to run."""
        get_logger("reloc").error(message)
        # LaunchService's exception handler sets the exit status to 1, without a shutdown.
        context.asyncio_loop.call_exception_handler({"message": "reloc failed, so ros2 launch will exit with status 1"})
        actions = [Shutdown(reason=message)] if self._may_shut_down else []
        self._may_shut_down = False  # launch_ros raises on a second shutdown event.
        return actions
