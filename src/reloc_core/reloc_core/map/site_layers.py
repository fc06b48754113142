"""The layers that a map with submaps has in place of its own keyframes: data only, in the site's local frame."""

from dataclasses import dataclass

import numpy as np

from reloc_core.poses import Array

COLOR_HISTOGRAM_SHAPE = (29, 29, 6)
SIGNATURE_BITS = 32


@dataclass(frozen=True)
class SubmapTable:
    """What is known of the submaps without loading them."""

    frame_submap_indices: Array  # of each captured frame: the submap that it is assigned to; others may overlap it
    keyframe_offsets: Array  # submap count + 1. They number the keyframes of all submaps in order
    depths: Array  # the `Map.depth` of each submap
    volume_points: Array  # samples of the free space between the captured cameras and the surfaces that they see
    volume_submap_indices: Array

    def __len__(self) -> int:
        return len(self.depths)

    def find_keyframe(self, site_keyframe_index: int) -> tuple[int, int]:
        """The index of the keyframe's submap, and its index in that submap."""
        submap_index = int(np.searchsorted(self.keyframe_offsets, site_keyframe_index, "right")) - 1
        return submap_index, site_keyframe_index - int(self.keyframe_offsets[submap_index])


@dataclass(frozen=True)
class ColorSamples:
    """A submap's layer: the training data of the site's classifier. Locating does not use it."""

    histograms: Array  # uint8, samples × bins: the color descriptors of augmented frames, times 255


@dataclass(frozen=True)
class SubmapClassifier:
    """Softmax regression from an image's color descriptor to its submap."""

    weights: Array  # bins × submaps


@dataclass(frozen=True)
class InvertedFile:
    """The SIFT features of every view of every submap, as binary signatures that are grouped by visual word."""

    projection: Array  # as in FeatureDatabase, followed by a random rotation
    vocabulary: Array
    word_offsets: Array  # word count + 1 offsets into the next two
    signatures: Array  # uint32: the signs of the residuals from the word
    view_indices: Array
    view_offsets: Array  # submap count + 1 offsets of each submap's views


@dataclass(frozen=True)
class SubmapAliases:
    """As AliasTransforms, but the transformed pose lies in another submap. `keyframe_indices` are the site's."""

    keyframe_indices: Array
    submap_indices: Array
    transforms: Array
