"""Image and video files: formats, bit depths and orientation, in captures and in queries."""

import json
import os
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from capture_files import write_calibration, write_colmap, write_transforms
from reloc_core import Camera, Localizer, RelocError
from reloc_core.geometry.orientation import INVERSE_ORIENTATIONS, ORIENTATION_AXES, orient_camera, orient_pixels
from reloc_core.imaging.images import convert_to_uint8, read_image
from reloc_core.io.image_file import read_header, read_pixels
from reloc_core.poses import compute_pose_error, invert_pose, make_pose_from_quaternion, transform_points
from reloc_mapping.cache import Cache
from reloc_mapping.capture.formats import CaptureOptions, read_capture
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.video_file import read_video_frames
from reloc_mapping.evaluation.queries import read_queries
from reloc_mapping.evaluation.query_locator import QueryLocator
from reloc_mapping.stages.preprocessing import preprocess_capture
from reloc_sim.io.dataset import UNSCALED_MARKER_NAME

INPUT_DIRECTORY = Path(__file__).parent / "inputs"
CAMERA = Camera(64, 48, 50, 55, 30, 25, distortion=(0.1, 0, 0.02, -0.01))
POSE = make_pose_from_quaternion((1, 2, 3), (0.1, 0.2, 0.3, 0.9))
MARKER_SLICE = np.s_[8:16, 48:56]
MARKER_CENTER = np.array([51.5, 11.5])
PIXELS = np.zeros((48, 64, 3), np.uint8)
PIXELS[MARKER_SLICE] = 0, 0, 255


def write_image(path, pixels, orientation=1):
    (exif := Image.Exif())[274] = orientation
    options = {"xmp": f'<x tiff:Orientation="{orientation}"/>'.encode()} if "xmp" in path.name else {"exif": exif}
    Image.fromarray(pixels[..., ::-1]).save(path, **options, **{} if path.suffix == ".tif" else {"quality": 100})
    return path


def compute_marker_centroid(values):
    return np.argwhere(values > values.max() / 2).mean(axis=0)[::-1]


def write_video(path, frame_count=10, orientation=1, audio_seconds=0, sample_aspect_ratio=1):
    with av.open(path, "w") as container:
        video_stream = container.add_stream("libx264", rate=10, width=64, height=48, options={"crf": "5"})
        video_stream.cctx.sample_aspect_ratio = Fraction(sample_aspect_ratio)
        (a, b), (c, d) = np.transpose(ORIENTATION_AXES[orientation]) * 65536
        video_stream.set_display_matrix([int(value) for value in (a, b, 0, c, d, 0, 0, 0, 1 << 30)])
        if audio_seconds:
            audio_stream = container.add_stream("pcm_s16le", rate=8000, layout="mono")
            audio_frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * audio_seconds), np.int16), layout="mono")
            audio_frame.sample_rate, audio_frame.pts = 8000, 0
            container.mux(audio_stream.encode(audio_frame))
        noise = np.random.default_rng(0).integers(0, 20, (frame_count, 48, 64, 1), np.uint8)
        for pixels in np.maximum(PIXELS, noise):
            container.mux(video_stream.encode(av.VideoFrame.from_ndarray(pixels, format="bgr24")))
        container.mux(video_stream.encode())
    return path


@pytest.mark.parametrize("orientation", ORIENTATION_AXES)
def test_orient_pixels_matches_pillow(orientation):
    (image := Image.fromarray(PIXELS)).getexif()[274] = orientation
    oriented = orient_pixels(PIXELS, orientation)
    np.testing.assert_array_equal(oriented, ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(orient_pixels(oriented, INVERSE_ORIENTATIONS[orientation]), PIXELS)


@given(st.sampled_from([*ORIENTATION_AXES]), st.lists(st.floats(-0.02, 0.02), min_size=12, max_size=12))
def test_orient_camera_yields_oriented_rays(orientation, coefficients):
    camera = replace(CAMERA, distortion=tuple(coefficients))
    oriented_camera = orient_camera(camera, orientation)
    expected = orient_pixels(
        camera.unproject_pixels(camera.make_pixel_grid())[..., :2] @ np.transpose(ORIENTATION_AXES[orientation]),
        orientation,
    )
    np.testing.assert_allclose(
        oriented_camera.unproject_pixels(oriented_camera.make_pixel_grid())[..., :2], expected, atol=1e-7
    )


@pytest.mark.parametrize("file_name", ["a.jpg", "xmp.jpg", "a.png", "a.tif", "a.webp", "a.avif"])
def test_read_image_applies_orientation_in_every_format(file_name, tmp_path):
    for orientation in ORIENTATION_AXES:
        path = write_image(tmp_path / file_name, PIXELS, orientation)
        pixels, actual_orientation = read_pixels(path)
        assert (actual_orientation, read_header(path).orientation, read_header(path).size) == (
            orientation,
            orientation,
            (64, 48),
        )
        assert cv2.absdiff(pixels, PIXELS).mean() < 2
        assert cv2.absdiff(read_image(path), orient_pixels(PIXELS, orientation)).mean() < 2


def test_read_image_decodes_heic_jfif_and_float_tiff(tmp_path):
    heic_path = INPUT_DIRECTORY / "orientation6.heic"
    assert (read_header(heic_path).size, read_header(heic_path).orientation) == ((64, 48), 6)
    assert cv2.absdiff(read_image(heic_path), orient_pixels(PIXELS, 6)).mean() < 2
    (tmp_path / "a.jfif").write_bytes(cv2.imencode(".jpg", PIXELS)[1])
    (tmp_path / "b.tif").write_bytes(
        cv2.imencode(".tif", PIXELS / np.float32(255), [cv2.IMWRITE_TIFF_COMPRESSION, 1])[1]
    )
    assert [cv2.absdiff(query.image, PIXELS).mean() < 2 for query in read_queries([tmp_path])] == [True, True]
    expected = np.array(Image.open(INPUT_DIRECTORY / "float_grey.tif"))
    np.testing.assert_allclose(
        read_image(INPUT_DIRECTORY / "float_grey.tif")[..., 0], expected * 255 / expected.max(), atol=1
    )


def test_read_image_raises_when_heic_item_type_is_corrupt(tmp_path):
    (path := tmp_path / "a.heic").write_bytes(
        (INPUT_DIRECTORY / "orientation6.heic").read_bytes().replace(b"Exif", b"\xc7" * 4, 1)
    )
    with pytest.raises(RelocError, match="damaged"):
        read_image(path)


@pytest.mark.parametrize("saturated_row_count", [1, 20])
def test_convert_to_uint8_ignores_saturated_pixels(saturated_row_count):
    image = np.random.default_rng(0).integers(0, 1001, (120, 160), np.uint16)
    expected = convert_to_uint8(image)
    assert expected.max() == 255
    image[:saturated_row_count], expected[:saturated_row_count] = 65535, 255
    np.testing.assert_array_equal(convert_to_uint8(image), expected)


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
@pytest.mark.parametrize("orientation", ORIENTATION_AXES)
def test_read_capture_orients_image_depth_mask_camera_and_pose_consistently(orientation, suffix, tmp_path):
    depth, mask = np.full((48, 64), 1000, np.uint16), np.full((48, 64), 255, np.uint8)
    depth[MARKER_SLICE], mask[32:40, 8:16] = 3000, 0
    cv2.imwrite(tmp_path / "depth.png", depth)
    image_path = write_image(tmp_path / f"a{suffix}", PIXELS, orientation)
    capture_directory = write_colmap(
        tmp_path / "capture", [Frame(image_path.name, CAMERA, POSE, image_path, tmp_path / "depth.png")]
    )
    (capture_directory / "sparse/cameras.txt").write_text("1 OPENCV 64 48 50 55 30.5 25.5 0.1 0 0.02 -0.01")
    (capture_directory / "masks").mkdir()
    cv2.imwrite(capture_directory / "masks" / f"{image_path.name}.png", mask)
    capture = read_capture(capture_directory, tmp_path / "cache")
    (preprocessed_frame,), origin = preprocess_capture(capture, Cache(tmp_path / "cache"))
    for frame, offset, tolerance in (capture.frames[0], 0, 0.1), (preprocessed_frame, origin, 1):
        points = transform_points(POSE, CAMERA.unproject_pixels(np.array([MARKER_CENTER, (11.5, 35.5)]))) - offset
        marker_pixel, masked_pixel = frame.camera.project_points(
            transform_points(invert_pose(frame.map_from_camera), points)
        )
        np.testing.assert_allclose(compute_marker_centroid(frame.read_image()[..., 2]), marker_pixel, atol=tolerance)
        np.testing.assert_allclose(compute_marker_centroid(frame.read_depth()), marker_pixel, atol=tolerance)
        np.testing.assert_allclose(
            compute_marker_centroid(~frame.read_mask(frame.camera.size)), masked_pixel, atol=tolerance
        )


@pytest.mark.parametrize("file_name", ["exif2.jpg", "exif6.tif"])
def test_read_capture_preserves_stored_geometry_of_sample_images(file_name, tmp_path):
    stored_pixels = read_image(INPUT_DIRECTORY / file_name, orientation=1)
    camera = Camera(*stored_pixels.shape[1::-1], 50, 50, 10, 12)
    capture_directory = write_colmap(
        tmp_path / "capture", [Frame(file_name, camera, POSE, INPUT_DIRECTORY / file_name)]
    )
    (frame,) = read_capture(capture_directory, tmp_path / "cache").frames
    points = transform_points(
        invert_pose(frame.map_from_camera) @ POSE, camera.unproject_pixels(camera.make_pixel_grid())
    )
    x, y = np.rint(frame.camera.project_points(points)).astype(int).transpose(2, 0, 1)
    np.testing.assert_array_equal(frame.read_image()[y, x], stored_pixels)


def test_query_locator_returns_pose_in_calibration_frame_for_every_orientation(small_map, easy_query, tmp_path):
    image, locator = read_image(easy_query.path), QueryLocator(Localizer.load(small_map))
    for orientation in ORIENTATION_AXES:
        write_image(tmp_path / f"stored-{orientation}.png", image, orientation)
    for orientation in (2, 4, 5, 6, 7, 8):  # orientation 3 is indistinguishable from its stored variant
        displayed_path = tmp_path / f"displayed-{orientation}.png"
        write_image(displayed_path, orient_pixels(image, INVERSE_ORIENTATIONS[orientation]), orientation)
    for query in read_queries([tmp_path], easy_query.camera):
        result = locator.locate(query).result
        assert result.ok and np.less(compute_pose_error(result.map_from_camera, easy_query.truth), (0.05, 1)).all(), (
            query.name
        )


@pytest.mark.parametrize("orientation", ORIENTATION_AXES)
def test_read_capture_applies_video_orientation_to_image_camera_and_pose(orientation, tmp_path):
    video_path = write_video(tmp_path / "a.mp4", orientation=orientation)
    assert {frame.orientation for frame in read_video_frames(video_path)} == {orientation}
    write_calibration(tmp_path / "camera.yaml", CAMERA)
    (tmp_path / "poses.txt").write_text("0 1 2 3 0 0 0 1")
    frame = read_capture(video_path, tmp_path / "cache", CaptureOptions(trajectory=tmp_path / "poses.txt")).frames[0]
    point = transform_points(
        invert_pose(frame.map_from_camera), CAMERA.unproject_pixels(MARKER_CENTER) + np.array([1, 2, 3])
    )
    np.testing.assert_allclose(
        compute_marker_centroid(frame.read_image()[..., 2]), frame.camera.project_points(point), atol=0.5
    )


@pytest.mark.parametrize(("file_name", "audio_seconds"), [("a.mkv", 5), ("a.MTS", 0), ("a.avi", 0), ("a\udcff.mp4", 0)])
def test_read_queries_decodes_every_video_frame(file_name, audio_seconds, tmp_path):
    write_video(tmp_path / f"b{Path(file_name).suffix}", audio_seconds=audio_seconds).rename(tmp_path / file_name)
    queries = list(read_queries([tmp_path]))
    assert [query.error for query in queries] == [None] * 10
    np.testing.assert_allclose([query.stamp for query in queries], np.arange(10) / 10, atol=1e-3)


@pytest.mark.parametrize("file_name", ["a.mkv", "a.avi"])
def test_read_queries_reports_error_after_last_frame_when_video_is_truncated(file_name, tmp_path):
    path = write_video(tmp_path / file_name, frame_count=100)
    os.truncate(path, path.stat().st_size // 2)
    *queries, last_query = read_queries([path])
    assert len(queries) > 20 and "is truncated" in last_query.error


def test_read_queries_resamples_anamorphic_video_unless_calibrated(tmp_path):
    path = write_video(tmp_path / "a.mts", sample_aspect_ratio="3/2")
    assert [next(read_queries([path], camera)).image.shape[1] for camera in (None, CAMERA)] == [96, 64]


def test_read_video_frames_rejects_playlist_with_video_suffix(tmp_path):
    write_video(tmp_path / "b.mkv")
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile b.mkv\n")
    with pytest.raises(RelocError, match="not a video"):
        next(read_video_frames(tmp_path / "a.mp4"))


def test_read_queries_logs_skipped_images_and_calibration_file(tmp_path, capsys):
    (directory := tmp_path / "images").mkdir()
    write_calibration(tmp_path / "Camera.YAML", CAMERA)
    for name in ("a.jpg", "b.jpg"):
        write_image(directory / name, PIXELS)
    for name in ("c.CR2", "d.dng"):
        (directory / name).touch()
    assert len(list(read_queries([directory]))) == 2
    assert capsys.readouterr().err.splitlines() == [
        f"{directory}: skipped 2 of 4 image files that have an unsupported format: c.CR2, d.dng",
        f"using the calibration in {tmp_path / 'Camera.YAML'}",
    ]


@pytest.mark.parametrize("write_capture", [write_colmap, write_transforms])
def test_load_view_ignores_masked_pixels(write_capture, capture, tmp_path):
    frame, views = capture.frames[0], []
    mask = np.full(frame.camera.size[::-1], 255, np.uint8)
    mask[50:150, 100:200] = 0
    for seed in (0, 1):
        image, image_path = frame.read_image(), tmp_path / f"{seed}.png"
        image[mask == 0] = np.random.default_rng(seed).integers(0, 256, (10_000, 3))
        cv2.imwrite(image_path, image)
        capture_directory = write_capture(tmp_path / str(seed), [replace(frame, name="a.png", image_path=image_path)])
        mask_path = capture_directory / ("masks/a.png" if write_capture is write_colmap else "people/0.png")
        mask_path.parent.mkdir()
        cv2.imwrite(mask_path, mask)
        if write_capture is write_transforms:
            fields = json.loads((capture_directory / "transforms.json").read_text())
            fields["frames"][0]["mask_path"] = "people/0.png"
            (capture_directory / "transforms.json").write_text(json.dumps(fields))
        views.append(read_capture(capture_directory, tmp_path / "cache").frames[0].load_view())
    np.testing.assert_array_equal(views[0].image, views[1].image)
    np.testing.assert_array_equal(views[0].image[mask > 0], frame.read_image()[mask > 0])
    assert not views[0].depth[45:155, 95:205].any() and views[0].depth[200:].any()


def test_read_capture_is_metric_only_with_sensor_depth(capture, tmp_path):
    capture_directory = write_colmap(tmp_path / "capture", capture.frames[:3])
    assert read_capture(capture_directory, tmp_path / "cache").metric
    (capture_directory / "depth" / UNSCALED_MARKER_NAME).touch()
    assert not read_capture(capture_directory, tmp_path / "cache").metric
    (capture_directory / "depth" / UNSCALED_MARKER_NAME).unlink()
    for path in (capture_directory / "depth").iterdir():
        depth = read_pixels(path)[0]
        cv2.imwrite(path, depth * (np.random.default_rng(0).random(depth.shape) < 0.02))
    sparse_capture = read_capture(capture_directory, tmp_path / "cache")
    assert (
        not sparse_capture.metric
        and not sparse_capture.frames[0].depth_path
        and "not from a sensor" in sparse_capture.notes[0]
    )


def test_read_capture_accepts_non_utf_8_directory_name(capture, tmp_path):
    capture_directory = write_colmap(tmp_path / "capture", capture.frames[:2]).rename(tmp_path / "caf\udce9")
    loaded_capture = read_capture(capture_directory, capture_directory / "cache")
    distorted_frames = [
        replace(frame, camera=replace(frame.camera, distortion=(0.01,))) for frame in loaded_capture.frames
    ]
    frames, _ = preprocess_capture(replace(loaded_capture, frames=distorted_frames), Cache(capture_directory / "cache"))
    assert frames[0].load_view().depth.any()
