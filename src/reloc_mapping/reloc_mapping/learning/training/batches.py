"""Random batches of training examples."""

import cv2
import numpy as np
import torch
from scipy.spatial.transform import Rotation

from reloc_core.geometry.camera import Camera
from reloc_core.hypotheses.network import make_dropout_masks, normalize_image
from reloc_core.hypotheses.scene_coordinates import (
    TILE_ZOOM,
    compute_cell_centers,
    make_tile_camera,
    sample_cell_centers,
)
from reloc_core.poses import Array, compute_angle, estimate_up, make_pose
from reloc_mapping.learning.augmentation import add_clutter, augment_image
from reloc_mapping.learning.examples import TrainingExample
from reloc_mapping.learning.networks.base import Batch, Network

SUPERVISED_CELL_FRACTION = 1 / 3  # of an image's output cells
ROTATION_SIGMA_DEGREES = {True: (7, 7, 12), False: (2, 2, 4)}  # pitch, yaw and roll, by is_captured
# In degrees. Near the nadir a roll is a change of heading, so one rendered view serves for all headings.
ROLL_SIGMAS_BY_NADIR_ANGLE = (10, 45), (120, 0)
LOG_ZOOM_SIGMA = {True: 0.2, False: 0.06}
TILE_PROBABILITY, CLUTTER_PROBABILITY = 0.5, 0.15
MAX_UNFILTERED_STRIDE = 1.5  # source pixels per output pixel; above it, the source is blurred against aliasing


def augment_example(
    example: TrainingExample,
    background: Array,
    camera: Camera,
    up: Array,
    predicts_points: bool,
    rng: np.random.Generator,
) -> tuple[Array, ...]:
    """Apply a random rotation, zoom and image augmentation. Return the image, points, valid mask and pose."""
    image, is_captured = example.image, example.packed_hole_mask is None
    if not is_captured:  # Real images have content in the mesh's holes.
        cv2.copyTo(cv2.resize(background, example.camera.size), example.hole_mask, image)
    rotation = cv2.Rodrigues(np.radians(rng.normal(0, ROTATION_SIGMA_DEGREES[is_captured])))[0]
    if predicts_points and not is_captured:
        angle_from_nadir = compute_angle(example.map_from_camera[:3, 2], -up)
        roll = rng.normal(0, np.interp(angle_from_nadir, *ROLL_SIGMAS_BY_NADIR_ANGLE))
        rotation = cv2.Rodrigues(np.radians([0, 0, roll]))[0] @ rotation
    zoom, matrix = np.exp(rng.normal(0, LOG_ZOOM_SIGMA[is_captured]) * predicts_points), camera.matrix
    if predicts_points and rng.random() < TILE_PROBABILITY:
        matrix = make_tile_camera(camera, TILE_ZOOM ** rng.uniform(0.5, 1.25), (rng.random(), rng.random())).matrix
    homography = example.camera.matrix @ rotation @ np.diag([zoom, zoom, 1]) @ np.linalg.inv(matrix)
    if (stride := example.camera.fx * zoom / matrix[0, 0]) > MAX_UNFILTERED_STRIDE:
        image = cv2.GaussianBlur(image, (5, 5), (stride**2 - 1) ** 0.5 / 2)
    border_mode = cv2.BORDER_REPLICATE if rng.random() < 0.8 else cv2.BORDER_CONSTANT
    image = cv2.warpPerspective(
        image, homography, camera.size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderMode=border_mode
    )
    points, valid_mask = example.compute_scene_points(
        cv2.perspectiveTransform(compute_cell_centers(camera)[None], homography)[0]
    )
    if predicts_points and rng.random() < CLUTTER_PROBABILITY:
        valid_mask &= ~sample_cell_centers(add_clutter(image, background, rng)).ravel()
    return augment_image(image, rng), points, valid_mask, example.map_from_camera @ make_pose(rotation, np.zeros(3))


def sample_batch(
    captured: list[TrainingExample],
    rendered: list[TrainingExample],
    camera: Camera,
    network: Network,
    batch_size: int,
    rng: np.random.Generator,
) -> Batch:
    """Sample `batch_size` augmented examples. One of `captured` and `rendered` may be empty."""

    def sample_example(examples: list[TrainingExample]) -> TrainingExample:
        return examples[rng.integers(len(examples))]

    captured, rendered = captured or rendered, rendered or captured
    sources = [captured if row < batch_size * network.captured_fraction else rendered for row in range(batch_size)]
    # Flipped vertically, the background matches no scene point.
    camera, background = network.make_input_camera(camera), cv2.flip(sample_example(captured).image, 0)
    up = estimate_up(np.array([example.map_from_camera for example in captured]))
    augmented_images, *labels = zip(
        *(
            augment_example(sample_example(source), background, camera, up, network.predicts_points, rng)
            for source in sources
        )
    )
    images = np.array([normalize_image(image, network.input_size) for image in augmented_images]).transpose(0, 3, 1, 2)
    points, valid_mask, poses = (np.array(column, np.float32) for column in labels)
    cell_indices = np.argsort(rng.random(valid_mask.shape) - valid_mask)[
        :, : int(valid_mask.shape[1] * SUPERVISED_CELL_FRACTION)
    ]
    selection, masks = (
        (np.arange(batch_size)[:, None], cell_indices),
        make_dropout_masks(rng.random((batch_size, network.mask_width)), network.dropout_rate),
    )
    quaternions = Rotation.from_matrix(poses[:, :3, :3]).as_quat().astype(np.float32)
    return Batch(
        *map(
            torch.from_numpy,
            (images, points[selection], valid_mask[selection], cell_indices, poses, quaternions, masks),
        )
    )
