"""The layer that records how well each added keyframe is registered in the map's frame."""

from dataclasses import dataclass

import numpy as np

from reloc_core.map.alignment_uncertainty import POSE, compute_similarity_jacobian
from reloc_core.map.layers import Keyframes
from reloc_core.poses import Array


@dataclass(frozen=True)
class KeyframeCovariances:
    """Zero for a keyframe of the first capture, which defines the frame."""

    covariances: Array  # k × 7 × 7, in the local frame: translation, then rotation and log scale about the keyframe

    def compute_pose_covariance(self, keyframes: Keyframes, keyframe_indices: Array, position: Array) -> Array:
        """What registration adds to a pose at `position`. `keyframe_indices` has an entry for each of its landmarks."""
        indices, counts = np.unique(keyframe_indices, return_counts=True)
        covariances = transport_covariances(self.covariances[indices], position - keyframes.poses[indices, :3, 3])
        covariance = np.average(covariances, axis=0, weights=counts)[POSE, POSE]
        return (covariance + covariance.T) / 2


def transport_covariances(covariances: Array, offsets: Array) -> Array:
    """Each 7×7 covariance, about the point at its offset."""
    jacobians = np.array([compute_similarity_jacobian(offset) for offset in offsets])
    return jacobians @ covariances @ jacobians.mT
