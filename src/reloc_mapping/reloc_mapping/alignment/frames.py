"""Finding a map's frames by the names that a user gives, and its keyframes in all submaps."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.map.container import Map
from reloc_core.map.layers import Keyframes
from reloc_core.poses import Array
from reloc_mapping.capture.file_discovery import format_name_list
from reloc_mapping.capture.trajectory import make_name_keys

QUALIFIED_NAME = re.compile(r"(?P<capture>[0-9]{1,9}):(?P<name>.+)")


class FrameFinder:
    """A name may have more or fewer directories than the frame's, no suffix, and a capture's index: `1:0042.jpg`."""

    def __init__(self, map: Map, capture_index: int | None = None) -> None:
        """With `capture_index`, a name that states no capture is of that one."""
        if capture_index is not None and capture_index not in map.capture_names:
            captures = format_capture_list(map, map.capture_names)
            raise RelocError(f"--capture {capture_index}: the map has no such capture; give one of {captures}")
        self.map, self.capture_index = map, capture_index
        self._indices_by_name = defaultdict[str, list[int]](list)
        self._indices_by_suffix = defaultdict[str, list[int]](list)
        for index, name in enumerate(map.frame_names):
            for start, key in enumerate(make_name_keys(name)):
                (self._indices_by_suffix if start else self._indices_by_name)[key].append(index)

    def find_index(self, name: str) -> int | None:
        """None if no frame has `name`. Raises RelocError if several have."""
        if (match := QUALIFIED_NAME.fullmatch(name)) and name not in self.map.frame_names:
            indices = self._list_indices(match["name"], int(match["capture"]))
        else:
            indices = self._list_indices(name, self.capture_index)
        if len(indices) > 1:
            names = format_name_list(format_frame_name(self.map, index) for index in indices)
            hint = ", or give --capture" if np.ptp(self.map.frame_capture_indices[indices]) else ""
            raise RelocError(f"{name}: names {len(indices)} of the map's frames; write one of {names}{hint}")
        return indices[0] if indices else None

    def get_index(self, name: str) -> int:
        if (index := self.find_index(name)) is None:
            indices = list_frame_indices(self.map, self.capture_index)
            names = format_name_list((format_frame_name(self.map, index) for index in indices), 8)
            raise RelocError(f"{name}: names 0 of the map's frames; they are {names}")
        return index

    def _list_indices(self, name: str, capture_index: int | None) -> list[int]:
        keys = make_name_keys(name)
        indices = [index for key in keys for index in self._indices_by_name.get(key, [])]
        indices += self._indices_by_suffix.get(keys[0], [])
        return sorted(index for index in indices if capture_index in (None, self.map.frame_capture_indices[index]))


def list_frame_indices(map: Map, capture_index: int | None) -> list[int]:
    """The frames of one capture, or all of them."""
    return [index for index, other in enumerate(map.frame_capture_indices.tolist()) if capture_index in (None, other)]


def format_frame_name(map: Map, index: int) -> str:
    """The name, after its capture's index if the map has several captures."""
    capture_indices = map.frame_capture_indices
    return f"{capture_indices[index]}:{map.frame_names[index]}" if np.ptp(capture_indices) else map.frame_names[index]


def format_capture_list(map: Map, capture_indices: Iterable[int]) -> str:
    names = map.capture_names
    return format_name_list((f"{index} ({names[index]})" for index in capture_indices), 8)


def list_keyframes(map: Map) -> Iterator[tuple[int, Array, Keyframes, int]]:
    """Each keyframe once: its frame's index, its pose in the map's frame, its layer, and its index in that layer."""
    visited_ids = set[int]()
    for part in map.parts:
        keyframes = part.keyframes
        for index, frame_id in enumerate(keyframes.ids.tolist()):
            if frame_id not in visited_ids:  # submaps overlap
                visited_ids.add(frame_id)
                pose = part.map_from_local.transform_pose(keyframes.poses[index])
                yield int(np.searchsorted(map.frame_ids, frame_id)), pose, keyframes, index
