"""Fusing depth maps into one surface with a truncated signed distance field (TSDF)."""

from functools import reduce

import cv2
import numpy as np
import open3d as o3d

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.poses import Array, invert_pose, transform_points
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.keyframe_selection import subsample_uniformly
from reloc_mapping.multiview import depth_maps
from reloc_mapping.parallel import map_in_threads
from reloc_mapping.surface.meshing.geometry import MeshGeometry

DEPTH_SIDE_PIXELS = 320
BLOCK_SIDE_VOXELS = 8  # voxels along a block's edge
MAX_BLOCK_COUNT = 6000  # that intersect the surface: a larger scene gets larger voxels, at constant memory
MEDIAN_DEPTH_VOXELS = 130  # the median depth over the voxel size
MIN_COMPONENT_AREA_VOXELS = 150  # in squared voxel sizes
NO_SURFACE_MESSAGE = (
    "the capture's depth shows no surface; check that the depth images are not empty and the poses are right"
)


def fuse_depth_maps(frames: list[Frame]) -> MeshGeometry:
    """Fuse the depth maps of `frames` into a surface, and remove floaters."""
    frames = [frame for frame in frames if frame.depth_path]
    voxel_size = compute_voxel_size(frames)
    volume = TsdfVolume(voxel_size)
    for update in map_in_threads(volume.compute_update, frames):
        if update:
            volume.apply_update(*update)
    surface = carve_free_space(volume.extract_surface(), frames)
    if len(surface.faces):
        surface = surface.remove_small_components(MIN_COMPONENT_AREA_VOXELS * voxel_size**2)
    if not len(surface.faces):
        raise RelocError(NO_SURFACE_MESSAGE)
    return surface


def carve_free_space(surface: MeshGeometry, frames: list[Frame]) -> MeshGeometry:
    """Remove faces with a vertex that more `frames` observe as free space than as surface.

    The TSDF records free space only within the truncation distance of each surface.
    """
    vertices = surface.vertices.T.astype(np.float32)

    def count_votes(frame: Frame) -> Array:
        camera = depth_maps.downscale_camera(frame.camera, 160)
        depth = cv2.resize(frame.read_depth(), camera.size, interpolation=cv2.INTER_NEAREST_EXACT)
        projection = (camera.matrix @ invert_pose(frame.map_from_camera)[:3]).astype(np.float32)
        x, y, z = projection[:, :3] @ vertices + projection[:, 3:]
        visible_indices = np.flatnonzero(
            (x > 0) & (y > 0) & (x < z * (camera.width - 1)) & (y < z * (camera.height - 1))
        )
        z, votes = z[visible_indices], np.zeros(vertices.shape[1], np.int16)
        pixel_indices = (y[visible_indices] / z + 0.5).astype(int), (x[visible_indices] / z + 0.5).astype(int)
        votes[visible_indices] += np.abs(depth[pixel_indices] - z) < 0.1 * z
        votes[visible_indices] -= cv2.erode(depth, np.ones((3, 3), np.uint8))[pixel_indices] > 1.1 * z
        return votes

    votes = reduce(np.add, map_in_threads(count_votes, subsample_uniformly(frames, 400)))
    return surface.select_faces(votes[surface.faces].min(axis=1) >= 0)


def compute_voxel_size(frames: list[Frame]) -> float:
    """Return the median depth over MEDIAN_DEPTH_VOXELS, enlarged until at most MAX_BLOCK_COUNT blocks are occupied."""
    depths, clouds = [], []
    for frame in frames:
        camera = depth_maps.downscale_camera(frame.camera, 64)
        depth = cv2.resize(frame.read_depth(), camera.size, interpolation=cv2.INTER_NEAREST_EXACT)
        depths.append(depth[depth > 0])
        clouds.append(unproject_depth(depth, camera, frame.map_from_camera))
    if not sum(map(len, depths)):
        raise RelocError(NO_SURFACE_MESSAGE)
    voxel_size, points = float(np.median(np.concatenate(depths))) / MEDIAN_DEPTH_VOXELS, np.concatenate(clouds)
    while (excess_ratio := len(find_occupied_cells(points, BLOCK_SIDE_VOXELS * voxel_size)) / MAX_BLOCK_COUNT) > 1:
        voxel_size *= max(1.05, excess_ratio**0.4)
    return voxel_size


def unproject_depth(depth: Array, camera: Camera, map_from_camera: Array) -> Array:
    y, x = np.nonzero(depth)
    return transform_points(map_from_camera, camera.unproject_pixels(np.stack([x, y], axis=1)) * depth[y, x, None])


def find_occupied_cells(points: Array, cell_size: float) -> Array:
    """Return the unique integer coordinates of the grid cells that contain any of `points`."""
    cells = np.floor(points / cell_size).astype(np.int64)
    return cells[np.unique(cells @ (1, 1 << 21, 1 << 42), return_index=True)[1]]


class TsdfVolume:
    """Open3D's sparse voxel grid with a depth-weighted, point-to-plane update.

    Open3D's update weights all depths equally and measures along the ray, which loses a floor at a grazing angle.
    """

    def __init__(self, voxel_size: float) -> None:
        self.voxel_size = voxel_size
        self.grid = o3d.t.geometry.VoxelBlockGrid(
            ("tsdf", "weight"), (o3d.core.float32,) * 2, (1, 1), voxel_size, BLOCK_SIDE_VOXELS, 4 * MAX_BLOCK_COUNT
        )
        self.voxel_offsets = np.indices((BLOCK_SIDE_VOXELS,) * 3).reshape(3, -1)[::-1] * voxel_size

    def compute_update(self, frame: Frame) -> tuple[Array, Array, Array] | None:
        """Return the blocks near the frame's depth with their voxels' distances and weights, or None."""
        camera, map_from_camera = depth_maps.downscale_camera(frame.camera, DEPTH_SIDE_PIXELS), frame.map_from_camera
        depth = depth_maps.smooth_depth(depth_maps.resize_depth(frame.read_depth(), camera.size))
        if not depth.any():
            return None
        blocks = self._find_nearby_blocks(unproject_depth(depth[::2, ::2], _halve_intrinsics(camera), map_from_camera))
        camera_from_map = invert_pose(map_from_camera)
        corners = (
            camera.matrix @ transform_points(camera_from_map, blocks * BLOCK_SIDE_VOXELS * self.voxel_size).T
        ).astype(np.float32)
        offsets = (camera.matrix @ camera_from_map[:3, :3] @ self.voxel_offsets).astype(np.float32)
        x, y, z = corners[:, :, None] + offsets[:, None]
        z = np.maximum(z, 1e-6 * self.voxel_size)

        incidence = depth_maps.compute_incidence(depth, camera)
        truncation = np.clip(0.02 * depth, 3 * self.voxel_size, 6 * self.voxel_size)  # noise grows with depth
        confidence = incidence / (1 + (depth / (MEDIAN_DEPTH_VOXELS * self.voxel_size)) ** 2) * (incidence > 0.04)
        channels = cv2.merge([depth, np.maximum(incidence, 0.15), truncation, confidence])
        depth, incidence, truncation, confidence = cv2.split(cv2.remap(channels, x / z, y / z, cv2.INTER_NEAREST))
        distance = (depth - z) * incidence
        # Voxels behind a surface are unobserved, so their weight decreases with the distance behind it.
        weight = confidence * np.clip(1.5 + 1.5 * distance * depth_maps.invert_depth(truncation), 0, 1)
        return blocks, np.minimum(distance, truncation) / self.voxel_size, weight

    def apply_update(self, blocks: Array, distance: Array, weight: Array) -> None:
        buffer_indices, (distances, weights) = self._allocate_blocks(blocks), self._get_buffers()
        total_weights = weights[buffer_indices] + weight
        previous_distances = distances[buffer_indices]
        distances[buffer_indices] = previous_distances + (distance - previous_distances) * weight / (
            total_weights + 1e-12
        )
        weights[buffer_indices] = total_weights

    def extract_surface(self) -> MeshGeometry:
        if not self.grid.hashmap().size():
            return MeshGeometry(np.zeros((0, 3)), np.zeros((0, 3), int))
        mesh = self.grid.extract_triangle_mesh(weight_threshold=1e-3)
        return MeshGeometry(mesh.vertex.positions.numpy().astype(float), mesh.triangle.indices.numpy()).weld_vertices()

    def _find_nearby_blocks(self, points: Array) -> Array:
        cells = find_occupied_cells(points, 2 * self.voxel_size)
        neighbor_offsets = np.indices((2, 2, 2)).reshape(3, -1).T * 3 - 1
        return find_occupied_cells((cells[:, None] + neighbor_offsets).reshape(-1, 3), BLOCK_SIDE_VOXELS / 2)

    def _allocate_blocks(self, blocks: Array) -> Array:
        """Return the buffer index of each of `blocks`, allocating and zeroing the new ones."""
        keys, hash_map = o3d.core.Tensor(blocks.astype(np.int32)), self.grid.hashmap()
        is_new = hash_map.activate(keys)[1].numpy()
        buffer_indices = hash_map.find(keys)[0].numpy()
        for buffer in self._get_buffers():
            buffer[buffer_indices[is_new]] = 0
        return buffer_indices

    def _get_buffers(self) -> list[Array]:
        """Return views of the grid's memory, one row per block. They are invalidated when the grid grows."""
        return [self.grid.attribute(name).numpy().reshape(-1, BLOCK_SIDE_VOXELS**3) for name in ("tsdf", "weight")]


def _halve_intrinsics(camera: Camera) -> Camera:
    return Camera(camera.width, camera.height, camera.fx / 2, camera.fy / 2, camera.cx / 2, camera.cy / 2)
