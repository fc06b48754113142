"""Poses under changed lighting, from orientation descriptors. The slowest generator; it needs no layer of its own."""

from collections.abc import Iterator, Sequence

import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.pnp import project_to_normalized_plane
from reloc_core.hypotheses.corner_matching import CornerMatcher, KeyframeMatches
from reloc_core.hypotheses.guided_matching import GuidedMatcher, ScoredPose, fit_pose
from reloc_core.hypotheses.matching import FAST_MATCHING, compute_view_mask, project_descriptors, retrieve_views
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.map.layers import FeatureDatabase, Keyframes, Landmarks
from reloc_core.poses import Array
from reloc_core.refinement.landmark_selection import LandmarkSelector
from reloc_core.refinement.templates import TemplateSampler
from reloc_core.verification.prior import Prior

MAX_KEYFRAME_COUNT = 24  # that are matched
MAX_PRIOR_COUNT = 2
MAX_POOLED_SET_COUNT, MAX_SINGLE_SET_COUNT = 8, 3  # of the match sets from which initial poses are solved
MAX_POSE_COUNT = 3
MIN_MATCH_SCORE = 6.0  # of a match set
INLIER_THRESHOLD_PIXELS = 5.0  # of a corner match, in the rescaled image
SEARCH_STEPS = (2, 2, 1)  # of guided matching, coarse to fine
MIN_SCORE = 0.4  # of a pose after each step; about what chance gives
CONFIDENT_SCORE = 3.0  # ends the search


class OrientationSearch:
    """Match corners to keyframes for rough poses, then improve and score each by guided matching. Thread-safe."""

    def __init__(
        self,
        keyframes: Keyframes,
        landmarks: Landmarks,
        database: FeatureDatabase,
        selector: LandmarkSelector,
        template_sampler: TemplateSampler,
    ) -> None:
        self._keyframes, self._database = keyframes, database
        self._selector, self._template_sampler = selector, template_sampler
        self.corner_matcher = CornerMatcher(keyframes, landmarks)

    def __call__(
        self, gray_pyramid: Pyramid, priors: Sequence[Array] = (), position_prior: Prior | None = None
    ) -> list[ScoredPose]:
        """Poses in the map's local frame, best first. `priors` are poses that may be roughly right, best first.

        `position_prior` restricts the keyframes. If it changes none, the search is left to a call without it.
        """
        priors = priors[:MAX_PRIOR_COUNT]
        keyframe_indices = self._select_keyframes(gray_pyramid, priors, position_prior)
        if position_prior and {*keyframe_indices} <= {*self._select_keyframes(gray_pyramid, priors)}:
            return []
        pyramid = self.corner_matcher.rescale_image(gray_pyramid)
        matcher = GuidedMatcher(self._keyframes, self._selector, self._template_sampler, pyramid)
        matches = self.corner_matcher.match_keyframes(pyramid[0], keyframe_indices)
        results = list[ScoredPose]()
        for pose in generate_initial_poses(matches, priors, pyramid.camera):
            if result := converge_pose(matcher, pose):
                results.append(result)
                if result.score >= CONFIDENT_SCORE:
                    break
        return remove_duplicates(results, pyramid.camera)[:MAX_POSE_COUNT]

    def _select_keyframes(
        self, gray_pyramid: Pyramid, priors: Sequence[Array], position_prior: Prior | None = None
    ) -> list[int]:
        """The keyframes nearest to `priors`, then the retrieved ones."""
        if len(self._keyframes) <= MAX_KEYFRAME_COUNT:
            return [*range(len(self._keyframes))]
        database, camera = self._database, gray_pyramid.camera
        indices = [index for pose in priors for index in self._selector.find_nearest_keyframes(pose, camera)]
        features = FAST_MATCHING.extract_query_features(gray_pyramid)
        descriptors = project_descriptors(features.compute_root_sift(), database.projection)
        view_count, view_mask = len(database.keyframe_indices), compute_view_mask(database, camera, position_prior)
        retrieved = database.keyframe_indices[retrieve_views(database, descriptors, view_count, view_mask)]
        indices += retrieved[retrieved >= 0][:MAX_KEYFRAME_COUNT].tolist()
        return [*dict.fromkeys(indices)][:MAX_KEYFRAME_COUNT]


def generate_initial_poses(matches: list[KeyframeMatches], priors: Sequence[Array], camera: Camera) -> Iterator[Array]:
    """A pose from the union of the best match sets, which constrains it better; one from each of the best; `priors`."""
    matches = [match for match in matches[:MAX_POOLED_SET_COUNT] if match.score >= MIN_MATCH_SCORE]
    pooled_groups = [matches] if len(matches) > 1 else []
    for group in *pooled_groups, *([match] for match in matches[:MAX_SINGLE_SET_COUNT]):
        points, pixels = np.vstack([match.points for match in group]), np.vstack([match.pixels for match in group])
        if solution := fit_pose(points, pixels, camera, INLIER_THRESHOLD_PIXELS, use_usac=True):
            yield solution[0]
    yield from priors


def converge_pose(matcher: GuidedMatcher, pose: Array) -> ScoredPose | None:
    for step in SEARCH_STEPS:
        result = matcher.update_pose(pose, step)
        if result is None or result.score < MIN_SCORE:
            return None
        pose = result.pose
    return result


def remove_duplicates(results: list[ScoredPose], camera: Camera) -> list[ScoredPose]:
    """`results`, best first, without those that project a better result's inliers to the same pixels."""
    distinct_results = list[ScoredPose]()
    for result in sorted(results, key=lambda result: -result.score):
        shifts = (compute_median_shift(better, result.pose) * camera.fx for better in distinct_results)
        if all(shift > INLIER_THRESHOLD_PIXELS for shift in shifts):
            distinct_results.append(result)
    return distinct_results


def compute_median_shift(result: ScoredPose, pose: Array) -> float:
    """The median distance, on the normalized plane, between the inliers' projections from `result.pose` and `pose`."""
    first, second = (project_to_normalized_plane(each, result.inlier_points)[0] for each in (result.pose, pose))
    return float(np.median(np.linalg.norm(first - second, axis=1)))
