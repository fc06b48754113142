"""Training examples: captured and rendered views, compressed in memory."""

from collections import Counter
from dataclasses import dataclass

import cv2
import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.mesh import Mesh
from reloc_core.geometry.view import View
from reloc_core.poses import Array, transform_points
from reloc_mapping.capture.frame import Frame
from reloc_mapping.learning.settings import BuildSettings
from reloc_mapping.mesh_views import load_views_with_mesh_depth
from reloc_sim.renderers import open_renderer
from reloc_sim.sampling import sample_views

NETWORK_PIXEL_COUNT = 192 * 144
MAX_SAMPLED_EXAMPLE_COUNT = 400
AREA_SAMPLE_COUNT, AREA_VOXEL_DEPTHS = 50_000, 0.2


@dataclass(frozen=True)
class TrainingExample:
    camera: Camera
    map_from_camera: Array
    jpeg: Array
    depth: Array  # of every second pixel, divided by max_depth: float16 overflows above 65,504
    max_depth: float
    packed_hole_mask: Array | None  # a bit for each pixel of a rendered view

    @classmethod
    def from_view(cls, view: View, is_rendered: bool) -> TrainingExample:
        packed_hole_mask = np.packbits(view.depth == 0) if is_rendered else None
        max_depth = float(view.depth.max()) or 1.0
        depth = (view.depth[::2, ::2] / max_depth).astype(np.float16)
        return cls(view.camera, view.map_from_camera, encode_jpeg(view.image), depth, max_depth, packed_hole_mask)

    @property
    def image(self) -> Array:
        return cv2.imdecode(self.jpeg, cv2.IMREAD_COLOR)

    @property
    def hole_mask(self) -> Array:
        """1 where a rendered view has no surface."""
        width, height = self.camera.size
        if self.packed_hole_mask is None:
            return np.zeros((height, width), np.uint8)
        return np.unpackbits(self.packed_hole_mask, count=width * height).reshape(height, width)

    def compute_scene_points(self, pixels: Array) -> tuple[Array, Array]:
        """Return the points at `pixels` in the map frame, and their valid mask."""
        x, y = np.rint(pixels / 2).astype(int).T
        height, width = self.depth.shape
        in_bounds_mask = (x >= 0) & (y >= 0) & (x < width) & (y < height)
        depth = self.depth[y.clip(0, height - 1), x.clip(0, width - 1)] * (in_bounds_mask * self.max_depth)
        return transform_points(self.map_from_camera, self.camera.unproject_pixels(pixels) * depth[:, None]), depth > 0


def encode_jpeg(image: Array) -> Array:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 93])[1]


def compute_median_depth(examples: list[TrainingExample]) -> float:
    depths = np.concatenate(
        [example.depth[example.depth > 0][::50].astype(float) * example.max_depth for example in examples[:500]]
    )
    return float(np.median(depths))


def sample_surface_points(examples: list[TrainingExample], point_count: int, rng: np.random.Generator) -> Array:
    """Return the valid points at about `point_count` random pixels of `examples`."""
    examples = examples[:: len(examples) // MAX_SAMPLED_EXAMPLE_COUNT + 1]
    samples = [
        example.compute_scene_points(rng.random((point_count // len(examples), 2)) * example.camera.size)
        for example in examples
    ]
    return np.concatenate([points[valid_mask] for points, valid_mask in samples])


def estimate_surface_area(examples: list[TrainingExample]) -> float:
    """Return the area that `examples` observe, in squared median depths, from the voxels that their points occupy."""
    points = sample_surface_points(examples, AREA_SAMPLE_COUNT, np.random.default_rng(0))
    voxels = np.floor(points / (AREA_VOXEL_DEPTHS * compute_median_depth(examples)))
    return float(len(np.unique(voxels, axis=0)) * AREA_VOXEL_DEPTHS**2)


def make_network_camera(frames: list[Frame]) -> Camera:
    """Return a camera with square pixels, the capture's field of view, and about NETWORK_PIXEL_COUNT pixels."""
    dominant_camera = Counter(frame.camera for frame in frames).most_common(1)[0][0]
    normalized_width, normalized_height = (
        dominant_camera.width / dominant_camera.fx,
        dominant_camera.height / dominant_camera.fy,
    )
    focal = (NETWORK_PIXEL_COUNT / normalized_width / normalized_height) ** 0.5
    width, height = (16 * max(2, round(focal * side / 16)) for side in (normalized_width, normalized_height))
    return make_centered_camera(width, height, max(width / normalized_width, height / normalized_height))


def make_centered_camera(width: int, height: int, focal: float) -> Camera:
    return Camera(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)


def make_captured_examples(frames: list[Frame], mesh: Mesh, camera: Camera) -> list[TrainingExample]:
    return [
        TrainingExample.from_view(view, is_rendered=False)
        for _, view in load_views_with_mesh_depth(mesh, frames, max_focal_length=1.25 * camera.focal_length)
    ]


def make_rendering_camera(camera: Camera) -> Camera:
    """Return `camera` with a slightly larger field of view and resolution, for random crops."""
    return make_centered_camera(camera.width * 5 // 4, camera.height * 5 // 4, camera.focal_length * 7 / 6)


def render_examples_at_poses(
    poses: list[Array], mesh: Mesh, camera: Camera, settings: BuildSettings
) -> list[TrainingExample]:
    with open_renderer(settings.renderer, mesh, make_rendering_camera(camera)) as renderer:
        return [TrainingExample.from_view(renderer.render(pose), is_rendered=True) for pose in poses]


def render_sampled_examples(
    mesh: Mesh, poses: list[Array], camera: Camera, view_count: int, settings: BuildSettings, part_index: int = 0
) -> list[TrainingExample]:
    """Sample views given the captured `poses`. Each `part_index` gives other views."""
    if not view_count:
        return []
    camera = make_rendering_camera(camera)
    rng = np.random.default_rng([settings.seed, part_index])
    with open_renderer(settings.renderer, mesh, camera) as renderer:
        views = sample_views(renderer, mesh, poses, camera, view_count, rng, settings.sampling)
        return [TrainingExample.from_view(view, is_rendered=True) for view in views]
