"""Refining pose hypotheses against one photo, and measuring the evidence for each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reloc_core import Camera
from reloc_core.map.terrain_layers import Terrain
from reloc_core.poses import Array, compute_pose_delta, compute_pose_error
from reloc_terrain.matching.class_areas import compute_class_evidence
from reloc_terrain.matching.observation import CameraPrior, SkylineSamples
from reloc_terrain.matching.refinement import CameraState, SkylineFit, refine_camera
from reloc_terrain.matching.ridges import compute_edge_directions, compute_ridge_evidence
from reloc_terrain.matching.skyline_evidence import compute_skyline_evidence
from reloc_terrain.skyline.detection import Skyline

COARSE_SAMPLE_STRIDE, COARSE_STEP_SCALE = 2, 2.0
COARSE_ROUNDS = ((2, 0.34), (5, 1.0))  # the iteration count, and the fraction of the hypotheses that remains
RIDGE_WEIGHT = 0.4
FINE_ITERATIONS, FINALIST_COUNT = 8, 3
DUPLICATE_SIGMAS = 2.0
SAME_VIEW_DEGREES, SAME_VIEW_DISTANCE_RATIO = 10.0, 0.25  # The ratio is to the horizon's distance.


@dataclass(frozen=True)
class Candidate:
    fit: SkylineFit
    skyline_evidence: float
    ridge_evidence: float = 0.0
    class_evidence: float = 0.0

    @property
    def evidence(self) -> float:
        """The logarithm of the product of the three confidences."""
        return self.skyline_evidence + self.ridge_evidence + self.class_evidence

    @property
    def pose(self) -> Array:
        return self.fit.state.pose


@dataclass(frozen=True)
class PhotoMatcher:
    terrain: Terrain
    snow_line: float
    image: Array
    camera: Camera
    mask: Array | None
    skyline: Skyline

    @cached_property
    def samples(self) -> SkylineSamples:
        return SkylineSamples.from_skyline(self.skyline, self.camera)

    @cached_property
    def _coarse_samples(self) -> SkylineSamples:
        return self.samples.subsample_bins(COARSE_SAMPLE_STRIDE)

    @cached_property
    def _edge_directions(self) -> Array:
        return compute_edge_directions(self.image, self.skyline, self.mask)

    def flip_horizontally(self) -> PhotoMatcher:
        skyline = replace(
            self.skyline,
            pixels=self.skyline.pixels[::-1] * (-1, 1) + (self.camera.width - 1, 0),
            confidences=self.skyline.confidences[::-1],
            class_probabilities=self.skyline.class_probabilities[:, ::-1],
        )
        mask = None if self.mask is None else self.mask[:, ::-1]
        return replace(self, image=self.image[:, ::-1], mask=mask, skyline=skyline)

    def get_refined_camera(self, state: CameraState) -> Camera:
        ratio = math.exp(state.log_focal_ratio)
        return replace(self.camera, fx=self.camera.fx * ratio, fy=self.camera.fy * ratio, focal_sigma=0.0)

    def rank_hypotheses(self, states: Sequence[CameraState], prior: CameraPrior) -> list[Candidate]:
        """Distinct candidates by descending evidence, each round with fewer and more precise ones."""
        for iteration_count, keep_ratio in COARSE_ROUNDS:
            candidates = [self._refine_coarsely(state, prior, iteration_count) for state in states]
            candidates = select_distinct_candidates(candidates, max(int(keep_ratio * len(states)), FINALIST_COUNT))
            states = [candidate.fit.state for candidate in candidates]
        return candidates

    def refine_finalists(
        self, candidates: Sequence[Candidate], prior: CameraPrior, min_evidence: float
    ) -> list[Candidate]:
        """Refine the first candidates that reach `min_evidence` at full resolution, and add the image's evidence."""
        refined = [
            self.add_image_evidence(self.refine_hypothesis(candidate.fit.state, prior))
            if index < FINALIST_COUNT and candidate.evidence >= min_evidence
            else candidate
            for index, candidate in enumerate(candidates)
        ]
        return select_distinct_candidates(refined, len(refined))

    def refine_hypothesis(self, state: CameraState, prior: CameraPrior) -> Candidate:
        fit = refine_camera(self.terrain, self.samples, prior, state, FINE_ITERATIONS)
        return Candidate(fit, compute_skyline_evidence(self.samples, fit.elevations, fit.residuals))

    def add_image_evidence(self, candidate: Candidate) -> Candidate:
        view = self.terrain, self.get_refined_camera(candidate.fit.state), candidate.pose
        return replace(
            candidate,
            ridge_evidence=RIDGE_WEIGHT * compute_ridge_evidence(*view, self._edge_directions),
            class_evidence=compute_class_evidence(*view, self.skyline.class_probabilities, self.snow_line),
        )

    def _refine_coarsely(self, state: CameraState, prior: CameraPrior, iteration_count: int) -> Candidate:
        samples = self._coarse_samples
        fit = refine_camera(self.terrain, samples, prior, state, iteration_count, COARSE_STEP_SCALE)
        return Candidate(fit, compute_skyline_evidence(samples, fit.elevations, fit.residuals))


def select_distinct_candidates(candidates: Sequence[Candidate], max_count: int) -> list[Candidate]:
    """By descending evidence, without those that are within DUPLICATE_SIGMAS of a better one on every axis."""
    remaining, selected = sorted(candidates, key=lambda candidate: -candidate.evidence), list[Candidate]()
    while remaining and len(selected) < max_count:
        selected.append(best := remaining[0])
        deltas = compute_pose_delta(np.array([candidate.pose for candidate in remaining]), best.pose)
        distinct_mask = (deltas**2 > DUPLICATE_SIGMAS**2 * np.diag(best.fit.covariance)[:6]).any(axis=1)
        remaining = [candidate for candidate, is_distinct in zip(remaining, distinct_mask) if is_distinct]
    return selected


def is_same_view(candidate: Candidate, best: Candidate) -> bool:
    """Whether both show the same mountains, so that the one is no chance fit."""
    meters, degrees = compute_pose_error(candidate.pose, best.pose)
    return degrees < SAME_VIEW_DEGREES and meters < SAME_VIEW_DISTANCE_RATIO * best.fit.distance
