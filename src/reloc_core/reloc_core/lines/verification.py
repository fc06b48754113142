"""The tests that refuse a pose: a consensus that chance explains, and a competing pose."""

import math
from dataclasses import dataclass

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.lines.matches import MAX_ERROR_PIXELS, MIN_LINE_COUNT, LineMatches
from reloc_core.lines.search import compute_match_scores, compute_pose_distances
from reloc_core.lines.uncertainty import MAX_POSE_ERROR
from reloc_core.poses import Array, normalize_vectors

INLIER_THRESHOLDS_PIXELS = MAX_ERROR_PIXELS / np.array([8, 4, 2, 1])
MAX_TESTED_COUNT = 200  # of the matches in the significance test, which is quadratic
MAX_FALSE_ALARMS = 1e-3
MIN_COLLINEAR_PROBABILITY = 0.15  # an inlier collinear with another may be a fragment of one edge: weak evidence
MAX_SOLUTION_COUNT = 8  # of three matches
MIN_SCORE_RATIO, MIN_SCORE_MARGIN = 1.5, 5.0  # over a competing pose; one inlier scores about 5
MAX_COINCIDENCE_COUNT = 0.01  # the expected number of sets of mismatches that agree by chance
MAX_CHANCE_INLIER_COUNT = 100


@dataclass(frozen=True)
class Consensus:
    """The support of a pose at one inlier threshold."""

    threshold: float  # in pixels
    chance_probability: float  # that a mismatch is an inlier
    log_false_alarms: float  # of the expected number of poses with this support, if all matches are wrong


def find_consensus(matches: LineMatches, pose: Array) -> Consensus:
    """Choose the most significant inlier threshold, and refuse a consensus that mismatches could reach by chance."""
    matches = matches[:MAX_TESTED_COUNT]
    errors, pair_errors = matches.compute_errors(pose), matches.compute_pair_errors(matches, pose)
    # A random line through the segments' extent is within e of both endpoints with probability e² · unit_probability.
    rays, focal_length = normalize_vectors(matches.rays), np.median(np.linalg.norm(matches.rays, axis=2))
    extent = 2 * np.median(np.linalg.norm(rays - np.median(rays, axis=(0, 1)), axis=2))
    length = np.median(np.linalg.norm(rays[:, 1] - rays[:, 0], axis=1))
    unit_probability = 2 / (length * extent * focal_length**2 + 1e-12)
    consensus = min(
        (
            _measure_consensus(errors < threshold, pair_errors < threshold, threshold, unit_probability)
            for threshold in INLIER_THRESHOLDS_PIXELS
        ),
        key=lambda consensus: consensus.log_false_alarms,
    )
    if consensus.log_false_alarms > math.log(MAX_FALSE_ALARMS):
        raise create_no_consensus_error()
    return consensus


def create_no_consensus_error() -> RelocError:
    return RelocError(
        "no pose fits more distinct lines than mismatches would by chance; "
        "check the matches' order and the calibration, or add matches"
    )


def select_candidate(matches: LineMatches, candidates: Array) -> tuple[Array, Array]:
    """Return the best pose and its competitors. A reflection must fit much better: on a plane, one fits equally."""
    if not len(candidates):
        raise create_no_consensus_error()
    scores = compute_match_scores(matches.compute_errors(candidates))
    order = np.argsort(-scores.sum(axis=1))
    proper_indices = order[np.linalg.det(candidates[order]) > 0]
    if not len(proper_indices) or _is_better(scores[order[0]], scores[proper_indices[0]]):
        return candidates[order[0]], candidates[proper_indices]
    return candidates[proper_indices[0]], candidates[proper_indices[1:]]


def check_ambiguity(matches: LineMatches, pose: Array, competitors: Array, depth: float) -> None:
    for competitor in competitors[compute_pose_distances(competitors, pose, depth) > MAX_POSE_ERROR]:
        if not _is_better(*compute_match_scores(matches.compute_errors(np.stack([pose, competitor])))):
            raise RelocError(
                "the pose is ambiguous: two different poses fit the matches about equally well; "
                "add lines of other directions and depths"
            )


def count_chance_inliers(outlier_count: int, chance_probability: float) -> int:
    """How many mismatches may agree by chance on a degree of freedom that the correct matches leave undetermined."""
    for count in range(1, MAX_CHANCE_INLIER_COUNT):
        log_subset_count = math.log(math.comb(outlier_count + count + 1, count + 1))
        if log_subset_count + count * math.log(chance_probability) < math.log(MAX_COINCIDENCE_COUNT):
            return count
    return MAX_CHANCE_INLIER_COUNT


def _measure_consensus(inlier_mask: Array, pair_mask: Array, threshold: float, unit_probability: float) -> Consensus:
    match_count, inlier_count = len(inlier_mask), int(inlier_mask.sum())
    collinear_count = int((inlier_mask & np.tril(pair_mask & inlier_mask, -1).any(axis=1)).sum())
    if inlier_count - collinear_count < MIN_LINE_COUNT:
        return Consensus(threshold, 1.0, math.inf)
    # In a regular scene, mismatches fit more often than random lines. Each segment may fit one line: its correct one.
    # One collinear pair, which gives two fits, is no sign of regularity.
    chance_count = max(0, np.maximum(pair_mask.sum(axis=1) - 1, 0).sum() - 2)
    probability = min(1.0, unit_probability * threshold**2 + chance_count / (match_count * (match_count - 1)))
    test_count = len(INLIER_THRESHOLDS_PIXELS) * MAX_SOLUTION_COUNT * math.comb(match_count, 3)
    log_false_alarms = (
        math.log(test_count * math.comb(match_count - 3, inlier_count - 3))
        + (inlier_count - collinear_count - 3) * math.log(probability)
        + collinear_count * math.log(max(probability, MIN_COLLINEAR_PROBABILITY))
    )
    return Consensus(threshold, probability, log_false_alarms)


def _is_better(scores: Array, other_scores: Array) -> bool:
    """Compare two poses by their scores for each match. Support that both have cancels."""
    differences = scores - other_scores
    return differences.clip(min=0).sum() > MIN_SCORE_MARGIN - MIN_SCORE_RATIO * differences.clip(max=0).sum()
