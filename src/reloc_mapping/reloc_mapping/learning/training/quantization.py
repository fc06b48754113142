"""Static 8-bit quantization of a network's convolutional trunk, which halves its inference time."""

import logging
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from reloc_core.hypotheses.network import onnxruntime  # with its telemetry disabled
from reloc_core.poses import Array
from reloc_mapping.learning.training.export import FLOAT16_SUFFIX

TRUNK_OPERATORS = ["Conv", "Relu", "Add", "Resize", "Slice"]


def quantize_trunk(onnx_bytes: bytes, calibration_inputs: Iterable[dict[str, Array]]) -> bytes:
    """Return the quantized graph. It retains the float weights as unused initializers, for `--init`."""
    from onnxruntime import quantization

    onnxruntime.set_default_logger_severity(3)  # Its calibration would warn of the inputs that have defaults.

    class CalibrationReader(quantization.CalibrationDataReader):
        inputs = iter(calibration_inputs)

        def get_next(self) -> dict[str, Array] | None:
            return next(self.inputs, None)

    with TemporaryDirectory() as directory:
        path = Path(directory, "network.onnx")
        write_fused_model(onnx_bytes, path)
        previous_level = logging.root.manager.disable
        logging.disable(logging.WARNING)  # It recommends its own preprocessing, through the root logger.
        try:
            quantization.quantize_static(
                path,
                path,
                CalibrationReader(),
                op_types_to_quantize=TRUNK_OPERATORS,
                nodes_to_quantize=find_trunk_nodes(onnx.load(path).graph),
                per_channel=True,
                reduce_range=True,  # With 8-bit weights, AVX2's 16-bit sums saturate.
                activation_type=quantization.QuantType.QUInt8,
            )
        finally:
            logging.disable(previous_level)
        model = onnx.load(path)
    model.graph.ClearField("value_info")
    names = {initializer.name for initializer in model.graph.initializer}
    float_weights = onnx.load_from_string(onnx_bytes).graph.initializer
    model.graph.initializer.extend(
        weight for weight in float_weights if weight.name.removesuffix(FLOAT16_SUFFIX) not in names
    )
    return model.SerializeToString()


def write_fused_model(onnx_bytes: bytes, path: Path) -> None:
    """Fold casts and batch norm into the weights. The basic level adds no operator that depends on the CPU."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    onnxruntime.InferenceSession(onnx_bytes, options, ["CPUExecutionProvider"])


def find_trunk_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the names of the convolutions, and of the nodes that lead to one or that rectify its output."""
    convolution_outputs = {node.output[0] for node in graph.node if node.op_type == "Conv"}
    names, required_tensors = [], set[str]()
    for node in reversed(graph.node):
        is_activation = node.op_type == "Relu" and node.input[0] in convolution_outputs
        if node.op_type == "Conv" or is_activation or required_tensors.intersection(node.output):
            names.append(node.name)
            required_tensors.update(node.input)
    return names
