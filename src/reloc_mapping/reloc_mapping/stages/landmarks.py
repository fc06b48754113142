"""Triangulating each keyframe's corners by patch alignment in covisible keyframes."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from reloc_core.geometry.patch_alignment import PATCH_SIZE_PIXELS, align_patches
from reloc_core.geometry.view import View
from reloc_core.imaging.images import convert_to_gray
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.map.layers import Keyframes, Landmarks, Observations
from reloc_core.poses import Array, invert_pose, transform_points
from reloc_core.refinement.templates import TemplateSampler, compute_affine_warps
from reloc_mapping.capture.frame import Frame
from reloc_mapping.multiview.depth_maps import estimate_surface_points
from reloc_mapping.multiview.point_refinement import Rays, refine_points
from reloc_mapping.multiview.view_selection import select_covisible_frames
from reloc_mapping.parallel import map_in_threads

MAX_CORNER_COUNT = 500
MIN_LANDMARK_COUNT = 10  # per keyframe
JPEG_QUALITY = 80
MAX_CACHED_PYRAMIDS = 64
COARSEST_FOCAL_LENGTH_PIXELS = 110
MIN_NCC = 0.7
POSE_SIGMA_PIXELS = 0.5  # assumed reprojection error due to the error of a captured pose


def encode_keyframes(frames: list[Frame], ids: list[int]) -> Keyframes:
    def encode_image(frame: Frame) -> Array:
        options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
        return cv2.imencode(".jpg", convert_to_gray(frame.read_image()), options)[1].ravel()

    jpegs, cameras = list(map_in_threads(encode_image, frames)), [frame.camera for frame in frames]
    return Keyframes(
        ids=np.array(ids),
        capture_indices=np.zeros(len(frames), int),
        submap_indices=np.zeros(len(frames), int),
        poses=np.array([frame.map_from_camera for frame in frames]),
        cameras=np.array([[*camera.size, camera.fx, camera.fy, camera.cx, camera.cy] for camera in cameras]),
        jpegs=np.concatenate(jpegs),
        jpeg_offsets=np.cumsum([0, *map(len, jpegs)]),
    )


def triangulate_landmarks(
    keyframes: Keyframes, frames: list[Frame], indices: Iterable[int]
) -> tuple[Landmarks, Observations]:
    """Those of the keyframes at `indices`. `frames` has each keyframe's image, and the approximate depth of those."""
    template_sampler = TemplateSampler(keyframes)

    @lru_cache(MAX_CACHED_PYRAMIDS)
    def read_pyramid(index: int) -> Pyramid:
        return Pyramid(convert_to_gray(frames[index].read_image()), frames[index].camera)

    def triangulate_keyframe(index: int) -> tuple[Landmarks, Observations]:
        view = frames[index].load_view()
        pixels = find_corners(view)
        points, normals, valid_mask = estimate_surface_points(view, pixels)
        landmarks = Landmarks(np.full(len(pixels), index), pixels, points, normals)[valid_mask]
        covisible_indices = select_covisible_frames(frames[index], landmarks.points[::8], frames)
        if len(landmarks) < MIN_LANDMARK_COUNT or not covisible_indices:
            return landmarks[:0], Observations(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 2)))
        return triangulate_corners(landmarks, keyframes, covisible_indices, template_sampler, read_pyramid)

    landmarks, observations = zip(*map_in_threads(triangulate_keyframe, indices))
    offsets = np.cumsum([0, *map(len, landmarks)])
    return Landmarks(
        np.concatenate([part.keyframe_indices for part in landmarks], dtype=np.int32),
        np.concatenate([part.pixels for part in landmarks], dtype=np.float32),
        np.concatenate([part.points for part in landmarks], dtype=np.float32),
        np.concatenate([part.normals for part in landmarks], dtype=np.float16),
    ), Observations(
        np.concatenate([part.landmark_indices + offset for part, offset in zip(observations, offsets)], dtype=np.int32),
        np.concatenate([part.keyframe_indices for part in observations], dtype=np.int32),
        # Rounding to 1/32 of a pixel halves their compressed size.
        np.rint(32 * np.concatenate([part.pixels for part in observations], dtype=np.float32)) / 32,
    )


def find_corners(view: View) -> Array:
    """Detect corners at half resolution, distributed over the image. Return full-resolution pixels."""
    half_size_image = cv2.pyrDown(convert_to_gray(view.image))
    min_distance, mask = (half_size_image.size / MAX_CORNER_COUNT) ** 0.5 * 0.6, np.zeros_like(half_size_image)
    mask[5:-5, 5:-5] = 1
    corners = cv2.goodFeaturesToTrack(half_size_image, MAX_CORNER_COUNT, 0.002, min_distance, mask=mask, blockSize=5)
    return np.zeros((0, 2)) if corners is None else corners[:, 0].astype(float) * 2


def triangulate_corners(
    landmarks: Landmarks,
    keyframes: Keyframes,
    covisible_indices: list[int],
    template_sampler: TemplateSampler,
    read_pyramid: Callable[[int], Pyramid],
) -> tuple[Landmarks, Observations]:
    """Refine one keyframe's `landmarks` coarse to fine. Drop those with too few inlier observations."""
    count, prior_points, own_index = len(landmarks), landmarks.points, landmarks.keyframe_indices[0]
    distances = np.linalg.norm(prior_points - keyframes.poses[own_index, :3, 3], axis=1)
    own_observation = np.arange(count), landmarks.keyframe_indices, landmarks.pixels, np.zeros((count, 2, 2))
    for level in range(read_pyramid(own_index).select_level(COARSEST_FOCAL_LENGTH_PIXELS), -1, -1):
        parts = [
            observe_landmarks(landmarks, keyframes, index, template_sampler, read_pyramid(index), level)
            for index in covisible_indices
        ]
        landmark_indices, keyframe_indices, pixels, covariances = map(np.concatenate, zip(own_observation, *parts))
        observations = Observations(landmark_indices, keyframe_indices, pixels)
        rays = Rays.from_observations(observations, keyframes, covariances + POSE_SIGMA_PIXELS**2 * np.eye(2))
        points, inlier_mask = refine_points(landmarks.points, rays, prior_points, distances)
        landmarks = replace(landmarks, points=points)
    inlier_counts = np.bincount(landmark_indices[inlier_mask], minlength=count)
    valid_mask = inlier_counts > (1 if len(covisible_indices) < 8 else 2)
    valid_mask &= valid_mask.sum() >= MIN_LANDMARK_COUNT
    observations = observations[inlier_mask & valid_mask[landmark_indices] & (keyframe_indices != own_index)]
    new_indices = np.cumsum(valid_mask) - 1
    return landmarks[valid_mask], replace(observations, landmark_indices=new_indices[observations.landmark_indices])


def observe_landmarks(
    landmarks: Landmarks, keyframes: Keyframes, index: int, sampler: TemplateSampler, pyramid: Pyramid, level: int
) -> tuple[Array, Array, Array, Array]:
    """Align `landmarks` in keyframe `index`. Return the matches' landmark and keyframe indices, pixels, covariances."""
    pose, camera, scale = keyframes.poses[index], pyramid.camera, 2**level
    camera_points = transform_points(invert_pose(pose), landmarks.points)
    pixels, visible_mask = camera.project_with_visibility(camera_points, margin=4 * scale)
    if not visible_mask.any():
        return np.zeros(0, int), np.zeros(0, int), np.zeros((0, 2)), np.zeros((0, 2, 2))
    landmarks = landmarks[visible_mask]
    warps = compute_affine_warps(landmarks, keyframes, pose, camera).clip(-8, 8) * scale
    templates = sampler.sample_templates(landmarks, warps, PATCH_SIZE_PIXELS + 2)
    alignment = align_patches(templates, pyramid[level], pixels[visible_mask] / scale, iteration_count=5)
    matched_mask = alignment.ncc_scores > MIN_NCC
    return (
        np.flatnonzero(visible_mask)[matched_mask],
        np.full(matched_mask.sum(), index),
        alignment.pixels[matched_mask] * scale,
        alignment.covariance[matched_mask] * scale**2,
    )
