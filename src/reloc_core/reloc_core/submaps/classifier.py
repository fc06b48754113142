"""The fast index of a site: a linear classifier of color histograms. It only orders the search."""

import cv2
import numpy as np
from scipy.special import softmax

from reloc_core.imaging.images import convert_to_bgr
from reloc_core.map.site_layers import COLOR_HISTOGRAM_SHAPE, SubmapClassifier
from reloc_core.poses import Array

SAMPLING_SIZE, THUMBNAIL_SIZE = (320, 240), (80, 60)
BLACK_LEVEL = 8  # added before the logarithm, which would amplify the noise of dark pixels
BIN_SIZES = np.array([0.07, 0.07, 0.4], np.float32)  # of the three logarithms


def compute_color_descriptor(image: Array) -> Array:
    """The square root of a histogram of log(red / green), log(green / blue) and log(brightness / its median)."""
    image = cv2.resize(image, SAMPLING_SIZE, interpolation=cv2.INTER_NEAREST)
    thumbnail = convert_to_bgr(cv2.resize(image, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA))
    blue, green, red = np.log(thumbnail.reshape(-1, 3).T.astype(np.float32, order="C") + BLACK_LEVEL)
    brightness = (blue + green + red) / 3
    values = np.stack([red - green, green - blue, brightness - np.median(brightness)])
    coordinates = values / BIN_SIZES[:, None] + np.array(COLOR_HISTOGRAM_SHAPE, np.float32)[:, None] / 2
    bins = np.ravel_multi_index(tuple(coordinates.astype(int)), COLOR_HISTOGRAM_SHAPE, mode="clip")
    return np.sqrt(np.bincount(bins, minlength=np.prod(COLOR_HISTOGRAM_SHAPE)) / bins.size, dtype=np.float32)


def compute_submap_probabilities(classifier: SubmapClassifier, image: Array) -> Array:
    return softmax(compute_color_descriptor(image) @ classifier.weights)
