import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from reloc_core.runtime.threads import configure_thread_pools

WORKER_ID = os.environ.get("PYTEST_XDIST_WORKER", "")
if WORKER_ID:
    os.environ["OMP_NUM_THREADS"] = "1"  # the workers fill the cores
configure_thread_pools()  # as the command does, before a test module imports torch
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker builds the small map and uses every ROS domain. Each other module is one group, to share fixtures."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("map_and_ros" if uses_map_or_ros(item) else item.module.__name__))


def pytest_runtest_setup(item):
    """The map's worker takes longest and often waits for DDS. The other workers get the CPU time that it leaves."""
    if WORKER_ID and not uses_map_or_ros(item):
        os.setpriority(os.PRIO_PROCESS, 0, 19)


def uses_map_or_ros(item):
    """Ray's tests count too: at a low priority, an instance misses its own startup timeout."""
    return bool({"small_map", "run_ray_program"} & {*item.fixturenames}) or hasattr(item.module, "NodeTestHarness")


@pytest.fixture(scope="session")
def data():
    if "RELOC_DATA" not in os.environ:
        pytest.skip("RELOC_DATA does not name the directory of real scenes and samples")
    return Path(os.environ["RELOC_DATA"])


@pytest.fixture(scope="session")
def offline_wrapper():
    """The prefix that runs a command in a network namespace with only the loopback interface."""
    path = Path(__file__).parents[1] / "scripts/offline"
    if subprocess.run([path, "true"]).returncode and not os.environ.get("CI"):
        pytest.skip("this system does not let the user create a network namespace")
    return [path]


@pytest.fixture(scope="session")
def small_scene(tmp_path_factory):
    """A small atrium, with capture/ and query/. RELOC_TEST_CACHE caches it and its map between runs."""
    from reloc_sim.atrium import write_small_atrium

    directory = Path(os.environ.get("RELOC_TEST_CACHE") or tmp_path_factory.mktemp("small")) / WORKER_ID / "scene"
    if not (directory / "query").exists():
        write_small_atrium(directory)
        (directory / "medium").rename(directory / "query")
    return directory


@pytest.fixture(scope="session")
def other_scene(tmp_path_factory):
    """A small atrium with the same floor plan as `small_scene`, and other textures."""
    from reloc_sim.atrium import write_small_atrium

    write_small_atrium(directory := tmp_path_factory.mktemp("other"), seed=1)
    return directory


@pytest.fixture(scope="session")
def small_map(small_scene):
    from reloc_cli.cli import main

    path = small_scene.parent / "small.reloc"
    if not path.exists():
        assert main(["build", str(small_scene / "capture"), "--out", str(path), "--effort", "quick"]) == 0
    return path


@pytest.fixture(scope="session")
def small_queries(small_scene):
    from reloc_node.harness.mock_camera import read_queries

    return read_queries(small_scene / "query")


@pytest.fixture(scope="session")
def easy_query(small_map, small_queries):
    """The query with the most inliers in `small_map`, for tests that do not measure accuracy."""
    from reloc_core import Localizer
    from reloc_core.imaging.images import read_image

    localizer = Localizer.load(small_map)
    return max(small_queries, key=lambda query: localizer.locate(read_image(query.path), query.camera).inliers)


@pytest.fixture(scope="session")
def capture(small_scene, tmp_path_factory):
    from reloc_mapping.capture.formats import read_capture

    return read_capture(small_scene / "capture", tmp_path_factory.mktemp("work"))


@pytest.fixture(scope="session")
def partial_capture_path(capture, tmp_path_factory):
    """A capture directory with the first ten frames of `capture`, which cover about half of the atrium."""
    from reloc_sim.io.dataset import write_capture

    path = tmp_path_factory.mktemp("partial") / "capture"
    write_capture(path, capture.frames[0].camera, (frame.load_view() for frame in capture.frames[:10]))
    return path


@pytest.fixture(scope="session")
def examples(capture):
    from reloc_mapping.learning.examples import TrainingExample

    return [TrainingExample.from_view(frame.load_view(80), is_rendered=False) for frame in capture.frames[:8]]
