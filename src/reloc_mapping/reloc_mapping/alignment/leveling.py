"""Leveling a map from its camera orientations and its horizontal and vertical planes."""

from dataclasses import replace

import numpy as np

from reloc_core.map.alignment_uncertainty import POSE, TILT, AlignmentUncertainty
from reloc_core.map.container import Map
from reloc_core.poses import Similarity, normalize_vectors
from reloc_mapping.alignment.planes import find_plane_normals
from reloc_mapping.alignment.result import MapAlignment
from reloc_mapping.fitting.vertical import estimate_vertical


def level_map(map: Map, height: float) -> MapAlignment:
    """z is up, with the first camera `height` above the origin. x is its heading, or stays east if there is a datum."""
    poses = map.frame_poses
    normals = [
        part.map_from_local.rotation @ normal
        for part in map.parts
        for normal in find_plane_normals(part.landmarks.points, part.landmarks.normals, part.depth)
    ]
    vertical = estimate_vertical(poses, normals)
    up, origin = vertical.up, poses[0, :3, 3]
    x_axis = normalize_vectors(np.cross((0, 1, 0), up) if map.datum else np.cross(up, poses[0, :3, 0]))
    rotation = np.array([x_axis, np.cross(up, x_axis), up])
    fit = Similarity(1.0, rotation, (0, 0, height) - rotation @ origin)

    previous_uncertainty = (map.alignment or AlignmentUncertainty(origin, np.zeros((7, 7)), "")).change_frame(fit)
    if not map.datum:  # the first camera now defines position and heading, so only the scale keeps its error
        previous_uncertainty = replace(
            previous_uncertainty, center=fit.transform_points(origin), residual_metres=np.nan, is_georeference=False
        )
        previous_uncertainty = previous_uncertainty.replace_block(POSE, 0)
    tilt_from_up = np.array([-rotation[1], rotation[0]])  # an error of up toward y is a rotation about -x
    uncertainty = replace(
        previous_uncertainty.replace_block(TILT, tilt_from_up @ vertical.covariance @ tilt_from_up.T).add_source(
            "levelling"
        ),
        residual_degrees=vertical.roll_degrees,
    )
    summary = (
        f"{vertical.roll_degrees:.1f}° RMS of roll over {len(poses)} cameras; {vertical.plane_count} planes are "
        f"horizontal or vertical; level to about {vertical.sigma_degrees:.1f}°"
    )
    return MapAlignment(fit, summary, uncertainty, keeps_north=True)
