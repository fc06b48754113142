"""Small sites for tests. Their regions are too small for `partition_frames` to find, so they are stated."""

from dataclasses import replace

import numpy as np

from reloc_core.poses import Similarity
from reloc_mapping.learning.settings import INSTANT_EFFORT, BuildSettings
from reloc_mapping.submaps.partition import Region, sample_free_space

SETTINGS = BuildSettings(INSTANT_EFFORT)
HALL_OFFSET = np.array([20.0, 0.0, 0.0])
SCENE_DEPTH_METERS = 3.0


def move_to_other_hall(frames):
    transform = Similarity(translation=HALL_OFFSET)
    return [replace(frame.apply_transform(transform), name=f"other-{frame.name}") for frame in frames]


def make_region(frames, core_indices, frame_indices=None):
    points = np.concatenate([sample_free_space(frames[index], SCENE_DEPTH_METERS) for index in core_indices])
    return Region(np.array(core_indices), np.array(frame_indices or core_indices), points)
