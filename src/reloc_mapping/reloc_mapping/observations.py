"""The observations of a map, which formats 1 and 2 did not store."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from reloc_core.imaging.pyramid import Pyramid
from reloc_core.map.container import Map
from reloc_core.map.layers import Keyframes, Landmarks, Observations
from reloc_core.poses import Array
from reloc_core.refinement.templates import TemplateSampler
from reloc_mapping.capture.frame import Frame
from reloc_mapping.multiview.view_selection import select_covisible_frames
from reloc_mapping.parallel import map_in_threads
from reloc_mapping.stages.landmarks import MAX_CACHED_PYRAMIDS, observe_landmarks

MAX_RECOVERED_ERROR_PIXELS = 2.0


def get_or_recover_observations(map: Map) -> Observations:
    return map.layers.get("observations") or recover_observations(map.keyframes, map.landmarks)


def recover_observations(keyframes: Keyframes, landmarks: Landmarks) -> Observations:
    """Align each landmark's patch in the covisible keyframes, as a build does."""
    frames = [Frame("", keyframes.get_camera(index), pose, Path()) for index, pose in enumerate(keyframes.poses)]
    sampler = TemplateSampler(keyframes)

    @lru_cache(MAX_CACHED_PYRAMIDS)
    def read_pyramid(index: int) -> Pyramid:
        return Pyramid(keyframes.decode_image(index), frames[index].camera)

    def observe_keyframe_landmarks(host_index: int) -> list[tuple[Array, Array, Array]]:
        landmark_indices, rows = np.flatnonzero(landmarks.keyframe_indices == host_index), []
        own_landmarks = landmarks[landmark_indices]
        for index in select_covisible_frames(frames[host_index], own_landmarks.points[::8], frames):
            matches, indices, pixels, _ = observe_landmarks(
                own_landmarks, keyframes, index, sampler, read_pyramid(index), level=0
            )
            rows.append((landmark_indices[matches], indices, pixels))
        return rows

    rows = [row for rows in map_in_threads(observe_keyframe_landmarks, range(len(keyframes))) for row in rows]
    empty_row = np.zeros(0, int), np.zeros(0, int), np.zeros((0, 2))
    observations = Observations(*map(np.concatenate, zip(empty_row, *rows)))
    errors = compute_reprojection_errors(keyframes.poses, keyframes.cameras, landmarks.points, observations)
    return observations[errors < MAX_RECOVERED_ERROR_PIXELS]


def compute_reprojection_errors(poses: Array, cameras: Array, points: Array, observations: Observations) -> Array:
    """In pixels, for each observation."""
    indices = observations.keyframe_indices
    camera_points = np.vecmat(points[observations.landmark_indices] - poses[indices, :3, 3], poses[indices, :3, :3])
    pixels = camera_points[:, :2] / camera_points[:, 2:].clip(1e-9) * cameras[indices, 2:4] + cameras[indices, 4:]
    return np.linalg.norm(pixels - observations.pixels, axis=1)
