"""SqueezePoseNet (Müller's thesis, chapter 5). Its convolutions have the names of torchvision's SqueezeNet 1.1."""

import torch
from torch import Tensor, nn

from reloc_mapping.learning.networks.direct import GRID_CELL_COUNT, DirectNetwork

DESCRIPTOR_SIZE = 500
NEGATIVE_SLOPE = 0.1


def make_activation(channels: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.LeakyReLU(NEGATIVE_SLOPE, inplace=True))


def make_max_pool() -> nn.Module:
    return nn.MaxPool2d(3, 2, padding=1)


class Fire(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(in_channels, out_channels // 8, 1, bias=False)
        self.expand1x1 = nn.Conv2d(out_channels // 8, out_channels // 2, 1, bias=False)
        self.expand3x3 = nn.Conv2d(out_channels // 8, out_channels // 2, 3, padding=1, bias=False)
        self.squeezed, self.narrow, self.wide = map(
            make_activation, (out_channels // 8, out_channels // 2, out_channels // 2)
        )

    def forward(self, features: Tensor) -> Tensor:
        squeezed = self.squeezed(self.squeeze(features))
        return torch.cat([self.narrow(self.expand1x1(squeezed)), self.wide(self.expand3x3(squeezed))], dim=1)


class SqueezePoseNet(DirectNetwork):
    heads = ((DESCRIPTOR_SIZE, 1.0),)

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(3, 64, 3, 2, padding=1, bias=False), make_max_pool(), make_activation(64)),
            *(Fire(64, 128), Fire(128, 128), make_max_pool()),
            *(Fire(128, 256), Fire(256, 256), make_max_pool()),
            *(Fire(256, 384), Fire(384, 384), Fire(384, 512), Fire(512, 512)),
        )
        # Pooled to a grid, not globally: the spatial layout of features carries most of the pose information.
        self.descriptor = nn.Sequential(
            *(nn.Conv2d(512, 64, 1, bias=False), make_activation(64), nn.AvgPool2d(2), nn.Flatten()),
            *(nn.Linear(64 * GRID_CELL_COUNT, DESCRIPTOR_SIZE), nn.LeakyReLU(NEGATIVE_SLOPE)),
        )

    def compute_descriptors(self, images: Tensor) -> list[Tensor]:
        return [self.descriptor(self.features(images))]
