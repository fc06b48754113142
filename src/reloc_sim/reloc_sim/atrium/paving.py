"""The ground: slabs, paths, lawns, stains and cracks."""

import numpy as np
from numpy.random import Generator

from reloc_sim.atrium.canvas import Canvas, sample_paint_color
from reloc_sim.atrium.shapes import TexturedSurface, build_rectangle

JOINT_COLOR = (70, 76, 78)
STONE_COLORS = 0.86 * np.array([(150, 160, 166), (120, 150, 175), (112, 112, 110), (100, 116, 160), (165, 182, 192)])
STAIN_COLORS = [(40, 44, 48), (40, 44, 48), (190, 200, 205), (60, 100, 80), (60, 90, 130)]


def build_ground(length: float, width: float, rng: Generator) -> TexturedSurface:
    """Build the ground plane, centered on the origin at z = 0."""
    ground = Canvas.from_color(length, width, 0, rng).draw_masonry(
        (0.9, 0.6), STONE_COLORS[0] * rng.normal(1, 0.03, 3), 0.08, JOINT_COLOR
    )
    area, min_side = length * width, min(length, width)
    for _ in range(2 + round(area / 130)):
        draw_paving(ground.sample_region(*rng.uniform(0.08, 0.3, 2) * min_side))
    for _ in range(1 + round(area / 500)):
        lawn = (
            ground.sample_region(*rng.uniform(0.12, 0.25, 2) * min_side)
            .blend_color(STONE_COLORS[4])
            .get_inset_region(0.12)
        )
        lawn.blend_color((62, 125, 88)).blend_color(
            (85, 125, 145), np.clip(lawn.generate_noise(2) - 0.3, 0, 1)
        ).apply_noise(0.1, 0.18)
    draw_paving(ground.sample_region(length, 0.06 * min_side))
    draw_paving(ground.sample_region(0.06 * min_side, width))
    for diameter_ratio in (0.3, 0.27, 0.17):  # concentric rings of paving about the center
        ring = ground.get_region(
            (length - diameter_ratio * min_side) / 2,
            (width - diameter_ratio * min_side) / 2,
            diameter_ratio * min_side,
            diameter_ratio * min_side,
        )
        ring.blend_color(draw_paving(Canvas(ring.pixels.copy(), rng)).pixels, ring.generate_blob_mask(0, 0.005))
    for _ in range(1 + round(area / 70)):
        drain_cover = ground.sample_region(*[rng.uniform(0.4, 0.9)] * 2)
        iron = Canvas(drain_cover.pixels.copy(), rng).draw_masonry((0.12, 0.06), (62, 68, 80), 0.05, (25, 25, 25))
        drain_cover.blend_color(iron.pixels, drain_cover.generate_blob_mask(0, 0.03) if rng.random() < 0.6 else 1.0)
    for _ in range(1 + round(area / 200)):
        ground.sample_region(1.3, 0.8).draw_text(
            f"{rng.choice([*'ABCDEFGH'])}{rng.integers(1, 10)}", sample_paint_color(rng) + 50, 0.85
        )
    for _ in range(round(area / 8)):
        stain = ground.sample_region(*rng.uniform(0.6, 1.4, 2) * 0.3 * 14 ** rng.random())
        stain.blend_color(rng.choice(STAIN_COLORS), stain.generate_blob_mask() * rng.uniform(0.2, 0.6))
    for _ in range(round(area / 15)):
        ground.sample_region(*rng.uniform((0.8, 0.2), (2.5, 0.6))).draw_random_polyline((55, 60, 60), 1, 8)
    # Fallen leaves.
    ground.blend_color(
        (50, 115, 165), (ground.generate_noise(0.09, persistence=0.4) + 0.7 * ground.generate_noise(4) > 2.6) * 0.8
    )
    ground.apply_noise(8, 0.08, persistence=0.8).apply_noise(0.06, 0.05)
    return build_rectangle(
        np.array([-length, width, 0]) / 2, np.array([length, 0, 0]), np.array([0, -width, 0]), ground
    )


def draw_paving(patch: Canvas) -> Canvas:
    brick_size = patch.rng.choice([(0.14, 0.12), (0.24, 0.12), (0.12, 0.24), (0.4, 0.4), (0.6, 0.3)])
    return patch.draw_masonry(
        tuple(brick_size), patch.rng.choice(STONE_COLORS) * patch.rng.uniform(0.85, 1.1), 0.12, JOINT_COLOR
    )
