"""Registering a georeferenced map to a terrain map, by ICP from its GPS fit."""

from dataclasses import replace

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.geodesy import Datum, enu_to_geodetic, geodetic_to_enu
from reloc_core.map.container import Map
from reloc_core.poses import Array
from reloc_mapping.alignment.result import MapAlignment
from reloc_mapping.alignment.terrain.checks import check_fits, describe_correction
from reloc_mapping.alignment.terrain.icp import SurfaceIcp
from reloc_mapping.alignment.terrain.measurements import assign_bins
from reloc_mapping.alignment.terrain.prior import (
    DEFAULT_GPS_SIGMA_METERS,
    convert_datum,
    get_initial_uncertainty,
    make_prior_covariance,
)
from reloc_mapping.alignment.terrain.residuals import HORIZONTAL, SIMILARITY, SurfaceResiduals, fit_mean_plane
from reloc_terrain.frames import GridFrame
from reloc_terrain.rendering.surface import sample_heights

TERRAIN_SOURCE = "terrain"
MAX_POINT_COUNT = 30_000
MIN_COVERED_RATIO = 0.5  # of the landmarks


def align_to_terrain(map: Map, terrain_map: Map, gps_sigma: float | None = None) -> MapAlignment:
    """`gps_sigma` is that of the bias of the map's position, east and north. The result has the terrain's heights."""
    if not map.datum:
        raise RelocError(
            "has no datum for --terrain to start from; build it from photos with GPS tags, or align it with "
            "--positions of latitude and longitude first"
        )
    initial_uncertainty = get_initial_uncertainty(map)
    if TERRAIN_SOURCE in initial_uncertainty.source:
        raise RelocError("is already aligned to a terrain, which would count twice; give the map from before that")
    if gps_sigma is None and "control points" in initial_uncertainty.source:
        raise RelocError(
            "is aligned to control points, which are usually more accurate than a terrain; "
            "if they share a bias, give its sigma as --gps-sigma"
        )
    datum, datum_sigma = convert_datum(map, terrain_map)
    datum, model = _create_model(map, terrain_map, datum, initial_uncertainty.center)
    bin_indices = assign_bins(model.points[:, HORIZONTAL], model.resolution)
    prior_covariance = make_prior_covariance(map, terrain_map, gps_sigma or DEFAULT_GPS_SIGMA_METERS, datum_sigma)
    used_mask = bin_indices >= 0
    icp = SurfaceIcp(model.select_points(used_mask), bin_indices[used_mask], prior_covariance)
    fits = icp.find_fits()
    check_fits(fits, icp.relax_fit(fits[0]), prior_covariance, model.resolution)

    fit, similarity = fits[0], model.make_similarity(fits[0].parameters)
    covariance, residual = fit.covariance[SIMILARITY, SIMILARITY], float(np.sqrt(np.nanmean(fit.residuals**2)))
    uncertainty = replace(
        initial_uncertainty.add_source(TERRAIN_SOURCE),
        center=similarity.transform_points(model.center),
        covariance=(covariance + covariance.T) / 2,
        residual_metres=residual,
        residual_degrees=np.nan,
    )
    sigmas, prior_sigmas = (
        "{:.1f}, {:.1f} and {:.1f} m".format(*np.sqrt(np.diag(matrix))) for matrix in (covariance, prior_covariance)
    )
    details = (
        f"the terrain {describe_correction(fit.parameters)}",
        f"sigma east, north and up: {sigmas}; before, with the GPS bias: {prior_sigmas}",
    )
    summary = f"{residual:.1f} m RMS in height over {len(fit.residuals)} bins of {used_mask.sum():,} landmarks"
    return MapAlignment(similarity, summary, uncertainty, datum, terrain_map.vertical_datum, details=details)


def _create_model(map: Map, terrain_map: Map, datum: Datum, center: Array) -> tuple[Datum, SurfaceResiduals]:
    """Of the landmarks that the terrain covers. If the altitude of `datum` is NaN, they are put on the terrain."""
    terrain, terrain_datum = terrain_map.terrain, terrain_map.datum
    assert terrain_datum

    def convert_to_grid(points: Array) -> Array:
        geodetic = enu_to_geodetic(points, np.nan_to_num(datum))
        return GridFrame(terrain_datum).convert_points_to_grid(geodetic_to_enu(geodetic, terrain_datum))

    points, depth_vectors = _sample_landmarks(map)
    grid_points = convert_to_grid(points)
    heights = sample_heights(terrain, *grid_points.T[HORIZONTAL]) - grid_points[:, 2]
    covered_mask = np.isfinite(heights)
    if covered_mask.mean() < MIN_COVERED_RATIO:
        raise RelocError(
            f"the terrain covers {covered_mask.mean():.0%} of its landmarks, and the minimum is "
            f"{MIN_COVERED_RATIO:.0%}; give --terrain a map that includes {datum[0]:.5f},{datum[1]:.5f}"
        )
    if np.isnan(datum[2]):
        datum = datum[0], datum[1], float(np.median(heights[covered_mask]))
    points, depth_vectors = points[covered_mask], depth_vectors[covered_mask]
    grid_points = convert_to_grid(points)
    origin, *axis_ends = convert_to_grid(np.median(points, 0) + np.eye(4, 3, -1))
    grid_from_map, mean_plane = (axis_ends - origin).T, fit_mean_plane(terrain, grid_points)
    return datum, SurfaceResiduals(terrain, center, points, depth_vectors, grid_points, grid_from_map, mean_plane)


def _sample_landmarks(map: Map) -> tuple[Array, Array]:
    """About MAX_POINT_COUNT points from all submaps, and their `SurfaceResiduals.depth_vectors`."""
    rows, max_part_count = [], max(1, MAX_POINT_COUNT // len(map.parts))
    for part in map.parts:
        landmarks = part.landmarks[:: -(-len(part.landmarks) // max_part_count)]
        points = part.map_from_local.transform_points(landmarks.points)
        poses = part.keyframe_poses[landmarks.keyframe_indices]
        axes = poses[:, :3, 2]
        rows.append(np.c_[points, axes * np.vecdot(points - poses[:, :3, 3], axes)[:, None]])
    points, depth_vectors = np.hsplit(np.concatenate(rows), 2)
    return points, depth_vectors
