"""With an empty HOME and only the loopback interface, no entry point stores a device identifier or an event queue."""

import pytest

from reloc_core import Map
from subprocesses import REPOSITORY_ROOT, run_python

COMMAND_PROGRAM = "from reloc_cli.cli import main; assert main() == 0"
LIBRARY_PROGRAM = """
from reloc_core import Localizer
localizer = Localizer.load("format-2.reloc")
assert localizer.locate(localizer.map.keyframes.decode_image(1)).ok
"""
NODE_PROGRAM = """
import os, sys
from pathlib import Path
from reloc_node.harness.node_harness import NodeTestHarness
from reloc_node.harness.mock_camera import MockCamera, read_queries
del os.environ["ORT_DISABLE_TELEMETRY"]  # the node must not depend on inheriting it
with NodeTestHarness() as harness:
    harness.start_node("relocalizer", map=sys.argv[1])
    assert MockCamera(harness).send_and_wait(*read_queries(Path(sys.argv[2]))[0].make_messages()).pose
"""


@pytest.fixture
def list_created_files(offline_wrapper, tmp_path):
    """A function that runs a Python program offline and returns the paths that it created in HOME."""

    def run_offline(program, *arguments):
        (home := tmp_path / "home").mkdir()
        run_python(program, *arguments, wrapper=offline_wrapper, HOME=home, ROS_LOG_DIR=tmp_path / "log")
        return sorted(home.rglob("*"))

    return run_offline


def test_onnx_runtime_stores_device_identifier_by_default(list_created_files):
    """Positive control: without it, the other tests could pass because this environment suppresses telemetry."""
    assert "deviceid" in [path.name for path in list_created_files("import onnxruntime")]


def test_library_creates_no_file_in_home(list_created_files):
    assert list_created_files(LIBRARY_PROGRAM) == []


def test_locate_command_creates_no_file_in_home(list_created_files, small_map, easy_query):
    assert list_created_files(COMMAND_PROGRAM, "locate", small_map, easy_query.path) == []


def test_node_creates_no_file_in_home(list_created_files, small_map, small_scene):
    assert list_created_files(NODE_PROGRAM, small_map, small_scene / "query") == []


def test_mapping_libraries_create_no_file_in_home(list_created_files):
    assert (
        list_created_files("import reloc_mapping.build, reloc_mapping.capture.sfm.reconstruction, huggingface_hub")
        == []
    )


def test_map_contains_no_build_machine_path(small_map):
    network = Map.load(small_map).regressor.network
    assert not any(text in network for text in (bytes(REPOSITORY_ROOT), b"site-packages", b'File "'))
