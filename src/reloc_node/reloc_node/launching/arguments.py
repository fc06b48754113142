"""The launch arguments. Each is declared with an empty default, so that a non-empty one was given by the user."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import yaml


def parse_bool(value: Any) -> bool:
    if str(value).lower() not in ("true", "1", "false", "0"):
        raise ValueError("true or false")
    return str(value).lower() in ("true", "1")


def parse_string(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("a string")
    return value


def parse_path(value: Any) -> str:
    try:
        return parse_string(value) and str(Path(value).expanduser().absolute())
    except RuntimeError:
        raise ValueError("a path whose ~USER exists") from None


def parse_one_or_list(parse_item: Callable[[Any], str], value: Any) -> str | tuple[str, ...]:
    """A list is params_file's, or is written as `[a, b]`."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        try:
            value = yaml.load(value, yaml.BaseLoader)
        except yaml.YAMLError:
            raise ValueError("a string, or a list such as [a, b]") from None
    return tuple(map(parse_item, value)) if isinstance(value, list) and value else parse_item(value)


def list_items(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def parse_pose_graph(value: Any) -> str:
    return parse_path(value).removesuffix(".posegraph")  # slam_toolbox appends the suffix


def parse_seed(value: Any) -> int:
    if not str(value).isdecimal():
        raise ValueError("an integer of 0 or more")
    return int(value)


def parse_quantity(unit: str, value: Any) -> float:
    try:
        if 0 <= (number := float(value)) < math.inf:
            return number
    except TypeError, ValueError:
        pass
    raise ValueError(f"a number of {unit}, 0 or more")


@dataclass(frozen=True)
class Argument:
    description: str
    default: Any = None  # None: no value is passed to the nodes
    parse: Callable[[Any], Any] = parse_string  # Its ValueError describes the valid values.


COMMON_ARGUMENTS = {
    "namespace": Argument("Namespace of every node and topic. As in Nav2, tf and tf_static move into it too", ""),
    "params_file": Argument("Parameters that override those in params/", parse=parse_path),
    "use_sim_time": Argument("true to follow /clock", parse=parse_bool),
    "autostart": Argument("false to leave the lifecycle nodes unconfigured", parse=parse_bool),
    "respawn": Argument("Restart a node that exits", False, parse_bool),
    "respawn_delay": Argument("Seconds between a node's exit and its restart", 2.0, partial(parse_quantity, "seconds")),
    "rviz": Argument("Open rviz", False, parse_bool),
}
ARGUMENTS = COMMON_ARGUMENTS | {
    "map": Argument(
        "The map file of `reloc build` or `reloc terrain`, or [a, b] for floors",
        parse=partial(parse_one_or_list, parse_path),
    ),
    "max_rate": Argument("Images a second to locate; 0 for all", parse=partial(parse_quantity, "images a second")),
    "refused_directory": Argument("Save refused frames in this directory", parse=parse_path),
    "image": Argument("The camera's image topic", "image"),
    "camera_info": Argument("The calibration topic; by default camera_info beside the image topic"),
    "gps": Argument("The NavSatFix topic that gives the prior in a terrain map", "gps/fix"),
    "map_frame": Argument(
        "The map's frame, or [a, b] with one for each map", "map", partial(parse_one_or_list, parse_string)
    ),
    "odom_frame": Argument("The frame of the robot's odometry", "odom"),
    "base_frame": Argument("The frame whose pose is published", "base_link"),
    "odom": Argument("The robot's nav_msgs/Odometry topic", "odom"),
    "two_d_mode": Argument("Fuse only x, y and yaw", True, parse_bool),
    "scan": Argument("The LaserScan topic", "scan"),
    "depth": Argument("The depth topic, registered to the image", "depth"),
    "grid": Argument("The occupancy grid's YAML file", parse=parse_path),
    "pose_graph": Argument("slam_toolbox's serialized .posegraph file", parse=parse_pose_graph),
    "database": Argument("RTAB-Map's .db file", parse=parse_path),
    "renderer": Argument("The simulated camera's renderer: embedded or gazebo", "embedded"),
    "seed": Argument("The atrium's random seed", 0, parse_seed),
}
