"""Preprocessing a capture for mapping: a bounded number of pinhole frames, centered on the origin."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.imaging.images import reproject_image
from reloc_core.poses import Array, Similarity
from reloc_mapping.cache import Cache
from reloc_mapping.capture import Capture
from reloc_mapping.capture.frame import Frame
from reloc_mapping.learning.settings import REFERENCE_FRAME_COUNT
from reloc_mapping.parallel import map_in_threads

MAX_SIDE_PIXELS = 1600
MAX_HALF_FOV_TANGENT = 1.4  # A wider pinhole image consists mostly of stretched border.
MAX_FRAME_COUNT = 3000


def preprocess_capture(capture: Capture, cache: Cache) -> tuple[list[Frame], Array]:
    """Return the frames to map, and their origin in the capture's coordinates: the median camera position."""
    origin = compute_origin(capture.frames)
    frames = [
        frame.apply_transform(Similarity(translation=-origin)) for frame in sample_farthest_frames(capture.frames)
    ]
    return list(map_in_threads(lambda frame: convert_to_pinhole(frame, cache), frames)), origin


def compute_origin(frames: list[Frame]) -> Array:
    return np.median([frame.map_from_camera[:3, 3] for frame in frames], axis=0)


def sample_farthest_frames(frames: list[Frame]) -> list[Frame]:
    """Subsample by farthest point sampling of the poses, keeping the order. Denser frames add time but little data."""
    if len(frames) <= REFERENCE_FRAME_COUNT:
        return frames
    depths = np.concatenate(
        [depth[depth > 0] for frame in frames[:: len(frames) // 20] for depth in [frame.read_depth()[::8, ::8]]]
    )
    poses = np.array([frame.map_from_camera for frame in frames])
    position_scale = np.median(depths) if len(depths) else np.linalg.norm(poses[:, :3, 3].std(axis=0)) + 1e-9
    appearance_indices = [frame.appearance_index for frame in frames]
    pose_vectors = np.c_[(poses[:, :3, 3] - poses[0, :3, 3]) / position_scale, poses[:, :3, 2] / 2, appearance_indices]
    min_distances, selected_indices = np.full(len(frames), np.inf), list[int]()
    while len(selected_indices) < REFERENCE_FRAME_COUNT or (
        min_distances.max() > 0.4 and len(selected_indices) < MAX_FRAME_COUNT
    ):
        selected_indices.append(int(min_distances.argmax()))
        min_distances = np.minimum(
            min_distances, np.linalg.norm(pose_vectors - pose_vectors[selected_indices[-1]], axis=1)
        )
    return [frames[index] for index in sorted(set(selected_indices))]


def compute_inscribed_pinhole(camera: Camera) -> Camera:
    """Return a pinhole camera of the same focal length whose field of view lies inside that of `camera`."""
    pinhole = camera.to_pinhole()
    for margin in np.arange(0, 0.45, 0.01):
        x, y = round(margin * camera.width), round(margin * camera.height)
        cropped_camera = pinhole.crop_intrinsics(x, y, camera.width - 2 * x, camera.height - 2 * y)
        rays = cropped_camera.unproject_pixels(
            np.mgrid[0:1:9j, 0:1:9j].reshape(2, -1).T * (cropped_camera.width - 1, cropped_camera.height - 1)
        )
        if camera.is_in_frustum(rays, margin=-0.5).all() and np.abs(rays).max() < MAX_HALF_FOV_TANGENT:
            break
    return cropped_camera


def convert_to_pinhole(frame: Frame, cache: Cache) -> Frame:
    """Return `frame` if it needs no change, or else an undistorted, downscaled and oriented copy in `cache`."""
    if frame.camera.is_pinhole and max(frame.camera.size) <= MAX_SIDE_PIXELS and frame.orientation == 1:
        return frame
    view = frame.load_view(MAX_SIDE_PIXELS)
    camera = view.camera if view.camera.is_pinhole else compute_inscribed_pinhole(view.camera)

    def write_copy(suffix: str, pixels: Array, interpolation: int, *options: int) -> Path:
        image = reproject_image(pixels, view.camera, camera, interpolation)
        return cache.store_file(cv2.imencode(suffix, image, options)[1].tobytes(), suffix)

    mask = frame.read_mask(view.camera.size).astype(np.uint8)
    return replace(
        frame,
        camera=camera,
        image_path=write_copy(".jpg", view.image, cv2.INTER_CUBIC, cv2.IMWRITE_JPEG_QUALITY, 97),
        depth_path=frame.depth_path and write_copy(".tiff", view.depth, cv2.INTER_NEAREST),
        mask_path=frame.mask_path and write_copy(".png", mask, cv2.INTER_NEAREST),
        depth_unit=1.0,
        orientation=1,
    )
