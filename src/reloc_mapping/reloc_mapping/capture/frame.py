"""One posed image of a capture. It stays on disk until it is read."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.geometry.orientation import get_companion_orientation, orient_pixels
from reloc_core.geometry.view import View
from reloc_core.image_mask import read_mask_pixels
from reloc_core.imaging.images import read_image
from reloc_core.io.image_file import read_pixels
from reloc_core.poses import Array, Similarity
from reloc_mapping.capture.masks import erode_mask, fill_masked_pixels, resize_mask


@dataclass(frozen=True)
class Frame:
    name: str
    camera: Camera
    map_from_camera: Array
    image_path: Path
    depth_path: Path | None = None  # a one-channel image of z over the same field of view, of any size; 0 is unknown
    depth_unit: float = 0.001  # map units per depth image value
    stamp: float | None = None  # seconds
    mask_path: Path | None = None  # black where the image must not be used
    orientation: int = 1  # the EXIF orientation that maps the stored pixels to those of `camera`
    appearance_index: int = 0  # Frames with different ones show the scene differently, so neither replaces the other.

    def read_image(self) -> Array:
        """Return the 8-bit BGR image in the orientation of `camera`, with the masked pixels inpainted."""
        image = read_image(self.image_path, self.orientation)
        return fill_masked_pixels(image, self.read_mask(image.shape[1::-1])) if self.mask_path else image

    def read_mask(self, size: tuple[int, int]) -> Array:
        """Return a mask of `size` (width, height) that is True where the image may be used."""
        if self.mask_path is None:
            return np.ones(size[::-1], bool)
        return resize_mask(self._orient_companion(read_mask_pixels(self.mask_path).astype(np.uint8)), size)

    def mask_depth(self, depth: Array) -> Array:
        """Zero `depth` at and near the masked pixels, so that no landmark or training target lies there."""
        return depth * erode_mask(self.read_mask(depth.shape[1::-1])) if self.mask_path else depth

    def get_companion_orientation(self, size: tuple[int, int]) -> int:
        return get_companion_orientation(size, self.camera.size, self.orientation)

    def load_view(self, max_side_pixels: float | None = None) -> View:
        """Load the image and depth, downscaled to at most `max_side_pixels` on the longer side."""
        camera = self.camera.scale_intrinsics(min(1.0, (max_side_pixels or np.inf) / max(self.camera.size)))
        image = cv2.resize(self.read_image(), camera.size, interpolation=cv2.INTER_AREA)
        depth = cv2.resize(self.read_depth(), camera.size, interpolation=cv2.INTER_NEAREST_EXACT)
        return View(camera, self.map_from_camera, image, depth)

    def read_depth(self) -> Array:
        """Return the depth in map units, 0 where unknown. Without a depth file, return a single 0."""
        if self.depth_path is None:
            return np.zeros((1, 1), np.float32)
        raw_depth = self._orient_companion(read_pixels(self.depth_path)[0])
        if raw_depth.ndim != 2 or raw_depth.dtype == np.uint8:
            raise RelocError(f"{self.depth_path}: not a depth image; save it as a one-channel 16-bit PNG")
        valid_mask = np.isfinite(raw_depth) & (raw_depth > 0) & (raw_depth != np.iinfo(np.uint16).max)
        return self.mask_depth(np.where(valid_mask, raw_depth * np.float32(self.depth_unit), 0).astype(np.float32))

    def apply_transform(self, new_from_map: Similarity) -> Frame:
        return replace(
            self,
            map_from_camera=new_from_map.transform_pose(self.map_from_camera),
            depth_unit=self.depth_unit * new_from_map.scale,
        )

    def _orient_companion(self, pixels: Array) -> Array:
        return orient_pixels(pixels, self.get_companion_orientation(pixels.shape[1::-1]))
