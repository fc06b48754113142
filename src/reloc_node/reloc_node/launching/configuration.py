"""Resolve launch arguments to node parameters. Precedence: defaults and params/ < params_file < given arguments."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reloc_node.launching import ConfigurationError
from reloc_node.launching.arguments import ARGUMENTS, COMMON_ARGUMENTS, list_items
from reloc_node.launching.nodes import ATRIUM_MAP, FRAME_BINDINGS, PARAMETER_DIRECTORY, RELOCALIZER, NodeSpec
from reloc_node.launching.parameter_files import read_node_parameters, write_override_file

PER_NODE_ARGUMENTS = {"autostart"}  # params_file may set these differently for each node.


def get_defaults(nodes: Sequence[NodeSpec], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The default of each launch argument that `nodes` use."""
    names = set(COMMON_ARGUMENTS).union(*(node.argument_names for node in nodes))
    return {name: overrides.get(name, argument.default) for name, argument in ARGUMENTS.items() if name in names}


class Configuration:
    """`values` has one value for each launch argument, which all nodes receive, so that they cannot disagree."""

    def __init__(
        self, nodes: Sequence[NodeSpec], defaults: Mapping[str, Any], given: Mapping[str, str], parent_namespace: str
    ) -> None:
        arguments = {name: parse_value(name, given[name], name) for name in defaults if given.get(name)}
        self.namespace = join_namespaces(parent_namespace, arguments.get("namespace", ""))
        self.nodes = [node for node in nodes if arguments.get("rviz") or not node.is_visualization]
        self._params_files = [Path(arguments["params_file"])] if "params_file" in arguments else []
        self._user_parameters = {node.name: self._read_parameters(node, self._params_files) for node in self.nodes}
        self._default_parameters = {
            node.name: self._read_parameters(node, get_default_files(node)) for node in self.nodes
        }
        self.values = dict(defaults) | arguments
        for name in defaults:
            if name not in arguments and name not in PER_NODE_ARGUMENTS:
                self.values[name] = self._resolve_value(name, defaults[name])
        directory, slash, _ = self.values["image"].removesuffix("/compressed").rpartition("/")
        self.values["camera_info"] = self.values["camera_info"] or f"{directory}{slash}camera_info"
        if ATRIUM_MAP in nodes and not self.values["map"]:
            self.values["map"] = str(Path(f"out/atrium{self.values['seed'] or ''}.reloc").absolute())
        self._check_floors()
        frames = {name: self.values[name] for name in FRAME_BINDINGS if self.values[name] or defaults[name]}
        for map_frame in list_items(self.values["map_frame"]):
            check_frames(frames | {"map_frame": map_frame})

    def get_node_name(self, node: NodeSpec) -> str:
        return f"{self.namespace.rstrip('/')}/{node.name}"

    def is_autostarted(self, node: NodeSpec) -> bool:
        if self.values["autostart"] is not None:
            return self.values["autostart"]
        value = self._user_parameters[node.name].get("autostart", True)
        return parse_value("autostart", value, f"autostart of {node.name} in params_file")

    def write_parameter_files(self, node: NodeSpec, output_directory: Path) -> list[Path]:
        """All parameter files of `node`, in ascending precedence. The last is written to `output_directory`."""
        values = self._get_node_values(node)
        overrides = {key: values[name] for key, name in get_bindings(node).items() if values[name] is not None}
        override_files = [write_override_file(overrides, output_directory)] if overrides else []
        return [*get_default_files(node), *self._params_files, *override_files]

    def get_remappings(self, node: NodeSpec) -> list[tuple[str, str]]:
        remappings = {"/tf": "tf", "/tf_static": "tf_static"} | node.remappings
        return [(source, target.format_map(self.values)) for source, target in remappings.items()]

    def get_command_arguments(self, node: NodeSpec) -> list[str]:
        return [argument.format_map(self._get_node_values(node)) for argument in node.command_arguments]

    def _get_node_values(self, node: NodeSpec) -> dict[str, Any]:
        """Only the relocalizer takes lists. Any other node gets the first floor."""
        if node.name == RELOCALIZER.name:
            return self.values
        return {name: list_items(value)[0] for name, value in self.values.items()}

    def _check_floors(self) -> None:
        frames = list_items(self.values["map_frame"])
        for node in self.nodes:
            if len(set(frames)) > 1 and node.name != RELOCALIZER.name and "map_frame" in node.bindings.values():
                raise ConfigurationError(
                    f"{node.name} works in one frame, but map_frame is {list(frames)}; "
                    "use map_to_odom.launch.py, or align all maps to one frame"
                )

    def _resolve_value(self, name: str, default: Any) -> Any:
        """The value that params_file, or else params/, sets for any parameter bound to the argument `name`."""
        for file_name, parameters in [("params_file", self._user_parameters), ("params/", self._default_parameters)]:
            values = {}
            for node in self.nodes:
                bindings = get_bindings(node)
                for key, value in parameters[node.name].items():
                    if bindings.get(key) == name:
                        source = f"{key} of {node.name}"
                        values[source] = parse_value(name, value, f"{source} in {file_name}")
            if len({frozenset(list_items(value)) for value in values.values()}) > 1:
                listing = ", ".join(f"{source} is {value!r}" for source, value in values.items())
                raise ConfigurationError(
                    f"{file_name} sets different values for {name}: {listing}; make them equal, or pass {name}:=VALUE"
                )
            if values:
                return max(values.values(), key=lambda value: len(list_items(value)))
        return default

    def _read_parameters(self, node: NodeSpec, paths: list[Path]) -> dict[str, Any]:
        name = self.get_node_name(node)
        return {key: value for path in paths for key, value in read_node_parameters(path, name).items()}


def get_bindings(node: NodeSpec) -> dict[str, str]:
    return node.bindings | {"use_sim_time": "use_sim_time"}


def get_default_files(node: NodeSpec) -> list[Path]:
    return [PARAMETER_DIRECTORY / name for name in node.parameter_files]


def parse_value(name: str, value: Any, source: str) -> Any:
    try:
        return ARGUMENTS[name].parse(value)
    except ValueError as error:
        raise ConfigurationError(f"{source} must be {error}, not {value!r}") from error


def join_namespaces(parent_namespace: str, namespace: str) -> str:
    """The nodes' absolute namespace. A parent that has pushed the `namespace` that we inherit must not double it."""
    parent_namespace, relative = parent_namespace.rstrip("/"), namespace.strip("/")
    if namespace.startswith("/"):
        joined = f"/{relative}"
    elif not relative or parent_namespace.endswith(f"/{relative}"):
        joined = parent_namespace or "/"
    else:
        joined = f"{parent_namespace}/{relative}"
    if not re.fullmatch(r"/|(/[A-Za-z_]\w*)+", joined, re.ASCII):
        raise ConfigurationError(f"namespace {joined!r} is invalid; use letters, digits and _, with no leading digit")
    return joined


def check_frames(frames: dict[str, str]) -> None:
    if not all(frames.values()) or len(set(frames.values())) < len(frames):
        listing = ", ".join(f"{name} is {frame!r}" for name, frame in frames.items())
        raise ConfigurationError(f"the frames must be distinct and not empty, but {listing}; correct them")
