"""Dividing a capture where its frames see little of the same space: by recursive normalized cuts."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from reloc_core.poses import Array, transform_points
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.keyframe_selection import subsample_uniformly
from reloc_mapping.multiview.depth_maps import compute_median_depth, has_depth_sensor
from reloc_mapping.multiview.keyframe_selection import triangulate_median_depth
from reloc_mapping.parallel import map_in_threads

MIN_VIEW_COUNT = 40  # distinct views of a submap
VIEW_POSITION_STEP, VIEW_AXIS_STEP = 0.15, 0.25  # between distinct views: in scene depths, and of the unit axis
DEPTH_FRAME_COUNT = 40
RAY_GRID_SIZE, RAY_DEPTH_RATIOS = (6, 4), (0.1, 0.3, 0.5, 0.7, 0.9)  # the samples of the space that a view sees
MAX_RAY_DEPTH_RATIO, VOXEL_DEPTH_RATIO = 3.0, 0.4  # relative to the scene's depth
MAX_NORMALIZED_CUT = 0.04
MIN_OVERLAP_RATIO = 0.4  # of a view's samples that lie in a submap's voxels, for it to be added to that submap
VOLUME_POINT_COUNT = 500


@dataclass(frozen=True)
class Region:
    """The part of a capture from which one submap is built."""

    core_indices: Array  # of frames; every frame is in the core of one region
    frame_indices: Array  # the core and the overlap, sorted
    volume_points: Array  # samples of the space that the core sees


def partition_frames(frames: list[Frame]) -> list[Region]:
    """Return the regions in the order of capture, or none if the frames are best mapped together."""
    if len(frames) < 2 * MIN_VIEW_COUNT:
        return []
    depth, poses = estimate_scene_depth(frames), np.array([frame.map_from_camera for frame in frames])
    # A dense video must weigh no more than a few photos of the same views.
    view_keys = np.c_[poses[:, :3, 3] / (VIEW_POSITION_STEP * depth), poses[:, :3, 2] / VIEW_AXIS_STEP].round()
    _, first_indices, view_indices = np.unique(view_keys, return_index=True, return_inverse=True, axis=0)
    points = np.array(list(map_in_threads(lambda index: sample_free_space(frames[index], depth), first_indices)))
    incidence = compute_incidence(points, VOXEL_DEPTH_RATIO * depth)
    cores, regions, rng = split_views(incidence, np.arange(len(points))), [], np.random.default_rng(0)
    for core in cores if len(cores) > 1 else []:
        overlap_mask = incidence @ (incidence[core].sum(axis=0) > 0) >= MIN_OVERLAP_RATIO
        volume_points = rng.choice(points[core].reshape(-1, 3), VOLUME_POINT_COUNT, replace=False)
        core_indices = np.flatnonzero(np.isin(view_indices, core))
        regions.append(Region(core_indices, np.flatnonzero(overlap_mask[view_indices]), volume_points))
    return sorted(regions, key=lambda region: region.core_indices[0])


def estimate_scene_depth(frames: list[Frame]) -> float:
    depth_frames = [frame for frame in frames if frame.depth_path] if has_depth_sensor(frames) else []
    depths = [
        compute_median_depth(frame.read_depth()) for frame in subsample_uniformly(depth_frames, DEPTH_FRAME_COUNT)
    ]
    depths = list(filter(np.isfinite, depths))
    return float(np.median(depths)) if depths else triangulate_median_depth(frames)


def sample_free_space(frame: Frame, scene_depth: float) -> Array:
    """Points between the camera and the surfaces. Where there is no depth, the median is assumed."""
    camera, depth = frame.camera.to_pinhole().resize_intrinsics(*RAY_GRID_SIZE), frame.read_depth()
    pixels = camera.make_pixel_grid().reshape(-1, 2)
    x, y = ((pixels + 0.5) / camera.size * depth.shape[::-1]).astype(int).T
    default_depth = compute_median_depth(depth[::8, ::8]) if depth[::8, ::8].any() else scene_depth
    depths = np.where(depth[y, x] > 0, depth[y, x], default_depth).clip(max=MAX_RAY_DEPTH_RATIO * scene_depth)
    points = np.multiply.outer(RAY_DEPTH_RATIOS, camera.unproject_pixels(pixels) * depths[:, None])
    return transform_points(frame.map_from_camera, points.reshape(-1, 3))


def compute_incidence(points: Array, voxel_size: float) -> sparse.csr_array:
    """Views × voxels: the fraction of each view's `points` that lies in each voxel."""
    view_count, point_count = points.shape[:2]
    voxel_indices = np.unique(np.floor(points.reshape(-1, 3) / voxel_size), return_inverse=True, axis=0)[1]
    view_indices = np.repeat(np.arange(view_count), point_count)
    return sparse.csr_array((np.full(len(view_indices), 1 / point_count), (view_indices, voxel_indices)))


def split_views(incidence: sparse.csr_array, view_indices: Array) -> list[Array]:
    if len(view_indices) < 2 * MIN_VIEW_COUNT:
        return [view_indices]
    order, first_count, normalized_cut = find_best_cut(incidence[view_indices])
    if normalized_cut > MAX_NORMALIZED_CUT:
        return [view_indices]
    halves = np.split(view_indices[order], [first_count])
    return [core for half in halves for core in split_views(incidence, np.sort(half))]


def find_best_cut(incidence: sparse.csr_array) -> tuple[Array, int, float]:
    """Order the views by the Fiedler vector, and return that order, the size of its best prefix, and that cut.

    The graph is a random walk from a view to one of its voxels, and on to a view of that voxel. Every degree is 1.
    """
    view_count, voxel_weights = incidence.shape[0], incidence.sum(axis=0)
    factor = incidence[:, voxel_weights > 0] @ sparse.diags_array(voxel_weights[voxel_weights > 0] ** -0.5)
    # Subtracting the mean removes the constant eigenvector.
    operator = LinearOperator((view_count,) * 2, lambda x: factor @ (factor.T @ x) - x.mean(), dtype=float)
    fiedler_vector = eigsh(operator, 1, which="LA", v0=np.linspace(-1, 1, view_count), tol=1e-7, rng=0)[1][:, 0]
    order = np.argsort(fiedler_vector, kind="stable")
    # The weight inside a prefix is the sum over the voxels of its squared share, and each view adds to that.
    columns = sparse.csc_array(factor[order]).sorted_indices()
    preceding_sums = np.cumsum(columns.data) - columns.data
    preceding_sums -= np.repeat(preceding_sums[columns.indptr[:-1]], np.diff(columns.indptr))
    inner_weights = np.bincount(columns.indices, columns.data * (columns.data + 2 * preceding_sums)).cumsum()
    counts = np.arange(MIN_VIEW_COUNT, view_count - MIN_VIEW_COUNT + 1)
    cuts = (counts - inner_weights[counts - 1]) * (1 / counts + 1 / (view_count - counts))
    return order, int(counts[cuts.argmin()]), float(cuts.min())
