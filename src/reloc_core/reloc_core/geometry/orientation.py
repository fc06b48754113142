"""The eight EXIF orientations, applied consistently to pixels, cameras and poses."""

from dataclasses import replace

import cv2
import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.distortion import orient_coefficients
from reloc_core.poses import Array, make_pose

# For each orientation, the displayed x and y axes in terms of the stored ones.
ORIENTATION_AXES = {
    1: ((1, 0), (0, 1)),
    2: ((-1, 0), (0, 1)),
    3: ((-1, 0), (0, -1)),
    4: ((1, 0), (0, -1)),
    5: ((0, 1), (1, 0)),
    6: ((0, -1), (1, 0)),
    7: ((0, -1), (-1, 0)),
    8: ((0, 1), (-1, 0)),
}
UNMIRRORED_ORIENTATIONS = {1: 1, 2: 1, 3: 3, 4: 3, 5: 6, 6: 6, 7: 8, 8: 8}  # with the same up direction
INVERSE_ORIENTATIONS = {1: 1, 2: 2, 3: 3, 4: 4, 5: 5, 6: 8, 7: 7, 8: 6}


def orient_pixels(pixels: Array, orientation: int) -> Array:
    x_sign, y_sign = map(sum, ORIENTATION_AXES[orientation])
    pixels = cv2.transpose(pixels) if orientation > 4 else pixels
    return pixels if x_sign == y_sign == 1 else cv2.flip(pixels, -1 if x_sign == y_sign else int(x_sign < 0))


def orient_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if orientation > 4 else size


def has_swapped_sides(size: tuple[int, int], reference_size: tuple[int, int]) -> bool:
    """Whether one of the sizes is landscape and the other portrait."""
    return (size[0] - size[1]) * (reference_size[0] - reference_size[1]) < 0


def get_companion_orientation(size: tuple[int, int], oriented_image_size: tuple[int, int], orientation: int) -> int:
    """A depth image or mask has the stored image's `orientation`, unless its `size` fits only the oriented image."""
    return 1 if orientation > 4 and has_swapped_sides(size[::-1], oriented_image_size) else orientation


def orient_camera(camera: Camera, orientation: int) -> Camera:
    """The camera of the oriented pixels. `camera` must match the stored ones, and pass `can_orient_camera`."""
    if orientation == 1:
        return camera
    axes, size = np.array(ORIENTATION_AXES[orientation]), orient_size(camera.size, orientation)
    offset = axes @ ((camera.cx, camera.cy) - (np.array(camera.size) - 1) / 2)
    cx, cy = (offset + (np.array(size) - 1) / 2).tolist()
    fx, fy = (np.abs(axes) @ (camera.fx, camera.fy)).tolist()
    distortion = orient_coefficients(camera.model, camera.distortion, axes)
    rectification, alternative = camera.rectification, camera.alternative
    if rectification:
        oriented_from_stored = np.eye(3)
        oriented_from_stored[:2, :2] = axes
        rotation = oriented_from_stored @ np.reshape(rectification, (3, 3)) @ oriented_from_stored.T
        rectification = tuple(rotation.ravel().tolist())
    return replace(
        camera, width=size[0], height=size[1], fx=fx, fy=fy, cx=cx, cy=cy,
        distortion=distortion,
        rectification=rectification,
        alternative=orient_camera(alternative, orientation) if alternative and can_orient_camera(alternative) else None,
    )  # fmt: skip


def can_orient_camera(camera: Camera) -> bool:
    """Skew and sensor tilt are defined on the stored axes."""
    return not (camera.skew or any(camera.distortion[12:]))


def get_stored_from_oriented(orientation: int) -> Array:
    """The optical frame of the oriented pixels in that of the stored ones, leaving out any mirroring."""
    rotation = np.eye(3)
    rotation[:2, :2] = np.transpose(ORIENTATION_AXES[UNMIRRORED_ORIENTATIONS[orientation]])
    return make_pose(rotation, np.zeros(3))


def resolve_orientation(
    camera: Camera, stored_size: tuple[int, int], orientation_tag: int
) -> tuple[int, Camera, Array]:
    """For a calibrated image: the orientation to apply, the camera of the result, and its frame in the calibration's.

    A calibration describes the stored pixels, unless only the displayed ones have its shape. Mirroring the pixels that
    it describes would leave no right-handed pose, so only the tag's rotation is applied to them.
    """
    if orientation_tag > 4 and has_swapped_sides(camera.size, stored_size):
        return orientation_tag, camera.adapt_to_image_size(*orient_size(stored_size, orientation_tag)), np.eye(4)
    rotation = UNMIRRORED_ORIENTATIONS[orientation_tag] if can_orient_camera(camera) else 1
    return (
        rotation,
        orient_camera(camera.adapt_to_image_size(*stored_size), rotation),
        get_stored_from_oriented(rotation),
    )
