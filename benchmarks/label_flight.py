"""A synthetic flight past summits, over a terrain that is finer than its model, and the metrics of a labeling."""

from dataclasses import replace
from itertools import combinations

import cv2
import numpy as np
from scipy.ndimage import map_coordinates, maximum_filter
from scipy.spatial.transform import Rotation

from reloc_core import Camera
from reloc_terrain.frames import create_grid_projection
from reloc_terrain.labels.layout import place_labels_online
from reloc_terrain.labels.places import Places
from reloc_terrain.rendering.view import make_camera_pose
from reloc_terrain.synthetic.landscape import generate_terrain

FLIGHT_CAMERA = Camera(1280, 720, 1100, 1100, 639.5, 359.5)
SIDE_METERS, MODEL_CELL_METERS, MIN_SUMMIT_SPACING_METERS = 20_000, 50, 300
POSITION_SIGMA_METERS, ROTATION_SIGMA_DEGREES = (10, 10, 3), 0.05  # independent in each frame
FRAME_RATE, SPEED_METERS_PER_SECOND = 30, 50
FLYING_ALTITUDE_METERS, MIN_FLYING_HEIGHT_METERS = 1000, 120  # The highest summit has 1,200 m.
EFFECTIVE_EARTH_RADIUS_METERS = 6_371_000 / (1 - 0.13)
NAME_PARTS = ("Piz", "Mont", "Großer", "Cima di", "Pic"), ("Palü", "Roseg", "Čierny", "Argient", "Bellavista", "Zupò")


def generate_world(seed, subdivision=4):
    """The true terrain, and its model: the mean of `subdivision` × `subdivision` cells."""
    side = SIDE_METERS // MODEL_CELL_METERS
    world = generate_terrain(seed, side * subdivision, MODEL_CELL_METERS / subdivision)
    heights = cv2.resize(world.heights, (side, side), interpolation=cv2.INTER_AREA)
    return world, replace(world, heights=heights, cell_size=MODEL_CELL_METERS, water_mask=heights < 0)


def interpolate_heights(world, x, y):
    center = (len(world.heights) - 1) / 2
    return map_coordinates(world.heights, [y / world.cell_size + center, x / world.cell_size + center], order=1)


def list_summits(terrain):
    """The local maxima away from the border, in the grid frame."""
    size = int(2 * MIN_SUMMIT_SPACING_METERS / terrain.cell_size)
    rows, columns = np.nonzero((terrain.heights == maximum_filter(terrain.heights, size)) & ~terrain.water_mask)
    center = (np.array(terrain.heights.shape[::-1]) - 1) / 2
    positions = (np.column_stack([columns, rows]) - center) * terrain.cell_size
    is_interior = (np.abs(positions) < center * terrain.cell_size - MIN_SUMMIT_SPACING_METERS).all(axis=1)
    return np.column_stack([positions, terrain.heights[rows, columns]])[is_interior]


def make_places(points, datum):
    names = [f"{NAME_PARTS[0][index % 5]} {NAME_PARTS[1][index % 6]} {index + 1}" for index in range(len(points))]
    longitudes, latitudes = create_grid_projection(datum)(points[:, 0], points[:, 1], inverse=True)
    return Places(names, np.column_stack([longitudes, latitudes, points[:, 2]]))


def make_flight(world, frame_count):
    """Grid poses on a level course, which looks north and pans by 20° to each side in 20 s."""
    times = np.arange(frame_count) / FRAME_RATE
    x, y = SPEED_METERS_PER_SECOND * np.outer((0.8, 0.6), times) + [[-500], [-8500]]
    height = max(interpolate_heights(world, x, y).max() + MIN_FLYING_HEIGHT_METERS, FLYING_ALTITUDE_METERS)
    headings, pitches, rolls = 20 * np.sin(times * np.pi / 10), 0.5 * np.sin(times / 3), 1.5 * np.sin(times / 2)
    return [
        make_camera_pose([*position, height], *angles) for position, *angles in zip(zip(x, y), headings, pitches, rolls)
    ]


def add_pose_noise(pose, random):
    noisy_pose = pose.copy()
    noisy_pose[:3, 3] += random.normal(0, POSITION_SIGMA_METERS)
    noisy_pose[:3, :3] @= Rotation.from_rotvec(random.normal(0, ROTATION_SIGMA_DEGREES, 3), degrees=True).as_matrix()
    return noisy_pose


def compute_clearance(world, position, summit):
    """The least height of the line of sight to a person's head on `summit` above the true terrain, every 10 m."""
    distance = np.hypot(*(summit - position)[:2])
    fractions = np.arange(10, distance, 10) / distance
    x, y, heights = (position + fractions[:, None] * (np.add(summit, (0, 0, 2)) - position)).T
    bulges = distance**2 * fractions * (1 - fractions) / (2 * EFFECTIVE_EARTH_RADIUS_METERS)
    return (heights - bulges - interpolate_heights(world, x, y)).min()


def place_labels_alone(frames, get_width, rows):
    """The baseline: the same costs, with no state between frames."""
    return [next(place_labels_online([anchors], get_width, rows)) for anchors in frames]


def count_overlaps(labels):
    return sum(
        max(first.left, second.left) < min(first.right, second.right)
        and max(first.top, second.top) < min(first.bottom, second.bottom)
        for first, second in combinations(labels, 2)
    )


def list_movements(frames):
    """The pixels that each label has moved relative to its anchor since it was last shown, at most a second ago."""
    movements, last_seen = [], {}
    for frame_index, labels in enumerate(frames):
        for label in labels:
            offset = np.array([label.left - label.anchor_x, label.top - label.anchor_y])
            last_index, last_offset = last_seen.get(label.place_index, (-np.inf, None))
            if frame_index - last_index <= FRAME_RATE:
                movements.append(np.linalg.norm(offset - last_offset))
            last_seen[label.place_index] = frame_index, offset
    return np.array(movements)
