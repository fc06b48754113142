"""The nodes that the launch files start, and the launch argument that sets each of their parameters and topics."""

import re
from dataclasses import dataclass, field, replace

from ament_index_python import get_package_share_path

PARAMETER_DIRECTORY = get_package_share_path("reloc_node") / "params"


@dataclass(frozen=True)
class NodeSpec:
    """In `remappings` and `command_arguments`, `{NAME}` is the value of the launch argument NAME."""

    package: str
    executable: str
    name: str
    parameter_files: tuple[str, ...] = ()  # in params/
    bindings: dict[str, str] = field(default_factory=dict)  # parameter name: launch argument name
    remappings: dict[str, str] = field(default_factory=dict)
    command_arguments: tuple[str, ...] = ()
    is_visualization: bool = False  # Runs only with `rviz`, and its exit is not a failure.
    needs_activation: bool = False  # A lifecycle node that does not activate itself.

    @property
    def argument_names(self) -> set[str]:
        templates = " ".join([*self.remappings.values(), *self.command_arguments])
        return {*self.bindings.values(), *re.findall(r"{(\w+)}", templates)}


FRAME_BINDINGS = {name: name for name in ("map_frame", "odom_frame", "base_frame")}
CAMERA_REMAPPINGS = {"image": "{image}", "camera_info": "{camera_info}"}

RELOCALIZER = NodeSpec(
    "reloc_node",
    "relocalizer",
    "relocalizer",
    ("relocalizer.yaml",),
    FRAME_BINDINGS | {name: name for name in ("map", "autostart", "max_rate", "refused_directory")},
    CAMERA_REMAPPINGS | {"gps/fix": "{gps}"},
)
BROADCASTING_RELOCALIZER = replace(
    RELOCALIZER,
    parameter_files=(*RELOCALIZER.parameter_files, "map_to_odom.yaml"),
    bindings=RELOCALIZER.bindings | {"two_d_mode": "two_d_mode"},
)
INITIALIZER = NodeSpec("reloc_node", "initializer", "initializer", ("initializer.yaml",), FRAME_BINDINGS)
EKF_GATE = NodeSpec("reloc_node", "ekf_gate", "ekf_gate", ("ekf.yaml",), FRAME_BINDINGS | {"two_d_mode": "two_d_mode"})
EKF_MAP = NodeSpec(
    "robot_localization",
    "ekf_node",
    "ekf_map",
    ("ekf.yaml",),
    {
        "map_frame": "map_frame",
        "world_frame": "map_frame",
        "odom_frame": "odom_frame",
        "base_link_frame": "base_frame",
        "odom0": "odom",
        "two_d_mode": "two_d_mode",
    },
    # Many robots already run an ekf_node for odom→base_link under the default names. It must never be reset.
    {name: f"ekf_map/{name}" for name in ("set_pose", "enable", "reset", "toggle")}
    | {"odometry/filtered": "odometry/global"},
)
MAP_SERVER = NodeSpec(
    "nav2_map_server",
    "map_server",
    "map_server",
    bindings={"yaml_filename": "grid", "frame_id": "map_frame"},
    needs_activation=True,
)
AMCL = NodeSpec(
    "nav2_amcl",
    "amcl",
    "amcl",
    ("amcl.yaml",),
    {
        "global_frame_id": "map_frame",
        "odom_frame_id": "odom_frame",
        "base_frame_id": "base_frame",
        "scan_topic": "scan",
    },
    needs_activation=True,
)
SLAM_TOOLBOX = NodeSpec(
    "slam_toolbox",
    "localization_slam_toolbox_node",
    "slam_toolbox",
    ("slam_toolbox.yaml",),
    FRAME_BINDINGS | {"map_file_name": "pose_graph", "scan_topic": "scan"},
    needs_activation=True,
)
RTABMAP = NodeSpec(
    "rtabmap_slam",
    "rtabmap",
    "rtabmap",
    ("rtabmap.yaml",),
    {"database_path": "database", "map_frame_id": "map_frame", "odom_frame_id": "odom_frame", "frame_id": "base_frame"},
    {"rgb/image": "{image}", "rgb/camera_info": "{camera_info}", "depth/image": "{depth}"},
)
SIMULATED_ROBOT = NodeSpec(
    "reloc_node",
    "simulated_robot",
    "simulated_robot",
    bindings=FRAME_BINDINGS | {"renderer": "renderer", "seed": "seed"},
    remappings=CAMERA_REMAPPINGS | {"odom": "{odom}"},
)
ATRIUM_MAP = NodeSpec("reloc_node", "atrium_map", "atrium_map", command_arguments=("--map={map}", "--seed={seed}"))
PATHS = NodeSpec("reloc_node", "paths", "paths", is_visualization=True)
RVIZ = NodeSpec(
    "rviz2",
    "rviz2",
    "rviz2",
    command_arguments=("-d", f"{PARAMETER_DIRECTORY}/reloc.rviz", "-f", "{map_frame}"),
    is_visualization=True,
)


def create_initializer_spec(parameter_file: str) -> NodeSpec:
    return replace(INITIALIZER, parameter_files=(*INITIALIZER.parameter_files, parameter_file))
