"""Read and write ROS 2 parameter files, with rcl's rules for matching a section to a node."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import yaml

from reloc_node.launching import ConfigurationError

# rcl merges sections with the same pattern, and applies them in the order of their first occurrence. An override under
# a pattern that an earlier file has (`/**`, or the node's name) could lose to that file's later sections.
OVERRIDE_PATTERN = "/**/*"


def read_node_parameters(path: Path, node_name: str) -> dict[str, Any]:
    """The top-level parameters that `path` sets for the node with the fully qualified `node_name`."""
    sections: dict[str, dict[str, Any]] = {}
    try:
        for document in yaml.compose_all(path.read_bytes(), yaml.SafeLoader):  # Unlike loading, keeps duplicate keys.
            for pattern, section in iterate_sections(document, ""):
                sections.setdefault(pattern, {}).update(yaml.SafeLoader("").construct_document(section))
    except OSError as error:
        raise ConfigurationError(f"cannot read params_file {path}: {error.strerror}; correct the path") from error
    except (yaml.YAMLError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise ConfigurationError(f"params_file {path} is not a valid parameter file: {reason}") from error
    parameters: dict[str, Any] = {}
    for pattern, values in sections.items():
        if re.fullmatch(re.escape(pattern).replace(r"/\*\*", r"(/\w+)*").replace(r"/\*", r"/\w+"), node_name):
            parameters |= values
    return parameters


def iterate_sections(mapping: yaml.Node, pattern: str) -> Iterator[tuple[str, yaml.Node]]:
    """Yield each `ros__parameters` mapping, with the node name pattern that its parent keys form."""
    if not isinstance(mapping, yaml.MappingNode):
        raise ValueError(f"expected `NODE: ros__parameters: NAME: VALUE` at line {mapping.start_mark.line + 1}")
    for key, value in mapping.value:
        if key.value == "ros__parameters" and pattern and isinstance(value, yaml.MappingNode):
            yield pattern, value
        else:
            yield from iterate_sections(value, f"{pattern}/{str(key.value).strip('/')}")


def write_override_file(parameters: dict[str, Any], directory: Path) -> Path:
    """Write a parameter file that takes precedence over every file before it on a node's command line."""
    with NamedTemporaryFile(
        "w", encoding="utf-8", dir=directory, prefix="reloc_", suffix=".yaml", delete=False
    ) as file:
        # JSON is YAML with every string quoted, so rcl cannot parse a frame named `y` as a boolean.
        json.dump({OVERRIDE_PATTERN: {"ros__parameters": parameters}}, file, ensure_ascii=False)
    return Path(file.name)
