"""How much of a skyline's shape a horizon explains, in nats.

At each scale, the curvatures of the two are compared in a sliding window. A similarity ρ there gives the mutual
information -log(1 - ρ²) / 2 for each independent value, and counts against if it is negative. So a short or flat
skyline gives little evidence however well it fits, and a gross error of the model costs only its own stretch.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from reloc_core.poses import Array
from reloc_terrain.matching.observation import SkylineSamples

SCALE_BINS = (2, 4, 8, 16, 32)
NOISE_FLOOR_BINS = 0.04  # a smaller curvature is no evidence
MIN_RELIEF_BINS = 0.2  # of curvature that is no detection noise
WINDOW_SIGMA_SCALES = 3.5
MAX_SIMILARITY = 0.98
MIN_COVERAGE = 0.6  # of each of a curvature's three means by samples


def compute_skyline_evidence(
    samples: SkylineSamples, elevations: Array, residuals: Array, noise_bins: float = NOISE_FLOOR_BINS
) -> float:
    """`elevations` are the samples' own, and `residuals` are their heights above the horizon."""
    indices = np.arange(samples.bin_indices[0], samples.bin_indices[-1] + 1)
    # Gaps are interpolated, so that they add no curvature.
    curves = [np.interp(indices, samples.bin_indices, values) for values in (elevations, elevations - residuals)]
    sums = np.cumulative_sum([np.isin(indices, samples.bin_indices), *curves], axis=1, include_initial=True)
    floor, evidence = 2 * (noise_bins * samples.bin_angle / samples.stride) ** 2, 0.0
    for scale in (scale // samples.stride for scale in SCALE_BINS if 3 * scale <= len(indices) * samples.stride):
        means = (sums[:, scale:] - sums[:, :-scale]) / scale
        left, center, right = means[:, : -2 * scale], means[:, scale:-scale], means[:, 2 * scale :]
        valid_mask = np.minimum(np.minimum(left[0], right[0]), center[0]) >= MIN_COVERAGE
        photo, model = center[1:] - (left[1:] + right[1:]) / 2
        terms = valid_mask * [2 * photo * model, photo**2 + model**2 + floor]
        products, energies = gaussian_filter1d(terms, WINDOW_SIGMA_SCALES * scale, mode="constant", truncate=2.5)
        similarities = MAX_SIMILARITY * products[valid_mask] / energies[valid_mask]
        evidence -= np.sign(similarities) @ np.log1p(-(similarities**2)) / (4 * scale)
    return float(evidence)


def compute_relief_evidence(samples: SkylineSamples) -> float:
    """The evidence that a perfect fit would have, from the skyline's shape beyond the detector's noise."""
    elevations = -samples.rays[:, 1]
    return compute_skyline_evidence(samples, elevations, 0 * elevations, MIN_RELIEF_BINS)
