"""Running the default network: a 3D point with its error for each output cell of an image."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.hypotheses.network import create_inference_session, make_dropout_masks, normalize_image, warp_to_camera
from reloc_core.imaging.images import compute_remap_table
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.poses import Array

OUTPUT_CELL_PIXELS = 8
FEATURE_CHANNEL_COUNT = 128
DROPOUT_RATE = 0.02
DROPOUT_SAMPLE_COUNT = 12
LEGACY_DROPOUT_CELL_STRIDE = 5
SIGMA_SCALE = 0.6  # from a cell's predicted angular error to its sigma on each axis
TILE_ZOOM = 1.6


@lru_cache(maxsize=16)
def compute_cell_centers(camera: Camera) -> Array:
    return (
        camera.make_pixel_grid()[::OUTPUT_CELL_PIXELS, ::OUTPUT_CELL_PIXELS].reshape(-1, 2)
        + (OUTPUT_CELL_PIXELS - 1) / 2
    )


def sample_cell_centers(image: Array) -> Array:
    centers = slice(OUTPUT_CELL_PIXELS // 2, None, OUTPUT_CELL_PIXELS)
    return image[centers, centers]


@lru_cache(maxsize=64)
def select_visible_cells(source: Camera, camera: Camera, stride: int) -> tuple[Array, Array]:
    """The indices and rays of the output cells of `camera` on every `stride`-th diagonal that `source` covers."""
    visible_mask = sample_cell_centers(compute_remap_table(source, camera))[..., 0] > -1
    indices = np.flatnonzero(visible_mask & (np.indices(visible_mask.shape).sum(axis=0) % stride == 0))
    return indices, camera.unproject_pixels(compute_cell_centers(camera))[indices]


def make_tile_camera(camera: Camera, zoom: float, position: tuple[float, float]) -> Camera:
    """A magnified part of `camera` with its image size. `position` is from (0, 0), top left, to (1, 1)."""
    x, y = (round(fraction * (zoom - 1) * side) for fraction, side in zip(position, camera.size))
    return camera.scale_intrinsics(zoom).crop_intrinsics(x, y, *camera.size)


class Correspondences(NamedTuple):
    """The network's output for n cells."""

    points: Array  # n × 3
    rays: Array  # n × 3
    sigmas: Array  # n: the predicted error on the normalized plane
    probabilities: Array  # n: that the point lies in the right part of the scene
    dropout_offsets: Array  # n × samples × 3: of each point under each dropout mask

    def select_rows(self, rows: Array) -> Correspondences:
        return Correspondences(*(column[rows] for column in self))


class SceneCoordinateNetwork:
    def __init__(self, network: bytes, camera: Camera) -> None:
        """`camera` is the layer's. The graph's input has its field of view, and may have fewer pixels."""
        self._session = create_inference_session(network)
        self.input_camera = camera.resize_intrinsics(*self._session.get_inputs()[0].shape[:1:-1])
        # The networks of older maps have no `cell_indices` input, and were neither trained nor calibrated on tiles.
        self.is_legacy = not self._session.get_overridable_initializers()
        # The masks are fixed, so that results are deterministic.
        self._masks = make_dropout_masks(
            np.random.RandomState(0).random_sample((DROPOUT_SAMPLE_COUNT, FEATURE_CHANNEL_COUNT)), DROPOUT_RATE
        )

    def predict_cells(self, pyramid: Pyramid, camera: Camera, stride: int, sample_count: int) -> Correspondences:
        """One forward pass on the image warped to `camera`, which is `input_camera` or a tile of it."""
        image, source = warp_to_camera(camera, pyramid)
        cell_indices, rays = select_visible_cells(source, camera, stride)
        inputs = {"image": normalize_image(image).transpose(2, 0, 1)[None], "masks": self._masks[:sample_count]}
        if self.is_legacy:
            outputs = [output[cell_indices] for output in self._run_legacy_network(inputs)]
        elif len(cell_indices):
            outputs = self._session.run(None, inputs | {"cell_indices": cell_indices})
        else:
            outputs = [np.zeros((0, *shape)) for shape in ((3,), (), (), (sample_count, 3))]
        points, log_errors, probabilities, offsets = outputs
        sigmas = SIGMA_SCALE * self.input_camera.fx / camera.fx * np.exp(log_errors)
        return Correspondences(points.astype(float), rays, sigmas, probabilities, offsets)

    def _run_legacy_network(self, inputs: dict[str, Array]) -> tuple[Array, ...]:
        """It evaluates all cells, and samples only every LEGACY_DROPOUT_CELL_STRIDE-th: the other offsets are 0."""
        points, log_errors, samples = self._session.run(None, inputs)
        offsets, rows = np.zeros((len(inputs["masks"]), *points.shape)), slice(None, None, LEGACY_DROPOUT_CELL_STRIDE)
        offsets[:, rows] = samples.reshape(offsets[:, rows].shape) - points[rows]
        return points, log_errors, np.ones(len(points)), offsets.swapaxes(0, 1)
