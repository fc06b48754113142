"""Training of the skyline network."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import trange

from reloc_core.poses import Array
from reloc_terrain.skyline.network import CLASS_STRIDE, compute_input_features
from reloc_terrain.synthetic.photos import SyntheticPhoto
from reloc_terrain.training.network import SkylineNetwork

# Each step has one of these batch sizes, crop heights and crop widths. Small crops give more samples in the same time,
# and large ones the context of a whole photo.
BATCH_SHAPES = (12, 128, 128), (8, 192, 128), (6, 320, 128), (4, 256, 224)
# The last steps have whole photos, and the fixed batch normalization of inference.
FINAL_BATCH_SHAPES, FINAL_FRACTION = ((2, 384, 512), (4, 224, 352)), 0.12
ADAM_LEARNING_RATE, MUON_LEARNING_RATE, MUON_MOMENTUM, WEIGHT_DECAY = 4e-3, 0.015, 0.9, 0.02
WARMUP_STEP_COUNT, DECAY_FRACTION = 50, 0.7
GRAY_PROBABILITY, SKYLINE_CROP_PROBABILITY = 0.1, 0.85


class Sample(NamedTuple):
    features: Array
    classes: Array  # at CLASS_STRIDE
    skyline_visibility: Array
    skyline_rows: Array


def train_network(network: SkylineNetwork, photos: Sequence[SyntheticPhoto], step_count: int, seed: int) -> None:
    """Muon for the hidden kernels, where it needs fewer steps than Adam, and Adam for the other parameters."""
    random = np.random.default_rng(seed)
    network.to(memory_format=torch.channels_last)
    momenta = {
        parameter: torch.zeros_like(parameter)
        for name, parameter in network.named_parameters()
        if parameter.ndim == 4 and "head" not in name and "stem" not in name
    }
    adam = torch.optim.Adam([parameter for parameter in network.parameters() if parameter not in momenta], fused=True)
    losses = []
    for step in (progress := trange(step_count, desc="training", mininterval=30)):
        is_final = step > (1 - FINAL_FRACTION) * step_count
        network.train(not is_final)
        shapes = FINAL_BATCH_SHAPES if is_final else BATCH_SHAPES
        batch_size, height, width = shapes[step % len(shapes)]
        samples = [
            _sample_crop(random, photos[int(random.integers(len(photos)))], height, width) for _ in range(batch_size)
        ]
        features, classes, visibility, rows = (torch.from_numpy(np.stack(arrays)) for arrays in zip(*samples))
        skyline_logits, class_logits = network(features.contiguous(memory_format=torch.channels_last))
        loss = _compute_skyline_loss(skyline_logits, visibility, rows)
        loss += functional.cross_entropy(class_logits, classes.long())
        network.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 3)
        rate_scale = min((step + 1) / WARMUP_STEP_COUNT, 1, (1 - step / step_count) / DECAY_FRACTION)
        adam.param_groups[0]["lr"] = rate_scale * ADAM_LEARNING_RATE
        adam.step()
        _apply_muon_step(momenta, rate_scale * MUON_LEARNING_RATE)
        losses.append(loss.item())
        progress.set_postfix(loss=np.mean(losses[-200:]), refresh=False)


@torch.no_grad()
def _apply_muon_step(momenta: dict[Tensor, Tensor], learning_rate: float) -> None:
    """Nesterov momentum, orthogonalized. `torch.optim.Muon` takes no convolution kernels."""
    for kernel, momentum in momenta.items():
        momentum.lerp_(kernel.grad, 1 - MUON_MOMENTUM)
        update = kernel.grad.lerp(momentum, MUON_MOMENTUM).flatten(1)
        eigenvalues, eigenvectors = torch.linalg.eigh(update @ update.T)
        scales = (eigenvalues + 1e-4 * eigenvalues[-1] + 1e-20).rsqrt()
        update = (eigenvectors * scales) @ eigenvectors.T @ update
        kernel.mul_(1 - learning_rate * WEIGHT_DECAY).sub_(update.view(kernel.shape), alpha=learning_rate)


def _sample_crop(random: np.random.Generator, photo: SyntheticPhoto, height: int, width: int) -> Sample:
    """With a random flip and color transform."""
    left = random.integers(photo.image.shape[1] - width + 1)
    columns = np.arange(left, left + width)[:: random.choice([-1, 1])]
    max_top = len(photo.image) - height
    top = int(random.integers(max_top + 1))
    if random.random() < SKYLINE_CROP_PROBABILITY:
        top = int(np.clip(np.median(photo.skyline_rows[columns]) - random.uniform(0, 0.8) * height, 0, max_top))
    image, classes = (array[top : top + height].take(columns, axis=1) for array in (photo.image, photo.classes))
    return Sample(
        compute_input_features(_transform_colors(random, image)),
        classes[CLASS_STRIDE // 2 :: CLASS_STRIDE, CLASS_STRIDE // 2 :: CLASS_STRIDE],
        photo.skyline_visibility[columns],
        photo.skyline_rows[columns] - np.float32(top),
    )


def _transform_colors(random: np.random.Generator, image: Array) -> Array:
    saturation = np.exp(random.normal(-0.15, 0.35))
    matrix = saturation * np.eye(3) + (1 - saturation) / 3 + random.normal(0, 0.03, (3, 3))
    if random.random() < GRAY_PROBABILITY:
        matrix = np.tile(random.dirichlet([3, 6, 3]), (3, 1))
    tone_curve = np.linspace(0, 1, 256) ** np.exp(random.normal(0, 0.2)) * 255 * np.exp(random.normal(-0.05, 0.15))
    return cv2.LUT(cv2.transform(image, matrix), (tone_curve + random.normal(0, 6)).clip(0, 255).astype(np.uint8))


def _compute_skyline_loss(logits: Tensor, visibility: Tensor, rows: Tensor) -> Tensor:
    """The cross-entropy of each column's distribution over its rows and "not visible", which has a logit of 0."""
    height = logits.shape[1]
    is_visible = visibility & (rows > 0) & (rows < height - 1)
    rows = rows.clamp(0, height - 1.001)[:, None]
    upper_logits, lower_logits = (logits.gather(1, rows.long() + offset) for offset in (0, 1))
    true_logits = torch.lerp(upper_logits, lower_logits, rows.frac())[:, 0] * is_visible
    return (functional.softplus(logits.logsumexp(1)) - true_logits).mean()
