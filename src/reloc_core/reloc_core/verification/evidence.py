"""The evidence for and against a refined pose: what the image shows at each landmark that should be in view."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from reloc_core.geometry.patch_alignment import PATCH_SIZE_PIXELS, sum_rows
from reloc_core.geometry.pnp import compute_median
from reloc_core.imaging.motion_blur import normalize_patches
from reloc_core.poses import Array
from reloc_core.refinement.landmark_aligner import MIN_INLIER_NCC, RefinementResult

MAX_RESIDUAL_PIXELS = 2.0  # of an inlier, in pixels of the level
MIN_CHANCE_RATIO = 0.02  # of the image's patches that a template matches; at or below it, an inlier has weight 1
MAX_CHANCE_PATCH_COUNT = 100
SATURATION_LEVEL, MAX_SATURATED_RATIO = 250, 0.5
MIN_OBSERVABLE_COUNT = 80  # a lower bound on the denominator: a few landmarks can all match by chance
# A mismatch contradicts the pose as far as the patch has its template's kind of texture: bricks, but other bricks.
MISMATCH_NCC_RANGE = 0.55, 0.75
SPECTRAL_SIMILARITY_RANGE = 0.65, 1.0
BRIGHTNESS_OFFSET = 10 * PATCH_SIZE_PIXELS**2  # added to a patch's sum, so that the noise of a dark one is ignored
LOG_BRIGHTNESS_SIGMA = 0.23  # this and the next two are relative to the inliers' median
LOG_CONTRAST_MEAN, LOG_CONTRAST_SIGMA = -0.2, 0.3  # templates are selected for contrast, so another patch has less

HANN_WINDOW = np.outer(*[np.hanning(PATCH_SIZE_PIXELS + 2)[1:-1]] * 2).astype(np.float32)
SPATIAL_FREQUENCIES = np.hypot(np.fft.fftfreq(PATCH_SIZE_PIXELS)[:, None], np.fft.rfftfreq(PATCH_SIZE_PIXELS))
# The windowed and high-passed Fourier transform of a patch as a matrix, with real and imaginary columns in turn.
UNIT_PATCHES = np.eye(PATCH_SIZE_PIXELS**2).reshape(-1, *HANN_WINDOW.shape)
SPECTRUM_MATRIX = (
    (np.fft.rfft2(UNIT_PATCHES * HANN_WINDOW) * SPATIAL_FREQUENCIES)
    .reshape(len(UNIT_PATCHES), -1)
    .astype(np.complex64)
    .view(np.float32)
)


class LandmarkState(IntEnum):
    INLIER = 0
    CONTRADICTED = 1
    OCCLUDED = 2  # or changed beyond recognition
    SATURATED = 3


@dataclass(frozen=True)
class Evidence:
    """`support` and `contradiction` are fractions of the observable landmarks, so their density does not matter."""

    support: float
    contradiction: float
    precision: float  # from 0 to 1: it falls as the inliers' residuals grow, as in a local minimum near the right pose
    pixels: Array  # each landmark's projection
    states: Array  # each landmark's LandmarkState
    keyframe_indices: Array  # of each landmark

    @property
    def precise_support(self) -> float:
        return self.support * self.precision

    @cached_property
    def inlier_count(self) -> int:
        return int(np.count_nonzero(self.states == LandmarkState.INLIER))


def compute_evidence(result: RefinementResult) -> Evidence:
    alignment, patches = result.alignment, result.alignment.patches
    inlier_mask = result.inlier_mask & (result.residuals < MAX_RESIDUAL_PIXELS)
    saturated_mask = ~inlier_mask & (
        np.count_nonzero(patches >= SATURATION_LEVEL, axis=1) > MAX_SATURATED_RATIO * patches.shape[1]
    )
    observable_count = max(MIN_OBSERVABLE_COUNT, int(np.count_nonzero(~saturated_mask)))
    inlier_weights = compute_inlier_weights(alignment.templates[inlier_mask], patches)
    contradiction_weights = compute_contradiction_weights(result, inlier_mask) * ~saturated_mask
    states = np.where(contradiction_weights > 0.2, LandmarkState.CONTRADICTED, LandmarkState.OCCLUDED)
    states[inlier_mask], states[saturated_mask] = LandmarkState.INLIER, LandmarkState.SATURATED
    return Evidence(
        float(inlier_weights.sum()) / observable_count,
        float(contradiction_weights.sum()) / observable_count,
        float(inlier_weights @ np.exp(-(result.residuals[inlier_mask] ** 2)) / (inlier_weights.sum() + 1e-9)),
        result.pixels,
        states,
        result.aligner.landmarks.keyframe_indices,
    )


def compute_inlier_weights(templates: Array, patches: Array) -> Array:
    """How unlikely each template's match is by chance, from 0 to 1: one that repeats in the view matches elsewhere."""
    if not len(templates):
        return np.zeros(0)
    patches = patches[:: -(-len(patches) // MAX_CHANCE_PATCH_COUNT)]
    match_counts = (normalize_patches(templates) @ normalize_patches(patches).T > MIN_INLIER_NCC).sum(axis=1)
    chance_ratios = np.maximum((match_counts - 1) / len(patches), MIN_CHANCE_RATIO)
    return np.log(chance_ratios) / np.log(MIN_CHANCE_RATIO)


def compute_contradiction_weights(result: RefinementResult, inlier_mask: Array) -> Array:
    """From 0 to 1 for each landmark. An occluder or a shadow gets 0: its brightness, contrast or spectrum differs."""
    alignment = result.alignment
    if not inlier_mask.any():
        return np.zeros(len(inlier_mask))
    log_contrast = np.log(alignment.contrast)
    log_brightness = np.log(
        (sum_rows(alignment.patches) + BRIGHTNESS_OFFSET) / (sum_rows(alignment.templates) + BRIGHTNESS_OFFSET)
    )
    contrast_error = (log_contrast - compute_median(log_contrast[inlier_mask]) - LOG_CONTRAST_MEAN) / LOG_CONTRAST_SIGMA
    brightness_error = (log_brightness - compute_median(log_brightness[inlier_mask])) / LOG_BRIGHTNESS_SIGMA
    weights = np.interp(alignment.ncc_scores, MISMATCH_NCC_RANGE, (1, 0)) * ~inlier_mask
    weights *= np.exp(-(contrast_error**2 + brightness_error**2) / 2)
    if len(indices := np.flatnonzero(weights > 0.01)):
        spectra = compute_spectra(np.concatenate([alignment.templates[indices], alignment.patches[indices]]))
        similarities = np.einsum("ni,ni->n", spectra[: len(indices)], spectra[len(indices) :])
        weights[indices] *= np.interp(similarities, SPECTRAL_SIMILARITY_RANGE, (0, 1))
    return weights


def compute_spectra(patches: Array) -> Array:
    """The high-passed magnitude spectrum of each patch, as a unit row."""
    spectra = np.abs((normalize_patches(patches) @ SPECTRUM_MATRIX).view(np.complex64))
    return spectra / np.sqrt(np.einsum("ni,ni->n", spectra, spectra) + 1e-12)[:, None]
