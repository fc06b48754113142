"""Static checks of the launch files. benchmarks/launch_checks.py runs them with `ros2 launch`."""

import ast
import re
import sys
from pathlib import Path

import pytest
import yaml

from reloc_node.launching import nodes

ROOT = Path(__file__).parents[1]
LAUNCH_FILES = sorted(ROOT.glob("launch/*.launch.py"))
SOURCE_PATHS = [*LAUNCH_FILES, *sorted(ROOT.glob("src/reloc_node/reloc_node/launching/*.py"))]
ROS_PYTHON_MODULES = r"(ament_index_python|launch|launch_ros|lifecycle_msgs|rclpy|yaml|reloc_node\.launching)\b"


def find_syntax_nodes(path, node_type):
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, node_type)]


@pytest.mark.parametrize("path", SOURCE_PATHS, ids=lambda path: path.name)
def test_launch_source_imports_only_modules_of_the_ros_python(path):
    modules = [node.module for node in find_syntax_nodes(path, ast.ImportFrom)]
    modules += [alias.name for node in find_syntax_nodes(path, ast.Import) for alias in node.names]
    third_party = [module for module in modules if module.partition(".")[0] not in sys.stdlib_module_names]
    assert [module for module in third_party if not re.match(ROS_PYTHON_MODULES, module)] == []


@pytest.mark.parametrize("path", LAUNCH_FILES, ids=lambda path: path.name)
def test_launch_file_imports_only_existing_nodes(path):
    imports = [node for node in find_syntax_nodes(path, ast.ImportFrom) if node.module == nodes.__name__]
    assert [alias.name for node in imports for alias in node.names if not hasattr(nodes, alias.name)] == []


def test_default_parameter_files_apply_in_any_namespace():
    constants = [str(node.value) for path in SOURCE_PATHS for node in find_syntax_nodes(path, ast.Constant)]
    names = {text for text in constants if re.fullmatch(r"\w+\.yaml", text)}
    assert "ekf.yaml" in names
    for name in names:
        for node, section in yaml.safe_load((ROOT / "params" / name).read_text()).items():
            assert node.startswith("/**/") and list(section) == ["ros__parameters"], name
