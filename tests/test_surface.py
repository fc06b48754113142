from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reloc_core.errors import RelocError
from reloc_core.poses import Similarity, make_look_at_pose, make_pose
from reloc_mapping.cache import Cache
from reloc_mapping.multiview import depth_maps
from reloc_mapping.surface import build_mesh, estimate_depth
from reloc_mapping.surface.depth.registration import DepthSensorCalibration
from reloc_mapping.surface.meshing import atlas, fusion
from reloc_mapping.surface.meshing.geometry import MeshGeometry
from reloc_mapping.surface.meshing.texture import texture_surface
from surface_scene import CAMERA, POSES, compare_meshes, make_yard_mesh, remove_depth, render_frames, render_mesh

TRUE_MESH = make_yard_mesh()
TRUE_GEOMETRY = MeshGeometry(TRUE_MESH.vertices, TRUE_MESH.faces)
NOVEL_POSE = make_look_at_pose((0.4, -2.2, 2.0), (0, 1, 0.5), (0, 0, 1))


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return render_frames(tmp_path_factory.mktemp("yard"), TRUE_MESH, gains=(1, 0.65, 0.85))


def test_build_mesh_reconstructs_scene_despite_exposure_changes(frames):
    mesh = build_mesh(frames, frames)
    coverage, depth_error, correlation = compare_meshes(mesh, TRUE_MESH, NOVEL_POSE)
    assert coverage > 0.95 and depth_error < 0.001 and correlation > 0.93
    view_directions = NOVEL_POSE[:3, 3] - mesh.vertices[mesh.faces[:, 0]]
    assert ((mesh.compute_face_normals() * view_directions).sum(axis=1) > 0).mean() > 0.95


@pytest.mark.parametrize("scale", [0.001, 1000])
def test_fusion_is_scale_invariant(frames, scale):
    scaled_geometry = fusion.fuse_depth_maps([frame.apply_transform(Similarity(scale)) for frame in frames[:2]])
    assert scaled_geometry.areas.sum() / scale**2 == pytest.approx(
        fusion.fuse_depth_maps(frames[:2]).areas.sum(), rel=0.02
    )


def test_build_mesh_is_deterministic(frames):
    first_mesh, second_mesh = build_mesh(frames[:2], frames[:2]), build_mesh(frames[:2], frames[:2])
    assert np.array_equal(first_mesh.vertices, second_mesh.vertices) and np.array_equal(
        first_mesh.texture, second_mesh.texture
    )


def test_voxel_size_grows_with_scene_extent(frames):
    translated_frames = [
        frames[0].apply_transform(Similarity(translation=np.array([20.0 * index, 0, 0]))) for index in range(40)
    ]
    voxel_size = fusion.compute_voxel_size(translated_frames)
    blocks = fusion.find_occupied_cells(
        np.concatenate([(view := frame.load_view(64)).compute_points()[view.depth > 0] for frame in translated_frames]),
        voxel_size * 8,
    )
    assert fusion.MAX_BLOCK_COUNT / 2 < len(blocks) <= fusion.MAX_BLOCK_COUNT


def test_build_mesh_excludes_geometry_and_color_of_transient_occluder(frames, tmp_path):
    view = frames[2].load_view()
    view.depth[60:130, 60:110], view.image[60:130, 60:110] = 2, (0, 0, 255)
    cv2.imwrite(str(tmp_path / "a.png"), view.image)
    occluded_frame = depth_maps.store_depth(
        replace(frames[2], image_path=tmp_path / "a.png"), view.depth, Cache(tmp_path)
    )
    frames = [*frames[:2], occluded_frame, *frames[3:]]
    image, depth = render_mesh(build_mesh(frames, frames), POSES[2])
    assert (depth[65:125, 65:105] > 2.5).all()
    assert ((image[..., 2] > 180) & (image[..., 1] < 40)).sum() < 20


def test_fusion_preserves_floor_at_grazing_angle(tmp_path):
    low_poses = [make_look_at_pose((x, -3, 0.35), (-1, 2, 0.3), (0, 0, 1)) for x in (-1.2, -0.8)]
    points = np.mgrid[-2:-0.5:10j, -1.5:1.5:10j, 1:1:1j].reshape(3, -1).T
    hit_distances = (
        fusion.fuse_depth_maps(render_frames(tmp_path, TRUE_MESH, low_poses))
        .cast_rays(points, np.array([0, 0, -1.0]))
        .distances
    )
    assert (np.abs(hit_distances - 1) < 0.01).mean() > 0.95


def test_texture_stays_aligned_when_atlas_is_downscaled(frames, monkeypatch):
    monkeypatch.setattr(atlas, "MAX_ATLAS_SIDE_TEXELS", 300)
    mesh = texture_surface(TRUE_GEOMETRY, frames)
    assert max(mesh.texture.shape) <= 300 and compare_meshes(mesh, TRUE_MESH, NOVEL_POSE)[2] > 0.8


def test_build_mesh_raises_when_depth_is_empty(frames, tmp_path):
    blank_frames = [depth_maps.store_depth(frame, np.zeros((4, 4)), Cache(tmp_path)) for frame in frames]
    with pytest.raises(RelocError, match="no surface"):
        build_mesh(estimate_depth(blank_frames, Cache(tmp_path)), blank_frames)


def test_estimate_depth_keeps_calibrated_sensor_depth_and_fills_missing_depth(frames, tmp_path):
    output_frames = estimate_depth([*frames[:-1], *remove_depth(frames[-1:])], Cache(tmp_path))
    assert [frame.depth_path for frame in output_frames[:-1]] == [frame.depth_path for frame in frames[:-1]]
    assert (np.abs(output_frames[-1].read_depth() - frames[-1].read_depth()) < 0.02).mean() > 0.85


def test_estimate_depth_registers_offset_depth_sensor(frames, tmp_path):
    sensor = DepthSensorCalibration(1.06, np.array([0.02, -0.015]), np.array([0.05, 0, 0]), 1.03)
    unregistered_frames = []
    for frame in frames:
        depth = TRUE_GEOMETRY.render_depth(
            sensor.make_depth_camera(CAMERA), frame.map_from_camera @ make_pose(np.eye(3), sensor.position)
        )
        unregistered_frames.append(depth_maps.store_depth(frame, depth * sensor.depth_scale, Cache(tmp_path)))

    def compute_depth_error(frame):
        depth, true_depth = frame.read_depth(), frames[3].read_depth()
        return np.median(np.abs(depth - true_depth)[(depth > 0) & (true_depth > 0)])

    assert (
        compute_depth_error(estimate_depth(unregistered_frames, Cache(tmp_path))[3])
        < 0.015
        < 0.1
        < compute_depth_error(unregistered_frames[3])
    )


def test_stereo_depth_reconstructs_scene_and_excludes_sky(frames, tmp_path):
    duplicate_frame = replace(frames[0], name="twin")
    output_frames = estimate_depth(remove_depth([*frames, duplicate_frame]), Cache(tmp_path))
    assert [frame.name for frame in output_frames] == [frame.name for frame in [*frames, duplicate_frame]]
    for frame, true_frame in zip(output_frames, [*frames, duplicate_frame], strict=True):
        depth, true_depth = frame.read_depth(), true_frame.read_depth()
        assert (depth[true_depth == 0] > 0).mean() < 0.1
        assert (depth[true_depth > 0] > 0).mean() > 0.7
    coverage, depth_error, correlation = compare_meshes(build_mesh(output_frames, output_frames), TRUE_MESH, NOVEL_POSE)
    assert coverage > 0.9 and depth_error < 0.004 and correlation > 0.9


def test_estimate_depth_is_independent_of_earlier_cached_frames(frames, tmp_path):
    image_only_frames = remove_depth(frames)
    estimate_depth(image_only_frames[::2], Cache(tmp_path / "used"))
    warm_cache_depth, cold_cache_depth = (
        estimate_depth(image_only_frames[:3:2], Cache(tmp_path / name))[0].read_depth() for name in ("used", "fresh")
    )
    assert warm_cache_depth.any() and np.array_equal(warm_cache_depth, cold_cache_depth)


@pytest.mark.parametrize("fault", ["one photo", "two photos, one blank", "no parallax", "wrong poses"])
def test_estimate_depth_raises_when_stereo_is_impossible(frames, tmp_path, fault):
    cv2.imwrite(str(tmp_path / "blank.png"), np.zeros((192, 256), np.uint8))
    invalid_frames = {
        "one photo": frames[:1],
        "two photos, one blank": [frames[0], replace(frames[1], image_path=tmp_path / "blank.png")],
        "no parallax": [replace(frames[0], name=name) for name in "abc"],
        "wrong poses": [replace(frame, map_from_camera=np.linalg.inv(frame.map_from_camera)) for frame in frames],
    }[fault]
    with pytest.raises(RelocError, match="give no depth"):
        estimate_depth(remove_depth(invalid_frames), Cache(tmp_path))


@given(st.lists(st.tuples(st.integers(1, 300), st.integers(1, 300)), min_size=1, max_size=30))
def test_pack_rectangles_produces_no_overlap(sizes):
    min_corners = atlas.pack_rectangles(np.array(sizes))
    max_corners = min_corners + sizes
    assert ((min_corners[:, None] < max_corners) & (max_corners[:, None] > min_corners)).all(axis=2).sum() == len(sizes)


@given(st.integers(0, 1000), st.floats(0.15, 1))
def test_subdivide_faces_preserves_watertightness_and_area(seed, max_angle):
    rng = np.random.default_rng(seed)
    tetrahedron = MeshGeometry(rng.normal(size=(4, 3)), np.array([(0, 1, 2), (0, 3, 1), (1, 3, 2), (2, 3, 0)]))
    subdivided = tetrahedron.subdivide_faces(rng.normal(size=(2, 3)), max_angle, min_distance=1)
    edges = {(a, b) for face in subdivided.faces.tolist() for a, b in zip(face, face[1:] + face[:1], strict=True)}
    assert all((b, a) in edges for a, b in edges)
    assert subdivided.areas.sum() == pytest.approx(tetrahedron.areas.sum())
