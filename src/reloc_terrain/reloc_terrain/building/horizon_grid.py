"""The horizons of a grid of viewpoints.

For one azimuth and distance, the samples of all viewpoints are one slice of a polyphase copy of the heights. So each
step along the rays is a few operations on whole images, with no gather. Offsets are (row, column), in cells.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from reloc_core.map.terrain_layers import HORIZON_UNIT_DEGREES, HorizonGrid, Terrain
from reloc_core.poses import Array
from reloc_core.runtime.threads import count_available_cores
from reloc_terrain.rendering.horizon import NO_GROUND_TANGENT
from reloc_terrain.rendering.surface import DROP_PER_SQUARE_METER, EYE_HEIGHT_METERS, get_foreground_distance

AZIMUTH_COUNT = 720
MAX_VIEWPOINT_COUNT = 130_000  # The search without a prior takes time in proportion.
SPACING_CELLS, SPACING_METERS = 4, 200.0  # The smaller applies, unless it gives too many viewpoints.
# Up to this many steps, heights are interpolated. Beyond, a segment of the ray has the height of its highest cell.
INTERPOLATED_STEP_COUNT = 80
SEGMENT_LENGTH_RATIO, MAX_SEGMENT_STEP_COUNT = 0.03, 32  # The ratio is to the segment's distance.
SKIPPED_STEP_RATIO = 0.005  # of the steps between a segment's samples to the steps before it
VOID_HEIGHT = -1e18  # replaces NaN. Any interpolation with it gives a tangent below NO_GROUND_TANGENT
MAX_THREAD_COUNT = 4  # More would wait for the GIL.

type ProgressTracker = Callable[[Iterable, str, int], Iterable]  # takes items, a description and their count
type Window = tuple[slice, slice]  # of the viewpoints


def ignore_progress(items: Iterable, description: str, total: int) -> Iterable:
    return items


def compute_horizon_grid(terrain: Terrain, track_progress: ProgressTracker = ignore_progress) -> HorizonGrid:
    """The horizons that `render_horizon` gives at eye height, on every n-th cell whose height is known."""
    caster = RayCaster(terrain, stride := select_stride(terrain))
    rows, columns = np.nonzero(caster.known_mask)
    positions = (np.stack([columns, rows], 1) * stride - np.subtract(terrain.heights.shape[::-1], 1) / 2).astype(float)
    elevations = np.empty((AZIMUTH_COUNT, len(positions)), np.int16)
    azimuths = np.linspace(0, 2 * np.pi, AZIMUTH_COUNT, endpoint=False).tolist()
    thread_count = min(count_available_cores(), MAX_THREAD_COUNT)
    with ThreadPoolExecutor(thread_count) as pool:
        results = pool.map(caster.compute_elevations, azimuths, buffersize=2 * thread_count)
        for index, degrees in enumerate(track_progress(results, "Computing horizons", AZIMUTH_COUNT)):
            elevations[index] = np.rint(degrees / HORIZON_UNIT_DEGREES)
    return HorizonGrid(positions * terrain.cell_size, stride * terrain.cell_size, np.ascontiguousarray(elevations.T))


def select_stride(terrain: Terrain) -> int:
    """The number of cells between neighboring viewpoints."""
    min_stride = math.sqrt(np.isfinite(terrain.heights).sum() / MAX_VIEWPOINT_COUNT)
    return math.ceil(max(min_stride, min(SPACING_CELLS, SPACING_METERS / terrain.cell_size)))


class RayCaster:
    """Casts parallel rays from every `stride`-th cell."""

    def __init__(self, terrain: Terrain, stride: int) -> None:
        self._cell_size, self._stride = terrain.cell_size, stride
        self._min_distance = get_foreground_distance(terrain) / terrain.cell_size
        self._eye_heights = terrain.heights[::stride, ::stride] + np.float32(EYE_HEIGHT_METERS)
        self.known_mask = np.isfinite(self._eye_heights)
        self._margin = MAX_SEGMENT_STEP_COUNT // stride + 2  # in viewpoints; a segment may end outside the terrain
        padding = [(self._margin * stride, (self._margin + 1) * stride)] * 2
        heights = np.nan_to_num(np.pad(terrain.heights, padding, constant_values=np.nan), copy=False, nan=VOID_HEIGHT)
        self._phases = [
            [heights[row::stride, column::stride].copy() for column in range(stride)] for row in range(stride)
        ]

    def compute_elevations(self, azimuth: float) -> Array:
        """The horizon of each viewpoint in `known_mask`, in degrees; 0 where its ray meets no known ground."""
        max_tangents = np.full(self.known_mask.shape, NO_GROUND_TANGENT, np.float32)
        for distance_cells, window, heights in self._sample_rays(math.cos(azimuth), math.sin(azimuth)):
            distance = distance_cells * self._cell_size
            drop = DROP_PER_SQUARE_METER * distance
            tangents = cv2.addWeighted(heights, 1 / distance, self._eye_heights[window], -1 / distance, -drop)
            cv2.max(window_tangents := max_tangents[window], tangents, window_tangents)
        tangents = max_tangents[self.known_mask]
        return np.degrees(np.arctan(np.where(tangents > NO_GROUND_TANGENT, tangents, 0)))

    def _sample_rays(self, north: float, east: float) -> Iterator[tuple[float, Window, Array]]:
        """Yield a distance in cells, the viewpoints whose rays are still over the terrain, and the heights there.

        A step goes to the next row or column, whichever the rays cross more often.
        """
        step_length = 1 / max(abs(north), abs(east))
        row_step, column_step = north * step_length, east * step_length
        step: float = self._min_distance / step_length
        while window := self._find_window(step * row_step, step * column_step):
            if step < INTERPOLATED_STEP_COUNT:
                yield step * step_length, window, self._interpolate(window, step * row_step, step * column_step)
                step = math.floor(step) + 1
                continue
            stop = step + min(SEGMENT_LENGTH_RATIO * step, MAX_SEGMENT_STEP_COUNT)
            steps = range(int(step), int(stop), 1 + int(SKIPPED_STEP_RATIO * step))
            slices = (self._get_slice(window, round(index * row_step), round(index * column_step)) for index in steps)
            heights = next(slices).copy()
            for other_heights in slices:
                cv2.max(heights, other_heights, heights)
            yield (steps[0] + steps[-1]) / 2 * step_length, window, heights
            step = steps.stop

    def _find_window(self, *offset: float) -> Window | None:
        """The viewpoints that `offset` keeps over the terrain, and at most one more on each side."""
        rows, columns = (
            slice(max(0, math.floor(-shift / self._stride)), min(count, math.ceil(count - shift / self._stride)))
            for shift, count in zip(offset, self.known_mask.shape)
        )
        return (rows, columns) if rows.start < rows.stop and columns.start < columns.stop else None

    def _interpolate(self, window: Window, row_offset: float, column_offset: float) -> Array:
        def interpolate_row(row: int) -> Array:
            return interpolate_linearly(lambda column: self._get_slice(window, row, column), column_offset)

        return interpolate_linearly(interpolate_row, row_offset)

    def _get_slice(self, window: Window, row_offset: int, column_offset: int) -> Array:
        (rows, columns), stride = window, self._stride
        row_shift, column_shift = row_offset // stride + self._margin, column_offset // stride + self._margin
        return self._phases[row_offset % stride][column_offset % stride][
            rows.start + row_shift : rows.stop + row_shift, columns.start + column_shift : columns.stop + column_shift
        ]


def interpolate_linearly(get_values: Callable[[int], Array], offset: float) -> Array:
    if abs(offset - round(offset)) < 1e-6:
        return get_values(round(offset))
    index, fraction = math.floor(offset), offset % 1
    return cv2.addWeighted(get_values(index), 1 - fraction, get_values(index + 1), fraction, 0)
