"""TUM RGB-D: rgb.txt, depth.txt and groundtruth.txt, each with its own stamps."""

from pathlib import Path

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.io.text_file import read_text
from reloc_mapping.capture import Capture
from reloc_mapping.capture.file_discovery import find_entry
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.parsing.image_records import ImageRecord, build_capture
from reloc_mapping.capture.parsing.text_parsing import FIELD_PATTERN, MAX_TEXT_BYTES, read_data_lines, wrap_parse_errors
from reloc_mapping.capture.trajectory import read_trajectory

# As the data set's authors publish them.
CAMERAS = {
    "freiburg1": Camera(640, 480, 517.3, 516.5, 318.6, 255.3, distortion=(0.2624, -0.9531, -0.0054, 0.0026, 1.1633)),
    "freiburg2": Camera(640, 480, 520.9, 521.0, 325.1, 249.7, distortion=(0.2312, -0.7849, -0.0033, -0.0001, 0.9172)),
    "freiburg3": Camera(640, 480, 535.4, 539.2, 320.1, 247.6),
}
DEFAULT_CAMERA = Camera(640, 480, 525, 525, 319.5, 239.5)
DEPTH_UNIT_METERS = 1 / 5000
MAX_DEPTH_DELAY_SECONDS = 0.02  # between an image and its depth


def find_source(path: Path, options: CaptureOptions) -> Path | None:
    return find_entry(path, "groundtruth.txt") if find_entry(path, "rgb.txt") else None


def read_source(path: Path, cache_directory: Path, options: CaptureOptions) -> Capture:
    root, trajectory = path.parent, read_trajectory(path)
    image_list, depth_list = find_entry(root, "rgb.txt") or root / "rgb.txt", find_entry(root, "depth.txt")
    images, depths = _read_file_list(image_list), _read_file_list(depth_list) if depth_list else []
    title = root.resolve().name + read_text(image_list, MAX_TEXT_BYTES, "a list of images")[:200]
    camera = options.load_calibration(root / "rgb") or next((CAMERAS[name] for name in CAMERAS if name in title), None)
    depth_stamps, records = np.array([stamp for stamp, _ in depths] + [np.inf]), []
    for stamp, name in images:
        if (pose := trajectory.interpolate_pose(stamp)) is not None:
            nearest_index = int(np.abs(depth_stamps - stamp).argmin())
            depth = (
                depths[nearest_index][1]
                if abs(depth_stamps[nearest_index] - stamp) <= MAX_DEPTH_DELAY_SECONDS
                else None
            )
            records.append(ImageRecord(name, camera or DEFAULT_CAMERA, pose, depth, stamp))
    if not records:
        raise RelocError(f"{path}: has no pose at the time of any image in {image_list.name}; check their clocks")
    if depths and not any(record.depth for record in records):
        raise RelocError(
            f"{depth_list}: has no depth at the time of any image in {image_list.name}; check their clocks"
        )
    notes = [] if camera else ["found no calibration, and used a Kinect's default one; give --camera for another"]
    return build_capture(
        image_list, root, records, options, metric=True, depth_unit=DEPTH_UNIT_METERS, notes=tuple(notes)
    )


def _read_file_list(path: Path) -> list[tuple[float, str]]:
    rows = []
    for location, line in read_data_lines(path):
        with wrap_parse_errors(location, "a stamp and a file name"):
            stamp = FIELD_PATTERN.findall(line)[0]
            rows.append((float(stamp), line.partition(stamp)[2].strip(' \t,;"')))
    return sorted(rows)
