"""A brick wall with rows of identical windows. It extends along x from 0, lies in the plane y = 0 and faces -y."""

import numpy as np
from numpy.random import Generator

from reloc_core.poses import Array
from reloc_sim.atrium.canvas import Canvas, sample_paint_color
from reloc_sim.atrium.shapes import TexturedSurface, build_box, build_foliage

BAY_WIDTH_METERS, STORY_HEIGHT_METERS = 3.0, 3.6
SILL_HEIGHT_METERS, LINTEL_HEIGHT_METERS, OPENING_WIDTH_METERS = 1.0, 2.8, 1.3
WINDOW_RECESS_METERS, DOOR_RECESS_METERS, REVEAL_WIDTH_METERS = 0.18, 0.1, 0.03
STONE_COLOR, IRON_COLOR, WHITE_COLOR = (165, 182, 190), (52, 50, 48), (225, 228, 228)
SIGN_TEXTS = ["CAFE", "LIBRARY", "OFFICE", "BIKES", "STUDIO", "BAKERY", "LAB", "EXIT", "POST", "HALL", "TOOLS", "BOOKS"]


def build_facade(width: float, height: float, brick_color: Array, rng: Generator) -> list[TexturedSurface]:
    wall = generate_wall_texture(width, height, brick_color, rng)
    bay_count, story_count = max(1, int(width / BAY_WIDTH_METERS)), max(1, int(height / STORY_HEIGHT_METERS + 0.01))
    surfaces, openings = [], []
    for story_index, bay_index in np.ndindex(story_count, bay_count):
        center_x, floor_z = (bay_index + 0.5) * width / bay_count, story_index * STORY_HEIGHT_METERS
        is_door = rng.random() < (0.14 if story_index else 0.3)
        left, bottom = center_x - OPENING_WIDTH_METERS / 2, floor_z + (0.15 if is_door else SILL_HEIGHT_METERS)
        opening = left, bottom, OPENING_WIDTH_METERS, floor_z + LINTEL_HEIGHT_METERS - bottom
        wall.get_region(left - 0.15, floor_z + LINTEL_HEIGHT_METERS, OPENING_WIDTH_METERS + 0.3, 0.25).blend_color(
            STONE_COLOR
        ).apply_noise(0.5, 0.08)
        if is_door and not story_index:
            draw_door(wall.get_region(*opening))
            draw_sign(wall.get_region(center_x - 0.9, LINTEL_HEIGHT_METERS + 0.3, 1.8, 0.45), rng.choice(SIGN_TEXTS))
            surfaces += build_box((center_x, -0.3, 0), (1.8, 0.6, 0.15), STONE_COLOR, rng)
        else:
            draw_water_stain(wall.get_region(left - 0.1, bottom - 1, OPENING_WIDTH_METERS + 0.2, 1))
            draw_window(wall.get_region(*opening))
            surfaces += build_balcony(center_x, floor_z, rng) if is_door else build_sill(center_x, bottom, rng)
        if rng.random() < 0.06:
            surfaces += build_box(
                (center_x + 1.15, -0.15, floor_z + 2.2), (0.7, 0.3, 0.55), WHITE_COLOR, rng, has_planks=True
            )
        openings.append((*opening, DOOR_RECESS_METERS if is_door and not story_index else WINDOW_RECESS_METERS))
    for bay_index in range(1, bay_count):
        pier = wall.get_region(bay_index * width / bay_count - 0.75, 0.5, 1.5, 2)
        if rng.random() < 0.25:
            surfaces += build_box(
                (bay_index * width / bay_count, -0.07, 0), (0.12, 0.12, height - 0.4), IRON_COLOR, rng
            )
        elif rng.random() < 0.35:
            pier.sample_region(1.4, 0.8).draw_random_polyline(sample_paint_color(rng), 3, 14)
        else:
            draw_poster(pier.get_region(0, 0.6, 1.5, 1.4).sample_region(*rng.uniform((0.5, 0.7), (1.0, 1.3))))
    surfaces += build_box((width / 2, -0.16, height - 0.35), (width, 0.3, 0.35), STONE_COLOR, rng)
    return [build_wall_surface(wall, width, height, np.array(openings)), *surfaces]


def generate_wall_texture(width: float, height: float, brick_color: Array, rng: Generator) -> Canvas:
    wall = Canvas.from_color(width, height, 0, rng).draw_masonry((0.235, 0.078), brick_color, 0.13, (140, 150, 160))
    for _ in range(round(width * height / 45)):  # repaired regions, with a different tint
        tint = rng.uniform(0.75, 1.3) * rng.normal(1, 0.06, 3)
        wall.sample_region(*rng.uniform(0.8, 4, 2)).pixels[:] *= tint.astype(np.float32)
    for floor_z in np.arange(STORY_HEIGHT_METERS, height - 1, STORY_HEIGHT_METERS):
        wall.get_region(0, floor_z - 0.15, width, 0.2).draw_masonry((0.9, 0.3), STONE_COLOR, 0.06, IRON_COLOR)
    wall.get_region(0, 0, width, 0.62).draw_masonry((0.8, 0.31), np.multiply(STONE_COLOR, 0.8), 0.1, IRON_COLOR)
    for _ in range(round(width * height / 20)):  # soot, lime and moss
        stain = wall.sample_region(*rng.uniform((0.6, 0.8), (4, 5)))
        stain.blend_color(
            rng.choice([(35, 38, 42), (205, 210, 215), (60, 95, 75)]),
            stain.generate_blob_mask() * rng.uniform(0.2, 0.6),
        )
    if height > 2 * STORY_HEIGHT_METERS:
        advert = wall.get_region(
            rng.uniform(0, width / 2), rng.integers(1, 4) * STORY_HEIGHT_METERS + 0.1, width / 3, 0.85
        )
        advert.draw_text(
            " & ".join(rng.choice(SIGN_TEXTS, 2, replace=False)),
            WHITE_COLOR,
            np.clip(0.7 + advert.generate_noise(1) / 4, 0, 1),
        )
    wall.apply_noise(6, 0.1).apply_noise(0.6, 0.07, aspect_ratio=12, persistence=0.8)
    for _ in range(1 + int(width / 15)):
        ivy = wall.get_region(0, 0, width, rng.uniform(0.4, 0.7) * height).sample_region(
            rng.uniform(0.08, 0.2) * width, height
        )
        ivy.draw_leaves(ivy.generate_blob_mask(edge_width=0.02))
    return wall


def draw_water_stain(region: Canvas) -> None:
    opacity_ramp = np.linspace(region.rng.uniform(0.1, 0.6), 0, len(region.pixels))[:, None]
    region.blend_color(
        (35, 38, 40), opacity_ramp * np.clip(0.6 + region.generate_noise(0.2, aspect_ratio=20) / 2, 0, 1)
    )


def draw_window(opening: Canvas) -> None:
    """Window frames are identical. Only the glass, the blinds and the curtains vary."""
    rng, glass = opening.rng, opening.blend_color(WHITE_COLOR).get_inset_region(0.09)
    glass.blend_color(np.multiply((92, 76, 62), rng.uniform(0.55, 1.3))).apply_noise(1, 0.2, persistence=0.4)
    covering_sample, fabric_color = rng.random(), (sample_paint_color(rng) + np.multiply(WHITE_COLOR, 1.5)) / 2.8
    if covering_sample < 0.3:
        blind_height = rng.uniform(0.2, 0.9) * glass.height
        glass.get_region(0, glass.height - blind_height, glass.width, blind_height).draw_masonry(
            (9, 0.06), fabric_color, 0.02, fabric_color * 0.8
        )
    elif covering_sample < 0.55:
        for side, curtain_width in enumerate(rng.uniform(0.1, 0.45, 2)):
            glass.get_region(side * (glass.width - curtain_width), 0, curtain_width, glass.height).blend_color(
                fabric_color
            ).apply_noise(0.06, 0.15, aspect_ratio=40)
    glass.get_region(glass.width / 2 - 0.03, 0, 0.06, glass.height).blend_color(WHITE_COLOR)
    for top_offset in (0.5, 1.06):
        glass.get_region(0, glass.height - top_offset, glass.width, 0.05).blend_color(WHITE_COLOR)


def draw_door(opening: Canvas) -> None:
    color = sample_paint_color(opening.rng) * 0.7
    door_panel = opening.blend_color(WHITE_COLOR).get_inset_region(0.07).blend_color(color)
    for x, y in np.ndindex(2, 2):
        door_panel.get_region(0.1 + 0.53 * x, 0.15 + 0.95 * y, 0.42, 0.8).blend_color(color * 0.6).get_inset_region(
            0.04
        ).blend_color(color * 1.15)
    door_panel.get_region(0, 2.05, door_panel.width, 0.46).blend_color((80, 66, 55)).get_inset_region(0.06).draw_text(
        str(opening.rng.integers(10, 99)), WHITE_COLOR
    )
    door_panel.apply_noise(0.3, 0.08, aspect_ratio=5)


def draw_sign(board: Canvas, text: str) -> None:
    board.blend_color(IRON_COLOR).get_inset_region(0.03).blend_color(sample_paint_color(board.rng) * 0.7).draw_text(
        text, WHITE_COLOR
    )


def draw_poster(region: Canvas) -> None:
    region.blend_color(WHITE_COLOR).get_inset_region(0.03).blend_color(sample_paint_color(region.rng))
    for _ in range(4):
        shape = region.sample_region(*region.rng.uniform(0.2, 0.6, 2))
        shape.blend_color(sample_paint_color(region.rng), shape.generate_blob_mask(0, 0.05))
    region.get_region(0, 0.03, region.width, 0.2).blend_color(WHITE_COLOR).draw_text(
        region.rng.choice(SIGN_TEXTS), IRON_COLOR
    )


def build_sill(center_x: float, top_z: float, rng: Generator) -> list[TexturedSurface]:
    surfaces = build_box((center_x, -0.06, top_z - 0.08), (OPENING_WIDTH_METERS + 0.2, 0.11, 0.08), STONE_COLOR, rng)
    if rng.random() < 0.12:
        surfaces += build_box((center_x, -0.13, top_z), (1.0, 0.2, 0.18), sample_paint_color(rng), rng)
        surfaces += [build_foliage((center_x + x, -0.15, top_z + 0.27), 0.19, rng) for x in (-0.3, 0, 0.3)]
    return surfaces


def build_balcony(center_x: float, floor_z: float, rng: Generator) -> list[TexturedSurface]:
    color = sample_paint_color(rng) * 0.8
    surfaces = build_box((center_x, -0.56, floor_z), (2.4, 1.1, 0.15), STONE_COLOR, rng)
    surfaces += build_box((center_x, -1.06, floor_z + 0.25), (2.3, 0.06, 0.85), color, rng, has_planks=True)
    for x in (-1.15, 1.15):
        surfaces += build_box((center_x + x, -0.56, floor_z + 0.15), (0.06, 1.08, 1.0), color, rng, has_planks=True)
    return [
        *surfaces,
        build_foliage((center_x + rng.uniform(-0.7, 0.7), -0.6, floor_z + 0.6), rng.uniform(0.3, 0.45), rng),
    ]


def build_wall_surface(wall: Canvas, width: float, height: float, openings: Array) -> TexturedSurface:
    """The wall as a height field: a grid with two lines at each edge of an opening, the inner one recessed."""
    lefts, bottoms, widths, heights, recesses = openings.T

    def compute_grid_lines(starts: Array, ends: Array, length: float) -> Array:
        return np.unique(
            np.concatenate([[0, length], starts, starts + REVEAL_WIDTH_METERS, ends - REVEAL_WIDTH_METERS, ends]).round(
                6
            )
        )

    grid_x, grid_z = (
        compute_grid_lines(lefts, lefts + widths, width),
        compute_grid_lines(bottoms, bottoms + heights, height)[::-1],
    )
    x, z = np.meshgrid(grid_x, grid_z)
    x_mask = np.abs(x[..., None] - lefts - widths / 2) < (widths - REVEAL_WIDTH_METERS) / 2
    z_mask = np.abs(z[..., None] - bottoms - heights / 2) < (heights - REVEAL_WIDTH_METERS) / 2
    return TexturedSurface(
        np.stack([x, (x_mask & z_mask) @ recesses, z], axis=-1), wall.pixels, 1 - grid_z / height, grid_x / width
    )
