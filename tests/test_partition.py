"""Dividing a capture into the regions of its submaps."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from reloc_core import Camera
from reloc_mapping.capture.frame import Frame
from reloc_mapping.submaps.partition import MIN_VIEW_COUNT, partition_frames
from reloc_sim.sampling.samplers import make_upright_pose
from site_scene import move_to_other_hall

CAMERA, UP = Camera(16, 12, 12, 12, 7.5, 5.5), np.array([0.0, 0.0, 1.0])


def make_box_frames(directory, size, frame_count, x_offset=0.0):
    """Random views with exact depth, inside a box of `size` whose corner is at (`x_offset`, 0, 0)."""
    rng, frames = np.random.default_rng(0), []
    for x in np.linspace(0.5, size[0] - 0.5, frame_count):
        position = np.array([x, rng.uniform(0.5, size[1] - 0.5), 1.5])
        pose = make_upright_pose(position + np.array([x_offset, 0, 0]), UP, rng.uniform(0, 360), rng.normal(0, 10), 0)
        rays = CAMERA.unproject_pixels(CAMERA.make_pixel_grid()) @ pose[:3, :3].T
        depth = ((np.where(rays > 0, size, 0) - position) / rays).min(axis=-1)
        cv2.imwrite(path := directory / f"{x + x_offset}.tiff", depth.astype(np.float32))
        frames.append(Frame(path.name, CAMERA, pose, path, path, depth_unit=1.0))
    return frames


def test_partition_keeps_one_hall_whole_however_dense_its_capture(tmp_path):
    frames = make_box_frames(tmp_path, (12, 10, 4), 300)
    assert partition_frames(frames) == []
    assert partition_frames(frames * 10) == []


def test_partition_separates_rooms_that_share_a_wall(tmp_path):
    frames = [frame for index in range(3) for frame in make_box_frames(tmp_path, (8, 7, 3), 100, 8.3 * index)]
    cores = [region.core_indices.tolist() for region in partition_frames(frames)]
    assert cores == np.arange(300).reshape(3, -1).tolist()


@pytest.mark.parametrize("has_depth", [True, False])
def test_partition_separates_atria(capture, has_depth):
    frames = [frame if has_depth else replace(frame, depth_path=None) for frame in capture.frames]
    regions = partition_frames(frames + move_to_other_hall(frames))
    assert [region.frame_indices.tolist() for region in regions] == np.arange(120).reshape(2, -1).tolist()


def test_partition_divides_corridor_into_short_overlapping_sections(tmp_path):
    frames = make_box_frames(tmp_path, (200, 3, 3), 800)
    regions, positions = partition_frames(frames), np.array([frame.map_from_camera[0, 3] for frame in frames])
    assert sorted(np.concatenate([region.core_indices for region in regions])) == list(range(800))
    for region in regions:
        assert np.ptp(positions[region.frame_indices]) < 50
        assert MIN_VIEW_COUNT <= len(region.core_indices) < len(region.frame_indices) < 1.5 * len(region.core_indices)
        assert set(region.core_indices) < set(region.frame_indices)
