"""Pose estimates, and the model that computes their covariance with weights fitted on validation frames."""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from reloc_core.poses import Array, make_pose


@dataclass(frozen=True)
class PoseEstimate:
    """A stage's pose in the map's local frame, with the inputs of the uncertainty model."""

    pose: Array
    covariance_terms: Array  # n × 6 × 6: one for each error source, to be weighted by an UncertaintyModel
    inlier_ratio: float  # the fraction of the observations that are consistent with the pose
    depth: float  # the median over the visible points
    inlier_rays: Array
    # 6 × 6 and not weighted: from the uncertainty of the camera's calibration, and from competing poses.
    intrinsics_covariance: Array = field(default_factory=lambda: np.zeros((6, 6)))
    ambiguity_covariance: Array = field(default_factory=lambda: np.zeros((6, 6)))

    @property
    def clamped_inlier_ratio(self) -> float:
        """The inlier ratio with a positive lower bound: covariances are divided by a power of it."""
        return max(self.inlier_ratio, 0.02)


@dataclass(frozen=True)
class UncertaintyModel:
    """A stage's covariance weights and acceptance thresholds."""

    weights: tuple[float, ...]  # of an estimate's `covariance_terms`
    inlier_ratio_exponent: float  # the covariance is divided by clamped_inlier_ratio to this power
    min_inlier_ratio: float
    max_sigma: float  # of the position RMS error, in local units
    # Below this inlier ratio, a pose must score at least as high as the mirrored image: façades are often symmetric.
    mirror_inlier_ratio: float = 0.0
    # Landmarks' errors are correlated, so a view determines the intrinsics this many times worse, in variance.
    intrinsics_variance_factor: float = 6.0

    def compute_covariance(self, estimate: PoseEstimate) -> Array:
        return (
            np.tensordot(self.weights, estimate.covariance_terms, 1)
            * estimate.clamped_inlier_ratio**-self.inlier_ratio_exponent
        )


def make_map_noise_covariance(depth: float) -> Array:
    """The unscaled covariance of the map's own error: one radian, and the distance that it subtends at `depth`."""
    return np.diag([depth**2] * 3 + [1.0] * 3)


def average_poses(
    positions: Array, rotations: Rotation, weights: Array, depth: float, inlier_ratio: float = 1.0
) -> PoseEstimate:
    """The weighted mean pose. Its covariance terms are the scatter of all poses, and position and rotation floors."""
    position, rotation = np.average(positions, axis=0, weights=weights), rotations.mean(weights)
    offsets = np.c_[positions - position, (rotations * rotation.inv()).as_rotvec()]
    floors = [make_map_noise_covariance(depth) * block_mask for block_mask in np.repeat(np.eye(2), 3, axis=1)]
    covariance_terms = np.array([offsets.T @ offsets / len(offsets), *floors])
    return PoseEstimate(
        make_pose(rotation.as_matrix(), position), covariance_terms, inlier_ratio, depth, np.zeros((0, 3))
    )


def is_within_mahalanobis_distance(error: Array, covariance: Array, max_distance: float) -> bool:
    """Whether the position error and the rotation error each have a Mahalanobis distance below `max_distance`."""
    blocks = slice(0, 3), slice(3, 6)
    return all(
        error[block] @ np.linalg.solve(covariance[block, block], error[block]) < max_distance**2 for block in blocks
    )


def compute_position_rms(covariance: Array) -> float:
    """The position's root mean square error."""
    return float(np.sqrt(np.trace(covariance[:3, :3])))
