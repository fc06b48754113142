"""Scene statistics for the samplers, computed from the mesh and the captured poses."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull

from reloc_core.errors import RelocError
from reloc_core.geometry.mesh import Mesh
from reloc_core.geometry.view import View
from reloc_core.poses import Array, estimate_up, make_look_at_pose, transform_points
from reloc_sim.renderers.embedded import EmbeddedRenderer

MAX_REFERENCE_POSE_COUNT = 64
MAX_BACKFACE_RATIO = 0.2  # of a view's mesh pixels: above it, the camera is inside or behind the geometry
MIN_COVERAGE_RATIO = 0.35  # of a view's pixels; capped at half the captured views' median coverage
MIN_MEDIAN_DEPTH = 0.3  # of a view, in scene depths
MIN_NEAR_DEPTH = 0.06  # of a view's 5th depth percentile, in scene depths
MAX_SURFACE_DEPTH = 8  # in scene depths: farther points are background, and are excluded from the hull
TOP_MARGIN_RATIO = 0.15  # free space above the highest visible surface, as a fraction of the scene's height


@dataclass(frozen=True)
class SceneStatistics:
    poses: Array  # n × 4 × 4
    median_depths: Array  # each pose's median depth
    scene_depth: float  # the median of the views' median depths: the unit of all sampling distances
    coverage: float  # the median fraction of a captured view that the mesh covers
    up: Array
    hull_vertices: Array  # of the convex hull of the camera positions and the visible surface points
    hull_planes: Array  # each an outward normal and an offset

    @property
    def positions(self) -> Array:
        return self.poses[:, :3, 3]

    def contains_points(self, points: Array) -> Array:
        return (points @ self.hull_planes[:, :3].T + self.hull_planes[:, 3] <= 0).all(axis=-1)

    def is_valid_view(self, view: View, backface_mask: Array, clearance_scale: float = 1.0) -> bool:
        """Test coverage, back faces and depth. `clearance_scale` multiplies MIN_NEAR_DEPTH and MIN_MEDIAN_DEPTH."""
        valid_depths = sample_valid_depths(view, backface_mask, min(MIN_COVERAGE_RATIO, self.coverage / 2))
        if valid_depths is None:
            return False
        near_depth, median_depth = np.percentile(valid_depths, [5, 50]) / (
            clearance_scale * min(self.scene_depth, 3 * self.median_depths.min())
        )
        return bool(near_depth >= MIN_NEAR_DEPTH and median_depth >= MIN_MEDIAN_DEPTH)


def compute_scene_statistics(
    depth_renderer: EmbeddedRenderer, mesh: Mesh, poses: Array, rng: np.random.Generator
) -> SceneStatistics:
    """Render `mesh` from `poses`. If `poses` is empty, use sampled poses that face the mesh, with z as the up axis."""
    up = estimate_up(poses) if len(poses) else np.array([0.0, 0.0, 1.0])
    poses = poses if len(poses) else sample_facing_poses(depth_renderer, mesh, up, rng)
    selected_indices = np.unique(np.linspace(0, len(poses) - 1, MAX_REFERENCE_POSE_COUNT).round().astype(int))
    valid_indices, median_depths, coverages, surface_samples = [], [], [], []
    for index in selected_indices:
        view = depth_renderer.render(poses[index])
        rows, columns = np.nonzero(view.depth)
        if len(rows):
            z = view.depth[rows, columns]
            sample_indices = rng.integers(len(z), size=200)
            rays = view.camera.unproject_pixels(np.stack([columns[sample_indices], rows[sample_indices]], axis=1))
            surface_samples.append((transform_points(poses[index], rays * z[sample_indices, None]), z[sample_indices]))
            valid_indices.append(index)
            median_depths.append(np.median(z))
            coverages.append(len(z) / view.depth.size)
    if not valid_indices:
        raise RelocError("no front face of the mesh is visible from the poses; check their frame and units")
    scene_depth = float(np.median(median_depths))
    hull_points = np.vstack(
        [poses[:, :3, 3], *(points[z < MAX_SURFACE_DEPTH * scene_depth] for points, z in surface_samples)]
    )
    hull_points = np.vstack([hull_points, hull_points + TOP_MARGIN_RATIO * np.ptp(hull_points @ up) * up])
    origin = hull_points[0]  # Qhull loses precision far from the origin
    hull = ConvexHull(hull_points - origin, qhull_options="QJ")
    hull_planes = hull.equations - np.outer(hull.equations[:, :3] @ origin, [0, 0, 0, 1])
    interpolated_depths = np.interp(np.arange(len(poses)), valid_indices, median_depths)
    return SceneStatistics(
        poses,
        interpolated_depths,
        scene_depth,
        float(np.median(coverages)),
        up,
        hull_points[hull.vertices],
        hull_planes,
    )


def sample_facing_poses(depth_renderer: EmbeddedRenderer, mesh: Mesh, up: Array, rng: np.random.Generator) -> Array:
    """Substitutes for captured poses: upright cameras aimed at front faces, from inside or outside the mesh."""
    normals, diagonal, poses = mesh.compute_face_normals(), mesh.diagonal, []
    areas = np.linalg.norm(normals, axis=1)
    for face_index in (
        rng.choice(len(areas), 10 * MAX_REFERENCE_POSE_COUNT, p=areas / areas.sum()) if areas.any() else []
    ):
        target = rng.dirichlet(np.ones(3)) @ mesh.vertices[mesh.faces[face_index]]
        direction = normals[face_index] / areas[face_index] + rng.normal(0, 0.4, 3)
        pose = make_look_at_pose(target + direction * diagonal * rng.uniform(0.05, 0.4), target, up)
        if sample_valid_depths(*depth_renderer.render_with_backface_mask(pose), MIN_COVERAGE_RATIO) is not None:
            poses.append(pose)
        if len(poses) == MAX_REFERENCE_POSE_COUNT:
            break
    if not poses:
        raise RelocError("found no pose with a valid view of the mesh; specify the capture that it was built from")
    return np.array(poses)


def sample_valid_depths(view: View, backface_mask: Array, min_coverage_ratio: float) -> Array | None:
    """Subsample the view's valid depths. Return None if coverage is too low or MAX_BACKFACE_RATIO is exceeded."""
    depth, backface_mask = view.depth[::4, ::4], backface_mask[::4, ::4]
    valid_depths = depth[depth > 0]
    is_valid = valid_depths.size > min_coverage_ratio * depth.size and backface_mask.sum() <= MAX_BACKFACE_RATIO * (
        backface_mask.sum() + valid_depths.size
    )
    return valid_depths if is_valid else None
