"""Elevation files in, a terrain map out."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pyproj import network

from reloc_core import Map, RelocError
from reloc_core.geometry.geodesy import Datum
from reloc_core.map.terrain_layers import Terrain
from reloc_terrain.building.elevation_file import ElevationFile, read_elevation_header
from reloc_terrain.building.geoid import select_vertical_reference
from reloc_terrain.building.horizon_grid import ProgressTracker, compute_horizon_grid, ignore_progress
from reloc_terrain.building.mosaic import Mosaic, plan_grid
from reloc_terrain.building.raster_file import list_elevation_files
from reloc_terrain.building.reference_systems import ReadOptions
from reloc_terrain.building.regions import fill_small_voids, find_water
from reloc_terrain.terrain_map import make_terrain_map

MIN_KNOWN_CELL_COUNT = 32**2
MIN_RELIEF_METERS = 1.0
HEIGHT_STEP_RATIO = 1 / 256  # to the cell size. Heights are rounded to a power of two below that, to compress well
NO_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class ElevationModel:
    terrain: Terrain
    datum: Datum
    vertical_datum: str
    info: dict[str, Any]


def build_terrain_map(
    paths: Iterable[str | Path], options: ReadOptions = NO_OPTIONS, track_progress: ProgressTracker = ignore_progress
) -> Map:
    """`paths` are GeoTIFF files, SRTM tiles, or directories of them."""
    model = read_elevation_model(paths, options, track_progress)
    horizons = compute_horizon_grid(model.terrain, track_progress)
    return make_terrain_map(model.terrain, horizons, model.datum, model.vertical_datum, model.info)


@contextmanager
def disable_proj_network() -> Iterator[None]:
    """With PROJ_NETWORK=ON, PROJ would download the grids of datum shifts."""
    was_enabled = network.is_network_enabled()
    network.set_network_enabled(False)
    try:
        yield
    finally:
        network.set_network_enabled(was_enabled)


@disable_proj_network()
def read_elevation_model(
    paths: Iterable[str | Path], options: ReadOptions = NO_OPTIONS, track_progress: ProgressTracker = ignore_progress
) -> ElevationModel:
    files = [read_elevation_header(path, options) for path in list_elevation_files(map(Path, paths))]
    _check_options(files)
    name = f"{files[0].path}" + (f" and {len(files) - 1} more" if files[1:] else "")
    layout, vertical_reference = plan_grid(files, name), select_vertical_reference(files)
    mosaic = Mosaic(layout, vertical_reference)
    for file in track_progress(sorted(files, key=ElevationFile.compute_resolution), "Reading tiles", len(files)):
        mosaic.add_file(file)
    _check_relief(name, mosaic)
    filled_cell_count = fill_small_voids(mosaic.heights)
    water_mask = find_water(mosaic.heights, mosaic.flat_mask, layout.cell_size)
    height_step = 2.0 ** math.floor(math.log2(HEIGHT_STEP_RATIO * layout.cell_size))
    heights = np.round(mosaic.heights / height_step) * height_step
    info = {
        "terrain_files": [file.path.name for file in files],
        "source_resolution": min(file.compute_resolution() for file in files),
        "source_vertical_datums": sorted({file.reference_system.vertical_datum for file in files}),
        "geoid": vertical_reference.geoid_path and vertical_reference.geoid_path.name,
        "filled_cell_count": filled_cell_count,
    }
    terrain = Terrain(heights, layout.cell_size, water_mask, vertical_reference.offset_sigma)
    return ElevationModel(terrain, layout.datum, vertical_reference.datum, info)


def _check_options(files: list[ElevationFile]) -> None:
    """An option that every file contradicts would have no effect."""
    if not files:
        raise RelocError("no elevation file was given; give a GeoTIFF or an SRTM tile")
    if options := frozenset.intersection(*(file.reference_system.contradicted_options for file in files)):
        raise RelocError(
            f"{files[0].path}: states another value than {min(options)} gives; "
            "omit the option, or correct the file with gdal_edit"
        )


def _check_relief(name: str, mosaic: Mosaic) -> None:
    known_mask = np.isfinite(mosaic.heights)
    if (known_count := known_mask.sum()) < MIN_KNOWN_CELL_COUNT:
        raise RelocError(
            f"{name}: has {known_count} cells with a height, fewer than the minimum of {MIN_KNOWN_CELL_COUNT}; "
            "give a model that covers the camera and the mountains that it sees"
        )
    if mosaic.flat_mask[known_mask].all() or np.ptp(mosaic.heights[known_mask]) < MIN_RELIEF_METERS:
        raise RelocError(f"{name}: is flat, so it has no skyline; give a model with hills or mountains")
