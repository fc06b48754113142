"""Multi-view stereo: a coarse plane sweep, then fine sweeps around the geometrically consistent depth."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt

from reloc_core.errors import RelocError
from reloc_core.poses import Array, estimate_up, invert_pose
from reloc_mapping.cache import Cache
from reloc_mapping.capture.frame import Frame
from reloc_mapping.multiview import depth_maps
from reloc_mapping.multiview.keyframe_selection import NO_OVERLAP_MESSAGE, select_keyframes
from reloc_mapping.multiview.triangulation import MAX_SOURCE_COUNT, triangulate_frames
from reloc_mapping.multiview.view_selection import select_source_frames
from reloc_mapping.parallel import map_in_threads
from reloc_mapping.progress import track_progress
from reloc_mapping.surface.depth.geometric_consistency import DepthCandidates, filter_consistent_depth
from reloc_mapping.surface.depth.plane_sweep import StereoImage, sweep_surfaces

STEREO_PASSES = (256, 3), (320, 5), (320, 5), (480, 5)  # each pass's max_side in pixels, and view_count_threshold
MAX_PLANE_COUNT = 160
BAND_RADIUS_STEPS = 8  # sweep steps on each side of the previous pass's surface
MIN_LANDMARK_COUNT = 15
KERNEL_3X3 = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class StereoKeyframe:
    frame: Frame
    source_frames: list[Frame]
    landmarks: Array  # in its optical frame

    def compute_inverse_depth_step(self, max_side: int) -> float:
        """Return the approximate change of inverse depth that causes one pixel of disparity in a source frame."""
        center, frame_from_map = np.median(self.landmarks, axis=0), invert_pose(self.frame.map_from_camera)
        source_positions = np.array(
            [(frame_from_map @ source_frame.map_from_camera)[:3, 3] for source_frame in self.source_frames]
        )
        baselines = np.linalg.norm(np.cross(source_positions, center), axis=1) / np.linalg.norm(
            center - source_positions, axis=1
        )
        return 1 / (float(np.median(baselines)) * depth_maps.downscale_camera(self.frame.camera, max_side).focal_length)


def compute_stereo_depth(frames: list[Frame], cache: Cache) -> list[Frame]:
    """Return the keyframes among `frames`, with depth wherever it is consistent with neighboring keyframes."""
    keyframes = select_stereo_keyframes(frames, cache)
    down_direction = -estimate_up(np.array([frame.map_from_camera for frame in frames]))
    result = [replace(keyframe.frame, depth_path=None) for keyframe in keyframes]
    for pass_index in range(len(STEREO_PASSES)):
        result = cache.load_or_compute(run_stereo_pass, keyframes, result, pass_index, down_direction, cache)
    if not any(frame.read_depth().any() for frame in result):
        raise RelocError(NO_OVERLAP_MESSAGE)
    return result


def run_stereo_pass(
    keyframes: list[StereoKeyframe], previous_frames: list[Frame], pass_index: int, down_direction: Array, cache: Cache
) -> list[Frame]:
    """`previous_frames` are the frames of `keyframes`, with the previous pass's depth."""
    max_side, view_count_threshold = STEREO_PASSES[pass_index]

    def sweep_keyframe(index: int) -> Array:
        keyframe = keyframes[index]
        reference, *sources = (
            StereoImage.from_frame(frame, max_side) for frame in (keyframe.frame, *keyframe.source_frames)
        )
        sweeps = (
            make_refinement_sweeps(keyframe, previous_frames[index].read_depth(), reference)
            if pass_index
            else make_plane_sweeps(keyframe, down_direction, reference)
        )
        candidates = np.array([sweep_surfaces(reference, sources, *sweep) for sweep in sweeps])
        return candidates * ~detect_sky(reference.gray)

    def filter_keyframe(keyframe: StereoKeyframe) -> Frame:
        median_depth = float(np.median(keyframe.landmarks[:, 2]))
        reference, *sources = (
            DepthCandidates(frame, np.load(paths[frame.name])["arr_0"])
            for frame in (keyframe.frame, *select_source_frames(keyframe.frame, previous_frames, median_depth, 8))
        )
        tolerance = keyframe.compute_inverse_depth_step(min(max_side, 320))
        inverse_depth = filter_consistent_depth(reference, sources, tolerance, view_count_threshold)
        return depth_maps.store_depth(keyframe.frame, depth_maps.invert_depth(inverse_depth), cache)

    with TemporaryDirectory(dir=cache.directory) as directory:
        paths = {frame.name: Path(directory, f"{index}.npz") for index, frame in enumerate(previous_frames)}
        candidates = map_in_threads(sweep_keyframe, range(len(keyframes)))
        progress = track_progress(candidates, f"Stereo, round {pass_index + 1}", len(keyframes))
        for inverse_depths, path in zip(progress, paths.values()):
            np.savez(path, inverse_depths)  # np.save reports a full disk without its errno
        return list(map_in_threads(filter_keyframe, keyframes))


def select_stereo_keyframes(frames: list[Frame], cache: Cache) -> list[StereoKeyframe]:
    """Return the keyframes that have at least MIN_LANDMARK_COUNT triangulated points, each with its source frames."""
    keyframes = cache.load_or_compute(select_keyframes, frames)
    triangulated_frames = cache.load_or_compute(
        triangulate_frames, keyframes.frames, keyframes.frames, keyframes.median_depth, MAX_SOURCE_COUNT
    )
    return [
        StereoKeyframe(triangulated.frame, triangulated.source_frames[:4], triangulated.points)
        for triangulated in triangulated_frames
        if len(triangulated.points) >= MIN_LANDMARK_COUNT
    ]


def make_plane_sweeps(
    keyframe: StereoKeyframe, down_direction: Array, reference_image: StereoImage
) -> list[tuple[Array, Array, int]]:
    """Return two sweeps over the landmarks' depth range: fronto-parallel, and horizontal for the ground."""
    far_inverse_depth, near_inverse_depth = np.percentile(1 / keyframe.landmarks[:, 2], [1, 99]).tolist()
    horizontal_plane = reference_image.camera.unproject_pixels(reference_image.camera.make_pixel_grid()) @ (
        down_direction @ reference_image.map_from_camera[:3, :3]
    )
    horizontal_plane = np.maximum(horizontal_plane / max(horizontal_plane.max(), 0.1), 0).astype(np.float32)
    sweeps = []
    for plane, low, high in (
        (np.ones_like(horizontal_plane), 0.6 * far_inverse_depth, 1.8 * near_inverse_depth),
        (horizontal_plane, far_inverse_depth, 3 * near_inverse_depth),
    ):
        plane_count = int(
            np.clip(
                (high - low) / keyframe.compute_inverse_depth_step(max(horizontal_plane.shape)) / 0.8,
                32,
                MAX_PLANE_COUNT,
            )
        )
        sweeps.append((plane * low, plane * (high - low) / plane_count, plane_count))
    return sweeps


def make_refinement_sweeps(
    keyframe: StereoKeyframe, depth: Array, reference_image: StereoImage
) -> list[tuple[Array, Array, int]]:
    """Return two sweeps parallel to the surface in `depth`, so that each matching window has the correct slant.

    They differ in how holes are filled: by linear interpolation, or by extending the background.
    """
    camera, inverse_depth, valid_mask = (
        keyframe.frame.camera.resize_intrinsics(*depth.shape[::-1]),
        depth_maps.invert_depth(depth),
        depth > 0,
    )
    y, x = np.argwhere(valid_mask & (cv2.erode(valid_mask.astype(np.uint8), KERNEL_3X3, borderValue=(0,)) == 0))[::3].T
    pixels = np.concatenate([np.stack([x, y], axis=1), camera.project_points(keyframe.landmarks)])
    values = np.concatenate([inverse_depth[y, x], 1 / keyframe.landmarks[:, 2]])
    interpolated = inverse_depth.copy()
    interpolated[~valid_mask] = depth_maps.interpolate_linearly(pixels, values, camera.make_pixel_grid()[~valid_mask])
    unit_step, step = (
        keyframe.compute_inverse_depth_step(max(camera.size)),
        np.full_like(reference_image.gray, 0.6 * keyframe.compute_inverse_depth_step(max(reference_image.camera.size))),
    )
    sweeps = []
    for prior in interpolated, fill_with_background(inverse_depth):
        prior = prior[tuple(distance_transform_edt(prior <= 0, return_distances=False, return_indices=True))]
        prior = cv2.bilateralFilter(cv2.medianBlur(prior, 5) / unit_step, 9, 2, 3) * unit_step
        sweeps.append(
            (cv2.resize(prior, reference_image.camera.size) - BAND_RADIUS_STEPS * step, step, 2 * BAND_RADIUS_STEPS + 1)
        )
    return sweeps


def fill_with_background(inverse_depth: Array) -> Array:
    """Fill each hole with the farther of the surfaces above and below it."""

    def propagate_downward(image: Array) -> Array:
        rows = np.maximum.accumulate((image > 0) * np.arange(len(image))[:, None])
        return depth_maps.invert_depth(np.take_along_axis(image, rows, axis=0))

    return depth_maps.invert_depth(
        np.maximum(propagate_downward(inverse_depth), propagate_downward(inverse_depth[::-1])[::-1])
    )


def detect_sky(gray: Array) -> Array:
    """Mask bright, textureless regions at the top edge. Matching would assign them the nearest roof's depth."""
    textureless_mask = (cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, KERNEL_3X3) < 5) & (gray > np.median(gray))
    labels = cv2.connectedComponents(cv2.erode(textureless_mask.astype(np.uint8), KERNEL_3X3))[1]
    return cv2.dilate(np.isin(labels, labels[0][labels[0] > 0]).astype(np.uint8), KERNEL_3X3, iterations=3) > 0
