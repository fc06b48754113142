"""Conversion between dataclasses and arrays with declared keys, types and shapes."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from reloc_core.poses import Array

MAX_JSON_BYTES = 50 * 10**6
MAX_MAGNITUDE = 1e15  # of any stored number, so that its square is finite in float32
FLOAT, INTEGER, NUMBER, BOOLEAN, TEXT, BYTE = "f", "iu", "iuf", "b", "U", "u"  # dtype kinds


class Codec(NamedTuple):
    encode: Callable[[Any], Array]
    decode: Callable[[Array], Any]


def require_valid(condition: Any, name: str) -> None:
    if not condition:
        raise ValueError(f"invalid {name}")


def decode_json(array: Array) -> Any:
    require_valid(array.nbytes <= MAX_JSON_BYTES, "size of JSON data")
    return json.loads(array.tobytes())


ARRAY = Codec(np.asarray, lambda array: array if array.ndim else array.item())
TUPLE = Codec(np.asarray, lambda array: tuple(array.tolist()))
BYTES = Codec(lambda data: np.frombuffer(data, np.uint8), np.ndarray.tobytes)
JSON = Codec(lambda value: BYTES.encode(json.dumps(value).encode()), decode_json)


@dataclass(frozen=True)
class Field:
    """A value that is stored as one array. Within a record, dimensions of the same name must be equal."""

    key: str
    kinds: str
    shape: tuple[int | str, ...] = ()
    codec: Codec = ARRAY
    is_optional: bool = False  # None is stored as no array
    allows_nan: bool = False

    def encode(self, value: Any, prefix: str) -> dict[str, Array]:
        return {prefix + self.key: self.codec.encode(value)}

    def is_stored(self, arrays: Mapping[str, Array], prefix: str) -> bool:
        return prefix + self.key in arrays

    def decode(self, arrays: Mapping[str, Array], prefix: str, sizes: dict[str, int]) -> Any:
        array = arrays[name := prefix + self.key]
        require_valid(array.dtype.kind in self.kinds and array.dtype.isnative and array.ndim == len(self.shape), name)
        for expected, actual in zip(self.shape, array.shape):
            require_valid(
                actual == (sizes.setdefault(expected, actual) if isinstance(expected, str) else expected), name
            )
        if array.dtype.kind == "f":
            magnitudes = np.abs(array[~np.isnan(array)] if self.allows_nan else array)
            require_valid(array.itemsize <= 8 and float(magnitudes.max(initial=0)) < MAX_MAGNITUDE, name)
        return self.codec.decode(array)


@dataclass(frozen=True)
class Record:
    """A dataclass whose arrays have keys that start with `key` and a dot. `fields` is keyed by attribute name."""

    key: str
    type: Callable[..., Any]
    fields: dict[str, Field | Record]
    is_optional: bool = False

    def encode(self, value: Any, prefix: str = "") -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        for attribute, field in self.fields.items():
            if (field_value := getattr(value, attribute)) is not None:
                arrays |= field.encode(field_value, f"{prefix}{self.key}.")
        return arrays

    def is_stored(self, arrays: Mapping[str, Array], prefix: str = "") -> bool:
        return any(field.is_stored(arrays, f"{prefix}{self.key}.") for field in self.fields.values())

    def decode(self, arrays: Mapping[str, Array], prefix: str = "", _parent_sizes: object = None) -> Any:
        """Raises ValueError for an invalid array, and KeyError for a missing one."""
        prefix, sizes = f"{prefix}{self.key}.", dict[str, int]()
        values = {
            attribute: field.decode(arrays, prefix, sizes)
            for attribute, field in self.fields.items()
            if not field.is_optional or field.is_stored(arrays, prefix)
        }
        return self.type(**values)
