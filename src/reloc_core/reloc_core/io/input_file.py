"""Reading an input file whose size is limited."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from reloc_core.errors import RelocError


@contextmanager
def open_file(path: Path, max_bytes: int, kind: str) -> Iterator[BinaryIO]:
    """Open a file of at most `max_bytes`, or raise RelocError. `kind` names it in errors, as in "a table"."""
    try:
        with path.open("rb") as stream:
            check_file_size(path, path.stat().st_size, max_bytes, kind)
            yield stream
    except OSError as error:
        raise RelocError(f"{path}: cannot be read ({error.strerror}); check the path") from error


def read_file(path: Path, max_bytes: int, kind: str) -> bytes:
    with open_file(path, max_bytes, kind) as stream:
        data = stream.read(path.stat().st_size or max_bytes + 1)  # a pipe or a device has no size
    check_file_size(path, len(data), max_bytes, kind)
    return data


def check_file_size(path: Path, byte_count: int, max_bytes: int, kind: str) -> None:
    if byte_count > max_bytes:
        raise RelocError(f"{path}: is larger than the limit of {max_bytes / 1e6:,.0f} MB for {kind}; check the file")
