"""The skyline of a photo, with a confidence for each column."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import median_filter

from reloc_core.imaging.images import convert_to_bgr, shrink_image
from reloc_core.poses import Array
from reloc_terrain.skyline.filters import apply_filters
from reloc_terrain.skyline.network import run_network
from reloc_terrain.skyline.path import find_best_path

MIN_CONFIDENCE = 0.5
MAX_WORKING_SIDE = 1024
MIN_PIXEL_PROBABILITY, MAX_CANDIDATES_PER_COLUMN = 0.01, 12  # of the pixels that are filtered; the count is a mean
FILTER_WEIGHT, STEP_COST, JUMP_COST = 4.0, 0.2, 10.0  # in units of the network's log probability
SUPPORT_ROW_COUNT = 5  # the network's rows around the path, whose probabilities count for it
NEIGHBORHOOD_COLUMN_COUNT, MIN_WIDTH_RATIO = 15, 0.1
MIN_CONFIDENT_PROBABILITY = 0.7  # the optimum on held-out renders, if a false column costs as much as 3 missing ones
MASK_MARGIN = 4  # working pixels


@dataclass(frozen=True)
class Skyline:
    pixels: Array  # n × 2 subpixel x and y in the caller's image, from left to right
    confidences: Array  # n values from 0 to 1
    class_probabilities: Array  # float32 height × width × 4 over the whole image, by PixelClass, at a lower resolution


def detect_skyline(image: Array, mask: Array | None = None) -> Skyline:
    """`image` is BGR or gray. `mask` is a boolean grid of any size over it, which is True where it may be used."""
    size = np.array(image.shape[1::-1])
    width, height = np.maximum(np.rint(size * min(MAX_WORKING_SIDE / size.max(), 1)), 1).astype(int).tolist()
    image, columns = convert_to_bgr(shrink_image(image, (width, height))), np.arange(width)
    probabilities, class_probabilities = run_network(image)
    support = cv2.filter2D(probabilities, -1, np.ones((SUPPORT_ROW_COUNT, 1)), borderType=cv2.BORDER_CONSTANT)
    usable_mask = np.ones((1, 1), np.uint8) if mask is None else mask.astype(np.uint8)
    usable_mask = cv2.resize(usable_mask, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    usable_mask = cv2.erode(usable_mask, None, iterations=MASK_MARGIN)
    probabilities, support = (cv2.resize(values, (width, height)) * usable_mask for values in (probabilities, support))
    rows = find_best_path(_score_pixels(image, probabilities), STEP_COST, JUMP_COST)
    offsets = apply_filters(image, rows, columns)[1].clip(-1, 1)
    pixels = (np.c_[columns, rows + offsets] + 0.5) * size / (width, height) - 0.5
    return Skyline(pixels, _compute_confidences(support[rows, columns]), class_probabilities)


def _score_pixels(image: Array, probabilities: Array) -> Array:
    """The network's log probability, plus the filters' score at the most probable pixels."""
    indices = np.flatnonzero(probabilities > MIN_PIXEL_PROBABILITY)
    indices = indices[np.argsort(-probabilities.flat[indices])[: MAX_CANDIDATES_PER_COLUMN * image.shape[1]]]
    filter_scores = apply_filters(image, *np.divmod(indices, image.shape[1]))[0].clip(0, 1)
    scores = np.zeros_like(probabilities)
    scores.flat[indices] = np.log(probabilities.flat[indices] / MIN_PIXEL_PROBABILITY) + FILTER_WEIGHT * filter_scores
    return scores


def _compute_confidences(probabilities: Array) -> Array:
    """A column is confident only if most of its neighbors are, and MIN_WIDTH_RATIO of all columns."""
    probabilities = np.minimum(probabilities, median_filter(probabilities, NEIGHBORHOOD_COLUMN_COUNT, mode="constant"))
    probabilities = np.minimum(probabilities, np.quantile(probabilities, 1 - MIN_WIDTH_RATIO))
    return probabilities.clip(0, 1).astype(float) ** math.log(MIN_CONFIDENCE, MIN_CONFIDENT_PROBABILITY)
