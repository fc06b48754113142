"""The cells of a grid in the map's xy plane, and drawing masks on them."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import Delaunay

from reloc_core.errors import RelocError
from reloc_core.poses import Array

MAX_CELL_COUNT = 50_000_000
BORDER_METERS = 0.5


@dataclass(frozen=True)
class Raster:
    """Rows increase with y, and columns with x."""

    origin: Array  # x and y of the first cell's outer corner
    resolution: float
    shape: tuple[int, int]

    @classmethod
    def from_points(cls, points: Array, resolution: float) -> Raster:
        """The cells that cover `points`. Their edges are at multiples of `resolution`."""
        origin = np.floor((points[:, :2].min(axis=0) - BORDER_METERS) / resolution) * resolution
        width, height = np.ceil((points[:, :2].max(axis=0) + BORDER_METERS - origin) / resolution).tolist()
        if width * height > MAX_CELL_COUNT:
            raise RelocError(
                f"the grid would have {width:,.0f} × {height:,.0f} cells, and the limit is {MAX_CELL_COUNT:,}; "
                f"give a --resolution larger than {resolution:g}"
            )
        return cls(origin, resolution, (int(height), int(width)))

    def find_cells(self, points: Array) -> Array:
        """The column and the row of each point."""
        return np.floor((points[..., :2] - self.origin) / self.resolution).astype(np.int32)

    def draw_points(self, points: Array) -> Array:
        mask = np.zeros(self.shape, bool)
        columns, rows = self.find_cells(points).T
        mask[rows, columns] = True
        return mask

    def draw_segments(self, segments: Array) -> Array:
        """`segments` is n × 2 points."""
        return cv2.polylines(np.zeros(self.shape, np.uint8), self.find_cells(segments), False, 1) > 0

    def dilate_mask(self, mask: Array, meters: float) -> Array:
        distances = cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        return distances <= meters / self.resolution + 1e-3


def find_short_edges(coordinates: Array, max_length: float) -> Array:
    """Index pairs: the edges of the Delaunay triangulation of 2D `coordinates` that are at most `max_length` long."""
    if len(coordinates) < 4:
        return np.zeros((0, 2), int)
    offsets, neighbors = Delaunay(coordinates - coordinates[0], qhull_options="QJ").vertex_neighbor_vertices
    edges = np.c_[np.repeat(np.arange(len(coordinates)), np.diff(offsets)), neighbors]
    lengths = np.linalg.norm(coordinates[edges[:, 0]] - coordinates[edges[:, 1]], axis=1)
    return edges[(edges[:, 0] < edges[:, 1]) & (lengths <= max_length)]
