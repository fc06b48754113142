"""Converting a result's evidence to observations: the landmarks that matched, and those that should have."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from reloc_core import Map, Result
from reloc_core.poses import Array, compute_pose_error, invert_pose, normalize_vectors, transform_points
from reloc_core.result import get_image_from_optical
from reloc_core.verification.evidence import LandmarkState
from reloc_core.verification.verifier import MIN_INLIER_COUNT
from reloc_mapping.evaluation.query_locator import LocatedQuery

# A changed scene causes these refusals. So does a look-alike, which is why the pose must also continue the path.
CHANGE_REASONS = ("contradicted", "weak_support", "uncertain")
MAX_STEP_DEPTH_RATIO, MAX_STEP_DEGREES = 0.1, 15.0
# Between the query's and the keyframe's view of a landmark. Beyond these, the viewpoint explains a mismatch.
MAX_VIEW_DEGREES, MAX_SCALE_RATIO = 30.0, 2.0
MAX_REPROJECTION_RATIO = 0.01  # of the image's width, for a landmark to be identified with a pixel of the evidence
CACHED_PART_COUNT = 4


class ViewObservations(NamedTuple):
    position: Array  # of the camera. This and `points` are in the map's frame
    points: Array
    image_points: Array  # as fractions of the image's width and height
    inlier_mask: Array


class LandmarkObserver:
    """Takes the results of one recording, in order."""

    def __init__(self, map: Map) -> None:
        self._map, self._max_step = map, MAX_STEP_DEPTH_RATIO * map.depth * map.map_from_local.scale
        self._load_part = lru_cache(CACHED_PART_COUNT)(lambda index: map.parts[index])
        self._last_pose: Array | None = None

    def observe_landmarks(self, located: LocatedQuery) -> ViewObservations | None:
        """None if the result has no reliable pose."""
        query, result = located.query, located.result
        if not (evidence := result.evidence) or (pose := self._get_reliable_pose(result)) is None:
            return None
        assert query.camera
        camera = result.intrinsics.camera if result.intrinsics else query.camera.adapt_to_image_size(*query.size)
        self._last_pose, position = pose, pose[:3, 3]
        image_from_map = get_image_from_optical(camera) @ invert_pose(pose @ query.camera_from_image)
        inlier_mask = evidence.states == LandmarkState.INLIER
        points, usable_mask = np.zeros((len(inlier_mask), 3)), evidence.states != LandmarkState.SATURATED
        for keyframe_index in np.unique(evidence.keyframe_indices).tolist():
            rows = evidence.keyframe_indices == keyframe_index
            keyframe_points, keyframe_position, focal_length = self._get_keyframe(keyframe_index)
            # The evidence has each landmark's projection and keyframe, but not its index.
            pixels = camera.project_points(transform_points(image_from_map, keyframe_points))
            distances = np.nan_to_num(cdist(evidence.pixels[rows], pixels), nan=np.inf)
            points[rows] = keyframe_points[distances.argmin(axis=1)]
            rays = (points[rows] - position) / camera.focal_length, (points[rows] - keyframe_position) / focal_length
            usable_mask[rows] &= distances.min(axis=1) < MAX_REPROJECTION_RATIO * camera.width
            usable_mask[rows] &= inlier_mask[rows] | is_similar_view(*rays)
        image_points = evidence.pixels[usable_mask] / camera.size
        return ViewObservations(position, points[usable_mask], image_points, inlier_mask[usable_mask])

    def _get_reliable_pose(self, result: Result) -> Array | None:
        if result.ok or result.best_guess is None or self._last_pose is None:
            return result.map_from_camera
        assert result.evidence
        step, step_degrees = compute_pose_error(result.best_guess, self._last_pose)
        is_supported = result.reason in CHANGE_REASONS and result.evidence.inlier_count >= MIN_INLIER_COUNT
        return result.best_guess if is_supported and step < self._max_step and step_degrees < MAX_STEP_DEGREES else None

    def _get_keyframe(self, site_index: int) -> tuple[Array, Array, float]:
        """Its landmarks and its position in the map's frame, and its focal length."""
        part_index, index = self._map.submap_table.find_keyframe(site_index) if self._map.submaps else (0, site_index)
        part = self._load_part(part_index)
        start, end = np.searchsorted(part.landmarks.keyframe_indices, [index, index + 1])
        points = part.map_from_local.transform_points(part.landmarks.points[start:end])
        position = part.map_from_local.transform_points(part.keyframes.poses[index, :3, 3])
        return points, position, part.keyframes.get_camera(index).focal_length


def is_similar_view(rays: Array, other_rays: Array) -> Array:
    """The length of a ray is the size of a pixel at its landmark."""
    cosines = np.einsum("ni,ni->n", normalize_vectors(rays), normalize_vectors(other_rays))
    log_scales = np.log(np.linalg.norm(rays, axis=1) / np.linalg.norm(other_rays, axis=1))
    return (cosines > np.cos(np.radians(MAX_VIEW_DEGREES))) & (np.abs(log_scales) < np.log(MAX_SCALE_RATIO))
