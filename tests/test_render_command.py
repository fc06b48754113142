import ast
from dataclasses import replace
from pathlib import Path

import numpy as np
import pycolmap
import pytest

from reloc_cli.cli import main, parse_arguments
from reloc_core.imaging.images import read_image
from reloc_mapping.capture.formats import read_capture
from reloc_mapping.evaluation.trajectory_output import write_trajectory
from reloc_mapping.surface.meshing.mesh_file import read_mesh
from reloc_sim.io.dataset import write_capture, write_queries
from reloc_sim.io.mesh_file import save_glb
from reloc_sim.renderers import open_renderer
from target_board import CAMERAS, compute_depth_error, compute_reprojection_error, make_board_mesh, sample_facing_pose

CAMERA = CAMERAS["lopsided"]


@pytest.fixture
def run_render_command(tmp_path):
    """A function that runs `reloc render` on the board mesh and returns the exit status."""
    save_glb(make_board_mesh(), tmp_path / "board.glb")
    return lambda *options: main(["render", *map(str, [tmp_path / "board.glb", "--out", tmp_path / "out", *options])])


def render_board_views(view_count):
    rng = np.random.default_rng(0)
    with open_renderer("embedded", make_board_mesh(), CAMERA) as renderer:
        return [renderer.render(sample_facing_pose(rng)) for _ in range(view_count)]


def test_glb_round_trip_preserves_large_coordinates_and_colors(tmp_path):
    save_glb(make_board_mesh(), tmp_path / "board.glb")
    with open_renderer("embedded", read_mesh(tmp_path / "board.glb"), CAMERA) as renderer:
        view = renderer.render(sample_facing_pose(np.random.default_rng(0)))
    assert compute_reprojection_error(view) < 0.25 and compute_depth_error(view) < 1e-4


def test_render_writes_dataset_readable_by_reloc_and_colmap(run_render_command, tmp_path):
    assert run_render_command("--views", 10) == 0
    frames, reconstruction = (
        read_capture(tmp_path / "out", tmp_path).frames,
        pycolmap.Reconstruction(tmp_path / "out/sparse"),
    )
    assert len(frames) == reconstruction.num_reg_images() == 10
    for frame in frames:
        assert np.allclose(
            reconstruction.find_image_with_name(frame.name).projection_center(), frame.map_from_camera[:3, 3], 0, 1e-6
        )
    view = frames[0].load_view()
    with open_renderer("embedded", make_board_mesh(), view.camera) as renderer:
        assert np.isclose(view.depth, renderer.render(view.map_from_camera).depth, atol=0.001).mean() > 0.999
    assert read_image(tmp_path / "out/contact_sheet.jpg").shape[1] > 1000


def test_render_applies_capture_camera_and_trajectory_options(run_render_command, tmp_path):
    views = render_board_views(3)
    write_capture(tmp_path / "capture", CAMERA, views)
    write_queries(tmp_path / "small", CAMERA.scale_intrinsics(0.5), [])
    write_trajectory(tmp_path / "path.txt", [(1.0, views[0].map_from_camera), (2.0, views[0].map_from_camera)])
    assert run_render_command("--views", 3, "--capture", tmp_path / "capture") == 0
    assert np.allclose(read_capture(tmp_path / "out", tmp_path).frames[0].camera.matrix, CAMERA.matrix)
    (tmp_path / "out").rename(tmp_path / "first")
    assert (
        run_render_command("--views", 3, "--camera", tmp_path / "small/camera.yaml", "--along", tmp_path / "path.txt")
        == 0
    )
    for frame in read_capture(tmp_path / "out", tmp_path).frames:
        assert frame.camera.size == CAMERA.scale_intrinsics(0.5).size
        assert np.linalg.norm((frame.map_from_camera - views[0].map_from_camera)[:3, 3]) < 0.5


@pytest.mark.parametrize(
    ("is_capture_metric", "options", "expected"),
    [(None, [], False), (None, ["--metric"], True), (True, [], True), (False, [], False)],
)
def test_render_output_is_metric_only_when_mesh_is_metric(
    run_render_command, tmp_path, is_capture_metric, options, expected
):
    if is_capture_metric is not None:
        write_capture(tmp_path / "capture", CAMERA, render_board_views(3), is_capture_metric)
        options = ["--capture", tmp_path / "capture"]
    assert run_render_command("--views", 3, *options) == 0
    assert read_capture(tmp_path / "out", tmp_path).metric == expected


@pytest.mark.parametrize("scale", [0.001, 1, 1000])
def test_write_capture_preserves_depth_at_any_scale(tmp_path, scale):
    views = [replace(view, depth=view.depth * scale) for view in render_board_views(3)]
    write_capture(tmp_path, CAMERA, views)
    for frame, view in zip(read_capture(tmp_path, tmp_path).frames, views, strict=True):
        assert np.allclose(frame.read_depth(), view.depth, rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--views 0", "--views from 1"),
        ("--seed -1", "--seed"),
        ("--sampling box", "--box"),
        ("--sampling trajectory", "--along"),
        ("--spacing 0", "--spacing from 1e-09"),
        ("--box 0 0 0 1 1 nan", "--box nan is out of range"),
        ("--box 0 0 0 1e308 1 1", "--box 1e+308 is out of range"),
        ("--reach 1e308", "--reach 1e+308 is out of range"),
        ("--spacing 1e-320", "--spacing 1e-320 is out of range"),
        (f"--seed {2**64}", "--seed from 0"),
        ("--sampling grid --box 0 0 0 1 1 1", "choose one"),
        ("--capture nowhere", "nowhere"),
    ],
)
def test_render_prints_error_and_creates_no_directory_when_options_are_invalid(
    run_render_command, tmp_path, capsys, options, expected
):
    assert run_render_command(*options.split()) == 1
    assert expected in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["board.glb"]


def test_render_rejects_mesh_without_colors(run_render_command, tmp_path, capsys):
    save_glb(replace(make_board_mesh(), texture=np.full((4, 4, 3), 90, np.uint8)), tmp_path / "board.glb")
    assert run_render_command() == 1 and "has no colours" in capsys.readouterr().err


def test_render_leaves_non_empty_output_directory_unchanged(run_render_command, tmp_path, capsys):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/notes.txt").touch()
    assert run_render_command() == 1 and "exists already" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["notes.txt"]


def test_render_launch_file_passes_only_supported_options():
    syntax_tree = ast.parse((Path(__file__).parents[1] / "launch/render.launch.py").read_text())
    options = next(ast.literal_eval(node.value) for node in syntax_tree.body if isinstance(node, ast.Assign))
    args = parse_arguments(
        ["render", "mesh.glb", *(f"--{name}={value}" for name, (value, _) in options.items() if value)]
    )
    assert args.renderer == "gazebo" and set(options) <= set(vars(args))
