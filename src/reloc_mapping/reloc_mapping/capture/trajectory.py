"""Trajectories as tables: TUM, EuRoC, or any columns that a header names."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath

import numpy as np
from scipy.spatial.transform import Rotation

from reloc_core.errors import RelocError
from reloc_core.io.image_file import IMAGE_SUFFIXES
from reloc_core.poses import Array, apply_pose_delta, compute_pose_delta
from reloc_mapping.capture.file_discovery import VIDEO_SUFFIXES, format_name_list, normalize_name
from reloc_mapping.tables import Table, read_table
from reloc_mapping.tables.keys import infer_time_unit

TUM_LAYOUT = "x y z qx qy qz qw"
EUROC_LAYOUT = "p_RS_R_x p_RS_R_y p_RS_R_z qw qx qy qz" + " unused" * 9
STAMP_TOLERANCE_SECONDS = 0.005
MAX_GAP_SECONDS = 0.25  # the longest interval between two poses that is interpolated


@dataclass(frozen=True)
class Trajectory:
    path: Path
    names: list[str]  # of the images or, where there are none, the stamps as written
    stamps: Array | None  # seconds, ascending
    poses: Array  # n × 4 × 4
    has_image_names: bool
    has_imu_poses: bool = False  # EuRoC's poses are the IMU's, not the camera's

    def find_pose(self, name: str, stamp: float | None = None) -> Array | None:
        """An image's pose: by its name, or else at its stamp, which may be its name."""
        if (row := self.find_row(name)) is not None:
            return self.poses[row]
        stamp = parse_name_stamp(name) if stamp is None else stamp
        return None if stamp is None else self.interpolate_pose(stamp)

    def find_row(self, name: str) -> int | None:
        keys, (rows_by_name, rows_by_suffix) = make_name_keys(name), self._row_indexes
        rows = next((rows_by_name[key] for key in keys if key in rows_by_name), rows_by_suffix.get(keys[0], []))
        if len(rows) > 1:
            rows = [row for row in rows if _get_suffix(self.names[row]) == _get_suffix(name)] or rows
        if len(rows) > 1:
            raise RelocError(f"{self.path}: lists {len(rows)} poses for {name}; keep one, or give each its directory")
        return rows[0] if rows else None

    def interpolate_pose(self, stamp: float) -> Array | None:
        """The pose at a time, interpolated; None outside the trajectory and in its gaps."""
        if self.stamps is None:
            return None
        next_index = int(np.searchsorted(self.stamps, stamp))
        if (
            0 < next_index < len(self.stamps)
            and (interval_seconds := self.stamps[next_index] - self.stamps[next_index - 1]) <= MAX_GAP_SECONDS
        ):
            start_pose = self.poses[next_index - 1]
            return apply_pose_delta(
                start_pose,
                compute_pose_delta(self.poses[next_index], start_pose)
                * (stamp - self.stamps[next_index - 1])
                / interval_seconds,
            )
        nearby_indices = [
            i
            for i in (next_index - 1, next_index)
            if 0 <= i < len(self.stamps) and abs(self.stamps[i] - stamp) <= STAMP_TOLERANCE_SECONDS
        ]
        return self.poses[nearby_indices[0]] if nearby_indices else None

    @cached_property
    def _row_indexes(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """Row indices by full name, and by each shorter path suffix of a name."""
        rows_by_name: dict[str, list[int]] = {}
        rows_by_suffix: dict[str, list[int]] = {}
        for row, name in enumerate(self.names):
            for start, key in enumerate(make_name_keys(name)):
                (rows_by_suffix if start else rows_by_name).setdefault(key, []).append(row)
        return rows_by_name, rows_by_suffix


class TrajectoryMatcher:
    """Matches a set of images to a trajectory's poses. No row is assigned to two images."""

    def __init__(self, trajectory: Trajectory, image_names: list[str]) -> None:
        self._trajectory, self._excluded_names = trajectory, set[str]()
        names_by_row, names_by_stamp = defaultdict[int, list[str]](list), defaultdict[float, list[str]](list)
        for name in image_names:
            if (row := trajectory.find_row(name)) is not None:
                names_by_row[row].append(name)
            elif trajectory.stamps is not None:
                # Each video starts at 0.
                stamp = 0.0 if name.lower().endswith(VIDEO_SUFFIXES) else parse_name_stamp(name)
                if stamp is not None:
                    names_by_stamp[stamp].append(name)
        for row, names in names_by_row.items():
            exact_names = [name for name in names if _normalize_path(name) == _normalize_path(trajectory.names[row])]
            self._require_single(exact_names or names)
            self._excluded_names |= set(names) - set(exact_names or names)
        for names in names_by_stamp.values():
            self._require_single(names)
        self._matched_rows = set(names_by_row)

    def find_pose(self, name: str, stamp: float | None = None) -> Array | None:
        if name in self._excluded_names:
            return None
        pose = self._trajectory.find_pose(name, stamp)
        if pose is not None and stamp is not None and (stamps := self._trajectory.stamps) is not None:
            rows = np.searchsorted(stamps, [stamp - STAMP_TOLERANCE_SECONDS, stamp + STAMP_TOLERANCE_SECONDS])
            self._matched_rows.update(range(*rows))
        return pose

    def get_missing_names(self) -> list[str]:
        """The rows that name an image which is not in the set."""
        names = self._trajectory.names if self._trajectory.has_image_names else []
        return [name for row, name in enumerate(names) if row not in self._matched_rows]

    def _require_single(self, names: list[str]) -> None:
        if len(names) > 1:
            raise RelocError(
                f"{self._trajectory.path}: one pose fits {format_name_list(names)}; "
                "list each image with its directory, or give one directory at a time"
            )


def make_name_keys(name: str) -> list[str]:
    """The lookup keys of an image name, most specific first: its path suffixes, without the file extension."""
    path = PureWindowsPath(normalize_name(name))
    parts = (path.with_suffix("") if path.suffix in IMAGE_SUFFIXES else path).parts
    return ["/".join(parts[start:]) for start in range(len(parts))] or [""]


def parse_name_stamp(name: str) -> float | None:
    """The stamp in seconds of an image that is named after it, as TUM's and EuRoC's are; otherwise None."""
    stem = make_name_keys(name)[-1]
    return float(stem) * infer_time_unit(float(stem)) if re.fullmatch(r"\d+\.\d+|\d{10,}", stem) else None


def read_trajectory(path: Path) -> Trajectory:
    table = read_table(path, TUM_LAYOUT, EUROC_LAYOUT)
    x_column, poses = table.header.get_column("x"), get_poses(table)
    if x_column.role == "longitude":
        raise RelocError(f"{path}: has latitude and longitude; give a trajectory's x, y and z in metres")
    if {"image_id", "camera_id", "tx"} <= {column.name for column in table.header.columns}:
        raise RelocError(f"{path}: has COLMAP's poses, which are inverted; give the camera's poses in the map")
    return make_trajectory(table, poses, has_imu_poses=x_column.name.startswith("p_rs_"))


def make_trajectory(table: Table, poses: Array, has_imu_poses: bool = False) -> Trajectory:
    """`poses` has one pose for each row of `table`."""
    path = table.path
    if table.stamps is None:
        return Trajectory(path, table.names, None, poses, has_image_names=True)
    if not table.has_image_names and len(np.unique(table.stamps)) < len(poses) / 2:
        raise RelocError(f"{path}: its stamps repeat; export them with all their digits")
    order = np.argsort(table.stamps, kind="stable")
    names = [table.names[row] for row in order]
    return Trajectory(path, names, table.stamps[order], poses[order], table.has_image_names, has_imu_poses)


def get_poses(table: Table) -> Array:
    """From the values x, y, z, qx, qy, qz and qw."""
    quaternions = table.values[:, 3:]
    if len(rows := np.flatnonzero(np.abs(np.linalg.norm(quaternions, axis=1) - 1) >= 0.02)):
        raise RelocError(f"{table.get_location(int(rows[0]))}: the quaternion's length is not 1; check the columns")
    poses = np.tile(np.eye(4), (len(quaternions), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = Rotation.from_quat(quaternions).as_matrix(), table.values[:, :3]
    return poses


def _get_suffix(name: str) -> str:
    return PureWindowsPath(name).suffix.lower()


def _normalize_path(name: str) -> PureWindowsPath:
    return PureWindowsPath(normalize_name(name))
