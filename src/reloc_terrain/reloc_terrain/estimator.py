"""Locating a photo in a terrain map: detect its skyline, search the horizons, refine, and verify."""

import math
from dataclasses import replace

import numpy as np

from reloc_core import Map, Prior, Result
from reloc_core.hypotheses.generators import Generators, Query
from reloc_core.poses import Similarity
from reloc_core.result import get_image_from_optical
from reloc_terrain.frames import GridFrame
from reloc_terrain.matching.candidates import Candidate, PhotoMatcher, select_distinct_candidates
from reloc_terrain.matching.covariance import compute_principal_point_covariance
from reloc_terrain.matching.observation import BIN_COUNT, CameraPrior
from reloc_terrain.matching.prior_check import get_prior_rejection_reason, move_inside_prior
from reloc_terrain.matching.refinement import CameraState
from reloc_terrain.matching.search import (
    list_log_focal_ratios,
    search_hypotheses,
    search_neighborhood,
    select_viewpoints,
)
from reloc_terrain.matching.verification import (
    MIN_EVIDENCE,
    Decision,
    compute_min_evidence,
    get_best_evidence,
    verify_candidates,
)
from reloc_terrain.rendering.view import compute_snow_line
from reloc_terrain.skyline.detection import detect_skyline

CALIBRATED_FOCAL_SIGMA = 0.01
MIN_SKYLINE_WIDTH_RATIO = 0.2  # of the usable columns to all
MIN_HYPOTHESIS_COUNT, MAX_HYPOTHESIS_COUNT = 8, 48
NEIGHBORHOOD_SPACINGS, NEIGHBOR_COUNT = 6, 15
MAX_FAST_VIEWPOINT_COUNT = 1000  # A lost camera's larger searches run in some of its images only.


class TerrainEstimator:
    """What `Localizer` runs on a terrain map."""

    def __init__(self, map: Map) -> None:
        assert map.datum
        self._terrain, self._horizons = map.terrain, map.horizons
        self._frame, self._snow_line = GridFrame(map.datum), compute_snow_line(map.datum[0])

    def __call__(self, query: Query) -> Result:
        image, camera, mask = query.image_pyramid[0], query.image_pyramid.camera, query.image_pyramid.mask
        matcher = PhotoMatcher(self._terrain, self._snow_line, image, camera, mask, detect_skyline(image, mask))
        if len(matcher.samples) < MIN_SKYLINE_WIDTH_RATIO * BIN_COUNT:
            return Result(reason="no_skyline")
        prior = CameraPrior(camera.focal_sigma or CALIBRATED_FOCAL_SIGMA, is_calibrated=not camera.focal_sigma)
        if query.prior and query.prior.is_strict:
            prior = self._restrict_prior(prior, query.prior)
        if query.near is not None:
            state = CameraState(self._frame.convert_pose_to_grid(query.near))
            if not (decision := self._track_camera(matcher, prior, state)).reason:
                return self._make_result(matcher, decision, "tracked")
        is_fast = Generators.FULL_MATCHING not in query.state.generators
        if query.prior and not query.prior.is_strict:
            decision = self._search_area(matcher, prior, self._restrict_prior(prior, query.prior), is_fast)
            if not decision.reason:
                return self._make_result(matcher, decision, "skyline")
        return self._make_result(matcher, self._search_area(matcher, prior, prior, is_fast), "skyline")

    def _restrict_prior(self, prior: CameraPrior, map_prior: Prior) -> CameraPrior:
        position = self._frame.convert_points_to_grid(map_prior.position)
        return prior.restrict_position(self._terrain, position, map_prior.radius)

    def _track_camera(self, matcher: PhotoMatcher, prior: CameraPrior, state: CameraState) -> Decision:
        """The last pose is only a start: it adds nothing to the evidence, and does not shrink the covariance."""
        candidates = matcher.rank_hypotheses([state], prior)
        return self._verify_candidates(matcher, prior, candidates, [])

    def _search_area(self, matcher: PhotoMatcher, prior: CameraPrior, area: CameraPrior, is_fast: bool) -> Decision:
        """Search `area` for the photo and for its mirror image, and refine under `prior`."""
        viewpoints = select_viewpoints(self._terrain, self._horizons, area)
        viewpoint_count = len(viewpoints.positions)
        if is_fast and viewpoint_count > MAX_FAST_VIEWPOINT_COUNT:
            return Decision("not_in_map")
        if (log_focal_ratios := list_log_focal_ratios(prior, viewpoint_count)) is None:
            return Decision("needs_prior")
        count = MIN_HYPOTHESIS_COUNT + int(math.sqrt(viewpoint_count * len(log_focal_ratios)))
        count = min(count, MAX_HYPOTHESIS_COUNT)
        mirrored = matcher.flip_horizontally()
        states, mirrored_states = search_hypotheses(
            viewpoints, [matcher.samples, mirrored.samples], log_focal_ratios, count
        )
        candidates = matcher.rank_hypotheses(states, prior)
        mirrored_candidates = mirrored.rank_hypotheses(mirrored_states, prior)
        if area.radius > (radius := NEIGHBORHOOD_SPACINGS * self._horizons.spacing):
            candidates = self._add_neighbors(matcher, prior, candidates, radius)
        return self._verify_candidates(matcher, prior, candidates, mirrored_candidates)

    def _add_neighbors(
        self, matcher: PhotoMatcher, prior: CameraPrior, candidates: list[Candidate], radius: float
    ) -> list[Candidate]:
        """Search densely around the best candidate, which may be a local optimum that fits only the distant ranges."""
        if get_best_evidence(candidates) < MIN_EVIDENCE:
            return candidates
        area, state = replace(prior, radius=radius), candidates[0].fit.state
        states = search_neighborhood(self._terrain, self._horizons, matcher.samples, area, state, NEIGHBOR_COUNT)
        candidates = candidates + matcher.rank_hypotheses(states, prior)
        return select_distinct_candidates(candidates, len(candidates))

    def _verify_candidates(
        self,
        matcher: PhotoMatcher,
        prior: CameraPrior,
        candidates: list[Candidate],
        mirrored_candidates: list[Candidate],
    ) -> Decision:
        min_evidence = compute_min_evidence(self._horizons, prior)
        decision = verify_candidates(matcher, prior, candidates, mirrored_candidates, min_evidence)
        if not (best := decision.candidate) or math.isinf(prior.radius):
            return decision
        if not decision.reason and (reason := get_prior_rejection_reason(matcher, self._horizons, prior, best)):
            return Decision(reason)
        return replace(decision, candidate=move_inside_prior(prior, best))

    def _make_result(self, matcher: PhotoMatcher, decision: Decision, source: str) -> Result:
        if not (candidate := decision.candidate):
            return Result(reason=decision.reason)
        pose = self._frame.convert_pose_to_map(candidate.pose) @ get_image_from_optical(matcher.camera)
        camera = matcher.get_refined_camera(candidate.fit.state)
        if decision.covariance is None:
            return Result(reason=decision.reason, best_guess=pose, refined_camera=camera)
        map_from_level = Similarity(rotation=self._frame.compute_map_from_level(candidate.pose[:3, 3])[:3, :3])
        offset_covariance = map_from_level.transform_covariance(
            np.diag([0, 0, self._terrain.height_offset_sigma**2, 0, 0, 0])
        )
        covariance = map_from_level.transform_covariance(decision.covariance) + offset_covariance
        if not candidate.fit.prior.is_calibrated:
            covariance += compute_principal_point_covariance(camera, pose)
        pixels = matcher.samples.pixels[candidate.fit.inlier_mask]
        result = Result(pose, covariance, source, None, len(pixels), pixels, refined_camera=camera)
        return replace(result, georeference_covariance=offset_covariance)
