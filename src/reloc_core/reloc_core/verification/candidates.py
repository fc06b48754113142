"""Candidates: refined pose hypotheses, scored by their evidence."""

from dataclasses import dataclass, replace

import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.correction import LENS_PARAMETERS
from reloc_core.geometry.uncertainty import PoseEstimate, UncertaintyModel
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.poses import Array, apply_pose_delta
from reloc_core.refinement.landmark_aligner import RefinementResult
from reloc_core.refinement.landmark_selection import DEFAULT_DENSITY
from reloc_core.refinement.pose_refiner import PoseRefiner, refine_coarse_to_fine
from reloc_core.verification.evidence import Evidence, compute_evidence
from reloc_core.verification.intrinsics import IntrinsicsEstimate

DECISIVE_SCORE, PRECISE_DECISIVE_SCORE = 0.47, 0.4  # from which no denser landmarks are needed, in any map
BLURRED_DECISIVE_SCORE, MIN_BLUR_PIXELS = 0.34, 9.0  # the blur's length is in pixels of the level
MIN_PLAUSIBLE_SUPPORT, MIN_PLAUSIBLE_INLIER_COUNT = 0.08, 12  # below these, a candidate is not improved
MIN_DENSE_SUPPORT, MIN_CONCLUSIVE_SCORE = 0.04, 0.25
GOOD_PRECISION = 0.62  # below this, a candidate may be a local minimum, or have a wrong calibration
MAX_COARSER_SUPPORT, MIN_LEVEL_PIXEL_COUNT = 0.25, 30_000  # for a candidate to be measured at a coarser level too
# The weight of a contradiction and the minimum score grow with the support that mirrored frames reach in the map.
# That is high where wrong poses find support, as among identical windows.
MIRROR_MARGIN = 0.1  # which a map adds to that support
MIRROR_SUPPORT_RANGE, CONTRADICTION_WEIGHT_RANGE, MIN_SCORE_RANGE = (0.25, 0.36), (1.0, 4.0), (0.08, 0.27)


@dataclass(frozen=True)
class Candidate:
    source: str
    result: RefinementResult
    evidence: Evidence
    score: float  # the support minus the weighted contradiction
    min_score: float  # for acceptance in this map
    conclusive_score: float  # from which no other hypothesis is needed in this map
    intrinsics: IntrinsicsEstimate | None = None  # once the calibration is checked

    @property
    def pose(self) -> Array:
        return self.result.solution.pose

    @property
    def pyramid(self) -> Pyramid:
        return self.result.aligner.pyramid

    @property
    def camera(self) -> Camera:
        return self.pyramid.camera

    @property
    def rank(self) -> float:
        """By which the candidates of one image are compared."""
        return self.score * self.evidence.precision

    @property
    def is_plausible(self) -> bool:
        evidence = self.evidence
        return evidence.support >= MIN_PLAUSIBLE_SUPPORT and evidence.inlier_count >= MIN_PLAUSIBLE_INLIER_COUNT

    @property
    def is_precise(self) -> bool:
        return self.is_plausible and self.evidence.precision >= GOOD_PRECISION

    @property
    def is_decisive(self) -> bool:
        min_score = PRECISE_DECISIVE_SCORE if self.is_precise else DECISIVE_SCORE
        if self.result.aligner.blur.length > MIN_BLUR_PIXELS * 2**self.result.level:
            min_score = BLURRED_DECISIVE_SCORE  # The blur explains large residuals and a low support.
        return self.result.is_converged and self.score >= min_score

    @property
    def is_verified(self) -> bool:
        return self.intrinsics is not None and self.intrinsics.is_verified

    @property
    def has_doubtful_camera(self) -> bool:
        return self.intrinsics is not None and not self.intrinsics.is_verified

    @property
    def needs_lens_correction(self) -> bool:
        correction = self.intrinsics.camera.correction if self.intrinsics else None
        return correction is not None and bool(np.array(correction)[LENS_PARAMETERS].any())

    def to_estimate(self) -> PoseEstimate:
        estimate = self.result.to_estimate()
        if not self.intrinsics:
            return estimate
        pose = apply_pose_delta(estimate.pose, self.intrinsics.pose_delta)
        return replace(estimate, pose=pose, intrinsics_covariance=self.intrinsics.pose_covariance)


class CandidateScorer:
    def __init__(self, refiner: PoseRefiner, uncertainty_model: UncertaintyModel) -> None:
        self.refiner, self.uncertainty_model = refiner, uncertainty_model
        mirror_support = uncertainty_model.mirror_inlier_ratio or 1.0  # 0 until it is calibrated
        self._contradiction_weight = float(np.interp(mirror_support, MIRROR_SUPPORT_RANGE, CONTRADICTION_WEIGHT_RANGE))
        self._min_score = float(np.interp(mirror_support, MIRROR_SUPPORT_RANGE, MIN_SCORE_RANGE))
        self._conclusive_score = max(mirror_support, MIN_CONCLUSIVE_SCORE)

    def __call__(
        self,
        source: str,
        pyramid: Pyramid,
        pose: Array,
        is_coarse: bool = False,
        density: int = DEFAULT_DENSITY,
        min_support: float = MIN_DENSE_SUPPORT,
    ) -> Candidate | None:
        """Refine `pose` and score it, or return None if too few landmarks match.

        From `min_support` until it is decisive, a candidate is measured again with dense landmarks.
        """
        if not (result := self.refiner(pyramid, pose, is_coarse, density)):
            return None
        candidate = self._score_consensus(source, result)
        if candidate.is_decisive or candidate.evidence.support < min_support:
            return candidate
        candidate = self._score_consensus(source, self.refiner.refine_densely(candidate.result) or candidate.result)
        # Coarse levels average a moved object into the pose, so an accurate hypothesis is also refined without them.
        aligner, is_settled = candidate.result.aligner, is_coarse or candidate.is_precise or candidate.is_decisive
        if not is_settled and (fine_result := refine_coarse_to_fine(aligner, pose, [result.level], result.level)):
            candidate = self._select_higher_rank(candidate, fine_result)
        # Patches that match nothing slow the convergence, so a weak candidate is given more iterations.
        if candidate.is_plausible and candidate.score < self._conclusive_score and not candidate.is_decisive:
            candidate = self._select_higher_rank(candidate, self.refiner.refine_again(candidate.result))
        # Parallax within a patch, as in foliage, degrades a fine level more than a coarser one.
        if (
            candidate.evidence.support < MAX_COARSER_SUPPORT
            and pyramid.count_pixels(result.level + 1) >= MIN_LEVEL_PIXEL_COUNT
        ):
            coarser_result = refine_coarse_to_fine(candidate.result.aligner, candidate.pose, [], result.level + 1)
            if coarser_result:
                return max(candidate, self._score_result(source, coarser_result), key=lambda other: other.score)
        return candidate

    def measure_dense_support(self, candidate: Candidate) -> float:
        """The precise support from the same measurement for every candidate, however it was refined."""
        return compute_evidence(self.refiner.refine_densely(candidate.result) or candidate.result).precise_support

    def _score_consensus(self, source: str, result: RefinementResult) -> Candidate:
        """Score `result`, or a better fit to a subset of its matches if it is imprecise: an object may have moved."""
        candidate = self._score_result(source, result)
        may_be_compromise = candidate.is_plausible and not candidate.is_precise
        if may_be_compromise and (consensus_result := self.refiner.refine_from_consensus(result)):
            return self._select_higher_rank(candidate, consensus_result)
        return candidate

    def _select_higher_rank(self, candidate: Candidate, result: RefinementResult) -> Candidate:
        return max(candidate, self._score_result(candidate.source, result), key=lambda other: other.rank)

    def _score_result(self, source: str, result: RefinementResult) -> Candidate:
        evidence = compute_evidence(result)
        score = evidence.support - self._contradiction_weight * evidence.contradiction
        return Candidate(source, result, evidence, score, self._min_score, self._conclusive_score)
