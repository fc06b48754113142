"""Storing, resizing, smoothing and sampling depth maps. A depth of 0 is invalid throughout."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import Delaunay

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.view import View
from reloc_core.poses import Array, transform_points
from reloc_mapping.cache import Cache
from reloc_mapping.capture.frame import Frame


def has_depth_sensor(frames: list[Frame]) -> bool:
    return sum(frame.depth_path is not None for frame in frames) > len(frames) / 2


def downscale_camera(camera: Camera, max_side: int) -> Camera:
    return camera.scale_intrinsics(min(1.0, max_side / max(camera.size)))


def read_resized_image(frame: Frame, camera: Camera) -> Array:
    """Read the image of `frame` and resize it to `camera.size`."""
    return cv2.resize(frame.read_image(), camera.size, interpolation=cv2.INTER_AREA)


def invert_depth(values: Array) -> Array:
    """Convert depth to inverse depth or back. A plane's inverse depth is affine in x and y, so it can be averaged."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


def compute_median_depth(depth: Array) -> float:
    """Infinite if no pixel is valid."""
    return float(np.median(depth[depth > 0])) if depth.any() else np.inf


def store_depth(frame: Frame, depth: Array, cache: Cache) -> Frame:
    """Store `depth` in `cache`, and return `frame` with it as its depth."""
    path = cache.store_file(cv2.imencode(".tiff", depth.astype(np.float32))[1].tobytes(), ".tiff")
    return replace(frame, depth_path=path, depth_unit=1.0)


def interpolate_linearly(pixels: Array, values: Array, target_pixels: Array) -> Array:
    """Interpolate `values` over the Delaunay triangles of `pixels`. The result is 0 outside their convex hull."""
    triangulation = Delaunay(pixels, qhull_options="QJ")  # QJ perturbs the points, in case they are collinear
    return LinearNDInterpolator(triangulation, values, fill_value=0)(target_pixels)


def resize_depth(depth: Array, size: tuple[int, int]) -> Array:
    """Resize `depth`, interpolating within a surface but never across a discontinuity or a hole."""
    inverse_depth = invert_depth(depth)
    nearest = cv2.resize(inverse_depth, size, interpolation=cv2.INTER_NEAREST_EXACT)
    mean = cv2.resize(
        inverse_depth, size, interpolation=cv2.INTER_AREA if size[0] < depth.shape[1] else cv2.INTER_LINEAR
    )
    return invert_depth(np.where(np.abs(mean - nearest) < 0.03 * nearest, mean, nearest))


def smooth_depth(depth: Array) -> Array:
    """Denoise `depth` with a bilateral filter that preserves discontinuities and holes."""
    valid_mask = depth > 0
    log_depth = np.log(np.where(valid_mask, depth, np.float32(depth.max() * 2 + 1e-9)))
    return np.exp(cv2.bilateralFilter(log_depth, 5, 0.03, 2)) * valid_mask


def compute_incidence(depth: Array, camera: Camera) -> Array:
    """Return the camera's distance from each pixel's tangent plane, divided by `depth`: 1 if frontal, 0 if grazing."""
    inverse_depth = invert_depth(depth)
    valid_mask = (depth > 0).astype(np.float32)
    gradients = []
    for dx, dy in (1, 0), (0, 1):
        gradient_mask = cv2.erode(valid_mask, np.ones((1 + 2 * dy, 1 + 2 * dx), np.uint8))
        gradient = cv2.Sobel(inverse_depth, cv2.CV_32F, dx, dy, ksize=1, scale=0.5, borderType=cv2.BORDER_REPLICATE)
        gradients.append(cv2.blur(gradient * gradient_mask, (3, 3)) / np.maximum(cv2.blur(gradient_mask, (3, 3)), 1e-3))
    x, y = np.arange(camera.width) - camera.cx, np.arange(camera.height)[:, None] - camera.cy
    plane = camera.fx * gradients[0], camera.fy * gradients[1], inverse_depth - gradients[0] * x - gradients[1] * y
    return (inverse_depth * invert_depth(np.sqrt(plane[0] ** 2 + plane[1] ** 2 + plane[2] ** 2))).astype(np.float32)


def estimate_surface_points(view: View, pixels: Array) -> tuple[Array, Array, Array]:
    """Return map points, normals and a validity mask at `pixels`, from a plane fitted to the depth around each."""
    offsets = np.mgrid[-3:4, -3:4].reshape(2, -1).T * max(view.camera.size) / 200
    x, y = np.rint(pixels[:, None] + offsets).astype(int).transpose(2, 0, 1)
    depth = view.depth[y.clip(0, view.camera.height - 1), x.clip(0, view.camera.width - 1)].astype(float)
    # The valid sample nearest the center selects the surface to fit.
    center_depth = depth[np.arange(len(depth)), np.where(depth > 0, np.hypot(*offsets.T), np.inf).argmin(axis=1)]
    same_surface_mask = (depth > 0) & (np.abs(depth - center_depth[:, None]) < 0.15 * center_depth[:, None])
    rays = view.camera.unproject_pixels(pixels)
    design_matrix = np.c_[offsets / view.camera.focal_length, np.ones(len(offsets))] * same_surface_mask[..., None]
    normal_matrix = design_matrix.mT @ design_matrix + np.diag([1e-5, 1e-5, 1e-9])
    plane = np.linalg.solve(normal_matrix, design_matrix.mT @ (1 / np.maximum(depth, 1e-9))[..., None])[..., 0]
    normals = -np.c_[plane[:, :2], plane[:, 2] - (plane[:, :2] * rays[:, :2]).sum(axis=1)]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    valid_mask = (same_surface_mask.sum(axis=1) >= 8) & (plane[:, 2] > 0)
    points = transform_points(view.map_from_camera, rays / np.maximum(plane[:, 2:], 1e-9))
    return points, normals @ view.map_from_camera[:3, :3].T, valid_mask
