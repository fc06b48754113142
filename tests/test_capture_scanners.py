import json
import zipfile
from dataclasses import replace

import lzfse
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from reloc_core.errors import RelocError
from reloc_core.geometry.orientation import get_stored_from_oriented
from reloc_core.poses import make_pose
from reloc_mapping.capture.formats import read_capture
from reloc_mapping.capture.formats.scanners.frames import find_upright_orientation
from reloc_mapping.capture.video_file import read_video_frames
from scanner_files import (
    ARKIT_FROM_ATRIUM,
    DEPTH_STRIDE,
    LOW_CONFIDENCE_ROW_COUNT,
    make_phone_frames,
    write_exr_sequence,
    write_polycam,
    write_r3d,
    write_stray,
    write_stray_video,
    write_unzipped_r3d,
    write_zip,
)


@pytest.fixture(scope="module")
def views(capture):
    """Each has its own principal point."""
    views = [frame.load_view() for frame in capture.frames[:3]]
    return [
        replace(view, camera=replace(view.camera, cx=159.6 + index / 10, cy=119.3)) for index, view in enumerate(views)
    ]


@pytest.fixture
def read_export(tmp_path):
    return lambda path: read_capture(path, tmp_path / "cache")


def write_zipped_polycam(directory, frames):
    return write_zip(write_polycam(directory, frames), directory.with_suffix(".zip"))


def write_zipped_stray(directory, frames):
    write_stray(directory / "71de12f9", frames)
    return write_zip(directory, directory.with_suffix(".zip"))


def assert_capture_matches(capture, views):
    assert capture.metric and len(capture.frames) == len(views)
    for frame, view in zip(capture.frames, views):
        np.testing.assert_allclose(frame.map_from_camera, ARKIT_FROM_ATRIUM @ view.map_from_camera, atol=1e-6)
        np.testing.assert_allclose(frame.camera.matrix, view.camera.matrix, atol=1e-6)
        assert np.abs(frame.read_image() - view.image.astype(float)).mean() < 4
        expected_depth = view.depth[DEPTH_STRIDE // 2 :: DEPTH_STRIDE, DEPTH_STRIDE // 2 :: DEPTH_STRIDE].copy()
        assert expected_depth[:LOW_CONFIDENCE_ROW_COUNT].any()
        expected_depth[:LOW_CONFIDENCE_ROW_COUNT] = 0
        np.testing.assert_allclose(frame.read_depth(), expected_depth, atol=5e-3)


@pytest.mark.parametrize(
    ("write_export", "quarter_turn_count"),
    [
        (write_polycam, 1),
        (write_zipped_polycam, 0),
        (write_r3d, 3),
        (write_exr_sequence, 0),
        (write_stray, 1),
        (write_zipped_stray, 2),
    ],
)
def test_read_capture_returns_upright_frames_of_export(write_export, quarter_turn_count, views, read_export, tmp_path):
    capture = read_export(write_export(tmp_path / "scan", make_phone_frames(views, quarter_turn_count)))
    assert_capture_matches(capture, views)
    assert [frame.stamp for frame in capture.frames] == [5000, 5000.25, 5000.5]
    assert "reloc align --level" in capture.notes[0]


@given(st.floats(-180, 180), st.floats(-65, 65), st.floats(-40, 40), st.integers(0, 3))
def test_find_upright_orientation_undoes_quarter_turns(heading, pitch, roll, quarter_turn_count):
    angles = [heading, 180 + pitch, roll + 90 * quarter_turn_count]
    pose = make_pose(Rotation.from_euler("YXZ", angles, degrees=True).as_matrix(), np.zeros(3))
    expected = Rotation.from_euler("YXZ", [heading, 180 + pitch, roll], degrees=True).as_matrix()
    np.testing.assert_allclose(
        (pose @ get_stored_from_oriented(find_upright_orientation([pose])))[:3, :3], expected, atol=1e-9
    )


def test_read_capture_never_mixes_corrected_and_raw_polycam_cameras(views, read_export, tmp_path):
    frames = make_phone_frames(views)
    drifted_frames = [replace(frame, pose=make_pose(np.eye(3), np.ones(3)) @ frame.pose) for frame in frames]
    write_polycam(tmp_path / "scan", drifted_frames, prefix="")
    np.testing.assert_allclose(
        read_export(tmp_path / "scan").frames[0].map_from_camera[:3, 3], drifted_frames[0].pose[:3, 3]
    )
    assert_capture_matches(read_export(write_polycam(tmp_path / "scan", frames[:2])), views[:2])


def test_read_capture_reads_older_exports_with_one_camera(views, read_export, tmp_path):
    views = [replace(view, camera=views[0].camera) for view in views]
    assert_capture_matches(read_export(write_stray(tmp_path / "stray", make_phone_frames(views), False)), views)
    path = write_unzipped_r3d(tmp_path / "r3d", make_phone_frames(views)) / "metadata"
    metadata = json.loads(path.read_text())
    path.write_text(json.dumps({key: metadata[key] for key in ("w", "h", "fps", "K", "poses")}))
    assert_capture_matches(capture := read_export(path.parent), views)
    assert capture.frames[2].stamp == 2 / 60


def test_read_capture_pairs_stray_rows_with_video_by_frame_number(views, read_export, tmp_path):
    directory = write_stray(tmp_path / "scan", make_phone_frames(views))
    assert len(list(read_video_frames(directory / "rgb.mp4"))) == len(views) - 1  # the edit list hides one
    header, *rows = (directory / "odometry.csv").read_text().splitlines()
    (directory / "odometry.csv").write_text("\n".join([header, rows[2], rows[0]]))
    assert_capture_matches(read_export(directory), views[::2])
    write_stray_video(directory / "rgb.mp4", [view.image for view in views[1:]])
    with pytest.raises(RelocError, match=r"rgb\.mp4: has 2 frames, and odometry\.csv needs 3"):
        read_export(directory)


def test_read_capture_selects_keyframes_of_long_recording(views, read_export, tmp_path, monkeypatch):
    monkeypatch.setattr("reloc_mapping.capture.formats.scanners.frames.MAX_UNFILTERED_IMAGE_COUNT", 8)
    repeated_views = [view for view in views for _ in range(3)]
    capture = read_export(write_r3d(tmp_path / "scan", make_phone_frames(repeated_views)))
    assert_capture_matches(capture, views)


def test_read_capture_counts_unreadable_images_and_depth(views, read_export, tmp_path):
    directory = write_unzipped_r3d(tmp_path / "scan", make_phone_frames(views + views[:1]))
    (directory / "rgbd/3.jpg").unlink()
    (directory / "rgbd/0.depth").write_bytes(b"bvx2 truncated")
    (directory / "rgbd/1.conf").write_bytes(lzfse.compress(bytes(3_000_000)))
    capture = read_export(directory)
    assert [frame.depth_path is not None for frame in capture.frames] == [False, False, True]
    assert capture.notes[:2] == (
        "1 frames have no readable image, and were skipped: 3.jpg",
        "2 frames have no readable depth: 0.jpg, 1.jpg",
    )


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"poses": [[0, 0, 0, 1, 0, 0, 0]] * 3}, "Face ID"),
        ({"poses": [[0, 0, 0, 2, 0, 0, 0]]}, "quaternion"),
        ({"poses": []}, "need as many"),
        ({"frameTimestamps": [0, 1]}, "need as many"),
        ({"w": "wide"}, "expected JSON"),
    ],
)
def test_read_capture_names_archive_member_with_invalid_metadata(fields, expected, views, read_export, tmp_path):
    path = write_unzipped_r3d(tmp_path / "scan", make_phone_frames(views)) / "metadata"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
    with pytest.raises(RelocError, match=rf"scan\.r3d/metadata: .*{expected}"):
        read_export(write_zip(path.parent, tmp_path / "scan.r3d"))


def test_read_capture_refuses_resized_stray_video(views, read_export, tmp_path):
    directory = write_stray(tmp_path / "scan", make_phone_frames(views))
    write_stray_video(directory / "rgb.mp4", [view.image[::2, ::2].copy() for view in views])
    with pytest.raises(RelocError, match="does not fit the 160×120 image"):
        read_export(directory)


@pytest.mark.parametrize(
    ("name", "byte_count", "compression", "expected"),
    [
        ("../outside.txt", 1, zipfile.ZIP_STORED, "leads outside the archive"),
        ("rgbd/0.depth", 1_000_000, zipfile.ZIP_DEFLATED, "expands to over 20 times"),
        ("rgbd/0.depth", 1, zipfile.ZIP_BZIP2, "not compressed with Deflate"),
        ("second/rgbd/0.jpg", 1, zipfile.ZIP_STORED, "several captures"),
    ],
)
def test_read_capture_refuses_archive_before_extraction(name, byte_count, compression, expected, read_export, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "scan.r3d", "w") as archive:
        for member_name in "metadata", "rgbd/0.jpg", "second/metadata":
            archive.writestr(member_name, "")
        archive.writestr(name, bytes(byte_count), compression)
    with pytest.raises(RelocError, match=expected):
        read_export(path)
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]


def test_read_capture_refuses_truncated_archive(views, read_export, tmp_path):
    path = write_r3d(tmp_path / "scan", make_phone_frames(views))
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(RelocError, match=r"scan\.r3d: not a zip archive, or a damaged"):
        read_export(path)
