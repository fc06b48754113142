"""Locating an image in a site: which submaps to search, and the verification across them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from reloc_core.cascade import MethodResult
from reloc_core.hypotheses.generators import ALL_GENERATORS, FASTEST_GENERATORS, Generators, Query
from reloc_core.hypotheses.matching import FAST_MATCHING
from reloc_core.map.container import Map
from reloc_core.poses import Array, Similarity, invert_pose
from reloc_core.refinement.landmark_selection import NEAREST_KEYFRAME_COUNT
from reloc_core.submaps.cache import SubmapCache
from reloc_core.submaps.classifier import compute_submap_probabilities
from reloc_core.submaps.estimator import Estimator
from reloc_core.submaps.inverted_file import SubmapRetriever
from reloc_core.submaps.verifier import SubmapResult, select_best_result, verify_across_submaps
from reloc_core.verification.prior import Prior
from reloc_core.verification.verifier import COMPETING_RANK_RATIO

FAST_GENERATORS = FASTEST_GENERATORS | Generators.FAST_MATCHING
VOLUME_NEIGHBOR_COUNT = 15  # which vote for the submap of a position
MIN_PROBABILITY = 0.3  # of the classifier's submap. Below it, retrieval costs less than loading the wrong one
# A submap's weight is its retrieval score to this power, times its probability plus the floor. So a distinct score
# overrules the classifier, which decides among the scores that chance gives.
SCORE_EXPONENT, PROBABILITY_FLOOR = 4, 0.02
MIN_RUNNER_UP_RATIO = 0.05  # of the best weight, for the second submap to be searched too
MAX_PRIOR_SUBMAP_COUNT = 4  # that are searched for a repetition inside a prior
MIN_REPETITION_SCORE_RATIO = 0.3  # of a submap's retrieval score to the best, for it to be searched for a repetition


class SiteResult(NamedTuple):
    estimator: Estimator
    method_result: MethodResult  # in the frame of the estimator's submap
    keyframe_offset: int  # of that submap in the site


class SiteSearch:
    def __init__(self, site: Map, method: str, memory_limit_bytes: float) -> None:
        self.cache = SubmapCache(site, method, memory_limit_bytes)
        self._table, self._classifier, self._aliases = site.submap_table, site.submap_classifier, site.submap_aliases
        self._retriever = SubmapRetriever(site.inverted_file)
        self._volume_tree = KDTree(self._table.volume_points)
        self._local_from_map = site.map_from_local.compute_inverse()
        self.cache.get_estimator(0)  # Fail now if the submaps lack a layer that `method` needs.

    def __call__(self, query: Query, method: str) -> SiteResult:
        """The cascade selects the submap for every method: a network knows nothing of the other submaps."""
        results = self._search_submaps(query) or [self._run_cascade(0, query, Generators(0))]
        results += self._refine_aliases(query, results)
        if query.prior and (repetitions := self._search_repetitions(query, query.prior, results)):
            results += repetitions
            results += self._refine_aliases(query, results)
        best = verify_across_submaps(results, query)
        result = best.method_result
        if method != "cascade":
            submap_query = transform_query(replace(query, near=None), best.site_from_submap)
            coarse_result = best.estimator.get_method(method)(submap_query)
            result = coarse_result._replace(reason=result.reason or coarse_result.reason)
        return SiteResult(best.estimator, result, int(self._table.keyframe_offsets[best.submap_index]))

    def _search_submaps(self, query: Query) -> list[SubmapResult]:
        """Try the last pose's submap, the prior's, the classifier's, and the retrieved ones, until a pose is final."""
        results: dict[int, SubmapResult] = {}
        allowed, used_generators = query.state.generators, dict[int, Generators]()

        def search_submap(index: int, generators: Generators, query: Query = query) -> None:
            has_new_generators = generators & allowed & ~used_generators.get(index, Generators(0))
            if has_new_generators and not (index in results and results[index].is_conclusive):
                results[index] = self._run_cascade(index, query, generators & allowed)
                used_generators[index] = generators

        if query.near is not None:
            search_submap(self._find_submap(query.near), ALL_GENERATORS)
        if allowed in Generators.TRACKING or any(result.is_final for result in results.values()):
            return list(results.values())
        probabilities = compute_submap_probabilities(self._classifier, query.image_pyramid[0])
        may_retrieve = allowed not in FASTEST_GENERATORS
        if query.prior:
            prior_index = self._select_submap_in_prior(query, query.prior, probabilities)
            search_submap(prior_index, FAST_GENERATORS)
            if any(result.is_final for result in results.values()):
                return list(results.values())
        if not may_retrieve:
            search_submap(int(probabilities.argmax()), FASTEST_GENERATORS)
        elif probabilities.max() >= MIN_PROBABILITY:
            quick_query = replace(query, state=replace(query.state, may_be_mirrored=False))
            search_submap(int(probabilities.argmax()), FASTEST_GENERATORS, quick_query)
        # A weak pose may be a look-alike's, so it is never accepted without retrieval.
        has_pose = any(not result.method_result.reason for result in results.values())
        if (may_retrieve or has_pose) and not any(result.is_final for result in results.values()):
            indices = self._retrieve_submaps(query, probabilities)
            for index, generators in zip(indices, (ALL_GENERATORS, FAST_GENERATORS)):
                search_submap(index, generators)
        if query.prior and not any(result.is_conclusive for result in results.values()):
            search_submap(prior_index, ALL_GENERATORS)
        return list(results.values())

    def _search_repetitions(self, query: Query, prior: Prior, results: list[SubmapResult]) -> list[SubmapResult]:
        """If a pose outside `prior` fits: the results of the similar submaps inside it, and of the most similar one.

        The aliases are only a sample of a place's repetitions: enough to refuse a view, but not to select a pose.
        """
        best = select_best_result(results, prior)
        if not ((candidate := best.method_result.candidate) and query.needs_aliases(candidate)):
            return []
        competing = [result for result in results if result.rank > COMPETING_RANK_RATIO * best.rank]
        if all(result.is_inside(prior) for result in competing):
            return []
        scores, known_indices = self._score_submaps(query), {result.submap_index for result in competing}
        min_score = MIN_REPETITION_SCORE_RATIO * scores[best.submap_index]
        indices = [
            index for index in {*self._find_submaps_in_prior(prior)} - known_indices if scores[index] > min_score
        ]
        indices = sorted(indices, key=lambda index: -scores[index])[:MAX_PRIOR_SUBMAP_COUNT]
        return [
            self._run_cascade(index, replace(query, near=None), ALL_GENERATORS & ~Generators.ORIENTATION_SEARCH)
            for index in sorted({*indices, int(scores.argmax())} - known_indices)
        ]

    def _select_submap_in_prior(self, query: Query, prior: Prior, probabilities: Array) -> int:
        indices = self._find_submaps_in_prior(prior)
        may_retrieve = len(indices) > 1 and query.state.generators not in FASTEST_GENERATORS
        weights = self._compute_weights(query, probabilities) if may_retrieve else probabilities
        return max(indices, key=lambda index: weights[index])

    def _find_submaps_in_prior(self, prior: Prior) -> list[int]:
        """Those with free space inside `prior`, and those of the samples nearest to it."""
        distances = self._volume_tree.query(prior.position, [min(VOLUME_NEIGHBOR_COUNT, self._volume_tree.n)])[0]
        rows = self._volume_tree.query_ball_point(prior.position, prior.radius + 1.01 * distances[0])
        return np.unique(self._table.volume_submap_indices[rows]).tolist()

    def _find_submap(self, pose: Array) -> int:
        neighbor_count = min(VOLUME_NEIGHBOR_COUNT, self._volume_tree.n)
        rows = np.atleast_1d(self._volume_tree.query(pose[:3, 3].clip(-1e100, 1e100), neighbor_count)[1])
        return int(np.bincount(self._table.volume_submap_indices[rows].astype(int)).argmax())

    def _score_submaps(self, query: Query) -> Array:
        features = FAST_MATCHING.extract_query_features(query.gray_pyramid)
        return self._retriever.score_submaps(features.compute_root_sift())

    def _compute_weights(self, query: Query, probabilities: Array) -> Array:
        return (self._score_submaps(query) + 1e-6) ** SCORE_EXPONENT * (probabilities + PROBABILITY_FLOOR)

    def _retrieve_submaps(self, query: Query, probabilities: Array) -> list[int]:
        weights = self._compute_weights(query, probabilities)
        best, *others = np.argsort(-weights, kind="stable").tolist()
        return [best, *(index for index in others[:1] if weights[index] > MIN_RUNNER_UP_RATIO * weights[best])]

    def _refine_aliases(self, query: Query, results: list[SubmapResult]) -> list[SubmapResult]:
        """The best pose under the alias transforms of the keyframes that hold most of its landmarks."""
        best, aliases = select_best_result(results, query.prior), self._aliases
        source, _, reason, candidate, _ = best.method_result
        is_refused = reason and not query.is_pooled
        if is_refused or not (candidate and len(aliases.transforms) and query.needs_aliases(candidate)):
            return []
        keyframe_indices, counts = np.unique(candidate.evidence.keyframe_indices, return_counts=True)
        keyframe_indices = keyframe_indices[np.argsort(-counts)] + self._table.keyframe_offsets[best.submap_index]
        # The build misses the aliases of some keyframes, so the first that has any is always included.
        first_index = int(np.isin(keyframe_indices, aliases.keyframe_indices).argmax())
        mask = np.isin(aliases.keyframe_indices, keyframe_indices[: max(NEAREST_KEYFRAME_COUNT, first_index + 1)])
        alias_results: list[SubmapResult] = []
        for index, transform in zip(aliases.submap_indices[mask].tolist(), aliases.transforms[mask]):
            pose = transform @ best.site_from_submap @ candidate.pose
            if not any(other.is_at_pose(pose) for other in (*results, *alias_results)):
                result = self._run_cascade(index, replace(query, near=pose), Generators.TRACKING)
                alias_results.append(replace(result, method_result=result.method_result._replace(source=source)))
        return alias_results

    def _run_cascade(self, index: int, query: Query, generators: Generators) -> SubmapResult:
        estimator = self.cache.get_estimator(index)
        site_from_submap = (self._local_from_map @ estimator.map.map_from_local).transform_pose(np.eye(4))
        query = transform_query(replace(query, state=replace(query.state, generators=generators)), site_from_submap)
        return SubmapResult(index, estimator, site_from_submap, estimator.cascade(query))


def transform_query(query: Query, site_from_submap: Array) -> Query:
    """`query` in the submap's frame."""
    submap_from_site = invert_pose(site_from_submap)
    similarity = Similarity(rotation=submap_from_site[:3, :3], translation=submap_from_site[:3, 3])
    near = None if query.near is None else submap_from_site @ query.near
    return replace(query, near=near, prior=query.prior and query.prior.transform_frame(similarity))
