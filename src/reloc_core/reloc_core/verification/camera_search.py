"""Finding the camera under which a candidate fits best: the calibration, its alternative, or a correction."""

from dataclasses import replace
from functools import partial

import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.correction import PARAMETER_COUNT, Correction
from reloc_core.poses import Array, apply_pose_delta, compute_pose_delta
from reloc_core.verification.camera_screen import CameraScreen, fit_pose_to_camera
from reloc_core.verification.candidates import Candidate, CandidateScorer
from reloc_core.verification.intrinsics import (
    LensHistory,
    estimate_intrinsics,
    get_parameters,
    propose_correction,
    set_correction,
)

MAX_ROUND_COUNT = 6
ZOOM_STEPS, FURTHER_ZOOM_STEPS = (0.3, -0.22), (0.14, 0.3, -0.12)  # of the focal length
MIN_ZOOM_RATIO = 0.03  # a larger correction of the focal length is a zoom, from which the further steps are tried
# Below this support, a pose's covariance covers any zoom step that does not fit significantly worse.
MIN_UNZOOMED_SUPPORT, MIN_ZOOMED_SUPPORT, MIN_ZOOM_LOSS_SIGMAS = 0.3, 0.5, 2.0
MIN_CORRECTED_SUPPORT = 0.4  # below this, the covariance also covers the pose before the lens correction
# A gain is a ratio of `Evidence.precise_support`.
MIN_PROPOSAL_GAIN = 1.1  # any correction has enough parameters to gain a little
MIN_CORRECTION_GAIN = 0.92  # a correction that the residuals indicate is false if it loses more
MIN_PROPOSAL_SCREEN_GAIN, MIN_ZOOM_SCREEN_GAIN = 1.04, 0.72  # by CameraScreen, for a camera to be refined with
MIN_DENSE_GAIN = 0.75  # below it, a proposal is not worth dense landmarks
CONVERGED_CORRECTION_PIXELS = 2.5  # in pixels of the level; a smaller correction is applied linearly


def select_camera(scorer: CandidateScorer, candidate: Candidate, history: LensHistory | None) -> Candidate:
    """The result has `intrinsics`, and its final precision."""
    if not candidate.is_decisive:
        other = refine_with_alternative(scorer, candidate)
        candidate = other if other and compute_gain(other, candidate) > MIN_PROPOSAL_GAIN else candidate
    best = correct_intrinsics(scorer, candidate, history)
    if best.needs_lens_correction and (other := refine_with_alternative(scorer, best)) and other.is_plausible:
        other = correct_intrinsics(scorer, other, None)
        if not other.needs_lens_correction and compute_gain(other, best) > MIN_CORRECTION_GAIN:
            return other
    return best


def correct_intrinsics(scorer: CandidateScorer, candidate: Candidate, history: LensHistory | None) -> Candidate:
    """Alternate between estimating a correction and refining with it: each round aligns more of the image."""
    initial_pose, zoom_offset = candidate.pose, np.zeros(6)
    is_tracked = history and candidate.source == "tracked" and candidate.evidence.support > MIN_UNZOOMED_SUPPORT
    if not (candidate.is_decisive or candidate.is_precise or is_tracked):
        camera, (candidate, zoom_offset) = candidate.camera, search_corrections(scorer, candidate)
        # A false correction can also lead out of a local minimum of the pose alone.
        reverted = refine_with_camera(scorer, candidate, camera) if candidate.camera != camera else None
        if reverted and compute_gain(reverted, candidate) > MIN_CORRECTION_GAIN:
            candidate = reverted
    for remaining_count in reversed(range(MAX_ROUND_COUNT)):
        candidate = replace(candidate, result=scorer.refiner.refine_at_finer_level(candidate.result))
        intrinsics = estimate_intrinsics(candidate.result, history, scorer.uncertainty_model.intrinsics_variance_factor)
        if intrinsics.displacement_pixels < CONVERGED_CORRECTION_PIXELS * 2**candidate.result.level:
            break
        pyramid = candidate.pyramid.replace_camera(intrinsics.camera)
        pose = apply_pose_delta(candidate.pose, intrinsics.pose_delta)
        corrected = scorer(candidate.source, pyramid, pose) if remaining_count else None
        if not corrected or compute_gain(corrected, candidate) < MIN_CORRECTION_GAIN:
            intrinsics = intrinsics.withhold_correction(candidate.camera)
            break
        candidate = corrected
    candidate = replace(candidate, intrinsics=(intrinsics := intrinsics.add_pose_error(zoom_offset)))
    is_lens_known = history and history.camera.correction and not intrinsics.contradicts_history
    if candidate.needs_lens_correction and not is_lens_known and candidate.evidence.support < MIN_CORRECTED_SUPPORT:
        # The correction may only have absorbed the error of a wrong pose.
        intrinsics = intrinsics.add_pose_error(compute_pose_delta(initial_pose, candidate.pose))
        return replace(candidate, intrinsics=replace(intrinsics, is_verified=False))
    return candidate


def search_corrections(scorer: CandidateScorer, candidate: Candidate) -> tuple[Candidate, Array]:
    """Leave the local minimum of a large fault, by corrections from a coarser level and by zooms, while they help.

    Also return the pose's offset under a zoom that fits nearly as well, or zeros.
    """
    initial_focal_length = candidate.camera.focal_length
    for _ in range(MAX_ROUND_COUNT):
        result, parameters, screen = candidate.result, get_parameters(candidate.camera), CameraScreen(candidate)
        camera = propose_correction(screen.coarse_result or result)
        is_promising = candidate.evidence.support < MIN_UNZOOMED_SUPPORT or screen(camera) > MIN_PROPOSAL_SCREEN_GAIN
        proposal = refine_with_camera(scorer, candidate, camera) if is_promising else None
        is_zoomed = abs(candidate.camera.focal_length / initial_focal_length - 1) > MIN_ZOOM_RATIO
        # With few inliers, all the parameters together can fit their errors.
        if compute_gain(proposal, candidate) < max(
            MIN_PROPOSAL_GAIN, 1 + PARAMETER_COUNT / candidate.evidence.inlier_count
        ):
            steps = FURTHER_ZOOM_STEPS if is_zoomed else ZOOM_STEPS
            cameras = [set_correction(candidate.camera, parameters + Correction(focal=step)) for step in steps]
            zooms = [
                refine_with_camera(scorer, candidate, camera, is_coarse=True)
                for camera in cameras
                if screen(camera) > MIN_ZOOM_SCREEN_GAIN
            ]
            proposal = max(zooms, key=partial(compute_gain, reference=candidate), default=None)
        if not proposal or (gain := compute_gain(proposal, candidate)) == 0:
            break
        if gain < MIN_PROPOSAL_GAIN:
            is_excluded = (1 - gain) * candidate.evidence.inlier_count**0.5 > MIN_ZOOM_LOSS_SIGMAS
            is_doubtful = candidate.evidence.support < (MIN_ZOOMED_SUPPORT if is_zoomed else MIN_UNZOOMED_SUPPORT)
            return candidate, compute_pose_delta(proposal.pose, candidate.pose) * (is_doubtful and not is_excluded)
        candidate = proposal
    return candidate, np.zeros(6)


def refine_with_alternative(scorer: CandidateScorer, candidate: Candidate) -> Candidate | None:
    """With the rectified camera in place of the raw one, or the reverse. None if the calibration has only one."""
    if not (camera := candidate.camera).alternative:
        return None
    original = replace(camera, correction=None, alternative=None)
    return refine_with_camera(scorer, candidate, replace(camera.alternative, alternative=original))


def refine_with_camera(
    scorer: CandidateScorer, candidate: Candidate, camera: Camera, is_coarse: bool = False
) -> Candidate | None:
    pyramid, min_support = candidate.pyramid.replace_camera(camera), MIN_DENSE_GAIN * candidate.evidence.support
    return scorer(candidate.source, pyramid, fit_pose_to_camera(candidate, camera), is_coarse, min_support=min_support)


def compute_gain(candidate: Candidate | None, reference: Candidate) -> float:
    if candidate is None or not candidate.is_plausible:
        return 0.0
    return candidate.evidence.precise_support / reference.evidence.precise_support
