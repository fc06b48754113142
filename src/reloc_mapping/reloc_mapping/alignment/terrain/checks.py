"""Refusing a registration to a terrain that is poor, ambiguous or inconsistent with the GPS fit."""

import numpy as np
from scipy.special import chdtri

from reloc_core.errors import RelocError
from reloc_core.map.alignment_uncertainty import ROTATION, SCALE, TRANSLATION
from reloc_core.poses import Array
from reloc_mapping.alignment.terrain.icp import SurfaceFit
from reloc_mapping.alignment.terrain.residuals import HORIZONTAL, RELIEF_GAIN, SIMILARITY

MAX_RESIDUAL_CELLS, MIN_RESIDUAL_LIMIT_METERS = 0.15, 6.0  # of the median absolute residual, on level ground
# If the landmarks lack a part of the terrain's relief, that part must be small enough to be the model's noise.
MIN_RELIEF_GAIN, NOISE_LIMIT_RATIO = -0.25, 0.4
FALSE_REFUSAL_PROBABILITY = 0.001
MIN_DISTINCT_SIGMAS = 3.0  # between two fits that count as different
# A competing fit must cost more by this, and by the standard deviation of χ², which the model's errors cause.
MIN_COST_MARGIN = 10.0
SEARCH_HINT = "check the GPS tags and the terrain, or raise --gps-sigma if the tags may be further off"


def check_fits(fits: list[SurfaceFit], relaxed_fit: SurfaceFit, prior_covariance: Array, resolution: float) -> None:
    """Raise RelocError unless the first of `fits` can be accepted. `relaxed_fit` is from `relax_fit`."""
    best_fit = fits[0]
    residual = np.median(np.nan_to_num(np.abs(best_fit.residuals), nan=np.inf))
    limit = best_fit.slope_factor * max(MAX_RESIDUAL_CELLS * resolution, MIN_RESIDUAL_LIMIT_METERS)
    if best_fit.parameters[RELIEF_GAIN] < MIN_RELIEF_GAIN:
        limit *= NOISE_LIMIT_RATIO
    if residual > limit:
        raise RelocError(
            f"poor fit: the landmarks are a median of {residual:.1f} m from the terrain, and the limit is "
            f"{limit:.1f} m; {SEARCH_HINT}"
        )
    for indices in (HORIZONTAL, SIMILARITY):
        sigmas = _compute_sigmas(relaxed_fit.parameters, prior_covariance + relaxed_fit.covariance, indices)
        if sigmas**2 > chdtri(indices.stop, FALSE_REFUSAL_PROBABILITY):
            raise RelocError(
                f"the terrain contradicts the GPS fit: it {describe_correction(relaxed_fit.parameters)}; {SEARCH_HINT}"
            )
    max_cost = best_fit.cost + MIN_COST_MARGIN + np.sqrt(2 * len(best_fit.residuals))
    for fit in fits[1:]:
        difference = fit.parameters - best_fit.parameters
        if fit.cost < max_cost and _compute_sigmas(difference, best_fit.covariance, HORIZONTAL) > MIN_DISTINCT_SIGMAS:
            raise RelocError(
                f"ambiguous fit: the terrain matches at two positions {np.linalg.norm(difference[HORIZONTAL]):.0f} m "
                "apart; capture a larger area, or use --control-points"
            )


def describe_correction(parameters: Array) -> str:
    east, north, up = parameters[TRANSLATION]
    return (
        f"moves the map by {east:+.1f} m east, {north:+.1f} m north and {up:+.1f} m up, rotates it by "
        f"{np.degrees(np.linalg.norm(parameters[ROTATION])):.2f}° and scales it by {np.expm1(parameters[SCALE]):+.2%}"
    )


def _compute_sigmas(difference: Array, covariance: Array, indices: slice) -> float:
    """The Mahalanobis length of the parameters at `indices`."""
    return float(np.sqrt(difference[indices] @ np.linalg.solve(covariance[indices, indices], difference[indices])))
