"""How often the landmarks of each voxel matched. Memory is bounded by the map's size, not by the recording's."""

from dataclasses import dataclass, field

import numpy as np

from reloc_core.poses import Array
from reloc_mapping.evaluation.staleness.observations import ViewObservations

VOXEL_DEPTH_RATIO = 0.15  # a voxel's side over the scene's depth
# Camera motion over the distance to a voxel. Parallax separates a changed surface from an occluder in front of it.
MIN_STEP_RATIO, MIN_BASELINE_RATIO = 0.02, 0.15
MIN_VIEW_COUNT = 4
MAX_STALE_MATCH_RATIO = 0.15  # the mean fraction of a voxel's landmarks that matched
REGION_GRID_SIZE = (8, 6)  # of the image
REGION_COUNT = REGION_GRID_SIZE[0] * REGION_GRID_SIZE[1]
MIN_REGION_MATCH_RATIO = 0.35  # relative to the image's upper quartile; below it, a region is obstructed

type VoxelKey = tuple[int, ...]


@dataclass
class VoxelRecord:
    first_position: Array  # of the camera
    last_position: Array
    baseline_ratio: float = 0.0
    # Both by the image region in which the voxel was seen.
    view_counts: Array = field(default_factory=lambda: np.zeros(REGION_COUNT, np.float32))
    match_sums: Array = field(default_factory=lambda: np.zeros(REGION_COUNT, np.float32))


class VoxelStatistics:
    def __init__(self, scene_depth: float) -> None:
        self.voxel_size = VOXEL_DEPTH_RATIO * scene_depth
        self._records: dict[VoxelKey, VoxelRecord] = {}

    def group_points(self, points: Array) -> tuple[list[VoxelKey], Array]:
        """The voxels that contain `points`, and each point's index in that list."""
        keys, indices = np.unique(np.floor(points / self.voxel_size).astype(int), axis=0, return_inverse=True)
        return list(map(tuple, keys.tolist())), indices

    def add_view(self, view: ViewObservations) -> None:
        """A voxel counts a view only once the camera has moved, so that a stationary camera adds nothing."""
        keys, voxel_indices = self.group_points(view.points)
        columns, rows = (view.image_points.clip(0, 0.999) * REGION_GRID_SIZE).astype(int).T
        for index, key in enumerate(keys):
            members = np.flatnonzero(voxel_indices == index)
            distance = float(np.linalg.norm(view.points[members[0]] - view.position))
            if (record := self._records.get(key)) is None:
                record = self._records[key] = VoxelRecord(view.position, view.position)
            elif np.linalg.norm(view.position - record.last_position) < MIN_STEP_RATIO * distance:
                continue
            baseline = float(np.linalg.norm(view.position - record.first_position))
            record.last_position, record.baseline_ratio = view.position, max(record.baseline_ratio, baseline / distance)
            regions = rows[members] * REGION_GRID_SIZE[0] + columns[members]
            np.add.at(record.view_counts, regions, 1 / len(members))
            np.add.at(record.match_sums, regions, view.inlier_mask[members] / len(members))

    def classify_voxels(self) -> dict[VoxelKey, bool]:
        """Whether each voxel is stale. One with too few views to be found stale is left out, even if it matched."""
        clear_mask, verdicts = self._find_clear_regions(), {}
        for key, record in self._records.items():
            view_count = float(record.view_counts[clear_mask].sum())
            if round(view_count) >= MIN_VIEW_COUNT and record.baseline_ratio >= MIN_BASELINE_RATIO:
                verdicts[key] = bool(record.match_sums.sum() <= MAX_STALE_MATCH_RATIO * view_count)
        return verdicts

    def _find_clear_regions(self) -> Array:
        """An image region that fails wherever the camera points shows the robot's body or dirt, not the scene."""
        view_counts = sum((record.view_counts for record in self._records.values()), np.zeros(REGION_COUNT))
        match_sums = sum((record.match_sums for record in self._records.values()), np.zeros(REGION_COUNT))
        match_ratios = match_sums / np.maximum(view_counts, 1)
        return match_ratios >= MIN_REGION_MATCH_RATIO * np.quantile(match_ratios, 0.75)
