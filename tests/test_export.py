"""`reloc export` to COLMAP and PLY, `reloc info --json`, and geodetic rows of `reloc locate --json`."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pycolmap
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from command_runner import parse_json_rows, run_cli
from reloc_core import Map
from reloc_core.geometry.geodesy import geodetic_to_enu
from reloc_core.poses import Similarity, make_pose_from_quaternion
from reloc_mapping.capture.formats import read_capture
from reloc_mapping.editing.removal import remove_frames
from reloc_mapping.export.colmap import export_colmap, make_image_name
from reloc_mapping.export.ply import export_ply
from reloc_mapping.export.summary import summarize_map

# Rounded, as the poses in a text file are.
UTM_FROM_MAP = Similarity(2.0, Rotation.from_rotvec([0.3, -1, 2]).as_matrix().round(7), np.array([5e5, 5.4e6, 300]))


@pytest.fixture(scope="module")
def short_map(small_map):
    """Frames 0 to 3 of one capture and 6 to 9 of another, all with one name, at UTM coordinates."""
    map = remove_frames(Map.load(small_map), np.r_[4, 5, 10:60]).transform_frame(UTM_FROM_MAP, metric=True)
    return replace(
        map.replace_layers(regressor=None, gallery=None),
        frame_names=["../left camera/é 1.png"] * 8,
        frame_stamps=[float("nan"), *range(7)],
        frame_capture_indices=np.repeat([0, 2], 4),
        info=map.info | {"added_captures": {"2": {"capture": "evening\n"}}},
    )


@pytest.fixture
def map_path(short_map, tmp_path):
    short_map.save(tmp_path / "a.reloc")
    return tmp_path / "a.reloc"


def read_colmap_model(directory):
    model = pycolmap.Reconstruction(directory / "sparse/0")
    stored_error = model.compute_mean_reprojection_error()
    model.update_point_3d_errors()
    assert model.compute_mean_reprojection_error() == pytest.approx(stored_error, abs=1e-3)
    assert stored_error < 0.4
    assert all((directory / "images" / image.name).is_file() for image in model.images.values())
    return model


def test_colmap_model_is_in_the_current_frame_and_reads_back_as_a_capture(short_map, map_path, tmp_path, capsys):
    assert run_cli(capsys, "export", map_path, "--to", "colmap", "--out", tmp_path / "model")[0] == 0
    model = read_colmap_model(tmp_path / "model")
    np.testing.assert_array_equal([model.point3D(i + 1).xyz for i in range(model.num_points3D())], short_map.points)
    assert model.compute_num_observations() == short_map.landmark_count + len(short_map.observations.pixels)
    assert model.camera(1).params.tolist() == [220, 220, 160, 120]
    frames = read_capture(tmp_path / "model", tmp_path).frames
    assert [frame.name for frame in frames] == [f"{i:06d}_é_1.jpg" for i in short_map.keyframes.ids]
    assert {frame.camera for frame in frames} == {short_map.keyframes.get_camera(0)}
    expected_poses = short_map.frame_poses[np.isin(short_map.frame_ids, short_map.keyframes.ids)]
    np.testing.assert_allclose([frame.map_from_camera for frame in frames], expected_poses, rtol=0, atol=1e-5)
    np.testing.assert_array_equal(frames[5].read_image()[..., 0], short_map.keyframes.decode_image(5))


@pytest.mark.parametrize("version", [1, 2])
def test_observations_of_an_old_map_are_recovered(version, tmp_path):
    export_colmap(map := Map.load(Path(__file__).with_name(f"format-{version}.reloc")), tmp_path)
    model = read_colmap_model(tmp_path)
    assert model.num_points3D() == map.landmark_count
    assert model.compute_mean_track_length() > 1.5


def test_keyframes_in_overlapping_submaps_are_exported_once(short_map, tmp_path):
    local_map = replace(short_map, map_from_local=Similarity())
    submaps = [remove_frames(local_map, np.array(ids)) for ids in ([8, 9], [0, 1])]
    site = replace(short_map, layers={}, submaps=submaps)
    export_colmap(site, tmp_path / "model")
    model = read_colmap_model(tmp_path / "model")
    assert (model.num_images(), model.num_points3D()) == (len(short_map.keyframes), site.landmark_count)
    assert summarize_map(site)["keyframe_count"] == len(short_map.keyframes)
    export_ply(site, tmp_path / "a.ply")
    np.testing.assert_array_equal(trimesh.load(tmp_path / "a.ply").vertices, site.points)


@given(st.text(max_size=400) | st.sampled_from(["", "..", "/etc/x", "C:\\a\\b.jpg", "\udcff", "𠀀" * 300]))
def test_image_name_is_one_short_path_component_without_whitespace(frame_name):
    name = make_image_name(7, frame_name)
    assert name.split() == [Path(name).name]
    assert name.startswith("000007_") and "\\" not in name and len(name.encode()) < 255


def test_ply_has_exact_points_rotated_normals_and_gray_levels(short_map, map_path, tmp_path, capsys):
    for _ in range(2):  # An earlier export is replaced.
        assert run_cli(capsys, "export", map_path, "--to", "ply", "--out", tmp_path / "a.ply")[0] == 0
    with (tmp_path / "a.ply").open("rb") as stream:
        cloud = trimesh.exchange.ply.load_ply(stream)
    np.testing.assert_array_equal(cloud["vertices"], short_map.points)
    np.testing.assert_allclose(cloud["vertex_normals"] @ UTM_FROM_MAP.rotation, short_map.landmarks.normals, atol=2e-3)
    x, y = short_map.landmarks.pixels[0].astype(int)
    assert cloud["vertex_colors"][0].tolist() == [short_map.keyframes.decode_image(0)[y, x]] * 3


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("--to colmap --out .", "is not an empty directory"),
        ("--to ply --out a.reloc", "is also an input"),
        ("--to ply --out own.pgm", "is not a point cloud that reloc wrote"),
        ("--to grid --out own.yaml", "own.pgm: exists already"),
        ("--to grid --out .", "is a directory"),
        ("--to ply --out a.ply --floor-z 0", "--floor-z has no effect"),
        ("--to grid --out a --resolution nan", "--resolution nan is out of range"),
        ("--to grid --out a --min-height 2", "must exceed --min-height"),
    ],
)
def test_bad_export_arguments_give_one_error_and_change_nothing(
    arguments, expected_text, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in ("a.reloc", "own.pgm"):
        Path(name).write_text("own")
    status, _, errors = run_cli(capsys, "export", "a.reloc", *arguments.split())
    assert status == 1 and expected_text in errors and errors.count("\n") == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["own", "own"]


def test_info_json_lists_captures_frames_and_cameras(short_map, map_path, capsys):
    replace(short_map, datum=(45, 7, np.nan), vertical_datum="unknown").save(map_path)
    info = json.loads(run_cli(capsys, "info", map_path, "--json")[1], parse_constant=pytest.fail)
    assert info["captures"][1] == {
        "index": 2,
        "name": "evening\n",
        "frame_id_ranges": [[6, 9]],
        "frame_count": 4,
        "keyframe_count": np.count_nonzero(short_map.keyframes.ids >= 6),
    }
    assert info["datum"] == {"latitude": 45, "longitude": 7, "altitude": None, "vertical_datum": "unknown"}
    frame = info["frames"][4]
    assert (frame["id"], frame["capture"], frame["stamp"]) == (6, 2, 3)
    assert frame["name"] == short_map.frame_names[4] and frame["latitude"] > 45
    pose = make_pose_from_quaternion(frame["position"], frame["orientation"])
    np.testing.assert_allclose(pose, short_map.frame_poses[4], rtol=0, atol=1e-6)
    assert info["cameras"][info["frames"][1]["camera"]]["cx"] == 159.5
    assert info["held_out"]["cascade"]["median_error"] == 2 * short_map.info["held_out"]["cascade"]["median_error"]


def test_info_json_marks_frames_that_are_not_keyframes(capsys):
    info = json.loads(run_cli(capsys, "info", Path(__file__).with_name("format-1.reloc"), "--json")[1])
    assert sum(frame["is_keyframe"] for frame in info["frames"]) == info["keyframe_count"] == 3
    assert all((frame["camera"] is None) != frame["is_keyframe"] for frame in info["frames"])


def test_info_lists_captures_only_if_there_are_several_or_frames_were_removed(small_map, map_path, capsys):
    output = run_cli(capsys, "info", map_path)[1]
    assert re.search(r"Capture 2: +evening\\n: 4 frames, \d keyframes; ids 6 to 9\n", output)
    assert "added_captures" not in output
    assert "Capture 0" not in run_cli(capsys, "info", small_map)[1]
    replace(Map.load(map_path), frame_capture_indices=np.zeros(8, int)).save(map_path)
    assert "; ids 0 to 3, 6 to 9\n" in run_cli(capsys, "info", map_path)[1]


def test_located_row_has_a_geodetic_pose_if_the_map_has_a_datum(small_map, easy_query, tmp_path, capsys):
    map = Map.load(small_map).replace_layers(gallery=None)
    replace(map, datum=(45, 7, 100), vertical_datum="ellipsoid").save(tmp_path / "a.reloc")
    arguments = easy_query.path, "--camera", easy_query.path.parents[1] / "camera.yaml", "--json"
    [row] = parse_json_rows(run_cli(capsys, "locate", tmp_path / "a.reloc", *arguments)[1])
    position = geodetic_to_enu([row["latitude"], row["longitude"], row["altitude"]], (45, 7, 100))
    np.testing.assert_allclose(position, easy_query.truth[:3, 3], atol=0.05)
    east, north, up = easy_query.truth[:3, 2]
    expected_angles = np.degrees([np.arctan2(east, north) % (2 * np.pi), np.arcsin(up)])
    np.testing.assert_allclose([row["heading"], row["pitch"]], expected_angles, atol=1)
