"""Detecting perceptual aliasing: visually repeated parts of a map, where a pose must outscore its aliases."""

from dataclasses import dataclass

import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.hypotheses.matching import (
    FULL_MATCHING,
    INLIER_THRESHOLD_PIXELS,
    match_view,
    retrieve_views,
    solve_poses_from_matches,
)
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.map.layers import AliasTransforms, FeatureDatabase, Keyframes, Landmarks
from reloc_core.poses import Array, invert_pose, transform_points
from reloc_core.refinement.pose_refiner import PoseRefiner
from reloc_core.verification.verifier import MIN_INLIER_COUNT, is_same_pose
from reloc_mapping.parallel import map_in_threads

MIN_MATCH_COUNT = 12
CANDIDATE_VIEW_COUNT = 10  # views to match each keyframe against
MIN_ALIAS_INLIER_RATIO = 0.25  # low, because a closer view can show only the part that repeats


@dataclass(frozen=True)
class KeyframeView:
    """A keyframe and its features, as a query."""

    keyframes: Keyframes
    index: int
    feature_rows: slice
    points: Array

    @classmethod
    def from_layers(cls, keyframes: Keyframes, features: FeatureDatabase, index: int) -> KeyframeView:
        rows = features.get_view_slice(features.keyframe_indices.tolist().index(index))
        return cls(keyframes, index, rows, features.points[rows])


def detect_perceptual_aliasing(
    keyframes: Keyframes, landmarks: Landmarks, features: FeatureDatabase, indices: Array | None = None
) -> AliasTransforms:
    """Localize the keyframes, or those at `indices`, in other parts of the map. Record each pose that fits."""
    indices = np.arange(len(keyframes)) if indices is None else indices
    refiner = PoseRefiner(keyframes, landmarks)

    def find_aliases(index: int) -> list[Array]:
        view = KeyframeView.from_layers(keyframes, features, index)
        descriptors = features.descriptors[view.feature_rows].astype(np.float32)
        return find_alias_transforms(view, descriptors, refiner, features, np.eye(4))

    aliases = list(map_in_threads(find_aliases, indices.tolist()))
    keyframe_indices = np.repeat(indices, list(map(len, aliases)))
    return AliasTransforms(keyframe_indices, np.reshape([alias for group in aliases for alias in group], (-1, 4, 4)))


def find_alias_transforms(
    view: KeyframeView, descriptors: Array, refiner: PoseRefiner, features: FeatureDatabase, target_from_source: Array
) -> list[Array]:
    """The transforms from the pose of `view` to each other pose that fits it in a target map, in that map's frame.

    `refiner` and `features` are the target's, and `descriptors` are the view's under the target's projection.
    """
    pose, camera = target_from_source @ view.keyframes.poses[view.index], view.keyframes.get_camera(view.index)
    points = transform_points(target_from_source, view.points)
    image_pyramid = Pyramid(view.keyframes.decode_image(view.index), camera)
    results = [
        refiner(image_pyramid, initial_pose, is_coarse=False)
        for initial_pose in match_distant_features(features, descriptors, points, pose, camera)
    ]
    return [
        result.solution.pose @ invert_pose(pose)
        for result in filter(None, results)
        if result.inlier_ratio >= MIN_ALIAS_INLIER_RATIO
        and result.inlier_mask.sum() >= MIN_INLIER_COUNT
        and not is_same_pose(result, pose)
    ]


def match_distant_features(
    features: FeatureDatabase, descriptors: Array, points: Array, pose: Array, camera: Camera
) -> list[Array]:
    """Return poses for the view at `pose`, from the matches of its features with points elsewhere in the map."""
    if len(descriptors) < MIN_INLIER_COUNT:
        return []
    views = retrieve_views(features, descriptors, CANDIDATE_VIEW_COUNT)
    # Disable the ratio test, which would discard exactly the repeated features.
    index_pairs = np.concatenate([match_view(features, view, descriptors, max_ratio=1.0) for view in views])
    query_indices, map_indices = index_pairs.T
    camera_points = transform_points(invert_pose(pose), points[query_indices])
    distances = np.linalg.norm(features.points[map_indices] - points[query_indices], axis=1)
    distant_mask = distances > 0.05 * camera_points[:, 2]
    rays = (camera_points / camera_points[:, 2:])[distant_mask]
    inlier_threshold = INLIER_THRESHOLD_PIXELS / (camera.focal_length * FULL_MATCHING.compute_scale(*camera.size))
    return solve_poses_from_matches(features, index_pairs[distant_mask], rays, inlier_threshold, MIN_MATCH_COUNT)
