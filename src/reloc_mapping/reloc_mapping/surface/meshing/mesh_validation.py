"""Checks that a user's mesh is aligned with a capture, and diagnoses a misalignment."""

from dataclasses import dataclass
from itertools import permutations, product
from pathlib import Path

import cv2
import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.mesh import Mesh
from reloc_core.imaging.images import convert_to_gray
from reloc_core.poses import Array
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.keyframe_selection import subsample_uniformly
from reloc_mapping.multiview.keyframe_selection import select_keyframes
from reloc_mapping.multiview.triangulation import triangulate_frames
from reloc_mapping.surface.meshing.geometry import MeshGeometry

MAX_RELATIVE_DEPTH_ERROR = 0.03
MIN_INLIER_RATIO = 0.5
MIN_NCC_SCORE = 0.2  # between a band-pass filtered image and the rendered texture
UNITS_PER_METER = {"millimetres": 1000, "centimetres": 100, "inches": 1 / 0.0254, "feet": 1 / 0.3048}
CANDIDATE_SCALES = [1.0, *UNITS_PER_METER.values(), *(1 / scale for scale in UNITS_PER_METER.values())]
AXIS_PERMUTATIONS = [
    np.eye(3)[list(order)] * signs for order in permutations(range(3)) for signs in product((1, -1), repeat=3)
]


@dataclass(frozen=True)
class ObservationRays:
    """Rays from camera centers to 3D points measured in the capture."""

    origins: Array
    directions: Array

    def compute_inlier_ratio(self, surface: MeshGeometry) -> float:
        """Return the fraction of the rays that hit `surface` whose end point lies on it.

        A mesh may cover only part of the scene, but the denominator is at least a third of all rays.
        """
        hit_distances = surface.cast_rays(self.origins, self.directions).distances
        hit_count = int(np.isfinite(hit_distances).sum())
        return int(np.count_nonzero(np.abs(hit_distances - 1) < MAX_RELATIVE_DEPTH_ERROR)) / max(
            hit_count, len(hit_distances) / 3
        )

    def apply_transform(self, matrix: Array, origin: Array) -> ObservationRays:
        """Convert to a file's axes and units by `matrix`. `origin` was subtracted from both the rays and the mesh."""
        return ObservationRays((self.origins + origin) @ matrix.T - origin, self.directions @ matrix.T)


def check_shape(path: Path, surface: MeshGeometry, frames: list[Frame], origin: Array) -> None:
    """Raise RelocError unless at least MIN_INLIER_RATIO of the points measured in `frames` lie on `surface`."""
    rays = collect_observation_rays(frames)
    if len(rays.directions) < 30:
        raise RelocError(f"{path}: the photos overlap too little to check this mesh; add photos, or depth images")
    if (inlier_ratio := rays.compute_inlier_ratio(surface)) < MIN_INLIER_RATIO:
        raise RelocError(
            f"{path}: is not aligned with the photos ({inlier_ratio:.0%} of their points lie on it); "
            + diagnose_misalignment(surface, rays, origin)
        )


def collect_observation_rays(frames: list[Frame]) -> ObservationRays:
    """Return rays to the depth sensor's points or, without a sensor, to triangulated features."""
    clouds = []
    if frames_with_depth := [frame for frame in frames if frame.depth_path]:
        for view in (frame.load_view(24) for frame in subsample_uniformly(frames_with_depth, 12)):
            points = view.camera.unproject_pixels(view.camera.make_pixel_grid()) * view.depth[..., None]
            clouds.append((view.map_from_camera, points[view.depth > 0]))
    else:
        keyframes = select_keyframes(frames)
        sampled_frames = subsample_uniformly(keyframes.frames, 8)
        for triangulated in triangulate_frames(sampled_frames, keyframes.frames, keyframes.median_depth, 4):
            clouds.append((triangulated.frame.map_from_camera, triangulated.points))
    origins = [pose[:3, 3] for pose, points in clouds for _ in points]
    return ObservationRays(
        np.array(origins), np.array([ray for pose, points in clouds for ray in points @ pose[:3, :3].T])
    )


def diagnose_misalignment(surface: MeshGeometry, rays: ObservationRays, origin: Array) -> str:
    """Describe the change of axes and units that best aligns `surface` with `rays`."""
    scale, axes = max(
        product(CANDIDATE_SCALES, AXIS_PERMUTATIONS),
        key=lambda candidate: rays.apply_transform(candidate[0] * candidate[1], origin).compute_inlier_ratio(surface),
    )
    if rays.apply_transform(scale * axes, origin).compute_inlier_ratio(surface) < MIN_INLIER_RATIO:
        return (
            "it is in another frame, or shows another scene, since no change of axes or units makes it fit; "
            "export it together with the poses, or leave out --mesh"
        )
    causes = []
    if not np.array_equal(axes, np.eye(3)):
        convention = "Y-up" if axes[1, 2] == 1 else "Z-up, and the poses' Y-up" if axes[2, 1] == 1 else "rotated"
        mesh_axes = ", ".join("-" * int(column.sum() < 0) + "xyz"[np.abs(column).argmax()] for column in axes.T)
        causes.append(
            f"its axes are {convention if np.linalg.det(axes) > 0 else 'mirrored'}: export its {mesh_axes} as x, y, z"
        )
    for name, units_per_meter in UNITS_PER_METER.items():
        if scale in (units_per_meter, 1 / units_per_meter):
            description = (
                f"its units are {name}, and the poses' metres" if scale > 1 else f"the poses' units are {name}"
            )
            causes.append(f"{description}: scale it by {1 / scale:.6g}")
    return "; ".join(causes)


def check_texture(path: Path, mesh: Mesh, surface: MeshGeometry, frames: list[Frame]) -> None:
    """Compare the texture with the images: `check_shape` misses a shift along a plane or a symmetric rotation."""
    ncc_scores = []
    for view in (frame.load_view(384) for frame in subsample_uniformly(frames, 8)):
        hits = surface.cast_camera_rays(view.camera, view.map_from_camera)
        uv = (mesh.uv[mesh.faces[hits.face_indices]] * hits.barycentric_weights[..., None]).sum(axis=-2)
        texels = (uv * mesh.texture.shape[1::-1] - 0.5).astype(np.float32)
        rendered_image = cv2.remap(mesh.texture, texels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        valid_mask = np.isfinite(hits.distances)
        if valid_mask.mean() > 0.05:
            rendered_detail, captured_detail = (
                _apply_band_pass(rendered_image, valid_mask),
                _apply_band_pass(view.image, valid_mask),
            )
            ncc_scores.append(
                rendered_detail
                @ captured_detail
                / (np.linalg.norm(rendered_detail) * np.linalg.norm(captured_detail) + 1e-9)
            )
    if ncc_scores and np.median(ncc_scores) < MIN_NCC_SCORE:
        raise RelocError(
            f"{path}: its shape fits the photos but its colours do not; it is shifted or rotated into another frame, "
            "or its colours are not the scene's: export it together with the poses, or without colours"
        )


def _apply_band_pass(image: Array, valid_mask: Array) -> Array:
    """Return the difference of Gaussians of `image` at the pixels of `valid_mask`."""
    weights = valid_mask.astype(np.float32)
    gray = convert_to_gray(image) * weights
    fine, coarse = (
        cv2.GaussianBlur(gray, (0, 0), sigma) / (cv2.GaussianBlur(weights, (0, 0), sigma) + 1e-6) for sigma in (2, 6)
    )
    return (fine - coarse)[valid_mask]
