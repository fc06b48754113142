"""Joining submaps into the map of a site."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from reloc_core.map.container import Map
from reloc_core.map.site_layers import SubmapTable
from reloc_core.poses import Array, Similarity
from reloc_core.runtime.terminal import print_note
from reloc_mapping.capture import Capture
from reloc_mapping.stages.sparse_map import create_empty_map
from reloc_mapping.submaps.aliasing import detect_submap_aliases
from reloc_mapping.submaps.classifier_training import train_classifier
from reloc_mapping.submaps.indexing import build_inverted_file, extract_training_descriptors
from reloc_mapping.submaps.partition import Region

SUMMED_KEYS = ("steps", "views", "queries", "wrong")


def convert_to_submap(map: Map, region: Region, index: int, site_origin: Array) -> Map:
    """`map` is built from the frames of `region`. The site takes over its datum and its alignment."""
    keyframes = map.keyframes
    submap_indices = np.full(len(keyframes), index)
    keyframes = replace(keyframes, ids=region.frame_indices[keyframes.ids], submap_indices=submap_indices)
    site_from_local = Similarity(translation=-site_origin) @ map.map_from_local
    map = replace(map, map_from_local=site_from_local, datum=None, vertical_datum=None, alignment=None)
    return replace(map, frame_ids=region.frame_indices).replace_layers(keyframes=keyframes)


def assemble_site(capture: Capture, origin: Array, regions: list[Region], submaps: Sequence[Map], seed: int) -> Map:
    infos, models = zip(*((map.info, map.uncertainty_model) for map in submaps))
    frame_submap_indices = np.zeros(len(capture.frames), int)
    for index, region in enumerate(regions):
        frame_submap_indices[region.core_indices] = index
    table = SubmapTable(
        frame_submap_indices,
        keyframe_offsets=np.zeros(0, int),
        depths=np.zeros(0),
        volume_points=np.concatenate([region.volume_points for region in regions]) - origin,
        volume_submap_indices=np.repeat(range(len(regions)), [len(region.volume_points) for region in regions]),
    )
    site = replace(
        create_empty_map(capture, origin),
        info=merge_metadata(infos),
        uncertainty_model=models[0],
        alignment=capture.alignment,
        focal_sigma=capture.focal_sigma,
        submaps=submaps,
    )
    return index_site(site, table, seed)


def index_site(site: Map, table: SubmapTable, seed: int) -> Map:
    """Complete `table`, and add the indexes and the aliases. At most two submaps are in memory at a time."""
    submaps = site.submaps
    print_note(f"Indexing {len(submaps)} submaps")
    keyframe_counts, depths, color_samples = zip(
        *((len(map.keyframes), map.depth, map.color_samples) for map in submaps)
    )
    descriptors = extract_training_descriptors(submaps)
    inverted_file = build_inverted_file(submaps, descriptors, seed)
    return site.replace_layers(
        submap_table=replace(table, keyframe_offsets=np.cumsum([0, *keyframe_counts]), depths=np.array(depths)),
        submap_classifier=train_classifier(color_samples),
        inverted_file=inverted_file,
        submap_aliases=detect_submap_aliases(submaps, inverted_file, descriptors.mean(axis=0)),
    )


def merge_metadata(records: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Counts are summed. Other metrics are averaged by the query count, and settings are the same in every record."""

    def merge_values(key: str, values: list[Any]) -> Any:
        if isinstance(values[0], dict):
            return merge_metadata(values)
        if None in values:
            return None
        if key in SUMMED_KEYS:
            return sum(values)
        if "queries" in records[0]:
            return float(np.average(values, weights=[record["queries"] for record in records]))
        return values[0]

    shared_keys = [key for key in records[0] if all(key in record for record in records)]
    return {key: merge_values(key, [record[key] for record in records]) for key in shared_keys}
