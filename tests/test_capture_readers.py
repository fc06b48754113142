import json
import re
import unicodedata
from dataclasses import replace

import cv2
import numpy as np
import pycolmap
import pytest
from PIL import Image

from capture_files import (
    BASE_FROM_CAMERA,
    compute_stamp,
    copy_file,
    write_calibration,
    write_colmap,
    write_transforms,
    write_tum,
)
from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.imaging.images import read_image
from reloc_core.poses import Similarity, invert_pose, pose_to_quaternion, transform_points
from reloc_mapping.capture.formats import CaptureOptions, nvm, read_capture
from reloc_mapping.capture.parsing.colmap_cameras import CAMERA_MODELS, convert_colmap_camera
from reloc_mapping.evaluation.trajectory_output import write_trajectory


@pytest.fixture(scope="module")
def frames(small_scene):
    return read_capture(small_scene / "capture", small_scene).frames[:12]


@pytest.fixture
def read_test_capture(tmp_path_factory):
    return lambda path, **options: read_capture(path, tmp_path_factory.mktemp("work"), CaptureOptions(**options))


def assert_frames_match(capture, expected_frames, check_depth=True):
    assert len(capture.frames) == len(expected_frames)
    for actual, expected in zip(capture.frames, expected_frames):
        np.testing.assert_allclose(actual.map_from_camera, expected.map_from_camera, atol=1e-5, rtol=0)
        np.testing.assert_allclose(actual.camera.matrix, expected.camera.matrix, atol=1e-6)
        assert actual.image_path.read_bytes() == expected.image_path.read_bytes()
        if check_depth:
            in_range_mask = expected.read_depth() < 13
            np.testing.assert_allclose(
                actual.read_depth()[in_range_mask], expected.read_depth()[in_range_mask], atol=1e-3
            )


@pytest.mark.parametrize("write_capture", [write_colmap, write_transforms, write_tum])
@pytest.mark.parametrize("offset", [(0, 0, 0), (500e3, 5400e3, 120)])
def test_read_capture_round_trips_formats_with_windows_conventions(
    write_capture, offset, frames, read_test_capture, tmp_path
):
    frames = [frame.apply_transform(Similarity(translation=np.array(offset))) for frame in frames]
    directory = write_capture(tmp_path / "my café", frames)
    for text_path in [*directory.rglob("*.txt"), *directory.rglob("*.yaml"), *directory.rglob("*.json")]:
        text = text_path.read_text().replace("rgb/", "rgb\\").replace("images/", "images\\\\")
        text = text if text_path.suffix == ".json" else f"# saved again\n\n{text}\n\n"
        text_path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    for image_path in list(directory.rglob("*.jpg")):
        image_path.rename(image_path.with_suffix(".JPG"))
        for metadata_name in (f"._{image_path.name}", ".DS_Store", "Thumbs.db"):
            image_path.with_name(metadata_name).write_bytes(b"\0\5\26\7")
    capture = read_test_capture(directory)
    assert_frames_match(capture, frames)
    assert capture.metric
    assert not capture.notes


def test_read_capture_sorts_names_with_spaces_and_accents_naturally(frames, read_test_capture, tmp_path):
    frames = [replace(frame, name=f"Küche Süd {index + 1}.jpg") for index, frame in enumerate(frames)]
    directory = write_colmap(tmp_path, frames[::-1])
    for image_path in list(directory.glob("images/*")):  # as macOS stores them
        image_path.rename(image_path.with_name(unicodedata.normalize("NFD", image_path.name)))
    assert_frames_match(read_test_capture(directory), frames)


def test_read_capture_skips_and_counts_missing_images(frames, read_test_capture, tmp_path):
    directory = write_colmap(tmp_path, frames)
    (directory / "images" / frames[0].name).unlink()
    (directory / "images" / frames[1].name).write_bytes(b"")
    capture = read_test_capture(directory)
    assert_frames_match(capture, frames[2:])
    assert "skipped 1 of 12" in capture.notes[0]
    assert frames[1].name in capture.notes[1]
    for frame in frames[2:8]:
        (directory / "images" / frame.name).unlink()
    capture = read_test_capture(directory)
    assert_frames_match(capture, frames[8:])
    assert "skipped 7 of 12 listed images that are missing" in capture.notes[0]


def test_read_capture_refuses_depth_with_unmatched_names(frames, read_test_capture, tmp_path):
    directory = write_colmap(tmp_path, frames)
    for depth_path in list(directory.glob("depth/*")):
        depth_path.rename(depth_path.with_name(f"d{depth_path.name}"))
    with pytest.raises(RelocError, match="belong to no posed image"):
        read_test_capture(directory)


@pytest.mark.parametrize(
    ("file_stem", "pattern", "replacement", "message"),
    [
        ("cameras", r"PINHOLE \d+", "PINHOLE 999", "no scaling"),
        ("cameras", "PINHOLE", "FOV", "FOV is not supported"),
        ("images", r" 1 (?=\S+jpg)", " 2 ", "camera 2 is not in"),
        ("images", r"^1 \S+", "1 nan", "line 1: the pose is not finite"),
        ("images", r" \S+ \S+ 1 \S+\s*\Z", "", "line 23: expected IMAGE_ID"),
        ("images", "000001", "000000", "several poses"),
        ("images", r"\S+jpg", ".", "12 of the 12 images"),
    ],
)
def test_read_capture_reports_cause_of_invalid_colmap_model(
    file_stem, pattern, replacement, message, frames, read_test_capture, tmp_path
):
    path = write_colmap(tmp_path, frames) / "sparse" / f"{file_stem}.txt"
    path.write_text(re.sub(pattern, replacement, path.read_text()))
    with pytest.raises(RelocError, match=message):
        read_test_capture(tmp_path)


@pytest.mark.parametrize("model", [name for name in CAMERA_MODELS if name in pycolmap.CameraModelId.__members__])
def test_convert_colmap_camera_matches_colmap_projection(model):
    focal_length_count, parameter_count, _ = CAMERA_MODELS[model]
    parameters = [*(500, 520)[:focal_length_count], 330, 235, 0.1, -0.05, 0.003, -0.002, 0.01, 0.02, -0.01, 0.004][
        :parameter_count
    ]
    points = np.random.default_rng(0).uniform((-0.5, -0.5, 1), (0.5, 0.5, 2), (20, 3))
    colmap_pixels = pycolmap.Camera(model=model, width=640, height=480, params=parameters).img_from_cam(points)
    np.testing.assert_allclose(
        convert_colmap_camera(model, 640, 480, parameters).project_points(points), colmap_pixels - 0.5, atol=1e-6
    )


@pytest.mark.parametrize("write_method", ["write_text", "write_binary"])
def test_read_capture_orders_stereo_rig_by_frame_then_camera(write_method, read_test_capture, tmp_path):
    options = pycolmap.SyntheticDatasetOptions(num_rigs=1, num_cameras_per_rig=2, num_frames_per_rig=4, num_points3D=9)
    model, expected = pycolmap.synthesize_dataset(options), {}
    for image in model.images.values():
        image.name = f"cam{image.camera_id}/{image.frame_id}.png"
        (tmp_path / "images" / image.name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (image.camera.width, image.camera.height)).save(tmp_path / "images" / image.name)
        expected[image.name] = image.cam_from_world().inverse().matrix()
    (tmp_path / "sparse/0").mkdir(parents=True)
    getattr(model, write_method)(tmp_path / "sparse/0")
    frames = read_test_capture(tmp_path).frames
    assert [frame.name for frame in frames] == [
        f"cam{camera_id}/{frame_id}.png" for frame_id in range(1, 5) for camera_id in (1, 2)
    ]
    for frame in frames:
        np.testing.assert_allclose(frame.map_from_camera[:3], expected[frame.name], atol=1e-6)


@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_read_capture_rotates_camera_by_exif_orientation(orientation, frames, read_test_capture, tmp_path):
    camera, pixel = Camera(64, 48, 50, 55, 30, 25, distortion=(0.1, 0, 0.02, -0.01)), np.array([52.0, 9.0])
    image, exif = Image.new("L", camera.size), Image.Exif()
    image.putpixel((52, 9), 255)
    exif[274] = orientation
    image.save(tmp_path / "a.jpg", exif=exif, quality=100)
    directory = write_colmap(tmp_path / "model", [replace(frames[0], image_path=tmp_path / "a.jpg", depth_path=None)])
    (directory / "sparse/cameras.txt").write_text("1 OPENCV 64 48 50 55 30.5 25.5 0.1 0 0.02 -0.01")
    (frame,) = read_test_capture(directory).frames
    point = transform_points(
        invert_pose(frame.map_from_camera) @ frames[0].map_from_camera, camera.unproject_pixels(pixel)
    )
    np.testing.assert_allclose(
        frame.camera.project_points(point), cv2.minMaxLoc(read_image(frame.image_path)[..., 0])[3], atol=1e-3
    )


def test_read_capture_reads_instant_ngp_angle_and_paths_without_suffix(frames, read_test_capture, tmp_path):
    transforms_path = write_transforms(tmp_path, frames) / "transforms.json"
    entries = [
        entry | {"file_path": entry["file_path"][:-4]} for entry in json.loads(transforms_path.read_text())["frames"]
    ]
    transforms_path.write_text(json.dumps({"camera_angle_x": np.pi / 2, "frames": entries}))
    width, height = frames[0].camera.size
    camera = Camera(width, height, width / 2, width / 2, (width - 1) / 2, (height - 1) / 2)
    assert_frames_match(read_test_capture(transforms_path), [replace(frame, camera=camera) for frame in frames])


def test_read_capture_matches_images_to_tum_trajectory(frames, read_test_capture, tmp_path):
    for index, frame in enumerate(frames):
        copy_file(frame.image_path, tmp_path / "images" / f"{compute_stamp(index):.3f}.jpg")
    write_trajectory(
        tmp_path / "trajectory.txt", [(compute_stamp(i), frame.map_from_camera) for i, frame in enumerate(frames[:-1])]
    )
    with pytest.raises(RelocError, match=r"no calibration .* --camera"):
        read_test_capture(tmp_path)
    write_calibration(tmp_path / "camera.yaml", frames[0].camera)
    capture = read_test_capture(tmp_path)
    assert_frames_match(capture, frames[:-1], check_depth=False)
    assert "skipped 1 of 12 image files that have no pose" in capture.notes[0]
    assert not capture.metric
    assert read_test_capture(tmp_path, metric=True).metric


def test_read_capture_transforms_euroc_poses_from_imu_to_camera(frames, read_test_capture, tmp_path):
    directory, rows, camera = tmp_path / "mav0", [], frames[0].camera
    for index, frame in enumerate(frames):
        stamp, map_from_imu = round(compute_stamp(index) * 1e9), frame.map_from_camera @ invert_pose(BASE_FROM_CAMERA)
        copy_file(frame.image_path, directory / f"cam0/data/{stamp}.jpg")
        rows.append(
            ",".join(map(str, [stamp, *map_from_imu[:3, 3], *np.roll(pose_to_quaternion(map_from_imu), 1), *[0] * 9]))
        )
    (directory / "state_groundtruth_estimate0").mkdir()
    (directory / "state_groundtruth_estimate0/data.csv").write_text("\n".join(rows))
    (directory / "cam0/sensor.yaml").write_text(
        f"%YAML:1.0\nT_BS:\n  data: {BASE_FROM_CAMERA.ravel().tolist()}\nresolution: {list(camera.size)}\n"
        f"intrinsics: {[camera.fx, camera.fy, camera.cx, camera.cy]}\ndistortion_model: radial-tangential\n"
    )
    assert_frames_match(read_test_capture(tmp_path), frames, check_depth=False)


def test_read_capture_takes_cambridge_intrinsics_from_nvm_file(frames, read_test_capture, tmp_path):
    pose_rows, nvm_rows = (
        ["Visual Landmark Dataset V1", "ImageFile, Camera Position [X Y Z W P Q R]", ""],
        ["NVM_V3", "12"],
    )
    for index, frame in enumerate(frames):
        copy_file(frame.image_path, tmp_path / f"seq1/frame{index}.png")
        position, quaternion = (
            frame.map_from_camera[:3, 3],
            np.roll(pose_to_quaternion(invert_pose(frame.map_from_camera)), 1),
        )
        pose_rows.append(" ".join(map(str, [f"D:\\data\\Shop\\seq1\\frame{index}.png", *position, *quaternion])))
        nvm_rows.append(" ".join(map(str, [f"seq1/frame{index}.jpg", 300, *quaternion, *position, 0, 0])))
    (tmp_path / "dataset_train.txt").write_text("\n".join(pose_rows))
    (tmp_path / "reconstruction.nvm").write_text("\n".join(nvm_rows))
    camera = Camera(320, 240, 300, 300, 159.5, 119.5)  # NVM's principal point is the image center
    assert_frames_match(
        read_test_capture(tmp_path), [replace(frame, camera=camera) for frame in frames], check_depth=False
    )


def test_read_capture_converts_georeferenced_metashape_chunk_to_enu(frames, read_test_capture, tmp_path):
    camera, camera_elements = frames[0].camera, ""
    for index, frame in enumerate(frames):
        copy_file(frame.image_path, tmp_path / frame.name)
        matrix = " ".join(map(str, Similarity(0.5).transform_pose(frame.map_from_camera).ravel()))
        camera_elements += (
            f'<camera id="{index}" sensor_id="0" label="{frame.name[:-4]}"><transform>{matrix}</transform></camera>'
        )
    (tmp_path / "cameras.xml").write_text(f"""<document><chunk><sensors><sensor id="0" type="frame">
        <resolution width="{camera.width}" height="{camera.height}"/>
        <calibration><f>300</f><b1>2</b1><cx>3</cx><p1>0.01</p1></calibration></sensor></sensors>
        <cameras><group>{camera_elements}</group><camera id="99" sensor_id="0" label="lost"/></cameras>
        <transform><rotation>-1 0 0 0 0 1 0 1 0</rotation>
        <translation>0 6378137 0</translation><scale>2</scale></transform>
        <reference>GEOGCS["WGS 84"]</reference></chunk></document>""")
    capture = read_test_capture(tmp_path)
    assert capture.metric
    assert "lost" in capture.notes[0]
    np.testing.assert_allclose(capture.datum, (0, 90, frames[0].map_from_camera[2, 3]), atol=1e-3)
    actual_camera = capture.frames[0].camera
    assert (actual_camera.fx, actual_camera.fy, actual_camera.cx, actual_camera.distortion[3]) == (
        302,
        300,
        camera.width / 2 + 2.5,
        0.01,
    )
    for actual, frame in zip(capture.frames, frames):
        expected = Similarity(translation=-frames[0].map_from_camera[:3, 3]).transform_pose(frame.map_from_camera)
        np.testing.assert_allclose(actual.map_from_camera, expected, atol=1e-3)


def test_nvm_cameras_reproject_recorded_observations(data):
    path = data / "samples/formats/nvm/nvm-conv_model.nvm"
    records, residuals = nvm.read_records(path), []
    cameras = [record.camera(3000, 2000) for record in records]
    for fields in (line.split() for line in path.read_text().splitlines()[27:227]):
        for image_index, _, x, y in np.array(fields[7:], float).reshape(-1, 4):
            point = transform_points(
                invert_pose(records[int(image_index)].map_from_camera), np.array(fields[:3], float)
            )
            residuals.append(np.linalg.norm(cameras[int(image_index)].project_points(point) - (1499.5 + x, 999.5 + y)))
    assert np.median(residuals) < 1.5


def test_read_capture_selects_seven_scenes_training_sequences(data, read_test_capture):
    capture = read_test_capture(data / "samples/formats/7scenes_layout")
    assert [frame.name[:6] for frame in capture.frames] == ["seq-02"] * 3 + ["seq-03"] * 3
    expected_pose = np.loadtxt(data / "samples/formats/7scenes_layout/stairs/seq-02/frame-000000.pose.txt")
    np.testing.assert_allclose(capture.frames[0].map_from_camera, expected_pose, atol=1e-3)
    depth = capture.frames[0].read_depth()
    assert 1 < np.median(depth) < 4
    assert not depth[:20].any(), "the depth camera's field of view is narrower than the color camera's"


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ("formats/cambridge", "231 of the 231 images .* missing"),
        ("formats/camera_info", "calibration has no images or poses"),
        ("formats/colmap_bin_rigs_frames", "5 of the 5 images .* missing"),
        ("formats/kalibr", "calibration has no images or poses"),
        ("formats/metashape", "94 of the 94 images .* missing"),
        ("formats/nvm", "22 of the 22 images .* missing"),
        ("formats/trajectories/euroc_groundtruth.csv", "399 poses but no images"),
        ("formats/trajectories/freiburg1_xyz-groundtruth.txt", "3000 poses but no images"),
        ("formats/transforms_json", "images .* missing"),
        ("bags/aruco_images.bag", "1 distinct views"),
        ("bags/nav2_turtlebot.mcap", "no camera images"),
        ("bags/trimmed_locoffice.bag", "--image-topic from: /camera/fisheye1/image_raw, /camera/fisheye2/image_raw"),
    ],
)
def test_read_capture_reports_missing_data_of_samples(sample, expected, data, read_test_capture):
    with pytest.raises(RelocError, match=expected):
        read_test_capture(data / "samples" / sample)
