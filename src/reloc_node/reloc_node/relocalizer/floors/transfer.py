"""Transfers a pose to a floor that looks alike, where the image itself may be too difficult for a search to find."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from reloc_core import Localizer, Result
from reloc_core.hypotheses.generators import Generators, SequenceState
from reloc_core.poses import Array, invert_pose

VERIFIED_REASONS = (None, "ambiguous", "uncertain")  # the image is of this map, whether or not it determines a pose
MAX_TRANSFORM_COUNT = 10_000
KEYFRAME_SEARCH = SequenceState(generators=Generators.FAST_MATCHING, may_be_mirrored=False)


class PoseTransfer:
    """Locates the keyframe that supports a pose on the other floor. A keyframe is an easy view of the same place."""

    def __init__(self, localizers: Sequence[Localizer]) -> None:
        self._localizers = localizers
        self._get_transform = lru_cache(MAX_TRANSFORM_COUNT)(self._compute_transform)

    def transfer_pose(self, result: Result, source_index: int, target_index: int) -> Array | None:
        if (pose := get_verified_pose(result)) is None or result.evidence is None:
            return None
        keyframe_index = int(np.bincount(result.evidence.keyframe_indices).argmax())
        target_from_source = self._get_transform(source_index, keyframe_index, target_index)
        return None if target_from_source is None else target_from_source @ pose

    def _compute_transform(self, source_index: int, keyframe_index: int, target_index: int) -> Array | None:
        map = self._localizers[source_index].map
        if map.submaps:
            part_index, keyframe_index = map.submap_table.find_keyframe(keyframe_index)
            map = map.parts[part_index]
        image, camera = map.keyframes.decode_image(keyframe_index), map.keyframes.get_camera(keyframe_index)
        pose = get_verified_pose(self._localizers[target_index].locate(image, camera, state=KEYFRAME_SEARCH))
        source_pose = map.map_from_local.transform_pose(map.keyframes.poses[keyframe_index])
        return None if pose is None else pose @ invert_pose(source_pose)


def get_verified_pose(result: Result) -> Array | None:
    if result.reason not in VERIFIED_REASONS:
        return None
    return result.map_from_camera if result.ok else result.best_guess
