"""Geometry-preserving image-to-image translation from rendered to captured views (Müller et al. 2019)."""

from dataclasses import replace

import numpy as np
import torch

from reloc_core.errors import RelocError
from reloc_core.hypotheses.matching import FULL_MATCHING
from reloc_core.imaging.features import match_descriptors
from reloc_core.poses import Array
from reloc_core.runtime.terminal import print_note
from reloc_mapping.learning.examples import TrainingExample, encode_jpeg
from reloc_mapping.learning.translation.cyclegan import images_to_tensor, train_translator
from reloc_mapping.learning.translation.networks import Translator
from reloc_mapping.progress import track_progress

__all__ = ["Translator", "compute_feature_shift", "train_translator", "translate_examples"]

MAX_FEATURE_SHIFT_PIXELS = 0.5


def translate_examples(examples: list[TrainingExample], translator: Translator) -> list[TrainingExample]:
    """Translate `examples`. Raises RelocError unless their features move by less than MAX_FEATURE_SHIFT_PIXELS."""
    results = [
        replace(example, jpeg=encode_jpeg(translate_image(example, translator)))
        for example in track_progress(examples, "Translating", len(examples))
    ]
    shift = compute_feature_shift(examples, results)
    if not shift < MAX_FEATURE_SHIFT_PIXELS:
        raise RelocError("translation moves or hides what the views show, so their poses would be wrong; go without it")
    print_note(f"Translation moved features by {shift:.2f} px")
    return results


@torch.no_grad()
def translate_image(example: TrainingExample, translator: Translator) -> Array:
    result = translator(images_to_tensor([example.image]), images_to_tensor([255 - 255 * example.hole_mask[..., None]]))
    return (result[0].permute(1, 2, 0).clamp(0, 1) * 255).round().byte().numpy()


def compute_feature_shift(
    original_examples: list[TrainingExample], translated_examples: list[TrainingExample]
) -> float:
    """Return the median displacement of SIFT matches, in pixels, over the first 40 pairs of examples."""
    shifts = list[float]()
    for pair in [*zip(original_examples, translated_examples)][:40]:
        original, translated = (FULL_MATCHING.extract_features(example.image) for example in pair)
        rows, columns = match_descriptors(original.compute_root_sift(), translated.compute_root_sift(), max_ratio=1.0).T
        shifts += np.linalg.norm(original.pixels[rows] - translated.pixels[columns], axis=1).tolist()
    return float(np.median(shifts or np.inf))
