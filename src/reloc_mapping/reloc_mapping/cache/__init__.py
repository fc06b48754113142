"""The cache of stage results, keyed by the content of their inputs, so that an interrupted command resumes."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from reloc_core.io.files import wrap_write_errors, write_atomically
from reloc_mapping.cache.serialization import compute_file_digest, deserialize_value, serialize_value

CHECKSUM_BYTES = 32


@dataclass(frozen=True)
class Cache:
    directory: Path

    def load_or_compute[*Arguments, T](self, stage: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Return `stage(*arguments)`, from the cache if it is there. The result must depend on `arguments` alone."""
        return load_or_compute_entry(self.get_entry_path(stage.__name__, *arguments), lambda: stage(*arguments))

    def get_entry_path(self, name: str, *inputs: Any) -> Path:
        """The path depends on the content of `inputs`, of the files that they refer to, and of reloc's source."""
        key = compute_checksum(serialize_value([compute_source_digest(), *inputs])).hex()[:32]
        return self.directory / f"{name}-{key}"

    def store_file(self, data: bytes, suffix: str) -> Path:
        """Store an image that a result refers to, under the digest of `data`: a capture's do not fit in memory."""
        digest = hashlib.sha256(data).hexdigest()
        path = self.directory / "files" / (digest[:32] + suffix)
        if compute_file_digest(path) != digest:
            with wrap_write_errors(self.directory):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
        return path


def load_or_compute_entry[T](path: Path, compute: Callable[[], T]) -> T:
    if (value := load_entry(path)) is None:
        save_entry(path, value := compute())
    return value


def save_entry(path: Path, value: Any) -> None:
    parts = serialize_value(value)
    with write_atomically(path, mode=0o600) as stream:
        stream.writelines([compute_checksum(parts), *parts])


def load_entry(path: Path) -> Any:
    """None if the entry is missing or damaged, or if a file that it refers to has changed."""
    try:
        with path.open("rb") as stream:
            if stream.read(CHECKSUM_BYTES) != hashlib.file_digest(stream, "sha256").digest():
                return None
            stream.seek(CHECKSUM_BYTES)
            return deserialize_value(stream)
    except OSError, ValueError:
        return None


def compute_checksum(parts: list[bytes]) -> bytes:
    checksum = hashlib.sha256()
    for part in parts:
        checksum.update(part)
    return checksum.digest()


@cache
def compute_source_digest() -> bytes:
    directories = [Path(str(files(package))) for package in ("reloc_core", "reloc_sim", "reloc_mapping")]
    return compute_checksum([path.read_bytes() for root in directories for path in sorted(root.rglob("*.py"))])
