"""Detecting ArUco and AprilTag markers of any dictionary in an image."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from reloc_core.poses import Array
from reloc_mapping.alignment.markers.corners import refine_corners

# Each of OpenCV's smaller dictionaries is a prefix of one of these. Longer codes come first: a marker often decodes as
# a shorter code too, by chance.
DICTIONARIES = {
    "ArUco 7×7": cv2.aruco.DICT_7X7_1000,
    "AprilTag 36h11": cv2.aruco.DICT_APRILTAG_36h11,
    "ArUco 6×6": cv2.aruco.DICT_6X6_1000,
    "ArUco MIP 36h12": cv2.aruco.DICT_ARUCO_MIP_36h12,
    "AprilTag 36h10": cv2.aruco.DICT_APRILTAG_36h10,
    "AprilTag 25h9": cv2.aruco.DICT_APRILTAG_25h9,
    "ArUco 5×5": cv2.aruco.DICT_5X5_1000,
    "ArUco original": cv2.aruco.DICT_ARUCO_ORIGINAL,
    "ArUco 4×4": cv2.aruco.DICT_4X4_1000,
    "AprilTag 16h5": cv2.aruco.DICT_APRILTAG_16h5,
}
MAX_UPSCALED_SIDE_PIXELS = 1000  # a smaller image is doubled, so that markers with 2 px to a cell still decode
MIN_CELL_PIXELS = 1.5


class MarkerCode(NamedTuple):
    dictionary_name: str
    id: int

    def __str__(self) -> str:
        return f"{self.dictionary_name} id {self.id}"


@dataclass(frozen=True)
class MarkerDetection:
    code: MarkerCode
    corners: Array  # 4 × 2, of the black square: clockwise from the marker's top left


class MarkerDetector:
    def __init__(self, marker_ids: Collection[int] = ()) -> None:
        """With `marker_ids`, other markers are ignored."""
        self._marker_ids = marker_ids
        self._dictionaries = [cv2.aruco.getPredefinedDictionary(value) for value in DICTIONARIES.values()]
        parameters = cv2.aruco.DetectorParameters()
        parameters.perspectiveRemovePixelPerCell, parameters.perspectiveRemoveIgnoredMarginPerCell = 8, 0.3
        parameters.adaptiveThreshWinSizeMin = 13  # a smaller window finds only texture
        self._detector = cv2.aruco.ArucoDetector(self._dictionaries, parameters)

    def detect_markers(self, image: Array) -> list[MarkerDetection]:
        """`image` is gray and has no distortion."""
        factor = 2 if max(image.shape) <= MAX_UPSCALED_SIDE_PIXELS else 1
        upscaled = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)
        quadrilaterals, ids, _, dictionary_indices = self._detector.detectMarkersMultiDict(upscaled)
        detections = []
        for quadrilateral, marker_id, index in zip(quadrilaterals, np.ravel(ids), np.ravel(dictionary_indices)):
            if self._marker_ids and marker_id not in self._marker_ids:
                continue
            dictionary = self._dictionaries[index]
            black_mask = dictionary.generateImageMarker(int(marker_id), dictionary.markerSize + 2) == 0
            corners = (quadrilateral.reshape(4, 2).astype(float) + 0.5) / factor - 0.5
            if compute_side_lengths(corners).min() < MIN_CELL_PIXELS * len(black_mask):
                continue
            if (refined_corners := refine_corners(image, corners, black_mask)) is not None:
                detections.append(MarkerDetection(MarkerCode([*DICTIONARIES][index], int(marker_id)), refined_corners))
        return detections


def compute_side_lengths(corners: Array) -> Array:
    return np.linalg.norm(corners - np.roll(corners, 1, axis=-2), axis=-1)
