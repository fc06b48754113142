"""Guided matching: a search for each landmark's orientation descriptor around its projection from a rough pose."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.pnp import refine_ransac_pose, solve_pnp_ransac
from reloc_core.imaging.orientation_descriptors import DescriptorGrid
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.map.layers import Keyframes
from reloc_core.poses import Array
from reloc_core.refinement.landmark_selection import DEFAULT_DENSITY, HIGH_DENSITY, LandmarkSelector
from reloc_core.refinement.templates import TemplateSampler, select_front_facing

GRID = DescriptorGrid(side_cell_count=6, cell_size_pixels=4)
TEMPLATE_SIZE_PIXELS = 2 * GRID.radius_pixels + 9
STRIDE_PIXELS = 2  # of the image's descriptors
WINDOW_RADIUS = 4  # in search steps
INLIER_THRESHOLD_PIXELS = 2.5
MIN_LANDMARK_COUNT = 8


class ScoredPose(NamedTuple):
    pose: Array
    score: float  # the sum of the inliers' descriptor correlations, over the square root of the landmark count
    inlier_points: Array


class GuidedMatcher:
    """Matches landmarks in one image."""

    def __init__(
        self, keyframes: Keyframes, selector: LandmarkSelector, template_sampler: TemplateSampler, pyramid: Pyramid
    ) -> None:
        self._keyframes, self._selector, self._template_sampler = keyframes, selector, template_sampler
        self._image, self._camera = pyramid[0], pyramid.camera

    def update_pose(self, pose: Array, step: int) -> ScoredPose | None:
        """Search at every `step`-th descriptor around the projections from `pose`, and solve for the pose again."""
        landmarks = self._selector(pose, self._camera, HIGH_DENSITY if step == 1 else DEFAULT_DENSITY)
        landmarks, warps = select_front_facing(landmarks, self._keyframes, pose, self._camera)
        if len(landmarks) < MIN_LANDMARK_COUNT:
            return None
        templates = self._template_sampler.sample_templates(landmarks, warps, TEMPLATE_SIZE_PIXELS)
        projections = self._camera.project_points((landmarks.points - pose[:3, 3]) @ pose[:3, :3])
        spacing = step * STRIDE_PIXELS
        indices, positions, correlations = find_correlation_peaks(
            self._descriptors[::step, ::step], GRID.describe_patches(templates), projections / spacing
        )
        points, pixels = landmarks.points[indices], positions * spacing
        if not (solution := fit_pose(points, pixels, self._camera, INLIER_THRESHOLD_PIXELS, use_usac=False)):
            return None
        pose, inlier_mask = solution
        return ScoredPose(pose, float(correlations[inlier_mask].sum()) / len(landmarks) ** 0.5, points[inlier_mask])

    @cached_property
    def _descriptors(self) -> Array:
        return GRID.extract_dense_descriptors(GRID.compute_field(self._image), STRIDE_PIXELS)


def find_correlation_peaks(dense_descriptors: Array, descriptors: Array, centers: Array) -> tuple[Array, Array, Array]:
    """The indices of the `descriptors` that peak inside their window, the peaks' subpixel x and y, and their values."""
    (height, width, dimension), size = dense_descriptors.shape, 2 * WINDOW_RADIUS + 1
    origins = np.rint(centers).astype(int) - WINDOW_RADIUS
    columns, rows = (origins[..., None] + np.arange(size)).clip(0, [[width - 1], [height - 1]]).transpose(1, 0, 2)
    windows = dense_descriptors[rows[:, :, None], columns[:, None]].reshape(len(centers), -1, dimension)
    correlations = (windows @ descriptors[..., None])[..., 0]
    peak_indices = correlations.argmax(axis=1)
    peaks = np.stack([peak_indices % size, peak_indices // size], axis=1)
    indices = np.flatnonzero((np.abs(peaks - WINDOW_RADIUS) < WINDOW_RADIUS).all(axis=1))
    # Fit a parabola along each axis.
    before, values, after = (
        correlations[indices[:, None], peak_indices[indices, None] + sign * np.array([1, size])] for sign in (-1, 0, 1)
    )
    offsets = (after - before) / (2 * (2 * values - before - after) + 1e-6)
    return indices, (origins + peaks)[indices] + offsets, values[:, 0]


def fit_pose(
    points: Array, pixels: Array, camera: Camera, threshold_pixels: float, use_usac: bool
) -> tuple[Array, Array] | None:
    """The RANSAC pose refined on its inliers, and the inlier mask."""
    points, rays, threshold = points.astype(float), camera.unproject_pixels(pixels), threshold_pixels / camera.fx
    if not (solution := solve_pnp_ransac(points, rays, threshold, use_usac)):
        return None
    pose, inlier_mask = solution
    return refine_ransac_pose(pose, points[inlier_mask], rays[inlier_mask], threshold), inlier_mask
