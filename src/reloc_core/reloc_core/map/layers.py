"""The layers of a map: data only, in the map's local frame. `schema.py` declares how each is stored."""

from dataclasses import dataclass

import cv2

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.uncertainty import UncertaintyModel
from reloc_core.poses import Array


@dataclass(frozen=True)
class Keyframes:
    """Grayscale pinhole images, from which refinement samples its templates."""

    ids: Array  # of `Map.frame_ids`
    capture_indices: Array
    submap_indices: Array
    poses: Array  # k × 4 × 4
    cameras: Array  # k × 6: width, height, fx, fy, cx, cy
    jpegs: Array  # uint8: the concatenated JPEG files
    jpeg_offsets: Array  # k + 1 offsets into `jpegs`

    def __len__(self) -> int:
        return len(self.ids)

    def decode_image(self, index: int) -> Array:
        return cv2.imdecode(self.jpegs[self.jpeg_offsets[index] : self.jpeg_offsets[index + 1]], cv2.IMREAD_GRAYSCALE)

    def get_camera(self, index: int) -> Camera:
        width, height, *intrinsics = self.cameras[index].tolist()
        return Camera(int(width), int(height), *intrinsics)


@dataclass(frozen=True)
class Landmarks:
    """Small planar patches of the scene, sorted by the keyframe that holds each one's template."""

    keyframe_indices: Array
    pixels: Array  # in that keyframe
    points: Array
    normals: Array

    def __getitem__(self, indices: Array | slice) -> Landmarks:
        return Landmarks(
            self.keyframe_indices[indices], self.pixels[indices], self.points[indices], self.normals[indices]
        )

    def __len__(self) -> int:
        return len(self.points)


@dataclass(frozen=True)
class Observations:
    """The pixels at which keyframes other than its own observe each landmark. Locating does not use them."""

    landmark_indices: Array
    keyframe_indices: Array
    pixels: Array

    def __getitem__(self, indices: Array) -> Observations:
        return Observations(self.landmark_indices[indices], self.keyframe_indices[indices], self.pixels[indices])


@dataclass(frozen=True)
class AliasTransforms:
    """Perceptual aliasing: the image of `keyframe_indices[i]` also fits its pose left-multiplied by `transforms[i]`."""

    keyframe_indices: Array
    transforms: Array  # n × 4 × 4


@dataclass(frozen=True)
class FeatureDatabase:
    """SIFT features of keyframes and of rendered views. `points` may be imprecise: refinement follows."""

    keyframe_indices: Array  # of each view; -1 for a rendered one
    offsets: Array  # view count + 1 offsets of each view's features
    points: Array
    descriptors: Array  # int8: RootSIFT under `projection`
    projection: Array  # 129 × dimension: the PCA axes, then the projected mean. Any later capture can use it too
    centroids: Array  # of VLAD
    global_descriptors: Array  # int8: the VLAD descriptor of each view

    def get_view_slice(self, view_index: int) -> slice:
        return slice(*self.offsets[view_index : view_index + 2])


@dataclass(frozen=True)
class RegressorLayer:
    network: bytes  # ONNX
    camera: Camera  # of the network's input
    is_direct: bool  # whether the network regresses the pose, and not the points in view
    uncertainty_model: UncertaintyModel


@dataclass(frozen=True)
class Gallery:
    """Captured and rendered views for retrieval, each as two histograms."""

    camera: Camera  # into which a query is warped
    poses: Array
    vocabulary: Array  # uint8: RootSIFT descriptors times 255
    word_histograms: Array  # uint8, words × views: visual word counts
    color_histograms: Array  # uint8, bins × views: the square root of each color bin's fraction, times 255
    uncertainty_model: UncertaintyModel
