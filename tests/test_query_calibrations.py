"""The camera of a query: its alternative, `--camera`, the default with no calibration, and the reported correction."""

import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from capture_files import write_calibration, write_photo
from command_runner import parse_json_rows, run_cli
from miscalibration import (
    BARREL_DISTORTION,
    RECTIFICATION,
    compute_unrectified_pose,
    scale_focal_length,
    write_full_calibration,
)
from reloc_core import Camera, load_camera
from reloc_core.correction_report import describe_correction, format_lens_correction
from reloc_core.geometry.correction import Correction
from reloc_core.geometry.orientation import resolve_orientation
from reloc_core.imaging.images import read_image
from reloc_core.poses import compute_pose_error, make_pose_from_quaternion
from reloc_mapping.capture.formats import CaptureOptions, read_capture
from reloc_mapping.evaluation.queries import read_queries
from reloc_mapping.evaluation.query_locator import AUTO_CAMERA_NOTE, MAP_CAMERA_NOTE
from subprocesses import run_python

PINHOLE = Camera(640, 480, 500, 500, 310, 250)
RAW = replace(PINHOLE, distortion=BARREL_DISTORTION)


def locate_rows(capsys, *arguments):
    """The JSON rows and the notes of a successful `reloc locate`."""
    status, output, errors = run_cli(capsys, "locate", *arguments, "--json")
    assert status == 0, errors
    return parse_json_rows(output), errors.splitlines()


def compute_row_error(row, true_pose):
    return compute_pose_error(make_pose_from_quaternion(row["position"], row["orientation"]), true_pose)


def test_load_camera_sets_each_half_as_alternative_of_other(tmp_path):
    path = write_full_calibration(tmp_path / "camera.yaml", RAW, PINHOLE.matrix)
    raw, rectified = load_camera(path), load_camera(path, rectified=True)
    assert raw == rectified.alternative == RAW
    assert rectified == raw.alternative == replace(PINHOLE, rectification=tuple(RECTIFICATION.ravel()))
    assert raw.alternative.alternative is None


@pytest.mark.parametrize(
    ("raw_camera", "projection", "rotation"),
    [
        (PINHOLE, PINHOLE.matrix, np.eye(3)),
        (PINHOLE, PINHOLE.matrix, RECTIFICATION),
        (PINHOLE, scale_focal_length(PINHOLE, 1.001).matrix, np.eye(3)),
        (RAW, np.zeros((3, 3)), np.eye(3)),
        (RAW, np.eye(3), np.eye(3)),
        (RAW, PINHOLE.matrix.T, np.eye(3)),
        (RAW, PINHOLE.matrix, 2 * np.eye(3)),
        (RAW, PINHOLE.matrix, -np.eye(3)),
        (RAW, PINHOLE.matrix, [1, 0, 0]),
    ],
)
def test_load_camera_has_no_alternative_when_it_is_indistinguishable_or_invalid(
    raw_camera, projection, rotation, tmp_path
):
    camera = load_camera(write_full_calibration(tmp_path / "camera.yaml", raw_camera, projection, rotation))
    assert camera == raw_camera and camera.alternative is None


def test_read_capture_drops_alternative(small_scene, easy_query, tmp_path):
    raw_camera = replace(easy_query.camera, distortion=BARREL_DISTORTION)
    options = CaptureOptions(write_full_calibration(tmp_path / "camera.yaml", raw_camera, raw_camera.matrix))
    frames = read_capture(small_scene / "capture", tmp_path / "cache", options).frames
    assert all(frame.camera == raw_camera and frame.camera.alternative is None for frame in frames)


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_locate_gives_unrectified_pose_when_rectified_image_has_raw_calibration(
    small_map, easy_query, orientation, tmp_path, capsys
):
    raw_camera = replace(easy_query.camera, distortion=BARREL_DISTORTION)
    path = write_full_calibration(tmp_path / "camera.yaml", raw_camera, easy_query.camera.matrix)
    photo = write_photo(tmp_path / "a.jpg", read_image(easy_query.path), orientation=orientation)
    assert resolve_orientation(load_camera(path), raw_camera.size, orientation)[1].alternative
    (row,), notes = locate_rows(capsys, small_map, photo, "--track")
    assert row["correction"]["image"] == "rectified" and "the images are rectified" in notes[-1]
    assert np.less(compute_row_error(row, compute_unrectified_pose(easy_query.truth)), (0.05, 0.5)).all()


def test_describe_correction_lists_only_changes(tmp_path):
    path = write_full_calibration(tmp_path / "camera.yaml", RAW, PINHOLE.matrix, np.eye(3))
    raw, rectified = load_camera(path), load_camera(path, rectified=True)
    assert describe_correction(raw.adapt_to_image_size(320, 240), raw) == {}
    assert describe_correction(raw.alternative, raw) == {"image": "rectified", "focal_length": 500}
    assert describe_correction(rectified.alternative, rectified) == {"image": "raw", "focal_length": 500}
    report = describe_correction(replace(raw, correction=Correction(focal=0.02, yaw=0.01)), raw)
    assert report == {"focal": 0.02, "yaw": 0.01, "focal_length": 510}
    assert "by focal +0.02, to a focal length of 510.0 pixels" in format_lens_correction(report)
    assert format_lens_correction({"yaw": 0.01, "focal_length": 500}) == ""


def test_read_queries_uses_calibration_of_each_photo(tmp_path):
    cameras = {name: scale_focal_length(PINHOLE, factor) for name, factor in (("a", 1), ("B", 2), ("rear/a", 3))}
    for name in ("a", "b", "damaged", "missing", "rear/a"):
        write_photo(tmp_path / f"images/{name}.jpg", np.zeros((48, 64, 3), np.uint8))
    for name, camera in cameras.items():
        write_calibration(tmp_path / f"cameras/{name}.yaml", camera)
    (tmp_path / "cameras/damaged.yaml").write_text("image_width: 64")
    first, second, damaged, missing, rear = read_queries([tmp_path], tmp_path / "cameras")
    assert [first.camera, second.camera, rear.camera] == list(cameras.values())
    assert damaged.reason == missing.reason == "bad_calibration"
    assert "damaged.yaml: has no" in damaged.error and str(tmp_path / "cameras/missing.yaml") in missing.error

    assert [query.reason for query in read_queries([tmp_path])][:4] == [None, None, *["bad_calibration"] * 2]
    write_calibration(tmp_path / "camera.yaml", RAW)
    assert [query.camera for query in read_queries([tmp_path])][:4] == [cameras["a"], cameras["B"], None, RAW]
    assert [query.camera for query in read_queries([tmp_path], "auto")] == [None] * 5


def test_locate_continues_after_photo_without_calibration(small_map, easy_query, tmp_path, capsys):
    for name in "ab":
        shutil.copy(easy_query.path, tmp_path / f"{name}.jpg")
    write_calibration(tmp_path / "cameras/b.yaml", easy_query.camera)
    rows, (note, error) = locate_rows(capsys, small_map, tmp_path)
    assert [row.get("reason") for row in rows] == ["bad_calibration", None] and "correction" not in rows[1]
    assert "using the calibrations in" in note and "a.yaml" in error


def test_locate_uses_map_camera_with_one_note_when_nothing_contradicts_it(small_map, easy_query, tmp_path, capsys):
    image = read_image(easy_query.path)
    write_photo(tmp_path / "a.jpg", image)
    write_photo(tmp_path / "b.jpg", image, easy_query.camera.fx)
    write_photo(tmp_path / "c.jpg", image, orientation=6)
    rows, notes = locate_rows(capsys, small_map, tmp_path)
    assert notes == [MAP_CAMERA_NOTE]
    assert all(compute_row_error(row, easy_query.truth)[0] < 0.05 and "correction" not in row for row in rows)


def test_locate_solves_focal_length_when_shape_or_exif_contradicts_map_camera(small_map, easy_query, tmp_path, capsys):
    image, (width, height) = read_image(easy_query.path), easy_query.camera.size
    write_photo(tmp_path / "a.jpg", image[height // 12 : -(height // 12)])
    write_photo(
        tmp_path / "b.jpg", image[height // 12 : -(height // 12), width // 12 : -(width // 12)], easy_query.camera.fx
    )
    rows, notes = locate_rows(capsys, small_map, tmp_path)
    assert notes == [AUTO_CAMERA_NOTE]
    for row in rows:
        assert row["correction"]["focal_length"] == pytest.approx(easy_query.camera.fx, rel=0.02)
        assert compute_row_error(row, easy_query.truth)[0] < 0.1


def test_auto_camera_ignores_calibration_and_imports_no_mapping_library(small_map, easy_query, tmp_path):
    write_photo(tmp_path / "a.jpg", read_image(easy_query.path), easy_query.camera.fx)
    (tmp_path / "camera.yaml").write_text("not a calibration")
    program = """
import sys
from reloc_cli.cli import main
assert main() == 0 and not {"pycolmap", "torch", "tqdm"} & sys.modules.keys()
"""
    (row,) = parse_json_rows(run_python(program, "locate", small_map, tmp_path, "--camera", "auto", "--json"))
    assert row["correction"]["focal_length"] == pytest.approx(easy_query.camera.fx, rel=0.02)


def test_tracking_reports_correction_once_for_each_source(small_map, small_queries, tmp_path, capsys):
    camera = small_queries[0].camera
    for directory_name, factor in (("right", 1), ("wrong", 1.05)):
        write_calibration(tmp_path / directory_name / "camera.yaml", scale_focal_length(camera, factor))
        for index, query in enumerate(small_queries[:6]):
            cv2.imwrite(tmp_path / directory_name / f"{index}.png", read_image(query.path))
    rows, notes = locate_rows(capsys, small_map, tmp_path / "wrong", tmp_path / "right", "--track")
    assert rows[5]["correction"]["focal_length"] == pytest.approx(camera.fx, rel=0.01)
    assert not any("correction" in row for row in rows[6:])
    (note,) = (note for note in notes if "corrected" in note)
    assert note.startswith(f"{tmp_path / 'wrong'}: ") and note.endswith("calibrate the camera again")
