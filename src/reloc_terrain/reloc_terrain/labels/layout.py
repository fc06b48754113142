"""The online and the offline temporally stable layout. Both place the labels in order of importance."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np

from reloc_core.poses import Array
from reloc_terrain.labels.rows import OMISSION_COST, SLOT_ATTACHMENTS, SLOT_ROWS, Label, Rows
from reloc_terrain.labels.visibility import Anchors

SLIDE_COST, ROW_CHANGE_COST = 200.0, 100.0  # for a label's width, and for one row
MAX_SLIDE_RATIO = 1 / 8  # of a label's width, in one frame
TOGGLE_COST = 60.0  # offline, for appearing or disappearing
DISPLACEMENT_COST = 10.0  # online, for a slot that a less important label holds
MIN_OMITTED_FRAME_COUNT = 15  # online, before a label that lost its slot may appear again
OMITTED = len(SLOT_ROWS)  # the state after all slots

type WidthFunction = Callable[[int], int]  # from a place's index to its label's width in pixels


def make_transition_costs() -> Array:
    """Between the states of a label in consecutive frames. It moves by one row at most."""
    slides, row_changes = (np.abs(values - values[:, None]) for values in (SLOT_ATTACHMENTS, SLOT_ROWS))
    costs = SLIDE_COST * slides + ROW_CHANGE_COST * row_changes
    costs[(slides > MAX_SLIDE_RATIO) | (row_changes > 1)] = np.inf
    costs = np.pad(costs, (0, 1), constant_values=TOGGLE_COST)
    costs[OMITTED, OMITTED] = 0
    return costs


TRANSITION_COSTS = make_transition_costs()


def place_labels_online(frames: Iterable[Anchors], get_width: WidthFunction, rows: Rows) -> Iterator[list[Label]]:
    """Yield each frame's labels before reading the next. A label keeps its slot until a more important one needs it."""
    slots: dict[int, int] = {}
    last_frame_indices = defaultdict[int, float](lambda: -np.inf)  # in which each place had a label
    for frame_index, anchors in enumerate(frames):
        boxes = {index: rows.make_boxes(x, get_width(index)) for index, (x, _) in anchors.items()}
        pending_labels = {
            index: Label(index, *anchors[index], *boxes[index][slot]) for index, slot in slots.items() if index in boxes
        }
        labels: list[Label] = []
        for index, anchor in anchors.items():
            costs = rows.compute_slot_costs(boxes[index], anchor, labels)
            if pending_labels.pop(index, None):
                costs += TRANSITION_COSTS[slots[index], :OMITTED]
            elif frame_index - last_frame_indices[index] > MIN_OMITTED_FRAME_COUNT:
                costs[costs >= OMISSION_COST] = np.inf
            else:
                continue
            costs += DISPLACEMENT_COST * rows.find_overlaps(boxes[index], list(pending_labels.values()))
            if np.isfinite(costs.min()):
                slots[index], last_frame_indices[index] = int(costs.argmin()), frame_index
                labels.append(Label(index, *anchor, *boxes[index][slots[index]]))
        slots = {label.place_index: slots[label.place_index] for label in labels}
        yield labels


def place_labels_offline(frames: list[Anchors], get_width: WidthFunction, rows: Rows) -> list[list[Label]]:
    """Give each interval in which a place is visible its cheapest path through the slots that are still free."""
    labels: list[list[Label]] = [[] for _ in frames]
    for index, interval in list_anchor_intervals(frames):
        anchors = [frames[frame_index][index] for frame_index in interval]
        boxes = [rows.make_boxes(x, get_width(index)) for x, _ in anchors]
        interval_labels = labels[interval.start : interval.stop]
        costs = np.array(list(map(rows.compute_slot_costs, boxes, anchors, interval_labels, strict=True)))
        costs[0] += TOGGLE_COST * (interval.start > 0)
        costs[-1] += TOGGLE_COST * (interval.stop < len(frames))
        slots = find_cheapest_path(np.pad(costs, ((0, 0), (0, 1)), constant_values=OMISSION_COST))
        for frame_labels, anchor, frame_boxes, slot in zip(interval_labels, anchors, boxes, slots):
            if slot != OMITTED:
                frame_labels.append(Label(index, *anchor, *frame_boxes[slot]))
    return labels


def list_anchor_intervals(frames: list[Anchors]) -> list[tuple[int, range]]:
    """Each place's index with each maximal range of frames in which it is visible, ordered by that index."""
    intervals = defaultdict[int, list[range]](list)
    for frame_index, anchors in enumerate(frames):
        for index in anchors:
            is_continued = frame_index > 0 and index in frames[frame_index - 1]
            intervals[index].append(
                range(intervals[index].pop().start if is_continued else frame_index, frame_index + 1)
            )
    return [(index, interval) for index in sorted(intervals) for interval in intervals[index]]


def find_cheapest_path(costs: Array) -> list[int]:
    """The Viterbi algorithm, for `costs` of frames × states and TRANSITION_COSTS. It overwrites `costs`."""
    for previous_costs, frame_costs in pairwise(costs):
        states = np.flatnonzero(np.isfinite(previous_costs))
        frame_costs += (previous_costs[states, None] + TRANSITION_COSTS[states]).min(axis=0)
    path = [int(costs[-1].argmin())]
    for frame_costs in costs[-2::-1]:
        path.append(int((frame_costs + TRANSITION_COSTS[path[-1]]).argmin()))
    return path[::-1]


LAYOUTS: dict[str, Callable[[list[Anchors], WidthFunction, Rows], Iterable[list[Label]]]] = {
    "offline": place_labels_offline,
    "online": place_labels_online,
}
