"""The cameras of a map's original images. The map stores only its first frame's, and its keyframes' pinhole cameras."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.orientation import can_orient_camera, orient_camera
from reloc_core.map.container import Map
from reloc_mapping.alignment.frames import list_keyframes

KEYFRAME_SIDE_PIXELS = 1600  # to which a build reduces a larger image
ROTATED_ORIENTATIONS = (6, 8, 3)


@dataclass(frozen=True)
class SourceCamera:
    camera: Camera  # of the original image as it is displayed, after its EXIF orientation
    keyframe_focal_length: float  # the map's accuracy is in the pixels of its keyframes


def find_source_cameras(map: Map, calibration: Camera | None = None) -> list[SourceCamera | None]:
    """For each frame, `calibration` or the map's camera, if the keyframes show that it was taken with that.

    A frame that is no keyframe has the camera of its capture's keyframes, if they all have the same.
    """
    candidates = [
        orient_camera(camera, orientation)
        for camera in filter(None, (calibration, map.camera))
        for orientation in (1, *ROTATED_ORIENTATIONS * can_orient_camera(camera))
    ]

    @cache
    def find_source(keyframe_camera: Camera) -> SourceCamera | None:
        camera = next((camera for camera in candidates if _is_source_of(camera, keyframe_camera)), None)
        return SourceCamera(camera, keyframe_camera.focal_length) if camera else None

    keyframe_sources, capture_sources = {}, defaultdict[int, set[SourceCamera | None]](set)
    for frame_index, _, keyframes, index in list_keyframes(map):
        keyframe_sources[frame_index] = source = find_source(keyframes.get_camera(index))
        capture_sources[map.frame_capture_indices[frame_index]].add(source)
    shared_sources = {index: sources.pop() for index, sources in capture_sources.items() if len(sources) == 1}
    return [
        keyframe_sources.get(frame_index, shared_sources.get(capture_index))
        for frame_index, capture_index in enumerate(map.frame_capture_indices)
    ]


def _is_source_of(camera: Camera, keyframe_camera: Camera) -> bool:
    """Whether `keyframe_camera` is `camera` reduced, and cropped about its center to remove any distortion."""
    reduced_camera = camera.scale_intrinsics(min(1.0, KEYFRAME_SIDE_PIXELS / max(camera.size)))
    x, y = np.subtract(reduced_camera.size, keyframe_camera.size) / 2
    expected_matrix = reduced_camera.to_pinhole().crop_intrinsics(x, y, *keyframe_camera.size).matrix
    is_crop_valid = x == y == 0 if camera.is_pinhole else min(x, y) >= 0
    return bool(is_crop_valid and np.allclose(expected_matrix, keyframe_camera.matrix, rtol=0, atol=1e-3))
