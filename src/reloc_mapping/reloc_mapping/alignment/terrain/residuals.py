"""The heights of landmarks above a terrain, as a function of the registration's parameters."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from reloc_core.map.alignment_uncertainty import ROTATION, SCALE, TRANSLATION
from reloc_core.map.terrain_layers import Terrain
from reloc_core.poses import Array, Similarity, normalize_vectors
from reloc_terrain.rendering.surface import sample_heights

# The similarity's seven parameters are followed by nuisance parameters, all with a prior mean of 0:
# - TERRAIN_OFFSET: the error that all of the terrain's cells share, in meters.
# - FOCAL_ERROR: the relative error of the focal length, which scales the landmarks' depths.
# - RELIEF_GAIN: the terrain's relief about its mean plane is scaled by 1 plus this. It is -1 if the landmarks do not
#   show that relief, so that the slopes of a model's noise on flat ground constrain nothing.
SIMILARITY, TERRAIN_OFFSET, FOCAL_ERROR, RELIEF_GAIN, PARAMETER_COUNT = slice(0, 7), slice(7, 10), 10, 11, 12
HORIZONTAL = slice(0, 2)
MIN_RESOLUTION_METERS = 10.0  # Trees and buildings do not shrink with a finer model.


@dataclass(frozen=True)
class SurfaceResiduals:
    terrain: Terrain
    center: Array  # of the similarity, in the map frame
    points: Array  # in the map frame
    depth_vectors: Array  # each point's offset from its keyframe along the optical axis
    grid_points: Array  # `points` in the terrain's grid frame
    grid_from_map: Array  # 3 × 3, for displacements
    mean_plane: Array  # the terrain's height under the points is about mean_plane · (x, y, 1), in the grid frame

    @property
    def resolution(self) -> float:
        return max(self.terrain.cell_size, MIN_RESOLUTION_METERS)

    def select_points(self, indices: Array) -> SurfaceResiduals:
        names = "points", "depth_vectors", "grid_points"
        return replace(self, **{name: getattr(self, name)[indices] for name in names})

    def make_similarity(self, parameters: Array) -> Similarity:
        linear_part = Similarity(np.exp(parameters[SCALE]), Rotation.from_rotvec(parameters[ROTATION]).as_matrix())
        translation = self.center + parameters[TRANSLATION] - linear_part.transform_points(self.center)
        return replace(linear_part, translation=translation)

    def compute_residuals(self, parameters: Array) -> Array:
        """In meters; NaN where the terrain is unknown."""
        x, y, z = self._transform_points(parameters)[1].T
        return z - sample_heights(self.terrain, x, y) - parameters[RELIEF_GAIN] * self._sample_relief(x, y)

    def compute_jacobian(self, parameters: Array) -> Array:
        """n × PARAMETER_COUNT. A slope is taken over `resolution`. A row is 0 where the terrain is unknown."""
        points, grid_points = self._transform_points(parameters)
        (x, y, _), step = grid_points.T, self.resolution / 2
        differences = [
            self._sample_relief(x + dx, y + dy) - self._sample_relief(x - dx, y - dy) for dx, dy in step * np.eye(2)
        ]
        slopes = self.mean_plane[:2] + (1 + parameters[RELIEF_GAIN]) * np.nan_to_num(differences).T / (2 * step)
        normals = np.c_[-slopes, np.ones(len(x))] @ self.grid_from_map
        # At the points' projections onto the surface; otherwise the fit would shrink the map to reduce their scatter.
        residuals, axes = self.compute_residuals(parameters), normalize_vectors(self.depth_vectors)
        offsets = points - self.center - parameters[TRANSLATION] - np.outer(residuals, (0, 0, 1))
        depth_vectors = self.depth_vectors - axes * (axes[:, 2] * residuals)[:, None]
        similarity_columns = normals, np.cross(offsets, normals), np.vecdot(offsets, normals)
        nuisance_columns = normals, np.vecdot(depth_vectors, normals), -self._sample_relief(x, y)
        return np.where(np.isnan(residuals)[:, None], 0, np.column_stack([*similarity_columns, *nuisance_columns]))

    def _transform_points(self, parameters: Array) -> tuple[Array, Array]:
        """In the map frame, and in the grid frame."""
        points = self.points + parameters[FOCAL_ERROR] * self.depth_vectors
        points = self.make_similarity(parameters).transform_points(points)
        return points, self.grid_points + (points - self.points + parameters[TERRAIN_OFFSET]) @ self.grid_from_map.T

    def _sample_relief(self, x: Array, y: Array) -> Array:
        x_slope, y_slope, intercept = self.mean_plane
        return sample_heights(self.terrain, x, y) - (x_slope * x + y_slope * y + intercept)


def fit_mean_plane(terrain: Terrain, grid_points: Array) -> Array:
    """The least-squares plane of the known terrain within half a cell of the points, as `mean_plane`."""
    offsets = terrain.cell_size / 2 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1], [0, 0]])
    x, y = (grid_points[:, None, :2] + offsets).reshape(-1, 2).T
    heights = sample_heights(terrain, x, y)
    known_mask = np.isfinite(heights)
    return np.linalg.lstsq(np.c_[x, y, np.ones(len(x))][known_mask], heights[known_mask])[0]
