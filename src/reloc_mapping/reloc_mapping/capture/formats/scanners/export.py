"""Finding and opening an app's export, which is a directory or a zip archive."""

import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from reloc_core.errors import RelocError
from reloc_core.io.files import wrap_write_errors
from reloc_mapping.capture import Capture
from reloc_mapping.capture.cache import load_or_compute_capture
from reloc_mapping.capture.file_discovery import MAX_FRAME_COUNT, format_name_list
from reloc_mapping.capture.options import CaptureOptions

ARCHIVE_SUFFIXES = (".zip", ".r3d")
MAX_EXPANSION_RATIO = 20  # of an archive's content to its size: images and depth are compressed already
MAX_MEMBER_COUNT = 3 * MAX_FRAME_COUNT
BOUNDED_COMPRESSION_TYPES = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}  # zipfile expands others with no size limit

type Directory = Path | zipfile.Path


@dataclass(frozen=True)
class ExportFormat:
    is_root: Callable[[Directory], bool]  # whether a directory is the one that `extract_capture` reads
    extract_capture: Callable[[Path, Path, CaptureOptions], Capture]  # from that root, into an empty directory
    root_name: str = ""  # if the root is a subdirectory of the export

    def find_source(self, path: Path, options: CaptureOptions) -> Path | None:
        if path.is_dir():
            return self._find_root(path)
        if path.suffix.lower() not in ARCHIVE_SUFFIXES:
            return None
        with _open_archive(path) as archive:
            return path if self._find_archive_root(path, archive) else None

    def read_source(self, path: Path, cache_directory: Path, options: CaptureOptions) -> Capture:
        def extract_capture(output_directory: Path) -> Capture:
            if path.is_dir():
                return self.extract_capture(path, output_directory, options)
            with TemporaryDirectory(dir=output_directory) as content_directory:
                with _open_archive(path) as archive:
                    root = self._find_archive_root(path, archive)
                    _extract_archive(path, archive, Path(content_directory))
                assert root
                try:
                    return self.extract_capture(Path(content_directory, root.at), output_directory, options)
                except RelocError as error:
                    raise RelocError(str(error).replace(content_directory, str(path))) from error

        return load_or_compute_capture(path, cache_directory, options, extract_capture)

    def _find_root[T: (Path, zipfile.Path)](self, directory: T) -> T | None:
        return next((root for root in (directory, directory / self.root_name) if self.is_root(root)), None)

    def _find_archive_root(self, path: Path, archive: zipfile.ZipFile) -> zipfile.Path | None:
        """The export is the archive's top level, or one directory in it."""
        top_level = zipfile.Path(archive)
        directories = [entry for entry in top_level.iterdir() if entry.is_dir() and not entry.name.startswith("__MAC")]
        roots = {root.at: root for directory in [top_level, *directories] if (root := self._find_root(directory))}
        if len(roots) > 1:
            raise RelocError(f"{path}: has several captures ({format_name_list(roots)}); unzip it, and give one")
        return next(iter(roots.values()), None)


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            if any(name.startswith("/") or ".." in name.split("/") for name in archive.namelist()):
                raise RelocError(f"{path}: has a file name that leads outside the archive; export the capture again")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise RelocError(f"{path}: not a zip archive, or a damaged or encrypted one; copy it again") from error


def _extract_archive(path: Path, archive: zipfile.ZipFile, directory: Path) -> None:
    """zipfile writes no more than a member's declared size, and no symbolic links."""
    members = archive.infolist()
    byte_count = sum(member.file_size for member in members)
    if any(member.compress_type not in BOUNDED_COMPRESSION_TYPES for member in members):
        raise RelocError(f"{path}: is not compressed with Deflate; unzip it, and give the directory")
    if byte_count > MAX_EXPANSION_RATIO * path.stat().st_size or len(members) > MAX_MEMBER_COUNT:
        raise RelocError(
            f"{path}: expands to over {MAX_EXPANSION_RATIO} times its size, or to over {MAX_MEMBER_COUNT:,} files; "
            "if that is right, unzip it, and give the directory"
        )
    if byte_count > shutil.disk_usage(directory).free:
        raise RelocError(f"{path}: needs {byte_count / 1e6:,.0f} MB in {directory.parent}; free some disk space")
    with wrap_write_errors(directory, f"check {path}"):
        archive.extractall(directory)
