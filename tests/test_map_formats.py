"""Maps that released versions saved: a few keyframes of the small synthetic atrium each. Never regenerate them.

format-1.reloc (commit 54fda97) has a network of zeros. format-2.reloc (commit d9a3b0b) has every field of its format,
and a trained network whose weights are quantized so that they compress. released_poses.json has the 3×4 poses, or best
guesses, that the same commits gave for each keyframe's image.
"""

import json
from dataclasses import is_dataclass
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

from map_files import read_stored_arrays
from reloc_core import Localizer, Map, RelocError
from reloc_core.map.map_file import FORMAT_VERSION, HEADER
from reloc_core.poses import compute_pose_error
from reloc_mapping.learning.models import MODELS
from reloc_mapping.learning.training.transfer import read_weights

FORMAT_1_PATH, FORMAT_2_PATH = (Path(__file__).with_name(f"format-{number}.reloc") for number in (1, 2))
RELEASED_POSES = json.loads(Path(__file__).with_name("released_poses.json").read_text())
# The attribute of `Map` for each array and metadata key of formats 1 and 2 that does not have that key as its name.
ATTRIBUTES = {
    "network": "regressor.network",
    "direct": "regressor.is_direct",
    "network_camera": "regressor.camera",
    "refinement_calibration": "uncertainty_model",
    "regressor_calibration": "regressor.uncertainty_model",
    "retrieval_calibration": "gallery.uncertainty_model",
    "doubt": "inlier_ratio_exponent",
    "least_support": "min_inlier_ratio",
    "largest_sigma": "max_sigma",
    "mirror_support": "mirror_inlier_ratio",
    "keyframes.jpeg_starts": "keyframes.jpeg_offsets",
    "landmarks.keyframe": "landmarks.keyframe_indices",
    "twins.keyframe": "aliases.keyframe_indices",
    "twins.moves": "aliases.transforms",
    "features.starts": "features.offsets",
    "features.codes": "features.descriptors",
    "features.axes": "features.projection",
    "features.words": "features.centroids",
    "features.summaries": "features.global_descriptors",
    "gallery.words": "gallery.word_histograms",
    "gallery.colours": "gallery.color_histograms",
}


def assert_attributes_equal(actual, expected_values):
    for key, expected in expected_values.items():
        value = attrgetter(ATTRIBUTES.get(key, key))(actual)
        if is_dataclass(value):
            assert_attributes_equal(value, expected)
        elif isinstance(expected, np.ndarray):
            array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value)
            np.testing.assert_array_equal(array, expected, key, strict=True)
        else:
            assert (list(value) if isinstance(value, tuple) else value) == expected, key


@pytest.mark.parametrize("path", [FORMAT_1_PATH, FORMAT_2_PATH], ids=["1", "2"])
def test_released_map_preserves_every_field_when_saved_in_current_format(tmp_path, path):
    Map.load(path).save(new_path := tmp_path / "again.reloc")
    assert HEADER.unpack_from(new_path.read_bytes())[1] == FORMAT_VERSION
    map, old_arrays = Map.load(new_path), read_stored_arrays(path)
    assert_attributes_equal(map, json.loads(old_arrays.pop("facts").tobytes()))
    assert_attributes_equal(map, old_arrays)
    assert np.allclose(map.local_poses[map.keyframes.ids], map.keyframes.poses)
    assert map.features.keyframe_indices.tolist() == list(range(len(map.keyframes)))


@pytest.mark.parametrize(
    ("file_name", "method"), [(file_name, key) for file_name, poses in RELEASED_POSES.items() for key in poses]
)
def test_released_map_reproduces_poses_of_its_release(file_name, method):
    localizer = Localizer.load(Path(__file__).with_name(file_name), method)
    for index, expected in enumerate(RELEASED_POSES[file_name][method]):
        result = localizer.locate(localizer.map.keyframes.decode_image(index))
        assert result.ok or method == "regressor"
        actual = result.map_from_camera if result.ok else result.best_guess
        np.testing.assert_allclose(actual[:3].ravel(), expected, rtol=0, atol=0.003)


def test_format_1_map_locates_its_keyframe():
    localizer = Localizer.load(FORMAT_1_PATH)
    loaded_map = localizer.map
    result = localizer.locate(loaded_map.keyframes.decode_image(1))
    assert (
        compute_pose_error(
            result.map_from_camera, loaded_map.map_from_local.transform_pose(loaded_map.keyframes.poses[1])
        )[0]
        < 0.02
    )


def test_format_1_map_raises_when_method_is_retrieval():
    with pytest.raises(RelocError, match=r"format-1\.reloc: .*build it again"):
        Localizer.load(FORMAT_1_PATH, "retrieval")


def test_format_2_map_initializes_every_trunk_weight():
    network = MODELS["points"].create_network()
    expected = {name for name in network.state_dict() if "num_batches" not in name}
    assert read_weights(FORMAT_2_PATH, network).keys() == expected
