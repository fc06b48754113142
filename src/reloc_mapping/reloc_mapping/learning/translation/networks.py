"""The generator and the discriminator of image-to-image translation."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BASE_CHANNEL_COUNT = 32
FREQUENCY_BAND_COUNT = 2


def make_conv_layer(in_channels: int, out_channels: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    kernel_size, padding = (4, 1) if stride == 2 else (3, dilation)
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation), nn.LeakyReLU(0.2)
    )


class Translator(nn.Module):
    """Predicts a local affine color transform and a gain for each frequency band, rather than pixel values.

    The bands are differences of symmetric blurs, so edges change in contrast but not in position.
    """

    def __init__(self) -> None:
        super().__init__()
        self.local = nn.Sequential(
            make_conv_layer(4, BASE_CHANNEL_COUNT // 2, 2),
            make_conv_layer(BASE_CHANNEL_COUNT // 2, BASE_CHANNEL_COUNT, 2),
            make_conv_layer(BASE_CHANNEL_COUNT, BASE_CHANNEL_COUNT, 2),
        )
        self.context = nn.Sequential(
            make_conv_layer(BASE_CHANNEL_COUNT, BASE_CHANNEL_COUNT),
            make_conv_layer(BASE_CHANNEL_COUNT, BASE_CHANNEL_COUNT, dilation=2),
        )
        self.output = nn.Conv2d(BASE_CHANNEL_COUNT, 9 + 3 + FREQUENCY_BAND_COUNT, 1)
        nn.init.zeros_(self.output.weight)  # initializes the translator to the identity
        nn.init.zeros_(self.output.bias)

    def forward(self, images: Tensor, valid_mask: Tensor) -> Tensor:
        """`images` are in [0, 1], and 0 where `valid_mask` is 0."""
        features = self.local(torch.cat([images - 0.5, valid_mask], dim=1))
        coefficients = self.output(features + self.context(features))
        coefficients = F.interpolate(coefficients, images.shape[2:], mode="bilinear")
        color_matrices, offsets, gains = coefficients.split([9, 3, FREQUENCY_BAND_COUNT], dim=1)
        result = images + offsets + (color_matrices.unflatten(1, (3, 3)) * (images[:, None] - 0.5)).sum(dim=2)
        fine_level = torch.cat([images, valid_mask], dim=1)
        for gain in gains.split(1, dim=1):
            coarse_level = blur_images(fine_level)
            result = result + 4 * gain * (normalize_colors(fine_level) - normalize_colors(coarse_level))
            fine_level = coarse_level
        return result * valid_mask


def blur_images(images: Tensor) -> Tensor:
    taps = images.new_tensor([0.25, 0.5, 0.25])
    return F.conv2d(images, torch.outer(taps, taps).expand(4, 1, 3, 3), padding=1, groups=4)


def normalize_colors(weighted_images: Tensor) -> Tensor:
    """Divide by the blurred valid mask in the last channel, so that holes do not darken adjacent pixels."""
    return weighted_images[:, :3] / weighted_images[:, 3:].clamp_min(0.01)


def make_discriminator() -> nn.Module:
    """Return a PatchGAN discriminator, which outputs one score for each image patch."""
    stages = (
        make_conv_layer(3, BASE_CHANNEL_COUNT // 2, 2),
        make_conv_layer(BASE_CHANNEL_COUNT // 2, BASE_CHANNEL_COUNT, 2),
        make_conv_layer(BASE_CHANNEL_COUNT, 2 * BASE_CHANNEL_COUNT, 2),
    )
    return nn.Sequential(*stages, nn.Conv2d(2 * BASE_CHANNEL_COUNT, 1, 3))
