"""The covariance of a pose in its level frame, beyond what the fit's noise model gives."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from reloc_core import Camera
from reloc_core.poses import Array, compute_pose_delta
from reloc_terrain.matching.candidates import Candidate, PhotoMatcher, is_same_view
from reloc_terrain.matching.refinement import refine_camera

POSITION_FLOOR_CELLS, ROTATION_FLOOR_DEGREES = 0.2, 0.04  # errors of the whole model, which no residual shows
JACKKNIFE_BLOCK_COUNT, JACKKNIFE_ITERATIONS, JACKKNIFE_WEIGHT = 4, 3, 0.5
PRINCIPAL_POINT_SIGMA_RATIO = 0.012  # to the longer side of an uncalibrated camera's image
POSTERIOR_TEMPERATURE = 3.0  # nats, for the weights of other poses of the same view


def compute_fit_covariance(matcher: PhotoMatcher, candidate: Candidate) -> Array:
    """Adds how far the pose moves without each block of the skyline, which shows a gross error that it rests on."""
    fit, indices = candidate.fit, np.arange(len(matcher.samples))
    partial_samples = (
        matcher.samples.select_samples(np.delete(indices, block))
        for block in np.array_split(indices, JACKKNIFE_BLOCK_COUNT)
    )
    poses = [
        refine_camera(matcher.terrain, samples, fit.prior, fit.state, JACKKNIFE_ITERATIONS).state.pose
        for samples in partial_samples
    ]
    deltas = compute_pose_delta(np.array(poses), candidate.pose)
    floors = np.repeat([POSITION_FLOOR_CELLS * matcher.terrain.cell_size, math.radians(ROTATION_FLOOR_DEGREES)], 3)
    return fit.covariance[:6, :6] + JACKKNIFE_WEIGHT * deltas.T @ deltas + np.diag(floors**2)


def compute_scatter(candidates: Sequence[Candidate]) -> Array:
    """The covariance about the first candidate of those with the same view, weighted by their evidence."""
    neighbors = [candidate for candidate in candidates if is_same_view(candidate, candidates[0])]
    weights = softmax([candidate.evidence / POSTERIOR_TEMPERATURE for candidate in neighbors])
    deltas = compute_pose_delta(np.array([candidate.pose for candidate in neighbors]), candidates[0].pose)
    return deltas.T * weights @ deltas


def compute_principal_point_covariance(camera: Camera, pose: Array) -> Array:
    """An offset of the principal point looks like a rotation about the camera's x and y axes, so no fit shows it."""
    axes = np.r_[np.zeros((3, 2)), pose[:3, :2]]
    return (PRINCIPAL_POINT_SIGMA_RATIO * max(camera.size) / camera.focal_length) ** 2 * axes @ axes.T
