"""A directory of images with a trajectory: TUM, EuRoC (also in its own mav0 layout), or a pose for each image name."""

import re
from dataclasses import replace
from pathlib import Path

from reloc_core.errors import RelocError
from reloc_core.io.calibration_file import ImuMount, load_imu_mount
from reloc_mapping.capture import Capture
from reloc_mapping.capture.bags.paths import is_bag
from reloc_mapping.capture.file_discovery import (
    VIDEO_SUFFIXES,
    find_calibration_file,
    find_entry,
    find_images,
    format_name_list,
    list_files_with_suffix,
    require_single,
)
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.parsing.image_records import ImageRecord, build_capture, raise_missing_calibration
from reloc_mapping.capture.trajectory import Trajectory, TrajectoryMatcher, parse_name_stamp, read_trajectory

TRAJECTORY_SUFFIXES = (".txt", ".csv", ".tsv", ".tum")
TRAJECTORY_NAME_PATTERN = re.compile(r"traj|truth|(?<![a-z])(poses?|odom(etry)?|tum|euroc|gt)(?![a-z])", re.IGNORECASE)
EUROC_POSES_PATH = Path("state_groundtruth_estimate0", "data.csv")


def find_source(path: Path, options: CaptureOptions) -> Path | None:
    if options.trajectory:
        return path if find_images(path) else None
    if (path := find_entry(path, "mav0") or path).joinpath(EUROC_POSES_PATH).is_file():
        return path
    if is_bag(path) or (list_files_with_suffix(path, *VIDEO_SUFFIXES) and not find_images(path)):
        return None
    files = [
        file
        for file in list_files_with_suffix(path, *TRAJECTORY_SUFFIXES)
        if file == path or TRAJECTORY_NAME_PATTERN.search(file.name)
    ]
    return require_single(files, "trajectories")


def read_source(path: Path, cache_directory: Path, options: CaptureOptions) -> Capture:
    root = path if path.is_dir() else path.parent
    poses_file = options.trajectory or (root / EUROC_POSES_PATH if path.is_dir() else path)
    trajectory, image_directory = read_trajectory(poses_file), options.images or find_image_directory(root)
    names = [image.relative_to(image_directory).as_posix() for image in find_images(image_directory)]
    if not names:
        raise RelocError(
            f"{poses_file}: has {len(trajectory.names)} poses but no images; name their directory with --images"
        )
    camera, mount = (
        options.load_calibration(image_directory) or raise_missing_calibration,
        load_camera_mount(trajectory, poses_file, image_directory, options),
    )
    stamps, notes = [parse_name_stamp(name) for name in names], []
    matcher = TrajectoryMatcher(trajectory, names)
    poses = [
        trajectory.interpolate_pose(stamp + mount.time_offset)
        if stamp and mount.time_offset
        else matcher.find_pose(name)
        for name, stamp in zip(names, stamps)
    ]
    is_unmatched = not trajectory.has_image_names and all(pose is None for pose in poses)
    if trajectory.stamps is not None and is_unmatched and len(names) == len(trajectory.names):
        poses, stamps = list(trajectory.poses), trajectory.stamps.tolist()
        notes.append("paired the images with the poses in their order, as their names are not stamps")
    records = [
        ImageRecord(name, camera, pose @ mount.imu_from_camera, stamp=stamp)
        for name, pose, stamp in zip(names, poses, stamps)
        if pose is not None
    ]
    if not records:
        raise RelocError(
            f"{poses_file}: has no pose for any image in {image_directory}; name each image after its stamp "
            f"(the first is {trajectory.names[0]}), or put its name in the first column"
        )
    if missing_names := matcher.get_missing_names():
        notes.append(f"skipped {len(missing_names)} listed images that are missing: {format_name_list(missing_names)}")
    options = replace(options, images=image_directory)
    return build_capture(poses_file, root, records, options, metric=trajectory.has_imu_poses, notes=tuple(notes))


def find_image_directory(root: Path) -> Path:
    return (
        root / "cam0" / "data"
        if (root / "cam0" / "data").is_dir()
        else find_entry(root, "images", "rgb", "color") or root
    )


def load_camera_mount(
    trajectory: Trajectory, poses_file: Path, image_directory: Path, options: CaptureOptions
) -> ImuMount:
    """The camera in the frame that the trajectory follows."""
    if not trajectory.has_imu_poses:
        return ImuMount()
    calibration_file = options.camera or find_calibration_file(image_directory)
    if calibration_file is None:
        raise RelocError(f"{poses_file}: EuRoC poses need the camera's calibration and mount; give them with --camera")
    return load_imu_mount(calibration_file)
