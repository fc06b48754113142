"""The map that holds a terrain."""

from typing import Any

import numpy as np

from reloc_core import Camera, Map
from reloc_core.geometry.geodesy import Datum
from reloc_core.geometry.uncertainty import UncertaintyModel
from reloc_core.map.terrain_layers import HorizonGrid, Terrain
from reloc_core.poses import Similarity


def make_terrain_map(
    terrain: Terrain, horizons: HorizonGrid, datum: Datum, vertical_datum: str, info: dict[str, Any]
) -> Map:
    """A map with no capture: it has no frames, and nothing reads its camera or its uncertainty model."""
    no_indices = np.zeros(0, int)
    return Map(
        camera=Camera(1, 1, 1, 1, 0, 0),
        map_from_local=Similarity(),
        local_poses=np.zeros((0, 4, 4)),
        frame_ids=no_indices,
        frame_names=[],
        frame_stamps=[],
        frame_capture_indices=no_indices,
        metric=True,
        info=info,
        uncertainty_model=UncertaintyModel((1.0, 1.0), 0.0, 0.0, 1.0),
        datum=datum,
        vertical_datum=vertical_datum,
        layers={"terrain": terrain, "horizons": horizons},
    )
