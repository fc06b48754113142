"""Registering a source in a map: by locating its keyframes, then by bundle adjustment."""

from dataclasses import dataclass, replace

import numpy as np

from reloc_core.correction_report import describe_correction, format_lens_correction
from reloc_core.errors import RelocError
from reloc_core.map.alignment_uncertainty import SCALE
from reloc_core.map.container import Map
from reloc_core.poses import Array
from reloc_core.runtime.terminal import print_note
from reloc_mapping.cache import Cache
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.keyframe_selection import subsample_uniformly
from reloc_mapping.editing.anchor_search import OVERLAP_ADVICE, search_anchors
from reloc_mapping.editing.deformation import Deformation, fit_deformation
from reloc_mapping.editing.extension import triangulate_new_keyframes
from reloc_mapping.editing.joint_refinement import Tracks, refine_jointly
from reloc_mapping.editing.source import Source
from reloc_mapping.multiview.keyframe_selection import MIN_KEYFRAME_DISTANCE
from reloc_mapping.multiview.view_selection import compute_view_distances

MAX_SCALE_SIGMA = 0.03
# A keyframe this near to one of the map is redundant, if the map explains this much of its image.
REDUNDANT_DISTANCE, MIN_REDUNDANT_SUPPORT = 1.25 * MIN_KEYFRAME_DISTANCE, 0.65
SUBMAP_MARGIN = 0.15  # of view distance: a keyframe joins each submap that is at most this farther than the nearest
MIN_HOST_COUNT, HOST_RATIO = 6, 0.2  # of the located new keyframes, whose landmarks enter the bundle adjustment


@dataclass(frozen=True)
class Registration:
    """Frame indices are the source's. In the map, a frame's id is its index plus `first_frame_id`."""

    source: Source
    deformation: Deformation
    supports: dict[int, float]  # by the index of each located frame
    new_indices_by_part: dict[int, list[int]]  # of the keyframes that each of `Map.parts` lacks
    first_frame_id: int

    def transform_new_keyframes(self, part_index: int, part: Map) -> dict[int, Frame]:
        """By frame id, in the local frame of `part`."""
        local_from_map = part.map_from_local.compute_inverse()
        return {
            self.first_frame_id + index: self.source.keyframes[index].apply_transform(
                local_from_map @ self.deformation.compute_transform(index)
            )
            for index in self.new_indices_by_part[part_index]
        }


def register_source(map: Map, source: Source, cache: Cache) -> Registration:
    """Raises RelocError unless `source` fits in exactly one place."""
    print_note(f"Registering {len(source.keyframes)} keyframes")
    part_poses, depth = [part.keyframe_poses for part in map.parts], map.depth * map.map_from_local.scale
    transform, anchors, supports, correction = search_anchors(map, source, np.concatenate(part_poses), depth)
    if correction:
        camera = next(iter(source.keyframes.values())).camera
        report = describe_correction(replace(camera, correction=correction), camera)
        print_note(f"{source.path}: {format_lens_correction(report)}")
        source = source.correct_lens(correction, cache)
        transform, anchors, supports, _ = search_anchors(map, source, np.concatenate(part_poses), depth)
    deformation = Deformation.from_similarity(source.frame_poses, [*source.keyframes], transform)
    deformation = fit_deformation(deformation, anchors, depth, map.metric and source.metric)
    if deformation.compute_covariances([*supports])[:, SCALE, SCALE].min() > MAX_SCALE_SIGMA**2:
        raise RelocError(f"{source.path}: overlaps the map too little to give its scale; {OVERLAP_ADVICE}")
    poses = {index: deformation.compute_pose(index) for index in source.keyframes}
    new_indices_by_part = select_new_keyframes(poses, supports, part_poses, depth)
    registration = Registration(source, deformation, supports, new_indices_by_part, int(map.frame_ids[-1]) + 1)
    tracks = [triangulate_tracks(map, registration, index, cache) for index in new_indices_by_part]
    return replace(registration, deformation=refine_jointly(deformation, [*filter(None, tracks)], depth))


def select_new_keyframes(
    poses: dict[int, Array], supports: dict[int, float], part_poses: list[Array], depth: float
) -> dict[int, list[int]]:
    indices_by_part: dict[int, list[int]] = {}
    for index, pose in poses.items():
        distances = np.array([compute_view_distances(pose, others, depth).min() for others in part_poses])
        if distances.min() > REDUNDANT_DISTANCE or supports.get(index, 0) < MIN_REDUNDANT_SUPPORT:
            for part_index in np.flatnonzero(distances <= distances.min() + SUBMAP_MARGIN).tolist():
                indices_by_part.setdefault(part_index, []).append(index)
    return indices_by_part


def triangulate_tracks(map: Map, registration: Registration, part_index: int, cache: Cache) -> Tracks | None:
    """Landmarks of some located new keyframes, in those and in the part's own keyframes."""
    part, first_id = map.parts[part_index], registration.first_frame_id
    frames = registration.transform_new_keyframes(part_index, part)
    located_ids = [frame_id for frame_id in frames if frame_id - first_id in registration.supports]
    if not (host_ids := subsample_uniformly(located_ids, max(MIN_HOST_COUNT, int(HOST_RATIO * len(located_ids))))):
        return None
    part = triangulate_new_keyframes(part, frames, 0, host_ids, cache)
    return Tracks.from_map(part, first_id) if len(part.landmarks) else None
