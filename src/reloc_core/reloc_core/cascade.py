"""The default method: refine coarse poses from increasingly slow generators, and verify the best one."""

from dataclasses import replace
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from reloc_core.geometry.uncertainty import PoseEstimate
from reloc_core.hypotheses.direct_regressor import DirectRegressor
from reloc_core.hypotheses.generators import (
    Generators,
    HypothesisGenerator,
    Query,
    generate_by_matching,
    generate_by_orientation_search,
    generate_by_regression,
    generate_by_tracking,
    generate_repetitions,
)
from reloc_core.hypotheses.matching import FAST_MATCHING, FULL_MATCHING
from reloc_core.hypotheses.orientation_search import OrientationSearch
from reloc_core.hypotheses.regressor import Regressor
from reloc_core.hypotheses.search import PoseSearch
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.map.container import Map
from reloc_core.poses import Array
from reloc_core.refinement.pose_refiner import PoseRefiner
from reloc_core.verification.candidates import Candidate, CandidateScorer
from reloc_core.verification.prior import Prior, is_excluded_by_prior
from reloc_core.verification.verifier import (
    compute_ambiguity_covariance,
    compute_max_sigma,
    get_rejection_reason,
    is_acceptable,
    is_ambiguous,
    is_conclusive,
    list_competitors,
    needs_fallback,
)

FALLBACK = Generators.ORIENTATION_SEARCH  # runs only if no candidate is good
MIN_MIRROR_RATIO = 0.7  # of the flipped image's precise support to the image's, for both to be measured densely
TARGET_SIGMA_METERS = 0.0025  # the position RMS error below which refinement skips its finest level


class MethodResult(NamedTuple):
    """A method's estimate in the map's local frame. It is rejected if `reason` is set."""

    source: str | None
    estimate: PoseEstimate | None
    reason: str | None
    candidate: Candidate | None = None  # the cascade's best
    competitor_poses: tuple[Array, ...] = ()  # that fit nearly as well as `candidate`


class Cascade:
    def __init__(self, map: Map, regressor: Regressor | DirectRegressor | None = None) -> None:
        self.uncertainty_model, self._aliases, self._features = map.uncertainty_model, map.aliases, map.features
        target_sigma = TARGET_SIGMA_METERS * map.metric / map.map_from_local.scale
        self._refiner = refiner = PoseRefiner(map.keyframes, map.landmarks, target_sigma)
        self._scorer = CandidateScorer(refiner, map.uncertainty_model)
        matching = partial(generate_by_matching, map.features, refiner.selector)
        self._orientation_search = OrientationSearch(
            map.keyframes, map.landmarks, map.features, refiner.selector, refiner.template_sampler
        )
        self._generators: dict[Generators, HypothesisGenerator] = {
            Generators.TRACKING: generate_by_tracking,
            **({Generators.REGRESSION: partial(generate_by_regression, regressor)} if regressor else {}),
            Generators.FAST_MATCHING: partial(matching, FAST_MATCHING),
            Generators.FULL_MATCHING: partial(matching, FULL_MATCHING),
            Generators.ORIENTATION_SEARCH: partial(generate_by_orientation_search, self._orientation_search),
        }
        self._available = reduce(or_, self._generators)
        self._fastest = Generators.REGRESSION if regressor else Generators.FAST_MATCHING  # that needs no prior

    def __call__(self, query: Query) -> MethodResult:
        search, flipped_search = self._start_search(query), self._start_flipped_search(query)
        best, flipped_fits = self._find_best_candidate(search, flipped_search, query)
        reason = get_rejection_reason(best) if best else "not_in_map"
        if best and not reason:
            if best.camera.correction:
                flipped_search = self._start_flipped_search(query, checks_camera=True)
            flipped_fits = query.checks_camera and self._is_mirrored(best, search, flipped_search)
        if flipped_fits:
            reason = "mirrored"
        if best is None:
            return MethodResult(None, None, reason)
        if not query.checks_camera:  # The check of the camera includes this.
            best = replace(best, result=self._refiner.refine_at_finer_level(best.result))
        competitors = [
            other
            for other in list_competitors(best, search.candidates)
            if not is_excluded_by_prior(query.prior, other.pose, best.pose, best.result.solution.depth)
        ]
        ambiguity_covariance = compute_ambiguity_covariance(best, [] if reason else competitors)
        if is_ambiguous(ambiguity_covariance, compute_max_sigma(self.uncertainty_model, best)):
            reason = "ambiguous"
        estimate = replace(best.to_estimate(), ambiguity_covariance=ambiguity_covariance)
        return MethodResult(best.source, estimate, reason, best, tuple(other.pose for other in competitors))

    def estimate_inlier_ratio(self, image_pyramid: Pyramid) -> float:
        """The highest support of any candidate, with no verification and no fallback."""
        search = self._start_search(Query(image_pyramid, checks_camera=False))
        search.run_until_conclusive(self._available & ~FALLBACK)
        return max((candidate.evidence.support for candidate in search.candidates), default=0.0)

    def list_candidates(self, query: Query) -> list[Candidate]:
        """The candidates of every generator, with no early exit and no verification."""
        search = self._start_search(query)
        for flag in self._available:
            search.run_generator(flag)
        return search.candidates

    def clear_image_caches(self) -> None:
        """Free what was decoded from the keyframes."""
        self._refiner.template_sampler.clear_cache()
        self._orientation_search.corner_matcher.clear_cache()

    def _start_search(self, query: Query) -> PoseSearch:
        return PoseSearch(self._scorer, self._generators, query)

    def _start_flipped_search(self, query: Query, checks_camera: bool = False) -> PoseSearch:
        return self._start_search(Query(query.image_pyramid.flip_horizontally(), checks_camera=checks_camera))

    def _find_best_candidate(
        self, search: PoseSearch, flipped_search: PoseSearch, query: Query
    ) -> tuple[Candidate | None, bool]:
        """Also return whether the flipped image has an acceptable pose, which is tested if the fast generators fail."""
        allowed = query.state.generators & self._available
        if Generators.REGRESSION in query.state.generators:
            allowed |= self._fastest
        best, flipped = search.run_until_conclusive(allowed & (Generators.TRACKING | self._fastest)), None
        if query.checks_camera and query.state.may_be_mirrored and not is_acceptable(best) and self._fastest in allowed:
            flipped = find_acceptable_candidate(flipped_search, self._fastest)
            if flipped and self._excludes_mirroring(flipped):
                return best, True
        best = search.run_until_conclusive(allowed & ~FALLBACK)
        if best is None or needs_fallback(best):
            best = search.run_until_conclusive(allowed)
        if best and query.needs_aliases(best):
            best = search.add_aliases(best, self._find_alias_transforms(best))
            if best and query.prior:
                best = self._search_repetitions(search, best, query.prior)
        return best, flipped is not None

    def _search_repetitions(self, search: PoseSearch, best: Candidate, prior: Prior) -> Candidate | None:
        """The aliases are only a sample of a place's repetitions: enough to refuse a view, but not to select a pose."""

        def add_repetitions(candidate: Candidate, region: Prior | None) -> Candidate:
            hypotheses = generate_repetitions(self._features, candidate, region)
            return search.add_hypotheses(Generators.FULL_MATCHING, hypotheses) or candidate

        if not prior.contains_pose(best.pose):
            if (repetition := add_repetitions(best, prior)) is best:
                return best
            best = search.add_aliases(repetition, self._find_alias_transforms(repetition)) or repetition
        if all(prior.contains_pose(other.pose) for other in list_competitors(best, search.candidates)):
            return best
        # Look for a second pose inside the prior, and for a clearly better one anywhere.
        return add_repetitions(add_repetitions(best, prior), None)

    def _excludes_mirroring(self, candidate: Candidate) -> bool:
        """Whether it has a support that no mirrored frame of the capture reached."""
        return is_conclusive(candidate) and candidate.evidence.support >= self.uncertainty_model.mirror_inlier_ratio

    def _is_mirrored(self, accepted: Candidate, search: PoseSearch, flipped_search: PoseSearch) -> bool:
        """Whether the flipped image has a better candidate, from a search at least as thorough as `search`."""
        if self._excludes_mirroring(accepted):
            return False
        selection = self._fastest
        if accepted.evidence.support < self.uncertainty_model.mirror_inlier_ratio:
            selection |= Generators.FAST_MATCHING | search.used_generators
        flipped = find_acceptable_candidate(flipped_search, selection)
        if flipped is None or flipped.evidence.precise_support < MIN_MIRROR_RATIO * accepted.evidence.precise_support:
            return False
        return self._scorer.measure_dense_support(flipped) > self._scorer.measure_dense_support(accepted)

    def _find_alias_transforms(self, candidate: Candidate) -> Array:
        """Those of the keyframes nearest to `candidate`."""
        if not len(self._aliases.transforms):
            return self._aliases.transforms
        nearest_keyframes = self._refiner.selector.find_nearest_keyframes(candidate.pose, candidate.camera)
        return self._aliases.transforms[np.isin(self._aliases.keyframe_indices, nearest_keyframes)]


def find_acceptable_candidate(search: PoseSearch, selection: Generators) -> Candidate | None:
    best = search.run_until_conclusive(selection)
    return best if is_acceptable(best) else None
