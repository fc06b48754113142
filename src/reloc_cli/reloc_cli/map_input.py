"""The map of a command that works on frames, landmarks or a network."""

from pathlib import Path

from reloc_core.errors import RelocError
from reloc_core.map.container import Map


def load_capture_map(path: Path, usage: str) -> Map:
    """Raises RelocError for a terrain map. `usage` names the command or the option that reads `path`."""
    map = Map.load(path)
    if map.is_terrain:
        raise RelocError(
            f"{path}: is a terrain map, and {usage} needs a map from `reloc build`; "
            "to change a terrain map, run `reloc terrain` again"
        )
    return map
