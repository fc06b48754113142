"""The rows at the top of an image, and the cost of each slot in them for a label.

A slot is a row with an attachment: the fraction of the label's width that is left of its vertical leader.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reloc_core.poses import Array

ROW_COUNT, ATTACHMENT_COUNT = 6, 33
SLOT_ROWS, SLOT_ATTACHMENTS = (
    grid.ravel() for grid in np.meshgrid(np.arange(ROW_COUNT), np.linspace(0, 1, ATTACHMENT_COUNT), indexing="ij")
)
MIN_FONT_PIXELS, FONT_SIZE_RATIO = 11, 1 / 55  # the ratio is to the geometric mean of the image's sides
MAX_LABEL_WIDTH_RATIO = 1 / 3  # to the image's width

# The unit is the cost of one leader that passes behind a label for one frame.
ROW_COST, OFF_CENTER_COST, BELOW_ANCHOR_COST = 0.1, 0.2, 0.3
COVERED_ANCHOR_COST, OMISSION_COST = 1.5, 4.0


class Label(NamedTuple):
    """In pixels."""

    place_index: int
    anchor_x: float
    anchor_y: float
    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True)
class Rows:
    image_width: int
    image_height: int

    @property
    def font_size(self) -> int:
        return max(MIN_FONT_PIXELS, round(FONT_SIZE_RATIO * math.sqrt(self.image_width * self.image_height)))

    @property
    def label_height(self) -> int:
        return round(1.4 * self.font_size)

    @property
    def gap(self) -> int:
        """The least distance between two labels, and between a label and its anchor."""
        return round(0.4 * self.font_size)

    @property
    def max_label_width(self) -> int:
        return int(MAX_LABEL_WIDTH_RATIO * self.image_width)

    def make_boxes(self, anchor_x: float, width: int) -> Array:
        """Left, top, right and bottom in each slot. At the image's sides, a label slides along its leader."""
        lefts = np.rint(anchor_x - SLOT_ATTACHMENTS * width).clip(0, self.image_width - width)
        tops = self.gap + SLOT_ROWS * (self.label_height + self.gap)
        return np.column_stack([lefts, tops, lefts + width, tops + self.label_height])

    def compute_slot_costs(self, boxes: Array, anchor: tuple[float, float], labels: list[Label]) -> Array:
        """Infinite where a box would overlap one of `labels`, cover its own anchor or leave the image."""
        (x, y), (lefts, tops, rights, bottoms) = anchor, boxes.T
        costs = ROW_COST * SLOT_ROWS + OFF_CENTER_COST * np.abs(SLOT_ATTACHMENTS - 0.5) + BELOW_ANCHOR_COST * (tops > y)
        costs[((tops - self.gap < y) & (y < bottoms + self.gap)) | (bottoms > self.image_height)] = np.inf
        if not labels:
            return costs
        _, other_x, other_y, other_lefts, other_tops, other_rights, _ = np.array(labels).T[..., None]
        spans_leader = (lefts - self.gap < other_x) & (other_x < rights + self.gap)
        crossings = spans_leader & ((other_tops - tops) * (other_y - tops) < 0)
        own_crossings = (other_lefts <= x) & (x <= other_rights) & ((tops - other_tops) * (y - other_tops) < 0)
        covers_anchor = spans_leader & (tops <= other_y) & (other_y <= bottoms)
        costs += crossings.sum(axis=0) + own_crossings.sum(axis=0) + COVERED_ANCHOR_COST * covers_anchor.sum(axis=0)
        return np.where(self.find_overlaps(boxes, labels), np.inf, costs)

    def find_overlaps(self, boxes: Array, labels: list[Label]) -> Array:
        """Whether each box is in the row of one of `labels`, and less than `gap` from it."""
        lefts, tops, rights, _ = np.reshape(labels, (-1, len(Label._fields)))[:, 3:].T[..., None]
        is_near = (lefts - self.gap < boxes[:, 2]) & (boxes[:, 0] < rights + self.gap)
        return (is_near & (tops == boxes[:, 1])).any(axis=0)
