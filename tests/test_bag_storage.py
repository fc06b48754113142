import os
import shutil
import sqlite3
import struct
from compression import zstd
from contextlib import closing, suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rosbags import rosbag1, rosbag2

from capture_files import BagWriter, compute_stamp
from reloc_core.errors import RelocError
from reloc_mapping.capture.bags.images import open_bag
from reloc_mapping.capture.bags.paths import is_bag
from reloc_mapping.capture.bags.storage import mcap

TOPIC = "/camera/image_raw"
IMAGES = np.random.default_rng(0).integers(0, 256, (8, 256, 256), np.uint8)
FORMATS = [
    "mcap",
    "mcap-storage",
    "mcap-message",
    "mcap-file",
    "db3",
    "db3-message",
    "db3-file",
    "bag",
    "bag-lz4",
    "bag-bz2",
]


def write_images(directory, format_name, indices=range(8)):
    """Write a bag and return its storage file. `format_name` is the suffix, and optionally a compression mode."""
    suffix, _, compression = format_name.partition("-")
    bag = BagWriter(directory / ("run.bag" if suffix == "bag" else "run"), "MCAP" if suffix == "mcap" else "SQLITE3")
    if suffix == "bag":
        bag.writer.chunk_threshold = 150_000
        if compression:
            bag.writer.set_compression(rosbag1.Writer.CompressionFormat[compression.upper()])
    elif compression:
        bag.writer.set_compression(rosbag2.CompressionMode[compression.upper()], rosbag2.CompressionFormat.ZSTD)
    with bag:
        for index in indices:
            bag.write_image(TOPIC, compute_stamp(index), IMAGES[index], "mono8")
    return next(directory.rglob(f"run*.{suffix}*"))


def read_indices(path):
    """The index of each image that reads back exactly, and the reported losses."""
    losses, indices = [], []
    with open_bag(path, losses.append) as bag:
        for bag_image in bag.read_images(bag.select_image_topic(None)):
            indices.append(index := round((bag_image.stamp - compute_stamp(0)) * 8))
            np.testing.assert_array_equal(bag_image.decode_image(), IMAGES[index])
    return indices, losses


@pytest.mark.parametrize("format_name", FORMATS)
def test_open_bag_reads_single_file_with_any_path(format_name, tmp_path):
    storage_path = write_images(tmp_path, format_name)
    path = storage_path.rename(tmp_path / (os.fsdecode(b"caf\xe9 #1?%41") + storage_path.name.upper()))
    assert is_bag(path)
    assert read_indices(path) == (list(range(8)), [])


@pytest.mark.parametrize("format_name", FORMATS)
def test_open_bag_recovers_complete_messages_of_truncated_file(format_name, tmp_path):
    storage_path = write_images(tmp_path, format_name)
    os.truncate(storage_path, storage_path.stat().st_size * 5 // 6)
    indices, (loss,) = read_indices(storage_path)
    assert indices == list(range(6))
    assert loss.startswith(f"{storage_path}: is truncated")
    assert f"recovered 6 messages, up to {compute_stamp(5) + 0.03:.3f} s" in loss


@pytest.mark.parametrize("format_name", ["bag", "bag-lz4"])
def test_open_bag_reads_active_ros1_chunk_without_sizes(format_name, tmp_path):
    data = bytearray(write_images(tmp_path, format_name, range(2)).read_bytes())
    index_field_offset, size_field_offset = data.index(b"index_pos=") + 10, data.index(b"size=") + 5
    data[index_field_offset : index_field_offset + 8] = data[size_field_offset : size_field_offset + 8] = bytes(8)
    (path := tmp_path / "run.bag.active").write_bytes(data[: data.index(b"op=\x04") - 8])
    indices, (loss,) = read_indices(path)
    assert indices == [0, 1]
    assert "is truncated" in loss


def test_open_bag_applies_write_ahead_log(tmp_path):
    storage_path = write_images(tmp_path, "db3", range(2))
    with closing(sqlite3.connect(storage_path, autocommit=True)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("INSERT INTO messages SELECT NULL, topic_id, timestamp + 1000000000, data FROM messages")
        copy_path = shutil.copytree(storage_path.parent, tmp_path / "copy")
    contents = {path: path.read_bytes() for path in copy_path.iterdir()}
    assert read_indices(copy_path) == ([0, 1, 0, 1], [])
    assert {path: path.read_bytes() for path in copy_path.iterdir()} == contents


@pytest.mark.parametrize("metadata", [None, b"", b"\xff\0", b"- " * 2000])
def test_open_bag_joins_parts_without_metadata(metadata, tmp_path):
    (directory := tmp_path / "tour").mkdir()
    for part, indices in [(9, range(4)), (10, range(4, 8))]:
        write_images(tmp_path / str(part), "mcap", indices).rename(directory / f"tour_{part}.mcap")
    (directory / "tour_11.mcap").touch()
    if metadata is not None:
        (directory / "metadata.yaml").write_bytes(metadata)
    indices, (loss,) = read_indices(directory)
    assert indices == list(range(8))
    assert "tour_11.mcap" in loss


def test_open_bag_refuses_several_recordings(tmp_path):
    storage_path = write_images(tmp_path, "mcap")
    shutil.copy(storage_path, storage_path.with_name("other.mcap"))
    assert read_indices(storage_path.parent) == (list(range(8)), [])
    storage_path.with_name("metadata.yaml").unlink()
    with pytest.raises(RelocError, match="several bags"):
        read_indices(storage_path.parent)


def test_open_bag_reports_missing_part_and_ignores_decompressed_copy(tmp_path):
    storage_path = write_images(tmp_path, "db3-file")
    storage_path.with_suffix("").write_bytes(zstd.decompress(storage_path.read_bytes()))
    storage_path.with_name("metadata.yaml").write_text(
        f"rosbag2_bagfile_information:\n  relative_file_paths: [{storage_path.name}, run_1.db3.zstd]"
    )
    indices, (loss,) = read_indices(storage_path.parent)
    assert indices == list(range(8))
    assert "run_1.db3.zstd is missing" in loss


def test_open_bag_skips_damaged_chunk(tmp_path):
    storage_path = write_images(tmp_path, "bag-bz2")
    data = bytearray(storage_path.read_bytes())
    data[len(data) // 2] ^= 255
    storage_path.write_bytes(data)
    indices, (loss,) = read_indices(storage_path)
    assert indices == [0, 1, 2, 6, 7]
    assert f"skipped 3 damaged messages on {TOPIC}" in loss


@pytest.mark.parametrize("name", ["a.bag", "a.mcap", "a.db3", "a.mcap.zstd", "metadata.yaml"])
@pytest.mark.parametrize("magic", [b"", mcap.MAGIC, b"#ROSBAG V2.0\n\xff\xff\xff\xff", b"SQLite format 3\0"])
def test_open_bag_refuses_8_gb_of_zeros(name, magic, tmp_path):
    (path := tmp_path / name).write_bytes(magic)
    os.truncate(path, 8 * 10**9)
    with pytest.raises(RelocError, match=name):
        read_indices(tmp_path)
    path.unlink()


@pytest.mark.parametrize("declared_size", [100, 2**40])
def test_open_bag_refuses_chunk_larger_than_declared_or_limit(declared_size, tmp_path):
    data = zstd.compress(bytes(10**7))
    chunk = struct.pack("<3Q2I4sQ", 0, 0, declared_size, 0, 4, b"zstd", len(data)) + data
    (path := tmp_path / "a.mcap").write_bytes(mcap.MAGIC + struct.pack("<BQ", mcap.CHUNK, len(chunk)) + chunk)
    with pytest.raises(RelocError, match="1 damaged chunks"):
        read_indices(path)


@pytest.mark.parametrize("format_name", ["mcap", "bag", "db3"])
def test_open_bag_raises_only_reloc_error_on_corruption(format_name, tmp_path):
    storage_path = write_images(tmp_path, format_name, range(1))
    original = storage_path.read_bytes()

    @settings(max_examples=30)
    @given(st.integers(-2000, 6000), st.binary(min_size=1, max_size=8))
    def read_corrupted_bag(offset, replacement):
        storage_path.write_bytes(original[:offset] + replacement + original[offset:][len(replacement) :])
        with suppress(RelocError), open_bag(storage_path, lambda loss: None) as bag:
            assert len(list(bag.read_messages(*bag.list_topics("Image")))) <= 1

    read_corrupted_bag()
