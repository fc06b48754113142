"""Comparing the results of several submaps for one image, as the cascade compares its candidates."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from reloc_core.cascade import MethodResult
from reloc_core.hypotheses.generators import Query
from reloc_core.poses import Array, invert_pose
from reloc_core.submaps.estimator import Estimator
from reloc_core.verification.prior import Prior, is_excluded_by_prior, select_by_prior
from reloc_core.verification.verifier import (
    COMPETING_RANK_RATIO,
    compute_ambiguity_covariance,
    compute_max_sigma,
    is_ambiguous,
    is_conclusive,
    is_same_pose,
    list_competitors,
)


@dataclass(frozen=True)
class SubmapResult:
    submap_index: int
    estimator: Estimator
    site_from_submap: Array  # between their local frames
    method_result: MethodResult  # the cascade's

    @property
    def pose(self) -> Array:
        """Of the candidate, in the site's frame."""
        assert self.method_result.candidate
        return self.site_from_submap @ self.method_result.candidate.pose

    @property
    def rank(self) -> float:
        return self.method_result.candidate.rank if self.method_result.candidate else -float("inf")

    @property
    def is_conclusive(self) -> bool:
        """Whether slower generators in this submap would not run."""
        reason, candidate = self.method_result.reason, self.method_result.candidate
        return candidate is not None and reason in (None, "ambiguous") and is_conclusive(candidate)

    @property
    def is_final(self) -> bool:
        """Whether no other submap needs a search. That takes more: this one was not calibrated on its look-alikes."""
        source, candidate = self.method_result.source, self.method_result.candidate
        return candidate is not None and self.is_conclusive and (candidate.is_decisive or source == "tracked")

    def is_at_pose(self, site_pose: Array) -> bool:
        candidate = self.method_result.candidate
        return candidate is not None and is_same_pose(candidate.result, invert_pose(self.site_from_submap) @ site_pose)

    def list_poses(self) -> list[Array]:
        """Of the candidate and of its competitors, in the site's frame."""
        return [self.pose, *(self.site_from_submap @ pose for pose in self.method_result.competitor_poses)]

    def is_inside(self, site_prior: Prior) -> bool:
        return self.method_result.candidate is not None and site_prior.contains_pose(self.pose)

    def reject_pose(self, reason: str) -> SubmapResult:
        return replace(self, method_result=self.method_result._replace(reason=reason))


class Competitor(NamedTuple):
    """Another submap's candidate, in the frame of the best one."""

    pose: Array
    rank: float


def select_best_result(results: list[SubmapResult], prior: Prior | None) -> SubmapResult:
    def get_sort_key(result: SubmapResult) -> tuple[bool, float]:
        candidate = result.method_result.candidate
        return candidate is not None and candidate.is_plausible, result.rank

    results_inside = [result for result in results if prior and result.is_inside(prior)]
    return select_by_prior(max(results, key=get_sort_key), max(results_inside, key=get_sort_key, default=None))


def verify_across_submaps(results: list[SubmapResult], query: Query) -> SubmapResult:
    """The best result. Another submap's pose makes it ambiguous, unless that is the same pose, as in an overlap."""
    best = select_best_result(results, query.prior)
    source, estimate, reason, candidate, poses = best.method_result
    if not best.is_final and any(result.method_result.reason == "mirrored" for result in results):
        return best.reject_pose("mirrored")
    if (reason and not query.is_pooled) or not estimate or not candidate:
        return best
    others = [
        other
        for other in results
        if other is not best
        and other.rank > COMPETING_RANK_RATIO * best.rank
        and not all(is_excluded_by_prior(query.prior, pose, best.pose, estimate.depth) for pose in other.list_poses())
    ]
    best_from_site = invert_pose(best.site_from_submap)
    poses += tuple(best_from_site @ pose for other in others for pose in other.list_poses())
    if not reason:
        competitors = [Competitor(best_from_site @ other.pose, other.rank) for other in others]
        covariance = compute_ambiguity_covariance(candidate, list_competitors(candidate, competitors))
        estimate = replace(estimate, ambiguity_covariance=estimate.ambiguity_covariance + covariance)
        max_sigma = compute_max_sigma(best.estimator.cascade.uncertainty_model, candidate)
        is_other_ambiguous = any(other.method_result.reason == "ambiguous" for other in others)
        reason = "ambiguous" if is_other_ambiguous or is_ambiguous(estimate.ambiguity_covariance, max_sigma) else None
    return replace(best, method_result=MethodResult(source, estimate, reason, candidate, poses))
