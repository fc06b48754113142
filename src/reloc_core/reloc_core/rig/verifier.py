"""Selecting a rig's base pose among its cameras' poses, and verifying it with the evidence of all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reloc_core.geometry.uncertainty import compute_position_rms
from reloc_core.poses import Array
from reloc_core.rig.camera_view import CameraView
from reloc_core.rig.evidence import is_veto, pool_candidates
from reloc_core.rig.measurement import Measurement, fuse_measurements
from reloc_core.verification.prior import Prior, is_excluded_by_prior, select_by_prior
from reloc_core.verification.verifier import (
    COMPETING_RANK_RATIO,
    compute_ambiguity_covariance,
    get_rejection_reason,
    is_acceptable,
    is_ambiguous,
    is_poolable,
)

MAX_HYPOTHESIS_COUNT = 32  # with more, the pose is ambiguous


@dataclass(frozen=True, eq=False)
class RigHypothesis:
    pose: Array  # of the base, as one camera proposes it
    measurements: dict[CameraView, Measurement]  # of the cameras that have one at this pose

    @property
    def contributions(self) -> dict[CameraView, Measurement]:
        return {view: each for view, each in self.measurements.items() if is_poolable(each.candidate)}

    @property
    def rank(self) -> float:
        return sum(each.rank for each in self.contributions.values())

    @property
    def strongest(self) -> Measurement:
        return max(self.contributions.values(), key=lambda each: each.rank)

    def is_excluded_by(self, views: Sequence[CameraView]) -> bool:
        return any(view.prefers_other_pose(self.measurements.get(view)) for view in views)


class RigSolution(NamedTuple):
    reason: str | None
    pose: Array
    covariance: Array
    contributions: dict[CameraView, Measurement]


def refuse_rig(reason: str) -> RigSolution:
    return RigSolution(reason, np.eye(4), np.zeros((6, 6)), {})


def solve_rig(views: Sequence[CameraView], prior: Prior | None) -> RigSolution:
    """`views` have run their own searches. `prior` is on the base, in the map's frame."""
    hypotheses = generate_hypotheses(views)
    if any(view.is_mirrored for view in views):
        return refuse_rig("mirrored")
    if not 0 < len(hypotheses) <= MAX_HYPOTHESIS_COUNT:
        return refuse_rig("ambiguous" if hypotheses else select_refusal_reason(views))
    # Only a better fit elsewhere excludes a hypothesis: a changed scene contradicts the true pose too.
    if not (hypotheses := [each for each in hypotheses if not each.is_excluded_by(views)]):
        return refuse_rig("inconsistent_rig")
    best, ambiguity_covariance = select_hypothesis(hypotheses, prior)
    if prior and prior.forbids_pose(best.pose):
        return refuse_rig("outside_prior")
    if is_ambiguous(ambiguity_covariance, best.strongest.max_sigma):
        return refuse_rig("ambiguous")
    contributions = measure_ambiguous_views(best)
    if reason := get_rig_rejection_reason(best, contributions):
        return refuse_rig(reason)
    if not any(is_acceptable(each.candidate) for each in contributions.values()):
        # Only the pooled evidence suffices, so the pose may be a look-alike's or a mirror image's.
        if unsearched_views := [view for view in contributions if not view.has_full_search]:
            for view in unsearched_views:
                view.search_in_full(best.pose)
            return solve_rig(views, prior)
        if any(view.fits_better_flipped(each) for view, each in contributions.items()):
            return refuse_rig("mirrored")
    pose, covariance = fuse_measurements([*contributions.values()])
    is_certain = compute_position_rms(covariance) <= best.strongest.max_sigma
    if not is_certain and all(each.reason for each in contributions.values()):
        return refuse_rig("wrong_focal_length" if best.strongest.reason == "wrong_focal_length" else "uncertain")
    if prior and prior.forbids_pose(pose):
        return refuse_rig("outside_prior")
    return RigSolution(None, pose, covariance + ambiguity_covariance, contributions)


def select_hypothesis(hypotheses: list[RigHypothesis], prior: Prior | None) -> tuple[RigHypothesis, Array]:
    """The best, and its ambiguity covariance. Chance support in a weak view must not outrank a competitor."""
    hypotheses = sorted(hypotheses, key=lambda each: -each.rank)
    best_inside = next((each for each in hypotheses if prior and prior.contains_pose(each.pose)), None)
    best = select_by_prior(hypotheses[0], best_inside)
    competitors = [
        each
        for each in hypotheses
        if each.rank > COMPETING_RANK_RATIO * best.strongest.rank
        and not is_excluded_by_prior(prior, each.pose, best.pose, best.strongest.depth)
    ]
    return best, compute_ambiguity_covariance(best, competitors)


def generate_hypotheses(views: Sequence[CameraView]) -> list[RigHypothesis]:
    """Measure each camera's seeds in the other cameras. That can add seeds."""
    hypotheses: list[RigHypothesis] = []
    while len(hypotheses) <= MAX_HYPOTHESIS_COUNT:
        used = {measurement for hypothesis in hypotheses for measurement in hypothesis.measurements.values()}
        if not (unused := [(view, seed) for view in views for seed in view.seeds if seed not in used]):
            break
        seed_view, seed = max(unused, key=lambda item: item[1].rank)
        measurements = {
            view: each for view in views if (each := seed if view is seed_view else view.measure_seed(seed))
        }
        hypotheses.append(RigHypothesis(seed.pose, measurements))
    return hypotheses


def measure_ambiguous_views(hypothesis: RigHypothesis) -> dict[CameraView, Measurement]:
    """The contributions. A competitor in a camera's own search has only a pose, so it is refined again."""
    return {
        view: measured
        for view, each in hypothesis.contributions.items()
        if (measured := view.track_pose(each.pose) if each.reason == "ambiguous" else each)
        and is_poolable(measured.candidate)
        and measured.agrees_with(each)
    }


def get_rig_rejection_reason(hypothesis: RigHypothesis, contributions: dict[CameraView, Measurement]) -> str | None:
    measurements = [*hypothesis.measurements.values(), *contributions.values()]
    if any(each.reason == "mirrored" for each in measurements):
        return "mirrored"
    if any(is_veto(each.candidate) for each in measurements):
        return "contradicted"
    if any(is_acceptable(each.candidate) for each in contributions.values()):
        return None
    return get_rejection_reason(pool_candidates([*contributions.values()])) if contributions else "weak_support"


def select_refusal_reason(views: Sequence[CameraView]) -> str:
    """That of the camera with the most support."""
    results = [view.result for view in views]
    best = max(results, key=lambda result: result.evidence.support if result.evidence else 0.0)
    return best.reason or "weak_support"
