from dataclasses import replace

import cv2
import numpy as np
import pytest

from reloc_core.errors import RelocError
from reloc_core.imaging.images import read_image
from reloc_core.poses import Similarity, apply_pose_delta, invert_pose, make_pose
from reloc_mapping.capture.checks.consistency import check_capture
from reloc_mapping.capture.formats import read_capture


@pytest.fixture(scope="module")
def capture(small_scene):
    full_capture = read_capture(small_scene / "capture", small_scene)
    return replace(full_capture, frames=full_capture.frames[:24])


def make_pose_corruptor(corrupt_pose):
    return lambda frame, _: replace(frame, map_from_camera=corrupt_pose(frame.map_from_camera))


def halve_intrinsics(frame, _):
    return replace(
        frame, camera=replace(frame.camera.scale_intrinsics(0.5), width=frame.camera.width, height=frame.camera.height)
    )


@pytest.mark.parametrize(
    ("corrupt_frame", "expected"),
    [
        (make_pose_corruptor(invert_pose), "poses are inverted"),
        (make_pose_corruptor(lambda pose: pose * (1, -1, -1, 1)), "OpenGL"),
        (make_pose_corruptor(lambda pose: make_pose(pose[:3, :3], (1, 2, 3))), "only rotated"),
        (halve_intrinsics, "another image size"),
        (lambda frame, _: replace(frame, depth_unit=0.005), r"wrong unit .* --depth-unit 0\.001"),
        (lambda frame, other_frame: replace(frame, map_from_camera=other_frame.map_from_camera), "poses do not match"),
        (lambda frame, other_frame: replace(frame, depth_path=other_frame.depth_path), "depth does not match"),
    ],
)
def test_check_capture_diagnoses_each_error(corrupt_frame, expected, capture):
    permutation = np.random.default_rng(0).permutation(len(capture.frames))
    frames = [corrupt_frame(frame, capture.frames[index]) for frame, index in zip(capture.frames, permutation)]
    with pytest.raises(RelocError, match=expected):
        check_capture(replace(capture, frames=frames))


def test_check_capture_refuses_depth_with_other_aspect_ratio(capture, tmp_path):
    cv2.imwrite(str(tmp_path / "square.png"), np.ones((50, 50), np.uint16))
    with pytest.raises(RelocError, match=r"square\.png: is 50×50"):
        check_capture(
            replace(capture, frames=[*capture.frames, replace(capture.frames[0], depth_path=tmp_path / "square.png")])
        )


def test_check_capture_refuses_empty_depth(capture, tmp_path):
    cv2.imwrite(str(tmp_path / "empty.png"), np.zeros((30, 40), np.uint16))
    frames = [replace(frame, depth_path=tmp_path / "empty.png") for frame in capture.frames]
    with pytest.raises(RelocError, match="depth images are empty"):
        check_capture(replace(capture, frames=frames))


def test_check_capture_detects_pure_rotation_with_position_noise(capture, tmp_path):
    first_frame, frames, rng = capture.frames[0], [], np.random.default_rng(0)
    for index in range(8):
        relative_pose, camera_matrix = (
            apply_pose_delta(np.eye(4), np.r_[rng.normal(0, 0.002, 3), 0, 0.05 * index, 0]),
            first_frame.camera.matrix,
        )
        image = cv2.warpPerspective(
            read_image(first_frame.image_path),
            camera_matrix @ relative_pose[:3, :3].T @ np.linalg.inv(camera_matrix),
            first_frame.camera.size,
        )
        cv2.imwrite(str(path := tmp_path / f"{index}.png"), image)
        frames.append(
            replace(
                first_frame,
                image_path=path,
                depth_path=None,
                map_from_camera=first_frame.map_from_camera @ relative_pose,
            )
        )
    with pytest.raises(RelocError, match="only rotated"):
        check_capture(replace(capture, frames=frames))


def test_check_capture_accepts_noisy_poses_far_from_origin(capture):
    rng, utm_offset = np.random.default_rng(0), Similarity(translation=np.array([500e3, 5400e3, 0]))
    noisy_frames = [
        replace(frame, map_from_camera=apply_pose_delta(frame.map_from_camera, rng.normal(0, [0.01] * 3 + [0.003] * 3)))
        for frame in capture.frames
    ]
    assert check_capture(replace(capture, frames=[frame.apply_transform(utm_offset) for frame in noisy_frames])) is None


@pytest.mark.parametrize(
    "scene",
    [
        "scenes/kitchen/capture",
        "scenes/courtyard/capture",
        "samples/formats/colmap_text_maupertuis",
        "samples/formats/7scenes_layout",
    ],
)
def test_check_capture_accepts_real_captures(scene, data, tmp_path):
    assert check_capture(read_capture(data / scene, tmp_path)) is None
