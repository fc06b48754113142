"""Checks of a fit against the map's existing up direction and scale."""

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.map.alignment_uncertainty import SCALE
from reloc_core.map.container import Map
from reloc_core.poses import estimate_up
from reloc_mapping.alignment.result import MapAlignment

MAX_SCALE_CHANGE = 0.05  # depth sensors and wheel odometry stay within it
MIN_UPRIGHT_COSINE = 0.8  # between the estimated up and z, for z to count as vertical
MAX_INVERTED_COSINE = -0.7
MIN_ZENITH_COSINE = 0.99  # between the mean optical axis and z, for the cameras to count as facing straight up


def check_scale(map: Map, alignment: MapAlignment) -> None:
    """Raise RelocError if `alignment` rescales a metric map by more than the error of its scale allows."""
    scale = alignment.new_from_map.scale
    limit = max(MAX_SCALE_CHANGE, 3 * np.sqrt(map.alignment.covariance[SCALE, SCALE]) if map.alignment else 0)
    if map.metric and abs(np.log(scale)) > np.log1p(limit):
        raise RelocError(
            f"the fit scales a metric map by {scale:.4g}, and the limit is {limit:.0%}; check that the reference is in "
            "metres, or give --allow-rescale if the map's scale is wrong"
        )


def check_up_direction(map: Map, alignment: MapAlignment, is_z_up: bool) -> None:
    """Raise RelocError if `alignment` inverts the map's up direction. `is_z_up`: the reference's z is a height.

    Positions at one height fit equally well with x and y swapped, so a small residual does not exclude this.
    """
    poses, rotation = map.frame_poses, alignment.new_from_map.rotation
    up = estimate_up(poses)
    was_z_up = bool(map.datum) or up[2] > MIN_UPRIGHT_COSINE
    was_z_down = up[2] < -MIN_UPRIGHT_COSINE
    # In a nadir survey with one heading, `up` is horizontal, and only the optical axes show the inversion.
    faces_zenith = rotation[2] @ poses[:, :3, 2].mean(0) > MIN_ZENITH_COSINE
    if (
        (was_z_up and rotation[2, 2] < MAX_INVERTED_COSINE)
        or (is_z_up and (rotation[2] @ up < -0.1 or faces_zenith))
        or (alignment.is_mirror_ambiguous and not was_z_down and rotation[2] @ up < MAX_INVERTED_COSINE)
    ):
        raise RelocError(
            "the fit turns the map upside down; check that x and y are not swapped and that z points up, "
            "or give --allow-flip if it points down"
        )
