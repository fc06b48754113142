"""The layers of a terrain map.

Their grid frame is the oblique stereographic projection at the map's datum: x east and y north, in meters, with the
height as z. An azimuth is clockwise from the y axis.
"""

from dataclasses import dataclass

from reloc_core.poses import Array

MAX_TERRAIN_SIDE_CELLS = 16_384
HORIZON_UNIT_DEGREES = 0.01


@dataclass(frozen=True)
class Terrain:
    """A square grid that is centered on the datum. x grows with the column index, and y with the row index."""

    heights: Array  # float32 meters above the map's vertical datum; NaN where unknown
    cell_size: float  # meters
    water_mask: Array
    height_offset_sigma: float = 0.0  # meters: the unknown offset of all heights from the ellipsoid


@dataclass(frozen=True)
class HorizonGrid:
    """The horizons of viewpoints on the ground, for the search without a prior."""

    positions: Array  # n × 2, in the grid frame
    spacing: float  # meters between neighboring viewpoints
    elevations: Array  # n × azimuths, int16 in HORIZON_UNIT_DEGREES. The azimuths divide the circle evenly from 0
