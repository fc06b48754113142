"""Serialization without pickle: a line of JSON that describes a value, then the bytes of its arrays."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

MAX_HASHED_FILE_BYTES = 64 * 10**6  # A larger file, such as a bag, is identified by its size and modification time.


def serialize_value(value: Any) -> list[bytes]:
    """Supports JSON's types, tuples, bytes, arrays, reloc's dataclasses and named tuples, and paths with digests."""
    buffers: list[bytes] = []

    def encode(value: Any) -> Any:
        match value:
            case np.generic():
                return value.item()
            case None | bool() | int() | float() | str():
                return value
            case tuple() if field_names := getattr(value, "_fields", None):
                return encode_record(value, field_names)
            case list() | tuple():
                return [type(value).__name__, *map(encode, value)]
            case Mapping():
                return ["dict", *map(encode, value.items())]
            case Path():
                return ["path", str(value), compute_file_digest(value)]
            case bytes():
                buffers.append(value)
                return ["bytes", len(value)]
            case np.ndarray() if not value.dtype.hasobject:
                return ["array", value.dtype.str, value.shape, encode(value.tobytes())]
        return encode_record(value, [field.name for field in fields(value)])

    def encode_record(value: Any, field_names: Sequence[str]) -> Any:
        values = {name: encode(getattr(value, name)) for name in field_names}
        return ["dataclass", type(value).__module__, type(value).__name__, values]

    return [json.dumps(encode(value)).encode() + b"\n", *buffers]


def deserialize_value(stream: BinaryIO) -> Any:
    """Raises ValueError if a file that the value refers to has changed."""

    def decode(node: Any) -> Any:
        match node:
            case ["list", *items]:
                return list(map(decode, items))
            case ["tuple", *items]:
                return tuple(map(decode, items))
            case ["dict", *items]:
                return dict(map(decode, items))
            case ["path", name, digest] if compute_file_digest(Path(name)) == digest:
                return Path(name)
            case ["bytes", size]:
                return stream.read(size)
            case ["array", dtype, shape, data]:
                return np.frombuffer(decode(data), dtype).reshape(shape).copy()
            case ["dataclass", module, name, values] if module.startswith("reloc_"):
                record_type = getattr(import_module(module), name)
                if isinstance(record_type, type) and (is_dataclass(record_type) or issubclass(record_type, tuple)):
                    return record_type(**{key: decode(value) for key, value in values.items()})
            case None | bool() | int() | float() | str():
                return node
        raise ValueError(f"invalid or outdated {node[0]}")

    return decode(json.loads(stream.readline()))


def compute_file_digest(path: Path) -> str | None:
    """None unless `path` is a readable file."""
    with suppress(OSError):
        if path.is_file():
            status = path.stat()
            return _hash_file(path.absolute(), status.st_size, status.st_mtime_ns)
    return None


@lru_cache(maxsize=100_000)
def _hash_file(path: Path, size: int, modification_time: int) -> str:
    if size > MAX_HASHED_FILE_BYTES:
        return f"{size} {modification_time}"
    return hashlib.sha256(path.read_bytes()).hexdigest()
