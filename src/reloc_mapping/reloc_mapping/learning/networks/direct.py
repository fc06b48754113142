"""The heads, dropout and loss shared by the networks that regress a pose directly."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn import functional as F

from reloc_core.hypotheses.direct_regressor import DROPOUT_RATE
from reloc_mapping.learning.examples import TrainingExample, compute_median_depth
from reloc_mapping.learning.networks.base import Batch, Network
from reloc_mapping.learning.networks.losses import PoseLoss
from reloc_mapping.learning.settings import BuildSettings

GRID_CELL_COUNT = 4 * 3  # cells of a feature map at stride 32


class DirectNetwork(Network):
    """A subclass creates the backbone, and returns each head's descriptor from `compute_descriptors`."""

    input_size, dropout_rate, learning_rate_scale = (128, 96), DROPOUT_RATE, 0.33
    heads: tuple[tuple[int, float], ...]  # each descriptor's width and loss weight. The last head gives the result
    centre: Tensor  # the mean camera position; a stored buffer name

    def initialize_output_layers(
        self, examples: list[TrainingExample], scene_size_factor: float, settings: BuildSettings
    ) -> None:
        poses, median_depth = (
            np.array([example.map_from_camera for example in examples]),
            compute_median_depth(examples),
        )
        self.register_buffer("centre", torch.tensor(poses[:, :3, 3].mean(axis=0), dtype=torch.float32))
        self.position_scale = max(float(poses[:, :3, 3].std(axis=0).mean()), 0.1 * median_depth)
        self.mask_width, self.criterion = self.heads[-1][0], PoseLoss(settings.loss, settings.beta, median_depth)
        self.outputs = nn.ModuleList(nn.Linear(width, 3 + 4) for width, _ in self.heads)
        mean_pose = torch.tensor([0, 0, 0, *Rotation.from_matrix(poses[:, :3, :3]).mean().as_quat()])
        for output in self.outputs:
            nn.init.zeros_(output.weight)
            output.bias.data.copy_(mean_pose)

    def compute_descriptors(self, images: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def regress_pose(self, output: nn.Module, descriptor: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(masks.device.type, enabled=False):
            position, quaternion = output(descriptor.float() * masks).split([3, 4], dim=1)
            return self.centre + self.position_scale * position, F.normalize(quaternion)

    def forward(self, image: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Return a position and a quaternion for each dropout mask in `masks`. The backbone runs once."""
        return self.regress_pose(self.outputs[-1], self.compute_descriptors(image)[-1], masks)

    def compute_loss(self, batch: Batch) -> Tensor:
        heads = zip(self.heads, self.outputs, self.compute_descriptors(batch.images), strict=True)
        with torch.autocast(batch.images.device.type, enabled=False):
            return sum(
                weight * self.criterion(*self.regress_pose(output, descriptor, batch.dropout_masks[:, :width]), batch)
                for (width, weight), output, descriptor in heads
            )
