"""The interface between the training loop and a network."""

from typing import NamedTuple

from torch import Tensor, nn

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_mapping.learning.examples import TrainingExample
from reloc_mapping.learning.settings import BuildSettings


class TrainingError(RelocError):
    """The network cannot be trained on the given examples."""


class Batch(NamedTuple):
    images: Tensor  # batch × 3 × height × width
    points: Tensor  # batch × cells × 3: the scene coordinates of a subset of the output cells, in the map frame
    valid_mask: Tensor  # batch × cells: 1 where the point is valid
    cell_indices: Tensor  # batch × cells: the index of each point's output cell
    poses: Tensor  # batch × 4 × 4: map from camera
    quaternions: Tensor  # the same rotations, as x, y, z, w
    dropout_masks: Tensor  # batch × mask_width


class Network(nn.Module):
    """The constructor creates the scene-independent layers. `forward(image, masks)` is exported to the map."""

    mask_width: int
    dropout_rate: float
    input_size: tuple[int, int] | None = None  # the width and height that input images are resized to
    predicts_points = False  # if so, augmentation may change the intrinsics, which a pose cannot represent
    learning_rate_scale = 1.0  # multiplies the base learning rates
    is_quantized = False  # whether the map runs the convolutions in 8 bits
    batch_size = 16
    cpu_shard_count = 1  # the threads that divide a batch, whatever the core count: it affects batch norm
    captured_fraction = 0.25  # of a batch; the rest is rendered

    def make_input_camera(self, camera: Camera) -> Camera:
        """Return the camera that images are warped to, given the layer's `camera`."""
        return camera

    def make_default_inputs(self, camera: Camera) -> dict[str, Tensor]:
        """Return the default of each further input of `forward`, a vector of any length, for the input `camera`."""
        return {}

    def initialize_output_layers(
        self, examples: list[TrainingExample], scene_size_factor: float, settings: BuildSettings
    ) -> None:
        """Add the scene-specific layers, whose names contain `output`.

        `scene_size_factor` is that of the TrainingBudget.
        """
        raise NotImplementedError

    def compute_loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError


def make_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, groups: int = 1
) -> nn.Module:
    padding = (kernel_size - stride + 1) // 2
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))
