"""The uncertainty of the similarity transform that was fitted between a map and a reference frame."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from reloc_core.poses import Array, Similarity

TRANSLATION, ROTATION, SCALE = slice(0, 3), slice(3, 6), 6  # indices of the seven parameters
TILT, POSE = slice(3, 5), slice(0, 6)
SFM_FOCAL_SIGMA = 0.01  # the relative error of a focal length that SfM estimates
GENERATORS = np.cross(np.eye(3)[:, None], np.eye(3))  # [axis, i, j] is component j of axis × e_i


@dataclass(frozen=True)
class AlignmentUncertainty:
    """`covariance` is 7×7, in the map's frame: translation of `center`, then rotation and log scale about it."""

    center: Array
    covariance: Array
    source: str  # what was fitted, as in "6 positions"
    residual_metres: float = math.nan  # RMS; NaN if no position was fitted
    residual_degrees: float = math.nan  # RMS; NaN if no direction was fitted
    is_georeference: bool = False  # whether the reference frame is the Earth
    focal_sigma: float = 0.0  # the relative error of the focal length that the map was built with

    def compute_pose_covariance(self, position: Array) -> Array:
        """The 6×6 covariance that the fit adds to a pose at `position`."""
        jacobian = compute_pose_jacobian(position - self.center)
        covariance = jacobian @ self.covariance @ jacobian.T
        return (covariance + covariance.T) / 2

    def replace_block(self, parameters: slice | int, block: Array | float) -> AlignmentUncertainty:
        """A copy in which `parameters` have the covariance `block`, and are uncorrelated with the others."""
        covariance = self.covariance.copy()
        covariance[parameters] = covariance[:, parameters] = 0
        covariance[parameters, parameters] = block
        return replace(self, covariance=covariance)

    def add_source(self, source: str) -> AlignmentUncertainty:
        sources = [existing for existing in self.source.split(", ") if existing not in ("", source)]
        return replace(self, source=", ".join([*sources, source]))

    def change_frame(self, new_from_map: Similarity) -> AlignmentUncertainty:
        return replace(
            self,
            center=new_from_map.transform_points(self.center),
            covariance=transform_similarity_covariance(new_from_map, self.covariance),
            residual_metres=self.residual_metres * new_from_map.scale,
        )


def compute_focal_covariance(pose: Array, depth: float, focal_sigma: float) -> Array:
    """The 6×6 covariance that a map's `focal_sigma` adds along the optical axis of a camera with its own calibration.

    A focal length error scales the map's depths. That cancels only for an image with the same error.
    """
    displacement = np.concatenate([pose[:3, 2] * depth * focal_sigma, np.zeros(3)])
    return np.outer(displacement, displacement)


def compute_pose_jacobian(offset: Array) -> Array:
    """The 6×7 Jacobian of a pose at `offset` from the center with respect to the seven parameters."""
    jacobian = np.eye(6, 7)
    jacobian[TRANSLATION, ROTATION], jacobian[TRANSLATION, SCALE] = (offset @ GENERATORS).T, offset
    return jacobian


def compute_similarity_jacobian(offset: Array) -> Array:
    """The 7×7 Jacobian of the seven parameters about a point at `offset` from the center."""
    return np.vstack([compute_pose_jacobian(offset), np.eye(7)[SCALE]])


def transform_similarity_covariance(new_from_map: Similarity, covariance: Array) -> Array:
    """Express one or several 7×7 covariances in another frame."""
    jacobian = block_diag(new_from_map.scale * new_from_map.rotation, new_from_map.rotation, 1)
    return jacobian @ covariance @ jacobian.T
