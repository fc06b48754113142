"""Training in rounds, each from the best weights, until the validation error stops decreasing (Abozeid et al.)."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np

from reloc_core.coarse_methods import create_regressor
from reloc_core.map.layers import RegressorLayer
from reloc_core.poses import compute_pose_delta
from reloc_core.runtime.terminal import print_note
from reloc_mapping.capture.frame import Frame
from reloc_mapping.learning.validation import generate_validation_queries

LEARNING_RATE_DECAY = 0.7  # the factor from one round to the next


def train_in_rounds[T](
    initial_trainer: T,
    train_round: Callable[[T, str, float], T],
    compute_error: Callable[[T], float],
    max_round_count: int,
) -> T:
    """Return the best round's trainer. `train_round` takes a trainer, a checkpoint name and a learning rate scale."""
    best_trainer = train_round(initial_trainer, "round-1", 1.0)
    min_error = compute_error(best_trainer) if max_round_count > 1 else np.inf
    for round_number in range(2, max_round_count + 1):
        trainer = train_round(
            deepcopy(best_trainer), f"round-{round_number}", LEARNING_RATE_DECAY ** (round_number - 1)
        )
        error = compute_error(trainer)
        print_note(f"Round {round_number} took the held-out error from {min_error:.3g} to {error:.3g}")
        if error >= min_error:
            break
        best_trainer, min_error = trainer, error
    return best_trainer


def compute_validation_error(layer: RegressorLayer, depth: float, validation_frames: list[Frame]) -> float:
    """Return the regressor's median of position error, in scene depths, plus rotation error, in radians."""
    regressor, scales = create_regressor(layer, depth), np.array([1 / depth, 1])
    errors = [
        np.linalg.norm(compute_pose_delta(estimate.pose, true_pose).reshape(2, 3), axis=1) @ scales
        if estimate
        else np.inf
        for image_pyramid, true_pose in generate_validation_queries(validation_frames, np.random.default_rng(0))
        for estimate in [regressor(image_pyramid, sample_count=0)]
    ]
    return float(np.median(errors))
