"""Selecting the views to match a frame with, from their poses."""

import numpy as np

from reloc_core.poses import Array, invert_pose, normalize_vectors, transform_points
from reloc_mapping.capture.frame import Frame

OPTIMAL_PARALLAX_RADIANS = np.radians(11)
MAX_CANDIDATE_COUNT = 60
MAX_COVISIBLE_FRAME_COUNT = 12


def compute_view_distances(pose: Array, other_poses: Array, depth: float) -> Array:
    """Half the angle between the optical axes, in radians, plus the distance between the centers over `depth`."""
    angles = np.arccos((other_poses[:, :3, 2] @ pose[:3, 2]).clip(-1, 1))
    return angles / 2 + np.linalg.norm(other_poses[:, :3, 3] - pose[:3, 3], axis=1) / depth


def measure_candidates(frame: Frame, points: Array, candidates: list[Frame]) -> tuple[Array, Array, Array, Array]:
    """Return the indices of the nearest `candidates`, and for each the `points`' visibility, direction and parallax."""
    poses, offsets = np.array([other.map_from_camera for other in candidates]), points - frame.map_from_camera[:3, 3]
    distances = compute_view_distances(frame.map_from_camera, poses, np.median(np.linalg.norm(offsets, axis=1)))
    indices = np.argsort(distances, kind="stable")[:MAX_CANDIDATE_COUNT]
    visible_mask = np.array(
        [candidates[i].camera.is_in_frustum(transform_points(invert_pose(poses[i]), points)) for i in indices]
    )
    directions = normalize_vectors(points - poses[indices, None, :3, 3])
    return indices, visible_mask, directions, np.linalg.norm(directions - normalize_vectors(offsets), axis=-1)


def select_covisible_frames(frame: Frame, points: Array, candidates: list[Frame]) -> list[int]:
    """The indices of the `candidates` that observe many of `points`, with enough parallax to triangulate them."""
    if not len(points):
        return []
    indices, visible_mask, _, parallax = measure_candidates(frame, points, candidates)
    scores = np.sum(visible_mask * np.minimum(parallax / 0.12, 1) * np.exp(-((parallax / 0.6) ** 2)), axis=1)
    best_rows = np.argsort(-scores)[: 2 * MAX_COVISIBLE_FRAME_COUNT]
    best_indices = indices[best_rows[scores[best_rows] > 0.2 * scores.max()]].tolist()
    # Every second one of many: wider baselines keep only the landmarks that match from other viewpoints.
    return best_indices[:: 1 + (len(best_indices) > MAX_COVISIBLE_FRAME_COUNT)]


def select_source_frames(frame: Frame, candidates: list[Frame], median_depth: float, max_count: int) -> list[Frame]:
    """Select `candidates` that overlap `frame` with useful parallax, from different directions, best first."""
    camera = frame.camera.resize_intrinsics(6, 4)
    rays = camera.unproject_pixels(camera.make_pixel_grid()).reshape(-1, 3)
    points = transform_points(
        frame.map_from_camera, np.concatenate([rays * median_depth * factor for factor in (0.6, 1, 1.6)])
    )
    indices, visible_mask, view_directions, parallax = measure_candidates(frame, points, candidates)
    scores = (
        visible_mask
        * 2
        / (OPTIMAL_PARALLAX_RADIANS**2 / (parallax**2 + 1e-12) + parallax**2 / OPTIMAL_PARALLAX_RADIANS**2)
        * (parallax > 0.01)
    )
    selected_frames: list[Frame] = []
    while len(selected_frames) < max_count and scores.any():
        best_index = int(scores.sum(axis=1).argmax())
        selected_frames.append(candidates[indices[best_index]])
        similarity = np.exp(
            -np.linalg.norm(view_directions - view_directions[best_index], axis=-1) / OPTIMAL_PARALLAX_RADIANS
        )
        scores *= 1 - visible_mask[best_index] * (0.2 + 0.5 * similarity)
        scores[best_index] = 0
    return selected_frames
