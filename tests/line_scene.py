"""Line matches for the tests and the benchmark: seeded synthetic scenes, and the Oxford views."""

import json
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from reloc_core import Camera
from reloc_core.poses import Array, invert_pose, make_pose, normalize_vectors, transform_points

CAMERA = Camera(1024, 768, 800, 800, 511.5, 383.5)
DEPTH = 10.0


@dataclass(frozen=True)
class LineScene:
    image_segments: Array
    map_segments: Array
    camera: Camera
    map_from_camera: Array

    @property
    def arguments(self):
        return self.image_segments, self.map_segments, self.camera


def create_segments(layout, line_count, random):
    """3D segments within about 4 units of the origin. The planar layouts lie in z = 0."""
    centers, directions = random.uniform(-3, 3, (line_count, 3)), random.normal(size=(line_count, 3))
    if layout in ("manhattan", "facade", "grid"):
        directions = np.eye(3)[np.arange(line_count) % (3 if layout == "manhattan" else 2)]
    if layout == "grid":
        centers = np.round(centers)
    if layout in ("planar", "facade", "grid"):
        centers[:, 2] = directions[:, 2] = 0
    if layout == "parallel":
        directions[:] = (0, 1, 0)
    if layout == "concurrent":
        directions = centers - (0.5, 0.2, 1)
    half_vectors = normalize_vectors(directions) * random.uniform(0.4, 1.2, (line_count, 1))
    return np.stack([centers - half_vectors, centers + half_vectors], axis=1)


def observe_segments(map_segments, random, noise=0.5, camera=CAMERA, depth=DEPTH):
    """View the origin from `depth`. The image has a random part of each line, with its endpoints in random order."""
    rotation = Rotation.from_euler("zxy", random.uniform(-1, 1, 3) * (180, 40, 40), degrees=True).as_matrix()
    map_from_camera = make_pose(rotation, -depth * rotation[:, 2])
    fractions = random.permuted(random.uniform(-0.2, 0.2, (len(map_segments), 2)) + np.arange(2), axis=1)
    points = map_segments[:, :1] + fractions[..., None] * np.diff(map_segments, axis=1)
    pixels = camera.project_points(transform_points(invert_pose(map_from_camera), points))
    return LineScene(pixels + random.normal(0, noise, pixels.shape), map_segments, camera, map_from_camera)


def create_scene(layout, line_count, seed, mismatch_ratio=0.0, **view_options):
    random = np.random.default_rng(seed)
    scene = observe_segments(create_segments(layout, line_count, random), random, **view_options)
    return add_mismatches(scene, mismatch_ratio, random)


def add_mismatches(scene, mismatch_ratio, random):
    """Permute the 3D segments of a random subset cyclically. A subset of one gets the segment of another match."""
    order = random.permutation(len(scene.map_segments))
    indices = order[: round(mismatch_ratio * len(order))]
    map_segments = scene.map_segments.copy()
    map_segments[indices] = scene.map_segments[np.roll(indices, 1) if len(indices) != 1 else order[-1:]]
    return replace(scene, map_segments=map_segments)


def load_oxford_scenes(data_directory):
    scenes = []
    for view in json.loads((data_directory / "lines/oxford.json").read_text())["views"]:
        (fx, skew, cx), (_, fy, cy), _ = view["K"]
        camera = Camera(1024, 768, fx, fy, cx, cy, skew=skew / fx)  # the file has no image sizes, and none is needed
        segments = np.reshape(view["lines2d"], (-1, 2, 2)), np.reshape(view["lines3d"], (-1, 2, 3))
        scenes.append(LineScene(*segments, camera, invert_pose(make_pose(view["R"], view["t"]))))
    return scenes
