"""A sample of a terrain's surface, for reloc/map_points."""

import math

import numpy as np

from reloc_core import Map
from reloc_core.poses import Array

MAX_POINT_COUNT = 250_000  # The executor converts them, so more would delay TF and the diagnostics.


def sample_terrain_points(map: Map) -> Array:
    """A regular grid in the map's frame, without the voids."""
    from reloc_terrain.frames import GridFrame

    assert map.datum
    terrain = map.terrain
    stride = math.ceil(math.sqrt(terrain.heights.size / MAX_POINT_COUNT))
    y, x = ((np.arange(0, count, stride) - (count - 1) / 2) * terrain.cell_size for count in terrain.heights.shape)
    points = np.dstack([*np.meshgrid(x, y), terrain.heights[::stride, ::stride]]).reshape(-1, 3)
    return GridFrame(map.datum).convert_points_to_map(points[np.isfinite(points[:, 2])])
