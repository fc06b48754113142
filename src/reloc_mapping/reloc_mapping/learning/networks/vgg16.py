"""The modified VGG16 of Müller's thesis: leaky ReLU and a pose head. The backbone uses torchvision's layer names."""

from torch import Tensor, nn

from reloc_mapping.learning.networks.direct import GRID_CELL_COUNT, DirectNetwork

STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # each stage's channel count and convolution count
DESCRIPTOR_SIZE = 4096
NEGATIVE_SLOPE = 0.1


class VGG16(DirectNetwork):
    heads = ((DESCRIPTOR_SIZE, 1.0),)
    learning_rate_scale = 0.15  # without batch normalization, larger steps are unstable

    def __init__(self) -> None:
        super().__init__()
        self.features, in_channels = nn.Sequential(), 3
        for out_channels, convolution_count in STAGES:
            for _ in range(convolution_count):
                self.features.extend(
                    [nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.LeakyReLU(NEGATIVE_SLOPE, inplace=True)]
                )
                in_channels = out_channels
            self.features.append(nn.MaxPool2d(2))
        self.descriptor = nn.Sequential(
            *(nn.Flatten(), nn.Linear(in_channels * GRID_CELL_COUNT, DESCRIPTOR_SIZE), nn.LeakyReLU(NEGATIVE_SLOPE)),
            *(nn.Linear(DESCRIPTOR_SIZE, DESCRIPTOR_SIZE), nn.LeakyReLU(NEGATIVE_SLOPE)),
        )
        for layer in self.features:
            if isinstance(layer, nn.Conv2d):  # with torch's default, activations vanish over 13 layers
                nn.init.kaiming_normal_(layer.weight, NEGATIVE_SLOPE)
                nn.init.zeros_(layer.bias)

    def compute_descriptors(self, images: Tensor) -> list[Tensor]:
        return [self.descriptor(self.features(images))]
