"""The atrium's furniture. Each object is centered on the origin, with its base at z = 0."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from reloc_core.poses import Array, apply_pose_delta
from reloc_sim.atrium.canvas import Canvas, sample_paint_color
from reloc_sim.atrium.facade import IRON_COLOR, STONE_COLOR, WHITE_COLOR, draw_poster
from reloc_sim.atrium.shapes import (
    TexturedSurface,
    build_box,
    build_foliage,
    build_revolved_surface,
    transform_surfaces,
)

WOOD_COLOR, SOIL_COLOR, TERRACOTTA_COLOR = (70, 115, 160), (40, 55, 70), (75, 105, 175)
ROUTE_CLEARANCE_METERS = 0.45  # between an object and the capture route


def build_bench(rng: Generator) -> list[TexturedSurface]:
    color = WOOD_COLOR if rng.random() < 0.6 else sample_paint_color(rng)
    surfaces = build_box((0, 0, 0.4), (1.7, 0.48, 0.07), color, rng, has_planks=True)
    surfaces += build_box((0, 0.25, 0.5), (1.7, 0.06, 0.42), color, rng, has_planks=True)
    return surfaces + [
        surface for x in (-0.7, 0.7) for surface in build_box((x, 0, 0), (0.08, 0.44, 0.4), IRON_COLOR, rng)
    ]


def build_table(rng: Generator) -> list[TexturedSurface]:
    surfaces = [build_revolved_surface([(0, 0.75), (0.5, 0.75), (0.5, 0.7), (0.05, 0.7), (0.05, 0)], WHITE_COLOR, rng)]
    for x in (-0.78, 0.78):
        surfaces += build_box((x, 0, 0), (0.38, 0.38, 0.45), sample_paint_color(rng), rng, has_planks=True)
    if rng.random() < 0.5:
        parasol = build_revolved_surface(
            [(0, 2.6), (1.1, 2.2), (1.1, 2.1), (0.03, 2.3), (0.03, 0.75)], sample_paint_color(rng), rng, side_count=8
        )
        parasol.texture[:, np.arange(parasol.texture.shape[1]) * 8 // parasol.texture.shape[1] % 2 == 0] = WHITE_COLOR
        surfaces.append(parasol)
    return surfaces


def build_planter(rng: Generator) -> list[TexturedSurface]:
    surfaces = build_box(
        (0, 0, 0), (1.6, 0.7, 0.5), STONE_COLOR if rng.random() < 0.5 else WOOD_COLOR, rng, has_planks=True
    )
    return surfaces + [build_foliage((x, 0, 0.65), rng.uniform(0.3, 0.45), rng) for x in (-0.5, 0, 0.5)]


def build_potted_plant(rng: Generator) -> list[TexturedSurface]:
    return [
        build_revolved_surface([(0, 0.5), (0.33, 0.5), (0.22, 0)], TERRACOTTA_COLOR, rng),
        build_foliage((0, 0, 0.85), 0.42, rng),
    ]


def build_tree(rng: Generator) -> list[TexturedSurface]:
    height = rng.uniform(3, 4.2)
    trunk = build_revolved_surface([(0.1, height), (0.16, 0.12), (0.7, 0.1), (0.7, 0)], SOIL_COLOR, rng)
    return [trunk] + [build_foliage(rng.normal((0, 0, height), 0.4), rng.uniform(0.7, 1.1), rng) for _ in range(4)]


def build_litter_bin(rng: Generator) -> list[TexturedSurface]:
    return [
        build_revolved_surface(
            [(0, 0.95), (0.3, 0.88), (0.3, 0.8), (0.26, 0.8), (0.24, 0)], sample_paint_color(rng) * 0.7, rng
        )
    ]


def build_lamp(rng: Generator) -> list[TexturedSurface]:
    lantern = build_revolved_surface([(0, 3.7), (0.24, 3.55), (0.13, 3.2), (0, 3.2)], WHITE_COLOR, rng, side_count=6)
    return [
        lantern,
        build_revolved_surface([(0.05, 3.2), (0.07, 0.7), (0.13, 0.6), (0.15, 0)], IRON_COLOR, rng, side_count=8),
    ]


def build_crates(rng: Generator) -> list[TexturedSurface]:
    surfaces = build_box((0, 0, 0), (0.9, 0.7, 0.6), WOOD_COLOR, rng, has_planks=True)
    return surfaces + build_box(
        (rng.uniform(-0.15, 0.15), 0, 0.6), (0.55, 0.5, 0.4), sample_paint_color(rng), rng, has_planks=True
    )


def build_notice_board(rng: Generator) -> list[TexturedSurface]:
    surfaces = build_box((0, 0, 0), (1.1, 0.25, 1.9), IRON_COLOR, rng)
    for surface in (surfaces[0], surfaces[2]):
        draw_poster(Canvas(surface.texture, rng).get_region(0.08, 0.45, 0.94, 1.35))
    return surfaces


def build_fountain(rng: Generator) -> list[TexturedSurface]:
    bowl = build_revolved_surface([(0, 1.7), (0.7, 1.6), (0.2, 1.25), (0.3, 0.35)], STONE_COLOR, rng)
    water = build_revolved_surface([(0, 0.35), (1.7, 0.35)], (140, 125, 70), rng, side_count=8)
    basin = build_revolved_surface([(1.7, 0.35), (1.7, 0.55), (2.0, 0.55), (2.0, 0)], STONE_COLOR, rng, side_count=8)
    Canvas(basin.texture, rng).draw_masonry((0.5, 0.25), STONE_COLOR, 0.1, IRON_COLOR)
    return [bowl, water, basin]


# The builder function, the footprint radius in metres, and the count per 1,000 m².
OBJECT_TYPES: list[tuple[Callable[[Generator], list[TexturedSurface]], float, float]] = [
    (build_tree, 1.2, 3.5),
    (build_table, 1.1, 5),
    (build_bench, 0.9, 7),
    (build_planter, 0.9, 6),
    (build_notice_board, 0.6, 2),
    (build_crates, 0.6, 3),
    (build_lamp, 0.3, 4),
    (build_potted_plant, 0.45, 8),
    (build_litter_bin, 0.3, 4),
]


def scatter_furniture(half_size: Array, route_points: Array, rng: Generator) -> list[TexturedSurface]:
    """Scatter objects without overlapping each other or `route_points`. An object with no free position is skipped."""
    occupied_circles = np.hstack([route_points, np.full((len(route_points), 1), ROUTE_CLEARANCE_METERS)])
    surfaces = []

    def add_object(
        build_object: Callable[[Generator], list[TexturedSurface]], radius: float, candidate_positions: Array
    ) -> None:
        nonlocal occupied_circles
        clearances = (
            np.linalg.norm(candidate_positions[:, None] - occupied_circles[:, :2], axis=-1) - occupied_circles[:, 2]
        )
        for x, y in candidate_positions[clearances.min(axis=1) > radius][:1]:
            surfaces.extend(
                transform_surfaces(
                    build_object(rng), apply_pose_delta(np.eye(4), np.array([x, y, 0, 0, 0, rng.uniform(0, 2 * np.pi)]))
                )
            )
            occupied_circles = np.vstack([occupied_circles, (x, y, radius)])

    add_object(build_fountain, 2.0, np.zeros((1, 2)))
    for build_object, radius, density in OBJECT_TYPES:
        for _ in range(int(np.ceil(density * 4 * half_size.prod() / 1000))):
            add_object(build_object, radius, rng.uniform(-1, 1, (50, 2)) * (half_size - radius))
    return surfaces
