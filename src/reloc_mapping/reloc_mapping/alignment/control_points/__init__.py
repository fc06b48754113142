"""Aligning a map to surveyed points that are marked in its images."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import pdist

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.geometry.geodesy import geodetic_to_enu
from reloc_core.map.alignment_uncertainty import TRANSLATION
from reloc_core.poses import Array
from reloc_mapping.alignment.control_points.reader import ControlPoints
from reloc_mapping.alignment.control_points.residuals import describe_point
from reloc_mapping.alignment.control_points.triangulation import TriangulatedPoint, triangulate_points
from reloc_mapping.alignment.correspondences import MAX_RESIDUAL_RATIO, align_to_positions, require_spread
from reloc_mapping.alignment.frames import FrameFinder
from reloc_mapping.alignment.result import MapAlignment, get_focal_sigma
from reloc_mapping.capture.file_discovery import format_name_list
from reloc_mapping.fitting.similarity import compute_inlier_threshold, fit_similarity_robustly

NOUN = "control points"
MIN_POINT_COUNT = 3
MIN_INLIER_COUNT = 4  # with fewer, the others do not show which point is the outlier
MAX_OUTLIER_RATIO = 1 / 3
# A residual is no outlier within these: the triangulation's error for this many pixels, and the survey's own.
MIN_OUTLIER_PIXELS, MIN_OUTLIER_METERS = 3.0, 0.03
MIN_MIRROR_GAIN = 0.75  # in outliers: by how much the mirror image must fit better for the frame to be left-handed
MIN_LEVEL_COSINE = 0.95  # swapped axes turn points on a level plane upside down, which is refused
PLANAR_NOTE = "the points lie in one plane, so their residuals would not show swapped axes; check the new map's report"


def align_to_control_points(
    finder: FrameFinder, control_points: ControlPoints, calibration: Camera | None, tolerance: float | None
) -> MapAlignment:
    """Geodetic points are converted to east, north and up of the first one that is no outlier."""
    points, notes = triangulate_points(finder, control_points.points, calibration)
    # In capture order, in which the covariance looks for correlated residuals.
    indices = np.array([index for index, point in enumerate(points) if point.position is not None], int)
    indices = indices[np.argsort([points[index].frames[0].index for index in indices], kind="stable")]
    if len(indices) < MIN_POINT_COUNT:
        failures = [f"{point.control_point.name} {point.failure}" for point in points if point.failure]
        raise RelocError(
            f"{control_points.path}: only {len(indices)} of its {len(points)} points can be triangulated; "
            f"mark at least {MIN_POINT_COUNT}, each in 2 or more images"
            + "".join(f"; {text}" for text in (*notes, format_name_list(failures)) if text)
        )
    coordinates = np.array([point.coordinates for point in control_points.points])

    def compute_targets(datum_index: int) -> Array:
        return geodetic_to_enu(coordinates, coordinates[datum_index]) if control_points.is_geodetic else coordinates

    try:
        indices = indices[_select_inliers([points[index] for index in indices], compute_targets(0)[indices])]
        inliers, targets = [points[index] for index in indices], compute_targets(indices.min())
        names, positions = [point.control_point.name for point in inliers], np.array([p.position for p in inliers])
        alignment = align_to_positions(names, positions, targets[indices], tolerance, NOUN)
    except RelocError as error:
        raise RelocError(f"{control_points.path}: {error}") from error
    details = [
        describe_point(point, target, alignment.new_from_map, index in indices)
        for index, (point, target) in enumerate(zip(points, targets))
    ]
    normal = np.linalg.svd(targets[indices] - targets[indices].mean(0), full_matrices=False)[2][2]
    if alignment.is_mirror_ambiguous and abs(normal[2]) < MIN_LEVEL_COSINE and not control_points.is_geodetic:
        notes.append(PLANAR_NOTE)
    return replace(
        _add_focal_error(alignment, inliers, get_focal_sigma(finder.map)),
        datum=tuple(coordinates[indices.min()].tolist()) if control_points.is_geodetic else None,
        details=(*notes, *details),
    )


def _select_inliers(points: list[TriangulatedPoint], targets: Array) -> Array:
    """Raises RelocError if the points' mirror image fits better, or if too many are outliers."""
    positions, sigmas = np.array([point.position for point in points]), np.array([point.sigma for point in points])
    require_spread(positions, targets, NOUN)
    # The median of the ratios is a scale that outliers do not change.
    position_distances, target_distances = pdist(positions), pdist(targets)
    scale = np.median(target_distances / np.maximum(position_distances, 1e-12))
    min_thresholds = np.hypot(MIN_OUTLIER_PIXELS * sigmas * scale, MIN_OUTLIER_METERS)
    (fit, inlier_mask), (mirror_fit, _) = (
        fit_similarity_robustly(sign * positions, targets, min_threshold=min_thresholds) for sign in (1, -1)
    )
    errors = np.linalg.norm(
        [fit.transform_points(positions), mirror_fit.transform_points(-positions)] - targets, axis=2
    )
    thresholds = np.minimum(*(compute_inlier_threshold(fit_errors, min_thresholds) for fit_errors in errors))
    cost, mirror_cost = np.sum((errors / thresholds).clip(max=1) ** 2, axis=1)
    is_mirror_close = np.median(errors[1]) < MAX_RESIDUAL_RATIO * np.median(target_distances)
    if is_mirror_close and cost - mirror_cost > MIN_MIRROR_GAIN:
        raise RelocError(
            "the points fit only as a mirror image; check that x and y, or latitude and longitude, are not swapped"
        )
    if inlier_mask.sum() < MIN_INLIER_COUNT:
        return np.ones(len(points), bool)
    if np.mean(~inlier_mask) > MAX_OUTLIER_RATIO:
        names = [point.control_point.name for point, is_inlier in zip(points, inlier_mask) if not is_inlier]
        raise RelocError(
            f"poor fit: {len(names)} of {len(points)} {NOUN} disagree with the others; "
            f"check {format_name_list(names, 8)}"
        )
    return inlier_mask


def _add_focal_error(alignment: MapAlignment, points: list[TriangulatedPoint], focal_sigma: float) -> MapAlignment:
    """With the scene held in place, an error of the map's focal length moves its cameras along their optical axes."""
    assert alignment.uncertainty
    axes = [
        frame.pose[:3, 2] * ((point.position - frame.pose[:3, 3]) @ frame.pose[:3, 2])
        for point in points
        for frame in point.frames
    ]
    fit, covariance = alignment.new_from_map, alignment.uncertainty.covariance.copy()
    displacement = focal_sigma * fit.scale * fit.rotation @ np.mean(axes, axis=0)
    covariance[TRANSLATION, TRANSLATION] += np.outer(displacement, displacement)
    return replace(alignment, uncertainty=replace(alignment.uncertainty, covariance=covariance))
