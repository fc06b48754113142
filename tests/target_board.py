"""A mesh whose image is known exactly: Gaussian dots on a slanted board, far from the origin as in a UTM frame."""

import numpy as np
from scipy.spatial.transform import Rotation

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.mesh import Mesh
from reloc_core.poses import invert_pose, make_pose, transform_points

MAP_FROM_BOARD = make_pose(Rotation.from_rotvec([0.9, 0.3, -0.5]).as_matrix(), [512345.6, 5412345.6, 321.0])
DOT_POSITIONS = np.array([[x, y, 0] for x in (-0.6, 0, 0.6) for y in (-0.5, 0, 0.5)])
DOT_SIGMA_METERS = 0.03
BOARD_COLOR = np.array([30, 90, 170])
CAMERAS = {
    "centred": Camera(320, 240, 260, 260, 159.5, 119.5),
    "lopsided": Camera(322, 241, 290, 235, 141.3, 131.8),
}


def make_board_mesh():
    """A 2 m square that faces -z in its own frame. The dots are in the blue channel."""
    x, y = np.meshgrid(*((np.arange(texel_count) + 0.5) / texel_count * 2 - 1 for texel_count in (700, 500)))
    texture = np.tile(BOARD_COLOR.astype(float), (*x.shape, 1))
    texture[..., 0] += sum(
        220 * np.exp(-((x - dot_x) ** 2 + (y - dot_y) ** 2) / (2 * DOT_SIGMA_METERS**2))
        for dot_x, dot_y, _ in DOT_POSITIONS
    )
    corners = np.array([[-1.0, -1, 0], [-1, 1, 0], [1, 1, 0], [1, -1, 0]])
    faces = np.array([[0, 1, 2], [0, 2, 3]])
    return Mesh(
        transform_points(MAP_FROM_BOARD, corners), faces, corners[:, :2] / 2 + 0.5, texture.round().astype(np.uint8)
    )


def sample_facing_pose(rng):
    rotation = Rotation.from_rotvec(rng.uniform(-1, 1, 3) * (0.4, 0.4, 0)) * Rotation.from_euler("z", rng.uniform(0, 7))
    return MAP_FROM_BOARD @ make_pose(
        rotation.as_matrix(), rotation.apply(rng.uniform((-0.1, -0.1, -3), (0.1, 0.1, -2.2)))
    )


def compute_reprojection_error(view):
    """The maximum distance in pixels between a dot's centroid and its projection."""
    pixels, weights, errors = (
        view.camera.make_pixel_grid(),
        np.maximum(view.image[..., 0] - (BOARD_COLOR[0] + 5.0), 0),
        [],
    )
    for expected in view.camera.project_points(
        transform_points(invert_pose(view.map_from_camera) @ MAP_FROM_BOARD, DOT_POSITIONS)
    ):
        window = tuple(slice(round(center) - 14, round(center) + 15) for center in expected[::-1])
        errors.append(np.linalg.norm(np.tensordot(weights[window], pixels[window]) / weights[window].sum() - expected))
    return np.max(errors)


def compute_depth_error(view):
    """The maximum relative depth error on the board. It is 1 or more where the board is missing."""
    board_from_camera = invert_pose(MAP_FROM_BOARD) @ view.map_from_camera
    rays = view.camera.unproject_pixels(view.camera.make_pixel_grid())
    expected = -board_from_camera[2, 3] / (rays @ board_from_camera[2, :3])
    board_coordinates = np.abs(transform_points(board_from_camera, rays * expected[..., None]))
    center_distance = np.maximum(board_coordinates[..., 0], board_coordinates[..., 1])
    assert not view.depth[center_distance > 1.01].any() and not view.image[center_distance > 1.01].any()
    return np.abs(view.depth / expected - 1)[center_distance < 0.99].max()
