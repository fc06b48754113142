from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image

from reloc_cli.cli import main
from reloc_core.errors import RelocError
from reloc_core.poses import Similarity
from reloc_mapping.cache import Cache
from reloc_mapping.surface import load_user_mesh, render_depth_from_mesh
from reloc_mapping.surface.meshing.mesh_file import read_mesh
from reloc_sim.io.dataset import write_capture
from reloc_sim.io.mesh_file import save_glb
from surface_scene import CAMERA, POSES, compare_meshes, make_yard_mesh, remove_depth, render_frames, render_mesh

TRUE_MESH, POSE, ZERO_ORIGIN = make_yard_mesh(), POSES[2], np.zeros(3)
Y_UP_FROM_Z_UP = np.array([(1, 0, 0), (0, 0, 1), (0, -1, 0)])


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return render_frames(tmp_path_factory.mktemp("yard"), TRUE_MESH)


def write_mesh(path, vertices=TRUE_MESH.vertices, faces=TRUE_MESH.faces, **visual_options):
    trimesh.Trimesh(vertices, faces, process=False, **visual_options).export(path)
    return path


def make_texture_visuals(uv, texture):
    image = Image.fromarray(texture[..., ::-1].copy())
    return trimesh.visual.TextureVisuals(uv=uv * (1, -1) + (0, 1), image=image)


@pytest.mark.parametrize("file_name", ["a.ply", "a.obj", "A.GLB"])
def test_load_user_mesh_textures_untextured_mesh_with_any_winding_order(frames, tmp_path, file_name):
    faces = np.where(np.arange(len(TRUE_MESH.faces))[:, None] % 3, TRUE_MESH.faces[:, ::-1], TRUE_MESH.faces)
    mesh = load_user_mesh(write_mesh(tmp_path / file_name, faces=faces), remove_depth(frames), ZERO_ORIGIN)
    coverage, depth_error, correlation = compare_meshes(mesh, TRUE_MESH, POSE)
    assert coverage > 0.97 and depth_error < 1e-5 and correlation > 0.95
    assert (
        np.abs(
            render_depth_from_mesh(frames[:1], TRUE_MESH, Cache(tmp_path))[0].read_depth() - frames[0].read_depth()
        ).max()
        < 1e-4
    )


@pytest.mark.parametrize("file_name", ["a.obj", "a.glb"])
def test_load_user_mesh_preserves_textures_of_multiple_parts(frames, tmp_path, file_name):
    floor_part = trimesh.Trimesh(
        TRUE_MESH.vertices,
        TRUE_MESH.faces[:2],
        visual=make_texture_visuals(TRUE_MESH.uv, TRUE_MESH.texture),
        process=False,
    )
    mirrored_visuals = make_texture_visuals(TRUE_MESH.uv * (-1, 1) + (3, -1), TRUE_MESH.texture[:, ::-1])
    remaining_part = trimesh.Trimesh(TRUE_MESH.vertices, TRUE_MESH.faces[2:], visual=mirrored_visuals, process=False)
    trimesh.Scene([floor_part, remaining_part]).export(tmp_path / file_name)
    mesh = load_user_mesh(tmp_path / file_name, frames, ZERO_ORIGIN)
    assert len(mesh.faces) == len(TRUE_MESH.faces) and compare_meshes(mesh, TRUE_MESH, POSE)[2] > 0.99


def test_read_mesh_repeats_tiled_texture(tmp_path):
    tile = TRUE_MESH.texture[:256, :256]
    mesh = read_mesh(write_mesh(tmp_path / "a.glb", visual=make_texture_visuals(4 * TRUE_MESH.uv, tile)))
    assert compare_meshes(mesh, replace(TRUE_MESH, texture=np.tile(tile, (4, 4, 1))), POSE)[2] > 0.99


@pytest.mark.parametrize("file_name", ["a.ply", "a.obj", "a.glb"])
def test_read_mesh_bakes_vertex_colors_into_texture(tmp_path, file_name):
    colors = np.rint(TRUE_MESH.vertices * (25, 30, 90) + (100, 100, 20)).astype(np.uint8)
    if file_name == "a.glb":  # glTF stores linear colors
        colors = trimesh.visual.color.srgb_to_linear(colors)
    image, depth = render_mesh(read_mesh(write_mesh(tmp_path / file_name, vertex_colors=colors)), POSE)
    points = (CAMERA.unproject_pixels(CAMERA.make_pixel_grid()) * depth[..., None]) @ POSE[:3, :3].T + POSE[:3, 3]
    assert np.median(np.abs(image[..., ::-1] - points * (25, 30, 90) - (100, 100, 20))[depth > 0]) < 2


def test_load_user_mesh_retextures_obj_when_texture_file_is_missing(frames, tmp_path):
    path = write_mesh(tmp_path / "a.obj", visual=make_texture_visuals(TRUE_MESH.uv, TRUE_MESH.texture))
    next(tmp_path.glob("*.png")).unlink()
    assert compare_meshes(load_user_mesh(path, frames, ZERO_ORIGIN), TRUE_MESH, POSE)[2] > 0.95


@pytest.mark.parametrize(
    ("matrix", "translation", "expected_cause"),
    [
        (Y_UP_FROM_Z_UP, 0, "Y-up: export its x, -z, y as x, y, z"),
        (1000 * np.eye(3), 0, "millimetres.*scale it by 0.001"),
        (100 * Y_UP_FROM_Z_UP, 0, "Y-up.*centimetres"),
        (np.diag([1, -1, 1]), 0, "mirrored"),
        (np.eye(3), 0.4, "another frame"),
        (np.eye(3), 500, "another frame"),
    ],
)
def test_load_user_mesh_error_names_cause_of_misalignment(frames, tmp_path, matrix, translation, expected_cause):
    origin = np.array([30.0, -20, 5])
    path = write_mesh(tmp_path / "a.ply", (TRUE_MESH.vertices + origin) @ matrix.T + translation)
    with pytest.raises(RelocError, match=f"a.ply: is not aligned.*{expected_cause}"):
        load_user_mesh(path, frames, origin)


def test_load_user_mesh_rejects_shifted_texture(frames, tmp_path):
    save_glb(replace(TRUE_MESH, texture=np.roll(TRUE_MESH.texture, 60, axis=1)), tmp_path / "a.glb")
    with pytest.raises(RelocError, match="colours do not"):
        load_user_mesh(tmp_path / "a.glb", frames, ZERO_ORIGIN)


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb", ".stl"])
@pytest.mark.parametrize("size_ratio", [0, 0.1, 0.5])
def test_read_mesh_rejects_truncated_file(tmp_path, suffix, size_ratio):
    path = write_mesh(tmp_path / f"a{suffix}")
    path.write_bytes(path.read_bytes()[: int(size_ratio * path.stat().st_size)])
    with pytest.raises(RelocError, match=path.name):
        read_mesh(path)


def test_read_mesh_rejects_ascii_ply_truncated_between_faces(tmp_path):
    text = trimesh.Trimesh(TRUE_MESH.vertices, TRUE_MESH.faces).export(file_type="ply", encoding="ascii")
    (tmp_path / "a.ply").write_bytes(b"".join(text.splitlines(keepends=True)[:-4]))
    with pytest.raises(RelocError, match="truncated"):
        read_mesh(tmp_path / "a.ply")


@pytest.mark.parametrize(("prefix", "separator"), [(b"\xef\xbb\xbf", b" "), (b"", b"\t"), (b"# ch\xe2teau\n\n", b"  ")])
def test_read_mesh_accepts_obj_encoding_and_whitespace_variants(tmp_path, prefix, separator):
    text = b"v 0 0 0\r\nv 1 0 0\r\nv 0 1 0\r\nv 5 5 5\r\n\r\nf 1 2 3\r\n"
    (tmp_path / "a.obj").write_bytes(prefix + text.replace(b" ", separator))
    mesh = read_mesh(tmp_path / "a.obj")
    assert mesh.vertices[mesh.faces].tolist() == [[[0, 0, 0], [1, 0, 0], [0, 1, 0]]]


def test_mesh_command_preserves_geometry_far_from_origin(frames, tmp_path, capsys):
    utm_offset = np.array([4e5, 5e6, 100])
    translated_views = [frame.apply_transform(Similarity(translation=utm_offset)).load_view() for frame in frames]
    write_capture(tmp_path / "capture", CAMERA, translated_views)
    command = ["mesh", str(tmp_path / "capture"), "--out"]
    assert main([*command, str(tmp_path / "a.glb")]) == 0
    assert main([*command, str(tmp_path / "b.glb"), "--mesh", str(tmp_path / "a.glb")]) == 0
    mesh = read_mesh(tmp_path / "b.glb")
    coverage, depth_error, correlation = compare_meshes(
        replace(mesh, vertices=mesh.vertices - utm_offset), TRUE_MESH, POSE
    )
    assert coverage > 0.95 and depth_error < 0.001 and correlation > 0.93
    assert main([*command, str(tmp_path / "a.ply")]) == 1 and "ends in .glb" in capsys.readouterr().err
    assert {path.name for path in tmp_path.iterdir()} == {"capture", "a.glb", "b.glb"}


def test_mesh_command_accepts_chateau_sample_mesh(data, tmp_path):
    capture_directory = data / "samples/chateau"
    assert (
        main(
            [
                "mesh",
                str(capture_directory),
                "--mesh",
                str(capture_directory / "mesh.ply"),
                "--out",
                str(tmp_path / "a.glb"),
            ]
        )
        == 0
    )
    assert len(read_mesh(tmp_path / "a.glb").faces) > 60_000
