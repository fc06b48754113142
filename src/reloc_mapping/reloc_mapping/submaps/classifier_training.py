"""Training the classifier that guesses an image's submap from its colors."""

from collections.abc import Iterable

import cv2
import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax

from reloc_core.imaging.images import convert_to_gray
from reloc_core.map.site_layers import ColorSamples, SubmapClassifier
from reloc_core.poses import Array
from reloc_core.submaps.classifier import SAMPLING_SIZE, compute_color_descriptor
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.keyframe_selection import subsample_uniformly
from reloc_mapping.parallel import map_in_threads

MAX_FRAME_COUNT, SAMPLE_COUNT = 200, 800  # of each submap
MIN_CROP_RATIO = 0.55
LOG_GAMMA_SIGMA, LOG_GAIN_SIGMA, LOG_WHITE_BALANCE_SIGMA = 0.12, 0.25, 0.04
GRAY_RATIO = 0.05  # of the samples, so that the classifier is uncertain of a monochrome camera's images
WEIGHT_DECAY, MAX_ITERATIONS = 0.02, 100


def collect_color_samples(frames: list[Frame], seed: int) -> ColorSamples:
    frames = subsample_uniformly(frames, MAX_FRAME_COUNT)

    def describe_variants(index: int) -> list[Array]:
        image = cv2.resize(frames[index].read_image(), SAMPLING_SIZE, interpolation=cv2.INTER_AREA)
        rng = np.random.default_rng([seed, index])
        return [compute_color_descriptor(augment_image(image, rng)) for _ in range(index, SAMPLE_COUNT, len(frames))]

    descriptors = np.concatenate(list(map_in_threads(describe_variants, range(len(frames)))))
    return ColorSamples(np.rint(255 * descriptors).astype(np.uint8))


def augment_image(image: Array, rng: np.random.Generator) -> Array:
    """A random crop, gamma, gain and white balance."""
    size = (np.array(image.shape[:2]) * rng.uniform(MIN_CROP_RATIO, 1)).astype(int)
    top, left = rng.integers(np.array(image.shape[:2]) - size + 1)
    gains = np.exp(rng.normal(0, LOG_GAIN_SIGMA) + rng.normal(0, LOG_WHITE_BALANCE_SIGMA, 3))
    response = 255 * gains * np.linspace(0, 1, 256)[:, None, None] ** np.exp(rng.normal(0, LOG_GAMMA_SIGMA))
    image = cv2.LUT(image[top : top + size[0], left : left + size[1]], response.clip(0, 255).round().astype(np.uint8))
    return convert_to_gray(image) if rng.random() < GRAY_RATIO else image


def train_classifier(samples_by_submap: Iterable[ColorSamples]) -> SubmapClassifier:
    blocks = [sparse.csr_array(samples.histograms).astype(float) / 255 for samples in samples_by_submap]
    descriptors, labels = sparse.vstack(blocks), np.repeat(range(len(blocks)), [block.shape[0] for block in blocks])
    targets = np.arange(len(labels)), labels

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        log_probabilities = log_softmax(descriptors @ parameters.reshape(-1, len(blocks)), axis=1)
        residuals = np.exp(log_probabilities)
        residuals[targets] -= 1
        loss = WEIGHT_DECAY / 2 * parameters @ parameters - log_probabilities[targets].sum()
        return loss, (descriptors.T @ residuals).ravel() + WEIGHT_DECAY * parameters

    initial_parameters, options = np.zeros(descriptors.shape[1] * len(blocks)), {"maxiter": MAX_ITERATIONS}
    solution = minimize(compute_loss_and_gradient, initial_parameters, jac=True, method="L-BFGS-B", options=options)
    return SubmapClassifier(solution.x.reshape(-1, len(blocks)).astype(np.float32))
