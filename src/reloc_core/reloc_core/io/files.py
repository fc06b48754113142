"""Atomic writes: an interruption or an error leaves the previous content unchanged."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from reloc_core.errors import RelocError


def has_magic_bytes(path: Path, magic_bytes: bytes) -> bool:
    """Whether the file starts with `magic_bytes`. Also true if it is empty, or truncated within them."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return magic_bytes.startswith(stream.read(len(magic_bytes)))


def describe_os_error(error: OSError) -> str:
    is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return "the disk is full: free some space" if is_disk_full else error.strerror or str(error)


@contextmanager
def wrap_write_errors(path: Path, hint: str = "choose another path") -> Iterator[None]:
    """Raise the block's OSError as a RelocError that names `path`. A broken pipe concerns standard output."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RelocError(f"{path}: cannot be written ({describe_os_error(error)}); {hint}") from error


def make_temporary_name() -> str:
    return f".reloc-{secrets.token_hex(6)}.partial"


@contextmanager
def write_atomically(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A stream whose bytes replace the content of `path` once the block has succeeded.

    A symlink is followed. An existing file keeps its mode and owner; a new one gets `mode` masked by the umask.
    """
    with wrap_write_errors(path):
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = target.with_name(make_temporary_name())
        try:
            with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
                copy_permissions(target, temporary_path)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            move_file(temporary_path, target)
        finally:
            temporary_path.unlink(missing_ok=True)


def copy_permissions(source: Path, target: Path) -> None:
    """Copy the mode, group and owner of `source`, if it exists, as far as the user and the file system allow."""
    with suppress(OSError):
        source_stat = source.stat()
        target.chmod(source_stat.st_mode & 0o777)
        os.chown(target, -1, source_stat.st_gid)
        os.chown(target, source_stat.st_uid, -1)


def move_file(source: Path, target: Path) -> None:
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        shutil.copyfile(source, target)  # A bind-mounted file, as in `docker run -v`, cannot be renamed over.


@contextmanager
def write_directory(path: Path) -> Iterator[Path]:
    """A temporary directory whose entries move to the new or empty directory `path` once the block has succeeded."""
    with wrap_write_errors(path):
        target = path.resolve()
        # An existing directory is filled, not replaced: it may be a mount point or the working directory.
        temporary_path = (target if target.exists() else target.parent) / make_temporary_name()
        temporary_path.mkdir(parents=True)
        try:
            yield temporary_path
        except BaseException:
            shutil.rmtree(temporary_path, ignore_errors=True)
            raise
    with wrap_write_errors(path, f"the result is in {temporary_path}"):
        if temporary_path.parent != target:
            temporary_path.rename(target)
            return
        for entry in list(temporary_path.iterdir()):
            entry.rename(target / entry.name)
        temporary_path.rmdir()
