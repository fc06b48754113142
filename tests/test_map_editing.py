"""`reloc add`, `reloc remove`, and `reloc build` of several captures."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from command_runner import run_cli
from reloc_cli.cli import main
from reloc_core import Localizer, Map
from reloc_core.map.layers import AliasTransforms
from reloc_core.poses import Similarity, compute_pose_error
from reloc_mapping.editing import extension
from reloc_mapping.editing.removal import remove_frames
from reloc_sim.io.dataset import write_capture

OTHER_FROM_MAP = Similarity(2.5, Rotation.from_rotvec([0.7, -1.1, 2.0]).as_matrix(), np.array([10.0, -4.0, 30.0]))
FIRST_COUNT, SECOND_ROWS = 10, slice(10, 22)  # of the small atrium's frames


def assert_succeeds(*arguments):
    assert main(list(map(str, arguments))) == 0


def assert_fails(capsys, expected, *arguments):
    status, _, errors = run_cli(capsys, *arguments)
    assert status == 1 and expected in errors.splitlines()[-1]


def assert_has_true_poses(map, frames):
    errors = [
        compute_pose_error(pose, frame.map_from_camera) for pose, frame in zip(map.frame_poses, frames, strict=True)
    ]
    assert np.all(np.max(errors, axis=0) < (0.01, 0.1))


@pytest.fixture(scope="module")
def directory(capture, partial_capture_path, tmp_path_factory):
    """first.reloc; second/, the next frames in another frame and scale, with the same names; and both.reloc."""
    directory = tmp_path_factory.mktemp("editing")
    frames = [frame.apply_transform(OTHER_FROM_MAP) for frame in capture.frames[SECOND_ROWS]]
    write_capture(directory / "second", frames[0].camera, (frame.load_view() for frame in frames))
    assert_succeeds("build", partial_capture_path, "--out", directory / "first.reloc", "--effort", "instant")
    assert_succeeds("add", directory / "first.reloc", directory / "second", "--out", directory / "both.reloc")
    return directory


@pytest.fixture
def map_path(directory, tmp_path):
    return shutil.copyfile(directory / "both.reloc", tmp_path / "map.reloc")


def test_add_registers_capture_and_keeps_existing_poses_and_landmarks(directory, capture):
    first, both = Map.load(directory / "first.reloc"), Map.load(directory / "both.reloc")
    assert both.capture_names == {0: "capture", 1: "second"} and (directory / "both.reloc.html").exists()
    assert np.array_equal(both.frame_poses[:FIRST_COUNT], first.frame_poses)
    assert np.array_equal(both.points[: first.landmark_count], first.points)
    assert_has_true_poses(both, capture.frames[: SECOND_ROWS.stop])
    assert np.allclose(both.keyframes.poses, both.local_poses[both.keyframes.ids])


def test_added_keyframes_locate_new_views_with_registration_covariance(directory, capture):
    first, both = Localizer.load(directory / "first.reloc"), Localizer.load(directory / "both.reloc")
    frames = [frame for frame in capture.frames[SECOND_ROWS] if not first.locate(frame.read_image()).ok]
    results = [both.locate(frame.read_image()) for frame in frames]
    assert results and all(result.ok for result in results)
    assert max(compute_pose_error(r.map_from_camera, f.map_from_camera)[0] for r, f in zip(results, frames)) < 0.02
    exact_result = Localizer(both.map.replace_layers(keyframe_covariances=None)).locate(frames[0].read_image())
    assert np.trace(results[0].covariance) > np.trace(exact_result.covariance)


def test_removing_added_capture_restores_identical_file(directory, map_path):
    assert_succeeds("remove", map_path, "--capture", 1, "--out", map_path)
    assert map_path.read_bytes() == (directory / "first.reloc").read_bytes()
    assert sorted(path.name for path in map_path.parent.iterdir()) == ["map.reloc", "map.reloc.html"]


def test_adding_same_capture_again_stores_no_keyframe(directory, map_path):
    assert_succeeds("add", map_path, directory / "second", "--out", map_path)
    map, both = Map.load(map_path), Map.load(directory / "both.reloc")
    assert np.array_equal(map.keyframes.ids, both.keyframes.ids) and [*map.capture_names] == [0, 1, 2]


def test_add_joins_map_in_another_frame_to_aligned_map(directory, capture, map_path, tmp_path):
    assert_succeeds("remove", map_path, "--capture", 0, "--out", map_path)
    Map.load(map_path).transform_frame(OTHER_FROM_MAP, metric=False).save(map_path)
    utm_from_map = Similarity(1.0, OTHER_FROM_MAP.rotation.T, np.array([5e5, 5e6, 300]))
    Map.load(directory / "first.reloc").transform_frame(utm_from_map, metric=True).save(path := tmp_path / "utm.reloc")
    assert_succeeds("add", path, map_path, "--out", path)
    map = Map.load(path)
    assert_has_true_poses(map, [frame.apply_transform(utm_from_map) for frame in capture.frames[: SECOND_ROWS.stop]])
    assert map.metric and (map.keyframes.capture_indices == 1).sum() >= 6


def test_build_joins_several_captures(directory, capture, partial_capture_path, tmp_path):
    path = tmp_path / "map.reloc"
    assert_succeeds("build", partial_capture_path, directory / "second", "--out", path, "--effort", "instant")
    map = Map.load(path)
    assert_has_true_poses(map, capture.frames[: SECOND_ROWS.stop])
    assert map.capture_names == {0: "capture", 1: "second"} and map.frame_names[FIRST_COUNT] == "capture1/000000.jpg"
    assert np.array_equal(map.keyframe_covariances.covariances.any(axis=(1, 2)), map.keyframes.ids >= FIRST_COUNT)
    assert np.array_equal(map.keyframes.capture_indices, map.keyframes.ids >= FIRST_COUNT)


def test_add_refuses_look_alike_scene_and_keeps_map(directory, map_path, other_scene, tmp_path, capsys):
    shutil.copytree(other_scene / "capture", other := tmp_path / "other")
    (other / "sparse/images.txt").write_text("".join((other / "sparse/images.txt").open().readlines()[:12]))
    assert_fails(capsys, f"{other}: does not overlap the map", "add", map_path, other, "--out", map_path)
    assert map_path.read_bytes() == (directory / "both.reloc").read_bytes()


def test_remove_frames_deletes_images_and_keeps_other_ids(directory, map_path):
    both = Map.load(directory / "both.reloc")
    assert_succeeds("remove", map_path, "--frames", 8, 11, "--out", map_path)
    assert_succeeds("remove", map_path, "--frames", "000010.jpg", "000011.jpg", "--out", map_path)
    map, content = Map.load(map_path), map_path.read_bytes()
    assert map.frame_ids.tolist() == [*range(8), *range(12, 20)] and set(map.keyframes.ids) <= set(map.frame_ids)
    assert np.array_equal(map.frame_poses, both.frame_poses[map.frame_ids])
    for frame_id, jpeg in zip(both.keyframes.ids, np.split(both.keyframes.jpegs, both.keyframes.jpeg_offsets[1:-1])):
        assert (jpeg.tobytes() in content) == (frame_id in map.keyframes.ids)
    assert Localizer(map).locate(map.keyframes.decode_image(0)).ok


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--capture", 2], "has no capture 2; give one of 0, 1"),
        (["--frames", 5, 3], "give the lower id first"),
        (["--frames", "000003", 5], "has no frame with the id or name '000003'"),
        (["--frames", "000003.jpg", 15], "has 2 frames named 000003.jpg; give one of their ids, [3, 13]"),
        (["--frames", 0, 21], "no landmark would be left"),
    ],
)
def test_remove_rejects_invalid_selection(directory, map_path, capsys, arguments, expected):
    assert_fails(capsys, expected, "remove", map_path, *arguments, "--out", map_path)
    assert map_path.read_bytes() == (directory / "both.reloc").read_bytes()


def test_add_rejects_capture_option_with_map_and_output_over_source(directory, map_path, capsys):
    first = directory / "first.reloc"
    assert_fails(capsys, "is a map, so --metric has no effect", "add", map_path, first, "--metric", "--out", map_path)
    assert_fails(capsys, "is also an input", "add", first, map_path, "--out", map_path)


def test_interrupted_save_leaves_old_map_whole(directory, map_path, monkeypatch):
    encode_arrays = Map._encode_arrays

    def encode_until_interrupt(map):
        yield from list(encode_arrays(map))[:30]
        raise KeyboardInterrupt

    monkeypatch.setattr(Map, "_encode_arrays", encode_until_interrupt)
    assert main(["remove", str(map_path), "--capture", "1", "--out", str(map_path)]) != 0
    assert map_path.read_bytes() == (directory / "both.reloc").read_bytes()
    assert [*map_path.parent.iterdir()] == [map_path]


@pytest.mark.parametrize("version", [1, 2])
def test_remove_recovers_observations_of_released_map(version, tmp_path):
    old_path, path = Path(__file__).with_name(f"format-{version}.reloc"), tmp_path / "map.reloc"
    old = Map.load(old_path)
    frame_id = old.keyframes.ids[0]
    assert_succeeds("remove", old_path, "--frames", frame_id, frame_id, "--out", path)
    reduced = Map.load(path)
    assert frame_id not in reduced.keyframes.ids and reduced.has_layer("regressor")
    assert len(reduced.observations.pixels) and reduced.landmark_count > old.landmark_count / 3


def test_add_corrects_wrong_calibration_of_capture(directory, capture, tmp_path, capsys):
    frames, path = capture.frames[:5], tmp_path / "map.reloc"
    camera = replace(frames[0].camera, fy=1.06 * frames[0].camera.fy)
    write_capture(tmp_path / "stretched", camera, (frame.load_view() for frame in frames))
    status, _, notes = run_cli(capsys, "add", directory / "both.reloc", tmp_path / "stretched", "--out", path)
    assert status == 0 and "the calibration was corrected by" in notes
    assert_has_true_poses(Map.load(path), capture.frames[: SECOND_ROWS.stop] + frames)


def test_alias_of_added_keyframe_is_stored_in_both_directions_and_removed(directory, monkeypatch):
    both = Map.load(directory / "both.reloc")
    poses, new_indices = both.keyframes.poses, np.flatnonzero(both.keyframes.capture_indices)
    alias = AliasTransforms(new_indices[-1:], (poses[2] @ np.linalg.inv(poses[-1]))[None])
    monkeypatch.setattr(extension, "detect_perceptual_aliasing", lambda *_: alias)
    aliases = extension.append_aliases(both, new_indices)
    (reverse_transform,) = aliases.transforms[aliases.keyframe_indices == 2]
    assert np.allclose(reverse_transform @ poses[2], poses[-1])
    reduced = remove_frames(both.replace_layers(aliases=aliases), both.frame_ids[FIRST_COUNT:])
    assert not len(reduced.aliases.transforms)
