"""Render views of a mesh in Gazebo: ros2 launch reloc_sim render.launch.py mesh:=scene.glb out:=views"""

from shutil import which

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, GroupAction, OpaqueFunction
from launch.events.process import ProcessExited
from launch.logging import get_logger

# Options of `reloc render`, each with its default here and its description. An empty one is not passed on.
OPTIONS = {
    "out": ("views", "A new or empty directory"),
    "renderer": ("gazebo", "gazebo or embedded"),
    "views": ("", "How many views to render"),
    "capture": ("", "Posed photos of the scene, which give the scale, the up axis and the camera"),
    "camera": ("", "A calibration file to render with"),
    "sampling": ("", "auto, around, between, level, free or grid"),
    "along": ("", "TUM or EuRoC poses to render along"),
    "seed": ("", "The same seed gives the same poses"),
}
ARGUMENTS = OPTIONS | {
    "mesh": ("", "Required: a coloured GLB, OBJ or PLY"),
    "box": ("", "Corners to stay between: x0,y0,z0,x1,y1,z1"),
    "metric": ("false", "true if the mesh is in metres"),
}


def report_failure(context: LaunchContext, message: str) -> None:
    """Log `message` and set the exit status to 1. An exception would also shut a parent launch file down."""
    get_logger("reloc").error(message)
    context.asyncio_loop.call_exception_handler({"message": "reloc failed, so ros2 launch will exit with status 1"})


def on_exit(event: ProcessExited, context: LaunchContext) -> None:
    if event.returncode and not context.is_shutdown:
        report_failure(context, f"`reloc render` exited with status {event.returncode}")


def start_rendering(context: LaunchContext) -> list[ExecuteProcess] | None:
    given = context.launch_configurations
    if not which("reloc"):
        return report_failure(context, "`reloc` is not on the PATH; run `make setup`, and activate its .venv")
    if not given["mesh"]:
        return report_failure(context, "mesh is not set; pass mesh:=FILE")
    if given["metric"].lower() not in ("true", "1", "false", "0"):
        return report_failure(context, f"metric must be true or false, not {given['metric']!r}")
    options = [f"--{name}={given[name]}" for name in OPTIONS if given[name]]
    box = ["--box", *given["box"].replace(",", " ").split()] if given["box"] else []
    metric = ["--metric"] if given["metric"].lower() in ("true", "1") else []
    command = ["reloc", "render", given["mesh"], *options, *box, *metric]
    return [ExecuteProcess(cmd=command, output="screen", on_exit=on_exit)]


def generate_launch_description() -> LaunchDescription:
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    # The group's scope keeps the declarations out of a parent's launch configurations.
    return LaunchDescription([GroupAction([*declarations, OpaqueFunction(function=start_rendering)])])
