"""A map as a COLMAP text model in sparse/0, with the keyframes in images/."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path, PureWindowsPath

import numpy as np
from scipy.spatial.transform import Rotation

from reloc_core.io.files import write_directory
from reloc_core.map.container import Map
from reloc_core.poses import Array
from reloc_mapping.export.sparse_model import SparseModel
from reloc_mapping.observations import compute_reprojection_errors

PIXEL_OFFSET = 0.5  # COLMAP's coordinate of the first pixel's center
MAX_STEM_LENGTH = 50  # in characters, of up to 4 bytes each


def export_colmap(map: Map, directory: Path) -> str:
    """Return a summary. The ids in the model are row indices plus 1."""
    model = SparseModel.from_map(map)
    frame_names = dict(zip(map.frame_ids.tolist(), map.frame_names))
    names = {
        frame_id: make_image_name(frame_id, frame_names.get(frame_id, "")) for frame_id in model.frame_ids.tolist()
    }
    cameras, camera_indices = np.unique(model.cameras, axis=0, return_inverse=True)
    errors = compute_reprojection_errors(model.poses, model.cameras, model.points, model.observations)
    with write_directory(directory) as root:
        write_images(root / "images", map, names)
        (model_directory := root / "sparse/0").mkdir(parents=True)
        write_rows(model_directory / "cameras.txt", format_cameras(cameras))
        write_rows(model_directory / "images.txt", format_images(model, camera_indices, names.values()))
        write_rows(model_directory / "points3D.txt", format_points(model, errors))
    return (
        f"{len(names):,} images, {len(model.points):,} points and {len(errors):,} observations, "
        f"with a mean reprojection error of {errors.mean():.2f} px"
    )


def make_image_name(frame_id: int, frame_name: str) -> str:
    """`frame_id` makes it unique. It has no directory and no whitespace, at which COLMAP's parser stops."""
    stem = re.sub(r"[^\w.-]", "_", PureWindowsPath(frame_name).stem)
    return f"{frame_id:06d}_{stem[:MAX_STEM_LENGTH]}.jpg"


def write_images(directory: Path, map: Map, names: dict[int, str]) -> None:
    directory.mkdir()
    for part in map.parts:
        keyframes = part.keyframes
        for frame_id, (start, end) in zip(keyframes.ids.tolist(), pairwise(keyframes.jpeg_offsets)):
            (directory / names[frame_id]).write_bytes(keyframes.jpegs[start:end].tobytes())


def write_rows(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", encoding="utf-8") as stream:
        stream.writelines(" ".join(map(str, row)) + "\n" for row in rows)


def format_cameras(cameras: Array) -> Iterator[list[object]]:
    yield ["# CAMERA_ID MODEL WIDTH HEIGHT FX FY CX CY"]
    for camera_id, (width, height, fx, fy, cx, cy) in enumerate(cameras.tolist(), 1):
        yield [camera_id, "PINHOLE", int(width), int(height), fx, fy, cx + PIXEL_OFFSET, cy + PIXEL_OFFSET]


def format_images(model: SparseModel, camera_indices: Array, names: Iterable[str]) -> Iterator[list[object]]:
    yield ["# IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME, then a line of (X Y POINT3D_ID)"]
    for index, (pose, name) in enumerate(zip(model.poses, names)):
        # The translation must come from the rotation as written: far from the origin, it amplifies any difference.
        rotation = Rotation.from_matrix(pose[:3, :3]).inv()
        quaternion, translation = rotation.as_quat(canonical=True, scalar_first=True), -rotation.apply(pose[:3, 3])
        yield [index + 1, *quaternion.tolist(), *translation.tolist(), camera_indices[index] + 1, name]
        observations = model.get_observations(index)
        pixels, point_ids = observations.pixels + PIXEL_OFFSET, observations.landmark_indices + 1
        yield [f"{x:.3f} {y:.3f} {point_id}" for (x, y), point_id in zip(pixels.tolist(), point_ids.tolist())]


def format_points(model: SparseModel, errors: Array) -> Iterator[list[object]]:
    """`errors` has the reprojection error of each observation."""
    yield ["# POINT3D_ID X Y Z R G B ERROR (IMAGE_ID POINT2D_IDX)"]
    point_indices, image_indices = model.observations.landmark_indices, model.observations.keyframe_indices
    indices_in_image = np.arange(len(image_indices)) - np.searchsorted(image_indices, image_indices)
    elements = np.c_[image_indices + 1, indices_in_image][np.argsort(point_indices, kind="stable")]
    track_lengths = np.bincount(point_indices)
    mean_errors = np.bincount(point_indices, errors) / track_lengths
    for index, end in enumerate(np.cumsum(track_lengths).tolist()):
        position, color = model.points[index].tolist(), [int(model.gray_levels[index])] * 3
        track = elements[end - track_lengths[index] : end].ravel().tolist()
        yield [index + 1, *position, *color, f"{mean_errors[index]:.4f}", *track]
