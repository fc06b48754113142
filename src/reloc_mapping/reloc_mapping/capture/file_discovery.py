"""File discovery that tolerates any letter case, Windows paths and unrelated files."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from reloc_core.errors import RelocError
from reloc_core.io.image_file import IMAGE_SUFFIXES

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mts", ".m2ts")
UNSUPPORTED_IMAGE_SUFFIXES = (
    ".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".raw", ".rw2", ".exr", ".gif", ".hdr", ".jxl", ".psd",
    ".tga", ".insp",
)  # fmt: skip
DEPTH_DIRECTORY_NAMES = ("depth", "depths")
MASK_DIRECTORY_NAMES = ("masks", "mask")
CALIBRATION_NAMES = ("camera.yaml", "camera.yml", "camera_info.yaml", "camchain.yaml", "sensor.yaml")
MAX_FRAME_COUNT = 1_000_000


def normalize_name(name: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def make_natural_sort_key(name: str) -> list[str | float]:
    """A sort key that puts frame2 before frame10, and the stamp 1.25 before 1.5."""
    return [float(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", normalize_name(name)))]


def list_entries(directory: Path) -> list[Path]:
    """The entries of `directory` in natural order, without hidden files and archivers' metadata."""
    paths = directory.iterdir() if directory.is_dir() else ()
    visible_paths = (path for path in paths if not path.name.startswith((".", "__MACOSX", "@eaDir")))
    return sorted(visible_paths, key=lambda path: (make_natural_sort_key(path.name), path.name))


def find_entry(directory: Path, *names: str) -> Path | None:
    """The entry of `directory` that matches the first of the lower-case `names`, in any letter case."""
    paths_by_name = {normalize_name(path.name): path for path in directory.iterdir()} if directory.is_dir() else {}
    return next((paths_by_name[name] for name in names if name in paths_by_name), None)


def list_files_with_suffix(path: Path, *suffixes: str) -> list[Path]:
    """The files with one of `suffixes` in the directory `path`, or `path` itself if it is such a file."""
    return [file for file in (list_entries(path) if path.is_dir() else [path]) if file.suffix.lower() in suffixes]


def require_single(candidates: list[Path], description: str) -> Path | None:
    """The only candidate, or None. Raises a RelocError if there are several."""
    if len(candidates) > 1:
        raise RelocError(
            f"there are several {description}: {format_name_list(map(str, candidates), 6)}; give one of them"
        )
    return candidates[0] if candidates else None


def find_images(directory: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[Path]:
    """The image files in `directory` and its subdirectories, excluding depth images and masks."""

    def walk_directory(parent: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
        for path in list_entries(parent):
            if path.suffix.lower() in suffixes and not path.is_dir():
                if not path.stem.lower().endswith(".depth"):
                    yield path
            elif (
                path.is_dir()
                and normalize_name(path.name) not in DEPTH_DIRECTORY_NAMES + MASK_DIRECTORY_NAMES
                and path.resolve() not in ancestors
            ):
                yield from walk_directory(path, (*ancestors, path.resolve()))

    images = list(walk_directory(directory, (directory.resolve(),)))
    check_frame_count(directory, len(images))
    return images


def list_image_files(directory: Path) -> tuple[list[Path], list[Path]]:
    """The image files below `directory`: those of a supported format, and all of them."""
    paths = find_images(directory, IMAGE_SUFFIXES + UNSUPPORTED_IMAGE_SUFFIXES)
    return [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES], paths


def describe_skipped_images(paths: list[Path], used_paths: Collection[Path], reason: str) -> tuple[str, ...]:
    """Notes that count the image files in `paths` which are not among `used_paths`."""
    absolute_used_paths = {path.absolute() for path in used_paths}
    names_by_reason = defaultdict[str, list[str]](list)
    for path in (path for path in paths if path.absolute() not in absolute_used_paths):
        is_supported = path.suffix.lower() in IMAGE_SUFFIXES
        names_by_reason[reason if is_supported else "have an unsupported format"].append(path.name)
    return tuple(
        f"skipped {len(names)} of {len(paths)} image files that {reason}: {format_name_list(names)}"
        for reason, names in names_by_reason.items()
    )


def find_calibration_file(directory: Path) -> Path | None:
    return find_nearby_entry(directory, *CALIBRATION_NAMES)


def find_nearby_entry(directory: Path, *names: str) -> Path | None:
    """As `find_entry`, in the image directory `directory` or else in its parent."""
    for candidate in directory, (directory.resolve() if directory.name in ("", "..") else directory).parent:
        with suppress(PermissionError):
            if path := find_entry(candidate, *names):
                return path
    return None


def check_frame_count(path: Path, frame_count: int) -> None:
    if frame_count > MAX_FRAME_COUNT:
        raise RelocError(
            f"{path}: has {frame_count:,} frames, and the limit is {MAX_FRAME_COUNT:,}; split it or subsample it"
        )


def format_name_list(names: Iterable[str], max_count: int = 3) -> str:
    names = list(names)
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count} more" if len(names) > max_count else "")


class ImageFinder:
    """Resolves a file name in another tool's export, possibly from another system, under one of `roots`."""

    def __init__(self, *roots: Path | None) -> None:
        self.roots = [root for root in roots if root]
        self._listings: dict[Path, dict[str, Path]] = {}

    def find_file(self, name: str) -> Path | None:
        windows_path = PureWindowsPath(name)
        parts = windows_path.parts[bool(windows_path.anchor) :]
        # An absolute path is from the exporting system: only its trailing components are reliable.
        for start in range(len(parts) if windows_path.anchor else min(1, len(parts))):
            for root in self.roots:
                if path := self._resolve_parts(root, parts[start:]):
                    return path
        return Path(name) if Path(name).is_absolute() and Path(name).is_file() else None

    def _resolve_parts(self, directory: Path, parts: tuple[str, ...]) -> Path | None:
        if (exact_path := directory.joinpath(*parts)).is_file():
            return exact_path
        if directory not in self._listings:
            self._listings[directory] = {normalize_name(path.name): path for path in list_entries(directory)}
        listing, first_component = self._listings[directory], normalize_name(parts[0])
        if len(parts) > 1:
            return self._resolve_parts(listing[first_component], parts[1:]) if first_component in listing else None
        names = (first_component + suffix for suffix in ("", *IMAGE_SUFFIXES))
        return next((listing[name] for name in names if name in listing and listing[name].is_file()), None)
