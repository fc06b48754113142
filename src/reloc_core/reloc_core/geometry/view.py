"""An image with its camera, pose and depth, captured or rendered."""

from dataclasses import dataclass

from reloc_core.geometry.camera import Camera
from reloc_core.poses import Array, transform_points


@dataclass(frozen=True)
class View:
    camera: Camera
    map_from_camera: Array
    image: Array  # 8-bit BGR
    depth: Array  # float32 z in map units, of the image's size; 0 where invalid

    def compute_points(self) -> Array:
        """Back-project each pixel into the map frame. A point is valid only where `depth` is positive."""
        return transform_points(
            self.map_from_camera, self.camera.unproject_pixels(self.camera.make_pixel_grid()) * self.depth[..., None]
        )
