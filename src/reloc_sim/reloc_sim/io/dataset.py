"""Writes views in the layouts that `reloc build`, `reloc eval` and COLMAP read. All views share one pinhole camera."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
import yaml

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.view import View
from reloc_core.poses import Array, invert_pose, pose_to_quaternion

DEPTH_SCALE = 1000  # stored depth values per map unit
UNSCALED_MARKER_NAME = "unscaled.txt"  # in depth/, if the map unit is not known to be a metre


def write_capture(output_directory: Path, camera: Camera, views: Iterable[View], metric: bool = True) -> None:
    """Write images/, depth/ and a COLMAP text model in sparse/. `metric`: the map unit is known to be a metre."""
    for subdirectory in ("images", "depth", "sparse"):
        (output_directory / subdirectory).mkdir(parents=True)
    if not metric:
        explanation = "These depths are in thousandths of the mesh's unit, which is not known to be a metre.\n"
        (output_directory / "depth" / UNSCALED_MARKER_NAME).write_text(explanation)
    lines = []
    for index, view in enumerate(views):
        image_name = write_image(output_directory, index, view.image)
        write_depth(output_directory / "depth" / image_name, view.depth)
        camera_from_map = invert_pose(view.map_from_camera)
        pose_text = format_floats(*np.roll(pose_to_quaternion(camera_from_map), 1), *camera_from_map[:3, 3])
        lines.append(f"{index + 1} {pose_text} 1 {image_name}\n\n")
    # COLMAP puts the first pixel's center at 0.5.
    intrinsics_text = format_floats(camera.fx, camera.fy, camera.cx + 0.5, camera.cy + 0.5)
    (output_directory / "sparse/cameras.txt").write_text(
        f"1 PINHOLE {camera.width} {camera.height} {intrinsics_text}\n"
    )
    (output_directory / "sparse/images.txt").write_text("".join(lines))
    (output_directory / "sparse/points3D.txt").touch()


def write_queries(output_directory: Path, camera: Camera, views: Iterable[View]) -> None:
    """Write images/, their camera.yaml, and their ground-truth poses in truth.txt."""
    (output_directory / "images").mkdir(parents=True)
    lines = ["# image x y z qx qy qz qw (optical frame in the map frame, metres)\n"]
    for index, view in enumerate(views):
        pose_text = format_floats(*view.map_from_camera[:3, 3], *pose_to_quaternion(view.map_from_camera))
        lines.append(f"{write_image(output_directory, index, view.image)} {pose_text}\n")
    (output_directory / "truth.txt").write_text("".join(lines))
    (output_directory / "camera.yaml").write_text(
        yaml.safe_dump(make_camera_info(camera), default_flow_style=None, sort_keys=False)
    )


def write_image(output_directory: Path, index: int, image: Array) -> str:
    image_name = f"{index:06d}.jpg"
    (output_directory / "images" / image_name).write_bytes(cv2.imencode(".jpg", image)[1])
    return image_name


def write_depth(path: Path, depth: Array) -> None:
    """Write a 16-bit PNG, or a float32 TIFF if the maximum scaled depth is too large or too small to quantize."""
    scaled_depth = (depth * DEPTH_SCALE).astype(np.float32)
    suffix, stored_depth = (
        (".png", np.rint(scaled_depth).astype(np.uint16))
        if 250 < scaled_depth.max() < 65534
        else (".tiff", scaled_depth)
    )
    path.with_suffix(suffix).write_bytes(cv2.imencode(suffix, stored_depth)[1])


def make_camera_info(camera: Camera) -> dict[str, object]:
    """The fields of a ROS calibration file for a camera without distortion."""

    def serialize_matrix(values: Array) -> dict[str, object]:
        return {"rows": values.shape[0], "cols": values.shape[1], "data": values.ravel().tolist()}

    return {
        "image_width": camera.width,
        "image_height": camera.height,
        "camera_name": "rendered",
        "camera_matrix": serialize_matrix(camera.matrix),
        "distortion_model": "plumb_bob",
        "distortion_coefficients": serialize_matrix(np.zeros((1, 5))),
        "rectification_matrix": serialize_matrix(np.eye(3)),
        "projection_matrix": serialize_matrix(camera.matrix @ np.eye(3, 4)),
    }


def format_floats(*values: float) -> str:
    """Format at full precision: far from the origin, a rounded rotation shifts the camera position."""
    return " ".join(repr(float(value)) for value in values)
