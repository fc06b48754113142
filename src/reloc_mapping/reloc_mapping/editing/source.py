"""What is added to a map: the frames of a capture or of another map, in their own coordinate frame."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from reloc_core.geometry.correction import Correction
from reloc_core.map.container import Map
from reloc_core.poses import Array, Similarity, invert_pose, transform_points
from reloc_core.runtime.terminal import print_note
from reloc_mapping.cache import Cache
from reloc_mapping.capture import Capture
from reloc_mapping.capture.checks.consistency import check_capture
from reloc_mapping.capture.frame import Frame
from reloc_mapping.multiview.depth_maps import store_depth
from reloc_mapping.multiview.triangulation import TriangulatedFrame
from reloc_mapping.parallel import map_in_threads
from reloc_mapping.stages.keyframe_depth import complete_depth, estimate_keyframe_depth
from reloc_mapping.stages.landmarks import MIN_LANDMARK_COUNT
from reloc_mapping.stages.preprocessing import convert_to_pinhole, preprocess_capture


@dataclass(frozen=True)
class Source:
    path: Path
    metric: bool
    frame_names: list[str]
    frame_stamps: list[float | None]
    frame_poses: Array
    keyframes: dict[int, Frame]  # by increasing frame index; pinhole images with approximate depth
    lens_correction: Correction | None = None  # that `keyframes` have received

    @classmethod
    def from_capture(cls, capture: Capture, cache: Cache) -> Source:
        print_note(f"Checking {len(capture.frames)} frames")
        check_capture(capture)
        frames, origin = cache.load_or_compute(preprocess_capture, capture, cache)
        names = [frame.name for frame in capture.frames]
        indices_by_name = {name: index for index, name in enumerate(names)}
        keyframes = {
            indices_by_name[frame.name]: frame.apply_transform(Similarity(translation=origin))
            for frame in cache.load_or_compute(estimate_keyframe_depth, frames, cache)
        }
        poses = np.array([frame.map_from_camera for frame in capture.frames])
        return cls(capture.path, capture.metric, names, [frame.stamp for frame in capture.frames], poses, keyframes)

    @classmethod
    def from_map(cls, path: Path, map: Map, cache: Cache) -> Source:
        keyframes: dict[int, Frame] = {}
        for part in map.parts:
            keyframes |= {
                int(np.searchsorted(map.frame_ids, frame_id)): frame.apply_transform(part.map_from_local)
                for frame_id, frame in extract_keyframes_with_depth(part, cache).items()
            }
        return cls(
            path, map.metric, map.frame_names, map.frame_stamps, map.frame_poses, dict(sorted(keyframes.items()))
        )

    def correct_lens(self, correction: Correction, cache: Cache) -> Source:
        """Resample the keyframes, so that they are the pinhole images that their cameras describe."""
        frames = [
            replace(frame, camera=replace(frame.camera, correction=correction)) for frame in self.keyframes.values()
        ]
        keyframes = dict(zip(self.keyframes, map_in_threads(lambda frame: convert_to_pinhole(frame, cache), frames)))
        return replace(self, keyframes=keyframes, lens_correction=correction)


def extract_keyframes(map: Map, cache: Cache) -> list[Frame]:
    """The keyframes of a map that has no submaps, in its local frame, with their images in `cache`."""
    keyframes = map.keyframes
    jpegs = np.split(keyframes.jpegs, keyframes.jpeg_offsets[1:-1])
    return [
        Frame(f"keyframe {frame_id}", keyframes.get_camera(index), pose, cache.store_file(jpeg.tobytes(), ".jpg"))
        for index, (frame_id, pose, jpeg) in enumerate(zip(keyframes.ids, keyframes.poses, jpegs))
    ]


def extract_keyframes_with_depth(map: Map, cache: Cache) -> dict[int, Frame]:
    """By frame id. The depth is interpolated between each keyframe's own landmarks."""
    frames, landmarks = extract_keyframes(map, cache), map.landmarks

    def attach_depth(index: int) -> Frame:
        points = landmarks.points[landmarks.keyframe_indices == index]
        camera_points = transform_points(invert_pose(frames[index].map_from_camera), points)
        return store_depth(frames[index], complete_depth(TriangulatedFrame(frames[index], camera_points, [])), cache)

    indices = np.flatnonzero(np.bincount(landmarks.keyframe_indices) >= MIN_LANDMARK_COUNT)
    return dict(zip(map.keyframes.ids[indices].tolist(), map_in_threads(attach_depth, indices.tolist())))
