"""Inference of the skyline network, which has the context to tell a skyline from a cloud's or a snow field's edge."""

from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy.special import softmax

from reloc_core.hypotheses.network import create_inference_session
from reloc_core.poses import Array

NETWORK_PATH = Path(__file__).with_name("network.onnx")
INPUT_PIXEL_COUNT, MAX_INPUT_SIDE = 640 * 480, 1024
INPUT_SIDE_MULTIPLE, CLASS_STRIDE = 32, 4


def run_network(image: Array) -> tuple[Array, Array]:
    """The probabilities of the skyline and of the classes in a BGR image, both at reduced resolutions.

    The first sum in each column to the probability that the skyline is visible there.
    """
    size = np.array(image.shape[1::-1])
    size = np.minimum(size * np.sqrt(INPUT_PIXEL_COUNT / size.prod()), MAX_INPUT_SIDE)
    size = INPUT_SIDE_MULTIPLE * np.maximum(np.rint(size / INPUT_SIDE_MULTIPLE), 1).astype(int)
    image = cv2.resize(
        image, size.tolist(), interpolation=cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_CUBIC
    )
    # The mean with the flipped image's result is more accurate, and gives a mirrored photo the mirrored skyline.
    features = compute_input_features(image)
    probabilities, class_probabilities = (
        (values + flipped_values[..., ::-1]) / 2
        for values, flipped_values in zip(_compute_probabilities(features), _compute_probabilities(features[..., ::-1]))
    )
    return probabilities, np.ascontiguousarray(np.moveaxis(class_probabilities, 0, -1))


def compute_input_features(image: Array) -> Array:
    """6 × height × width: the colors, and their high-pass part, which is compressed to amplify faint edges."""
    colors = image.astype(np.float32)
    details = colors - cv2.blur(colors, (5, 5))
    return np.stack(cv2.split(colors / 64 - 2) + cv2.split(2 * details / (np.abs(details) + 4)))


def _compute_probabilities(features: Array) -> tuple[Array, Array]:
    (skyline_logits,), (class_logits,) = _load_session().run(None, {"features": np.ascontiguousarray(features[None])})
    # The added row has the logit of "not visible".
    return softmax(np.pad(skyline_logits, ((0, 1), (0, 0))), axis=0)[:-1], softmax(class_logits, axis=0)


@cache
def _load_session() -> Any:
    return create_inference_session(NETWORK_PATH.read_bytes())
