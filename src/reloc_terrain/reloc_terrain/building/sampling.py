"""Interpolating an elevation file at scattered points, through windows of limited size."""

import numpy as np
import rasterio
from scipy.ndimage import map_coordinates

from reloc_core.errors import RelocError
from reloc_core.poses import Array
from reloc_terrain.building.elevation_file import ElevationFile

MAX_WINDOW_PIXEL_COUNT = 2**22
MIN_WINDOW_ROW_COUNT = 256  # Windows are split between rows first, because many files are stored in strips.
KERNEL_RADIUS = 2
UNDECLARED_VOID_VALUES = (-99999, -32768, -32767, -9999, -999, 32767, 65535)
MAX_RAW_MAGNITUDE = 1e9  # Larger values, such as -3.4e38, are voids too.
MIN_HEIGHT_METERS, MAX_HEIGHT_METERS = -11_500, 9_000
# The Catmull-Rom kernel passes through the samples, so it keeps summits, and it reproduces a slope exactly, which
# OpenCV's cubic kernel does not. A row has the polynomial of one tap, from the constant term.
CUBIC_COEFFICIENTS = np.array([[0, -1, 2, -1], [2, 0, -5, 3], [0, 1, 4, -3], [0, 0, -1, 1]]) / 2


def sample_file(file: ElevationFile, dataset: rasterio.DatasetReader, points: Array) -> tuple[Array, Array]:
    """The heights in meters, NaN in voids, and whether all pixels around each point are equal.

    `points` is 2 × n, the rows and the columns inside the raster, with the first pixel's center at 0.
    """
    start = np.floor(points.min(1)).astype(int) - KERNEL_RADIUS + 1
    stop = np.floor(points.max(1)).astype(int) + KERNEL_RADIUS + 1
    if np.prod(stop - start) <= MAX_WINDOW_PIXEL_COUNT:
        return _interpolate(_read_window(file, dataset, start, stop), points - start[:, None])
    axis = 0 if stop[0] - start[0] > MIN_WINDOW_ROW_COUNT else 1
    heights, flat_mask = np.empty(points.shape[1], np.float32), np.empty(points.shape[1], bool)
    first_half_mask = points[axis] < (start[axis] + stop[axis]) / 2
    for mask in (first_half_mask, ~first_half_mask):
        heights[mask], flat_mask[mask] = sample_file(file, dataset, points[:, mask])
    return heights, flat_mask


def _read_window(file: ElevationFile, dataset: rasterio.DatasetReader, start: Array, stop: Array) -> Array:
    """Beyond the raster's edge the heights are extrapolated linearly, so that adjacent tiles meet without a step."""
    inner_start, inner_stop = np.maximum(start - 1, 0), np.minimum(stop + 1, file.shape)
    values = dataset.read(1, window=tuple(zip(inner_start.tolist(), inner_stop.tolist())), masked=True)
    with np.errstate(over="ignore", invalid="ignore"):
        heights = values.data.astype(np.float32)
    heights[values.mask | np.isin(heights, UNDECLARED_VOID_VALUES) | (np.abs(heights) > MAX_RAW_MAGNITUDE)] = np.nan
    heights = (heights * dataset.scales[0] + dataset.offsets[0]) * file.reference_system.meters_per_unit
    if (invalid_heights := heights[(heights < MIN_HEIGHT_METERS) | (heights > MAX_HEIGHT_METERS)]).size:
        raise RelocError(
            f"{file.path}: has a height of {invalid_heights[0]:,.0f} m, which is not on the Earth; give --height-unit "
            "if its heights are not in meters, or declare its void value with gdal_edit -a_nodata"
        )
    padding = np.stack([inner_start - start, stop - inner_stop], 1) + 1
    return np.pad(heights, padding, "reflect", reflect_type="odd")[1:-1, 1:-1]


def _interpolate(window: Array, points: Array) -> tuple[Array, Array]:
    indices, fractions = np.divmod(points, 1)
    row_weights, column_weights = np.polynomial.polynomial.polyval(fractions, CUBIC_COEFFICIENTS.T).swapaxes(0, 1)
    rows, columns = indices.astype(int) - 1
    patches = np.lib.stride_tricks.sliding_window_view(window, (4, 4))[rows, columns]
    heights = np.einsum("nij,in,jn->n", patches, row_weights, column_weights).astype(np.float32)
    heights = np.maximum(heights, patches[:, 1:3, 1:3].min((1, 2)))  # The kernel undershoots next to a steep shore.
    for order in (1, 0):  # Smaller kernels keep a void from growing.
        void_mask = np.isnan(heights)
        heights[void_mask] = map_coordinates(window, points[:, void_mask], order=order)
    return heights, ((patches == patches[:, 1:2, 1:2]) | np.isnan(patches)).all((1, 2))
