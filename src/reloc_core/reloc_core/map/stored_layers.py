"""The layers and the submaps of a map file, which are decoded on demand."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from reloc_core.map.map_file import wrap_content_errors
from reloc_core.map.schema import LAYERS
from reloc_core.map.validation import validate_layer
from reloc_core.poses import Array


class StoredLayers(Mapping[str, Any]):
    """The layers whose keys start with `prefix`, each decoded on first use."""

    def __init__(self, path: Path, arrays: Mapping[str, Array], prefix: str = "") -> None:
        self._path, self._arrays, self._prefix = path, arrays, prefix
        self._layers: dict[str, Any] = {name: None for name in LAYERS if LAYERS[name].is_stored(arrays, prefix)}

    def __getitem__(self, name: str) -> Any:
        if self._layers[name] is None:
            with wrap_content_errors(self._path):
                layer = LAYERS[name].decode(self._arrays, self._prefix)
                validate_layer(layer, self)
            self._layers[name] = layer
        return self._layers[name]

    def __contains__(self, name: object) -> bool:
        return name in self._layers

    def __iter__(self) -> Iterator[str]:
        return iter(self._layers)

    def __len__(self) -> int:
        return len(self._layers)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # An open archive cannot be copied, or sent to another process.

    def release_images(self) -> None:
        """Free the keyframes' JPEG data. `decode_image` then reads from the file, which must be of format 4."""
        keyframes = self["keyframes"]
        jpegs = StoredBytes(self._arrays, f"{self._prefix}keyframes.jpegs.npy", len(keyframes.jpegs))
        self._layers["keyframes"] = replace(keyframes, jpegs=cast(Array, jpegs))


@dataclass(frozen=True)
class StoredBytes:
    """An uncompressed uint8 array of an archive, of which only the requested slice is read."""

    archive: Any
    member_name: str
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.size)
        with self.archive.zip.open(self.member_name) as stream:
            stream.seek(self.archive.zip.getinfo(self.member_name).file_size - self.size + start)
            return np.frombuffer(stream.read(stop - start), np.uint8)


class LazySequence[T](Sequence[T]):
    """Loads an item at each access and keeps none, so that the caller bounds the memory."""

    def __init__(self, length: int, load_item: Callable[[int], T]) -> None:
        self._indices, self._load_item = range(length), load_item

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(self._load_item, self._indices[index]))
        return self._load_item(self._indices[index])

    def __len__(self) -> int:
        return len(self._indices)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)
