"""Finds a Gazebo installation and the Python interpreter that has its bindings."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from reloc_core.errors import RelocError

BRIDGE_PATH = Path(__file__).resolve().with_name("bridge.py")
DEFAULT_CONDA_PREFIX = (BRIDGE_PATH.parent / "../../../../../.gazebo").resolve()


@dataclass(frozen=True)
class GazeboInstallation:
    gz_path: Path
    python_path: Path
    environment: dict[str, str]

    def is_usable(self) -> bool:
        commands: list[list[str | Path]] = [[self.python_path, BRIDGE_PATH], [self.gz_path, "sim", "--versions"]]
        try:
            return all(
                subprocess.run(command, env=self.environment, capture_output=True, timeout=60).returncode == 0
                for command in commands
            )
        except OSError, subprocess.TimeoutExpired:
            return False


def find_gazebo() -> GazeboInstallation:
    for installation in enumerate_installations():
        if installation.is_usable():
            return installation
    if prefix := os.environ.get("RELOC_GAZEBO"):
        raise RelocError(
            f"RELOC_GAZEBO is {prefix}, which contains no Gazebo with Python bindings; correct it or unset it"
        )
    raise RelocError(
        "found no Gazebo Jetty with Python bindings; run `make gazebo` in a clone of reloc "
        "and, to use it from elsewhere, set RELOC_GAZEBO to the .gazebo directory that it creates"
    )


def enumerate_installations() -> Iterator[GazeboInstallation]:
    if prefix := os.environ.get("RELOC_GAZEBO"):
        yield make_conda_installation(Path(prefix).resolve())
        return
    if gz_path := shutil.which("gz"):
        for python_path in (Path(gz_path).with_name("python3"), Path(sys.executable), Path("/usr/bin/python3")):
            yield GazeboInstallation(Path(gz_path), python_path, dict(os.environ))
    yield make_conda_installation(DEFAULT_CONDA_PREFIX)


def make_conda_installation(prefix: Path) -> GazeboInstallation:
    """Excludes the variables through which a sourced ROS would supply libraries or plug-ins of another version."""
    excluded_prefixes = ("GZ_", "LD_LIBRARY_PATH", "PYTHON", "RUBY", "GEM_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)}
    environment["PATH"] = f"{prefix / 'bin'}{os.pathsep}{os.defpath}"
    environment["OGRE2_RESOURCE_PATH"] = str(prefix / "lib/OGRE-Next")
    return GazeboInstallation(prefix / "bin/gz", prefix / "bin/python", environment)
