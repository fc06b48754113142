"""Scaling a map by one measured length."""

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.map.alignment_uncertainty import SCALE, AlignmentUncertainty
from reloc_core.map.container import Map
from reloc_core.poses import Similarity
from reloc_mapping.alignment.frames import FrameFinder
from reloc_mapping.alignment.result import MapAlignment

MIN_DISTANCE_RATIO = 0.1  # of the capture's extent
# One distance leaves no residual, so its error is assumed: that of a tape measure between two lenses, and of the map.
DISTANCE_SIGMA_METERS, MAP_SIGMA_RATIO = 0.01, 0.005


def scale_by_distance(finder: FrameFinder, first_name: str, second_name: str, distance_meters: float) -> MapAlignment:
    positions = finder.map.frame_poses[:, :3, 3]
    map_distance = float(
        np.linalg.norm(positions[finder.get_index(first_name)] - positions[finder.get_index(second_name)])
    )
    if map_distance <= MIN_DISTANCE_RATIO * np.linalg.norm(np.ptp(positions, axis=0)):
        raise RelocError(
            f"degenerate fit: {first_name} and {second_name} are close together; choose two that are far apart"
        )
    variance = (DISTANCE_SIGMA_METERS / distance_meters) ** 2 + MAP_SIGMA_RATIO**2
    summary = "none, as one distance fits exactly"
    return make_scaling(finder.map, distance_meters / map_distance, variance, "a distance", summary)


def make_scaling(map: Map, scale: float, variance: float, source: str, residual_summary: str) -> MapAlignment:
    """Scales about the center of the previous fit, which that fit determined best, or else about the origin."""
    previous_uncertainty = map.alignment or AlignmentUncertainty(np.zeros(3), np.zeros((7, 7)), "")
    fit = Similarity(scale, translation=(1 - scale) * previous_uncertainty.center)
    uncertainty = previous_uncertainty.change_frame(fit).replace_block(SCALE, variance).add_source(source)
    return MapAlignment(fit, residual_summary, uncertainty)
