"""Templates: the patches of landmarks in their keyframes, warped into another view."""

from functools import lru_cache
from itertools import groupby

import cv2
import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.patch_alignment import compute_determinants, invert_matrices, make_patch_grid, sample_bilinear
from reloc_core.map.layers import Keyframes, Landmarks
from reloc_core.poses import Array

PYRAMID_LEVEL_COUNT = 6
BORDER_PIXELS = 8
PYRAMID_CACHE_BYTES = 24e6
MAX_KEYFRAMES_PER_QUERY = 12  # from which landmarks are selected


def compute_affine_warps(landmarks: Landmarks, keyframes: Keyframes, pose: Array, camera: Camera) -> Array:
    """For each landmark, the Jacobian of its keyframe pixel with respect to its pixel in `camera`: n × 2 × 2."""
    poses = keyframes.poses[landmarks.keyframe_indices]
    rays = ((landmarks.points - poses[:, :3, 3])[:, None] @ poses[:, :3, :3])[:, 0]
    normals = (landmarks.normals[:, None] @ poses[:, :3, :3])[:, 0]
    offsets = np.zeros((len(rays), 3, 3))  # the center, and one keyframe pixel right and down
    offsets[:, [1, 2], [0, 1]] = rays[:, 2:] / keyframes.cameras[landmarks.keyframe_indices, 2:4]
    # Project along the ray onto the landmark's plane.
    offsets -= rays[:, None] * ((offsets @ normals[..., None]) / (rays[:, None] @ normals[..., None]))
    corners = landmarks.points[:, None] + offsets @ poses[:, :3, :3].transpose(0, 2, 1)
    pixels = camera.project_points((corners - pose[:3, 3]) @ pose[:3, :3])
    return invert_matrices((pixels[:, 1:] - pixels[:, :1]).transpose(0, 2, 1) + 1e-6 * np.eye(2))


def select_front_facing(
    landmarks: Landmarks, keyframes: Keyframes, pose: Array, camera: Camera
) -> tuple[Landmarks, Array]:
    """The landmarks that face the camera, and their warps. A plane seen from behind would match a mirrored image."""
    warps = compute_affine_warps(landmarks, keyframes, pose, camera).clip(-16, 16)
    front_facing_mask = compute_determinants(warps) > 0
    return landmarks[front_facing_mask], warps[front_facing_mask]


class TemplateSampler:
    """Samples templates from the keyframes, with an LRU cache of their decoded pyramids."""

    def __init__(self, keyframes: Keyframes) -> None:
        self._keyframes = keyframes
        width, height = keyframes.cameras[:, :2].max(axis=0).astype(int)
        # A pyramid is packed into one image, so that one remap serves all levels: level 0, and the rest beside it.
        row_offsets = np.cumsum(
            [0, 0, *[(height >> level) + 1 + 2 * BORDER_PIXELS for level in range(1, PYRAMID_LEVEL_COUNT)]]
        )
        self._level_origins = np.stack(
            [np.where(np.arange(PYRAMID_LEVEL_COUNT), width + 2 * BORDER_PIXELS, 0), row_offsets[:-1]], axis=1
        )
        self._packed_shape = max(row_offsets[-1], height + 2 * BORDER_PIXELS), width * 3 // 2 + 1 + 4 * BORDER_PIXELS
        self._get_packed_pyramid = lru_cache(
            max(MAX_KEYFRAMES_PER_QUERY, int(PYRAMID_CACHE_BYTES / np.prod(self._packed_shape)))
        )(self._build_packed_pyramid)

    def clear_cache(self) -> None:
        self._get_packed_pyramid.cache_clear()

    def sample_templates(self, landmarks: Landmarks, warps: Array, patch_size: int) -> Array:
        """Each landmark's patch under `warps`, from `compute_affine_warps`: n × patch_size × patch_size."""
        levels = (
            (np.log2(np.abs(compute_determinants(warps)) + 1e-9) / 2 + 0.5).astype(int).clip(0, PYRAMID_LEVEL_COUNT - 1)
        )
        sampling_transforms = (
            np.concatenate([landmarks.pixels[..., None], warps], axis=2) / (2.0**levels)[:, None, None]
        )
        sampling_transforms[:, :, 0] += self._level_origins[levels] + BORDER_PIXELS
        x, y = sampling_transforms.astype(np.float32).transpose(1, 0, 2) @ make_patch_grid(patch_size)
        templates, start = np.empty(x.shape, np.float32), 0
        for index, group in groupby(landmarks.keyframe_indices.tolist()):
            rows = slice(start, start := start + len(list(group)))
            templates[rows] = sample_bilinear(self._get_packed_pyramid(index), x[rows], y[rows])
        return templates.reshape(-1, patch_size, patch_size)

    def _build_packed_pyramid(self, index: int) -> Array:
        image, packed_pyramid = self._keyframes.decode_image(index), np.zeros(self._packed_shape, np.uint8)
        for x, y in self._level_origins:
            padded = cv2.copyMakeBorder(image, *[BORDER_PIXELS] * 4, cv2.BORDER_REPLICATE)
            packed_pyramid[y : y + padded.shape[0], x : x + padded.shape[1]] = padded
            image = cv2.pyrDown(image)
        return packed_pyramid
