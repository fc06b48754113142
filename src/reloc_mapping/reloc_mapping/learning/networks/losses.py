"""The losses of a directly regressed pose (Kendall et al. 2015; Kendall and Cipolla 2017)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reloc_mapping.learning.networks.base import Batch


class PoseLoss(nn.Module):
    """Translations are divided by `median_depth`, so that the same settings suit scenes of any scale."""

    def __init__(self, name: str, beta: float | None, median_depth: float) -> None:
        super().__init__()
        self.name, self.median_depth = name, median_depth
        # A rotation by θ changes a quaternion by θ / 2, and the image as much as a translation by θ * median_depth.
        self.beta = 2.0 if beta is None else beta / median_depth
        self.log_scales = nn.Parameter(torch.tensor([-1.0, -2.0]))

    def forward(self, positions: Tensor, quaternions: Tensor, batch: Batch) -> Tensor:
        if self.name == "reprojection":
            return compute_reprojection_error(positions, quaternions, batch)
        translation_error = (positions - batch.poses[:, :3, 3]).norm(dim=1).mean() / self.median_depth
        rotation_error = compute_quaternion_distance(quaternions, batch.quaternions).mean()
        if self.name == "beta":
            return translation_error + self.beta * rotation_error
        return (torch.stack([translation_error, rotation_error]) * torch.exp(-self.log_scales) + self.log_scales).sum()


def compute_quaternion_distance(first: Tensor, second: Tensor) -> Tensor:
    """Return the Euclidean distance to the nearer of ±`second`, which are the same rotation."""
    return torch.minimum((first - second).norm(dim=1), (first + second).norm(dim=1))


def compute_reprojection_error(positions: Tensor, quaternions: Tensor, batch: Batch) -> Tensor:
    """Return the mean error on the unit sphere, where points beside or behind the camera have a projection too.

    Training therefore needs no pretraining with another loss.
    """
    expected_points = (batch.points - batch.poses[:, None, :3, 3]) @ batch.poses[:, :3, :3]
    predicted_points = apply_inverse_rotation(batch.points - positions[:, None], quaternions[:, None])
    errors = (F.normalize(predicted_points, dim=-1) - F.normalize(expected_points, dim=-1)).norm(dim=-1)
    return (errors * batch.valid_mask).sum() / batch.valid_mask.sum().clamp_min(1)


def apply_inverse_rotation(vectors: Tensor, quaternions: Tensor) -> Tensor:
    vector_part, scalar_part = quaternions.split([3, 1], dim=-1)
    doubled_cross = 2 * torch.linalg.cross(vectors, vector_part)
    return vectors + scalar_part * doubled_cross + torch.linalg.cross(doubled_cross, vector_part)
