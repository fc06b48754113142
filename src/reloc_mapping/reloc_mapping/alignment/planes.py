"""The directions of a scene's dominant planes, from its landmarks."""

import numpy as np

from reloc_core.poses import Array

MAX_LANDMARK_COUNT, MAX_PLANE_COUNT = 3000, 5
MIN_PLANE_RATIO = 0.025  # of the normals; a uniform distribution has 0.01 in each cone
MIN_POINT_COUNT = 20
CONE_COSINE, EXCLUSION_COSINE = np.cos(np.radians([8, 25]))
INLIER_DEPTH_RATIO = 0.01  # the distance of a point from its plane, over the scene's depth
MIN_WIDTH_RATIO = 15  # a plane's width over its thickness


def find_plane_normals(points: Array, normals: Array, depth: float) -> list[Array]:
    """One unit vector for each mode of `normals`, largest first. Their signs are arbitrary."""
    step = len(points) // MAX_LANDMARK_COUNT + 1
    points, normals = points[::step].astype(float), normals[::step].astype(float)
    min_count, modes = max(MIN_PLANE_RATIO * len(normals), MIN_POINT_COUNT), list[Array]()
    while len(modes) < MAX_PLANE_COUNT and len(normals) >= min_count:
        neighbor_counts = np.count_nonzero(np.abs(normals @ normals.T) > CONE_COSINE, axis=1)
        if neighbor_counts.max() < min_count:
            break
        mode = normals[neighbor_counts.argmax()]
        for _ in range(5):  # mean shift
            members = normals[np.abs(normals @ mode) > CONE_COSINE]
            mode = np.linalg.eigh(members.T @ members)[1][:, -1]
        member_mask = np.abs(normals @ mode) > EXCLUSION_COSINE
        modes.append(_refine_normal(mode, points[member_mask], INLIER_DEPTH_RATIO * depth))
        points, normals = points[~member_mask], normals[~member_mask]
    return modes


def _refine_normal(normal: Array, points: Array, threshold: float) -> Array:
    """Fit the largest plane perpendicular to `normal`: triangulated points are less biased than depth map normals."""
    refined_normal = normal
    for _ in range(5):
        offsets = points @ refined_normal
        inlier_masks = np.abs(offsets[:, None] - offsets) < threshold
        inliers = points[inlier_masks[inlier_masks.sum(axis=1).argmax()]]
        if len(inliers) < MIN_POINT_COUNT:
            return normal
        _, (_, width, thickness), (_, _, refined_normal) = np.linalg.svd(inliers - inliers.mean(0), full_matrices=False)
    return (
        refined_normal if width > MIN_WIDTH_RATIO * thickness and abs(refined_normal @ normal) > CONE_COSINE else normal
    )
