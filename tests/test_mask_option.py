"""`--mask` in locating and in building."""

import cv2
import numpy as np
import pytest

from capture_files import write_colmap, write_photo
from command_runner import parse_json_rows, run_cli
from reloc_core import Localizer, RelocError
from reloc_core.geometry.orientation import ORIENTATION_AXES, orient_pixels
from reloc_core.image_mask import ImageMask
from reloc_core.imaging.images import read_image
from reloc_mapping.capture.formats import CaptureOptions, read_capture
from reloc_mapping.evaluation.queries import read_queries
from reloc_mapping.evaluation.query_locator import QueryLocator

MASK = np.full((96, 128), 255, np.uint8)
MASK[:48, :32] = 0


@pytest.fixture
def mask_path(tmp_path):
    cv2.imwrite(tmp_path / "mask.png", MASK)
    return tmp_path / "mask.png"


def test_get_grid_keeps_mask_that_fits_only_oriented_image(mask_path):
    mask = ImageMask(mask_path)
    np.testing.assert_array_equal(mask.get_grid((640, 480), 6), MASK[::2, ::2] > 0)


@pytest.mark.parametrize("track", [False, True])
def test_mask_follows_image_orientation(small_map, easy_query, mask_path, track, tmp_path):
    image, locator = read_image(easy_query.path), QueryLocator(Localizer.load(small_map), ImageMask(mask_path), track)
    paths = [
        write_photo(tmp_path / f"{orientation}.png", image, orientation=orientation) for orientation in ORIENTATION_AXES
    ]
    for located in map(locator.locate, read_queries(paths, easy_query.camera)):
        expected_mask = orient_pixels(cv2.resize(MASK, easy_query.camera.size), located.query.orientation)
        x, y = located.result.inlier_pixels.round().astype(int).T
        assert expected_mask[y, x].all()
        np.testing.assert_array_equal(located.mask, cv2.resize(expected_mask, located.mask.shape[::-1]) > 127)


def test_locate_uses_no_masked_landmark(small_map, easy_query, mask_path, capsys):
    arguments = "locate", small_map, easy_query.path, "--json"
    (full_row,), (masked_row,) = (
        parse_json_rows(run_cli(capsys, *arguments, *flags)[1]) for flags in ([], ["--mask", mask_path])
    )
    assert 0 < masked_row["inliers"] < full_row["inliers"]


@pytest.mark.parametrize("command", ["locate", "eval", "build"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        (b"notes", "not an image"),
        (cv2.imencode(".png", 0 * MASK)[1].tobytes(), "masks the whole image"),
        (cv2.imencode(".png", MASK[:, :96])[1].tobytes(), "aspect ratio"),
    ],
    ids=["missing", "unreadable", "black", "square"],
)
def test_invalid_mask_gives_one_error(small_map, small_scene, command, content, message, tmp_path, capsys):
    if content:
        (tmp_path / "mask.png").write_bytes(content)
    arguments = (
        (small_scene / "capture", "--out", tmp_path / "map.reloc")
        if command == "build"
        else (small_map, small_scene / "query", "--camera", small_scene / "query/camera.yaml")
    )
    status, output, errors = run_cli(capsys, command, *arguments, "--mask", tmp_path / "mask.png")
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert str(tmp_path / "mask.png") in errors and message in errors


def test_read_capture_applies_mask_to_every_frame_unless_capture_has_masks(capture, mask_path, tmp_path):
    directory, options = write_colmap(tmp_path / "capture", capture.frames[:2]), CaptureOptions(mask=mask_path)
    for frame in read_capture(directory, tmp_path / "cache", options).frames:
        depth = frame.read_depth()
        assert depth.any() and not depth[: depth.shape[0] // 2, : depth.shape[1] // 4].any()
    (directory / "masks").mkdir()
    for frame in capture.frames[:2]:
        cv2.imwrite(directory / "masks" / f"{frame.name}.png", MASK)
    with pytest.raises(RelocError, match="has its own masks"):
        read_capture(directory, tmp_path / "cache", options)
