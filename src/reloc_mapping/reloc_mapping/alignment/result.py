"""The result of a fit, and the map that it gives: in the new frame, with its uncertainty and any valid datum."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from reloc_core.geometry.geodesy import Datum, enu_to_geodetic, geodetic_to_enu
from reloc_core.map.alignment_uncertainty import ROTATION, SFM_FOCAL_SIGMA, AlignmentUncertainty
from reloc_core.map.container import Map
from reloc_core.poses import Similarity

MIN_ROTATION_SIGMA_DEGREES = 0.05
MAX_ROTATION_DEGREES = 5.0
MAX_SHIFT_METERS = 5000.0  # at a more distant origin, the east-north-up axes are not parallel to the old ones


@dataclass(frozen=True)
class MapAlignment:
    new_from_map: Similarity
    residual_summary: str  # for the user
    uncertainty: AlignmentUncertainty | None  # in the new frame, including what remains of earlier fits
    datum: Datum | None = None  # if the reference is geodetic
    vertical_datum: str | None = None
    keeps_north: bool = False  # whether east-north-up axes are preserved by construction
    is_mirror_ambiguous: bool = False  # whether the reference's mirror image fits about as well
    details: tuple[str, ...] = ()  # for the user: a line for each control point or marker


def apply_alignment(map: Map, alignment: MapAlignment) -> Map:
    datum, vertical_datum, uncertainty = alignment.datum, alignment.vertical_datum, alignment.uncertainty
    if uncertainty:
        is_georeference = uncertainty.is_georeference or datum is not None
        uncertainty = replace(uncertainty, focal_sigma=get_focal_sigma(map), is_georeference=is_georeference)
    if datum is None and map.datum and (alignment.keeps_north or is_east_north_up(map, alignment)):
        datum, vertical_datum = move_datum(map, alignment), map.vertical_datum
    aligned = map.transform_frame(alignment.new_from_map, metric=True)
    return replace(aligned, alignment=uncertainty, datum=datum, vertical_datum=vertical_datum if datum else None)


def get_focal_sigma(map: Map) -> float:
    """The focal length's relative error. A map of unknown scale comes from SfM, which usually estimates it."""
    return max(map.focal_sigma, map.alignment.focal_sigma if map.alignment else 0.0 if map.metric else SFM_FOCAL_SIGMA)


def is_east_north_up(map: Map, alignment: MapAlignment) -> bool:
    """Whether the fit rotates the axes of a map with a datum by at most three sigmas of the two fits."""
    rotation_vector = Rotation.from_matrix(alignment.new_from_map.rotation).as_rotvec()
    covariance = np.eye(3) * np.radians(MIN_ROTATION_SIGMA_DEGREES) ** 2
    for uncertainty in filter(None, (map.alignment, alignment.uncertainty)):
        covariance += uncertainty.covariance[ROTATION, ROTATION]
    is_small = np.linalg.norm(rotation_vector) <= np.radians(MAX_ROTATION_DEGREES)
    return bool(is_small and rotation_vector @ np.linalg.solve(covariance, rotation_vector) <= 3**2)


def move_datum(map: Map, alignment: MapAlignment) -> Datum | None:
    """The datum that preserves the geodetic position of the cameras' mean, for a frame with the same axes."""
    assert map.datum
    center = map.frame_poses[:, :3, 3].mean(0)
    new_center = alignment.new_from_map.transform_points(center)
    shift = np.linalg.norm(new_center - center)
    if shift < 1e-3:
        return map.datum
    if shift > MAX_SHIFT_METERS:
        return None
    datum = np.nan_to_num(map.datum)
    geodetic_center = enu_to_geodetic(center, datum)
    for _ in range(3):  # iterated, because the axes rotate with the datum
        datum = enu_to_geodetic(geodetic_to_enu(geodetic_center, datum) - new_center, datum)
    latitude, longitude, altitude = datum.tolist()
    return latitude, longitude, map.datum[2] if np.isnan(map.datum[2]) else altitude
