import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

from reloc_core.errors import RelocError
from reloc_core.geometry.mesh import Mesh
from reloc_core.poses import make_pose, transform_points
from reloc_sim.atrium import MIN_SIZE_METERS, SMALL_CAMERA, atrium_mesh, routes
from reloc_sim.renderers import RENDERERS, gazebo, open_renderer
from reloc_sim.renderers.frustum_culling import MeshPatches
from reloc_sim.sampling import sample_views
from subprocesses import run_python
from target_board import (
    BOARD_COLOR,
    CAMERAS,
    MAP_FROM_BOARD,
    compute_depth_error,
    compute_reprojection_error,
    make_board_mesh,
    sample_facing_pose,
)

CAMERA = CAMERAS["centred"]


@pytest.fixture(scope="module")
def real_gazebo():
    try:
        gazebo.find_gazebo()
    except RelocError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture(params=RENDERERS)
def renderer_name(request):
    if request.param == "gazebo":
        request.getfixturevalue("real_gazebo")
    return request.param


@pytest.fixture(scope="module")
def atrium():
    return atrium_mesh(0, MIN_SIZE_METERS)


def wait_for_process_exits(processes):
    """Wait up to 20 s for `processes` to exit, and return those that are still running."""

    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 20
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return list(filter(is_alive, processes))


@pytest.mark.parametrize("camera", CAMERAS.values(), ids=CAMERAS)
def test_renderer_returns_accurate_geometry_and_color_for_every_frame(renderer_name, camera):
    rng = np.random.default_rng(0)
    with open_renderer(renderer_name, make_board_mesh(), camera) as renderer:
        for index in range(200 if renderer_name == "gazebo" and camera != CAMERA else 10):
            view = renderer.render(sample_facing_pose(rng))
            assert compute_reprojection_error(view) < 0.25, index
            assert compute_depth_error(view) < 0.005, index
    assert np.abs(np.median(view.image[view.depth > 0], axis=0) - BOARD_COLOR).max() <= 2


def test_backface_occludes_geometry_behind_it():
    board_mesh = make_board_mesh()
    occluder_vertices = transform_points(MAP_FROM_BOARD, np.array([[0, -5, -1], [0, 5, -1], [5, 0, -1.0]]))
    mesh = replace(
        board_mesh,
        vertices=np.vstack([board_mesh.vertices, occluder_vertices]),
        faces=np.vstack([board_mesh.faces, [4, 6, 5]]),
        uv=np.vstack([board_mesh.uv, np.zeros((3, 2))]),
    )
    with open_renderer("embedded", mesh, CAMERA) as renderer:
        view, backface_mask = renderer.render_with_backface_mask(MAP_FROM_BOARD @ make_pose(np.eye(3), [0, 0, -1.5]))
    assert backface_mask[:, 160:].all() and not backface_mask[:, :160].any()
    assert np.array_equal(view.depth == 0, backface_mask) and not view.image[backface_mask].any()


def test_renderer_does_not_alias_fine_texture():
    checkerboard = np.repeat(np.indices((2048, 2048)).sum(axis=0)[..., None] % 2 * 255, 3, axis=2).astype(np.uint8)
    with open_renderer("embedded", replace(make_board_mesh(), texture=checkerboard), CAMERA) as renderer:
        view = renderer.render(sample_facing_pose(np.random.default_rng(0)))
    assert np.abs(view.image[view.depth > 0] - 127.5).max() < 5


def test_frustum_culling_does_not_change_depth(atrium, monkeypatch):
    rng = np.random.default_rng(0)
    poses = [routes.sample_ground_pose(np.array(MIN_SIZE_METERS), rng) for _ in range(20)]
    with open_renderer("embedded", atrium, SMALL_CAMERA) as renderer:
        depths = [renderer.render(pose).depth for pose in poses]
        monkeypatch.setattr(MeshPatches, "find_visible_ranges", lambda patches, _: [(0, patches.faces.size)])
        assert np.array_equal(depths, [renderer.render(pose).depth for pose in poses])


def test_two_renderers_can_be_interleaved():
    pose = sample_facing_pose(np.random.default_rng(0))
    with open_renderer("embedded", make_board_mesh(), CAMERA) as first_renderer:
        with open_renderer("embedded", make_board_mesh(), CAMERAS["lopsided"]) as second_renderer:
            assert all(
                compute_reprojection_error(renderer.render(pose)) < 0.25
                for renderer in (first_renderer, second_renderer, first_renderer)
            )
        assert compute_reprojection_error(first_renderer.render(pose)) < 0.25


@pytest.mark.parametrize(
    ("renderer_name", "mesh", "camera", "expected"),
    [
        ("blender", make_board_mesh(), CAMERA, "unknown renderer"),
        ("embedded", make_board_mesh(), replace(CAMERA, distortion=(0.1,)), "distortion"),
        ("embedded", Mesh(np.zeros((0, 3)), np.zeros((0, 3), int), np.zeros((0, 2)), None), CAMERA, "no triangles"),
        ("embedded", make_board_mesh(), CAMERA.resize_intrinsics(40000, 30000), "pixels"),
    ],
)
def test_open_renderer_rejects_unsupported_inputs(renderer_name, mesh, camera, expected):
    with pytest.raises(RelocError, match=expected):
        open_renderer(renderer_name, mesh, camera)


def test_sample_views_is_consistent_across_renderers(real_gazebo, atrium):
    poses, views = routes.generate_capture_poses(np.array(MIN_SIZE_METERS), 20, np.random.default_rng(0)), []
    for renderer_name in RENDERERS:
        with open_renderer(renderer_name, atrium, SMALL_CAMERA) as renderer:
            child_processes = psutil.Process().children(recursive=True)
            views.append(list(sample_views(renderer, atrium, poses, SMALL_CAMERA, 15, np.random.default_rng(0))))
    for embedded_view, gazebo_view in zip(*views, strict=True):
        assert np.array_equal(embedded_view.map_from_camera, gazebo_view.map_from_camera)
        assert np.isclose(embedded_view.depth, gazebo_view.depth, rtol=0.005).mean() > 0.995
        assert np.abs(embedded_view.image.astype(int) - gazebo_view.image).mean() < 6
    assert not wait_for_process_exits(
        [process for process in child_processes if process.pid in (renderer.server.pid, renderer.bridge.pid)]
    )


@pytest.mark.parametrize(
    ("signal_number", "expected"),
    [(signal.SIGKILL, "Gazebo ended with status -9"), (signal.SIGSTOP, "no frame in 1 s")],
)
def test_gazebo_renderer_raises_and_cleans_up_when_server_exits_or_hangs(
    real_gazebo, monkeypatch, signal_number, expected
):
    pose, existing_processes = (
        sample_facing_pose(np.random.default_rng(0)),
        set(psutil.Process().children(recursive=True)),
    )
    with open_renderer("gazebo", make_board_mesh(), CAMERA) as renderer:
        child_processes = set(psutil.Process().children(recursive=True)) - existing_processes
        # The embedded renderer's Mesa resizes the index of the default shader cache.
        cache_indices = [
            mapping.path
            for process in child_processes
            for mapping in process.memory_maps()
            if "mesa_shader" in mapping.path
        ]
        assert cache_indices and all("/reloc/gazebo/" in path for path in cache_indices)
        monkeypatch.setattr(gazebo, "FRAME_TIMEOUT_SECONDS", 1.0)
        renderer.server.send_signal(signal_number)
        time.sleep(0.1)
        with pytest.raises(RelocError, match=expected):
            renderer.render(pose)
        renderer.server.send_signal(signal.SIGCONT)
        with pytest.raises(RelocError):  # the delayed frame must not be returned
            renderer.render(pose)
    assert len(child_processes) >= 3 and not wait_for_process_exits(child_processes)
    assert not renderer.log_path.parent.exists()


def test_gazebo_server_exits_when_parent_is_killed_even_if_suspended(real_gazebo):
    program = """
import signal
from reloc_sim.renderers import open_renderer
from subprocesses import run_python
from target_board import CAMERAS, make_board_mesh
with open_renderer("gazebo", make_board_mesh(), CAMERAS["centred"]) as renderer:
    renderer.server.send_signal(signal.SIGSTOP)
    print(renderer.log_path.parent, flush=True)
    signal.pause()
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=Path(__file__).parent, stdout=subprocess.PIPE) as parent:
        log_directory = Path(parent.stdout.readline().decode().strip())
        child_processes = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(child_processes) >= 3 and not wait_for_process_exits(child_processes)
    assert not log_directory.exists()


def test_open_renderer_names_environment_variable_when_gazebo_is_missing(monkeypatch, tmp_path):
    monkeypatch.setenv("RELOC_GAZEBO", str(tmp_path))
    with pytest.raises(RelocError, match="RELOC_GAZEBO"), open_renderer("gazebo", make_board_mesh(), CAMERA):
        pass


@pytest.mark.parametrize("stage_order", ["render_view, step_optimizer", "step_optimizer, render_view, step_optimizer"])
def test_rendering_and_training_run_in_one_process_in_any_order(stage_order):
    """An optimizer imports triton, whose LLVM conflicts with Mesa's."""
    program = f"""
import torch
from reloc_sim.renderers import open_renderer
from subprocesses import run_python
from target_board import CAMERAS, make_board_mesh

def render_view():
    with open_renderer("embedded", make_board_mesh(), CAMERAS["centred"]) as renderer:
        renderer.render(torch.eye(4).double().numpy())

def step_optimizer():
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()

for stage in ({stage_order}):
    stage()
print("finished")
"""
    assert run_python(program) == "finished\n"
