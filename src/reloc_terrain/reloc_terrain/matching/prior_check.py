"""Testing a prior against its surroundings. A wrong prior near the truth can give a good fit and a wrong heading."""

import math
from dataclasses import replace

import numpy as np

from reloc_core.map.terrain_layers import HorizonGrid
from reloc_core.poses import apply_pose_delta
from reloc_terrain.matching.candidates import Candidate, PhotoMatcher, is_same_view
from reloc_terrain.matching.observation import CameraPrior
from reloc_terrain.matching.search import search_neighborhood

SURROUNDING_RADIUS_SPACINGS, SURROUNDING_HYPOTHESIS_COUNT = 25, 5
MIN_OTHER_VIEW_MARGIN = 2.0  # nats by which a pose must beat other views outside the prior
# A better fit of the same view contradicts the prior if it is this many sigmas outside, or this many times better.
MIN_OUTSIDE_SIGMAS, MIN_OUTSIDE_EVIDENCE_FACTOR = 3.0, 1.3


def get_prior_rejection_reason(
    matcher: PhotoMatcher, grid: HorizonGrid, prior: CameraPrior, best: Candidate
) -> str | None:
    free_prior = replace(best.fit.prior, radius=math.inf)
    area = replace(prior, radius=SURROUNDING_RADIUS_SPACINGS * grid.spacing)
    states = search_neighborhood(
        matcher.terrain, grid, matcher.samples, area, best.fit.state, SURROUNDING_HYPOTHESIS_COUNT
    )
    candidates = matcher.rank_hypotheses([best.fit.state, *states], free_prior)
    candidates[0] = matcher.refine_hypothesis(candidates[0].fit.state, free_prior)
    for candidate in candidates:
        if prior.compute_distance(candidate.pose[:3, 3]) <= prior.radius:
            continue
        if not is_same_view(candidate, best):
            if candidate.skyline_evidence > best.skyline_evidence - MIN_OTHER_VIEW_MARGIN:
                return "outside_prior" if candidate.skyline_evidence > best.skyline_evidence else "ambiguous"
        elif contradicts_prior(prior, candidate, best):
            return "outside_prior"
    return None


def contradicts_prior(prior: CameraPrior, outside: Candidate, best: Candidate) -> bool:
    distance = prior.compute_distance(outside.pose[:3, 3])
    direction = (outside.pose[:2, 3] - prior.center) / distance
    sigma = math.sqrt(direction @ outside.fit.covariance[:2, :2] @ direction)
    factor = 1.0 if distance - prior.radius > MIN_OUTSIDE_SIGMAS * sigma else MIN_OUTSIDE_EVIDENCE_FACTOR
    return outside.skyline_evidence > factor * best.skyline_evidence


def move_inside_prior(prior: CameraPrior, candidate: Candidate) -> Candidate:
    """Move a pose that is just outside the prior to its boundary, with the other parameters' conditional means."""
    state, covariance = candidate.fit.state, candidate.fit.covariance
    max_distance = 0.995 * prior.radius  # The grid frame's distances differ slightly from the map frame's.
    if (distance := prior.compute_distance(state.pose[:3, 3])) <= max_distance:
        return candidate
    shift = (state.pose[:2, 3] - prior.center) * (max_distance / distance - 1)
    delta = covariance[:6, :2] @ np.linalg.solve(covariance[:2, :2], shift)
    return replace(
        candidate, fit=replace(candidate.fit, state=replace(state, pose=apply_pose_delta(state.pose, delta)))
    )
