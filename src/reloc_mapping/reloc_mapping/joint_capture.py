"""Several captures as one, for a build: each is registered as `reloc add` does."""

from dataclasses import dataclass, replace

import numpy as np

from reloc_core.map.container import Map
from reloc_core.map.keyframe_covariances import KeyframeCovariances
from reloc_core.map.stored_layers import LazySequence
from reloc_core.poses import Array
from reloc_mapping.build import build_map
from reloc_mapping.cache import Cache
from reloc_mapping.capture import Capture
from reloc_mapping.capture.frame import Frame
from reloc_mapping.editing.addition import add_source
from reloc_mapping.editing.extension import append_covariances, record_capture
from reloc_mapping.editing.registration import Registration, register_source
from reloc_mapping.editing.source import Source
from reloc_mapping.learning.settings import INSTANT_EFFORT, BuildSettings


@dataclass(frozen=True)
class JointCapture:
    captures: list[Capture]
    capture: Capture  # all their frames, in the first one's coordinate frame
    covariances: Array  # 7×7 for each frame, as in KeyframeCovariances

    @classmethod
    def from_captures(cls, captures: list[Capture], cache: Cache, seed: int) -> JointCapture:
        frames, covariances = captures[0].frames, np.zeros((len(captures[0].frames), 7, 7))
        if len(captures) > 1:
            map = build_map(captures[0], cache, BuildSettings(INSTANT_EFFORT, seed=seed))[0]
        for capture_index, capture in enumerate(captures[1:], 1):
            source = Source.from_capture(capture, cache)
            registration = register_source(map, source, cache)
            if capture_index + 1 < len(captures):  # The next may overlap only this one.
                map = add_source(map, registration, cache, seed)
            new_frames = transform_frames(capture, capture_index, registration)
            if not {frame.name for frame in frames}.isdisjoint(source.frame_names):
                new_frames = [replace(frame, name=f"capture{capture_index}/{frame.name}") for frame in new_frames]
            frames = frames + new_frames
            new_covariances = registration.deformation.compute_covariances(range(len(new_frames)))
            poses = np.array([frame.map_from_camera for frame in frames])
            covariances = append_covariances(poses, covariances, new_covariances)
        return cls(captures, replace(captures[0], frames=frames), covariances)

    def label_map(self, map: Map) -> Map:
        """Record the capture and the covariance of each frame. `map` is built from `capture`."""
        if len(captures := self.captures) == 1:
            return map
        capture_indices = np.repeat(range(len(captures)), [len(capture.frames) for capture in captures])

        def label_part(part: Map) -> Map:
            # The local frames of a built map and of its submaps are only translated.
            keyframes = replace(part.keyframes, capture_indices=capture_indices[part.keyframes.ids])
            part = part.replace_layers(
                keyframes=keyframes, keyframe_covariances=KeyframeCovariances(self.covariances[keyframes.ids])
            )
            return replace(part, frame_capture_indices=capture_indices[part.frame_ids])

        if submaps := map.submaps:
            labeled_submaps = LazySequence(len(submaps), lambda index: label_part(submaps[index]))
            map = replace(map, frame_capture_indices=capture_indices, submaps=labeled_submaps)
        else:
            map = label_part(map)
        for index, capture in enumerate(captures[1:], 1):
            map = record_capture(map, index, capture=capture.path.resolve().name)
        return map


def transform_frames(capture: Capture, capture_index: int, registration: Registration) -> list[Frame]:
    """A frame counts as a new appearance if the keyframe that is nearest in the sequence is one that the map lacks."""
    keyframe_indices, frames = np.array([*registration.source.keyframes]), []
    new_indices = set[int]().union(*registration.new_indices_by_part.values())
    for index, frame in enumerate(capture.frames):
        is_new = keyframe_indices[np.abs(keyframe_indices - index).argmin()] in new_indices
        frame = frame.apply_transform(registration.deformation.compute_transform(index))
        camera = replace(frame.camera, correction=registration.source.lens_correction)
        frames.append(replace(frame, camera=camera, appearance_index=capture_index if is_new else 0))
    return frames
