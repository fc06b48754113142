"""Selecting the frames with the largest errors, and retaining their images while the samples stream."""

from collections.abc import Callable

import numpy as np

from reloc_core.poses import Array, compute_pose_error
from reloc_mapping.evaluation.metrics import EvaluationSample

MAX_ROW_COUNT = 12


class WorstFrameImages:
    """Holds at most MAX_ROW_COUNT images: a sample that leaves the selection cannot enter it again."""

    def __init__(self) -> None:
        self._entries: list[tuple[EvaluationSample, bytes]] = []

    def add_sample(self, sample: EvaluationSample, render_jpeg: Callable[[], bytes]) -> None:
        """`render_jpeg` is called only if `sample` is among the worst so far."""
        entries = [*self._entries, (sample, b"")]
        indices = select_worst_indices(np.array([compute_sample_error(entry[0])[0] for entry in entries]))
        self._entries = [(entries[i][0], entries[i][1] or render_jpeg()) for i in sorted(indices)]

    def find_jpeg(self, sample: EvaluationSample) -> bytes | None:
        return next((jpeg for other, jpeg in self._entries if other.result is sample.result), None)


def compute_sample_error(sample: EvaluationSample) -> tuple[float, float]:
    pose = sample.result.map_from_camera
    return (np.inf, np.inf) if pose is None else compute_pose_error(pose, sample.true_pose)


def select_worst_indices(errors: Array) -> list[int]:
    """Return indices by descending error. Rejections come first, but leave up to half the rows to located images."""
    order = np.argsort(-errors, kind="stable")
    rejected_indices, located_indices = order[np.isinf(errors[order])], order[np.isfinite(errors[order])]
    rejected_indices = rejected_indices[: max(MAX_ROW_COUNT // 2, MAX_ROW_COUNT - len(located_indices))]
    return [*rejected_indices.tolist(), *located_indices[: MAX_ROW_COUNT - len(rejected_indices)].tolist()]
