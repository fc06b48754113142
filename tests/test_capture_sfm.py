from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

from capture_files import FRAME_PERIOD_SECONDS, copy_file, write_calibration, write_video
from reloc_core.errors import RelocError
from reloc_core.geometry.geodesy import enu_to_geodetic, geodetic_to_enu
from reloc_core.imaging.images import read_image
from reloc_core.poses import Similarity, compute_pose_error, make_look_at_pose
from reloc_mapping.alignment.correspondences import align_to_poses
from reloc_mapping.capture import Capture
from reloc_mapping.capture.formats import CaptureOptions, read_capture
from reloc_mapping.capture.keyframe_selection import select_keyframes_by_flow
from reloc_mapping.capture.sfm.exif import PhotoTags, read_tags
from reloc_mapping.capture.sfm.gps import georeference_capture
from reloc_mapping.evaluation.trajectory_output import write_trajectory

DATUM = (-33.9, -70.6, 520.0)


@pytest.fixture(scope="module")
def frames(small_scene):
    return read_capture(small_scene / "capture", small_scene).frames[5:12]  # the segment with the lowest rotation rate


def stack_poses(frames):
    return np.array([frame.map_from_camera for frame in frames])


def test_sfm_on_video_is_accurate_and_deterministic(frames, tmp_path):
    video_path = write_video(tmp_path / "walk.MP4", [read_image(frame.image_path) for frame in frames])
    capture, repeated_capture = (read_capture(video_path, tmp_path / cache_name) for cache_name in "ab")
    true_poses = stack_poses(frames[round(frame.stamp / FRAME_PERIOD_SECONDS)] for frame in capture.frames)
    assert len(true_poses) >= len(frames) - 1
    assert not capture.metric
    assert "scale is unknown" in capture.notes[-1]
    assert capture.frames[0].camera.fx == pytest.approx(frames[0].camera.fx, rel=0.05)
    true_from_sfm = align_to_poses(["frame"] * len(true_poses), stack_poses(capture.frames), true_poses).new_from_map
    assert (
        max(
            compute_pose_error(true_from_sfm.transform_pose(pose), true_pose)[0]
            for pose, true_pose in zip(stack_poses(capture.frames), true_poses)
        )
        < 0.1
    )
    np.testing.assert_array_equal(stack_poses(repeated_capture.frames), stack_poses(capture.frames))


def test_read_capture_skips_sfm_when_video_has_trajectory(frames, tmp_path):
    video_path = write_video(tmp_path / "walk.mp4", [read_image(frame.image_path) for frame in frames])
    write_calibration(tmp_path / "camera.yaml", frames[0].camera)
    write_trajectory(
        tmp_path / "walk.txt", [(i * FRAME_PERIOD_SECONDS, frame.map_from_camera) for i, frame in enumerate(frames)]
    )
    actual_frames = read_capture(video_path, tmp_path / "work", CaptureOptions(trajectory=tmp_path / "walk.txt")).frames
    np.testing.assert_allclose(
        stack_poses(actual_frames),
        stack_poses(frames[round(frame.stamp / FRAME_PERIOD_SECONDS)] for frame in actual_frames),
        atol=1e-6,
    )


def test_sfm_georeferences_rotated_photos_and_reports_blank_ones(frames, tmp_path):
    frames = [frame.apply_transform(Similarity(10)) for frame in frames]
    for frame in frames:
        latitude, longitude, altitude = enu_to_geodetic(frame.map_from_camera[:3, 3], DATUM)
        exif = Image.Exif()
        exif[274] = 6
        angles = [(int(-angle), int(-angle * 60 % 60), -angle * 3600 % 60) for angle in (latitude, longitude)]
        exif.get_ifd(0x8825).update({1: "S", 2: angles[0], 3: "W", 4: angles[1], 6: altitude})
        Image.open(frame.image_path).transpose(Image.Transpose.ROTATE_90).save(
            tmp_path / frame.name, exif=exif, quality=95
        )
    Image.new("RGB", frames[0].camera.size).save(tmp_path / "lens cap.jpg")
    write_calibration(tmp_path / "camera.yaml", frames[0].camera)
    capture = read_capture(tmp_path, tmp_path / "work")
    assert capture.metric
    assert "(lens cap.jpg) that are blank" in capture.notes[0]
    datum_offset = Similarity(translation=geodetic_to_enu(capture.datum, DATUM))
    errors = [
        compute_pose_error(datum_offset.transform_pose(actual), expected)
        for actual, expected in zip(stack_poses(capture.frames), stack_poses(frames), strict=True)
    ]
    assert (np.max(errors, axis=0) < (0.7, 3)).all()


def test_sfm_skips_photo_that_overlaps_only_one_other(frames, tmp_path):
    texture = cv2.GaussianBlur(np.random.default_rng(0).random((240, 320)), (0, 0), 2)
    texture = cv2.normalize(texture, None, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
    images = [read_image(frame.image_path) for frame in frames]
    images[-1][:, :110] = texture[:, 20:130, None]
    for index, image in enumerate([*images, texture]):
        cv2.imwrite(str(tmp_path / f"{index}.png"), image)
    capture = read_capture(tmp_path, tmp_path / "work")
    assert len(capture.frames) == len(frames)
    assert f"({len(frames)}.png) that overlap too little" in capture.notes[0]


def test_sfm_refuses_identical_photos(frames, tmp_path):
    for index in range(4):
        copy_file(frames[0].image_path, tmp_path / "photos" / f"{index}.jpg")
    with pytest.raises(RelocError, match="no poses could be found"):
        read_capture(tmp_path / "photos", tmp_path / "work")


@pytest.mark.parametrize(("spacing_meters", "is_georeferenced"), [(30.0, True), (0.2, False)])
def test_georeference_capture_levels_collinear_track_and_ignores_short_baseline(
    spacing_meters, is_georeferenced, frames, tmp_path
):
    rng, sfm_from_enu = np.random.default_rng(0), Similarity(0.3, cv2.Rodrigues(np.array([1.0, 2, 0.5]))[0])
    true_poses = [
        make_look_at_pose((spacing_meters * i, 0, 0), (spacing_meters * i, 5, 0), (0, 0, 1)) for i in range(len(frames))
    ]
    tags = {
        frame.name: PhotoTags(geodetic=tuple(enu_to_geodetic(pose[:3, 3] + rng.normal(0, 2, 3), DATUM)))
        for frame, pose in zip(frames, true_poses)
    }
    tilted_frames = [
        replace(frame, map_from_camera=sfm_from_enu.transform_pose(pose)) for frame, pose in zip(frames, true_poses)
    ]
    capture = georeference_capture(Capture(tmp_path, tilted_frames, metric=False), tags)
    assert capture.metric == is_georeferenced
    assert (compute_pose_error(capture.frames[0].map_from_camera, true_poses[0])[1] < 3) == is_georeferenced


def test_select_keyframes_by_flow_skips_blurred_and_stationary_frames():
    texture = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 255, (240, 600), np.uint8), (0, 0), 1.5)
    images = [texture[:, 2 * max(0, i - 30) :][:, :320] for i in range(130)]
    stream = ((i, image if i % 3 == 0 else cv2.blur(image, (5, 5))) for i, image in enumerate(images))
    selected_indices = [index for index, _ in select_keyframes_by_flow(stream)]
    assert 10 < len(selected_indices) < 25
    assert selected_indices[1] > 30
    assert all(index % 3 == 0 for index in selected_indices)


def test_read_tags_reads_drone_metadata(data):
    tags = read_tags(data / "samples/drone/DJI_0018.JPG")
    assert tags.geodetic == pytest.approx((46.842607, -91.994560, 198.309), abs=1e-5)
    assert (tags.pitch, round(tags.focal)) == (-89.9, 924)
