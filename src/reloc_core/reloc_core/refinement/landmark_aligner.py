"""Patch alignment of landmarks at one pyramid level, and the resulting pose update."""

from dataclasses import dataclass, replace

import numpy as np

from reloc_core.geometry.patch_alignment import (
    PATCH_SIZE_PIXELS,
    PatchAlignment,
    align_patches,
    compute_whitening,
    extract_patches,
)
from reloc_core.geometry.pnp import PnpSolution, compute_median, refine_pose
from reloc_core.geometry.uncertainty import PoseEstimate, make_map_noise_covariance
from reloc_core.imaging.motion_blur import MAX_BLUR_RADIUS_PIXELS, NO_BLUR, MotionBlur, estimate_blur
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.map.layers import Landmarks
from reloc_core.poses import Array
from reloc_core.refinement.templates import TemplateSampler

MIN_MATCH_NCC, MIN_INLIER_NCC = 0.6, 0.72  # for a landmark to enter the pose fit, and to count as an inlier
MAX_NCC_LOSS_RATIO, CERTAIN_MATCH_NCC = 2.5, 0.85  # the loss is 1 - NCC, relative to that of the upper quartile
INLIER_THRESHOLD_PIXELS = 3.0  # reprojection error, in pixels of the level
MIN_MATCHED_LANDMARKS = 8
LANDMARK_SIGMA_PIXELS = 0.6  # a landmark's typical error, in pixels of its keyframe


@dataclass(frozen=True)
class RefinementResult:
    solution: PnpSolution
    aligner: LandmarkAligner
    level: int
    alignment: PatchAlignment
    residuals: Array  # of each landmark, in pixels of the level
    pixels: Array  # the projection of each selected landmark at the refined pose
    distances: Array  # of each landmark from the camera
    inlier_mask: Array  # the landmarks that pass MIN_INLIER_NCC and INLIER_THRESHOLD_PIXELS
    inlier_rays: Array  # in the camera frame
    displacement: float  # 90th percentile of the projections' motion in this update, in pixels of the level
    median_residual: float  # reprojection error of all landmarks above MIN_MATCH_NCC, in pixels of the level
    pixel_angle: float  # radians per pixel of the level

    @property
    def contrast(self) -> float:
        """The median ratio of image patch contrast to template contrast."""
        return compute_median(self.alignment.contrast)

    @property
    def inlier_ratio(self) -> float:
        return np.count_nonzero(self.inlier_mask) / len(self.inlier_mask)

    @property
    def is_converged(self) -> bool:
        return self.displacement < 1.5

    def to_estimate(self) -> PoseEstimate:
        # Causes of residuals, such as a rolling shutter or poor intrinsics, also add an error common to all landmarks.
        covariance_terms = np.array(
            [
                self.solution.covariance,
                make_map_noise_covariance(self.solution.depth) * (self.median_residual * self.pixel_angle) ** 2,
            ]
        )
        return PoseEstimate(
            self.solution.pose, covariance_terms, self.inlier_ratio, self.solution.depth, self.inlier_rays
        )


@dataclass(frozen=True)
class LandmarkAligner:
    """The landmarks to align, and the affine warps between their keyframes and the query image."""

    pyramid: Pyramid
    template_sampler: TemplateSampler
    keyframe_focal_length: float
    landmarks: Landmarks
    warps: Array
    keyframe_weights: Array | None = None  # with which the landmarks were selected
    blur: MotionBlur = NO_BLUR

    def __getitem__(self, indices: Array | slice) -> LandmarkAligner:
        return replace(self, landmarks=self.landmarks[indices], warps=self.warps[indices])

    def project_landmarks(self, pose: Array) -> Array:
        return self.pyramid.camera.project_points((self.landmarks.points - pose[:3, 3]) @ pose[:3, :3]).clip(-1e5, 1e5)

    def compute_distances(self, pose: Array) -> Array:
        return np.linalg.norm(self.landmarks.points - pose[:3, 3], axis=1)

    def match_image_blur(self, pose: Array, level: int) -> LandmarkAligner:
        """A copy that blurs its templates by the motion blur estimated at `level`."""
        if len(self.landmarks) < MIN_MATCHED_LANDMARKS:
            return self
        subset, level_scale = self[::2], 2**level
        templates = self.template_sampler.sample_templates(
            subset.landmarks, subset.warps * level_scale, PATCH_SIZE_PIXELS + 2 * MAX_BLUR_RADIUS_PIXELS
        )
        patches = extract_patches(self.pyramid[level], subset.project_landmarks(pose) / level_scale)
        return replace(self, blur=estimate_blur(templates, patches, level))

    def align_subsampled(self, pose: Array, level: int, iteration_count: int = 3) -> RefinementResult | None:
        """`align_at_level` with every second landmark if there are over 80: at coarse levels, patches overlap."""
        return (self[::2] if len(self.landmarks) > 80 else self).align_at_level(pose, level, iteration_count)

    def align_at_level(self, pose: Array, level: int, iteration_count: int = 3) -> RefinementResult | None:
        """Align the patches at `level` and update `pose`. None if fewer than MIN_MATCHED_LANDMARKS match."""
        if len(self.landmarks) < MIN_MATCHED_LANDMARKS:
            return None
        camera, level_scale, initial_pixels = self.pyramid.camera, 2**level, self.project_landmarks(pose)
        templates = self.template_sampler.sample_templates(
            self.landmarks, self.warps * level_scale, PATCH_SIZE_PIXELS + 2 + 2 * self.blur.compute_radius(level)
        )
        alignment = align_patches(
            self.blur.blur_patches(templates, level), self.pyramid[level], initial_pixels / level_scale, iteration_count
        )
        matched_indices = select_matches(alignment.ncc_scores)
        if len(matched_indices) < MIN_MATCHED_LANDMARKS:
            return None

        # In radians.
        pixel_angle, keyframe_pixel_angle = (
            level_scale / camera.focal_length,
            1 / min(self.keyframe_focal_length, camera.focal_length),
        )
        min_variance = (LANDMARK_SIGMA_PIXELS * keyframe_pixel_angle) ** 2 + (0.15 * pixel_angle) ** 2
        whitening = compute_whitening(alignment.covariance[matched_indices] * pixel_angle**2 + min_variance * np.eye(2))
        rays = camera.unproject_pixels(alignment.pixels[matched_indices] * level_scale)
        solution = refine_pose(
            pose, self.landmarks.points[matched_indices], rays, whitening, iteration_count=5, min_step=1.0
        )

        pixels, distances = self.project_landmarks(solution.pose), self.compute_distances(solution.pose)
        residuals = np.hypot(*(pixels / level_scale - alignment.pixels).T)
        inlier_mask = (residuals < INLIER_THRESHOLD_PIXELS) & (alignment.ncc_scores > MIN_INLIER_NCC)
        displacement = np.sort(np.hypot(*(pixels - initial_pixels).T))[len(initial_pixels) * 9 // 10] / level_scale
        return RefinementResult(
            solution,
            self,
            level,
            alignment,
            residuals,
            pixels,
            distances,
            inlier_mask,
            rays[inlier_mask[matched_indices]],
            displacement,
            compute_median(residuals[alignment.ncc_scores > MIN_MATCH_NCC]),
            pixel_angle,
        )


def select_matches(ncc_scores: Array) -> Array:
    """The landmarks that enter the pose fit. Where true matches score high, one that scores much lower is false."""
    ranked_scores = np.sort(ncc_scores[ncc_scores > MIN_MATCH_NCC])[::-1].tolist()
    if len(ranked_scores) < MIN_MATCHED_LANDMARKS:
        return np.zeros(0, int)
    threshold = min(1 - MAX_NCC_LOSS_RATIO * (1 - ranked_scores[len(ranked_scores) // 4]), CERTAIN_MATCH_NCC)
    threshold = min(threshold, ranked_scores[MIN_MATCHED_LANDMARKS - 1])
    return np.flatnonzero(ncc_scores >= max(threshold, ranked_scores[-1]))
