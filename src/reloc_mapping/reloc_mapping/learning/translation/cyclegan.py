"""CycleGAN (Zhu et al. 2017) between rendered and captured views, with an L1 loss on pairs that share a pose."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reloc_core.imaging.images import reproject_image
from reloc_core.poses import Array
from reloc_mapping.learning.examples import TrainingExample
from reloc_mapping.learning.settings import PUBLISHED_EFFORTS, BuildSettings
from reloc_mapping.learning.translation.networks import Translator, make_discriminator
from reloc_mapping.progress import track_progress

STEP_COUNT_FRACTION = 0.4  # of the effort level's step count
BATCH_SIZE, CROP_SIDE_PIXELS = 4, 64
LEARNING_RATE = 1e-3
CYCLE_WEIGHT, PAIR_WEIGHT = 10.0, 10.0


def train_translator(
    captured: list[TrainingExample],
    paired_renders: list[TrainingExample],
    rendered: list[TrainingExample],
    settings: BuildSettings,
) -> Translator:
    """`paired_renders` are rendered at the poses of `captured`, and `rendered` at arbitrary poses."""
    torch.manual_seed(settings.seed)
    rng, step_count = (
        np.random.default_rng(settings.seed),
        round(STEP_COUNT_FRACTION * PUBLISHED_EFFORTS[settings.effort][0]),
    )
    translators, discriminators = (
        nn.ModuleList([Translator(), Translator()]),
        nn.ModuleList([make_discriminator(), make_discriminator()]),
    )
    optimizers = [
        torch.optim.Adam(networks.parameters(), LEARNING_RATE, (0.5, 0.99), fused=True)
        for networks in (translators, discriminators)
    ]
    for step in track_progress(range(step_count), "Learning to translate", step_count):
        pairs = [
            stack_image_pair(captured[index], paired_renders[index])
            for index in rng.integers(len(captured), size=BATCH_SIZE)
        ]
        captured_images, paired_images, valid_mask = images_to_tensor(
            [crop_randomly(pair, rng) for pair in pairs]
        ).split(3, dim=1)
        novel_examples = [rendered[index] for index in rng.integers(len(rendered), size=BATCH_SIZE)]
        novel_images, novel_valid_mask = images_to_tensor(
            [crop_randomly(apply_hole_mask(example.image, example.hole_mask), rng) for example in novel_examples]
        ).split(3, dim=1)
        rendered_images, rendered_valid_mask = (
            torch.cat([paired_images, novel_images]),
            torch.cat([valid_mask, novel_valid_mask]),
        )

        # Domain 0 is captured, 1 is rendered. Translator i outputs domain i, and discriminator i scores it.
        real, masks = (captured_images, rendered_images), (valid_mask, rendered_valid_mask)
        fake = [translators[domain](real[1 - domain], masks[1 - domain]) for domain in (0, 1)]
        loss = sum(
            compute_adversarial_loss(discriminators[domain], fake[domain], masks[1 - domain], 1.0)
            + CYCLE_WEIGHT * F.l1_loss(translators[1 - domain](fake[domain], masks[1 - domain]), real[1 - domain])
            + PAIR_WEIGHT * F.l1_loss(fake[domain][:BATCH_SIZE], real[domain][:BATCH_SIZE])
            for domain in (0, 1)
        )
        learning_rate = LEARNING_RATE * min(1, 2 * (1 - step / step_count))
        run_optimizer_step(optimizers[0], loss, learning_rate)
        loss = sum(
            compute_adversarial_loss(discriminators[domain], real[domain], masks[domain], 1.0)
            + compute_adversarial_loss(discriminators[domain], fake[domain].detach(), masks[1 - domain], 0.0)
            for domain in (0, 1)
        )
        run_optimizer_step(optimizers[1], loss, learning_rate)
    return translators[0].eval()


def compute_adversarial_loss(
    discriminator_network: nn.Module, images: Tensor, valid_mask: Tensor, target: float
) -> Tensor:
    """Return the least-squares GAN loss over patches without holes, since a hole would identify a rendered image."""
    valid_patch_mask = 1 - F.max_pool2d(1 - valid_mask, 24, 8)
    return (
        (discriminator_network(2 * images - 1) - target).square() * valid_patch_mask
    ).sum() / valid_patch_mask.sum().clamp_min(1)


def run_optimizer_step(optimizer: torch.optim.Optimizer, loss: Tensor, learning_rate: float) -> None:
    optimizer.param_groups[0]["lr"] = learning_rate
    optimizer.zero_grad()
    loss.backward(inputs=optimizer.param_groups[0]["params"])
    optimizer.step()


def stack_image_pair(captured: TrainingExample, paired_render: TrainingExample) -> Array:
    """Return seven channels in the camera of `captured`: its image, the rendered image, and their valid mask."""
    warped_render = reproject_image(
        apply_hole_mask(paired_render.image, paired_render.hole_mask),
        paired_render.camera,
        captured.camera,
        cv2.INTER_CUBIC,
    )
    return apply_hole_mask(np.dstack([captured.image, warped_render[..., :3]]), warped_render[..., 3] < 255)


def apply_hole_mask(image: Array, hole_mask: Array) -> Array:
    """Append a channel of 255 to `image`, and set all channels to 0 where `hole_mask` is nonzero."""
    return np.dstack([image, np.full(hole_mask.shape, 255, np.uint8)]) * (hole_mask[..., None] == 0)


def crop_randomly(image: Array, rng: np.random.Generator) -> Array:
    image = np.pad(image, [(0, max(0, CROP_SIDE_PIXELS - side)) for side in image.shape[:2]] + [(0, 0)])
    top, left = (rng.integers(side - CROP_SIDE_PIXELS + 1) for side in image.shape[:2])
    return image[top : top + CROP_SIDE_PIXELS, left : left + CROP_SIDE_PIXELS]


def images_to_tensor(images: list[Array]) -> Tensor:
    return torch.from_numpy(np.array(images)).permute(0, 3, 1, 2) / 255
