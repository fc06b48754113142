"""Finding the files of a ROS bag."""

import re
from pathlib import Path, PurePosixPath

import yaml

from reloc_core.errors import RelocError
from reloc_core.io.input_file import read_file
from reloc_mapping.capture.file_discovery import format_name_list, list_entries

STORAGE_FILE_NAME = re.compile(
    r"(?P<recording>.*?)(_\d+)?\.((?P<ros1>bag(\.active)?)|(mcap|db3)(\.zstd?)?)", re.I | re.S
)
MAX_METADATA_BYTES = 10_000_000


def is_bag(path: Path) -> bool:
    return bool(_match_storage_files(path)) or (path / "metadata.yaml").is_file()


def find_storage_files(path: Path) -> tuple[list[Path], list[str]]:
    """The files of one recording, and the names of those that its metadata.yaml lists but that are missing."""
    matches = _match_storage_files(path)
    listed_names = _read_listed_names(path / "metadata.yaml")
    recordings = {match["recording"] for name in listed_names if (match := STORAGE_FILE_NAME.fullmatch(name))}
    # ROS 1 bags in one directory are the parts of one recording, whatever their names.
    files = [file for file, match in matches.items() if not recordings or match["recording"] in recordings]
    if not recordings and len({"" if match["ros1"] else match["recording"] for match in matches.values()}) > 1:
        raise RelocError(f"there are several bags: {format_name_list(map(str, files), 6)}; give one of them")
    # `ros2 bag play` leaves a decompressed copy beside a compressed file: the listed one comes first, or else the copy.
    parts: dict[str, Path] = {}
    for file in sorted(files, key=lambda file: (file.name not in listed_names, len(file.name))):
        parts.setdefault(_strip_compression_suffix(file.name), file)
    if not parts:
        raise RelocError(f"{path}: has no .mcap, .db3 or .bag file; copy the complete bag")
    missing_names = [name for name in listed_names if _strip_compression_suffix(name) not in parts]
    return [file for file in files if file in parts.values()], missing_names


def _match_storage_files(path: Path) -> dict[Path, re.Match[str]]:
    files = list_entries(path) if path.is_dir() else [path]
    return {file: match for file in files if (match := STORAGE_FILE_NAME.fullmatch(file.name))}


def _strip_compression_suffix(name: str) -> str:
    return re.sub(r"\.zstd?$", "", name, flags=re.I)


def _read_listed_names(metadata_path: Path) -> list[str]:
    """Empty if the metadata is missing or damaged, as after a power failure: the storage files describe themselves."""
    if not metadata_path.is_file():
        return []
    try:
        metadata = yaml.load(read_file(metadata_path, MAX_METADATA_BYTES, "a bag's metadata"), yaml.BaseLoader)
        return [PurePosixPath(name).name for name in metadata["rosbag2_bagfile_information"]["relative_file_paths"]]
    except yaml.YAMLError, RecursionError, KeyError, TypeError, ValueError:
        return []
