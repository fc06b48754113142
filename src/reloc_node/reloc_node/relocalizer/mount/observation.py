"""The inputs and the output of the mount's checks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reloc_core.geometry.uncertainty import compute_position_rms
from reloc_core.poses import Array, compute_pose_delta
from reloc_core.transforms import transform_pose_with_covariance

ALTERNATIVE_WEIGHT = 1 / 6  # puts an alternative inside the 95% ellipsoid, whose χ² is 12.6 in six dimensions
ISOTROPIC_WEIGHT = 0.002  # for the error of the alternative itself


class Fault(NamedTuple):
    reason: str
    detail: str


@dataclass(frozen=True)
class Mount:
    frame: str
    stereo_offset: tuple[float, ...]  # distinguishes the two cameras of a pair that share `frame`
    camera_from_base: Array
    alternatives: list[Array] = field(default_factory=list)  # other values that TF and CameraInfo allow
    optical_descendants: dict[str, Array] = field(default_factory=dict)  # frame_from_descendant, by name

    def has_same_source(self, other: Mount) -> bool:
        return (self.frame, self.stereo_offset) == (other.frame, other.stereo_offset)


@dataclass(frozen=True)
class Observation:
    """A located image, with its stated mount and the odometry of its stamp."""

    stamp: float
    map_from_camera: Array
    covariance: Array
    mount: Mount
    odom_from_base: Array | None = None
    is_moving: Callable[[], bool] = lambda: False  # by odometry; computed only for the few images that need it
    georeference_covariance: Array | None = None  # the part of `covariance` that all poses share

    @cached_property
    def map_from_base(self) -> Array:
        return self.map_from_camera @ self.mount.camera_from_base

    @cached_property
    def sigmas(self) -> Array:
        """Of the camera's position and rotation in the map, in metres and degrees."""
        covariance = self.covariance - (0 if self.georeference_covariance is None else self.georeference_covariance)
        return np.array([compute_position_rms(covariance), np.degrees(compute_position_rms(covariance[3:, 3:]))])

    def compute_base_estimate(self, alternatives: list[Array]) -> tuple[Array, Array]:
        """The base's pose, with a covariance that covers `mount.alternatives` and `alternatives`."""
        pose, covariance = transform_pose_with_covariance(
            self.map_from_camera, self.covariance, self.mount.camera_from_base
        )
        for camera_from_base in (*self.mount.alternatives, *alternatives):
            error = compute_pose_delta(self.map_from_camera @ camera_from_base, pose)
            for axes in (slice(0, 3), slice(3, 6)):  # uncorrelated, since a 180° rotation has either sign
                outer_product = np.outer(error[axes], error[axes])
                covariance[axes, axes] += (
                    ALTERNATIVE_WEIGHT * outer_product + ISOTROPIC_WEIGHT * outer_product.trace() * np.eye(3)
                )
        return pose, covariance
