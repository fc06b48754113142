"""Removing frames from a map, with their images and their landmarks."""

from dataclasses import replace
from itertools import compress

import numpy as np

from reloc_core.geometry.uncertainty import UncertaintyModel
from reloc_core.map.container import Map
from reloc_core.map.layers import AliasTransforms
from reloc_core.map.map_file import wrap_content_errors
from reloc_core.map.validation import validate_uncertainty_model
from reloc_core.poses import Array, invert_pose
from reloc_mapping.editing.sites import replace_submaps
from reloc_mapping.observations import get_or_recover_observations
from reloc_mapping.stages.keyframe_removal import remove_keyframes


def remove_frames(map: Map, frame_ids: Array) -> Map | None:
    """None if no landmark is left. Removing the capture that was added last gives the map that it was added to."""
    parts = {
        index: remove_part_frames(part, frame_ids)
        for index, part in enumerate(map.parts)
        if np.isin(np.r_[part.frame_ids, part.keyframes.ids], frame_ids).any()
    }
    if len(parts) == len(map.parts) and not any(parts.values()):
        return None
    if not map.submaps:
        return parts.get(0) or map
    frame_indices = map.submap_table.frame_submap_indices[~np.isin(map.frame_ids, frame_ids)]
    table = replace(map.submap_table, frame_submap_indices=frame_indices)
    return replace_submaps(remove_frame_records(map, frame_ids).replace_layers(submap_table=table), parts, seed=0)


def remove_part_frames(map: Map, frame_ids: Array) -> Map | None:
    """None if no keyframe is left."""
    removed_mask = np.isin(map.keyframes.ids, frame_ids)
    if removed_mask.all():
        return None
    layers = {"aliases": remove_reverse_aliases(map, removed_mask), "observations": get_or_recover_observations(map)}
    map = remove_keyframes(map.replace_layers(**layers), removed_mask)
    if "keyframe_covariances" in map.layers and not map.keyframe_covariances.covariances.any():
        map = map.replace_layers(keyframe_covariances=None)
    return remove_frame_records(map, frame_ids) if len(map.keyframes) else None


def remove_reverse_aliases(map: Map, removed_mask: Array) -> AliasTransforms:
    """The aliases without the inverses that were added for the removed keyframes."""
    aliases = map.aliases
    inverses = {
        invert_pose(transform).tobytes() for transform in aliases.transforms[removed_mask[aliases.keyframe_indices]]
    }
    mask = np.array([transform.tobytes() not in inverses for transform in aliases.transforms], bool)
    return AliasTransforms(aliases.keyframe_indices[mask], aliases.transforms[mask])


def remove_frame_records(map: Map, frame_ids: Array) -> Map:
    mask = ~np.isin(map.frame_ids, frame_ids)
    return forget_removed_captures(
        replace(
            map,
            local_poses=map.local_poses[mask],
            frame_ids=map.frame_ids[mask],
            frame_names=[*compress(map.frame_names, mask)],
            frame_stamps=[*compress(map.frame_stamps, mask)],
            frame_capture_indices=map.frame_capture_indices[mask],
        )
    )


def forget_removed_captures(map: Map) -> Map:
    """Drop the records of captures that have no frame, and restore the calibration from before the trailing ones."""
    info, model, capture_indices = dict(map.info), map.uncertainty_model, set(map.frame_capture_indices.tolist())
    records = info.pop("added_captures", {})
    with wrap_content_errors("added_captures"):
        for key in sorted(records, key=int, reverse=True):
            if int(key) > max(capture_indices) and (values := records[key].get("previous_model")):
                validate_uncertainty_model(
                    model := UncertaintyModel(**values | {"weights": tuple(values["weights"])}), 2
                )
    records = {key: record for key, record in records.items() if int(key) in capture_indices}
    if 0 not in capture_indices:
        info.pop("capture", None)
    return replace(map, info=info | ({"added_captures": records} if records else {}), uncertainty_model=model)
