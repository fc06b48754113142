"""Untextured triangle meshes: cleanup, remeshing and ray casting."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import open3d as o3d
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from reloc_core.geometry.camera import Camera
from reloc_core.poses import Array
from reloc_core.runtime.threads import count_available_cores

o3d.utility.set_max_threads(count_available_cores())  # Open3D has no environment variable for this


@dataclass(frozen=True)
class RayHits:
    distances: Array  # in multiples of each ray's direction vector; infinite if the ray hits no face
    face_indices: Array
    barycentric_weights: Array  # of the face's corners


@dataclass(frozen=True)
class MeshGeometry:
    vertices: Array
    faces: Array

    @cached_property
    def centers(self) -> Array:
        return self.vertices[self.faces].mean(axis=1)

    @cached_property
    def area_vectors(self) -> Array:
        """Each face's normal, scaled by its area."""
        a, b, c = self.vertices[self.faces.T]
        return np.cross(b - a, c - a) / 2

    @cached_property
    def areas(self) -> Array:
        return np.linalg.norm(self.area_vectors, axis=1)

    @cached_property
    def adjacency(self) -> sparse.csr_matrix:
        """Faces × faces: the number of vertices that two faces share."""
        row_offsets = np.arange(0, self.faces.size + 1, 3)
        incidence_matrix = sparse.csr_matrix((np.ones(self.faces.size, np.float32), self.faces.ravel(), row_offsets))
        return incidence_matrix @ incidence_matrix.T

    def select_faces(self, selection: Array) -> MeshGeometry:
        """Return the faces in `selection`, a mask or indices, without unreferenced vertices."""
        vertex_indices, corners = np.unique(self.faces[selection], return_inverse=True)
        return MeshGeometry(self.vertices[vertex_indices], corners.reshape(-1, 3))

    def weld_vertices(self) -> MeshGeometry:
        """Merge coincident vertices and remove zero-area faces. The output order depends on the geometry alone."""
        vertices, vertex_indices = np.unique(self.vertices, axis=0, return_inverse=True)
        faces = vertex_indices.ravel()[self.faces]
        result = MeshGeometry(vertices, faces[np.lexsort(faces.T[::-1])])
        return result.select_faces(result.areas > 0)

    def remove_small_components(self, min_area: float) -> MeshGeometry:
        labels = connected_components(self.adjacency, directed=False)[1]
        return self.select_faces(np.bincount(labels, self.areas)[labels] >= min_area)

    def decimate_faces(self, max_face_count: int) -> MeshGeometry:
        if len(self.faces) <= max_face_count:
            return self
        mesh = o3d.geometry.TriangleMesh(
            o3d.utility.Vector3dVector(self.vertices), o3d.utility.Vector3iVector(self.faces.astype(np.int32))
        ).simplify_quadric_decimation(max_face_count)
        return MeshGeometry(np.array(mesh.vertices), np.array(mesh.triangles)).weld_vertices()

    def subdivide_faces(self, viewpoints: Array, max_angle: float, min_distance: float) -> MeshGeometry:
        """Bisect edges until none subtends more than `max_angle` radians from the nearest of `viewpoints`.

        Distances to viewpoints are clamped to at least `min_distance`.
        """
        tree, finished_triangles, corners = KDTree(viewpoints), [], self.vertices[self.faces]
        while len(corners):
            next_corners = np.roll(corners, -1, axis=1)
            lengths = np.linalg.norm(next_corners - corners, axis=2)
            lengths[lengths <= max_angle * np.maximum(tree.query((corners + next_corners) / 2)[0], min_distance)] = 0
            split_mask = lengths.any(axis=1)
            finished_triangles.append(corners[~split_mask])
            a, b, c = (corners[split_mask, (lengths[split_mask].argmax(axis=1) + offset) % 3] for offset in range(3))
            corners = np.concatenate([np.stack([a, (a + b) / 2, c], 1), np.stack([(a + b) / 2, b, c], 1)])
        vertices = np.concatenate(finished_triangles).reshape(-1, 3)
        return MeshGeometry(vertices, np.arange(len(vertices)).reshape(-1, 3)).weld_vertices()

    def orient_faces(self, cameras: list[tuple[Camera, Array]]) -> MeshGeometry:
        """Flip the faces that the posed `cameras` observe from behind. Unobserved faces follow the majority."""
        backface_votes = np.zeros(len(self.faces))
        for camera, pose in cameras:
            hits = self.cast_camera_rays(camera, pose)
            faces = hits.face_indices[np.isfinite(hits.distances)]
            np.add.at(
                backface_votes, faces, np.sign(((self.centers[faces] - pose[:3, 3]) * self.area_vectors[faces]).sum(1))
            )
        flip_mask = np.where(backface_votes == 0, backface_votes.sum(), backface_votes) > 0
        return MeshGeometry(self.vertices, np.where(flip_mask[:, None], self.faces[:, ::-1], self.faces))

    def cast_rays(self, origins: Array, directions: Array) -> RayHits:
        result = self._scene.cast_rays(_pack_rays(origins, directions))
        distances, (u, v) = result["t_hit"].numpy(), np.moveaxis(result["primitive_uvs"].numpy(), -1, 0)
        return RayHits(
            distances, result["primitive_ids"].numpy() * np.isfinite(distances), np.stack([1 - u - v, u, v], axis=-1)
        )

    def cast_camera_rays(self, camera: Camera, map_from_camera: Array) -> RayHits:
        return self.cast_rays(
            map_from_camera[:3, 3], camera.unproject_pixels(camera.make_pixel_grid()) @ map_from_camera[:3, :3].T
        )

    def test_occlusions(self, origin: Array, directions: Array) -> Array:
        """Return whether a face lies between `origin` and `origin + direction`, for each of `directions`."""
        return self._scene.test_occlusions(_pack_rays(origin, directions), tfar=1.0).numpy()

    def render_depth(self, camera: Camera, map_from_camera: Array) -> Array:
        return np.nan_to_num(self.cast_camera_rays(camera, map_from_camera).distances, posinf=0)

    @cached_property
    def _scene(self) -> o3d.t.geometry.RaycastingScene:
        scene = o3d.t.geometry.RaycastingScene()
        scene.add_triangles(self.vertices.astype(np.float32), self.faces.astype(np.uint32))
        return scene


def _pack_rays(origins: Array, directions: Array) -> Array:
    return np.concatenate(np.broadcast_arrays(origins, directions), axis=-1, dtype=np.float32)
