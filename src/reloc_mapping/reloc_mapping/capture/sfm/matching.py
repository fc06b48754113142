"""Feature matching between the images of a capture, for checking, refining or estimating its poses."""

from collections.abc import Iterator

import cv2
import numpy as np
from tqdm import tqdm

from reloc_core.imaging.features import SiftFeatures, compute_vlad, match_descriptors
from reloc_core.poses import Array
from reloc_mapping.parallel import map_in_threads

MIN_MATCH_COUNT = 20
SEQUENTIAL_OFFSETS = (1, 2, 3, 5, 8)
RETRIEVAL_COUNT = 5
VLAD_CENTROID_COUNT = 32
RATIO_TEST_THRESHOLD = 0.8


def match_features(first: SiftFeatures, second: SiftFeatures) -> Array:
    """Index pairs of mutual matches that pass the ratio test and epipolar RANSAC; empty below MIN_MATCH_COUNT."""
    no_matches = np.zeros((0, 2), int)
    if min(len(first.pixels), len(second.pixels)) < MIN_MATCH_COUNT:
        return no_matches
    index_pairs = match_descriptors(first.compute_root_sift(), second.compute_root_sift(), RATIO_TEST_THRESHOLD)
    if len(index_pairs) < MIN_MATCH_COUNT:
        return no_matches
    first_pixels, second_pixels = first.pixels[index_pairs[:, 0]], second.pixels[index_pairs[:, 1]]
    # The threshold allows for lens distortion.
    _, inlier_mask = cv2.findFundamentalMat(
        first_pixels, second_pixels, cv2.FM_RANSAC, 3 * first.pixel_size, 0.999, 1000
    )
    return (
        index_pairs[inlier_mask.ravel() > 0]
        if inlier_mask is not None and np.count_nonzero(inlier_mask) >= MIN_MATCH_COUNT
        else no_matches
    )


def match_frames(features: list[SiftFeatures]) -> Iterator[tuple[int, int, Array]]:
    """Match each frame with its temporal neighbors and, to close loops, with the most similar frames."""
    frame_count = len(features)
    pairs = {(i, i + offset) for offset in SEQUENTIAL_OFFSETS for i in range(frame_count - offset)}
    global_descriptors = _compute_global_descriptors(features)
    for i, similarity in enumerate(global_descriptors @ global_descriptors.T):
        candidates = [
            j for j in np.argsort(-similarity, kind="stable").tolist() if abs(i - j) not in (0, *SEQUENTIAL_OFFSETS)
        ]
        # In a video, the most similar frames are the adjacent ones, and those close no loop.
        loop_candidates = [j for j in candidates if abs(i - j) > 2 * SEQUENTIAL_OFFSETS[-1]]
        pairs |= {(min(i, j), max(i, j)) for j in candidates[:RETRIEVAL_COUNT] + loop_candidates[:2]}
    ordered_pairs = sorted(pairs)
    results = map_in_threads(lambda pair: match_features(features[pair[0]], features[pair[1]]), ordered_pairs)
    for (i, j), matches in zip(tqdm(ordered_pairs, "matching", leave=False, disable=None), results):
        if len(matches):
            yield i, j, matches


def _compute_global_descriptors(features: list[SiftFeatures]) -> Array:
    """One VLAD vector per frame, with centroids sampled uniformly from the capture's own descriptors."""
    sample = np.concatenate(
        [frame_features.compute_root_sift()[:VLAD_CENTROID_COUNT].copy() for frame_features in features]
    )
    centroids = sample[:: max(1, len(sample) // VLAD_CENTROID_COUNT)][:VLAD_CENTROID_COUNT]
    if not len(centroids):
        return np.zeros((len(features), 1))
    global_descriptors = np.array(
        [compute_vlad(frame_features.compute_root_sift(), centroids) for frame_features in features]
    )
    global_descriptors -= global_descriptors.mean(0)
    return global_descriptors / (np.linalg.norm(global_descriptors, axis=1, keepdims=True) + 1e-9)
