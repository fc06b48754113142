"""Common convention errors in a capture's poses and intrinsics, each with its correction."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial.transform import Rotation

from reloc_core.poses import Array, invert_pose, make_pose, make_pose_from_quaternion, pose_to_quaternion
from reloc_mapping.capture.frame import Frame

Correction = Callable[[Frame], Frame]
AXIS_DIRECTION_NAMES = (("right", "left"), ("down", "up"), ("forward", "back"))
AXIS_CONVENTION_NAMES = {"x right, y up, z back": " (OpenGL's)", "x forward, y left, z up": " (a ROS body frame's)"}


def enumerate_convention_errors(frame: Frame) -> Iterator[tuple[str, Correction]]:
    """Yield each error's message and its correction, the more likely errors first."""
    inverted_message = "the poses are inverted: they give the map in the camera's frame"
    yield f"{inverted_message}; invert them", partial(_correct_pose, invert_pose)
    for axes in np.rint(Rotation.create_group("O").as_matrix()):
        if np.trace(axes) < 3:
            rotation = make_pose(axes, (0, 0, 0))
            axes_message = f"the poses' camera axes are {_describe_axes(axes)}"
            remedy = "give those of the optical frame: x right, y down, z forward"
            yield f"{axes_message}; {remedy}", partial(_correct_pose, lambda pose, rotation=rotation: pose @ rotation)
            yield (
                f"{inverted_message}, and {axes_message}; invert them and {remedy}",
                partial(_correct_pose, lambda pose, rotation=rotation: invert_pose(pose) @ rotation),
            )
    yield (
        "the poses' rotations are inverted, though their positions are not; transpose the rotations",
        partial(_correct_pose, lambda pose: make_pose(pose[:3, :3].T, pose[:3, 3])),
    )
    yield (
        "the poses' positions and rotations are not of one transform; check the format's transform direction",
        partial(_correct_pose, lambda pose: make_pose(pose[:3, :3], -pose[:3, :3] @ pose[:3, 3])),
    )
    for shift in (1, -1):
        order_message = "the quaternions' w is at the wrong end; write them in the format's order"
        yield order_message, partial(_correct_pose, partial(_roll_quaternion, shift))
        yield (
            order_message,
            partial(_correct_pose, lambda pose, shift=shift: invert_pose(_roll_quaternion(shift, invert_pose(pose)))),
        )
    width, height = (round(2 * center + 1) for center in (frame.camera.cx, frame.camera.cy))
    if min(width, height) > 0:
        yield (
            (
                f"the intrinsics are for another image size, about {width}×{height}, and the images are "
                f"{frame.camera.width}×{frame.camera.height}; scale fx, fy, cx and cy with the images"
            ),
            _rescale_intrinsics,
        )
    for factor in np.geomspace(1 / 4, 4, 29):
        if abs(np.log(factor)) > 0.15:
            yield (
                (
                    f"the focal length is about {factor * frame.camera.fx:.0f} pixels, not {frame.camera.fx:.0f}, "
                    "as with intrinsics for another image size; give the calibration of these images"
                ),
                partial(_scale_focal_length, factor),
            )


def _describe_axes(axes: Array) -> str:
    description = ", ".join(
        f"{name} {AXIS_DIRECTION_NAMES[np.abs(row).argmax()][int(row.sum() < 0)]}" for name, row in zip("xyz", axes)
    )
    return description + AXIS_CONVENTION_NAMES.get(description, "")


def _correct_pose(correct: Callable[..., Array], frame: Frame) -> Frame:
    return replace(frame, map_from_camera=correct(frame.map_from_camera))


def _roll_quaternion(shift: int, pose: Array) -> Array:
    return make_pose_from_quaternion(pose[:3, 3], np.roll(pose_to_quaternion(pose), shift))


def _scale_focal_length(factor: float, frame: Frame) -> Frame:
    return replace(frame, camera=replace(frame.camera, fx=frame.camera.fx * factor, fy=frame.camera.fy * factor))


def _rescale_intrinsics(frame: Frame) -> Frame:
    """Resize the intrinsics from the image size that the principal point implies to the actual size."""
    camera = frame.camera
    calibrated_camera = replace(camera, width=max(1, round(2 * camera.cx + 1)), height=max(1, round(2 * camera.cy + 1)))
    return replace(frame, camera=calibrated_camera.resize_intrinsics(*camera.size))
