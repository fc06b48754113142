"""Features of rendered views far from all keyframes, because SIFT fails across large viewpoint changes."""

import numpy as np

from reloc_core.geometry.mesh import Mesh
from reloc_core.hypotheses.matching import FULL_MATCHING
from reloc_core.map.layers import FeatureDatabase
from reloc_core.poses import Array
from reloc_mapping.capture.frame import Frame
from reloc_mapping.learning.settings import BuildSettings
from reloc_mapping.multiview.depth_maps import compute_median_depth
from reloc_mapping.multiview.view_selection import compute_view_distances
from reloc_mapping.stages.features import ViewFeatures, append_views, extract_view_features
from reloc_sim.renderers import open_renderer
from reloc_sim.sampling import sample_views

CANDIDATE_COUNT = 4  # per keyframe
MIN_VIEW_DISTANCE = 0.45


def add_virtual_views(
    database: FeatureDatabase, keyframe_poses: Array, mesh: Mesh, frames: list[Frame], settings: BuildSettings
) -> FeatureDatabase:
    """Add at most one view for each keyframe, each over MIN_VIEW_DISTANCE from all other views."""
    if settings.views == 0:
        return database
    camera = frames[0].camera.scale_intrinsics(FULL_MATCHING.compute_scale(*frames[0].camera.size))
    captured_poses, rng = [frame.map_from_camera for frame in frames], np.random.default_rng(settings.seed)
    poses, features, candidate_count = list(keyframe_poses), list[ViewFeatures](), CANDIDATE_COUNT * len(keyframe_poses)
    with open_renderer("embedded", mesh, camera) as renderer:
        for view in sample_views(renderer, mesh, captured_poses, camera, candidate_count, rng, settings.sampling):
            distances = compute_view_distances(view.map_from_camera, np.array(poses), compute_median_depth(view.depth))
            if distances.min() > MIN_VIEW_DISTANCE:
                poses.append(view.map_from_camera)
                features.append(extract_view_features(view))
            if len(features) == len(keyframe_poses):
                break
    return append_views(database, features, np.full(len(features), -1))
