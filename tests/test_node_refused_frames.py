"""The ring buffer of refused frames."""

import resource

import numpy as np
import pytest

from reloc_core import Camera, RelocError, load_camera
from reloc_core.imaging.images import read_image
from reloc_node.relocalizer.streams.refused_frames import RefusedFrameStore

CAMERA = Camera(128, 96, 100, 101, 63.5, 47.5, "equidistant", (0.1, 1e-5, 0, 0), skew=0.01)
MAX_BYTES = 35_000  # three frames


def save_frames(directory, count):
    store = RefusedFrameStore(directory, MAX_BYTES)
    for image in np.random.default_rng(0).integers(256, size=(count, 48, 64, 3), dtype=np.uint8):
        store.save_frame(image, CAMERA, "not_in_map", "a comment\nwidth: 1")
    return image


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def test_store_keeps_the_newest_frames_within_its_size_across_restarts(tmp_path):
    save_frames(tmp_path, 5)
    image = save_frames(tmp_path, 2)
    paths = list_files(tmp_path)
    assert sum(path.stat().st_size for path in paths) <= MAX_BYTES
    assert [int(path.name.split("-")[1]) for path in paths] == [4, 5, 6] * 2
    assert (read_image(paths[-1]) == image).all() and load_camera(paths[2]) == CAMERA.adapt_to_image_size(64, 48)


def test_store_deletes_no_file_that_it_did_not_write(tmp_path):
    save_frames(tmp_path, 1)
    camera_path, image_path = list_files(tmp_path)
    camera_path.write_text("edited")
    foreign_paths = [tmp_path / "images/photo.png", tmp_path / "notes.txt"]
    foreign_paths += [path.with_stem("refused-00000000-mine-01234567") for path in (camera_path, image_path)]
    for path in foreign_paths:
        path.write_text("mine")
    save_frames(tmp_path, 6)
    assert {camera_path, image_path, *foreign_paths} <= set(list_files(tmp_path))


def test_failed_write_leaves_no_file_and_a_later_one_succeeds(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(RelocError, match="cannot be written"):
        try:
            resource.setrlimit(
                resource.RLIMIT_FSIZE, (1000, limits[1])
            )  # The calibration fits, and the image does not.
            save_frames(tmp_path, 1)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list_files(tmp_path)
    save_frames(tmp_path, 1)
    assert len(list_files(tmp_path)) == 2


def test_store_rejects_a_frame_above_its_size(tmp_path):
    with pytest.raises(RelocError, match="max_refused_megabytes"):
        RefusedFrameStore(tmp_path, 100).save_frame(np.zeros((96, 128), np.uint8), CAMERA, "not_in_map")
