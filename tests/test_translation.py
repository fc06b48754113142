from dataclasses import replace

import cv2
import numpy as np
import pytest

from reloc_core import RelocError
from reloc_mapping.learning.examples import TrainingExample
from reloc_mapping.learning.settings import PUBLISHED_EFFORTS, BuildSettings
from reloc_mapping.learning.translation import compute_feature_shift, train_translator, translate_examples


@pytest.fixture(scope="module")
def captured_examples(capture):
    return [TrainingExample.from_view(frame.load_view(160), is_rendered=False) for frame in capture.frames[::4]]


@pytest.fixture(scope="module")
def rendered_examples(capture):
    """Simulated renders of a low-quality mesh: blurred, tinted, and with a hole."""

    def degrade_view(view):
        valid_mask = cv2.circle(np.ones(view.depth.shape, np.uint8), (40, 30), 20, 0, cv2.FILLED)
        image = (cv2.GaussianBlur(view.image, (3, 3), 0.7) * [0.6, 0.8, 1.0] * valid_mask[..., None]).astype(np.uint8)
        return TrainingExample.from_view(replace(view, image=image, depth=view.depth * valid_mask), is_rendered=True)

    return [degrade_view(frame.load_view(160)) for frame in capture.frames[::4]]


def test_translation_reduces_domain_gap_on_unseen_renders_and_preserves_geometry(
    captured_examples, rendered_examples, monkeypatch
):
    monkeypatch.setitem(PUBLISHED_EFFORTS, "quick", (200, 0))
    translated_examples = translate_examples(
        rendered_examples[10:],
        train_translator(
            captured_examples[:10], rendered_examples[:10], rendered_examples[:10], BuildSettings("quick")
        ),
    )

    def compute_mean_absolute_error(examples):
        return np.mean(
            [
                cv2.absdiff(example.image, captured.image)[example.hole_mask == 0].mean()
                for example, captured in zip(examples, captured_examples[10:])
            ]
        )

    assert compute_mean_absolute_error(translated_examples) < 0.5 * compute_mean_absolute_error(rendered_examples[10:])
    assert compute_feature_shift(rendered_examples[10:], translated_examples) < 0.35
    assert (
        np.array_equal(translated_examples[0].depth, rendered_examples[10].depth)
        and translated_examples[0].image[30, 40].max() < 10
    )


@pytest.mark.parametrize("translator", [lambda images, _: images.roll(1, 3), lambda images, _: 0 * images])
def test_translate_examples_raises_when_translator_shifts_or_erases_image(rendered_examples, translator):
    with pytest.raises(RelocError, match="poses would be wrong"):
        translate_examples(rendered_examples[:3], translator)
