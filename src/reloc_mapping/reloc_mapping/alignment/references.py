"""Matching a map's frames to a user's reference: a trajectory, a bag, or a list of positions."""

from pathlib import Path

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.geodesy import Datum, geodetic_to_enu
from reloc_core.map.container import Map
from reloc_core.poses import Array
from reloc_core.transforms import TransformError
from reloc_mapping.alignment.frames import FrameFinder, format_capture_list, format_frame_name, list_frame_indices
from reloc_mapping.alignment.positions import ImagePositions
from reloc_mapping.capture.bags.paths import is_bag
from reloc_mapping.capture.file_discovery import format_name_list
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.trajectory import Trajectory, TrajectoryMatcher, read_trajectory


def read_reference_poses(
    finder: FrameFinder, path: Path, time_offset: float, camera_frame: str | None, options: CaptureOptions
) -> dict[int, Array]:
    """The pose of each frame that a trajectory or a bag covers, by frame index. All must be of one capture."""
    map, indices = finder.map, list_frame_indices(finder.map, finder.capture_index)
    stamps = {index: stamp + time_offset for index in indices if (stamp := map.frame_stamps[index]) is not None}
    if is_bag(path):
        poses = _read_bag_poses(path, stamps, camera_frame, options)
    else:
        poses = _match_trajectory(map, indices, read_trajectory(path), stamps, time_offset)
    # Captures may share names and stamps: every video starts at 0.
    if len(capture_indices := np.unique(map.frame_capture_indices[[*poses]])) > 1:
        raise RelocError(
            f"{path}: matches frames of captures {format_capture_list(map, capture_indices.tolist())}; "
            "say which it is of with --capture"
        )
    return poses


def match_reference_positions(finder: FrameFinder, positions: ImagePositions) -> tuple[dict[int, Array], Datum | None]:
    """Return positions in meters by frame index, in capture order, and the datum.

    Geodetic positions are converted to east, north and up of their first row.
    """
    coordinates, datum = positions.coordinates, None
    if positions.is_geodetic:
        datum = tuple(coordinates[0].tolist())
        coordinates = geodetic_to_enu(coordinates, datum)
    positions_by_index = {}
    for name, location, position in zip(positions.names, positions.locations, coordinates):
        try:
            index = finder.get_index(name)
        except RelocError as error:
            raise RelocError(f"{location}: {error}") from error
        if index in positions_by_index:
            raise RelocError(f"{location}: {name} is listed twice; keep one")
        positions_by_index[index] = position
    return dict(sorted(positions_by_index.items())), datum


def _match_trajectory(
    map: Map, indices: list[int], trajectory: Trajectory, stamps: dict[int, float], time_offset: float
) -> dict[int, Array]:
    path, names = trajectory.path, [map.frame_names[index] for index in indices]
    if time_offset and (trajectory.stamps is None or not stamps):
        raise RelocError(f"{path}: is matched to the map's frames by name, not by time; leave out --time-offset")
    matcher = TrajectoryMatcher(trajectory, [*dict.fromkeys(names)] if trajectory.has_image_names else [])
    poses = [
        trajectory.interpolate_pose(stamps[index])
        if index in stamps and trajectory.stamps is not None
        else matcher.find_pose(name)
        for index, name in zip(indices, names)
    ]
    if poses_by_index := {index: pose for index, pose in zip(indices, poses) if pose is not None}:
        return poses_by_index
    if trajectory.stamps is None or not stamps:
        raise RelocError(
            f"{path}: names none of the map's frames; put their names ({format_name_list(names)}) first in its rows"
        )
    first_index = min(stamps)
    raise RelocError(
        f"{path}: has no pose at any frame's time; if it starts at the frame {format_frame_name(map, first_index)}, "
        f"give --time-offset {trajectory.stamps[0] - stamps[first_index] + time_offset:.6f}"
    )


def _read_bag_poses(
    path: Path, stamps: dict[int, float], camera_frame: str | None, options: CaptureOptions
) -> dict[int, Array]:
    from reloc_mapping.capture.bags.images import open_bag
    from reloc_mapping.capture.bags.poses import read_camera_path, read_tf

    with open_bag(path) as bag:
        if camera_frame is None and not bag.list_image_topics(is_depth=False):
            raise RelocError(f"{path}: has no images to tell the camera's frame; name it with --camera-frame")
        camera_frame = (
            camera_frame or bag.get_first_message(bag.select_image_topic(options.image_topic)).header.frame_id
        )
        lookup_pose = read_camera_path(bag, read_tf(bag), camera_frame.lstrip("/"), options)
    if lookup_pose is None:
        raise RelocError(f"{path}: has no TF or odometry that moves {camera_frame!r}; record /tf and /tf_static")
    poses_by_index, error_message = dict[int, Array](), "the map's frames have no stamps"
    for index, stamp in stamps.items():
        try:
            poses_by_index[index] = lookup_pose(stamp)
        except TransformError as error:
            error_message = str(error)
    if not poses_by_index:
        raise RelocError(
            f"{path}: has no pose at any frame's time ({error_message}); give this capture's bag, or --time-offset"
        )
    return poses_by_index
