"""The skyline network: a small U-Net, and its ONNX export."""

import logging
from itertools import pairwise

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.nn import functional

from reloc_terrain.rendering.view import PixelClass
from reloc_terrain.skyline.network import CLASS_STRIDE, INPUT_SIDE_MULTIPLE

STEM_CHANNEL_COUNT, CHANNEL_COUNTS = 16, (24, 32, 48, 56)  # at a stride of 2 pixels, and at strides of 4 to 32
CONTEXT_DILATIONS = 2, 1, 2
INITIAL_LOGIT = -5.0  # of the skyline at a pixel, so that a whole column is about as probable as "not visible"

logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # the export would warn that torchvision is not installed


class SkylineNetwork(nn.Module):
    """From `compute_input_features` to the skyline's logits at full resolution, and the classes' at CLASS_STRIDE."""

    def __init__(self) -> None:
        super().__init__()
        first_count, last_count = CHANNEL_COUNTS[0], CHANNEL_COUNTS[-1]
        self.stem = nn.Sequential(nn.Conv2d(6, STEM_CHANNEL_COUNT, 3, 2, 1), nn.ReLU(inplace=True))
        self.downsamplers = nn.ModuleList(
            _make_convolution(*counts, stride=2) for counts in pairwise((STEM_CHANNEL_COUNT, *CHANNEL_COUNTS))
        )
        self.encoders = nn.ModuleList(_make_convolution(count, count) for count in CHANNEL_COUNTS)
        self.context = nn.ModuleList(_make_convolution(last_count, last_count, dilation=d) for d in CONTEXT_DILATIONS)
        self.projections = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(CHANNEL_COUNTS))
        self.decoders = nn.ModuleList(_make_convolution(count, count) for count in CHANNEL_COUNTS[:-1])
        self.class_head = nn.Conv2d(first_count, len(PixelClass), 1)
        self.skyline_head = nn.Conv2d(first_count, CLASS_STRIDE**2, 3, padding=1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        features, skips = self.stem(features), []
        for downsampler, encoder in zip(self.downsamplers, self.encoders):
            features = downsampler(features)
            features = features + encoder(features)
            skips.append(features)
        for layer in self.context:
            features = features + layer(features)
        for skip, projection, decoder in list(zip(skips, self.projections, self.decoders))[::-1]:
            features = decoder(skip + functional.interpolate(projection(features), scale_factor=2))
        skyline_logits = functional.pixel_shuffle(self.skyline_head(features) + INITIAL_LOGIT, CLASS_STRIDE)
        return skyline_logits[:, 0], self.class_head(features)


def export_network(network: SkylineNetwork) -> bytes:
    """ONNX for any image size, with float16 kernels."""
    height, width = (INPUT_SIDE_MULTIPLE * torch.export.Dim(name, min=1, max=64) for name in ("rows", "columns"))
    program = torch.onnx.export(
        network.eval(),
        (torch.zeros(1, 6, 96, 128),),
        dynamic_shapes={"features": {2: height, 3: width}},
        verbose=False,
    )
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with the user's paths
    model = program.model_proto
    model.graph.ClearField("value_info")
    for kernel in (initializer for initializer in model.graph.initializer if len(initializer.dims) == 4):
        cast = onnx.helper.make_node("Cast", [f"{kernel.name}.half"], [kernel.name], to=onnx.TensorProto.FLOAT)
        kernel.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(kernel).astype(np.float16), cast.input[0]))
        model.graph.node.insert(0, cast)
    return model.SerializeToString()


def _make_convolution(input_count: int, output_count: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(input_count, output_count, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_count), nn.ReLU(inplace=True))
