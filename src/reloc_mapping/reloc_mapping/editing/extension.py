"""Appending frames and keyframes to a map that has no submaps. What it already holds does not change."""

from dataclasses import asdict, fields, replace

import numpy as np
from scipy.spatial import KDTree

from reloc_core.cascade import Cascade
from reloc_core.map.container import Map
from reloc_core.map.keyframe_covariances import KeyframeCovariances, transport_covariances
from reloc_core.map.layers import AliasTransforms, Keyframes, Landmarks, Observations
from reloc_core.poses import Array, invert_pose
from reloc_mapping.cache import Cache
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.keyframe_selection import subsample_uniformly
from reloc_mapping.editing.source import extract_keyframes
from reloc_mapping.multiview.view_selection import compute_view_distances
from reloc_mapping.observations import get_or_recover_observations
from reloc_mapping.parallel import map_in_threads
from reloc_mapping.stages.aliasing import detect_perceptual_aliasing
from reloc_mapping.stages.cascade_calibration import (
    MAX_VALIDATION_FRAME_COUNT,
    VALIDATION_FRAME_RATIO,
    compute_mirror_threshold,
    fit_model,
    measure_frames,
)
from reloc_mapping.stages.features import append_views, extract_view_features
from reloc_mapping.stages.keyframe_removal import remove_keyframes
from reloc_mapping.stages.landmarks import encode_keyframes, triangulate_landmarks

MIN_CALIBRATION_FRAME_COUNT = 8
REVERSE_ALIAS_KEYFRAME_COUNT = 3


def concatenate_rows[T: (Keyframes, Landmarks, Observations, AliasTransforms)](first: T, second: T) -> T:
    return type(first)(*(np.concatenate([getattr(first, f.name), getattr(second, f.name)]) for f in fields(first)))


def triangulate_new_keyframes(
    map: Map, frames: dict[int, Frame], capture_index: int, host_ids: list[int], cache: Cache
) -> Map:
    """`map` with `frames`, by id and in the local frame, as keyframes. Its only landmarks are those of `host_ids`."""
    old_keyframes, new_keyframes = map.keyframes, encode_keyframes([*frames.values()], [*frames])
    new_keyframes = replace(
        new_keyframes,
        capture_indices=np.full(len(frames), capture_index),
        submap_indices=np.full(len(frames), old_keyframes.submap_indices[0]),
        jpeg_offsets=new_keyframes.jpeg_offsets[1:] + len(old_keyframes.jpegs),
    )
    keyframes = concatenate_rows(old_keyframes, new_keyframes)
    all_frames = [*extract_keyframes(map, cache), *frames.values()]
    host_indices = np.flatnonzero(np.isin(keyframes.ids, host_ids)).tolist()
    landmarks, observations = triangulate_landmarks(keyframes, all_frames, host_indices)
    return replace(map, layers={"keyframes": keyframes, "landmarks": landmarks, "observations": observations})


def extend_map(
    map: Map, frames: dict[int, Frame], covariances: dict[int, Array], capture_index: int, seed: int, cache: Cache
) -> Map:
    """Add those of `frames` that get landmarks. They and `covariances` are by id, and in the local frame."""
    new = triangulate_new_keyframes(map, frames, capture_index, [*frames], cache)
    observations = replace(new.observations, landmark_indices=new.observations.landmark_indices + len(map.landmarks))
    sparse_layers = {
        "keyframes": new.keyframes,
        "landmarks": concatenate_rows(map.landmarks, new.landmarks),
        "observations": concatenate_rows(get_or_recover_observations(map), observations),
    }
    sparse_map = remove_keyframes(replace(map, layers=sparse_layers), np.zeros(len(new.keyframes), bool))
    indices = np.arange(len(map.keyframes), len(sparse_map.keyframes))
    if not len(indices):
        return map
    frames = {frame_id: frames[frame_id] for frame_id in sparse_map.keyframes.ids[indices].tolist()}
    features = list(map_in_threads(lambda frame: extract_view_features(frame.load_view()), frames.values()))
    old_layer = map.layers.get("keyframe_covariances") or KeyframeCovariances(np.zeros((len(map.keyframes), 7, 7)))
    new_covariances = np.array([covariances[frame_id] for frame_id in frames])
    extended = map.replace_layers(
        **sparse_map.layers,
        features=append_views(map.features, features, indices),
        keyframe_covariances=KeyframeCovariances(
            append_covariances(sparse_map.keyframes.poses, old_layer.covariances, new_covariances)
        ),
    )
    extended = extended.replace_layers(aliases=append_aliases(extended, indices))
    return widen_uncertainty_model(extended, [*frames.values()], capture_index, seed)


def append_covariances(poses: Array, covariances: Array, new_covariances: Array) -> Array:
    """`poses` are the old and the new ones. Each new one also has the error of the nearest old one, its reference."""
    positions, new_positions = np.split(poses[:, :3, 3], [len(covariances)])
    nearest = KDTree(positions).query(new_positions)[1]
    inherited_covariances = transport_covariances(covariances[nearest], new_positions - positions[nearest])
    return np.concatenate([covariances, new_covariances + inherited_covariances])


def append_aliases(map: Map, indices: Array) -> AliasTransforms:
    """Add the aliases of the keyframes at `indices`, and their inverses to the earlier keyframes that they lead to."""
    aliases, poses = (
        detect_perceptual_aliasing(map.keyframes, map.landmarks, map.features, indices),
        map.keyframes.poses,
    )
    merged, depth = concatenate_rows(map.aliases, aliases), map.depth
    for index, transform in zip(aliases.keyframe_indices, aliases.transforms):
        nearest = np.argsort(compute_view_distances(transform @ poses[index], poses, depth))
        nearest = nearest[:REVERSE_ALIAS_KEYFRAME_COUNT][nearest[:REVERSE_ALIAS_KEYFRAME_COUNT] < indices[0]]
        merged = concatenate_rows(
            merged, AliasTransforms(nearest, np.tile(invert_pose(transform), (len(nearest), 1, 1)))
        )
    return merged


def widen_uncertainty_model(map: Map, frames: list[Frame], capture_index: int, seed: int) -> Map:
    """Calibrate on the new `frames`, and keep the more cautious value of each parameter. Record the previous model."""
    count = np.clip(VALIDATION_FRAME_RATIO * len(frames), MIN_CALIBRATION_FRAME_COUNT, MAX_VALIDATION_FRAME_COUNT)
    frames, previous = subsample_uniformly(frames, int(count)), map.uncertainty_model
    mirror_threshold = max(previous.mirror_inlier_ratio, compute_mirror_threshold(Cascade(map), frames))
    map = replace(map, uncertainty_model=replace(previous, mirror_inlier_ratio=mirror_threshold))
    fitted = fit_model(map, measure_frames(map, frames, seed))
    model = replace(
        map.uncertainty_model,
        weights=tuple(np.maximum(previous.weights, fitted.weights).tolist()),
        inlier_ratio_exponent=max(previous.inlier_ratio_exponent, fitted.inlier_ratio_exponent),
        intrinsics_variance_factor=max(previous.intrinsics_variance_factor, fitted.intrinsics_variance_factor),
    )
    return record_capture(replace(map, uncertainty_model=model), capture_index, previous_model=asdict(previous))


def record_capture(map: Map, capture_index: int, **metadata: object) -> Map:
    records, key = map.info.get("added_captures", {}), str(capture_index)
    return replace(map, info=map.info | {"added_captures": records | {key: records.get(key, {}) | metadata}})
