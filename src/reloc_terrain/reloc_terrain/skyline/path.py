"""The best path from an image's left border to its right, by dynamic programming."""

import numpy as np

from reloc_core.poses import Array


def find_best_path(scores: Array, step_cost: float, jump_cost: float) -> Array:
    """The row for each column that maximizes the sum of `scores`, less the costs of the steps between columns.

    A step costs `step_cost` for each row, and at most `jump_cost`.
    """
    costs = np.negative(scores.T, order="C", dtype=np.float32)
    ramp = step_cost * np.arange(len(scores), dtype=np.float32)
    for previous, current in zip(costs, costs[1:]):  # noqa: RUF007
        # The distance transform of the previous column takes one running minimum in each direction.
        from_above = np.minimum.accumulate(previous - ramp) + ramp
        from_below = np.minimum.accumulate((previous + ramp)[::-1])[::-1] - ramp
        current += np.minimum(np.minimum(from_above, from_below) - previous.min(), jump_cost)
    rows = [costs[-1].argmin()]
    for previous in costs[-2::-1]:
        rows.append((previous + np.minimum(np.abs(ramp - ramp[rows[-1]]), jump_cost)).argmin())
    return np.array(rows[::-1])
