"""The directory beside an output in which a command stores its progress, so that it can resume."""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from reloc_core.errors import RelocError
from reloc_core.io.files import wrap_write_errors
from reloc_core.runtime.terminal import print_note
from reloc_mapping.capture import Capture


@dataclass(frozen=True)
class CacheDirectory:
    path: Path
    user_paths: list[Path]  # The directory is not removed if it contains one of these.

    def protect_capture(self, capture: Capture) -> None:
        """Add the files that a capture refers to, except those that its reader extracted into this directory."""
        paths = (path for frame in capture.frames for path in (frame.image_path, frame.depth_path, frame.mask_path))
        self.user_paths.extend(
            path for path in paths if path and not path.absolute().is_relative_to(self.path.absolute())
        )

    def remove(self) -> None:
        root = self.path.resolve()
        locations = (location for path in self.user_paths for location in (path.resolve(), path.parent.resolve()))
        if self.path.is_symlink() or any(location.is_relative_to(root) for location in locations):
            print_note(f"Kept {self.path}, because it is a symlink or contains a file given to this command")
        else:
            shutil.rmtree(self.path, ignore_errors=True)


@contextmanager
def open_cache_directory(output: Path, inputs: Iterable[Path]) -> Iterator[CacheDirectory]:
    """Lock the cache directory of `output`. It is removed on success, or on failure if it is new and has no files."""
    cache = CacheDirectory(output.with_name(f".{output.name}.work"), [output, *inputs])
    is_new = not cache.path.exists()
    with wrap_write_errors(cache.path, "choose another --out"):
        cache.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(cache.path, os.O_RDONLY)
    try:
        if {os.fstat(descriptor).st_uid, cache.path.lstat().st_uid} != {os.geteuid()}:
            raise RelocError(f"{cache.path}: belongs to another user; remove it, or choose another --out")
        with suppress(OSError):  # Some file systems have no permissions.
            os.fchmod(descriptor, 0o700)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise RelocError(f"{output}: another command is writing this; wait, or choose another --out") from error
        try:
            yield cache
        except BaseException as error:
            if is_new and all(path.is_dir() for path in cache.path.rglob("*")):
                shutil.rmtree(cache.path, ignore_errors=True)
            if isinstance(error, OSError) and not error.filename:  # A failed write() names no file.
                error.filename = cache.path
            raise
        cache.remove()
    finally:
        os.close(descriptor)
