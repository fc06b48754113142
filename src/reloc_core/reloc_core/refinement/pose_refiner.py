"""Pose refinement: coarse-to-fine alignment of the landmarks that are visible from an initial pose."""

from dataclasses import replace

import numpy as np

from reloc_core.geometry.pnp import solve_local_ransac
from reloc_core.geometry.uncertainty import compute_position_rms
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.map.layers import Keyframes, Landmarks
from reloc_core.poses import Array
from reloc_core.refinement.landmark_aligner import MIN_INLIER_NCC, LandmarkAligner, RefinementResult
from reloc_core.refinement.landmark_selection import (
    DEFAULT_DENSITY,
    HIGH_DENSITY,
    LOW_DENSITY,
    LandmarkSelector,
    compute_appearance_weights,
)
from reloc_core.refinement.templates import TemplateSampler, select_front_facing

MIN_COARSEST_LEVEL_PIXELS = 3000  # the pixel count that selects the coarsest level
# For each iteration at the coarsest level, and for the fine level: a pose with fewer inliers is abandoned.
MIN_COARSE_INLIER_RATIOS, MIN_FINE_INLIER_RATIO = (0.06, 0.09, 0.14, 0.16, 0.18, 0.18), 0.08
ACCURATE_INLIER_RATIO = 0.7  # at the coarsest level
CONVERGENCE_PIXELS = 1.2  # landmark displacement in one iteration, in pixels of the coarsest level
CONSENSUS_THRESHOLD_PIXELS, MIN_CONSENSUS_GAIN = 0.5, 1.1  # the gain is of the count of matches within the threshold
GOOD_INLIER_RATIO = 0.55  # below this, the image may be blurred
MAX_FINAL_STEP_DEPTH_RATIO = 0.01  # a longer camera translation is followed by another iteration
MAX_FINER_LEVEL_RESIDUAL_PIXELS = 0.7  # above this median residual, a finer level adds no precision


class PoseRefiner:
    def __init__(self, keyframes: Keyframes, landmarks: Landmarks, target_sigma: float = np.inf) -> None:
        """`target_sigma` is the position RMS error, in local units, below which the finest level is skipped."""
        self._keyframes, self.selector, self.template_sampler = (
            keyframes,
            LandmarkSelector(keyframes, landmarks),
            TemplateSampler(keyframes),
        )
        self._keyframe_focal_length, self._target_sigma = float(np.median(keyframes.cameras[:, 2])), target_sigma

    def __call__(
        self, pyramid: Pyramid, pose: Array, is_coarse: bool = True, density: int = DEFAULT_DENSITY
    ) -> RefinementResult | None:
        """None if too few landmarks match. Without `is_coarse`, `pose` must be accurate to a few pixels."""
        # Half the keyframes' resolution retains all their stable detail, unless they are small.
        fine_level = pyramid.select_level(
            0.75 * max(self._keyframe_focal_length / 2, min(self._keyframe_focal_length, 250))
        )
        coarsest_level = max(
            fine_level + 1,
            (int(pyramid.count_pixels() / MIN_COARSEST_LEVEL_PIXELS).bit_length() - 1) // 2 - (not is_coarse),
        )
        aligner, coarse_result = self._iterate_until_converged(pyramid, pose, coarsest_level, density)
        if coarse_result is None:
            return None
        pose, intermediate_levels = coarse_result.solution.pose, [*range(coarsest_level - 1, fine_level, -1)]
        capture_indices, keyframe_indices = (
            self._keyframes.capture_indices,
            coarse_result.aligner.landmarks.keyframe_indices,
        )
        weights = compute_appearance_weights(capture_indices, keyframe_indices, coarse_result.inlier_mask)
        aligner = aligner if weights is None else self._create_aligner(pyramid, pose, density, weights)
        skips_level = is_accurate(coarse_result) and len(intermediate_levels) == 1
        best_result = refine_coarse_to_fine(aligner, pose, [] if skips_level else intermediate_levels, fine_level)
        is_blurred = best_result is not None and best_result.contrast < 0.85 * coarse_result.contrast
        inlier_ratio = best_result.inlier_ratio if best_result else 0.0
        if inlier_ratio < MIN_FINE_INLIER_RATIO and coarse_result.inlier_ratio < ACCURATE_INLIER_RATIO / 2:
            return best_result
        if inlier_ratio < GOOD_INLIER_RATIO and (is_blurred or not best_result or not best_result.is_converged):
            # Retry, with templates blurred like the image if its contrast is low.
            pose = (best_result or coarse_result).solution.pose
            aligner = self._create_aligner(pyramid, pose, DEFAULT_DENSITY, weights)
            aligner = aligner.match_image_blur(pose, fine_level + 1) if is_blurred else aligner
            retry_result = refine_coarse_to_fine(aligner, pose, [fine_level + 1], fine_level)
            best_result = select_best_result(best_result, retry_result)
        return best_result and self._restart_from_far_landmarks(best_result, aligner, fine_level)

    def refine_densely(self, result: RefinementResult) -> RefinementResult | None:
        """Repeat the last level with dense landmarks."""
        return self._refine_with_dense_landmarks(result, result.level)

    def refine_from_consensus(self, result: RefinementResult) -> RefinementResult | None:
        """Refine the pose that fits the most matches precisely, if `result` is a compromise with a moved object."""
        aligner, matched_mask = result.aligner, result.alignment.ncc_scores > MIN_INLIER_NCC
        points = aligner.landmarks.points[matched_mask].astype(float)
        rays = aligner.pyramid.camera.unproject_pixels(result.alignment.pixels[matched_mask] * 2**result.level)
        threshold = CONSENSUS_THRESHOLD_PIXELS * result.pixel_angle
        pose, inlier_mask = solve_local_ransac(result.solution.pose, points, rays, threshold)
        current_count = np.count_nonzero(result.residuals[matched_mask] < CONSENSUS_THRESHOLD_PIXELS)
        if inlier_mask.sum() < MIN_CONSENSUS_GAIN * current_count:
            return None
        return refine_coarse_to_fine(aligner, pose, [result.level], result.level)

    def refine_again(self, result: RefinementResult) -> RefinementResult:
        """Repeat the last three levels with the same landmarks."""
        levels = [result.level + 2, result.level + 1, result.level]
        return refine_coarse_to_fine(result.aligner, result.solution.pose, levels, result.level) or result

    def refine_at_finer_level(self, result: RefinementResult) -> RefinementResult:
        """Improve the pose at the next finer level, if the image and the map are precise enough to benefit."""
        finest_level = result.aligner.pyramid.select_level(0.75 * self._keyframe_focal_length)
        if result.median_residual > MAX_FINER_LEVEL_RESIDUAL_PIXELS or result.level <= finest_level:
            return result
        if compute_position_rms(result.solution.covariance) < self._target_sigma:
            return result
        finer_result = self._refine_with_dense_landmarks(result, result.level - 1)
        if finer_result is None or finer_result.inlier_ratio < 0.5 * result.inlier_ratio:
            return result
        return replace(
            result,
            solution=finer_result.solution,
            median_residual=finer_result.median_residual,
            pixel_angle=finer_result.pixel_angle,
        )

    def _refine_with_dense_landmarks(self, result: RefinementResult, level: int) -> RefinementResult | None:
        pose = result.solution.pose
        aligner = self._reselect_landmarks(result.aligner, pose, HIGH_DENSITY)
        return refine_coarse_to_fine(aligner, pose, [], level)

    def _reselect_landmarks(self, aligner: LandmarkAligner, pose: Array, density: int) -> LandmarkAligner:
        return replace(
            self._create_aligner(aligner.pyramid, pose, density, aligner.keyframe_weights), blur=aligner.blur
        )

    def _create_aligner(
        self, pyramid: Pyramid, pose: Array, density: int, weights: Array | None = None
    ) -> LandmarkAligner:
        landmarks = self.selector(pose, pyramid.camera, density, pyramid.mask, weights)
        landmarks, warps = select_front_facing(landmarks, self._keyframes, pose, pyramid.camera)
        return LandmarkAligner(pyramid, self.template_sampler, self._keyframe_focal_length, landmarks, warps, weights)

    def _iterate_until_converged(
        self, pyramid: Pyramid, pose: Array, level: int, density: int
    ) -> tuple[LandmarkAligner, RefinementResult | None]:
        """Align at `level` until the displacement is below CONVERGENCE_PIXELS. None if too few are inliers."""
        aligner = self._create_aligner(pyramid, pose, density)
        for min_inlier_ratio in MIN_COARSE_INLIER_RATIOS:
            result = aligner.align_subsampled(pose, level, iteration_count=2 if density == LOW_DENSITY else 3)
            if result is None or result.inlier_ratio < min_inlier_ratio:
                return aligner, None
            if result.displacement < CONVERGENCE_PIXELS or is_accurate(result):
                break
            pose = result.solution.pose
            if result.displacement > 3:
                aligner = self._create_aligner(pyramid, pose, density)
        return aligner, result

    def _restart_from_far_landmarks(
        self, result: RefinementResult, aligner: LandmarkAligner, level: int
    ) -> RefinementResult:
        """Restart from far landmarks if near ones have few inliers or `result` has not converged.

        False matches near the camera can trap the pose in a local minimum.
        """
        pose, near_mask = result.solution.pose, result.distances < 0.5 * result.solution.depth
        lacks_near_inliers = near_mask.sum() >= 5 and result.inlier_mask[near_mask].mean() < 0.6 * result.inlier_ratio
        if result.inlier_ratio < 0.3 or (result.is_converged and not lacks_near_inliers):
            return result
        far_result = (
            aligner[aligner.compute_distances(pose) > 0.7 * result.solution.depth].align_at_level(pose, level) or result
        )
        aligner = self._reselect_landmarks(aligner, far_result.solution.pose, DEFAULT_DENSITY)
        return (
            select_best_result(result, refine_coarse_to_fine(aligner, far_result.solution.pose, [level + 1], level))
            or result
        )


def refine_coarse_to_fine(
    aligner: LandmarkAligner, pose: Array, intermediate_levels: list[int], final_level: int
) -> RefinementResult | None:
    """Align once at each of `intermediate_levels`, then up to three times at `final_level`. None on failure."""
    for level in intermediate_levels:
        align = aligner.align_at_level if level == final_level else aligner.align_subsampled
        if (result := align(pose, level)) is None:
            return None
        pose = result.solution.pose
    for _ in range(3):  # one alignment corrects only part of a large offset
        if (result := aligner.align_at_level(pose, final_level)) is None or has_converged(result, pose):
            break
        pose = result.solution.pose
    return result


def is_accurate(coarse_result: RefinementResult) -> bool:
    """Whether most landmarks have converged, so that the next coarse iteration or level would change little."""
    return coarse_result.inlier_ratio > ACCURATE_INLIER_RATIO and coarse_result.displacement < 2 * CONVERGENCE_PIXELS


def has_converged(result: RefinementResult, start_pose: Array) -> bool:
    """An orbit about a distant wall moves the camera far and its landmarks little, so the translation is tested too.

    Below GOOD_INLIER_RATIO the pose is probably wrong, so that test is skipped.
    """
    translation = float(np.linalg.norm(result.solution.pose[:3, 3] - start_pose[:3, 3]))
    is_precise = translation < MAX_FINAL_STEP_DEPTH_RATIO * result.solution.depth
    return result.is_converged and (is_precise or result.inlier_ratio < GOOD_INLIER_RATIO)


def select_best_result(*results: RefinementResult | None) -> RefinementResult | None:
    return max(filter(None, results), key=lambda result: result.inlier_ratio + 0.1 * result.is_converged, default=None)
