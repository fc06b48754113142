"""A quick estimate of how well another camera would fit a candidate's image, before a full refinement with it."""

from dataclasses import replace

import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.pnp import refine_pose
from reloc_core.poses import Array
from reloc_core.refinement.landmark_aligner import RefinementResult
from reloc_core.verification.candidates import Candidate

MIN_LANDMARK_COUNT = 60  # of the subset that is aligned
RESIDUAL_SCALE_PIXELS = 0.5


class CameraScreen:
    """Aligns a subset of the candidate's landmarks at coarser levels, where a wrong camera's outliers match too."""

    def __init__(self, candidate: Candidate) -> None:
        aligner, self._level = candidate.result.aligner, candidate.result.level + 1
        self._candidate, self._stride = candidate, max(1, len(aligner.landmarks) // MIN_LANDMARK_COUNT)
        self._aligner = aligner[:: self._stride]
        self.coarse_result = aligner.align_at_level(candidate.pose, self._level)

    def __call__(self, camera: Camera) -> float:
        """The ratio of precise inliers under `camera` to those under the candidate's own."""
        aligner = replace(self._aligner, pyramid=self._aligner.pyramid.replace_camera(camera))
        result = aligner.align_at_level(fit_pose_to_camera(self._candidate, camera), self._level + 1, iteration_count=2)
        result = result and aligner.align_at_level(result.solution.pose, self._level)
        return count_precise_inliers(result) / (count_precise_inliers(self.coarse_result, self._stride) + 1e-9)


def count_precise_inliers(result: RefinementResult | None, stride: int = 1) -> float:
    if result is None:
        return 0.0
    return float(result.inlier_mask[::stride] @ np.exp(-((result.residuals[::stride] / RESIDUAL_SCALE_PIXELS) ** 2)))


def fit_pose_to_camera(candidate: Candidate, camera: Camera) -> Array:
    """The pose at which `camera` projects the candidate's inliers nearest to their present pixels."""
    result = candidate.result
    points, pixels = result.aligner.landmarks.points[result.inlier_mask], result.pixels[result.inlier_mask]
    whitening = np.tile(np.eye(2) / result.pixel_angle, (len(points), 1, 1))
    return refine_pose(candidate.pose, points, camera.unproject_pixels(pixels), whitening, iteration_count=4).pose
