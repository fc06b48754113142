"""A map's keyframes, landmarks and observations as one model in the map frame, whatever its format and submaps."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from reloc_core.map.container import Map
from reloc_core.map.layers import Observations
from reloc_core.poses import Array, normalize_vectors
from reloc_mapping.multiview.point_refinement import Rays
from reloc_mapping.observations import get_or_recover_observations
from reloc_mapping.stages.keyframe_removal import collect_rays

MAX_SIGMA_METERS = 0.5  # of a point that a grid uses


@dataclass(frozen=True)
class SparseModel:
    """A keyframe that is in several submaps appears once. The points are in the order of `Map.points`."""

    frame_ids: Array  # of the keyframes, increasing
    poses: Array
    cameras: Array  # as in Keyframes
    points: Array
    normals: Array
    sigmas: Array  # of each point, in its least certain direction
    gray_levels: Array
    host_indices: Array  # of the keyframe that holds each point's template
    observations: Observations  # including those of the hosts, and sorted by keyframe

    @classmethod
    def from_map(cls, map: Map) -> SparseModel:
        ids = np.concatenate([part.keyframes.ids for part in map.parts])
        frame_ids, first_indices = np.unique(ids, return_index=True)
        keyframe_rows, point_rows, observation_rows, point_count = [], [], [], 0
        for part in map.parts:
            keyframes, landmarks = part.keyframes, part.landmarks
            observations = get_or_recover_observations(part)
            rays, keyframe_indices = collect_rays(keyframes, landmarks, observations)
            sigmas = part.map_from_local.scale * compute_point_sigmas(landmarks.points, rays)
            new_indices = np.searchsorted(frame_ids, keyframes.ids)
            host_indices, pixels = new_indices[landmarks.keyframe_indices], np.r_[landmarks.pixels, observations.pixels]
            keyframe_rows.append((part.keyframe_poses, keyframes.cameras))
            point_rows.append((part.points, compute_normals(part), sigmas, sample_gray_levels(part), host_indices))
            observation_rows.append((rays.point_indices + point_count, new_indices[keyframe_indices], pixels))
            point_count += len(landmarks)
        poses, cameras = (column[first_indices] for column in concatenate_columns(keyframe_rows))
        points, normals, sigmas, gray_levels, host_indices = concatenate_columns(point_rows)
        observations = Observations(*concatenate_columns(observation_rows))
        observations = observations[np.argsort(observations.keyframe_indices, kind="stable")]
        return cls(frame_ids, poses, cameras, points, normals, sigmas, gray_levels, host_indices, observations)

    def get_observations(self, keyframe_index: int) -> Observations:
        start, end = np.searchsorted(self.observations.keyframe_indices, [keyframe_index, keyframe_index + 1])
        return self.observations[np.arange(start, end)]


def concatenate_columns(rows: Iterable[tuple[ArrayLike, ...]]) -> list[Array]:
    return [np.concatenate(column) for column in zip(*rows)]


def compute_point_sigmas(points: Array, rays: Rays) -> Array:
    jacobians, information = rays.compute_residuals(points)[1], np.zeros((len(points), 3, 3))
    np.add.at(information, rays.point_indices, jacobians.mT @ jacobians)
    return np.linalg.eigvalsh(information)[:, 0].clip(1e-20) ** -0.5


def compute_normals(part: Map) -> Array:
    """Those of the landmarks, in the map frame."""
    return normalize_vectors(part.landmarks.normals @ part.map_from_local.rotation.T)


def sample_gray_levels(part: Map) -> Array:
    """The value of each landmark's pixel in its own keyframe."""
    keyframes, landmarks = part.keyframes, part.landmarks
    offsets = np.searchsorted(landmarks.keyframe_indices, np.arange(1, len(keyframes)))
    gray_levels = []
    for index, pixels in enumerate(np.split(landmarks.pixels, offsets)):
        x, y = np.rint(pixels.clip(0, keyframes.cameras[index, :2] - 1)).astype(int).T
        gray_levels.append(keyframes.decode_image(index)[y, x])
    return np.concatenate(gray_levels)
