"""Check the executables and input files of a launch before it starts or builds anything."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ament_index_python import PackageNotFoundError, get_package_prefix

from reloc_node.launching import ConfigurationError
from reloc_node.launching.arguments import list_items
from reloc_node.launching.configuration import Configuration
from reloc_node.launching.nodes import ATRIUM_MAP, RELOCALIZER, SIMULATED_ROBOT, NodeSpec

INPUT_FILE_SUFFIXES = {"map": "", "grid": "", "database": "", "pose_graph": ".posegraph"}


def check_prerequisites(configuration: Configuration) -> None:
    """Raise one ConfigurationError that lists everything that is missing."""
    problems = [*check_executables(configuration.nodes), *check_input_files(configuration)]
    if SIMULATED_ROBOT in configuration.nodes and find_executable(ATRIUM_MAP):
        problems += check_simulation(configuration)
    if problems:
        raise ConfigurationError(". ".join(problems))


def find_executable(node: NodeSpec) -> Path | None:
    """None also for a script whose interpreter no longer exists: launch reports no exit event for that."""
    try:
        path = Path(get_package_prefix(node.package), "lib", node.package, node.executable)
        with path.open("rb") as file:
            first_line = file.readline(4096)
    except PackageNotFoundError, OSError:
        return None
    interpreter = first_line[2:].split()[:1] if first_line.startswith(b"#!") else []
    return path if all(os.access(program, os.X_OK) for program in [bytes(path), *interpreter]) else None


def check_executables(nodes: Sequence[NodeSpec]) -> list[str]:
    missing = [node for node in nodes if not find_executable(node)]
    distribution = os.environ.get("ROS_DISTRO") or "$ROS_DISTRO"
    packages = dict.fromkeys(node.package.replace("_", "-") for node in missing if node.package != "reloc_node")
    fixes = []
    if packages:
        fixes.append(f"run `sudo apt install {' '.join(f'ros-{distribution}-{package}' for package in packages)}`")
    if any(node.package == "reloc_node" for node in missing):
        fixes.append("rebuild reloc with `make clean setup`")
    names = ", ".join(f"{node.package}/{node.executable}" for node in missing)
    return [f"missing executables: {names}; {' and '.join(fixes)}"] if missing else []


def check_input_files(configuration: Configuration) -> list[str]:
    """Without these, map_server and slam_toolbox keep running with no map, and RTAB-Map creates an empty one."""
    values = dict(configuration.values)
    if ATRIUM_MAP in configuration.nodes or not configuration.is_autostarted(RELOCALIZER):
        del values["map"]  # It is built first, or can be set before the node is configured.
    problems = []
    for name, suffix in INPUT_FILE_SUFFIXES.items():
        if name not in values:
            continue
        if not values[name]:
            problems.append(f"{name} is not set; pass {name}:=FILE, or set it in params_file")
            continue
        paths = [Path(item + suffix) for item in list_items(values[name])]
        problems += [f"{name} {path} is not a file; correct the path" for path in paths if not path.is_file()]
    return problems


def check_simulation(configuration: Configuration) -> list[str]:
    """The renderer and the mapping tools are installed for the nodes' Python, so a process of theirs checks them."""
    command = [str(find_executable(ATRIUM_MAP)), f"--check={configuration.values['renderer']}"]
    result = subprocess.run([*command, f"--map={configuration.values['map']}"], capture_output=True, text=True)
    last_line = result.stderr.strip().rpartition("\n")[2].removeprefix("reloc: ")
    return [last_line or f"atrium_map --check exited with status {result.returncode}"] if result.returncode else []
