"""A loaded map with its frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reloc_core import Localizer, RelocError
from reloc_core.result import REASON_DESCRIPTIONS


@dataclass(frozen=True, eq=False)
class Floor:
    path: str  # as the parameter `map` has it
    frame: str
    localizer: Localizer

    @property
    def is_terrain(self) -> bool:
        return self.localizer.map.is_terrain

    def get_reason_description(self, reason: str | None) -> str:
        if not self.is_terrain:
            return REASON_DESCRIPTIONS.get(reason or "", "")
        from reloc_terrain.reasons import get_reason_description  # imports pyproj, which takes 12 MB

        return get_reason_description(reason, self.localizer.map)


def load_floors(paths: Sequence[str], frames: Sequence[str], method: str, has_base_frame: bool) -> list[Floor]:
    """Raises RelocError unless every map loads."""
    if not all(paths):
        raise RelocError("no map; set the parameter `map` to a file that `reloc build` wrote")
    if len(paths) != len(frames):
        raise RelocError(f"map lists {len(paths)} files, and map_frame {len(frames)} frames; list one for each map")
    files = [Path(path).expanduser() for path in paths]
    if len({file.resolve() for file in files}) < len(files):
        raise RelocError(f"map is {list(paths)}, which names a file twice; list each once")
    if len(paths) > 1 and method != "cascade":
        raise RelocError(f"method is {method!r}, which cannot compare maps; set it to cascade, or list one map")
    floors = []
    for path, file, frame in zip(paths, files, frames):
        localizer = Localizer.load(file, method=method)
        if len(paths) > 1 and localizer.map.is_terrain:
            raise RelocError(f"{path}: a terrain map cannot be one of several floors; list it alone, and swap maps")
        if (has_base_frame or len(paths) > 1) and not localizer.map.metric:
            raise RelocError(f"{path}: its scale is unknown, so a robot cannot use it; give it one with `reloc align`")
        floors.append(Floor(path, frame, localizer))
    return floors
