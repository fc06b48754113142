"""The pipeline: normalize, generate hypotheses, refine, verify."""

import numpy as np
from numpy.typing import ArrayLike

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.lines import uncertainty, verification
from reloc_core.lines.matches import MIN_LINE_COUNT, LineMatches, create_matches
from reloc_core.lines.refinement import refine_line_pose
from reloc_core.lines.search import find_candidates
from reloc_core.poses import Array

RANDOM_SEED = 0x9E3779B97F4A7C15  # not a common seed, with which a caller may have ordered or selected the matches
LOSS_SCALE_FACTOR, MIN_LOSS_SCALE_PIXELS = 4.0, 0.5  # the factor is to the inliers' median error
ROUND_COUNT, ROUND_ITERATION_COUNT = 2, 2


def estimate_pose_from_lines(image_segments: ArrayLike, map_segments: ArrayLike, camera: Camera) -> Array:
    """Return the 4 × 4 map_from_camera that projects the lines of `map_segments` onto `image_segments`.

    `image_segments` is N × 2 × 2 pixels of `camera`, and `map_segments` N × 2 × 3 points. Matches may be wrong, and
    their endpoints need not correspond. Raise RelocError for invalid input, or unless the matches determine one pose.
    """
    matches, map_from_normalized = create_matches(image_segments, map_segments, camera)
    uncertainty.check_line_configuration(matches)
    random = np.random.default_rng(RANDOM_SEED)
    matches = matches[random.permutation(len(matches))]  # so that each prefix is a random sample
    pose, competitors = verification.select_candidate(matches, find_candidates(matches, random))
    consensus = verification.find_consensus(matches, pose)
    pose, inliers = _refine_on_inliers(matches, pose, consensus.threshold)
    depth = inliers.compute_depth(pose)
    removed_count = verification.count_chance_inliers(len(matches) - len(inliers), consensus.chance_probability)
    uncertainty.check_uncertainty(inliers, pose, depth, removed_count)
    verification.check_ambiguity(matches, pose, competitors, depth)
    if np.linalg.det(pose) < 0:
        raise RelocError(
            "the matches fit best with the lines behind the camera; "
            "check that the map frame is right-handed and that the image is not mirrored"
        )
    return map_from_normalized.transform_pose(pose)


def _refine_on_inliers(matches: LineMatches, pose: Array, threshold: float) -> tuple[Array, LineMatches]:
    """Return the refined pose and its inliers. The loss scale adapts to the noise."""
    for _ in range(ROUND_COUNT):
        errors = matches.compute_errors(pose)
        if (errors < threshold).sum() < MIN_LINE_COUNT:
            raise verification.create_no_consensus_error()
        inliers = matches[errors < threshold]
        loss_scale = max(MIN_LOSS_SCALE_PIXELS, LOSS_SCALE_FACTOR * float(np.median(errors[errors < threshold])))
        pose = refine_line_pose(inliers, pose, [loss_scale] * ROUND_ITERATION_COUNT)
    return pose, inliers
