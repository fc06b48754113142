"""Removing keyframes from a map, with everything that depends on them."""

from dataclasses import replace

import numpy as np

from reloc_core.map.container import Map
from reloc_core.map.keyframe_covariances import KeyframeCovariances
from reloc_core.map.layers import AliasTransforms, FeatureDatabase, Keyframes, Landmarks, Observations
from reloc_core.poses import Array
from reloc_mapping.multiview.point_refinement import Rays, refine_points

OBSERVATION_SIGMA_PIXELS = 0.7


def remove_keyframes(map: Map, removed_mask: Array) -> Map:
    """Remove the keyframes in `removed_mask`, and any that is then left with no landmark.

    A landmark that they observed is triangulated again without them, or removed if no other keyframe observes it.
    """
    keyframes, landmarks, observations = map.keyframes, map.landmarks, map.observations
    affected_indices = observations.landmark_indices[removed_mask[observations.keyframe_indices]]
    observations = observations[~removed_mask[observations.keyframe_indices]]
    landmark_mask = ~removed_mask[landmarks.keyframe_indices]
    landmark_mask[np.setdiff1d(affected_indices, observations.landmark_indices)] = False
    affected_indices = np.unique(affected_indices[landmark_mask[affected_indices]])
    landmarks = replace(landmarks, points=triangulate_again(keyframes, landmarks, observations, affected_indices))

    landmarks = landmarks[landmark_mask]
    keyframe_mask = np.bincount(landmarks.keyframe_indices, minlength=len(keyframes)) > 0
    observations = observations[
        landmark_mask[observations.landmark_indices] & keyframe_mask[observations.keyframe_indices]
    ]
    new_indices = renumber_rows(keyframe_mask)
    map = map.replace_layers(
        keyframes=select_keyframes(keyframes, keyframe_mask),
        landmarks=replace(landmarks, keyframe_indices=new_indices[landmarks.keyframe_indices]),
        observations=Observations(
            renumber_rows(landmark_mask)[observations.landmark_indices],
            new_indices[observations.keyframe_indices],
            observations.pixels,
        ),
    )
    if "features" in map.layers:
        map = map.replace_layers(features=select_features(map.features, keyframe_mask))
    if "keyframe_covariances" in map.layers:
        covariances = map.keyframe_covariances.covariances[keyframe_mask]
        map = map.replace_layers(keyframe_covariances=KeyframeCovariances(covariances))
    if "aliases" in map.layers:
        alias_mask = keyframe_mask[map.aliases.keyframe_indices]
        aliases = new_indices[map.aliases.keyframe_indices[alias_mask]].astype(int), map.aliases.transforms[alias_mask]
        map = map.replace_layers(aliases=AliasTransforms(*aliases))
    return map


def collect_rays(keyframes: Keyframes, landmarks: Landmarks, observations: Observations) -> tuple[Rays, Array]:
    """The rays to `landmarks` from their own keyframes and from `observations`, and each ray's keyframe index."""
    observations = Observations(
        np.concatenate([np.arange(len(landmarks)), observations.landmark_indices]),
        np.concatenate([landmarks.keyframe_indices, observations.keyframe_indices]),
        np.concatenate([landmarks.pixels, observations.pixels]),
    )
    covariance = OBSERVATION_SIGMA_PIXELS**2 * np.eye(2)[None]
    return Rays.from_observations(observations, keyframes, covariance), observations.keyframe_indices


def triangulate_again(keyframes: Keyframes, landmarks: Landmarks, observations: Observations, indices: Array) -> Array:
    """Return all points, with those at the sorted `indices` fitted to `observations` and to their own keyframes."""
    selected, observations = landmarks[indices], observations[np.isin(observations.landmark_indices, indices)]
    observations = replace(observations, landmark_indices=np.searchsorted(indices, observations.landmark_indices))
    rays = collect_rays(keyframes, selected, observations)[0]
    distances = np.linalg.norm(selected.points - keyframes.poses[selected.keyframe_indices, :3, 3], axis=1)
    points = landmarks.points.copy()
    points[indices] = refine_points(selected.points.astype(float), rays, selected.points, distances)[0]
    return points


def renumber_rows(mask: Array) -> Array:
    """For each row in `mask`, its index after the other rows are removed."""
    return np.cumsum(mask, dtype=np.int32) - 1


def select_segments(offsets: Array, mask: Array) -> tuple[Array, Array]:
    """Return the offsets of the segments in `mask` after the others are removed, and the mask of their items."""
    lengths = np.diff(offsets)
    return np.cumsum([0, *lengths[mask]]), np.repeat(mask, lengths)


def select_keyframes(keyframes: Keyframes, mask: Array) -> Keyframes:
    jpeg_offsets, byte_mask = select_segments(keyframes.jpeg_offsets, mask)
    columns = keyframes.ids, keyframes.capture_indices, keyframes.submap_indices, keyframes.poses, keyframes.cameras
    ids, capture_indices, submap_indices, poses, cameras = (column[mask] for column in columns)
    return Keyframes(ids, capture_indices, submap_indices, poses, cameras, keyframes.jpegs[byte_mask], jpeg_offsets)


def select_features(features: FeatureDatabase, keyframe_mask: Array) -> FeatureDatabase:
    """A rendered view has the keyframe index -1, and is kept."""
    view_mask = np.r_[keyframe_mask, True][features.keyframe_indices]
    offsets, feature_mask = select_segments(features.offsets, view_mask)
    return replace(
        features,
        keyframe_indices=np.r_[renumber_rows(keyframe_mask), -1][features.keyframe_indices[view_mask]].astype(int),
        offsets=offsets,
        points=features.points[feature_mask],
        descriptors=features.descriptors[feature_mask],
        global_descriptors=features.global_descriptors[view_mask],
    )
