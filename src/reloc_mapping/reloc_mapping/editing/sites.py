"""Replacing submaps of a site, whose indexes and aliases are then computed again."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from reloc_core.map.container import Map
from reloc_core.map.stored_layers import LazySequence
from reloc_mapping.submaps.assembly import index_site


def replace_submaps(site: Map, parts: Mapping[int, Map | None], seed: int) -> Map:
    """`parts` replace those of `site.parts`, and None removes one. The frames of `site` may have changed."""
    kept_mask = np.array([parts.get(index, site) is not None for index in range(len(site.submaps))])
    kept_indices, table = np.flatnonzero(kept_mask).tolist(), site.submap_table

    def load_submap(new_index: int) -> Map:
        submap = site.submaps[index := kept_indices[new_index]]
        if part := parts.get(index):
            submap = replace(
                part, map_from_local=submap.map_from_local, datum=None, vertical_datum=None, alignment=None
            )
        if new_index == index:
            return submap
        keyframes = replace(submap.keyframes, submap_indices=np.full(len(submap.keyframes), new_index))
        return submap.replace_layers(keyframes=keyframes)

    new_indices, volume_mask = np.cumsum(kept_mask) - 1, kept_mask[table.volume_submap_indices]
    points, point_indices = table.volume_points[volume_mask], new_indices[table.volume_submap_indices[volume_mask]]
    # A frame that has no submap takes that of the nearest free space.
    frame_indices = point_indices[KDTree(points).query(site.local_poses[:, :3, 3])[1]]
    assigned_rows = np.flatnonzero(kept_mask[table.frame_submap_indices])
    frame_indices[assigned_rows] = new_indices[table.frame_submap_indices[assigned_rows]]
    table = replace(
        table, frame_submap_indices=frame_indices, volume_points=points, volume_submap_indices=point_indices
    )
    if not parts:
        return site.replace_layers(submap_table=table)
    return index_site(replace(site, submaps=LazySequence(len(kept_indices), load_submap)), table, seed)
