"""A similarity transform that varies along a capture, so that it also absorbs the capture's drift.

Each knot has seven parameters: translation, then rotation and log scale about the knot's camera. Between knots they
are a random walk, whose step size is chosen by its marginal likelihood. A capture without drift stays rigid.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from reloc_core.map.alignment_uncertainty import POSE, ROTATION, SCALE, TRANSLATION, compute_similarity_jacobian
from reloc_core.poses import Array, Similarity, compute_pose_delta, interpolate_poses
from reloc_mapping.capture.keyframe_selection import subsample_uniformly
from reloc_mapping.multiview.view_selection import compute_view_distances

MAX_KNOT_COUNT = 80
DRIFT_SIGMAS = (2e-4, 1e-3, 3e-3, 1e-2, 3e-2)  # per square root of view distance: in scene depths, and radians
MIN_LOG_LIKELIHOOD_GAIN = 2.0  # for which more drift is assumed
MIN_KNOT_DISTANCE = 0.01
ITERATION_COUNT = 3
METRIC_SCALE_SIGMA = 0.02  # between two captures that are both in meters


class Anchor(NamedTuple):
    """A frame of the source that was located in the map."""

    frame_index: int
    pose: Array
    covariance: Array


@dataclass(frozen=True)
class Deformation:
    source_poses: Array  # of all frames
    knot_indices: Array  # of frames, increasing
    knot_transforms: Sequence[Similarity]
    information: Array  # of the knots' parameters

    @classmethod
    def from_similarity(cls, source_poses: Array, frame_indices: list[int], transform: Similarity) -> Deformation:
        knot_indices = np.array(subsample_uniformly(frame_indices, MAX_KNOT_COUNT))
        return cls(source_poses, knot_indices, [transform] * len(knot_indices), np.eye(7 * len(knot_indices)))

    def compute_transform(self, frame_index: int) -> Similarity:
        """From the source's coordinates to the map's, at that frame."""
        knot, fraction = self._find_interval(frame_index)
        (first, second), source_pose = self.knot_transforms[knot : knot + 2], self.source_poses[frame_index]
        pose = interpolate_poses(first.transform_pose(source_pose), second.transform_pose(source_pose), fraction)
        scale, rotation = first.scale ** (1 - fraction) * second.scale**fraction, pose[:3, :3] @ source_pose[:3, :3].T
        return Similarity(scale, rotation, pose[:3, 3] - scale * rotation @ source_pose[:3, 3])

    def compute_pose(self, frame_index: int) -> Array:
        return self.compute_transform(frame_index).transform_pose(self.source_poses[frame_index])

    def compute_jacobian(self, frame_index: int) -> Array:
        """Of the frame's seven parameters with respect to those of all knots."""
        (knot, fraction), jacobian = self._find_interval(frame_index), np.zeros((7, len(self.knot_indices), 7))
        for index, weight in (knot, 1 - fraction), (knot + 1, fraction):
            position = self.knot_transforms[index].transform_points(self.source_poses[frame_index, :3, 3])
            jacobian[:, index] = weight * compute_similarity_jacobian(position - self.compute_knot_pose(index)[:3, 3])
        return jacobian.reshape(7, -1)

    def compute_covariances(self, frame_indices: Sequence[int]) -> Array:
        """The 7×7 covariance of each frame."""
        jacobians = np.array([self.compute_jacobian(index) for index in frame_indices])
        return jacobians @ np.linalg.inv(self.information) @ jacobians.mT

    def compute_knot_pose(self, knot: int) -> Array:
        return self.knot_transforms[knot].transform_pose(self.source_poses[self.knot_indices[knot]])

    def apply_step(self, step: Array) -> Deformation:
        transforms = []
        for knot, delta in enumerate(step.reshape(-1, 7)):
            center = self.compute_knot_pose(knot)[:3, 3]
            increment = Similarity(np.exp(delta[SCALE]), cv2.Rodrigues(delta[ROTATION])[0], center + delta[TRANSLATION])
            transforms.append(increment @ Similarity(translation=-center) @ self.knot_transforms[knot])
        return replace(self, knot_transforms=transforms)

    def _find_interval(self, frame_index: int) -> tuple[int, float]:
        """The preceding knot, and the fraction of the way to the next."""
        coordinate = float(np.interp(frame_index, self.knot_indices, np.arange(len(self.knot_indices))))
        knot = min(int(coordinate), len(self.knot_indices) - 2)
        return knot, coordinate - knot


def fit_deformation(initial: Deformation, anchors: list[Anchor], depth: float, is_metric: bool) -> Deformation:
    """`depth` is the scene's. With `is_metric`, a scale of 1 is a prior, unless the anchors contradict it."""
    fits = [solve_deformation(initial, anchors, depth, drift_sigma) for drift_sigma in DRIFT_SIGMAS]
    min_log_likelihood = max(log_likelihood for _, log_likelihood in fits) - MIN_LOG_LIKELIHOOD_GAIN
    deformation = next(fit for fit, log_likelihood in fits if log_likelihood >= min_log_likelihood)
    return apply_scale_prior(deformation, anchors[len(anchors) // 2].frame_index) if is_metric else deformation


def solve_deformation(
    deformation: Deformation, anchors: list[Anchor], depth: float, drift_sigma: float
) -> tuple[Deformation, float]:
    """Gauss-Newton. Also return the log marginal likelihood of `drift_sigma`, up to a constant."""
    knot_poses = np.array([deformation.compute_knot_pose(knot) for knot in range(len(deformation.knot_indices))])
    distances = [compute_view_distances(a, b[None], depth)[0] for a, b in pairwise(knot_poses)]
    sigmas = drift_sigma * np.outer(np.maximum(distances, MIN_KNOT_DISTANCE) ** 0.5, [depth] * 3 + [1] * 4)
    for _ in range(ITERATION_COUNT):
        system = np.vstack([linearize_drift(deformation, sigmas), linearize_anchors(deformation, anchors)])
        jacobian, residuals = system[:, :-1], system[:, -1]
        information = jacobian.T @ jacobian
        step = np.linalg.solve(information, residuals @ jacobian)
        deformation = replace(deformation.apply_step(step), information=information)
    cost = np.sum((residuals - jacobian @ step) ** 2)
    return deformation, -(cost + np.linalg.slogdet(information)[1]) / 2 - np.log(sigmas).sum()


def linearize_drift(deformation: Deformation, sigmas: Array) -> Array:
    """The whitened rows [Jacobian | residual] that tie each knot to the one before it."""
    rows, transforms = np.zeros((len(sigmas), 7, 7 * len(sigmas) + 8)), deformation.knot_transforms
    for knot in range(len(sigmas)):
        pose = deformation.compute_knot_pose(knot + 1)
        predicted_pose = transforms[knot].transform_pose(deformation.source_poses[deformation.knot_indices[knot + 1]])
        transport = compute_similarity_jacobian((predicted_pose - deformation.compute_knot_pose(knot))[:3, 3])
        rows[knot, :, 7 * knot : 7 * knot + 14] = np.hstack([-transport, np.eye(7)])
        rows[knot, POSE, -1] = compute_pose_delta(predicted_pose, pose)
        rows[knot, SCALE, -1] = np.log(transforms[knot].scale / transforms[knot + 1].scale)
    return (rows / sigmas[..., None]).reshape(sigmas.size, -1)


def linearize_anchors(deformation: Deformation, anchors: list[Anchor]) -> Array:
    return np.vstack(
        [
            np.linalg.inv(np.linalg.cholesky(covariance))
            @ np.c_[
                deformation.compute_jacobian(index)[POSE], compute_pose_delta(pose, deformation.compute_pose(index))
            ]
            for index, pose, covariance in anchors
        ]
    )


def apply_scale_prior(deformation: Deformation, frame_index: int) -> Deformation:
    row, residual = (
        deformation.compute_jacobian(frame_index)[SCALE],
        -np.log(deformation.compute_transform(frame_index).scale),
    )
    if residual**2 > 9 * (deformation.compute_covariances([frame_index])[0, SCALE, SCALE] + METRIC_SCALE_SIGMA**2):
        return deformation
    information = deformation.information + np.outer(row, row) / METRIC_SCALE_SIGMA**2
    step = np.linalg.solve(information, row * residual / METRIC_SCALE_SIGMA**2)
    return replace(deformation.apply_step(step), information=information)
