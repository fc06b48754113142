"""An elevation file's header: where its pixels are on the Earth, and how its values become meters."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from pyproj import CRS, Geod, Transformer
from pyproj.exceptions import ProjError
from rasterio import Affine

from reloc_core.errors import RelocError
from reloc_core.io.text_file import read_text
from reloc_core.poses import Array
from reloc_terrain.building.raster_file import open_raster
from reloc_terrain.building.reference_systems import ReadOptions, ReferenceSystem, resolve_reference_system

SRTM_CRS = "EPSG:4326+5773"  # WGS 84, with heights above the EGM96 geoid
MAX_PIXEL_COUNT = 10**10
MAX_BLOCK_PIXEL_COUNT = 10**8  # GDAL decodes a whole block at a time.
MAX_WORLD_FILE_BYTES = 10**6
FOOTPRINT_SIDE_POINTS = 33
MIN_X_PERIOD = 1e6  # in a projection's unit; far above the error of a round trip


@dataclass(frozen=True)
class ElevationFile:
    """Pixel coordinates are GDAL's: the first pixel's center is at 0.5."""

    path: Path
    shape: tuple[int, int]
    crs_from_pixel: Affine
    reference_system: ReferenceSystem
    geodetic_transformer: Transformer  # from the CRS to longitude and latitude

    def convert_pixels_to_geodetic(self, columns: Array, rows: Array) -> tuple[Array, Array]:
        return self.geodetic_transformer.transform(*self.crs_from_pixel @ (columns, rows))

    def convert_geodetic_to_pixels(self, longitudes: Array, latitudes: Array) -> tuple[Array, Array]:
        x, y = self.geodetic_transformer.transform(longitudes, latitudes, direction="INVERSE")
        with np.errstate(invalid="ignore"):  # A point outside the CRS's domain is infinite.
            if period := self._compute_x_period():
                center_x, _ = self.crs_from_pixel @ (self.shape[1] / 2, self.shape[0] / 2)
                x = x - period * np.round((x - center_x) / period)
            return ~self.crs_from_pixel @ (x, y)

    def compute_footprint(self) -> tuple[Array, Array]:
        """The longitudes and latitudes of a lattice between the centers of the corner pixels."""
        columns, rows = np.meshgrid(*(np.linspace(0.5, side - 0.5, FOOTPRINT_SIDE_POINTS) for side in self.shape[::-1]))
        return self.convert_pixels_to_geodetic(columns.ravel(), rows.ravel())

    def compute_pixel_sides(self) -> Array:
        """The width and the height of the central pixel on the ground, in meters."""
        longitudes, latitudes = self.convert_pixels_to_geodetic(
            self.shape[1] / 2 + np.array([0.5, 0, 0]), self.shape[0] / 2 + np.array([0, 0, 0.5])
        )
        return 2 * np.array(Geod(ellps="WGS84").line_lengths(longitudes, latitudes))

    def compute_resolution(self) -> float:
        """The pixel's shorter side, but at least half of its longer one: near a pole, longitudes converge."""
        sides = self.compute_pixel_sides()
        return float(f"{max(sides.min(), sides.max() / 2):.3g}")

    def _compute_x_period(self) -> float:
        """The x distance of 360°, where x may continue past the antimeridian; otherwise 0."""
        if (crs := self.reference_system.crs).is_geographic:
            return math.tau / crs.axis_info[0].unit_conversion_factor
        x, y = self.crs_from_pixel @ (np.array([0, self.shape[1]]), np.array([0, self.shape[0]]))
        transform = self.geodetic_transformer.transform
        jump = np.abs(transform(*transform(x, y), direction="INVERSE")[0] - x).max()  # as in a Mercator projection
        return float(jump) if MIN_X_PERIOD < jump < math.inf else 0.0


def read_elevation_header(path: Path, options: ReadOptions) -> ElevationFile:
    try:
        with open_raster(path) as dataset:
            _check_raster(path, dataset, options)
            crs_text = SRTM_CRS if dataset.driver == "SRTMHGT" else dataset.crs and dataset.crs.to_wkt(version="WKT2")
            system = resolve_reference_system(path, CRS(crs_text) if crs_text else None, dataset.units[0], options)
            transformer = Transformer.from_crs(system.crs, "EPSG:4326", always_xy=True)
            file = ElevationFile(path, dataset.shape, _read_geotransform(path, dataset), system, transformer)
    except ProjError as error:
        raise RelocError(f"{path}: its CRS cannot be converted to WGS 84; reproject it with gdalwarp") from error
    longitudes, latitudes = file.compute_footprint()
    if not (np.isfinite(longitudes).all() and np.abs(latitudes).max() < 90.001 and file.compute_resolution() > 0):
        raise RelocError(f"{path}: its coordinates are not on the Earth in {system.crs.name!r:.60}; check its CRS")
    return file


def _check_raster(path: Path, dataset: rasterio.DatasetReader, options: ReadOptions) -> None:
    data_type = dataset.dtypes[0]
    has_height_unit = dataset.units[0] or options.height_unit or dataset.scales[0] != 1
    if dataset.count > 2 or "complex" in data_type or (data_type == "uint8" and not has_height_unit):
        raise RelocError(
            f"{path}: has {dataset.count} {'band' if dataset.count == 1 else 'bands'} of {data_type}, as a photo or "
            "a hillshade has; give the elevation model, which has one band of heights"
        )
    if math.prod(dataset.shape) > MAX_PIXEL_COUNT:
        raise RelocError(f"{path}: has more than the limit of {MAX_PIXEL_COUNT:,} pixels; reduce it with gdalwarp -tr")
    if math.prod(dataset.block_shapes[0]) > MAX_BLOCK_PIXEL_COUNT:
        raise RelocError(
            f"{path}: has blocks of more than the limit of {MAX_BLOCK_PIXEL_COUNT:,} pixels; "
            "rewrite it with gdal_translate -co TILED=YES"
        )


def _read_geotransform(path: Path, dataset: rasterio.DatasetReader) -> Affine:
    """From the file, where GDAL has applied AREA_OR_POINT, or else from its world file."""
    transform = dataset.transform
    world_paths = [world for suffix in (".tfw", ".TFW") if (world := path.with_suffix(suffix)).is_file()]
    if transform.is_identity and world_paths:
        try:
            a, d, b, e, x, y = map(float, read_text(world_paths[0], MAX_WORLD_FILE_BYTES, "a world file").split())
            transform = Affine(a, b, x, d, e, y) @ Affine.translation(-0.5, -0.5)  # x and y are of a pixel's center
        except ValueError as error:
            raise RelocError(
                f"{world_paths[0]}: is no world file; it must have six numbers, with decimal points"
            ) from error
    if transform.is_identity or transform.is_degenerate:
        raise RelocError(f"{path}: states no position or pixel size; give a georeferenced file, or add its .tfw file")
    return transform
