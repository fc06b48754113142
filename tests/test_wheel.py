"""reloc as pip installs it, outside the checkout. benchmarks/install.sh does the same with the dependencies."""

import json
import os
import re
import site
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path
from zipfile import ZipFile

import pytest

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
MAPPING_MODULES = {
    "ray",
    "matplotlib",
    "moderngl",
    "onnx",
    "onnxscript",
    "open3d",
    "pycolmap",
    "torch",
    "tqdm",
    "trimesh",
}


def run_process(*command, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    return process


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("dist")
    run_process(
        sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", output_directory, cwd=ROOT
    )
    return next(output_directory.glob("*.whl"))


def test_wheel_contains_every_file_of_ros_free_packages(wheel):
    expected = {
        str(path.relative_to(ROOT / "src" / name))
        for name in ("reloc_core", "reloc_sim", "reloc_terrain", "reloc_mapping", "reloc_cli")
        for path in (ROOT / "src" / name / name).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {name for name in ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


def test_installed_command_locates_without_importing_mapping_modules(wheel, small_map, easy_query, tmp_path):
    venv.create(tmp_path)
    pip_command = sys.executable, "-m", "pip", "--python", tmp_path / "bin/python"
    run_process(*pip_command, "install", "--no-deps", "--no-index", "--no-compile", wheel, cwd=tmp_path)
    # A directory listed in a .pth file adds its packages but not its own .pth files, so the checkout is not importable.
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path}))
    (site_packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))

    calibration_path = easy_query.path.parents[1] / "camera.yaml"
    command = tmp_path / "bin/reloc", "locate", small_map, easy_query.path, "--camera", calibration_path, "--json"
    process = run_process(*command, cwd=tmp_path, PYTHONPROFILEIMPORTTIME="1")
    assert json.loads(process.stdout)["position"] == pytest.approx(easy_query.truth[:3, 3], abs=0.1)
    imported_modules = set(re.findall(r"\| +(\w+)$", process.stderr, re.MULTILINE))
    assert "onnxruntime" in imported_modules and not imported_modules & MAPPING_MODULES


def test_every_dependency_is_pinned():
    def parse_package_names(lines):
        return {re.match(r"[\w.-]*", line)[0].lower().replace("_", "-") for line in lines}

    requirements = PROJECT["dependencies"] + [
        line for extra in PROJECT["optional-dependencies"].values() for line in extra if line != "reloc[instant]"
    ]
    assert not parse_package_names(requirements) - parse_package_names(
        (ROOT / "constraints.txt").read_text().splitlines()
    )
