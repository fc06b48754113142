"""Resampling elevation files into one grid in the grid frame."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.geodesy import Datum
from reloc_core.map.terrain_layers import MAX_TERRAIN_SIDE_CELLS
from reloc_core.poses import Array
from reloc_terrain.building.elevation_file import ElevationFile
from reloc_terrain.building.geoid import VerticalReference
from reloc_terrain.building.raster_file import open_raster
from reloc_terrain.building.sampling import sample_file
from reloc_terrain.frames import create_grid_projection

MAX_EXTENT_METERS = 400_000  # The grid frame's scale error is 5e-4 in the corners of this square.
MAX_CELL_COUNT = 4096**2
BATCH_CELL_COUNT = 2**18
BLEND_CELLS = 16  # the width of the transition from one tile to another that it overlaps
MARGIN_EDGE_CELLS = 3  # the width over which the kernel mixes a margin of zeros with the ground
MAX_OVERLAP_DIFFERENCE_METERS = 50.0  # of the median between two tiles
MIN_OVERLAP_CELL_COUNT = 100


@dataclass(frozen=True)
class GridLayout:
    datum: Datum
    cell_size: float
    shape: tuple[int, int]

    def find_window(self, file: ElevationFile) -> tuple[slice, slice]:
        """The rows and the columns that contain the file."""
        x, y = create_grid_projection(self.datum)(*file.compute_footprint())
        margin = file.compute_pixel_sides().max() / self.cell_size + 2
        rows, columns = (
            slice(max(0, math.floor(indices.min() - margin)), min(count, math.ceil(indices.max() + margin)))
            for coordinates, count in zip((y, x), self.shape)
            for indices in [coordinates / self.cell_size + (count - 1) / 2]
        )
        return rows, columns

    def convert_cells_to_geodetic(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        y, x = ((indices - (count - 1) / 2) * self.cell_size for indices, count in zip((rows, columns), self.shape))
        return create_grid_projection(self.datum)(x, y, inverse=True)


def plan_grid(files: list[ElevationFile], name: str) -> GridLayout:
    """The grid that contains `files`, at their finest resolution if the limits allow. `name` is for errors."""
    longitudes, latitudes = np.concatenate([file.compute_footprint() for file in files], axis=1)
    datum = float(latitudes[0]), float(longitudes[0]), 0.0
    for _ in range(3):  # Centering in the projection also works across the antimeridian and around a pole.
        projection = create_grid_projection(datum)
        points = np.array(projection(longitudes, latitudes)).clip(-1e7, 1e7)
        x, y = (points.min(1) + points.max(1)) / 2
        longitude, latitude = projection(x, y, inverse=True)
        datum = round(latitude, 6), round(longitude, 6), 0.0
    width, height = 2 * np.abs(create_grid_projection(datum)(longitudes, latitudes)).max(1)
    if not (width <= MAX_EXTENT_METERS and height <= MAX_EXTENT_METERS):
        raise RelocError(
            f"{name}: the terrain spans more than the limit of {MAX_EXTENT_METERS / 1000:.0f} km a side; "
            "give fewer and adjacent tiles, or crop it with gdalwarp -te"
        )
    cell_size = max(
        min(file.compute_resolution() for file in files),
        math.sqrt(width * height / MAX_CELL_COUNT),
        max(width, height) / (MAX_TERRAIN_SIDE_CELLS - 1),
    )
    return GridLayout(datum, float(cell_size), (round(height / cell_size) + 1, round(width / cell_size) + 1))


class Mosaic:
    """Where files overlap, the one that was added first is kept."""

    def __init__(self, layout: GridLayout, vertical_reference: VerticalReference) -> None:
        self._layout, self._vertical_reference = layout, vertical_reference
        self.heights = np.full(layout.shape, np.nan, np.float32)
        self.flat_mask = np.zeros(layout.shape, bool)  # where the source is exactly flat

    def add_file(self, file: ElevationFile) -> None:
        window = self._layout.find_window(file)
        new_heights, new_flat_mask = self._resample_file(file, *window)
        heights = self.heights[window]
        differences = new_heights - heights
        # A flat region may be a margin that is filled with zeros, so the ground of another tile replaces it.
        margin_mask = self.flat_mask[window] & (differences > MAX_OVERLAP_DIFFERENCE_METERS)
        margin_mask = cv2.dilate(margin_mask.view(np.uint8), None, iterations=MARGIN_EDGE_CELLS).view(bool)
        added_mask = (margin_mask | np.isnan(heights)) & np.isfinite(new_heights)
        overlap_mask = np.isfinite(differences) & ~new_flat_mask & ~margin_mask
        if overlap_mask.any():
            _check_overlap(file, differences[overlap_mask])
            distances = cv2.distanceTransform((~added_mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
            heights[overlap_mask] += (differences * (1 - distances.clip(max=BLEND_CELLS) / BLEND_CELLS))[overlap_mask]
        heights[added_mask] = new_heights[added_mask]
        self.flat_mask[window][added_mask] = new_flat_mask[added_mask]

    def _resample_file(self, file: ElevationFile, rows: slice, columns: slice) -> tuple[Array, Array]:
        shape = self.heights[rows, columns].shape
        heights, flat_mask = np.full(shape, np.nan, np.float32), np.zeros(shape, bool)
        with open_raster(file.path) as dataset:
            for start in range(0, heights.size, BATCH_CELL_COUNT):
                indices = np.arange(start, min(start + BATCH_CELL_COUNT, heights.size))
                geodetic = np.array(
                    self._layout.convert_cells_to_geodetic(
                        rows.start + indices // shape[1], columns.start + indices % shape[1]
                    )
                )
                points = np.array(file.convert_geodetic_to_pixels(*geodetic)[::-1])
                inside_mask = ((points >= 0) & (points <= np.reshape(file.shape, (2, 1)))).all(0)
                if inside_mask.any():
                    indices = indices[inside_mask]
                    samples, flat_mask.flat[indices] = sample_file(file, dataset, points[:, inside_mask] - 0.5)
                    offsets = self._vertical_reference.compute_offsets(file, *geodetic[:, inside_mask])
                    heights.flat[indices] = samples + offsets
        return heights, flat_mask


def _check_overlap(file: ElevationFile, differences: Array) -> None:
    if len(differences) < MIN_OVERLAP_CELL_COUNT:
        return
    if (difference := abs(np.median(differences))) > MAX_OVERLAP_DIFFERENCE_METERS:
        raise RelocError(
            f"{file.path}: its heights differ by {difference:,.0f} m from those of a tile that it overlaps; "
            "check --height-unit and --heights, and give only elevation files"
        )
