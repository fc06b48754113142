"""ONNX export. Weights retain their names, so that a later build can be initialized from them."""

import logging
from copy import deepcopy

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import optimizer

from reloc_core.geometry.camera import Camera
from reloc_core.poses import Array
from reloc_mapping.learning.networks.base import Network

FLOAT16_SUFFIX = ".half"
# A larger matrix is stored as float16, as every convolution is, except in output layers.
MAX_FLOAT32_WEIGHT_COUNT = 100_000

logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # each export would warn that torchvision is not installed


def export_onnx(network: Network, camera: Camera) -> bytes:
    """`camera` is the layer's."""
    camera = network.make_input_camera(camera)
    (width, height), default_inputs = network.input_size or camera.size, network.make_default_inputs(camera)
    program = torch.onnx.export(
        deepcopy(network).cpu().eval(),  # so that the graph does not depend on the training device
        (torch.zeros(1, 3, height, width), torch.ones(2, network.mask_width), *default_inputs.values()),
        dynamic_shapes={"image": None, "masks": {0: "samples"}}
        | {name: {0: f"{name}_count"} for name in default_inputs},
        optimize=False,  # it would merge batch norm into the weights; ONNX Runtime does that as it loads
        verbose=False,
    )
    optimizer.fold_constants(program.model)  # ONNX Runtime fuses only convolutions whose bias is a constant
    optimizer.remove_unused_nodes(program.model)
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with the user's paths
    model = program.model_proto
    model.graph.ClearField("value_info")
    for initializer in model.graph.initializer:
        weights, name = numpy_helper.to_array(initializer), initializer.name
        is_large = weights.ndim == 4 or (weights.size > MAX_FLOAT32_WEIGHT_COUNT and "output" not in name)
        if is_large and weights.dtype == np.float32:
            initializer.CopyFrom(numpy_helper.from_array(weights.astype(np.float16), name + FLOAT16_SUFFIX))
            model.graph.node.insert(
                0, onnx.helper.make_node("Cast", [initializer.name], [name], to=onnx.TensorProto.FLOAT)
            )
    model.graph.initializer.extend(
        numpy_helper.from_array(value.numpy(), name) for name, value in default_inputs.items()
    )
    return model.SerializeToString()


def read_onnx_weights(onnx_bytes: bytes) -> dict[str, Array]:
    initializers = onnx.load_from_string(onnx_bytes).graph.initializer
    return {
        initializer.name.removesuffix(FLOAT16_SUFFIX): numpy_helper.to_array(initializer)
        for initializer in initializers
    }
