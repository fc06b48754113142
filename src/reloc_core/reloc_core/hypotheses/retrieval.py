"""Coarse pose estimation without a network: the mean pose of the stored views most similar to the image."""

from collections.abc import Iterable

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.uncertainty import PoseEstimate, average_poses
from reloc_core.hypotheses.matching import FULL_MATCHING
from reloc_core.hypotheses.network import convert_to_color, warp_to_camera
from reloc_core.imaging.features import SiftFeatures, compute_squared_distances
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.map.layers import Gallery
from reloc_core.poses import Array
from reloc_core.verification.prior import Prior

FEATURE_RESOLUTION_RATIO = 0.55  # of the images that visual words are extracted from, to the network's input
COLOR_BIN_COUNT = 8  # per color channel
CUE_WEIGHTS = {"words": 1.0, "colours": 0.1}  # the weight of each similarity
NEIGHBOR_COUNT = 10
MAX_CLUSTER_POSE_DISTANCE = 0.5  # between views of one cluster, as `compute_pose_distances` measures it


def extract_coarse_descriptors(
    image: Array, camera: Camera, network_camera: Camera, hole_mask: Array | None = None
) -> Array:
    """RootSIFT at a coarse scale, which is more distinctive than repeated texture. Excludes keypoints near holes."""
    max_side = max(camera.size) * FEATURE_RESOLUTION_RATIO * network_camera.focal_length / camera.focal_length
    features = SiftFeatures.from_image(image, max_side, FULL_MATCHING.max_feature_count)
    descriptors = features.compute_root_sift()
    if hole_mask is None:
        return descriptors
    x, y = features.pixels.astype(int).T
    return descriptors[cv2.dilate(hole_mask, np.ones((5, 5), np.uint8))[y, x] == 0]


def compute_word_histogram(descriptors: Array, vocabulary: Array) -> Array:
    word_indices = compute_squared_distances(descriptors * 255, vocabulary).argmin(axis=1)
    return np.bincount(word_indices, minlength=len(vocabulary)).clip(max=255).astype(np.uint8)


def compute_color_histogram(image: Array, valid_mask: Array | None = None) -> Array:
    counts = cv2.calcHist([convert_to_color(image)], [0, 1, 2], valid_mask, [COLOR_BIN_COUNT] * 3, [0, 256] * 3).ravel()
    return np.rint(255 * np.sqrt(counts / max(counts.sum(), 1))).astype(np.uint8)


def compute_pose_distances(pose: Array, other_poses: Array, depth: float) -> Array:
    """The rotation angle in radians, plus the translation divided by the scene's `depth`."""
    cosines = (np.einsum("ij,nij->n", pose[:3, :3], other_poses[:, :3, :3]) - 1) / 2
    return np.arccos(cosines.clip(-1, 1)) + np.linalg.norm(other_poses[:, :3, 3] - pose[:3, 3], axis=1) / depth


class Retriever:
    def __init__(self, gallery: Gallery, depth: float, cues: Iterable[str] = CUE_WEIGHTS) -> None:
        self._gallery, self._camera, self._depth, self._cues = gallery, gallery.camera, depth, [*cues]
        document_frequency = np.count_nonzero(gallery.word_histograms, axis=1)
        self._idf_weights = np.log((len(gallery.poses) + 1) / (document_frequency + 0.5)).astype(np.float32)
        self._histogram_sums = np.einsum("w,wv->v", self._idf_weights, gallery.word_histograms) + np.float32(1e-6)

    def __call__(self, pyramid: Pyramid, excluded_mask: Array | None = None) -> PoseEstimate:
        """`excluded_mask` marks views to skip. The inlier ratio falls with the best views' similarity and agreement."""
        view_indices, similarities = self.find_nearest_views(pyramid, NEIGHBOR_COUNT, excluded_mask)
        poses = self._gallery.poses[view_indices].astype(float)
        # The mean of two aliased locations is meaningless, so only the cluster with the most votes is averaged.
        adjacency = (
            np.array([compute_pose_distances(pose, poses, self._depth) for pose in poses]) < MAX_CLUSTER_POSE_DISTANCE
        )
        votes = adjacency * (similarities - 0.98 * similarities[-1] + 1e-6)
        cluster_weights = votes[votes.sum(axis=1).argmax()]
        inlier_ratio = float(cluster_weights @ similarities / votes.trace())
        return average_poses(
            poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3]), cluster_weights, self._depth, inlier_ratio
        )

    def compute_exclusion_mask(self, prior: Prior) -> Array:
        """The views that are too far from `prior` to vote for a pose in it. The nearest NEIGHBOR_COUNT always vote."""
        distances = np.linalg.norm(self._gallery.poses[:, :3, 3] - prior.position, axis=1)
        max_distance = prior.radius + MAX_CLUSTER_POSE_DISTANCE * self._depth
        return distances > max(max_distance, np.sort(distances)[:NEIGHBOR_COUNT][-1])

    def find_nearest_views(
        self, pyramid: Pyramid, view_count: int, excluded_mask: Array | None = None
    ) -> tuple[Array, Array]:
        """The indices of the `view_count` most similar views, best first, and their similarities."""
        image, similarity_functions = (
            warp_to_camera(self._camera, pyramid)[0],
            {"words": self._compute_word_similarity, "colours": self._compute_color_similarity},
        )
        similarities = np.sum([CUE_WEIGHTS[name] * similarity_functions[name](image) for name in self._cues], axis=0)
        order = np.argsort(-similarities, kind="stable")
        view_indices = (order if excluded_mask is None else order[~excluded_mask[order]])[:view_count]
        return view_indices, similarities[view_indices]

    def _compute_word_similarity(self, image: Array) -> Array:
        """Histogram intersection, weighted by inverse document frequency."""
        weights = (
            compute_word_histogram(
                extract_coarse_descriptors(image, self._camera, self._camera), self._gallery.vocabulary
            )
            * self._idf_weights
        )
        word_indices = np.flatnonzero(weights)
        gallery_weights = (
            self._gallery.word_histograms[word_indices] * self._idf_weights[word_indices, None] / self._histogram_sums
        )
        return np.minimum(gallery_weights, weights[word_indices, None] / weights.sum()).sum(axis=0)

    def _compute_color_similarity(self, image: Array) -> Array:
        """One minus the chi-squared distance, in a form that needs only the image's nonzero bins."""
        sqrt_histogram = compute_color_histogram(image)
        query, reference = (
            (histogram[sqrt_histogram > 0] / np.float32(255)) ** 2
            for histogram in (sqrt_histogram[:, None], self._gallery.color_histograms)
        )
        return (2 * query * reference / (query + reference)).sum(axis=0)
