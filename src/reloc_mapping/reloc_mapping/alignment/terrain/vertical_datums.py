"""Conversion of altitudes between the ellipsoid and sea level."""

import numpy as np

from reloc_core.poses import Array
from reloc_terrain.geoid_grid import find_geoid_file, sample_geoid_heights


def compute_altitude_offsets(geodetic: Array, source_datum: str | None, target_datum: str | None) -> Array | None:
    """What to add to the altitudes of `geodetic`. None if a vertical datum is unknown, or a geoid grid is missing."""
    if not {source_datum, target_datum} <= {"ellipsoid", "sea_level"}:
        return None
    latitudes, longitudes, _ = geodetic.T
    zeros = np.zeros_like(latitudes)
    if source_datum == target_datum:
        return zeros
    if not (path := find_geoid_file()):
        return None
    return sample_geoid_heights(path, longitudes, latitudes) * (1 if target_datum == "ellipsoid" else -1)
