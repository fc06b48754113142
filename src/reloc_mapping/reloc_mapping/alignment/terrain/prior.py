"""What is known of a map's position on the Earth before it is registered to a terrain."""

import numpy as np
from scipy.linalg import block_diag

from reloc_core.geometry.geodesy import Datum
from reloc_core.map.alignment_uncertainty import AlignmentUncertainty
from reloc_core.map.container import Map
from reloc_core.poses import Array
from reloc_mapping.alignment.result import get_focal_sigma
from reloc_mapping.alignment.terrain.vertical_datums import compute_altitude_offsets

DEFAULT_GPS_SIGMA_METERS = 20.0  # of the bias that all tags share, east and north; no residual of their fit shows it
VERTICAL_SIGMA_RATIO = 2.0  # of the bias in altitude to the horizontal one
UNKNOWN_DATUM_SIGMA_METERS, UNKNOWN_ALTITUDE_SIGMA_METERS = 40.0, 1000.0
# Of the rotation in radians, and of the log scale.
MIN_RELATIVE_SIGMA, DEFAULT_RELATIVE_SIGMA = 0.001, 0.02
# The errors that all cells share: the model's own georeferencing, and a closed canopy or snow cover.
TERRAIN_SHIFT_SIGMA_CELLS, TERRAIN_HEIGHT_SIGMA_METERS = 0.05, 7.0
MIN_FOCAL_SIGMA, RELIEF_GAIN_SIGMA = 1e-4, 0.5


def convert_datum(map: Map, terrain_map: Map) -> tuple[Datum, float]:
    """The map's datum in the terrain's vertical datum, and the sigma that this adds. An unknown altitude stays NaN."""
    assert map.datum
    latitude, longitude, altitude = map.datum
    if np.isnan(altitude):
        return map.datum, UNKNOWN_ALTITUDE_SIGMA_METERS
    offset = compute_altitude_offsets(np.array(map.datum), map.vertical_datum, terrain_map.vertical_datum)
    if offset is None:
        return map.datum, UNKNOWN_DATUM_SIGMA_METERS
    return (latitude, longitude, altitude + float(offset)), 0.0


def get_initial_uncertainty(map: Map) -> AlignmentUncertainty:
    """A capture format that states a datum gives no covariance."""
    covariance = np.diag([0] * 3 + [DEFAULT_RELATIVE_SIGMA**2] * 4)
    return map.alignment or AlignmentUncertainty(map.frame_poses[:, :3, 3].mean(0), covariance, "")


def make_prior_covariance(map: Map, terrain_map: Map, gps_sigma: float, datum_sigma: float) -> Array:
    """Of the parameters of `SurfaceResiduals`."""
    terrain, altitude_sigma = terrain_map.terrain, np.hypot(VERTICAL_SIGMA_RATIO * gps_sigma, datum_sigma)
    bias_sigmas = np.array([gps_sigma, gps_sigma, altitude_sigma, *[MIN_RELATIVE_SIGMA] * 4])
    # `height_offset_sigma` is relative to the ellipsoid, so it does not apply to heights known to be above sea level.
    is_sea_level = terrain_map.info.get("source_vertical_datums") == ["sea_level"] == [terrain_map.vertical_datum]
    height_sigma = np.hypot(TERRAIN_HEIGHT_SIGMA_METERS, 0 if is_sea_level else terrain.height_offset_sigma)
    shift_sigma, focal_sigma = TERRAIN_SHIFT_SIGMA_CELLS * terrain.cell_size, max(get_focal_sigma(map), MIN_FOCAL_SIGMA)
    nuisance_sigmas = np.array([shift_sigma, shift_sigma, height_sigma, focal_sigma, RELIEF_GAIN_SIGMA])
    return block_diag(get_initial_uncertainty(map).covariance + np.diag(bias_sigmas**2), np.diag(nuisance_sigmas**2))
