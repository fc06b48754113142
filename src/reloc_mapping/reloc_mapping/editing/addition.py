"""Adding a registered source to a map."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reloc_core.map.alignment_uncertainty import transform_similarity_covariance
from reloc_core.map.container import Map
from reloc_core.runtime.terminal import print_note
from reloc_mapping.cache import Cache
from reloc_mapping.editing.extension import extend_map, record_capture
from reloc_mapping.editing.registration import Registration
from reloc_mapping.editing.sites import replace_submaps


def add_source(map: Map, registration: Registration, cache: Cache, seed: int) -> Map:
    """Record every frame of the source as the map's next capture, and store the keyframes that the map lacks."""
    source, deformation = registration.source, registration.deformation
    capture_index = int(map.frame_capture_indices.max()) + 1

    def append_frames(target: Map, indices: Sequence[int]) -> Map:
        local_from_map = target.map_from_local.compute_inverse()
        poses = [local_from_map.transform_pose(deformation.compute_pose(index)) for index in indices]
        return replace(
            target,
            local_poses=np.array([*target.local_poses, *poses]),
            frame_ids=np.r_[target.frame_ids, registration.first_frame_id + np.array(indices)],
            frame_names=target.frame_names + [source.frame_names[index] for index in indices],
            frame_stamps=target.frame_stamps + [source.frame_stamps[index] for index in indices],
            frame_capture_indices=np.r_[target.frame_capture_indices, np.full(len(indices), capture_index)],
        )

    parts, all_indices = {}, range(len(source.frame_names))
    for part_index, indices in registration.new_indices_by_part.items():
        print_note(f"Triangulating landmarks in {len(indices)} new keyframes")
        frames = registration.transform_new_keyframes(part_index, part := map.parts[part_index])
        local_from_map = part.map_from_local.compute_inverse()
        covariances = transform_similarity_covariance(local_from_map, deformation.compute_covariances(indices))
        parts[part_index] = extend_map(part, frames, dict(zip(frames, covariances)), capture_index, seed, cache)
    if map.submaps:
        parts = {index: append_frames(part, registration.new_indices_by_part[index]) for index, part in parts.items()}
        map = replace_submaps(append_frames(map, all_indices), parts, seed)
    else:
        map = append_frames(parts.get(0, map), all_indices)
    return record_capture(map, capture_index, capture=source.path.resolve().name)
