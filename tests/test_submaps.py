"""A site of two overlapping submaps in one atrium, and a third in a look-alike atrium."""

import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from command_runner import parse_json_rows, run_cli
from map_files import encode_arrays, read_stored_arrays, write_map_file
from reloc_core import Localizer, Map, RelocError, Tracker
from reloc_core.hypotheses.generators import Generators, SequenceState
from reloc_core.map.map_file import SITE_FORMAT_VERSION
from reloc_core.map.site_layers import SubmapClassifier
from reloc_core.poses import Similarity, compute_pose_error
from reloc_core.submaps import search
from reloc_core.submaps.cache import SubmapCache
from reloc_mapping.build import build_site
from reloc_mapping.cache import Cache
from reloc_mapping.capture.formats import read_capture
from reloc_mapping.capture.trajectory import read_trajectory
from reloc_mapping.held_out_images import explain_worst_frames
from reloc_mapping.submaps.assembly import assemble_site
from reloc_mapping.submaps.initial_weights import select_weights_file
from reloc_sim.io.dataset import write_capture
from site_scene import HALL_OFFSET, SETTINGS, make_region, move_to_other_hall

OVERLAP_INDEX, OTHER_HALL_INDEX = 6, 15  # of frames


@pytest.fixture(scope="module")
def site_capture(capture, other_scene, tmp_path_factory):
    other_frames = read_capture(other_scene / "capture", tmp_path_factory.mktemp("work")).frames
    return replace(capture, frames=capture.frames[:12] + move_to_other_hall(other_frames[:8]))


@pytest.fixture(scope="module")
def site_path(site_capture, tmp_path_factory):
    frames, cache = site_capture.frames, Cache(tmp_path_factory.mktemp("cache"))
    ranges = (range(6), range(8)), (range(6, 12), range(4, 12)), (range(12, 20),)
    site, samples = build_site(site_capture, [make_region(frames, *indices) for indices in ranges], cache, SETTINGS)
    assert [sample.name for sample in samples] == site.frame_names
    explain_worst_frames(site_capture, cache, site, samples[-1:])
    site.save(path := tmp_path_factory.mktemp("site") / "site.reloc")
    return path


@pytest.fixture(scope="module")
def localizer(site_path):
    return Localizer.load(site_path)


def assert_locates_frame(locator, frame, *arguments, **options):
    result = locator.locate(frame.read_image(), frame.camera, *arguments, **options)
    assert result.ok, (frame.name, result.reason)
    assert compute_pose_error(result.map_from_camera, frame.map_from_camera)[0] < 0.02
    return result


def force_classifier(site, submap_index):
    weights = np.zeros_like(site.submap_classifier.weights)
    weights[:, submap_index] = 10
    return site.replace_layers(submap_classifier=SubmapClassifier(weights))


def test_site_has_frames_and_points_of_all_submaps(localizer, site_capture):
    site = localizer.map
    assert np.allclose(site.frame_poses, [frame.map_from_camera for frame in site_capture.frames])
    assert len(site.points) == site.landmark_count and np.ptp(site.points[:, 0]) > HALL_OFFSET[0]
    assert 200 < len(site.sample_points(300)) <= 300
    for index, submap in enumerate(site.parts):
        poses = [submap.map_from_local.transform_pose(pose) for pose in submap.keyframes.poses]
        assert np.allclose(poses, site.frame_poses[submap.keyframes.ids])
        assert np.abs(submap.landmarks.points).max() < 10 and set(submap.keyframes.submap_indices) == {index}
    with pytest.raises(RelocError, match="get_submap"):
        _ = site.keyframes


def test_site_locates_queries_in_both_atria_and_none_wrongly(localizer, small_scene, other_scene):
    for directory, offset in ((small_scene / "query", 0), (other_scene / "medium", HALL_OFFSET)):
        truth = read_trajectory(directory / "truth.txt")
        results = [localizer.locate(cv2.imread(directory / "images" / name)) for name in truth.names[:8]]
        errors = [
            (result.map_from_camera - pose)[:3, 3] - offset for result, pose in zip(results, truth.poses) if result.ok
        ]
        assert len(errors) >= 3 and np.linalg.norm(errors, axis=1).max() < 0.1


def test_site_locates_frame_when_classifier_or_prior_selects_look_alike(localizer, site_capture):
    frame = site_capture.frames[OTHER_HALL_INDEX]
    assert_locates_frame(Localizer(force_classifier(localizer.map, 0)), frame)
    assert_locates_frame(localizer, frame, site_capture.frames[OTHER_HALL_INDEX - 12].map_from_camera)
    assert localizer.locate(cv2.flip(frame.read_image(), 1)).reason == "mirrored"


def test_view_in_overlap_is_not_ambiguous(localizer, site_capture, monkeypatch):
    monkeypatch.setattr(search, "MIN_PROBABILITY", 2.0)  # so that retrieval selects both submaps
    overlap_localizer = Localizer(localizer.map)
    assert_locates_frame(overlap_localizer, site_capture.frames[OVERLAP_INDEX])
    assert overlap_localizer._estimator.cache.load_count == 2


def test_tracking_crosses_submaps_without_index(localizer, site_capture, monkeypatch):
    monkeypatch.delattr(search, "compute_submap_probabilities")
    monkeypatch.delattr(search.SiteSearch, "_retrieve_submaps")
    for frame in site_capture.frames[1::4]:
        assert assert_locates_frame(localizer, frame, frame.map_from_camera).source == "tracked"
    state = SequenceState(generators=Generators.TRACKING)
    assert not localizer.locate(frame.read_image(), near=site_capture.frames[0].map_from_camera, state=state).ok
    assert not localizer.locate(frame.read_image(), state=state).ok


def test_view_that_fits_two_submaps_is_ambiguous_also_when_tracked(localizer, site_capture):
    site, frames = localizer.map, site_capture.frames[:8]
    original, origin = site.submaps[0], site.map_from_local.translation
    twin = replace(original, map_from_local=Similarity(translation=HALL_OFFSET) @ original.map_from_local)
    capture = replace(site_capture, frames=frames + move_to_other_hall(frames))
    regions = [make_region(capture.frames, range(start, start + 8)) for start in (0, 8)]
    twin_localizer = Localizer(force_classifier(assemble_site(capture, origin, regions, [original, twin], 0), 1))
    for frame in frames[1::3]:
        for near in (None, frame.map_from_camera):
            assert twin_localizer.locate(frame.read_image(), near=near).reason == "ambiguous"


def test_cache_evicts_least_recently_used_submap_over_memory_limit(localizer):
    site = replace(localizer.map, submaps=[*localizer.map.submaps, *localizer.map.submaps])
    for memory_limit_bytes, expected in ((0, 5), (10**8, 4)):
        cache = SubmapCache(site, "cascade", memory_limit_bytes)
        for index in (0, 1, 2, 0, 1, 2, 0, 3, 0, 1):
            cache.get_estimator(index)
        assert cache.load_count == expected


def test_cache_frees_decoded_images_of_idle_submap(site_path, site_capture):
    localizer = Localizer.load(site_path)
    assert_locates_frame(localizer, frame := site_capture.frames[1], frame.map_from_camera)
    cache = localizer._estimator.cache
    cascade = cache.get_estimator(0).cascade
    image_caches = (
        cascade._refiner.template_sampler._get_packed_pyramid,
        cascade._orientation_search.corner_matcher._get_keyframe_features,
    )
    image_caches[1](0)  # A clear image does not reach the orientation search.
    assert all(image_cache.cache_info().currsize for image_cache in image_caches)
    for index in (1, 2):
        cache.get_estimator(index)
    assert not any(image_cache.cache_info().currsize for image_cache in image_caches)


def test_loaded_site_survives_replacement_and_detects_overwriting(site_path, site_capture, tmp_path):
    frame, path = site_capture.frames[OTHER_HALL_INDEX], shutil.copy(site_path, tmp_path / "site.reloc")
    localizer = Localizer.load(path)
    Map.load(path).save(path)
    assert path.read_bytes() == site_path.read_bytes()
    assert_locates_frame(Tracker(localizer), frame)
    localizer = Localizer.load(path)
    path.write_bytes(bytes(1000))
    with pytest.raises(RelocError, match=r"site\.reloc: was overwritten while in use"):
        localizer.locate(frame.read_image())


def test_load_rejects_damaged_submap_and_invalid_site_layers(site_path, tmp_path):
    data, path = bytearray(site_path.read_bytes()), tmp_path / "bad.reloc"
    data[len(data) * 4 // 5] ^= 1
    path.write_bytes(data)
    with pytest.raises(RelocError, match="truncated or damaged"):
        Map.load(path)
    arrays = {key: array for key, array in read_stored_arrays(site_path).items() if "color_samples" not in key}
    keys = [key for key in arrays if key.startswith(("submap_table", "inverted_file", "submap_classifier"))]
    overrides = [{key: arrays[key][:-1]} for key in keys]
    overrides += [{key: arrays[key] + 100} for key in keys if key.endswith(("indices", "offsets"))]
    for override in overrides:
        write_map_file(path, SITE_FORMAT_VERSION, encode_arrays(arrays | override))
        with pytest.raises(RelocError, match=r"bad\.reloc: malformed map content"):
            Localizer.load(path)


def test_coarse_methods_use_layers_of_selected_submap(localizer, site_path, site_capture):
    with pytest.raises(RelocError, match=r"site\.reloc: the map has no network"):
        Localizer.load(site_path, "regressor")
    site, released_map = localizer.map, Map.load(Path(__file__).with_name("format-2.reloc"))
    layers = {name: released_map.layers[name] for name in ("regressor", "gallery")}
    site = replace(site, submaps=[submap.replace_layers(**layers) for submap in site.submaps])
    image = site_capture.frames[OTHER_HALL_INDEX].read_image()
    for method in ("regressor", "retrieval"):
        actual, expected = (Localizer(map, method).locate(image) for map in (site, site.get_submap(2)))
        assert actual.to_json_row(True) | {"ms": 0} == expected.to_json_row(True) | {"ms": 0}
        assert "position" in actual.to_json_row(True)


def test_init_selects_submap_of_same_scene(site_path, site_capture, tmp_path):
    path = select_weights_file(site_path, site_capture.frames[-2:], Cache(tmp_path))
    assert Map.load(path).frame_names == [frame.name for frame in site_capture.frames[12:]]


def test_commands_describe_align_and_explain_site(capsys, site_path, site_capture, tmp_path):
    assert "Submaps:             3, of " in run_cli(capsys, "info", site_path)[1]
    path = tmp_path / "level.reloc"
    assert run_cli(capsys, "align", site_path, "--level", "--out", path)[0] == 0
    image_path, expected = (
        site_capture.frames[OTHER_HALL_INDEX].image_path,
        Map.load(path).frame_poses[OTHER_HALL_INDEX],
    )
    (row,) = parse_json_rows(run_cli(capsys, "locate", path, image_path, "--json", "--explain", tmp_path / "why")[1])
    assert row["position"] == pytest.approx(expected[:3, 3], abs=0.02)
    assert len(list((tmp_path / "why").glob("*.jpg"))) == 1


def test_add_extends_nearest_submaps_and_remove_restores_site(site_path, capture, tmp_path, capsys):
    frames, path = capture.frames[8:16], tmp_path / "site.reloc"
    write_capture(tmp_path / "second", frames[0].camera, (frame.load_view() for frame in frames))
    assert run_cli(capsys, "add", site_path, tmp_path / "second", "--out", path)[0] == 0
    localizer = Localizer.load(path)
    has_new_keyframes = [part.keyframes.capture_indices.any() for part in localizer.map.parts]
    assert any(has_new_keyframes) and not has_new_keyframes[2]
    assert_locates_frame(localizer, frames[-1])
    assert run_cli(capsys, "remove", path, "--capture", 1, "--out", path)[0] == 0
    assert path.read_bytes() == site_path.read_bytes()


def test_remove_drops_submap_with_no_frame_left(site_path, site_capture, tmp_path, capsys):
    path = tmp_path / "site.reloc"
    assert run_cli(capsys, "remove", site_path, "--frames", 0, 11, "--out", path)[0] == 0
    localizer = Localizer.load(path)
    assert len(localizer.map.submaps) == 1 and not localizer.locate(site_capture.frames[0].read_image()).ok
    assert_locates_frame(localizer, site_capture.frames[OTHER_HALL_INDEX])
