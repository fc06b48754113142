"""Frustum culling over spatially compact patches of a mesh. On a CPU, the triangle count dominates the render time."""

import numpy as np
from scipy.spatial import cKDTree

from reloc_core.poses import Array

FACES_PER_PATCH = 128


class MeshPatches:
    def __init__(self, vertices: Array, faces: Array) -> None:
        # A k-d tree orders its points by leaf, which keeps neighboring faces adjacent.
        order = cKDTree(vertices[faces].mean(axis=1), leafsize=FACES_PER_PATCH // 4).indices
        self.faces = faces[order]
        corners, patch_offsets = vertices[self.faces.ravel()], np.arange(0, faces.size, 3 * FACES_PER_PATCH)
        box_min, box_max = np.minimum.reduceat(corners, patch_offsets), np.maximum.reduceat(corners, patch_offsets)
        self._centers, self._half_sizes = (box_min + box_max) / 2, (box_max - box_min) / 2
        self._corner_offsets = np.append(patch_offsets, faces.size)

    def find_visible_ranges(self, clip_from_mesh: Array) -> list[tuple[int, int]]:
        """The index buffer's offset and count for each range of consecutive patches that intersect the frustum."""
        x, y, _, w = clip_from_mesh
        frustum_planes = np.stack([w + x, w - x, w + y, w - y, w], axis=1)
        visible_mask = (
            self._centers @ frustum_planes[:3] + frustum_planes[3] + self._half_sizes @ np.abs(frustum_planes[:3]) >= 0
        ).all(axis=1)
        range_bounds = self._corner_offsets[np.flatnonzero(np.diff(visible_mask, prepend=False, append=False))]
        return [(first, end - first) for first, end in range_bounds.reshape(-1, 2).tolist()]
