"""The decision on the best candidate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from reloc_core.geometry.camera import UNKNOWN_FOCAL_SIGMA
from reloc_core.map.terrain_layers import HorizonGrid
from reloc_core.poses import Array
from reloc_terrain.matching.candidates import Candidate, PhotoMatcher, is_same_view
from reloc_terrain.matching.covariance import compute_fit_covariance, compute_scatter
from reloc_terrain.matching.observation import CameraPrior
from reloc_terrain.matching.skyline_evidence import compute_relief_evidence

# In nats. Among more hypotheses a wrong one fits better, so the threshold grows with the logarithm of the area.
MIN_EVIDENCE, EVIDENCE_PER_LOG_VIEWPOINT = 15.0, 0.3
UNKNOWN_FOCAL_EVIDENCE = 5.0  # A free focal length lets a wrong horizon fit better too.
# The best other views, and those of the flipped photo, show how well this skyline fits by chance. A pose must exceed
# their mean by a factor, and the best of them by a margin.
CHANCE_VIEW_COUNT, CHANCE_EVIDENCE_FACTOR, EVIDENCE_MARGIN = 4, 1.5, 4.0
FINALIST_EVIDENCE_RATIO = 0.65  # to the best, below which a candidate stays as the coarse refinement left it
MISCALIBRATED_FOCAL_SIGMA, MIN_MISCALIBRATION_SIGMAS = 0.1, 2.5
MAX_POSITION_SIGMA_METERS, MAX_ROTATION_SIGMA_DEGREES = 400.0, 1.0


@dataclass(frozen=True)
class Decision:
    reason: str | None
    candidate: Candidate | None = None
    covariance: Array | None = None  # of an accepted candidate, in its level frame


def compute_min_evidence(grid: HorizonGrid, prior: CameraPrior) -> float:
    viewpoint_count = min(math.pi * min(prior.radius / grid.spacing, 1e6) ** 2, len(grid.positions))
    focal_evidence = UNKNOWN_FOCAL_EVIDENCE * min(prior.focal_sigma / UNKNOWN_FOCAL_SIGMA, 1)
    return MIN_EVIDENCE + focal_evidence + EVIDENCE_PER_LOG_VIEWPOINT * math.log(max(viewpoint_count, 1))


def verify_candidates(
    matcher: PhotoMatcher,
    prior: CameraPrior,
    candidates: Sequence[Candidate],
    mirrored_candidates: Sequence[Candidate],
    min_evidence: float,
) -> Decision:
    """Both lists are from `rank_hypotheses`. The second is of the flipped photo, from an equal search."""
    finalist_evidence = FINALIST_EVIDENCE_RATIO * max(
        min_evidence, *map(get_best_evidence, (candidates, mirrored_candidates))
    )
    candidates = matcher.refine_finalists(candidates, prior, finalist_evidence)
    mirrored_candidates = matcher.flip_horizontally().refine_finalists(mirrored_candidates, prior, finalist_evidence)
    if is_significant(mirrored_candidates, candidates, min_evidence):
        return Decision("mirrored")
    if not is_significant(candidates, mirrored_candidates, min_evidence):
        if get_best_evidence(candidates) >= min_evidence:
            return Decision("ambiguous", candidates[0])
        is_flat = compute_relief_evidence(matcher.samples) < MIN_EVIDENCE
        return Decision("flat_skyline" if is_flat else "not_in_map", candidates[0] if candidates else None)
    best = relax_focal_length(matcher, prior, candidates[0])
    covariance = compute_fit_covariance(matcher, best) + compute_scatter(candidates)
    return Decision("uncertain", best) if is_uncertain(covariance) else Decision(None, best, covariance)


def get_best_evidence(candidates: Sequence[Candidate]) -> float:
    return candidates[0].evidence if candidates else 0.0


def is_significant(
    candidates: Sequence[Candidate], flipped_candidates: Sequence[Candidate], min_evidence: float
) -> bool:
    """Whether the first of `candidates` reaches `min_evidence`, and stands out from the other views of both lists."""
    if (evidence := get_best_evidence(candidates)) < min_evidence:
        return False
    others = [*flipped_candidates, *(each for each in candidates if not is_same_view(each, candidates[0]))]
    chance = sorted((other.evidence for other in others), reverse=True)[:CHANCE_VIEW_COUNT] or [0.0]
    return evidence >= max(chance[0], CHANCE_EVIDENCE_FACTOR * fmean(chance)) + EVIDENCE_MARGIN


def is_uncertain(covariance: Array) -> bool:
    variances = np.diag(covariance)
    position_sigma, rotation_sigma = math.sqrt(variances[:3].sum()), math.degrees(math.sqrt(variances[3:].sum()))
    return not (position_sigma <= MAX_POSITION_SIGMA_METERS and rotation_sigma <= MAX_ROTATION_SIGMA_DEGREES)


def relax_focal_length(matcher: PhotoMatcher, prior: CameraPrior, candidate: Candidate) -> Candidate:
    """The fit with a nearly free focal length, if that contradicts the calibration. Otherwise `candidate`."""
    if prior.focal_sigma >= MISCALIBRATED_FOCAL_SIGMA:
        return candidate
    relaxed = matcher.refine_hypothesis(candidate.fit.state, replace(prior, focal_sigma=MISCALIBRATED_FOCAL_SIGMA))
    sigma = math.sqrt(prior.focal_sigma**2 + relaxed.fit.covariance[6, 6])
    is_miscalibrated = abs(relaxed.fit.state.log_focal_ratio) > MIN_MISCALIBRATION_SIGMAS * sigma
    return replace(candidate, fit=relaxed.fit) if is_miscalibrated else candidate
