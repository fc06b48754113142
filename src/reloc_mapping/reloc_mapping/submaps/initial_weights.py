"""Starting a network from a site's map, which has a network for each submap."""

from collections import Counter
from pathlib import Path

from reloc_core.localizer import Localizer
from reloc_core.map.map_file import is_site_file
from reloc_mapping.cache import Cache
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.keyframe_selection import subsample_uniformly

FRAME_COUNT = 10


def select_weights_file(path: Path, frames: list[Frame], cache: Cache) -> Path:
    """`path` or, for a site, a copy in `cache` of the submap that locates most of `frames`, or else of its first."""
    if not is_site_file(path):
        return path
    localizer, votes = Localizer.load(path), Counter({0: 0})
    for frame in subsample_uniformly(frames, FRAME_COUNT):
        if (result := localizer.locate(frame.read_image(), frame.camera)).ok and result.evidence:
            votes[localizer.map.submap_table.find_keyframe(result.evidence.keyframe_indices[0])[0]] += 1
    submap_path = cache.get_entry_path("init", path, index := votes.most_common(1)[0][0])
    localizer.map.get_submap(index).save(submap_path)
    return submap_path
