"""Scenes whose queries have true poses, and the error beyond which a pose in each is wrong."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from common import DATA_DIRECTORY, DEFAULT_EFFORT, get_or_build_map_at_effort, get_or_create_atrium
from disturbances import ALL_KINDS
from reloc_core import Localizer
from reloc_core.poses import compute_pose_error
from reloc_mapping.capture.trajectory import read_trajectory
from reloc_mapping.evaluation.queries import read_queries

SMALL_ATRIUM_NAME = "twin0"


@dataclass(frozen=True)
class QuerySet:
    scene_directory: Path
    subdirectory: str = "query"
    max_error: tuple[float, float] = (0.25, 10)  # map units and degrees

    def load_localizer(self, cache_directory, effort):
        name, capture = self.scene_directory.name, self.scene_directory / "capture"
        effort = "quick" if name == SMALL_ATRIUM_NAME and effort == DEFAULT_EFFORT else effort
        return Localizer.load(get_or_build_map_at_effort(cache_directory, name, capture, effort))

    def generate_queries(self, kind, max_count):
        """Yield the image, camera and true pose of evenly spaced queries, changed by ALL_KINDS[kind]."""
        directory, rng = self.scene_directory / self.subdirectory, np.random.default_rng(0)
        truth = read_trajectory(directory / "truth.txt")
        poses = dict(zip(truth.names, truth.poses))
        for index, query in enumerate(read_queries([directory])):
            if index % -(-len(poses) // max_count) == 0:
                yield *ALL_KINDS[kind](query.image, query.camera, rng), poses[query.name]

    def is_wrong(self, pose, true_pose):
        return bool(np.greater(compute_pose_error(pose, true_pose), self.max_error).any())


def create_query_sets(cache_directory):
    scenes = DATA_DIRECTORY / "scenes"
    return {
        **{name: QuerySet(scenes / name) for name in ("kitchen", "courtyard", "desk")},
        "campus": QuerySet(scenes / "campus", max_error=(1.5, 10)),
        "night": QuerySet(scenes / "campus", "night", max_error=(9, 30)),
        "reichstag": QuerySet(scenes / "reichstag", max_error=(15, 3)),
        "yard": QuerySet(get_or_create_atrium(cache_directory, 0, is_small=True), "medium"),
    }
