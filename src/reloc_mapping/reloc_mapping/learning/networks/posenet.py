"""PoseNet (Kendall et al. 2015): GoogLeNet with three pose heads. The backbone uses torchvision's layer names."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from reloc_mapping.learning.networks.base import make_conv_block
from reloc_mapping.learning.networks.direct import GRID_CELL_COUNT, DirectNetwork

# Channels: the 1×1 branch, the two 3×3 branches with their reductions, and the pooled branch.
INCEPTION_CHANNELS = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}
BLOCKS_WITH_INPUT_POOLING = ("3a", "4a", "5a")


def make_named_conv_block(in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        OrderedDict(zip(("conv", "bn", "relu"), make_conv_block(in_channels, out_channels, kernel_size, stride)))
    )


class Inception(nn.Module):
    def __init__(self, in_channels: int, channels: tuple[int, ...]) -> None:
        super().__init__()
        branch1_channels, branch2_reduction, branch2_channels, branch3_reduction, branch3_channels, branch4_channels = (
            channels
        )
        self.out_channels = branch1_channels + branch2_channels + branch3_channels + branch4_channels
        self.branch1 = make_named_conv_block(in_channels, branch1_channels)
        self.branch2 = nn.Sequential(
            make_named_conv_block(in_channels, branch2_reduction),
            make_named_conv_block(branch2_reduction, branch2_channels, 3),
        )
        self.branch3 = nn.Sequential(
            make_named_conv_block(in_channels, branch3_reduction),
            make_named_conv_block(branch3_reduction, branch3_channels, 3),
        )
        self.branch4 = nn.Sequential(
            nn.MaxPool2d(3, 1, padding=1), make_named_conv_block(in_channels, branch4_channels)
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([branch(features) for branch in self.children()], dim=1)


class PoseNet(DirectNetwork):
    heads = ((1024, 0.3), (1024, 0.3), (2048, 1.0))

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2, self.conv3 = (
            make_named_conv_block(3, 64, 7, 2),
            make_named_conv_block(64, 64),
            make_named_conv_block(64, 192, 3),
        )
        self.pool, in_channels = nn.MaxPool2d(3, 2, padding=1), 192
        for name, channels in INCEPTION_CHANNELS.items():
            self.add_module(f"inception{name}", inception := Inception(in_channels, channels))
            in_channels = inception.out_channels
        final_neck = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(in_channels, 2048), nn.ReLU())
        self.necks = nn.ModuleDict({"4a": make_auxiliary_neck(512), "4d": make_auxiliary_neck(528), "5b": final_neck})

    def compute_descriptors(self, images: Tensor) -> list[Tensor]:
        features, descriptors = self.conv3(self.conv2(self.pool(self.conv1(images)))), []
        for name in INCEPTION_CHANNELS:
            features = self.get_submodule(f"inception{name}")(
                self.pool(features) if name in BLOCKS_WITH_INPUT_POOLING else features
            )
            if name in self.necks:
                descriptors.append(self.necks[name](features))
        return descriptors


def make_auxiliary_neck(in_channels: int) -> nn.Module:
    return nn.Sequential(
        nn.AvgPool2d(2),
        make_named_conv_block(in_channels, 128),
        nn.Flatten(),
        nn.Linear(128 * GRID_CELL_COUNT, 1024),
        nn.ReLU(),
    )
