"""One camera's measurement of a rig's base pose, and the joint pose from several."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reloc_core.geometry.uncertainty import is_within_mahalanobis_distance
from reloc_core.poses import Array, apply_pose_delta, compute_pose_delta
from reloc_core.result import Result
from reloc_core.verification.candidates import Candidate

MAX_DISAGREEMENT_SIGMAS = 5.0


@dataclass(frozen=True, eq=False)
class Measurement:
    """Poses, covariances and lengths are in the map's frame. No covariance has the error of that frame."""

    pose: Array  # of the base
    covariance: Array  # of `pose`, from the image and the map
    mount_covariance: Array  # of `pose`, from the camera's mount
    result: Result  # the camera's own, as if it were accepted
    reason: str | None  # for which the camera alone refuses it
    candidate: Candidate
    depth: float
    max_sigma: float

    @property
    def rank(self) -> float:
        return self.candidate.rank

    @property
    def optical_axis(self) -> Array:
        assert self.result.map_from_camera is not None
        return self.result.map_from_camera[:3, 2]

    def agrees_with(self, other: Measurement) -> bool:
        covariance = self.covariance + self.mount_covariance + other.covariance + other.mount_covariance
        error = compute_pose_delta(other.pose, self.pose)
        return is_within_mahalanobis_distance(error, covariance, MAX_DISAGREEMENT_SIGMAS)


def fuse_measurements(measurements: Sequence[Measurement]) -> tuple[Array, Array]:
    """The base pose and its covariance, by split covariance intersection.

    This is a Gauss-Newton step on all cameras' landmarks, with each mount free within its covariance. The mounts'
    errors are independent. The cameras share the map's errors, so the result holds for any correlation of theirs.
    """
    reference = measurements[0].pose
    deltas = np.array([compute_pose_delta(each.pose, reference) for each in measurements])
    weights = np.array([1 / np.trace(each.covariance[:3, :3]) for each in measurements])
    information = np.linalg.inv(
        [
            each.covariance * weights.sum() / weight + each.mount_covariance
            for each, weight in zip(measurements, weights)
        ]
    )
    covariance = np.linalg.inv(information.sum(axis=0))
    delta = covariance @ np.einsum("nij,nj->i", information, deltas)
    # Residuals above their expectation show that a mount is worse than stated.
    chi_squared = np.einsum("ni,nij,nj->", deltas - delta, information, deltas - delta)
    covariance *= max(1.0, chi_squared / (6 * max(1, len(measurements) - 1)))
    return apply_pose_delta(reference, delta), (covariance + covariance.T) / 2
