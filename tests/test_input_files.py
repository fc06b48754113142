import io
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from capture_files import write_calibration, write_video
from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.imaging.images import convert_to_gray
from reloc_core.io.calibration_file import load_camera, load_imu_mount
from reloc_core.io.image_file import decode_pixels
from reloc_core.io.text_file import read_text
from reloc_core.poses import apply_pose_delta, pose_to_quaternion
from reloc_mapping.capture import file_discovery
from reloc_mapping.capture.trajectory import read_trajectory
from reloc_mapping.evaluation.queries import read_queries
from reloc_mapping.evaluation.trajectory_output import write_trajectory

CAMERA = Camera(64, 48, 50, 51, 31.5, 23.5, distortion=(0.1, 1e-05, 0, 0, 0))
IMAGE = cv2.resize(np.random.default_rng(0).integers(0, 2, (6, 8, 1), np.uint8).repeat(3, 2) * 255, (64, 48))
TOPIC_DUMP = """header: {frame_id: camera}
height: 480
width: 640
distortion_model: plumb_bob
D: [0.1, 1e-05, 0, 0, 0]
K: [500, 0, 320, 0, 500, 240, 0, 0, 1]
R: [0, -1, 0, 1, 0, 0, 0, 0, 1]
P: [400, 0, 310, 0, 0, 400, 230, 0, 0, 0, 1, 0]
binning_x: 2
binning_y: 2
roi: {x_offset: 20, y_offset: 40, height: 200, width: 400, do_rectify: False}
---
height: 48"""
POSE_DELTAS = st.lists(st.floats(-3, 3), min_size=6, max_size=6).map(np.array)


@pytest.fixture(scope="module")
def text_path(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "file.txt"


@pytest.mark.parametrize("change_case", [str.lower, str])
def test_load_camera_preserves_binning_roi_and_rectification_of_topic_dump(change_case, text_path):
    text_path.write_text(change_case(TOPIC_DUMP))
    raw_camera, rectified_camera = load_camera(text_path), load_camera(text_path, rectified=True)
    assert raw_camera == Camera(
        640, 480, 500, 500, 320, 240, "plumb_bob", (0.1, 1e-5, 0, 0, 0), (2, 2), (20, 40, 400, 200)
    )
    assert (
        rectified_camera.fx,
        rectified_camera.cx,
        rectified_camera.distortion,
        rectified_camera.rectification[1],
    ) == (400, 310, (), -1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TOPIC_DUMP.replace("500, 0, 320, 0, 500, 240, 0, 0, 1", "0, " * 9), "all zero"),
        (TOPIC_DUMP.replace("0, 320, 0, 500, 240, 0, 0", "0, 0, 0, 500, 0, 320, 240"), "row by row"),
        (TOPIC_DUMP.replace("plumb_bob", "double_sphere"), "unknown distortion model"),
        (TOPIC_DUMP.replace("K:", "M:"), "has no camera_matrix"),
        ("cam0: {camera_model: omni, intrinsics: [1, 2, 3, 4, 5]}", "'omni' is not supported"),
        ("", "has no image_width"),
        ("just words", "not a calibration"),
    ],
)
def test_load_camera_error_names_file_and_cause(text, expected, text_path):
    text_path.write_text(text)
    with pytest.raises(RelocError, match=rf"file\.txt: .*{expected}"):
        load_camera(text_path)


def test_readers_parse_real_calibrations_and_trajectories(data):
    directory = data / "samples/formats"
    cameras = [load_camera(path) for path in sorted(directory.glob("camera_info/*"))]
    assert [(camera.width, round(camera.fx), len(camera.distortion)) for camera in cameras] == [
        (1280, 999, 5),
        (1280, 986, 8),
        (848, 288, 4),
    ]
    camchain_path = directory / "kalibr/4seasons_camchain.yaml"
    assert (round(load_camera(camchain_path).cx), round(load_camera(f"{camchain_path}:cam1").cx)) == (399, 412)
    mounts = [load_imu_mount(f"{camchain_path}:{name}").imu_from_camera for name in ("cam0", "cam1")]
    assert (np.linalg.inv(mounts[1]) @ mounts[0])[0, 3] == pytest.approx(-0.3005, abs=1e-3)
    euroc, tum = map(read_trajectory, sorted(directory.glob("trajectories/*")))
    assert (euroc.stamps[0], tum.stamps[0]) == pytest.approx((1403715524.907143, 1305031098.6659), abs=1e-5)
    assert [pose_to_quaternion(trajectory.poses[0])[3] for trajectory in (euroc, tum)] == pytest.approx(
        [0.162, 0.3986], abs=1e-3
    )


@given(
    st.lists(POSE_DELTAS, min_size=1, max_size=4),
    st.sampled_from([(" ", "."), ("\t", "."), (",", "."), (", ", "."), (";", "."), (";", ","), ("\t", ",")]),
    st.sampled_from(["\n", "\r\n", "\n\n", "\n# note\n", "\r"]),
    st.sampled_from(["", "\ufeff", "Run 3 of 2024\n"]),
)
def test_trajectory_round_trips_in_any_text_dialect(text_path, deltas, separators, line_end, prefix):
    poses = [apply_pose_delta(np.eye(4), delta + np.array([500e3, 5400e3, 0, 0, 0, 0])) for delta in deltas]
    write_trajectory(text_path, [(1.7e9 + index / 10, pose) for index, pose in enumerate(poses)])
    text = text_path.read_text().replace(" ", separators[0]).replace(".", separators[1]).replace("\n", line_end)
    text_path.write_bytes((prefix + text).encode())
    trajectory = read_trajectory(text_path)
    np.testing.assert_allclose(trajectory.poses, poses, atol=1e-6, rtol=0)
    np.testing.assert_allclose(trajectory.stamps, 1.7e9 + np.arange(len(poses)) / 10, atol=1e-5, rtol=0)


@given(st.text('0123456789 .,;-#\neé"', max_size=60))
def test_read_trajectory_returns_finite_poses_or_raises_for_any_text(text_path, text):
    text_path.write_text(f"1 0 0 0 0 0 0 1\n{text}", "utf-8")
    try:
        assert np.isfinite(read_trajectory(text_path).poses).all()
    except RelocError as error:
        assert "file.txt" in str(error)


def test_trajectory_finds_pose_by_name_and_by_stamp(text_path):
    text_path.write_text(
        "image qw qx qy qz x y z\nday 1\\Küche 2.JPG 1 0 0 0 7 0 0\nday 2/b.jpg 1 0 0 0 8 0 0\n", "utf-8"
    )
    named_trajectory = read_trajectory(text_path)
    assert [named_trajectory.find_pose(name)[0, 3] for name in ("küche 2.png", "all/day 2/b.jpg")] == [7, 8]
    assert named_trajectory.find_pose("day 1/b.jpg") is None
    text_path.write_text("10.0 0 0 0 0 0 0 1\n10.1 1 0 0 0 0 0 1\n15.0 2 0 0 0 0 0 1\n")
    stamped_trajectory = read_trajectory(text_path)
    assert stamped_trajectory.find_pose("10.025.png")[0, 3] == pytest.approx(0.25)
    assert [
        stamped_trajectory.interpolate_pose(9.0),
        stamped_trajectory.interpolate_pose(12.0),
        stamped_trajectory.interpolate_pose(16.0),
    ] == [None] * 3


def test_read_queries_yields_same_image_for_every_format(tmp_path):
    directory, exif = tmp_path / "images", Image.Exif()
    write_calibration(tmp_path / "camera.yaml", CAMERA)
    directory.mkdir()
    cv2.imwrite(str(directory / "10 grey.png"), convert_to_gray(IMAGE))
    cv2.imwrite(str(directory / "9 deep.PNG"), IMAGE.astype(np.uint16) * 257)
    cv2.imwrite(str(directory / "8 alpha.png"), cv2.cvtColor(IMAGE, cv2.COLOR_BGR2BGRA))
    exif[274] = 6
    Image.fromarray(np.rot90(IMAGE)).save(directory / "7 gedreht ü.JPG", exif=exif, quality=100)
    jpeg = cv2.imencode(".jpg", IMAGE)[1].tobytes()
    for name in ("1 cut.jpg", "._7.jpg", ".DS_Store", "Thumbs.db"):
        (directory / name).write_bytes(jpeg[:-200])
    truncated_query, *valid_queries = read_queries([directory])
    assert (truncated_query.image, truncated_query.reason) == (None, "unreadable_image")
    assert "1 cut.jpg: the image is truncated" in truncated_query.error
    assert [query.name for query in valid_queries] == ["7 gedreht ü.JPG", "8 alpha.png", "9 deep.PNG", "10 grey.png"]
    for query in valid_queries:
        assert query.camera == CAMERA
        assert cv2.absdiff(query.image, IMAGE).max() <= 2


def test_read_queries_stamps_video_frames_and_reports_corrupt_video_once(tmp_path):
    video_path = write_video(tmp_path / "a.mp4", [IMAGE] * 3, rate=10)
    (tmp_path / "b.mp4").write_bytes(video_path.read_bytes()[:500])
    *frame_queries, corrupt_query = read_queries([tmp_path])
    assert [query.stamp for query in frame_queries] == pytest.approx([0, 0.1, 0.2])
    assert "b.mp4: not a video" in corrupt_query.error


@pytest.mark.parametrize("side_pixels", [13_000, 60_000])
def test_decode_pixels_rejects_oversized_image_by_header(side_pixels):
    stream = io.BytesIO()
    Image.new("L", (1, 1)).save(stream, "PNG")
    png, header = stream.getvalue(), b"IHDR" + struct.pack(">2I5B", side_pixels, side_pixels, 8, 0, 0, 0, 0)
    with pytest.raises(RelocError, match="more than 150 million pixels"):
        decode_pixels(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], "huge.png")


def test_read_queries_raises_before_decoding_when_frame_limit_is_exceeded(tmp_path, monkeypatch):
    monkeypatch.setattr(file_discovery, "MAX_FRAME_COUNT", 2)
    for name in "abc":
        (tmp_path / f"{name}.jpg").touch()
    with pytest.raises(RelocError, match="has 3 frames, and the limit is 2"):
        read_queries([tmp_path])


def test_queries_module_does_not_import_rosbags_pycolmap_or_torch():
    program = "import sys, reloc_mapping.evaluation.queries; print({'rosbags', 'pycolmap', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("text", ["pertiee廉鹤挫痉opert", "Säntis,Åre,Piz Palü"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_text_is_never_read_as_cp1252(tmp_path, text, encoding):
    (path := tmp_path / "names.txt").write_text(text, encoding)
    assert read_text(path, 1000, "a table") == text
