"""Removing drift from recorded poses by bundle adjustment, keeping their frame and scale."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from reloc_core.errors import RelocError
from reloc_core.imaging.features import SiftFeatures
from reloc_core.poses import Array, Similarity
from reloc_mapping.capture import Capture
from reloc_mapping.capture.checks.consistency import detect_convention_error
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.sfm.bundle_adjustment import Observations, compute_odometry_sigmas, run_bundle_adjustment
from reloc_mapping.capture.sfm.matching import match_frames
from reloc_mapping.capture.sfm.pairs import FramePair, sample_depth, sample_pairs
from reloc_mapping.capture.sfm.reconstruction import extract_features

# Repeated texture gives false matches, so a pair is used only once its epipolar error is small. Each round has the
# maximum index distance of a pair, and the multiple of the odometry's rotation sigma that is added to the threshold.
REFINEMENT_SCHEDULE = ((3, 3.0), (np.inf, 0.3), (np.inf, 0.0))
MIN_THRESHOLD_DEGREES, MAX_THRESHOLD_DEGREES = 0.3, 10.0
MAX_ERROR_RATIO = 0.7  # final over initial error; otherwise the poses stay as recorded

Matches = list[tuple[int, int, Array]]


def remove_drift(capture: Capture, is_odometry: bool) -> Capture:
    """If `is_odometry`, the first pose defines the frame. Otherwise the poses are in a map's, and all define it."""
    if error_message := detect_convention_error(sample_pairs(capture.frames)):
        raise RelocError(f"{capture.path}: {error_message}")
    features = extract_features(capture.frames)
    return refine_poses(capture, features, list(match_frames(features)), is_odometry)


def refine_poses(capture: Capture, features: list[SiftFeatures], matches: Matches, is_odometry: bool) -> Capture:
    frames = capture.frames
    poses = recorded_poses = np.array([frame.map_from_camera for frame in frames])
    variances = np.cumsum([0, *compute_odometry_sigmas(recorded_poses)[:, 3] ** 2])
    for max_index_distance, sigma_factor in REFINEMENT_SCHEDULE:
        inlier_matches = []
        for i, j, index_pairs in (match for match in matches if match[1] - match[0] <= max_index_distance):
            threshold_degrees = min(
                MIN_THRESHOLD_DEGREES + sigma_factor * np.degrees(np.sqrt(variances[j] - variances[i])),
                MAX_THRESHOLD_DEGREES,
            )
            pixels = np.stack([features[i].pixels[index_pairs[:, 0]], features[j].pixels[index_pairs[:, 1]]])
            if (
                np.mean(
                    inlier_mask := FramePair(frames[i], frames[j], pixels).compute_residuals().error < threshold_degrees
                )
                > 0.7
            ):
                inlier_matches.append((i, j, index_pairs[inlier_mask]))
        if not inlier_matches or not len(
            (observations := _build_observations(frames, features, inlier_matches)).point_index
        ):
            return capture
        poses, final_error = run_bundle_adjustment(poses, recorded_poses, observations, is_odometry)
        poses = _restore_scale(recorded_poses, poses) if is_odometry else poses
        frames = [replace(frame, map_from_camera=pose) for frame, pose in zip(frames, poses)]
    _, initial_error = run_bundle_adjustment(recorded_poses, recorded_poses, observations, is_odometry, fix_poses=True)
    if not final_error < MAX_ERROR_RATIO * initial_error:
        return capture
    max_displacement = np.linalg.norm(poses[:, :3, 3] - recorded_poses[:, :3, 3], axis=1).max()
    note = (
        f"refined the poses by up to {max_displacement:.2f} m: "
        f"their error fell from {initial_error:.1f} to {final_error:.1f} px"
    )
    return replace(capture, frames=frames, notes=(*capture.notes, note))


def _restore_scale(recorded_poses: Array, poses: Array) -> Array:
    """Scale `poses` to `recorded_poses` over `stride` frames, where drift is small and noise has averaged out."""
    stride = min(10, len(poses) // 2)
    recorded_length, refined_length = (
        np.linalg.norm((path[stride:] - path[:-stride])[:, :3, 3], axis=1).sum() for path in (recorded_poses, poses)
    )
    scale = recorded_length / refined_length if recorded_length and refined_length else 1.0
    return np.array(
        [Similarity(scale, translation=(1 - scale) * poses[0, :3, 3]).transform_pose(pose) for pose in poses]
    )


def _build_observations(frames: list[Frame], features: list[SiftFeatures], matches: Matches) -> Observations:
    """Each track of matches is a point, unless it has two features in one frame."""
    feature_offsets = np.cumsum([0, *(len(frame_features.pixels) for frame_features in features)])
    frame_indices = np.repeat(np.arange(len(frames)), np.diff(feature_offsets))
    edges = np.concatenate([index_pairs + feature_offsets[[i, j]] for i, j, index_pairs in matches])
    graph = sparse.coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(feature_offsets[-1], feature_offsets[-1]))
    _, track_ids = connected_components(graph, directed=False)
    track_frame_keys, counts = np.unique(track_ids.astype(np.int64) * len(frames) + frame_indices, return_counts=True)
    host_features = np.unique(track_ids, return_index=True)[1][track_ids]
    target_features = np.flatnonzero(
        (host_features != np.arange(len(track_ids))) & ~np.isin(track_ids, track_frame_keys[counts > 1] // len(frames))
    )
    rays = np.concatenate(
        [frame.camera.unproject_pixels(frame_features.pixels) for frame, frame_features in zip(frames, features)]
    )
    focals = np.array(
        [frame.camera.focal_length / frame_features.pixel_size for frame, frame_features in zip(frames, features)]
    )
    depths = np.concatenate(
        [sample_depth(frame, frame_features.pixels) for frame, frame_features in zip(frames, features)]
    )
    unique_hosts, point_indices = np.unique(host_features[target_features], return_inverse=True)
    sensor_inverse_depths = 1 / np.where(depths[unique_hosts] > 0, depths[unique_hosts], np.inf)
    frame_index_pairs = frame_indices[host_features[target_features]], frame_indices[target_features]
    return Observations(
        *frame_index_pairs,
        point_indices,
        rays[host_features[target_features]],
        rays[target_features, :2],
        focals[frame_indices[target_features]],
        sensor_inverse_depths,
    )
