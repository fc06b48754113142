"""The smallest map of a capture: its frames, keyframes and landmarks."""

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.map.container import Map
from reloc_core.poses import Array, Similarity
from reloc_mapping.capture import Capture
from reloc_mapping.capture.frame import Frame
from reloc_mapping.learning.settings import INSTANT_EFFORT
from reloc_mapping.stages.cascade_calibration import REFINEMENT_PRIOR
from reloc_mapping.stages.keyframe_removal import remove_keyframes
from reloc_mapping.stages.landmarks import encode_keyframes, triangulate_landmarks

NO_LANDMARK_MESSAGE = "no point of the scene was found in several frames; capture more overlap, and check the poses"


def build_sparse_map(capture: Capture, origin: Array, candidates: list[Frame]) -> tuple[Map, list[Frame]]:
    """Return an uncalibrated map, and its keyframes: those of `candidates` that get landmarks.

    `candidates` have approximate depth, and poses relative to `origin`.
    """
    if not candidates:
        raise RelocError(NO_LANDMARK_MESSAGE)
    ids_by_name = {frame.name: index for index, frame in enumerate(capture.frames)}
    keyframes = encode_keyframes(candidates, [ids_by_name[frame.name] for frame in candidates])
    landmarks, observations = triangulate_landmarks(keyframes, candidates, range(len(candidates)))
    map = create_empty_map(capture, origin)
    map = map.replace_layers(keyframes=keyframes, landmarks=landmarks, observations=observations)
    map = remove_keyframes(map, np.zeros(len(keyframes), bool))  # those with no landmark
    if not len(map.landmarks):
        raise RelocError(NO_LANDMARK_MESSAGE)
    return map, [frame for frame in candidates if ids_by_name[frame.name] in map.keyframes.ids]


def create_empty_map(capture: Capture, origin: Array) -> Map:
    frames, local_from_map = capture.frames, Similarity(translation=-origin)
    return Map(
        camera=frames[0].camera,
        map_from_local=Similarity(translation=origin),
        local_poses=np.array([local_from_map.transform_pose(frame.map_from_camera) for frame in frames]),
        frame_ids=np.arange(len(frames)),
        frame_names=[frame.name for frame in frames],
        frame_stamps=[frame.stamp for frame in frames],
        frame_capture_indices=np.zeros(len(frames), int),
        metric=capture.metric,
        info={"capture": capture.path.resolve().name, "effort": INSTANT_EFFORT},
        uncertainty_model=REFINEMENT_PRIOR,
        datum=capture.datum,
        vertical_datum=capture.vertical_datum if capture.datum else None,
    )
