"""A textured triangle mesh: the renderers' input."""

from dataclasses import dataclass

import numpy as np

from reloc_core.poses import Array


@dataclass(frozen=True)
class Mesh:
    vertices: Array  # n × 3, in the map frame
    faces: Array  # m × 3, counter-clockwise seen from the front
    uv: Array  # n × 2, as in glTF: (0, 0) is the texture's top left corner and (1, 1) its bottom right
    texture: Array  # 8-bit BGR

    @property
    def center(self) -> Array:
        return (self.vertices.min(axis=0).astype(float) + self.vertices.max(axis=0)) / 2

    @property
    def diagonal(self) -> float:
        return float(np.linalg.norm(np.ptp(self.vertices, axis=0)))

    @property
    def near_plane(self) -> float:
        """The near clipping distance, large enough that a 24-bit depth buffer still orders the farthest faces."""
        return 3e-4 * self.diagonal

    def compute_face_normals(self) -> Array:
        """Front-facing normals, each with a length of twice its face's area."""
        a, b, c = np.moveaxis(self.vertices[self.faces], 1, 0)
        return np.cross(b - a, c - a)
