"""Map files with a valid checksum and invalid content, oversized map files, and wrong types in the Python API."""

import io
import json
import zipfile
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest

from map_files import encode_arrays, read_stored_arrays, write_map_file
from reloc_core import Camera, Localizer, Map, Motion, RelocError
from reloc_core.map.alignment_uncertainty import AlignmentUncertainty
from reloc_core.map.layers import Observations
from reloc_core.map.map_file import MAGIC, MAX_MAP_BYTES

MAP_PATH = Path(__file__).with_name("format-2.reloc")
IMAGE = np.zeros((240, 320), np.uint8)
ALIGNMENT = AlignmentUncertainty(np.ones(3), np.eye(7), "9 GPS tags", 1.5, is_georeference=True, focal_sigma=0.01)
NETWORK_KEYS = {2: "network", 3: "regressor.network"}
OPTIONAL_SUFFIXES = (
    ".skew",
    ".mirror_inlier_ratio",
    ".intrinsics_variance_factor",
    "map.focal_sigma",
    "map.frame_ids",
    ".datum",
    ".vertical_datum",
)


@pytest.fixture(scope="module")
def localizer():
    return Localizer.load(MAP_PATH)


@pytest.fixture(scope="module")
def arrays_by_version(localizer, tmp_path_factory):
    """The arrays of the released map, and of that map in format 3 with every optional layer and record."""
    map = replace(localizer.map, alignment=ALIGNMENT, datum=(1.0, 2.0, 3.0), vertical_datum="ellipsoid")
    map = map.replace_layers(observations=Observations(np.arange(2), np.arange(2), np.ones((2, 2))))
    map.save(path := tmp_path_factory.mktemp("map") / "format-3.reloc")
    return {2: read_stored_arrays(MAP_PATH), 3: read_stored_arrays(path)}


def load_all_layers(path):
    return dict(Map.load(path).layers)


def assert_load_raises(directory, version, body, expected="malformed map content", load=load_all_layers):
    path = write_map_file(directory / "bad.reloc", version, body)
    with pytest.raises(RelocError, match=rf"\A[^:]*bad\.reloc: (?!.*bad\.reloc).*{expected}.*\Z"):
        load(path)


def encode_json(value):
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


@pytest.mark.parametrize("version", [2, 3])
def test_load_rejects_any_missing_truncated_or_non_finite_array(arrays_by_version, tmp_path, version):
    network_key = NETWORK_KEYS[version]
    arrays = arrays_by_version[version] | {network_key: np.zeros(2, np.uint8)}  # faster, and only Localizer parses it
    assert "gallery" in load_all_layers(write_map_file(tmp_path / "valid.reloc", version, encode_arrays(arrays)))
    for name, array in arrays.items():
        if not name.endswith(OPTIONAL_SUFFIXES):
            other_arrays = {key: value for key, value in arrays.items() if key != name}
            assert_load_raises(tmp_path, version, encode_arrays(other_arrays))
        if name != network_key:
            misshapen_array = array[:-1] if array.ndim and array.size else array[None]
            assert_load_raises(tmp_path, version, encode_arrays(arrays | {name: misshapen_array}))
        if array.size and not name.startswith("map.alignment.residual_"):  # An unknown residual is NaN.
            assert_load_raises(
                tmp_path, version, encode_arrays(arrays | {name: np.full_like(array, np.nan, np.float16)})
            )


@pytest.mark.parametrize("version", [2, 3])
def test_localizer_rejects_truncated_network_or_wrong_network_type(arrays_by_version, tmp_path, version):
    arrays, network_key = arrays_by_version[version], NETWORK_KEYS[version]
    if version == 2:
        direct_arrays = {"facts": encode_json(json.loads(arrays["facts"].tobytes()) | {"direct": True})}
    else:
        direct_arrays = {"regressor.is_direct": np.array(True)}
    for overrides in ({network_key: arrays[network_key][:-1]}, direct_arrays):
        assert_load_raises(tmp_path, version, encode_arrays(arrays | overrides), load=Localizer.load)


@pytest.mark.parametrize(
    ("version", "array_name"),
    [
        *((2, name) for name in ("landmarks.keyframe", "twins.keyframe", "features.starts")),
        *((3, f"{layer}.keyframe_indices") for layer in ("landmarks", "aliases", "features", "observations")),
        *((3, name) for name in ("features.offsets", "observations.landmark_indices", "aliases.transforms")),
        *((version, f"keyframes.{name}") for version in (2, 3) for name in ("poses", "cameras")),
    ],
)
def test_load_rejects_values_out_of_range(arrays_by_version, tmp_path, version, array_name):
    arrays, layer_name = arrays_by_version[version], array_name.split(".")[0].replace("twins", "aliases")
    offset = 1000 if array_name.endswith("landmark_indices") else 100
    assert_load_raises(
        tmp_path, version, encode_arrays(arrays | {array_name: arrays[array_name] + offset}), f"invalid {layer_name}"
    )


@pytest.mark.parametrize(("version", "array_name"), [(2, "landmarks.keyframe"), (3, "landmarks.keyframe_indices")])
def test_load_rejects_unsorted_or_incomplete_keyframe_indices(arrays_by_version, tmp_path, version, array_name):
    arrays = arrays_by_version[version]
    for indices in (arrays[array_name][::-1], arrays[array_name] * 0):
        assert_load_raises(tmp_path, version, encode_arrays(arrays | {array_name: indices}))


@pytest.mark.parametrize(
    "overrides",
    [
        {"datum": [100, 0, 0]},
        {"datum": "north"},
        {"metric": "no"},
        {"frame_names": [1] * 60},
        {"info": {"held_out": {"cascade": {}}}},
        {"camera": None},
        {"camera": asdict(Camera(8, 8, 8, 8, 4, 4)) | {"rectification": {}}},
        {"unknown": 1},
        {"refinement_calibration": {"weights": [1], "doubt": 1, "least_support": 0, "largest_sigma": 1}},
    ],
    ids=lambda overrides: next(iter(overrides)),
)
def test_load_rejects_invalid_format_2_metadata(arrays_by_version, tmp_path, overrides):
    arrays = arrays_by_version[2]
    metadata = json.loads(arrays["facts"].tobytes()) | overrides
    assert_load_raises(tmp_path, 2, encode_arrays(arrays | {"facts": encode_json(metadata)}))


@pytest.mark.parametrize(
    ("array_name", "value"),
    [
        ("map.datum", [100, 0, 0]),
        ("map.datum", "north"),
        ("map.vertical_datum", "north"),
        ("map.metric", "no"),
        ("map.frame_names", encode_json([1] * 60)),
        ("map.info", encode_json({"held_out": {"cascade": {}}})),
        ("map.camera.rectification", [1]),
        ("map.uncertainty_model.weights", [1]),
        ("map.alignment.covariance", -np.eye(7)),
    ],
)
def test_load_rejects_invalid_format_3_header(arrays_by_version, tmp_path, array_name, value):
    assert_load_raises(tmp_path, 3, encode_arrays(arrays_by_version[3] | {array_name: value}))


@pytest.mark.parametrize(("version", "json_name"), [(2, "facts"), (3, "map.info")])
def test_load_rejects_invalid_archive(arrays_by_version, tmp_path, version, json_name):
    assert_load_raises(tmp_path, version, b"no archive")
    for array in (np.frombuffer(b"[" * 100_000, np.uint8), np.array([{}], object)):
        assert_load_raises(tmp_path, version, encode_arrays(arrays_by_version[version] | {json_name: array}))


def test_layer_is_decoded_only_when_used(arrays_by_version, tmp_path):
    body = encode_arrays(arrays_by_version[3] | {"gallery.poses": np.zeros(1)})
    localizer = Localizer.load(write_map_file(tmp_path / "a.reloc", 3, body))
    assert localizer.locate(localizer.map.keyframes.decode_image(1)).ok
    assert_load_raises(tmp_path, 3, body, "invalid gallery.poses", lambda path: Localizer.load(path, "retrieval"))


@pytest.mark.parametrize("version", [2, 3])
def test_load_rejects_oversized_map(tmp_path, version):
    with (tmp_path / "large.reloc").open("wb") as stream:
        stream.write(MAGIC)
        stream.truncate(8 * 10**9)  # a sparse file
    with pytest.raises(RelocError, match="limit of 1,000 MB"):
        Map.load(tmp_path / "large.reloc")
    with zipfile.ZipFile(body := io.BytesIO(), "w") as archive:
        archive.writestr("network.npy", b"")
        archive.filelist[0].file_size = MAX_MAP_BYTES + 1
    assert_load_raises(tmp_path, version, body.getvalue(), "decompresses to more than the limit of 1,000 MB")


def test_alignment_and_unknown_altitude_are_loaded_from_either_format(localizer, arrays_by_version, tmp_path):
    map = replace(localizer.map, alignment=ALIGNMENT, datum=(1.0, 2.0, np.nan), vertical_datum="unknown")
    map.replace_layers(regressor=None).save(tmp_path / "3.reloc")
    arrays = arrays_by_version[2] | {f"alignment.{name}": value for name, value in vars(ALIGNMENT).items()}
    metadata = json.loads(arrays["facts"].tobytes()) | {"datum": [1, 2, 0]}
    write_map_file(
        tmp_path / "2.reloc", 2, encode_arrays(arrays | {"facts": encode_json(metadata), "vertical_datum": "unknown"})
    )
    for actual in (Map.load(tmp_path / "2.reloc"), Map.load(tmp_path / "3.reloc")):
        np.testing.assert_equal(vars(actual.alignment), vars(ALIGNMENT))
        np.testing.assert_equal((actual.datum, actual.vertical_datum), (map.datum, "unknown"))


@pytest.mark.parametrize("value", [3, "a\0b", ["x"], [[1, 2], [3]], object(), np.full((4, 4), "x"), np.eye(4) * 1j])
def test_api_raises_reloc_error_for_wrong_type(localizer, value):
    for call in (
        lambda: Localizer(value),
        lambda: Localizer(localizer.map, value),
        lambda: Localizer.load(value),
        lambda: Map.load(value),
        lambda: localizer.map.save(value),
        lambda: localizer.locate(value),
        lambda: localizer.locate(IMAGE, value),
        lambda: localizer.locate(IMAGE, near=value),
        lambda: localizer.regress(value),
        lambda: localizer.regress(IMAGE, value),
        lambda: Motion().add(value),
    ):
        with pytest.raises(RelocError, match=r"\A.*\Z"):
            call()
