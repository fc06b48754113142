"""Matches between the corners of an image and the landmarks of keyframes, by orientation descriptors."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from reloc_core.imaging.orientation_descriptors import DescriptorGrid, compute_log_intensity
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.map.layers import Keyframes, Landmarks
from reloc_core.poses import Array

GRID = DescriptorGrid(side_cell_count=5, cell_size_pixels=7)
KEYFRAME_PIXEL_COUNT = 320 * 240  # to which a typical keyframe is downscaled
MIN_SIDE_PIXELS, MAX_SIDE_PIXELS = 120, 480  # of the longer side of any rescaled image
MAX_CORNER_COUNT, MIN_CORNER_DISTANCE_PIXELS = 700, 3
MAX_CACHED_KEYFRAMES = 96  # of about 0.2 MB at most
# The scale and the roll in degrees of the image relative to a keyframe. Only the best keyframes get the second set.
SIMILARITIES = ((1, 0), (1.3, 20), (1.3, -20), (0.8, 20), (0.8, -20))
EXTRA_SIMILARITIES = ((1.35, 0), (0.72, 0), (1.8, 0), (1, 35), (1, -35))
EXTRA_KEYFRAME_COUNT = 5
CONFIDENT_SCORE = 60.0  # of the best match set; above it, no other similarity is tried
# Two matches are consistent if they are neighbors, and their displacements differ by little for their distance.
MIN_NEIGHBOR_DISTANCE_PIXELS, MAX_NEIGHBOR_DISTANCE_PIXELS = 6, 80
DISPLACEMENT_TOLERANCE_PIXELS, MAX_DEFORMATION = 6, 0.3
MIN_RELATIVE_SUPPORT = 0.35  # of a match, relative to the best supported one


class KeyframeMatches(NamedTuple):
    keyframe_index: int
    score: float
    points: Array
    pixels: Array  # in the image


class CornerMatcher:
    """Describes the landmarks of a keyframe on first use, and keeps the descriptors in an LRU cache."""

    def __init__(self, keyframes: Keyframes, landmarks: Landmarks) -> None:
        self._keyframes, self._landmarks = keyframes, landmarks
        self._keyframe_offsets = np.searchsorted(landmarks.keyframe_indices, np.arange(len(keyframes) + 1))
        widths, heights, focal_lengths = keyframes.cameras[:, :3].T
        self._focal_length = np.median(focal_lengths * np.sqrt(KEYFRAME_PIXEL_COUNT / widths / heights).clip(max=1))
        self._get_keyframe_features = lru_cache(MAX_CACHED_KEYFRAMES)(self._extract_keyframe_features)

    def clear_cache(self) -> None:
        self._get_keyframe_features.cache_clear()

    def rescale_image(self, pyramid: Pyramid) -> Pyramid:
        """The image with square pixels, at the focal length at which keyframes are described if its size allows."""
        camera = pyramid.camera
        size = np.array(camera.size) * self._focal_length / (camera.fx, camera.fy)
        size *= np.clip(size.max(), MIN_SIDE_PIXELS, MAX_SIDE_PIXELS) / size.max()
        camera = camera.resize_intrinsics(*np.ceil(size.round(3)).clip(1).astype(int).tolist())
        image = pyramid.select_image(camera.width * camera.height)[0]
        return Pyramid(cv2.resize(image, camera.size, interpolation=cv2.INTER_AREA), camera)

    def match_keyframes(self, image: Array, keyframe_indices: Iterable[int]) -> list[KeyframeMatches]:
        """The matches of each keyframe under each similarity, best first. `image` is from `rescale_image`."""
        corners = cv2.goodFeaturesToTrack(
            compute_log_intensity(image), MAX_CORNER_COUNT, 1e-4, MIN_CORNER_DISTANCE_PIXELS, blockSize=5
        )
        if corners is None:
            return []
        field, pixels, matches = GRID.compute_field(image), corners.reshape(-1, 2), list[KeyframeMatches]()
        keyframe_indices = [index for index in keyframe_indices if np.ptp(self._keyframe_offsets[index : index + 2])]
        for similarities in SIMILARITIES, EXTRA_SIMILARITIES:
            for scale, roll_degrees in similarities:
                descriptors = GRID.sample_descriptors(field, pixels, scale, roll_degrees)
                similarity = scale * np.exp(1j * np.radians(roll_degrees))
                matches += [self._match_keyframe(index, pixels, descriptors, similarity) for index in keyframe_indices]
                matches.sort(key=lambda match: -match.score)
                if matches and matches[0].score > CONFIDENT_SCORE:
                    return matches
            keyframe_indices = [*dict.fromkeys(match.keyframe_index for match in matches)][:EXTRA_KEYFRAME_COUNT]
        return matches

    def _match_keyframe(self, index: int, pixels: Array, descriptors: Array, similarity: complex) -> KeyframeMatches:
        """Mutual nearest neighbors that agree with the matches around them. A ratio test would reject too many."""
        points, keyframe_pixels, keyframe_descriptors = self._get_keyframe_features(index)
        correlations = keyframe_descriptors @ descriptors.T
        nearest_indices = correlations.argmax(axis=1)
        mutual_mask = correlations[np.arange(len(points)), nearest_indices] >= correlations.max(axis=0)[nearest_indices]
        pixels = pixels[nearest_indices[mutual_mask]]
        support = compute_support(keyframe_pixels[mutual_mask] @ (1, 1j), pixels @ (1, 1j) / similarity)
        supported_mask = support > MIN_RELATIVE_SUPPORT * support.max()
        score = support.sum() / len(points) ** 0.5
        return KeyframeMatches(index, score, points[mutual_mask][supported_mask], pixels[supported_mask])

    def _extract_keyframe_features(self, index: int) -> tuple[Array, Array, Array]:
        """The points of the keyframe's landmarks, their pixels in the rescaled keyframe, and their descriptors."""
        landmarks = self._landmarks[slice(*self._keyframe_offsets[index : index + 2])]
        camera = self._keyframes.get_camera(index)
        rescaled = self.rescale_image(Pyramid(self._keyframes.decode_image(index), camera))
        pixels = rescaled.camera.project_points(camera.unproject_pixels(landmarks.pixels))
        return landmarks.points.astype(float), pixels, GRID.sample_descriptors(GRID.compute_field(rescaled[0]), pixels)


def compute_support(first: Array, second: Array) -> Array:
    """For each match of two pixels x + iy, about the number of neighboring matches that are mutually consistent."""
    first_offsets, second_offsets = (
        pixels[:, None] - pixels for pixels in (first.astype(np.complex64), second.astype(np.complex64))
    )
    distances = np.abs(first_offsets)
    adjacency = (
        (np.abs(second_offsets - first_offsets) < DISPLACEMENT_TOLERANCE_PIXELS + MAX_DEFORMATION * distances)
        & (distances < MAX_NEIGHBOR_DISTANCE_PIXELS)
        & (np.abs(second_offsets) > MIN_NEIGHBOR_DISTANCE_PIXELS)
    ).astype(np.float32)
    return np.sqrt((adjacency @ adjacency * adjacency).sum(axis=1))  # counts triangles in the consistency graph
