"""Approximate depth for each keyframe, from its sensor or from triangulated features. Landmarks start from it."""

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt

from reloc_core.poses import Array
from reloc_mapping.cache import Cache
from reloc_mapping.capture.frame import Frame
from reloc_mapping.multiview import depth_maps
from reloc_mapping.multiview.keyframe_selection import select_keyframes
from reloc_mapping.multiview.triangulation import MAX_SOURCE_COUNT, TriangulatedFrame, triangulate_frames
from reloc_mapping.parallel import map_in_threads

MIN_SENSOR_COVERAGE_RATIO = 0.4  # of an image; with less, triangulation fills the holes
MIN_POINT_COUNT = 15
DEPTH_SIDE_PIXELS = 256
MAX_EXTRAPOLATION_PIXELS = 48  # beyond the convex hull of the triangulated points


def estimate_keyframe_depth(frames: list[Frame], cache: Cache) -> list[Frame]:
    """Return the keyframes among `frames` for which depth is measured or can be triangulated."""
    selection = cache.load_or_compute(select_keyframes, frames)
    incomplete_frames = [
        frame for frame in selection.frames if (frame.read_depth() > 0).mean() < MIN_SENSOR_COVERAGE_RATIO
    ]
    triangulated_frames = cache.load_or_compute(
        triangulate_frames, incomplete_frames, selection.frames, selection.median_depth, MAX_SOURCE_COUNT
    )
    completed_frames = map_in_threads(
        lambda triangulated: depth_maps.store_depth(triangulated.frame, complete_depth(triangulated), cache),
        [triangulated for triangulated in triangulated_frames if len(triangulated.points) >= MIN_POINT_COUNT],
    )
    frames_by_name = {frame.name: frame for frame in (*selection.frames, *completed_frames)}
    return [frame for frame in frames_by_name.values() if frame.depth_path]


def complete_depth(triangulated: TriangulatedFrame) -> Array:
    """Return the frame's depth, with its holes interpolated between the triangulated points."""
    frame, points = triangulated.frame, triangulated.points
    camera = depth_maps.downscale_camera(frame.camera, DEPTH_SIDE_PIXELS)
    inverse_depth = depth_maps.interpolate_linearly(
        camera.project_points(points), 1 / points[:, 2], camera.make_pixel_grid()
    )
    distances, nearest_indices = distance_transform_edt(inverse_depth <= 0, return_indices=True)
    depth = depth_maps.invert_depth(inverse_depth[tuple(nearest_indices)]) * (distances < MAX_EXTRAPOLATION_PIXELS)
    sensor_depth = cv2.resize(frame.read_depth(), camera.size, interpolation=cv2.INTER_NEAREST_EXACT)
    return np.where(sensor_depth > 0, sensor_depth, depth)
