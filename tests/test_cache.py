"""The cache of stage results: its serialization, its keys, and recovery from damaged entries."""

import io
import pickle
import stat
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from reloc_core import Camera
from reloc_core.geometry.correction import Correction
from reloc_mapping.cache import Cache, compute_checksum, load_entry, load_or_compute_entry, save_entry
from reloc_mapping.cache.serialization import deserialize_value, serialize_value

ARRAYS = numpy_strategies.arrays(
    st.sampled_from([bool, np.uint8, np.int64, np.float16, np.float32, np.float64]),
    numpy_strategies.array_shapes(min_dims=0, min_side=0, max_side=3),
)
CAMERAS = st.builds(Camera, st.just(8), st.just(6), st.floats(4, 20), st.just(8.0), st.just(4.0), st.just(3.0))
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
VALUES = st.recursive(
    SCALARS | ARRAYS | ARRAYS.map(np.transpose) | CAMERAS,
    lambda values: st.lists(values) | st.tuples(values, values) | st.dictionaries(st.text() | st.integers(), values),
    max_leaves=8,
)
KEY_CACHE = Cache(Path("cache"))


class MarkerCreator:
    """Unpickling it creates the file at `path`."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def describe_value(value):
    """A description that is equal only for values of equal types and content."""
    match value:
        case np.ndarray():
            return value.dtype.str, value.shape, value.tobytes()
        case dict():
            return "dict", describe_value(list(value.items()))
        case list() | tuple():
            return type(value), list(map(describe_value, value))
    return repr(value)


@given(VALUES)
def test_serialization_round_trips_types_and_content(value):
    actual = deserialize_value(io.BytesIO(b"".join(serialize_value(value))))
    assert describe_value(actual) == describe_value(value)


@given(VALUES, VALUES)
def test_entry_path_is_equal_only_for_equal_inputs(value, other):
    path = KEY_CACHE.get_entry_path("stage", value)
    assert path == KEY_CACHE.get_entry_path("stage", deepcopy(value)) != KEY_CACHE.get_entry_path("other", value)
    assert (path == KEY_CACHE.get_entry_path("stage", other)) == (describe_value(value) == describe_value(other))


@given(st.binary(min_size=4, max_size=4), st.integers(0, 31))
def test_entry_path_depends_on_every_bit_and_on_array_layout(data, bit_index):
    array = np.frombuffer(data, np.uint8)
    variants = [
        data,
        array,
        array ^ np.packbits(np.arange(32) == bit_index),
        array.reshape(2, 2),
        array.view(np.int8),
        [array[:1], array[1:]],
        [array[:2], array[2:]],
        (array[:2], array[2:]),
    ]
    assert len({KEY_CACHE.get_entry_path("stage", variant) for variant in variants}) == len(variants)


def test_stage_runs_again_only_when_content_of_input_file_changes(tmp_path):
    cache, path, calls = Cache(tmp_path), tmp_path / "input.txt", []

    def read_input(path):
        calls.append(path.read_text())
        return calls[-1]

    for text in ("first", "first", "changed", "first"):
        path.write_text(text)
        assert cache.load_or_compute(read_input, path) == text
    assert calls == ["first", "changed"]


@pytest.mark.parametrize(
    "corrupt_data",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"stored", b"stowed"),
        lambda data: pickle.dumps("plain pickle"),
    ],
)
def test_corrupt_entry_is_recomputed(tmp_path, corrupt_data):
    save_entry(path := tmp_path / "stage", "stored")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.write_bytes(corrupt_data(path.read_bytes()))
    assert load_or_compute_entry(path, lambda: "recomputed") == "recomputed"
    assert load_or_compute_entry(path, lambda: "recomputed twice") == "recomputed"


def test_entry_is_recomputed_and_file_is_restored_when_referenced_file_is_corrupt(tmp_path):
    depth_path = Cache(tmp_path).store_file(b"depth", ".tiff")
    save_entry(tmp_path / "stage", [depth_path])
    assert load_or_compute_entry(tmp_path / "stage", list) == [depth_path]
    depth_path.write_text("de")
    assert load_or_compute_entry(tmp_path / "stage", list) == []
    assert Cache(tmp_path).store_file(b"depth", ".tiff") == depth_path and depth_path.read_text() == "depth"


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_entry_with_valid_checksum_is_never_unpickled(tmp_path, protocol):
    data = pickle.dumps(MarkerCreator(tmp_path / "marker"), protocol)
    (path := tmp_path / "stage").write_bytes(compute_checksum([data]) + data)
    assert load_or_compute_entry(path, lambda: "recomputed") == "recomputed"
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("value", [MarkerCreator(Path("marker")), np.array([{}], object)])
def test_serialization_rejects_value_that_needs_pickle(value):
    with pytest.raises(TypeError):
        serialize_value(value)


def test_entry_restores_named_tuple(tmp_path):
    save_entry(tmp_path / "entry", Correction(focal=0.1))
    assert load_entry(tmp_path / "entry").focal == 0.1
