"""A synthetic scene of a floor, two walls and a box under open sky, and rendered frames of it."""

from dataclasses import replace

import cv2
import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.mesh import Mesh
from reloc_core.poses import make_look_at_pose
from reloc_mapping.cache import Cache
from reloc_mapping.capture.frame import Frame
from reloc_mapping.multiview.depth_maps import store_depth
from reloc_mapping.surface.meshing.geometry import MeshGeometry

CAMERA = Camera(256, 192, 220, 232, 131, 92)
POSES = [
    make_look_at_pose((x, -3 + 0.3 * np.sin(4 * x), 1.6), (0.4 * x - 0.3, 1, 0.8), (0, 0, 1))
    for x in np.linspace(-0.5, 1.5, 6)
]
RECTANGLES = [  # a corner and two edges
    [(-3, -3, 0), (7, 0, 0), (0, 5, 0)],
    [(-3, 2, 0), (7, 0, 0), (0, 0, 2)],
    [(-3, -3, 0), (0, 5, 0), (0, 0, 2)],
    [(0, 0, 0), (1, 0, 0), (0, 0, 0.8)],
    [(0, 0, 0.8), (1, 0, 0), (0, 1, 0)],
    [(1, 0, 0), (0, 1, 0), (0, 0, 0.8)],
    [(0, 0, 0), (0, 0, 0.8), (0, 1, 0)],
]


def make_yard_mesh():
    rng, unit_square = np.random.default_rng(0), np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    noise_octaves = [
        cv2.resize(rng.normal(size=(n, n, 1)) + rng.normal(0, 0.4, (n, n, 3)), (1024, 1024)) for n in (30, 90, 240)
    ]
    vertices = np.concatenate([corner + unit_square @ edges for corner, *edges in RECTANGLES]).astype(float)
    uv = [unit_square * np.linalg.norm(edges, axis=1) / 14 + rng.uniform(0, 0.5, 2) for _, *edges in RECTANGLES]
    faces = (4 * np.arange(len(RECTANGLES))[:, None, None] + [(0, 1, 2), (0, 2, 3)]).reshape(-1, 3)
    return Mesh(vertices, faces, np.concatenate(uv), np.clip(120 + 28 * sum(noise_octaves), 0, 255).astype(np.uint8))


def render_mesh(mesh, pose, camera=CAMERA):
    """Render the color image and the depth image by ray casting."""
    geometry = MeshGeometry(mesh.vertices, mesh.faces)
    hits = geometry.cast_camera_rays(camera.scale_intrinsics(2), pose)
    uv = (mesh.uv[mesh.faces[hits.face_indices]] * hits.barycentric_weights[..., None]).sum(axis=-2)
    texels = (uv * mesh.texture.shape[1::-1] - 0.5).astype(np.float32)
    image = cv2.remap(mesh.texture, texels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    image[np.isinf(hits.distances)] = 250, 235, 220
    return cv2.resize(image, camera.size, interpolation=cv2.INTER_AREA), geometry.render_depth(camera, pose)


def render_frames(directory, mesh, poses=POSES, gains=(1,)):
    frames = []
    for index, pose in enumerate(poses):
        (image, depth), path = render_mesh(mesh, pose), directory / f"{index}.png"
        cv2.imwrite(str(path), cv2.convertScaleAbs(image, alpha=gains[index % len(gains)]))
        frames.append(store_depth(Frame(path.name, CAMERA, pose, path), depth, Cache(directory)))
    return frames


def remove_depth(frames):
    return [replace(frame, depth_path=None) for frame in frames]


def compare_meshes(mesh, true_mesh, pose):
    """The fraction of `true_mesh` that `mesh` covers at `pose`, the median relative depth error, and the color NCC."""
    (image, depth), (true_image, true_depth) = render_mesh(mesh, pose), render_mesh(true_mesh, pose)
    overlap_mask = (depth > 0) & (true_depth > 0)
    interior_mask = cv2.erode(overlap_mask.astype(np.uint8), None) > 0
    depth_error = np.median(np.abs(depth[overlap_mask] / true_depth[overlap_mask] - 1))
    return (
        overlap_mask.sum() / (true_depth > 0).sum(),
        depth_error,
        np.corrcoef(image[interior_mask].ravel(), true_image[interior_mask].ravel())[0, 1],
    )
