"""Elevation files of one analytic surface, which is smooth everywhere on the Earth."""

import warnings

import numpy as np
import rasterio
from pyproj import CRS, Transformer
from rasterio import Affine

from reloc_terrain.frames import create_grid_projection

UTM_CRS = "EPSG:32632"
UTM_TRANSFORM = Affine(30, 0, 600_000, 0, -30, 5_150_000)


def compute_true_heights(longitudes, latitudes):
    longitudes, latitudes = np.radians(longitudes), np.radians(latitudes)
    x, y, z = 6.371e6 * np.array([*np.cos(latitudes) * [np.cos(longitudes), np.sin(longitudes)], np.sin(latitudes)])
    return 1000 + 200 * (np.sin(x / 700) + np.sin(y / 600) + np.sin(z / 800))


def make_tile_heights(crs=UTM_CRS, transform=UTM_TRANSFORM, shape=(64, 64)):
    rows, columns = np.indices(shape) + 0.5
    transformer = Transformer.from_crs(CRS(crs).to_2d(), "EPSG:4326", always_xy=True)
    return compute_true_heights(*transformer.transform(*transform @ (columns, rows))).astype(np.float32)


def write_tile(path, heights=None, crs=UTM_CRS, transform=UTM_TRANSFORM, attributes=None, mask=None, **profile):
    """`heights` may have several bands. `attributes` are set on the dataset, such as `units`."""
    bands = np.array(make_tile_heights(crs, transform) if heights is None else heights, ndmin=3)
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.open(path, "w", "GTiff", *bands.shape[::-1], crs, transform, bands.dtype, **profile) as dataset,
    ):
        dataset.write(bands)
        for name, value in (attributes or {}).items():
            setattr(dataset, name, value)
        if mask is not None:
            dataset.write_mask(mask)
    return path


def compute_cell_coordinates(model):
    """The longitude and the latitude of each cell of an ElevationModel."""
    shape, cell_size = model.terrain.heights.shape, model.terrain.cell_size
    y, x = (np.indices(shape) - (np.reshape(shape, (2, 1, 1)) - 1) / 2) * cell_size
    return create_grid_projection(model.datum)(x, y, inverse=True)


def compute_height_errors(model):
    return model.terrain.heights - compute_true_heights(*compute_cell_coordinates(model))


def compute_known_area(model):
    return np.isfinite(model.terrain.heights).sum() * model.terrain.cell_size**2
