"""The setup scripts and the packages' metadata."""

import ast
import os
import re
import subprocess
import sys
import tomllib
from xml.etree import ElementTree

import pytest

from subprocesses import REPOSITORY_ROOT

ROSDEP_KEYS = {"PIL": "python3-pil", "cv2": "python3-opencv"}
PYTHON_VERSION = (REPOSITORY_ROOT / ".python-version").read_text().strip()


def run_with_variables(*command, **variables):
    environment = {"PATH": os.environ["PATH"]} | variables
    return subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True, timeout=60)


def find_imported_modules(directory):
    nodes = [node for path in directory.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


@pytest.mark.parametrize(
    "package", ["reloc_core", "reloc_sim", "reloc_terrain", "reloc_mapping", "reloc_cli", "reloc_node"]
)
def test_package_xml_declares_every_import(package):
    """A module that rosdep cannot install is named in the file's comment instead."""
    text = (REPOSITORY_ROOT / "src" / package / "package.xml").read_text()
    declared = {element.text for element in ElementTree.fromstring(text).iter("exec_depend")}
    declared |= set(re.findall(r"\w+", " ".join(re.findall(r"<!--(.*?)-->", text, re.DOTALL))))
    for module in find_imported_modules(REPOSITORY_ROOT / "src" / package / package) - {package}:
        assert {module, ROSDEP_KEYS.get(module, f"python3-{module}")} & declared, module


def test_metadata_has_ranges_and_the_pinned_python_version():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    requirements = [
        line for group in (project["dependencies"], *project["optional-dependencies"].values()) for line in group
    ]
    assert not [line for line in requirements if "==" in line]
    assert project["requires-python"].startswith(f">={PYTHON_VERSION},<")
    assert sys.version.startswith(f"{PYTHON_VERSION}.")


@pytest.mark.parametrize("target", ["setup", "robot", "demo", "test"])
def test_make_fails_early_when_sourced_ros_has_no_rclpy_for_python_version(target):
    process = run_with_variables("make", target, ROS_DISTRO="jazzy", PYTHON="/bin/false")
    assert process.returncode != 0 and process.stdout == ""
    assert all(text in process.stderr for text in (f"Python {PYTHON_VERSION}", "jazzy", "lyrical", "no ROS", "Docker"))


def test_find_python_prints_the_requested_interpreter_or_fails():
    assert run_with_variables("scripts/find-python", PYTHON=sys.executable).stdout == f"{sys.executable}\n"
    process = run_with_variables("scripts/find-python", PYTHON="/bin/false")
    assert process.returncode == 1 and "PYTHON=/bin/false" in process.stderr
