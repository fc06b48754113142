"""A 2D occupancy grid from sparse points. A cell is free only with evidence for that, and none against it."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import binary_propagation

from reloc_core.errors import RelocError
from reloc_core.map.container import Map
from reloc_core.poses import Array
from reloc_mapping.export.floor import MAX_CAMERA_HEIGHT_METERS, check_map_frame, find_floor
from reloc_mapping.export.free_space import count_free_views, find_path_segments
from reloc_mapping.export.obstacles import find_obstacles
from reloc_mapping.export.raster import Raster, find_short_edges
from reloc_mapping.export.sparse_model import MAX_SIGMA_METERS, SparseModel

RAY_BAND_METERS = 0.15  # above `min_height`. A higher ray could pass over an obstacle.
MIN_FREE_VIEW_COUNT = 2
MAX_LINK_METERS = 0.3  # between two obstacle points, for the cells between them to be occupied
MAX_GAP_METERS, CLEARANCE_METERS = 0.7, 0.15  # between obstacle points, and around each: such cells are not free
PATH_RADIUS_METERS = 0.15


@dataclass(frozen=True)
class GridSettings:
    """In meters."""

    resolution: float = 0.05
    min_height: float = 0.1  # above the floor, as is `max_height`
    max_height: float = 1.5
    floor_z: float | None = None  # None estimates the floor


@dataclass(frozen=True)
class OccupancyGrid:
    """A cell that is in neither mask is unknown."""

    raster: Raster
    occupied_mask: Array
    free_mask: Array
    floor_z: float
    camera_height: float  # the median


def build_occupancy_grid(map: Map, settings: GridSettings) -> OccupancyGrid:
    check_map_frame(map)
    model = SparseModel.from_map(map)
    floor = find_floor(model, settings.floor_z)
    if not len(path_segments := find_path_segments(map, model, floor)):
        raise RelocError(
            f"no camera is within {MAX_CAMERA_HEIGHT_METERS} m above the floor at z = {floor.point[2]:.2f} m; "
            "give another --floor-z"
        )
    obstacles = find_obstacles(map, model, floor, settings.min_height, settings.max_height)
    confirmed_points, possible_points = obstacles.confirmed_points, obstacles.possible_points
    # A ray to a point under the floor ends in a drop or a reflection.
    ray_mask = (model.sigmas < MAX_SIGMA_METERS) & (floor.compute_heights(model.points) > -settings.min_height)
    all_points = np.r_[model.points[ray_mask], possible_points, map.frame_poses[:, :3, 3]]
    raster = Raster.from_points(all_points, settings.resolution)

    view_counts = count_free_views(model, ray_mask, floor, settings.min_height + RAY_BAND_METERS, raster)
    carved_mask = view_counts >= MIN_FREE_VIEW_COUNT
    link_mask = raster.draw_segments(confirmed_points[find_short_edges(confirmed_points[:, :2], MAX_LINK_METERS)])
    occupied_mask = raster.draw_points(confirmed_points) | (link_mask & ~carved_mask)
    path_mask = raster.dilate_mask(raster.draw_segments(path_segments), PATH_RADIUS_METERS)
    free_mask = carved_mask & find_clear_cells(raster, possible_points)
    free_mask |= path_mask & find_clear_cells(raster, confirmed_points)
    # Free cells that are not connected to the path come from outliers, such as behind a window.
    free_mask &= ~occupied_mask
    free_mask = binary_propagation(path_mask & free_mask, mask=free_mask)
    camera_height = float(np.median(floor.compute_heights(path_segments)))
    return OccupancyGrid(raster, occupied_mask, free_mask, float(floor.point[2]), camera_height)


def find_clear_cells(raster: Raster, points: Array) -> Array:
    """The cells that are CLEARANCE_METERS from all `points`, and not in a gap of under MAX_GAP_METERS between them."""
    distant_mask = ~raster.dilate_mask(raster.draw_points(points), MAX_GAP_METERS / 2)
    return raster.dilate_mask(distant_mask, MAX_GAP_METERS / 2 - CLEARANCE_METERS)
