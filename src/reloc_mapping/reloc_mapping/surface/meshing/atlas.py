"""A texture atlas of image crops: a face's texture coordinates are its projection into its source image."""

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.mesh import Mesh
from reloc_core.poses import Array, invert_pose, transform_points
from reloc_mapping.surface.meshing.geometry import MeshGeometry

MAX_ATLAS_SIDE_TEXELS = 4096
CHART_MARGIN_TEXELS = 3  # padding around a chart, so that filtering does not sample the adjacent one
TILE_SIDE_PIXELS = 256  # charts are split along this grid: a long or hollow one would waste its bounding rectangle


class TextureAtlas:
    """Packs a chart for each connected set of faces with one source image. `fill_charts` writes `mesh.texture`."""

    def __init__(
        self, surface: MeshGeometry, face_image_indices: Array, cameras: list[Camera], poses: list[Array]
    ) -> None:
        surface, face_image_indices = (
            surface.select_faces(face_image_indices >= 0),
            face_image_indices[face_image_indices >= 0],
        )
        pixels = np.zeros((len(surface.faces), 3, 2))  # relative to the image corner, so that they scale with the image
        for image_index in np.unique(face_image_indices):
            faces = face_image_indices == image_index
            corners = transform_points(invert_pose(poses[image_index]), surface.vertices[surface.faces[faces]])
            pixels[faces] = cameras[image_index].project_points(corners) + 0.5
        tiles = (pixels.mean(axis=1) // TILE_SIDE_PIXELS).astype(int)
        chart_indices = label_charts(surface, face_image_indices * 4096 + tiles @ (1, 64))
        min_pixels, max_pixels = (
            np.full((chart_indices.max() + 1, 2), np.inf),
            np.full((chart_indices.max() + 1, 2), -np.inf),
        )
        np.minimum.at(min_pixels, chart_indices, pixels.min(axis=1))
        np.maximum.at(max_pixels, chart_indices, pixels.max(axis=1))

        self.scale, margin = 1.0, float(CHART_MARGIN_TEXELS)
        while True:
            self.source_offsets = np.floor(min_pixels * self.scale - margin).astype(int)
            self.chart_sizes = np.ceil(max_pixels * self.scale + margin).astype(int) - self.source_offsets
            self.atlas_offsets = pack_rectangles(self.chart_sizes)
            atlas_size = (self.atlas_offsets + self.chart_sizes).max(axis=0)
            if atlas_size.max() <= MAX_ATLAS_SIDE_TEXELS:
                break
            self.scale, margin = self.scale * 0.9, margin * 0.95
        self.chart_image_indices = face_image_indices[np.unique(chart_indices, return_index=True)[1]]

        uv = (pixels * self.scale + (self.atlas_offsets - self.source_offsets)[chart_indices, None]) / atlas_size
        keys = chart_indices[:, None].astype(np.int64) * len(surface.vertices) + surface.faces
        _, first_indices, faces = np.unique(keys, return_index=True, return_inverse=True)
        vertices, texture = (
            surface.vertices[surface.faces.ravel()[first_indices]],
            np.full((*atlas_size[::-1], 3), 128, np.uint8),
        )
        self.mesh = Mesh(vertices, faces.reshape(-1, 3), uv.reshape(-1, 2)[first_indices], texture)

    def fill_charts(self, image_index: int, image: Array) -> None:
        """Copy from `image` into the texture every chart whose source is `image_index`."""
        image = cv2.resize(image, None, fx=self.scale, fy=self.scale, interpolation=cv2.INTER_AREA)
        border = CHART_MARGIN_TEXELS + 4
        image = cv2.copyMakeBorder(image, border, border, border, border, cv2.BORDER_REPLICATE)
        for chart_index in np.flatnonzero(self.chart_image_indices == image_index):
            (x, y), (u, v), (width, height) = (
                self.source_offsets[chart_index] + border,
                self.atlas_offsets[chart_index],
                self.chart_sizes[chart_index],
            )
            self.mesh.texture[v : v + height, u : u + width] = image[y : y + height, x : x + width]


def label_charts(surface: MeshGeometry, labels: Array) -> Array:
    """Return each face's chart index: its connected component among the faces with the same label."""
    a, b = surface.adjacency.nonzero()
    same_label_mask = labels[a] == labels[b]
    adjacency = sparse.coo_matrix(
        (same_label_mask[same_label_mask], (a[same_label_mask], b[same_label_mask])), surface.adjacency.shape
    )
    return connected_components(adjacency, directed=False)[1]


def pack_rectangles(sizes: Array) -> Array:
    """Return top-left offsets that pack rectangles of `sizes` into rows, tallest first, in a roughly square area."""
    row_width = min(MAX_ATLAS_SIDE_TEXELS, 1.1 * np.sqrt(sizes.prod(axis=1).sum()))
    offsets, x, y, next_y = np.zeros_like(sizes), 0, 0, 0
    for index in np.argsort(-sizes[:, 1], kind="stable"):
        width, height = sizes[index]
        if x + width > row_width:
            x, y = 0, next_y
        offsets[index] = x, y
        x, next_y = x + width, max(next_y, y + height)
    return offsets
