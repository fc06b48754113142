"""Pose hypotheses from the DLT and from RANSAC, and the distinct local optima that they refine to."""

import math

import numpy as np

from reloc_core.lines.dlt import solve_dlt
from reloc_core.lines.matches import MAX_ERROR_PIXELS, LineMatches
from reloc_core.lines.p3l import solve_p3l
from reloc_core.lines.refinement import refine_line_pose
from reloc_core.poses import Array

BATCH_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 48, 4800
MAX_SCORED_COUNT = 128  # of the matches that rank the hypotheses
MAX_DLT_COUNT = 256  # more matches give no better start for the refinement
MISS_PROBABILITY = 1e-3
RANSAC_THRESHOLD_PIXELS = 6.0
COMPETITOR_INLIER_RATIO = 0.7  # to the best pose's inliers: sampling continues until such a pose would be found
MAX_CANDIDATE_COUNT = 8
MIN_SCORE_RATIO = 0.4  # to the best score, of a hypothesis that is refined
SUPPRESSION_RADIANS = 0.1
LOSS_SCALES_PIXELS = (16, 8, 8, 4, 4)


def compute_match_scores(errors: Array) -> Array:
    """Approximately each match's log-likelihood ratio against a mismatch, for an unknown noise of at least 1 pixel."""
    return np.log((1 + MAX_ERROR_PIXELS**2) / (1 + np.minimum(errors, MAX_ERROR_PIXELS) ** 2))


def compute_pose_distances(poses: Array, reference: Array, depth: float) -> Array:
    """The larger of the rotation (as a chord, about radians) and the translation over `depth`."""
    differences = poses - reference
    rotations = np.linalg.norm(differences[..., :3, :3], axis=(-2, -1)) / math.sqrt(2)
    return np.maximum(rotations, np.linalg.norm(differences[..., :3, 3], axis=-1) / depth)


def find_candidates(matches: LineMatches, random: np.random.Generator) -> Array:
    """Refine the best hypotheses, with non-maximum suppression. `matches` must be in random order."""
    scored_matches = matches[:MAX_SCORED_COUNT]
    poses, scores = _generate_hypotheses(matches, scored_matches, random)
    candidates: list[Array] = []
    remaining_mask = scores > MIN_SCORE_RATIO * scores.max(initial=0)
    while remaining_mask.any() and len(candidates) < MAX_CANDIDATE_COUNT:
        pose = poses[np.argmax(scores * remaining_mask)]
        nearby_matches = scored_matches[scored_matches.compute_errors(pose) < 4 * MAX_ERROR_PIXELS]
        candidates.append(refine_line_pose(nearby_matches, pose, LOSS_SCALES_PIXELS))
        depth = nearby_matches.compute_depth(pose)
        for reference in (pose, candidates[-1]):
            remaining_mask &= compute_pose_distances(poses, reference, depth) > SUPPRESSION_RADIANS
    return np.reshape(candidates, (-1, 4, 4))


def _generate_hypotheses(
    matches: LineMatches, scored_matches: LineMatches, random: np.random.Generator
) -> tuple[Array, Array]:
    """Return the poses and their scores. The DLT fails on coplanar lines and many mismatches, and has one solution."""
    pose_batches, score_batches, inlier_ratio = list[Array](), list[Array](), 0.0
    dlt_pose = solve_dlt(matches[:MAX_DLT_COUNT])
    max_sample_count = min(MAX_SAMPLE_COUNT, 2 * len(matches) ** 3)
    for sample_count in range(BATCH_SAMPLE_COUNT, max_sample_count + 1, BATCH_SAMPLE_COUNT):
        poses = solve_p3l(matches, random.integers(len(matches), size=(BATCH_SAMPLE_COUNT, 3)))
        if dlt_pose is not None and not pose_batches:
            poses = np.concatenate([[dlt_pose], poses])
        errors = scored_matches.compute_errors(poses)
        pose_batches.append(poses)
        score_batches.append(compute_match_scores(errors).sum(axis=1))
        inlier_ratio = (errors < RANSAC_THRESHOLD_PIXELS).mean(axis=1).max(initial=inlier_ratio)
        # A sample succeeds if it has three different inliers.
        success_probability = np.prod(COMPETITOR_INLIER_RATIO * inlier_ratio - np.arange(3) / len(matches))
        if (1 - max(success_probability, 0)) ** sample_count < MISS_PROBABILITY:
            break
    return np.concatenate(pose_batches), np.concatenate(score_batches)
