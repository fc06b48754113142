"""Selection of the landmarks to align from a pose."""

import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.map.layers import Keyframes, Landmarks
from reloc_core.poses import Array
from reloc_core.refinement.templates import MAX_KEYFRAMES_PER_QUERY

GRID_SIZES = ((13, 10), (16, 12), (28, 21))  # columns and rows by density; each cell gets its best landmark
LOW_DENSITY, DEFAULT_DENSITY, HIGH_DENSITY = range(3)
# Between the query's and the keyframe's rays to a landmark: a planar floor warps well even beyond 90°.
MIN_VIEW_COSINE = -0.2
REGION_GRID_SIZE = (4, 3)
REGION_SCORE_OFFSET = 2.0  # added to a region's total score; it limits the weight of a rarely observed region
MIN_FILLED_CELL_RATIO = 0.45  # below this, the next finer grid is used
NEAREST_KEYFRAME_COUNT = 3
SAMPLES_PER_KEYFRAME = 16  # landmarks that represent a keyframe when keyframes are ranked
APPEARANCE_EXPONENT, PRIOR_LANDMARK_COUNT = 4, 3  # The prior draws a capture's inlier ratio towards that of all.


class LandmarkSelector:
    def __init__(self, keyframes: Keyframes, landmarks: Landmarks) -> None:
        self._landmarks = landmarks
        self._keyframe_offsets = np.searchsorted(landmarks.keyframe_indices, np.arange(len(keyframes.poses) + 1))
        rays = landmarks.points - keyframes.poses[landmarks.keyframe_indices, :3, 3]
        distances = np.linalg.norm(rays, axis=1)
        pixel_sizes = distances / keyframes.cameras[landmarks.keyframe_indices, 2]
        # A column for each landmark: its point, its keyframe's unit ray, and a keyframe pixel's size at its distance.
        self._landmark_table = np.vstack([landmarks.points.T, rays.T / distances, pixel_sizes]).astype(
            np.float32, order="C"
        )
        sample_indices = np.linspace(
            self._keyframe_offsets[:-1], self._keyframe_offsets[1:] - 1, SAMPLES_PER_KEYFRAME, axis=1
        ).astype(int)
        self._sample_table = self._landmark_table.take(sample_indices.ravel(), axis=1)

    def __call__(
        self,
        pose: Array,
        camera: Camera,
        density: int,
        mask: Array | None = None,
        keyframe_weights: Array | None = None,
    ) -> Landmarks:
        """Landmarks distributed over the image, each from a keyframe with a similar viewing direction and scale."""
        keyframe_indices = self.rank_keyframes(pose, camera, keyframe_weights)[
            : MAX_KEYFRAMES_PER_QUERY * 2 // 3 if density == LOW_DENSITY else None
        ]
        landmark_indices = np.concatenate(
            [np.arange(*self._keyframe_offsets[index : index + 2]) for index in keyframe_indices]
        )
        scores, pixels = score_landmarks(self._landmark_table.take(landmark_indices, axis=1), pose, camera)
        if keyframe_weights is not None:
            scores *= keyframe_weights[self._landmarks.keyframe_indices[landmark_indices]]
        if mask is not None:
            scores *= mask.flat[compute_grid_cell_indices(pixels, camera, mask.shape[::-1])]
        order = np.flatnonzero(scores)
        order = order[np.argsort(scores[order])]
        for grid_size in GRID_SIZES[density:]:
            grid_cells = np.full(grid_size[0] * grid_size[1], -1)
            # The last write wins, and has the highest score.
            grid_cells[compute_grid_cell_indices(pixels[order], camera, grid_size)] = landmark_indices[order]
            if len(selected_indices := grid_cells[grid_cells >= 0]) >= MIN_FILLED_CELL_RATIO * len(grid_cells):
                break
        return self._landmarks[np.sort(selected_indices)]

    def find_nearest_keyframes(self, pose: Array, camera: Camera) -> list[int]:
        return self.rank_keyframes(pose, camera)[:NEAREST_KEYFRAME_COUNT]

    def rank_keyframes(self, pose: Array, camera: Camera, keyframe_weights: Array | None = None) -> list[int]:
        """The indices of the highest-scoring keyframes, best first. An image region that few cover weighs more."""
        scores, pixels = score_landmarks(self._sample_table, pose, camera)
        if keyframe_weights is not None:
            scores *= keyframe_weights.repeat(SAMPLES_PER_KEYFRAME)
        region_indices = compute_grid_cell_indices(pixels, camera, REGION_GRID_SIZE)
        scores = (
            (scores / (np.bincount(region_indices, scores)[region_indices] + REGION_SCORE_OFFSET))
            .reshape(-1, SAMPLES_PER_KEYFRAME)
            .sum(axis=1)
        )
        return np.argsort(-scores)[:MAX_KEYFRAMES_PER_QUERY].tolist()


def compute_appearance_weights(capture_indices: Array, keyframe_indices: Array, inlier_mask: Array) -> Array | None:
    """A weight for each keyframe, from how well its capture's landmarks matched: its light may be another.

    `capture_indices` is by keyframe, and the others by landmark. None if the landmarks are of one capture.
    """
    if not np.ptp(capture_indices[keyframe_indices]):
        return None
    labels, keyframe_labels = np.unique(capture_indices, return_inverse=True)
    counts, inlier_counts = (
        np.bincount(keyframe_labels[keyframe_indices], x, len(labels)) for x in (None, inlier_mask)
    )
    inlier_ratios = (inlier_counts + PRIOR_LANDMARK_COUNT * inlier_mask.mean()) / (counts + PRIOR_LANDMARK_COUNT)
    return (inlier_ratios / inlier_ratios.max())[keyframe_labels] ** APPEARANCE_EXPONENT


def compute_grid_cell_indices(pixels: Array, camera: Camera, grid_size: tuple[int, int]) -> Array:
    """The row-major index of the image grid cell that contains each pixel, or is nearest to it."""
    x, y = ((pixels / camera.size).clip(0, 0.999) * grid_size).astype(int).T
    return y * grid_size[0] + x


def score_landmarks(landmark_table: Array, pose: Array, camera: Camera) -> tuple[Array, Array]:
    """Each landmark's viewpoint score, which predicts how well it aligns (0 if it is not visible), and its pixel."""
    rays = landmark_table[:3] - pose[:3, 3:].astype(np.float32)
    distances = np.sqrt((rays * rays).sum(axis=0)) + np.float32(1e-9)
    view_cosines = (rays * landmark_table[3:6]).sum(axis=0) / distances
    # Below 0, the keyframe has a lower resolution than the query.
    log_scale = np.log(distances / landmark_table[6] / camera.focal_length)
    scores = np.exp(4 * (view_cosines - 1) - 0.3 * log_scale**2 - 1.7 * np.minimum(log_scale, 0) ** 2)
    pixels, visible_mask = camera.project_with_visibility(
        (pose[:3, :3].T.astype(np.float32) @ rays).T, margin=camera.width / 64
    )
    return scores * (visible_mask & (view_cosines > MIN_VIEW_COSINE)), pixels
