"""Stray Scanner: rgb.mp4, with a row of odometry.csv and a depth image for each frame. Camera axes are OpenCV's."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from reloc_core.errors import RelocError
from reloc_core.poses import Array
from reloc_mapping.capture import Capture
from reloc_mapping.capture.file_discovery import check_frame_count
from reloc_mapping.capture.formats.scanners.export import Directory, ExportFormat
from reloc_mapping.capture.formats.scanners.frames import ScanFrame, build_scan_capture, read_png_depth
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.parsing.text_parsing import parse_pose, read_data_lines, wrap_parse_errors
from reloc_mapping.capture.video_file import read_video_frames
from reloc_mapping.tables.cells import Dialect
from reloc_mapping.tables.reader import SAMPLE_LINE_COUNT

ODOMETRY_COLUMNS = ("timestamp", "frame", "x", "y", "z", "qx", "qy", "qz", "qw")
INTRINSICS_COLUMNS = ("fx", "fy", "cx", "cy")  # older versions have only camera_matrix.csv, of the last frame


def is_root(directory: Directory) -> bool:
    return (directory / "odometry.csv").exists() and (directory / "rgb.mp4").exists()


def extract_capture(root: Path, output_directory: Path, options: CaptureOptions) -> Capture:
    frames = _read_odometry(path := root / "odometry.csv", options)
    images = _read_images(root / "rgb.mp4", list(frames))
    return build_scan_capture(path, list(frames.values()), images, output_directory, options)


def _read_odometry(path: Path, options: CaptureOptions) -> dict[int, ScanFrame]:
    """The frames by their index in the video, in ascending order."""
    dialect, rows = _read_cells(path)
    header = next((cells for _, cells in rows if set(ODOMETRY_COLUMNS) <= set(cells)), None)  # consumes any title
    if header is None:
        raise RelocError(f"{path}: has no header with {', '.join(ODOMETRY_COLUMNS)}; give the file as the app wrote it")
    has_intrinsics, frames = set(INTRINSICS_COLUMNS) <= set(header), dict[int, ScanFrame]()
    shared_intrinsics = None if has_intrinsics else _read_camera_matrix(path.with_name("camera_matrix.csv"))
    for location, cells in rows:
        with wrap_parse_errors(location, "a number in each column of the header"):
            if any(cells[len(header) :]):
                raise ValueError(f"the row has {len(cells)} columns")
            row = dict(zip(header, cells))
            stamp, number, *pose_values = (dialect.parse_number(row[name]) for name in ODOMETRY_COLUMNS)
            intrinsics = shared_intrinsics or tuple(dialect.parse_number(row[name]) for name in INTRINSICS_COLUMNS)
            if number < 0 or number % 1 or number in frames:
                raise RelocError(f"frame {row['frame']} is repeated, or is no index; correct or remove the row")
            stem, pose = f"{int(number):06d}", parse_pose(pose_values[:3], pose_values[3:])
        read_depth = partial(read_png_depth, path.parent, stem, options)
        frames[int(number)] = ScanFrame(f"{stem}.jpg", stamp, pose, intrinsics, read_depth)
        check_frame_count(path, len(frames))
    return dict(sorted(frames.items()))


def _read_camera_matrix(path: Path) -> tuple[float, ...]:
    dialect, rows = _read_cells(path)
    with wrap_parse_errors(path, "the 3×3 camera matrix, row by row"):
        (fx, _, cx), (_, fy, cy), last_row = ([dialect.parse_number(cell) for cell in row if cell] for _, row in rows)
        if last_row != [0, 0, 1]:
            raise ValueError("its last row is not 0, 0, 1")
    return fx, fy, cx, cy


def _read_cells(path: Path) -> tuple[Dialect, Iterator[tuple[str, list[str]]]]:
    """The file's dialect, and the location and the lower-case cells of each line."""
    lines = list(read_data_lines(path))
    dialect = Dialect.from_lines([text for _, text in lines[:SAMPLE_LINE_COUNT]])
    return dialect, ((location, dialect.split_line(text.lower())) for location, text in lines)


def _read_images(path: Path, frame_indices: list[int]) -> Iterator[Array]:
    """The app stamps its first frame before 0, so the MP4's edit list hides it, and would shift every index by 1."""
    selected_indices, frame_count = set(frame_indices), 0
    for frame_count, frame in enumerate(read_video_frames(path, ignore_edit_list=True), 1):
        if frame_count - 1 in selected_indices:
            yield frame.pixels
    if frame_count <= frame_indices[-1]:
        raise RelocError(
            f"{path}: has {frame_count} frames, and odometry.csv needs {frame_indices[-1] + 1}; "
            "give the video as the app wrote it, as converting it drops the first frame"
        )


FORMAT = ExportFormat(is_root, extract_capture)
find_source, read_source = FORMAT.find_source, FORMAT.read_source
