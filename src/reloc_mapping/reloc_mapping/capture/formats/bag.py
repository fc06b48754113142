"""ROS 1 and ROS 2 bags: images with CameraInfo, optional depth, and poses from TF or odometry, or else by SfM."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.poses import Array
from reloc_core.transforms import TransformBuffer, TransformError
from reloc_mapping.capture import Capture
from reloc_mapping.capture.bags.depth import DepthReader, find_depth_topic, get_rectification
from reloc_mapping.capture.bags.images import Bag, BagImage, open_bag
from reloc_mapping.capture.bags.paths import is_bag
from reloc_mapping.capture.bags.poses import (
    CameraPath,
    PoseLookup,
    add_optical_frame,
    read_camera_path,
    read_tf,
    select_tree,
)
from reloc_mapping.capture.cache import load_or_compute_capture, write_image
from reloc_mapping.capture.checks.depth_consistency import remove_inconsistent_frames
from reloc_mapping.capture.checks.drift import remove_drift
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.keyframe_selection import (
    MAX_UNFILTERED_IMAGE_COUNT,
    select_keyframes_by_flow,
    subsample_uniformly,
)
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.sfm.reconstruction import UnposedFrame, reconstruct_capture


def find_source(path: Path, options: CaptureOptions) -> Path | None:
    return path if is_bag(path) else None


def read_source(path: Path, cache_directory: Path, options: CaptureOptions) -> Capture:
    return load_or_compute_capture(
        path, cache_directory, options, lambda directory: _extract_capture(path, directory, options)
    )


def _extract_capture(path: Path, directory: Path, options: CaptureOptions) -> Capture:
    notes: list[str] = []
    with open_bag(path, notes.append) as bag:
        topic = bag.select_image_topic(options.image_topic)
        options, camera = replace(options, image_topic=topic), bag.load_calibration(topic, options)
        if (first_image := next(bag.read_images(topic, camera))).camera is None:
            raise RelocError(f"{path}: has no CameraInfo for {topic}; give the calibration with --camera")
        tf_trees, rectification = read_tf(bag), get_rectification(first_image.camera)
        camera_frame = add_optical_frame(bag, tf_trees, first_image.frame_id, options)
        recorded_path = read_camera_path(bag, tf_trees, camera_frame, options)
        use_all = bool(recorded_path) and bag.count_messages(topic) <= MAX_UNFILTERED_IMAGE_COUNT
        frames, depth_reader = _extract_frames(bag, topic, camera, directory, use_all, notes), None
        if depth_topic := find_depth_topic(bag, topic, options):
            tf = select_tree(bag, tf_trees, camera_frame, options)
            depth_reader = DepthReader(
                bag, depth_topic, tf, first_image.frame_id, camera_frame, rectification, options.depth_unit
            )
            frames = depth_reader.attach_depth(frames)
        capture, get_pose = _find_poses(path, frames, recorded_path, rectification, directory, options.seed, notes)
        if depth_reader:
            capture = replace(capture, frames=depth_reader.compensate_motion(capture.frames, get_pose))
            notes += _describe_errors("depth images", list(depth_reader.errors.values()))
    return replace(capture, notes=(*notes, *capture.notes))


def _find_poses(
    path: Path,
    frames: list[Frame],
    recorded_path: CameraPath | None,
    rectification: Array,
    directory: Path,
    seed: int,
    notes: list[str],
) -> tuple[Capture, PoseLookup]:
    """The posed frames, and the rectified camera's pose at any time, for its motion over short intervals."""
    if recorded_path:

        def get_pose(stamp: float) -> Array:
            return recorded_path(stamp) @ rectification.T

        posed_frames = _assign_poses(path, frames, get_pose, notes)
        # Some drivers publish static transforms as dynamic ones.
        if np.ptp([frame.map_from_camera for frame in posed_frames], axis=0).max() > 1e-6:
            return remove_drift(Capture(path, posed_frames, metric=True), recorded_path.is_odometry), get_pose
        frames = posed_frames
    capture = remove_inconsistent_frames(
        reconstruct_capture(path, [UnposedFrame(frame) for frame in frames], directory, seed)
    )
    poses = TransformBuffer(math.inf)
    for frame in capture.frames:
        poses.add_transform("map", "camera", frame.map_from_camera, frame.stamp)
    return capture, partial(poses.lookup_transform, "map", "camera")


def _extract_frames(
    bag: Bag, topic: str, camera: Camera | None, directory: Path, use_all: bool, notes: list[str]
) -> list[Frame]:
    errors, frames = [], {}

    def decode_images() -> Iterator[tuple[BagImage, Array]]:
        for bag_image in tqdm(
            bag.read_images(topic, camera), "reading the bag", bag.count_messages(topic), leave=False, disable=None
        ):
            try:
                yield bag_image, bag_image.decode_image()
            except RelocError as error:
                errors.append(str(error))

    for bag_image, image in decode_images() if use_all else select_keyframes_by_flow(decode_images()):
        assert bag_image.camera
        file = write_image(directory / f"{bag_image.stamp:.6f}.jpg", image)
        try:
            # The rectification is applied to the pose instead.
            image_camera = replace(bag_image.camera.adapt_to_image_size(*image.shape[1::-1]), rectification=None)
        except RelocError as error:
            raise RelocError(f"{bag.path}, {topic}: {error}") from error
        frames[file] = Frame(file.name, image_camera, np.eye(4), file, stamp=bag_image.stamp)
    if not frames:
        raise RelocError(f"{bag.path}, {topic}: {errors[0]}")
    notes += _describe_errors("images", errors)
    return subsample_uniformly(sorted(frames.values(), key=lambda frame: frame.stamp or 0))


def _describe_errors(kind: str, errors: list[str]) -> list[str]:
    return [f"skipped {len(errors)} unreadable {kind} ({errors[0]})"] if errors else []


def _assign_poses(path: Path, frames: list[Frame], get_pose: PoseLookup, notes: list[str]) -> list[Frame]:
    posed_frames, error_message = [], ""
    for frame in frames:
        try:
            posed_frames.append(replace(frame, map_from_camera=get_pose(frame.stamp or 0)))
        except TransformError as error:
            error_message = str(error)
    if not posed_frames:
        raise RelocError(
            f"{path}: has no pose at any image's time: {error_message}; check the clocks, or use --pose-topic none"
        )
    if error_message:
        notes.append(
            f"skipped {len(frames) - len(posed_frames)} of {len(frames)} images that have no pose at their time"
        )
    return posed_frames
