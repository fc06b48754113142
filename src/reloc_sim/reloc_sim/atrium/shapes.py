"""The atrium's geometric primitives: textured surfaces, and their assembly into one mesh."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from reloc_core.geometry.mesh import Mesh
from reloc_core.poses import Array, transform_points
from reloc_sim.atrium.canvas import Canvas

PADDING_TEXELS = 4  # around each texture in the atlas, to prevent bleeding between neighbors
MARKER_CELL_TEXELS = 16


@dataclass(frozen=True)
class TexturedSurface:
    """A grid of points with a texture mapped onto it. Viewed from the front, rows go down and columns right."""

    points: Array  # rows × columns × 3
    texture: Array  # float32 BGR
    row_v: Array  # each row's vertical texture coordinate, from 0 to 1
    column_u: Array  # each column's horizontal texture coordinate, from 0 to 1


def transform_surfaces(surfaces: list[TexturedSurface], pose: Array) -> list[TexturedSurface]:
    return [
        TexturedSurface(transform_points(pose, surface.points), surface.texture, surface.row_v, surface.column_u)
        for surface in surfaces
    ]


def build_rectangle(top_left: Array, right: Array, down: Array, canvas: Canvas) -> TexturedSurface:
    unit_interval = np.array([0.0, 1.0])
    return TexturedSurface(
        top_left + unit_interval[:, None, None] * down + unit_interval[:, None] * right,
        canvas.pixels,
        unit_interval,
        unit_interval,
    )


def build_box(
    base_center: ArrayLike, size: ArrayLike, color: ArrayLike, rng: Generator, has_planks: bool = False
) -> list[TexturedSurface]:
    """Build the six faces of an axis-aligned box on `base_center`. The first surface faces -y."""
    x, y, z = np.diag(np.asarray(size, float))
    center, surfaces = np.asarray(base_center) + z / 2, []
    for right, down, outward in [(x, -z, -y), (y, -z, x), (-x, -z, y), (-y, -z, -x), (x, -y, z), (x, y, -z)]:
        canvas = Canvas.from_color(abs(right.sum()), abs(down.sum()), color, rng)
        if has_planks:
            canvas.draw_masonry((3, 0.12), color, 0.12, 0.4 * np.asarray(color))
        surfaces.append(
            build_rectangle(center + (outward - right - down) / 2, right, down, canvas.apply_noise(0.25, 0.08))
        )
    return surfaces


def build_marker(dictionary: int, marker_id: int, side_meters: float) -> TexturedSurface:
    """Build a print of a marker of a `cv2.aruco` dictionary, with a white margin. It is centered, and faces -y."""
    codes = cv2.aruco.getPredefinedDictionary(dictionary)
    cell_count = codes.markerSize + 2
    cells = np.pad(codes.generateImageMarker(marker_id, cell_count) > 0, 2, constant_values=True)
    texture = np.kron(np.where(cells, 215, 35)[..., None], np.ones((MARKER_CELL_TEXELS, MARKER_CELL_TEXELS, 3)))
    half_side, unit_interval = side_meters * len(cells) / cell_count / 2, np.array([0.0, 1.0])
    points = half_side * np.array([[(-1, 0, 1), (1, 0, 1)], [(-1, 0, -1), (1, 0, -1)]])
    return TexturedSurface(points, texture.astype(np.float32), unit_interval, unit_interval)


def build_revolved_surface(
    profile: ArrayLike, color: ArrayLike, rng: Generator, side_count: int = 16
) -> TexturedSurface:
    """Build a surface of revolution about z. `profile` lists (radius, height) from the top down."""
    radii, heights = np.asarray(profile, float).T
    column_u = np.linspace(0, 1, side_count + 1)
    rings = np.outer(radii, np.exp(2j * np.pi * column_u))
    points = np.stack([rings.real, rings.imag, np.broadcast_to(heights[:, None], rings.shape)], axis=-1)
    arc_lengths = np.append(0, np.hypot(np.diff(radii), np.diff(heights)).cumsum())
    canvas = Canvas.from_color(2 * np.pi * radii.max(), arc_lengths[-1], color, rng).apply_noise(0.4, 0.1)
    return TexturedSurface(points, canvas.pixels, arc_lengths / arc_lengths[-1], column_u)


def build_foliage(center: ArrayLike, radius: float, rng: Generator) -> TexturedSurface:
    angles = np.linspace(0, np.pi, 9)
    sphere = build_revolved_surface(radius * np.stack([np.sin(angles), np.cos(angles)], axis=1), 0, rng, side_count=14)
    radial_scales = rng.uniform(0.85, 1.12, (*sphere.points.shape[:2], 1))
    radial_scales[[0, -1]] = radial_scales[:, [0, -1]] = 1  # the poles and the seam stay closed
    return TexturedSurface(
        sphere.points * radial_scales + np.asarray(center),
        Canvas(sphere.texture, rng).draw_leaves().pixels,
        sphere.row_v,
        sphere.column_u,
    )


def assemble_mesh(surfaces: list[TexturedSurface]) -> Mesh:
    offsets, atlas_size = pack_rectangles(
        np.array([surface.texture.shape[1::-1] for surface in surfaces]) + 2 * PADDING_TEXELS
    )
    atlas = np.zeros((*atlas_size[::-1], 3), np.uint8)
    vertices, faces, uv, vertex_count = [], [], [], 0
    for surface, (left, top) in zip(surfaces, offsets):
        padded = cv2.copyMakeBorder(
            np.clip(surface.texture, 0, 255).astype(np.uint8), *[PADDING_TEXELS] * 4, cv2.BORDER_REPLICATE
        )
        atlas[top : top + padded.shape[0], left : left + padded.shape[1]] = padded
        local_uv = np.stack(np.meshgrid(surface.column_u, surface.row_v), axis=-1).reshape(-1, 2)
        uv.append((local_uv * surface.texture.shape[1::-1] + (left, top) + PADDING_TEXELS) / atlas_size)
        vertices.append(surface.points.reshape(-1, 3))
        index_grid = vertex_count + np.arange(len(local_uv)).reshape(surface.points.shape[:2])
        a, b, c, d = index_grid[:-1, :-1], index_grid[1:, :-1], index_grid[1:, 1:], index_grid[:-1, 1:]
        faces.append(np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3))
        vertex_count += len(local_uv)
    return Mesh(np.vstack(vertices), np.vstack(faces), np.vstack(uv), atlas)


def pack_rectangles(sizes: Array) -> tuple[Array, tuple[int, int]]:
    """Shelf packing, tallest first. Return each rectangle's top left corner, and the atlas size."""
    width, offsets = 2 * int(sizes[:, 0].max()), np.zeros_like(sizes)
    left, top, bottom = 0, 0, 0
    for index in np.argsort(-sizes[:, 1], kind="stable"):
        if left + sizes[index, 0] > width:
            left, top = 0, bottom
        offsets[index] = left, top
        left, bottom = left + sizes[index, 0], max(bottom, top + int(sizes[index, 1]))
    return offsets, (width, bottom)
