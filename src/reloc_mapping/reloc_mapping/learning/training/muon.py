"""Muon (Jordan et al. 2024): momentum with an orthogonalized update for each weight matrix.

torch's implementation rejects convolutions, and always computes in bfloat16, which is slow on most CPUs.
"""

from concurrent.futures import Executor

import torch
from torch import Tensor

MOMENTUM = 0.9
WEIGHT_DECAY = 0.02


def orthogonalize_update(update: Tensor) -> Tensor:
    """Newton-Schulz iterations, which move every singular value toward 1. They run on the smaller Gram matrix."""
    matrix = update.flatten(1)
    is_tall = matrix.shape[0] > matrix.shape[1]
    matrix = (matrix.T if is_tall else matrix) / (matrix.norm() + 1e-12)
    gram, factors = matrix @ matrix.T, list[Tensor]()
    for _ in range(4):
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315))
        factors[-1].diagonal().add_(3.4445)
    matrix = torch.linalg.multi_dot([*reversed(factors), matrix])
    return (matrix.T if is_tall else matrix).reshape(update.shape)


class Muon:
    def __init__(self, weights: list[Tensor]) -> None:
        self.weights, self.momenta = weights, [torch.zeros_like(weight) for weight in weights]

    def step(self, learning_rate: float, executor: Executor) -> None:
        @torch.no_grad()
        def update_weight(weight: Tensor, momentum: Tensor) -> None:
            momentum.lerp_(weight.grad, 1 - MOMENTUM)
            # With channels last, this order of axes flattens without a copy.
            update = orthogonalize_update(weight.grad.lerp(momentum, MOMENTUM).movedim(1, -1)).movedim(-1, 1)
            # The rows of a tall linear layer share the update's norm, so it grows with their number.
            scale = (
                (2 * len(weight) / weight.shape[1]) ** 0.5 if weight.ndim == 2 and len(weight) > weight.shape[1] else 1
            )
            weight.mul_(1 - learning_rate * WEIGHT_DECAY).sub_(update, alpha=learning_rate * scale)

        list(executor.map(update_weight, self.weights, self.momenta))
