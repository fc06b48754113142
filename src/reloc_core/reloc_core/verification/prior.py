"""A prior on the position, and how it separates poses that the image supports equally."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.poses import Array, Similarity
from reloc_core.runtime.arguments import parse_position
from reloc_core.verification.verifier import RankedPose

MIN_INSIDE_RANK_RATIO = 0.8  # of the best pose inside a prior to the best of all. Identical places reach 0.9
# A competitor is excluded only beyond the radius and this many times the best pose's distance, plus a margin that
# covers the error of its position. Otherwise noise would decide between two poses on both sides of the boundary.
MIN_DISTANCE_RATIO, MARGIN_DEPTH_RATIO = 1.25, 0.1


@dataclass(frozen=True)
class Prior:
    """The camera is within `radius` of `position`, in the map's frame and units.

    No pose outside a strict prior is returned. Any other prior only orders the search and separates identical places.
    """

    position: Sequence[float] | Array  # stored as a tuple
    radius: float
    is_strict: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "position", tuple(parse_position(self.position, "position").tolist()))
        if not (isinstance(self.radius, Real) and self.radius > 0):
            raise RelocError(f"radius must be a number above 0; got {self.radius!r:.30}")

    def compute_distance(self, pose: Array) -> float:
        return float(np.linalg.norm(pose[:3, 3] - self.position))

    def contains_pose(self, pose: Array, margin: float = 0.0) -> bool:
        return self.compute_distance(pose) <= self.radius + margin

    def forbids_pose(self, pose: Array | None) -> bool:
        return self.is_strict and pose is not None and not self.contains_pose(pose)

    def transform_frame(self, new_from_old: Similarity) -> Prior:
        position = new_from_old.transform_points(np.array(self.position))
        return Prior(position, self.radius * new_from_old.scale, self.is_strict)


def parse_optional_prior(value: object) -> Prior | None:
    if not isinstance(value, Prior | None):
        raise RelocError(f"prior must be a Prior or None; got {type(value).__name__}")
    return value


def select_by_prior[T: RankedPose](best: T, best_inside: T | None) -> T:
    """The best pose inside the prior, unless the image supports `best` clearly better."""
    return best_inside if best_inside and best_inside.rank > MIN_INSIDE_RANK_RATIO * best.rank else best


def is_excluded_by_prior(prior: Prior | None, pose: Array, best_pose: Array, depth: float) -> bool:
    """Whether `pose` does not compete with `best_pose`. Every pose competes with one outside the prior."""
    if prior is None or not prior.contains_pose(best_pose):
        return False
    max_distance = max(prior.radius, MIN_DISTANCE_RATIO * prior.compute_distance(best_pose))
    return prior.compute_distance(pose) > max_distance + MARGIN_DEPTH_RATIO * depth
