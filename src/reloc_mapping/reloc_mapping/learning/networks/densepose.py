"""Depth-DensePose (Abozeid et al.): a DenseNet of depthwise-separable convolutions, with three pose heads."""

import torch
from torch import Tensor, nn

from reloc_mapping.learning.networks.base import make_conv_block
from reloc_mapping.learning.networks.direct import GRID_CELL_COUNT, DirectNetwork

BLOCK_LAYER_COUNTS = (6, 8, 12, 6)
GROWTH_RATE = 32
DESCRIPTOR_SIZE = 512


def make_separable_conv(in_channels: int, out_channels: int, kernel_size: int) -> nn.Module:
    return nn.Sequential(
        make_conv_block(in_channels, in_channels, kernel_size, groups=in_channels),
        make_conv_block(in_channels, out_channels, 1),
    )


class DenseLayer(nn.Module):
    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            make_conv_block(in_channels, 4 * GROWTH_RATE, 1),
            make_separable_conv(4 * GROWTH_RATE, 2 * GROWTH_RATE, 3),
            make_separable_conv(2 * GROWTH_RATE, GROWTH_RATE, 5),
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([features, self.branch(features)], dim=1)


def make_transition_layers(in_channels: int) -> list[nn.Module]:
    return [
        make_conv_block(in_channels, in_channels // 2, 1),
        make_conv_block(in_channels // 2, in_channels // 2, 3, 2),
    ]


def make_neck(in_channels: int, pool_size: int) -> nn.Module:
    reduction = make_conv_block(in_channels, 128, 1)
    return nn.Sequential(
        nn.AvgPool2d(pool_size), reduction, nn.Flatten(), nn.Linear(128 * GRID_CELL_COUNT, DESCRIPTOR_SIZE), nn.ReLU()
    )


class DepthDensePose(DirectNetwork):
    heads = ((DESCRIPTOR_SIZE, 0.3), (DESCRIPTOR_SIZE, 0.3), (DESCRIPTOR_SIZE, 1.0))

    def __init__(self) -> None:
        super().__init__()
        self.stem, channels = nn.Sequential(make_conv_block(3, 64, 7, 2), nn.MaxPool2d(3, 2, padding=1)), 64
        self.blocks, block_channels = nn.ModuleList(), []
        for layer_count in BLOCK_LAYER_COUNTS:
            block = nn.Sequential(
                *(DenseLayer(channels + GROWTH_RATE * layer_index) for layer_index in range(layer_count))
            )
            channels += GROWTH_RATE * layer_count
            if len(self.blocks) < len(BLOCK_LAYER_COUNTS) - 1:
                block.extend(make_transition_layers(channels))
                channels //= 2
            self.blocks.append(block)
            block_channels.append(channels)
        self.necks = nn.ModuleList(
            [make_neck(block_channels[0], 4), make_neck(block_channels[1], 2), make_neck(block_channels[3], 1)]
        )

    def compute_descriptors(self, images: Tensor) -> list[Tensor]:
        first_features = self.blocks[0](self.stem(images))
        second_features = self.blocks[1](first_features)
        last_features = self.blocks[3](self.blocks[2](second_features))
        return [neck(features) for neck, features in zip(self.necks, (first_features, second_features, last_features))]
