"""Deciding whether the best candidate is accepted."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from reloc_core.geometry.uncertainty import UncertaintyModel, compute_position_rms
from reloc_core.poses import Array, compute_pose_delta, compute_pose_error
from reloc_core.refinement.landmark_aligner import RefinementResult
from reloc_core.verification.candidates import Candidate

MIN_INLIER_COUNT = 20
MIN_SUPPORT, MIN_PRECISE_SUPPORT = 0.15, 0.07
MIN_CONTRADICTED_RATIO = 0.1  # of the contradiction to the support, for it to be a rejection's reason
CLEAR_PRECISION_RANGE, CLEAR_CONTRADICTION_WEIGHT_RANGE = (0.55, 0.71), (1.0, 4.0)
COMPETING_RANK_RATIO = 0.65  # another pose above this fraction of the best rank is a competitor
MAX_FALLBACK_RANK = 0.15  # below this, the slowest generator runs too
MAX_AMBIGUITY_DEGREES = 5.0
MAX_SIGMA_DEPTH_RATIO = 0.04


class RankedPose(Protocol):
    @property
    def pose(self) -> Array: ...

    @property
    def rank(self) -> float: ...


def select_best_candidate(candidates: Iterable[Candidate]) -> Candidate | None:
    return max(candidates, key=lambda candidate: (candidate.is_plausible, candidate.rank), default=None)


def get_rejection_reason(candidate: Candidate) -> str | None:
    """The reason to reject `candidate` on its own evidence, or None."""
    evidence = candidate.evidence
    if not candidate.is_plausible or evidence.support < 0.75 * MIN_SUPPORT:
        return "not_in_map"
    is_supported = evidence.support >= MIN_SUPPORT and evidence.precise_support >= MIN_PRECISE_SUPPORT
    if not (is_supported and evidence.inlier_count >= MIN_INLIER_COUNT and candidate.result.is_converged):
        return "weak_support"
    # Where the inliers fit precisely, neither blur nor the viewpoint explains a contradiction, in any map.
    contradiction_weight = np.interp(evidence.precision, CLEAR_PRECISION_RANGE, CLEAR_CONTRADICTION_WEIGHT_RANGE)
    if min(candidate.score, evidence.support - contradiction_weight * evidence.contradiction) >= candidate.min_score:
        return None
    return "contradicted" if evidence.contradiction > MIN_CONTRADICTED_RATIO * evidence.support else "weak_support"


def is_acceptable(candidate: Candidate | None) -> bool:
    return candidate is not None and get_rejection_reason(candidate) is None


def is_poolable(candidate: Candidate) -> bool:
    """Whether `candidate` may add to the evidence of a rig: it is acceptable, or lacks only support."""
    reason, evidence = get_rejection_reason(candidate), candidate.evidence
    is_uncontradicted = evidence.contradiction <= MIN_CONTRADICTED_RATIO * evidence.support
    return reason is None or (candidate.is_precise and candidate.result.is_converged and is_uncontradicted)


def is_conclusive(candidate: Candidate) -> bool:
    """Whether the search ends: `candidate` is decisive, or scores above the wrong poses of the map's calibration."""
    is_sufficient = candidate.score >= candidate.conclusive_score and candidate.rank >= MAX_FALLBACK_RANK
    return (candidate.is_decisive or (is_sufficient and not candidate.has_doubtful_camera)) and is_acceptable(candidate)


def is_same_pose(result: RefinementResult, pose: Array) -> bool:
    translation_error, rotation_error_degrees = compute_pose_error(result.solution.pose, pose)
    return translation_error < 0.03 * result.solution.depth and rotation_error_degrees < 2


def list_competitors[T: RankedPose](best: Candidate, others: Iterable[T]) -> list[T]:
    min_rank = COMPETING_RANK_RATIO * best.rank
    return [other for other in others if other.rank > min_rank and not is_same_pose(best.result, other.pose)]


def compute_ambiguity_covariance(best: RankedPose, competitors: Iterable[RankedPose]) -> Array:
    """The second moment of the competitors' offsets from `best`, each weighted by its squared relative rank."""
    offsets = [compute_pose_delta(other.pose, best.pose) * other.rank / best.rank for other in competitors]
    return sum((np.outer(offset, offset) for offset in offsets), np.zeros((6, 6)))


def is_ambiguous(ambiguity_covariance: Array, max_sigma: float) -> bool:
    """A near competitor is a local minimum at the same location, and only widens the covariance."""
    rotation_degrees = np.degrees(np.sqrt(np.trace(ambiguity_covariance[3:, 3:])))
    return compute_position_rms(ambiguity_covariance) > max_sigma or rotation_degrees > MAX_AMBIGUITY_DEGREES


def compute_max_sigma(uncertainty_model: UncertaintyModel, candidate: Candidate | None, metric: bool = True) -> float:
    """The limit on the position's RMS error.

    It follows the scene's depth if the focal length is a guess, and for a precise fit in a map with no scale.
    """
    if candidate and (candidate.camera.focal_sigma or (not metric and candidate.is_precise and candidate.is_verified)):
        return max(uncertainty_model.max_sigma, MAX_SIGMA_DEPTH_RATIO * candidate.result.solution.depth)
    return uncertainty_model.max_sigma


def get_uncertainty_reason(covariance: Array, intrinsics_covariance: Array, max_sigma: float) -> str | None:
    """Which part of the covariance, if any, takes the position's RMS error over `max_sigma`."""
    if not compute_position_rms(covariance) <= max_sigma:
        return "uncertain"
    return None if compute_position_rms(covariance + intrinsics_covariance) <= max_sigma else "wrong_focal_length"


def needs_fallback(candidate: Candidate) -> bool:
    return candidate.rank < MAX_FALLBACK_RANK or get_rejection_reason(candidate) is not None
