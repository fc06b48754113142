"""The train/validation split, and augmented queries from the validation frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from reloc_core.errors import RelocError
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.poses import Array, make_pose
from reloc_mapping.capture.frame import Frame
from reloc_mapping.learning import augmentation

VALIDATION_RATIO = 0.14
TARGET_QUERY_COUNT = 160
MAX_FOLD_COUNT = 5
MIN_FRAME_COUNT_FOR_ROUNDS = 8


def compute_segment_shape(frame_count: int) -> tuple[int, int]:
    """Return the number of validation segments (runs of consecutive frames), and the frame count of each."""
    segment_count = min(max(frame_count // 7, 1), max(5, frame_count // 60))
    return segment_count, max(1, round(frame_count * VALIDATION_RATIO / segment_count))


def list_folds(frame_count: int) -> list[set[int]]:
    """Partition the indices into the validation frames for cross-validation, without dividing a segment."""
    segment_count, segment_length = compute_segment_shape(frame_count)
    fold_count, indices = min(segment_count, MAX_FOLD_COUNT), range(segment_count * segment_length)
    return [{index for index in indices if index // segment_length % fold_count == fold} for fold in range(fold_count)]


@dataclass(frozen=True)
class FrameSplit:
    frames: list[Frame]
    train: list[Frame]
    validation: list[Frame]
    model_selection: list[Frame]  # Rounds are selected on these, which would bias the validation errors low.


def split_frames(frames: list[Frame], round_count: int, capture_path: Path) -> FrameSplit:
    train_frames, validation_frames = split_train_validation(frames)
    if round_count == 1:
        return FrameSplit(frames, train_frames, validation_frames, [])
    if len(frames) < MIN_FRAME_COUNT_FOR_ROUNDS:
        raise RelocError(
            f"{capture_path}: --rounds needs {MIN_FRAME_COUNT_FOR_ROUNDS} frames; capture more, or omit --rounds"
        )
    train_frames, model_selection_frames = split_train_validation(train_frames)
    return FrameSplit(frames, train_frames, validation_frames, model_selection_frames)


def split_train_validation(frames: list[Frame]) -> tuple[list[Frame], list[Frame]]:
    """Return the training and validation frames. The latter form segments, as adjacent video frames are similar."""
    segment_count, segment_length = compute_segment_shape(len(frames))
    starts = [
        int(len(frames) * (segment + 0.5) / segment_count - segment_length / 2 + 0.5)
        for segment in range(segment_count)
    ]
    validation_indices = {start + offset for start in starts for offset in range(segment_length)}
    return [frame for index, frame in enumerate(frames) if index not in validation_indices], [
        frames[index] for index in sorted(validation_indices)
    ]


def generate_validation_queries(frames: list[Frame], rng: np.random.Generator) -> Iterator[tuple[Pyramid, Array]]:
    """Yield images with their true poses: unchanged, and rotated and cropped, some also blurred or underexposed."""
    return ((image, pose) for _, image, pose in enumerate_validation_queries(frames, rng))


def enumerate_validation_queries(frames: list[Frame], rng: np.random.Generator) -> Iterator[tuple[int, Pyramid, Array]]:
    """Yield the items of `generate_validation_queries`, each preceded by the index of its frame."""
    augmented_count = min(max(TARGET_QUERY_COUNT // len(frames), 2), 25)
    for index in range(0, len(frames), len(frames) // 80 + 1):
        for image_pyramid, pose in generate_frame_queries(frames[index], augmented_count, rng):
            yield index, image_pyramid, pose


def generate_frame_queries(
    frame: Frame, augmented_count: int, rng: np.random.Generator
) -> Iterator[tuple[Pyramid, Array]]:
    """Yield the image of `frame` and then `augmented_count` variants of it, each with its true pose."""
    image, (width, height) = frame.read_image(), frame.camera.size
    yield Pyramid(image, frame.camera), frame.map_from_camera
    camera = frame.camera.crop_intrinsics(width // 16, height // 16, width * 7 // 8, height * 7 // 8)
    for _ in range(augmented_count):
        rotation = cv2.Rodrigues(np.radians(rng.normal(0, (4, 5, 6))))[0]
        homography = frame.camera.matrix @ rotation @ np.linalg.inv(camera.matrix)
        variant = cv2.warpPerspective(image, homography, camera.size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        if (random_value := rng.random()) < 0.2:
            variant = augmentation.add_motion_blur(variant, rng.uniform(0.01, 0.05), rng)
        elif random_value < 0.4:
            variant = augmentation.add_noise(augmentation.jitter_exposure(variant, 0.25, rng), 6, rng)
        yield Pyramid(variant, camera), frame.map_from_camera @ make_pose(rotation, np.zeros(3))
