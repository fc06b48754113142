"""The agreement between the areas of sky, terrain, water and snow in a photo and in the model."""

import cv2
import numpy as np

from reloc_core import Camera
from reloc_core.map.terrain_layers import Terrain
from reloc_core.poses import Array
from reloc_terrain.rendering.surface import get_foreground_distance
from reloc_terrain.rendering.view import PixelClass, classify_points, render_view

GRID_WIDTH_CELLS = 64
MIN_CLASS_SIGMA = 0.1  # of its probability over the image: a class that is nearly absent or everywhere says nothing
MIN_CLASS_CONFIDENCE = 0.5  # Snow and ice change with the season, so no class rules a pose out.


def compute_class_evidence(
    terrain: Terrain, camera: Camera, grid_pose: Array, class_probabilities: Array, snow_line: float
) -> float:
    """The logarithm of the product of the classes' confidences. Each is 1 where the two areas are identical."""
    camera = camera.scale_intrinsics(GRID_WIDTH_CELLS / max(camera.size))
    view = render_view(terrain, camera, grid_pose, get_foreground_distance(terrain))
    classes = classify_points(terrain, view.points, snow_line)
    probabilities = cv2.resize(class_probabilities, camera.size, interpolation=cv2.INTER_AREA)
    evidence = 0.0
    for pixel_class in PixelClass:
        areas = np.array([(classes == pixel_class).ravel(), probabilities[..., pixel_class].ravel()])
        if areas.std(axis=1).min() > MIN_CLASS_SIGMA:
            evidence += np.log(max((1 + np.corrcoef(areas)[0, 1]) / 2, MIN_CLASS_CONFIDENCE))
    return float(evidence)
