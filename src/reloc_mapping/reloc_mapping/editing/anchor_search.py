"""Locating the keyframes of a source in a map, and refusing a source that does not fit in exactly one place."""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from reloc_core import Localizer, Map, RelocError, Result
from reloc_core.geometry.correction import LENS_PARAMETERS, Correction
from reloc_core.hypotheses.generators import ALL_GENERATORS, FASTEST_GENERATORS, SequenceState
from reloc_core.poses import Array, Similarity
from reloc_core.submaps.search import FAST_GENERATORS
from reloc_mapping.capture.keyframe_selection import subsample_uniformly
from reloc_mapping.editing.deformation import Anchor
from reloc_mapping.editing.source import Source
from reloc_mapping.fitting.similarity import fit_similarity
from reloc_mapping.multiview.view_selection import compute_view_distances
from reloc_mapping.parallel import map_in_threads

GUIDED_SEARCH, QUICK_SEARCH, FULL_SEARCH = (
    SequenceState(generators=generators, may_be_mirrored=False)
    for generators in (FASTEST_GENERATORS, FAST_GENERATORS, ALL_GENERATORS)
)
# The number of keyframes that are located with no prior, until enough agree.
SEARCH_ROUNDS = (12, QUICK_SEARCH), (24, FULL_SEARCH), (90, FULL_SEARCH), (360, FULL_SEARCH)
MIN_ANCHOR_COUNT, SUFFICIENT_ANCHOR_COUNT = 3, 5
MAX_PAIR_COUNT = 200
# An anchor agrees with the transform of a pair within these. The first is in scene depths, the second in the anchor's
# distances from the pair.
POSITION_TOLERANCE, DRIFT_TOLERANCE, ROTATION_TOLERANCE_DEGREES = 0.1, 0.1, 12.0
MAX_AMBIGUOUS_RATIO = 3.0  # of ambiguous frames to anchors: among many, a few can miss their alias
# View distances from the nearest keyframe of the map: up to which a frame is tried, and is expected to be located.
MAX_OVERLAP_DISTANCE, MAX_COVERED_DISTANCE, MIN_COVERED_LOCATED_RATIO = 0.8, 0.2, 0.2
CORRELATION_DISTANCE, INDEPENDENT_ANCHOR_COUNT = 0.5, 2  # anchors this near share the errors of the same landmarks
OVERLAP_ADVICE = "start the capture in a mapped area, and walk a few metres there with a view like the map's"


class Overlap(NamedTuple):
    transform: Similarity  # from the source to the map
    anchors: list[Anchor]
    supports: dict[int, float]  # by each anchor's frame index
    lens_correction: Correction | None  # if the anchors contradict the calibration of the source's only camera


def search_anchors(map: Map, source: Source, keyframe_poses: Array, depth: float) -> Overlap:
    """`keyframe_poses` are the map's."""
    localizer = Localizer(replace(map, alignment=None, focal_sigma=0.0))  # errors that the source will share
    indices, results = [*source.keyframes], dict[int, Result]()

    def locate_frames(priors: dict[int, Array | None], state: SequenceState) -> None:
        def locate_frame(index: int) -> Result:
            frame = source.keyframes[index]
            mask = frame.read_mask(frame.camera.size) if frame.mask_path else None
            return localizer.locate(frame.read_image(), frame.camera, priors[index], mask, state=state)

        open_indices = [index for index in priors if index not in results or not fits_map(results[index])]
        results.update(zip(open_indices, map_in_threads(locate_frame, open_indices)))

    for count, state in SEARCH_ROUNDS:
        locate_frames(dict.fromkeys(subsample_uniformly(indices, count)), state)
        has_searched_all = state is FULL_SEARCH and count >= len(indices)
        if has_searched_all or len(find_consensus(source, list_anchors(results), depth)[1]) >= SUFFICIENT_ANCHOR_COUNT:
            break
    transform = require_consensus(source, results, depth)[0]
    poses = {index: transform.transform_pose(source.frame_poses[index]) for index in indices}
    distances = {index: compute_view_distances(pose, keyframe_poses, depth).min() for index, pose in poses.items()}
    locate_frames({i: poses[i] for i in indices if distances[i] < MAX_OVERLAP_DISTANCE}, GUIDED_SEARCH)
    transform, anchors = require_consensus(source, results, depth)
    check_coverage(source, [results[index] for index in indices if distances[index] < MAX_COVERED_DISTANCE])
    supports = {index: evidence.support for index, _, _ in anchors if (evidence := results[index].evidence)}
    has_one_camera = len({frame.camera for frame in source.keyframes.values()}) == 1
    correction = estimate_lens_correction([results[index] for index in supports]) if has_one_camera else None
    return Overlap(transform, discount_anchors(anchors, depth), supports, correction)


def estimate_lens_correction(results: list[Result]) -> Correction | None:
    """The median of each lens parameter, which is 0 unless most images needed it."""
    corrections = [result.intrinsics.camera.correction or Correction() for result in results if result.intrinsics]
    parameters = np.median(corrections, axis=0)[LENS_PARAMETERS]
    return Correction(*parameters.tolist()) if parameters.any() else None


def fits_map(result: Result) -> bool:
    return result.ok or result.reason == "ambiguous"


def list_anchors(results: dict[int, Result]) -> list[Anchor]:
    return [
        Anchor(index, result.map_from_camera, result.covariance)
        for index, result in sorted(results.items())
        if result.map_from_camera is not None and result.covariance is not None
    ]


def require_consensus(source: Source, results: dict[int, Result], depth: float) -> tuple[Similarity, list[Anchor]]:
    anchors, reasons = list_anchors(results), [result.reason for result in results.values()]
    transform, inliers = find_consensus(source, anchors, depth)
    inlier_indices = {anchor.frame_index for anchor in inliers}
    others = find_consensus(source, [anchor for anchor in anchors if anchor.frame_index not in inlier_indices], depth)[
        1
    ]
    if reasons.count("ambiguous") > max(MAX_AMBIGUOUS_RATIO * len(inliers), 1):
        raise RelocError(
            f"{source.path}: fits in two places of the map, as {reasons.count('ambiguous')} of {len(results)} frames "
            "do; extend the capture to an area that does not repeat"
        )
    if len(others) >= MIN_ANCHOR_COUNT:
        first, second = (source.frame_names[group[0].frame_index] for group in (inliers, others))
        raise RelocError(
            f"{source.path}: fits in two places of the map: {len(inliers)} frames from {first} give one, and "
            f"{len(others)} from {second} another; leave out the area that repeats, or the frames after a pose jump"
        )
    if len(inliers) < MIN_ANCHOR_COUNT:
        raise RelocError(
            f"{source.path}: does not overlap the map: {len(anchors)} of {len(results)} frames were located, and "
            f"{MIN_ANCHOR_COUNT} must agree; {OVERLAP_ADVICE}"
        )
    return transform, inliers


def find_consensus(source: Source, anchors: list[Anchor], depth: float) -> tuple[Similarity, list[Anchor]]:
    """The largest set of anchors that one pair's transform explains, and the transform that is fitted to them."""
    if len(anchors) < 2:
        return Similarity(), anchors
    source_poses = source.frame_poses[[anchor.frame_index for anchor in anchors]]
    target_poses = np.array([anchor.pose for anchor in anchors])
    rotations, sources, targets = (
        target_poses[:, :3, :3] @ source_poses[:, :3, :3].mT,
        source_poses[:, :3, 3],
        target_poses[:, :3, 3],
    )

    def fit_transform(rows: Array) -> Similarity:
        return fit_similarity(sources[rows], targets[rows], depth**2 * rotations[rows].sum(axis=0))

    def find_inliers(pair: Array) -> Array:
        transform = fit_transform(pair)
        distances = np.linalg.norm(targets[:, None] - targets[pair], axis=2).min(axis=1)
        errors = np.linalg.norm(transform.transform_points(sources) - targets, axis=1)
        cosines = (np.sum(rotations * transform.rotation, axis=(1, 2)) - 1) / 2
        inlier_mask = errors < POSITION_TOLERANCE * depth + DRIFT_TOLERANCE * distances
        inlier_mask &= (cosines > np.cos(np.radians(ROTATION_TOLERANCE_DEGREES))) & (transform.scale > 0)
        return np.flatnonzero(inlier_mask)

    pairs = np.random.default_rng(0).permutation([*combinations(range(len(anchors)), 2)])[:MAX_PAIR_COUNT]
    rows = max(map(find_inliers, pairs), key=len)
    if not len(rows) or (transform := fit_transform(rows)).scale <= 0:
        return Similarity(), []
    return transform, [anchors[row] for row in rows]


def check_coverage(source: Source, covered_results: list[Result]) -> None:
    """Another floor can share a lobby with the map, and then lie inside it with nothing else in common."""
    located_count = sum(map(fits_map, covered_results))
    if located_count < MIN_COVERED_LOCATED_RATIO * len(covered_results):
        raise RelocError(
            f"{source.path}: may be a look-alike of the map: only {located_count} of the {len(covered_results)} frames "
            "that would lie in mapped areas were located; if the light differs, add a capture in between first"
        )


def discount_anchors(anchors: list[Anchor], depth: float) -> list[Anchor]:
    """Inflate the covariances, so that nearby anchors together weigh as much as INDEPENDENT_ANCHOR_COUNT."""
    poses = np.array([anchor.pose for anchor in anchors])
    counts = [np.sum(compute_view_distances(pose, poses, depth) < CORRELATION_DISTANCE) for pose in poses]
    return [
        anchor._replace(covariance=anchor.covariance * max(1, count / INDEPENDENT_ANCHOR_COUNT))
        for anchor, count in zip(anchors, counts)
    ]
