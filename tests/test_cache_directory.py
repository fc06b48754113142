import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from reloc_cli.cache_directory import open_cache_directory
from reloc_core import Camera, RelocError
from reloc_mapping.cache import load_or_compute_entry, save_entry
from reloc_mapping.capture import Capture
from reloc_mapping.capture.frame import Frame


@pytest.mark.parametrize("error", [RelocError("timeout"), KeyboardInterrupt(), MemoryError()])
def test_cache_directory_is_removed_only_on_success(tmp_path, error):
    with pytest.raises(type(error)), open_cache_directory(tmp_path / "map", []) as cache:
        save_entry(cache.path / "stage", 1)
        raise error
    with open_cache_directory(tmp_path / "map", []) as cache:
        assert load_or_compute_entry(cache.path / "stage", lambda: 2) == 1
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("input_name", [".map.work/capture/image.jpg", ".map.work", "link"])
def test_cache_directory_keeps_input_on_success(tmp_path, input_name):
    (image_path := tmp_path / ".map.work/capture/image.jpg").parent.mkdir(parents=True)
    image_path.write_text("image")
    (tmp_path / "link").symlink_to(image_path)
    with open_cache_directory(tmp_path / "map", [tmp_path / input_name]):
        pass
    assert image_path.read_text() == "image"


@pytest.mark.parametrize(("image_name", "expected"), [("link.jpg", True), (".map.work/image.jpg", False)])
def test_cache_directory_keeps_linked_frame_but_not_extracted_frame(tmp_path, image_name, expected):
    (tmp_path / "link.jpg").symlink_to(".map.work/image.jpg")
    frame = Frame(name="", image_path=Path(), camera=Camera(4, 4, 4, 4, 2, 2), map_from_camera=np.eye(4))
    with open_cache_directory(tmp_path / "map", []) as cache:
        (cache.path / "image.jpg").touch()
        cache.protect_capture(Capture(tmp_path, [replace(frame, image_path=tmp_path / image_name)], metric=True))
    assert (cache.path / "image.jpg").exists() == expected


def test_cache_directory_is_private_and_locked(tmp_path):
    (tmp_path / ".map.work").mkdir()
    (tmp_path / ".map.work").chmod(0o777)
    with open_cache_directory(tmp_path / "map", []) as cache:
        with pytest.raises(RelocError, match="another command"), open_cache_directory(tmp_path / "map", []):
            pass
        assert stat.S_IMODE(cache.path.stat().st_mode) == 0o700
