"""The robust silhouette metric, on the ridges below the skyline.

An image edge that runs along a model ridge counts for a pose. One that crosses it counts against, as silhouettes meet
only in T-junctions. Each piece of a ridge is compared with itself shifted up and down, so texture gives no evidence.
"""

import cv2
import numpy as np
from scipy.sparse import csr_array

from reloc_core import Camera
from reloc_core.imaging.images import convert_to_gray
from reloc_core.map.terrain_layers import Terrain
from reloc_core.poses import Array
from reloc_terrain.rendering.horizon import convert_angles_to_rays, convert_rays_to_angles, render_silhouettes
from reloc_terrain.skyline.detection import MIN_CONFIDENCE, Skyline

GRADIENT_WIDTH_PIXELS = 640
SKYLINE_MARGIN_PIXELS = 4
AZIMUTH_COUNT, SEGMENT_AZIMUTH_COUNT, MIN_SEGMENT_POINT_COUNT = 400, 24, 12
SEGMENT_LOG_DISTANCE_RANGE = 0.2
SHIFTS_PIXELS = np.arange(-24, 25, dtype=np.float32)
MIN_SIGMA_PIXELS, RIDGE_SIGMA_CELLS = 1.0, 0.3
RESPONSE_GAIN = 10.0  # nats for each unit of a segment's response, which is at most 1
VISIBLE_PROBABILITY = 0.5  # that a ridge has any contrast in the photo


def compute_edge_directions(image: Array, skyline: Skyline, mask: Array | None) -> Array:
    """The gradient at GRADIENT_WIDTH_PIXELS, with a length near 1 on edges. NaN in the sky and outside `mask`."""
    scale = GRADIENT_WIDTH_PIXELS / max(image.shape[:2])
    size = max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale))
    gray = cv2.resize(convert_to_gray(image), size, interpolation=cv2.INTER_AREA).astype(np.float32)
    gray = cv2.GaussianBlur(gray, None, 0.8)
    gradients = np.dstack([cv2.Sobel(gray, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1))])
    squares = cv2.magnitude(*cv2.split(gradients)) ** 2
    gradients /= np.sqrt(squares + cv2.blur(squares, (21, 21)) + 0.05)[..., None]
    rows = np.where(skyline.confidences >= MIN_CONFIDENCE, skyline.pixels[:, 1] * scale + SKYLINE_MARGIN_PIXELS, 0)
    gradients[np.arange(size[1])[:, None] < np.interp(np.arange(size[0]), skyline.pixels[:, 0] * scale, rows)] = np.nan
    if mask is not None:
        gradients[cv2.resize(mask.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST) == 0] = np.nan
    return gradients


def compute_ridge_evidence(terrain: Terrain, camera: Camera, grid_pose: Array, edge_directions: Array) -> float:
    """The log-likelihood ratio of the ridges lying on edges of the photo, against lying anywhere near."""
    camera = camera.resize_intrinsics(*edge_directions.shape[1::-1])
    pixels, distances, segment_indices = project_ridge_segments(terrain, camera, grid_pose)
    if not len(pixels):
        return 0.0
    weights = 1 / np.bincount(segment_indices)[segment_indices]
    average = csr_array((weights, (segment_indices, np.arange(len(pixels)))))  # from points to their segments' means
    x, y = (pixels - (average @ pixels)[segment_indices]).T
    angles = np.arctan2(average @ (x * y), average @ (x * x))[segment_indices, None]
    columns, rows = np.broadcast_arrays(pixels[:, :1], pixels[:, 1:] + SHIFTS_PIXELS)
    gradient_x, gradient_y = cv2.split(
        cv2.remap(
            edge_directions,
            np.dstack([columns, rows]).astype(np.float32),
            None,
            cv2.INTER_LINEAR,
            borderValue=(np.nan,) * 2,
        )
    )
    parallel_edges = np.abs(average @ (gradient_y * np.cos(angles) - gradient_x * np.sin(angles)))
    crossing_edges = average @ np.abs(gradient_x * np.cos(angles) + gradient_y * np.sin(angles))
    likelihoods = np.exp(RESPONSE_GAIN * (parallel_edges - crossing_edges))
    sigmas = np.hypot(MIN_SIGMA_PIXELS, camera.fy * RIDGE_SIGMA_CELLS * terrain.cell_size / (average @ distances))
    valid_mask = np.isfinite(likelihoods)
    usable_mask = valid_mask[:, len(SHIFTS_PIXELS) // 2]
    near_weights = (valid_mask * np.exp(-0.5 * (SHIFTS_PIXELS / sigmas[:, None]) ** 2))[usable_mask]
    likelihoods = likelihoods[usable_mask]
    ratios = np.nansum(likelihoods * near_weights, axis=1) / near_weights.sum(axis=1) / np.nanmean(likelihoods, axis=1)
    return float(np.log1p(VISIBLE_PROBABILITY * (ratios - 1)).sum())


def project_ridge_segments(terrain: Terrain, camera: Camera, grid_pose: Array) -> tuple[Array, Array, Array]:
    """The pixels, distances and segment indices of the inner silhouettes in view. A segment is a piece of a ridge."""
    border_pixels = np.array([(x, y) for y in (0, camera.height) for x in (0, camera.width / 2, camera.width)])
    border_azimuths = np.unwrap(convert_rays_to_angles(camera.unproject_pixels(border_pixels) @ grid_pose[:3, :3].T)[0])
    azimuths = np.linspace(border_azimuths.min(), border_azimuths.max(), AZIMUTH_COUNT)
    ridges = render_silhouettes(terrain, grid_pose[:3, 3], azimuths)
    rays = convert_angles_to_rays(ridges.azimuths, ridges.elevations) @ grid_pose[:3, :3]
    pixels, visible_mask = camera.project_with_visibility(rays)
    indices = np.flatnonzero(visible_mask & np.isfinite(ridges.background_distances))
    sectors = np.searchsorted(azimuths, ridges.azimuths[indices]) // SEGMENT_AZIMUTH_COUNT
    keys = sectors + AZIMUTH_COUNT * np.floor(np.log(ridges.distances[indices]) / SEGMENT_LOG_DISTANCE_RANGE)
    _, segment_indices, counts = np.unique(keys, return_inverse=True, return_counts=True)
    long_mask = counts[segment_indices] >= MIN_SEGMENT_POINT_COUNT
    indices = indices[long_mask]
    return pixels[indices], ridges.distances[indices], np.unique(keys[long_mask], return_inverse=True)[1]
