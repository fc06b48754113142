"""Validation of all of a command's outputs before it starts processing."""

import errno
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from tempfile import TemporaryFile

from reloc_core.errors import RelocError
from reloc_core.io.files import wrap_write_errors


@dataclass(frozen=True)
class OutputKind:
    description: str  # for error messages, as in "a map"
    matches_path: Callable[[Path], bool]  # whether an existing path is of this kind, and so may be replaced

    @classmethod
    def from_magic_bytes(cls, description: str, magic_bytes: bytes) -> OutputKind:
        """A regular file that is empty or starts with `magic_bytes`."""

        def has_magic_bytes(path: Path) -> bool:
            if not path.is_file():
                return False
            with path.open("rb") as stream:
                return stream.read(len(magic_bytes)) in (b"", magic_bytes)

        return cls(description, has_magic_bytes)


def is_empty_directory(path: Path) -> bool:
    """The root of a new file system, which holds only lost+found, counts as empty."""
    return path.is_dir() and all(entry.name == "lost+found" for entry in path.iterdir())


EMPTY_DIRECTORY = OutputKind("an empty directory", is_empty_directory)


@dataclass(frozen=True)
class Output:
    path: Path | None  # None if the option was not given
    option: str  # the command-line option that sets `path`, as in "--out"
    kind: OutputKind


def check_outputs(outputs: Iterable[Output], inputs: Iterable[Path | None] = ()) -> None:
    """Raise RelocError if an output is unwritable, or is an input, another output or a file of another kind.

    A command that updates a file in place omits that file from `inputs`.
    """
    requested = [(output.path, output) for output in outputs if output.path]
    input_paths = [path for path in inputs if path]
    for (path, output), (other_path, other) in permutations(requested, 2):
        if is_same_path(path, other_path) or other_path.resolve() in path.resolve().parents:
            raise RelocError(f"{path}: {output.option} overlaps the output of {other.option}; choose another path")
    for path, output in requested:
        hint = f"choose another {output.option}"
        if any(is_same_path(path, input_path) for input_path in input_paths):
            raise RelocError(f"{path}: is also an input of this command; {hint}")
        with wrap_write_errors(path, hint):
            if path.exists() and not output.kind.matches_path(path):
                raise RelocError(f"{path}: exists already and is not {output.kind.description}; {hint}")
            check_writable(path.resolve())


def is_same_path(first: Path, second: Path) -> bool:
    """Whether two paths, which need not exist, name one file."""
    try:
        return first.samefile(second)
    except OSError:
        return first.resolve() == second.resolve()


def check_writable(path: Path) -> None:
    """Raise the OSError that writing to `path` would raise. Nothing is left on disk."""
    with suppress(FileNotFoundError):
        path.stat()  # raises for a symlink loop, a name that is too long, or a parent that is a file
        if not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only")
    directory = next(candidate for candidate in (path, *path.parents) if candidate.is_dir())
    with TemporaryFile(dir=directory, buffering=0) as stream:
        stream.write(b"\0")
