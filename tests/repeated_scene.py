"""A row of copies of a map. As in a built map, the aliases name only some repetitions: the first and the last."""

from dataclasses import replace

import numpy as np

from reloc_core.map.layers import AliasTransforms, Keyframes, Landmarks
from reloc_core.map.site_layers import COLOR_HISTOGRAM_SHAPE, SubmapAliases, SubmapClassifier, SubmapTable
from reloc_core.poses import Similarity, make_pose
from reloc_mapping.submaps.indexing import build_inverted_file, extract_training_descriptors

SPACING = np.array([10.0, 0.0, 0.0])


def make_shift(index):
    return make_pose(np.eye(3), index * SPACING)


def list_aliases(keyframe_count, copy_count):
    """The keyframe indices, the target copies and the transforms."""
    rows = [
        (index * keyframe_count + keyframe_index, target, make_shift(target - index))
        for index in range(copy_count)
        for target in [0 if index else copy_count - 1]
        for keyframe_index in range(keyframe_count)
    ]
    return [np.array(column) for column in zip(*rows)]


def repeat_in_map(map, copy_count):
    def repeat_array(array, step=0):
        return np.concatenate([array + index * step for index in range(copy_count)]).astype(array.dtype)

    def repeat_offsets(offsets):
        return np.r_[0, repeat_array(offsets[1:], offsets[-1])]

    keyframes, landmarks, features, count = map.keyframes, map.landmarks, map.features, len(map.keyframes)
    steps = {"poses": make_shift(1) - np.eye(4), "points": SPACING, "keyframe_indices": count}
    arrays = [
        {name: repeat_array(array, steps.get(name, 0)) for name, array in vars(layer).items()}
        for layer in (keyframes, landmarks, features)
    ]
    arrays[0]["jpeg_offsets"] = repeat_offsets(keyframes.jpeg_offsets)
    arrays[2] |= {"projection": features.projection, "centroids": features.centroids}
    arrays[2]["keyframe_indices"][repeat_array(features.keyframe_indices) < 0] = -1
    return map.replace_layers(
        keyframes=Keyframes(**arrays[0]),
        landmarks=Landmarks(**arrays[1]),
        features=replace(features, **arrays[2] | {"offsets": repeat_offsets(features.offsets)}),
        aliases=AliasTransforms(*list_aliases(count, copy_count)[::2]),
    )


def repeat_in_site(map, copy_count):
    indices, count = np.arange(copy_count), len(map.keyframes)
    map = map.replace_layers()  # A site would release the images of the stored layers.
    submaps = [replace(map, map_from_local=Similarity(translation=index * SPACING)) for index in indices]
    volume_points = np.concatenate([map.keyframes.poses[:, :3, 3] + index * SPACING for index in indices])
    keyframe_offsets, depths = count * np.arange(copy_count + 1), np.full(copy_count, map.depth)
    layers = {
        "submap_table": SubmapTable(indices, keyframe_offsets, depths, volume_points, indices.repeat(count)),
        "submap_classifier": SubmapClassifier(np.zeros((np.prod(COLOR_HISTOGRAM_SHAPE), copy_count))),
        "inverted_file": build_inverted_file(submaps, extract_training_descriptors([map])[::8], 0),
        "submap_aliases": SubmapAliases(*list_aliases(count, copy_count)),
    }
    return replace(map, layers=layers, submaps=submaps)
