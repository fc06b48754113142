from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reloc_core import Camera
from reloc_terrain.rendering.horizon import convert_rays_to_angles, render_horizon
from reloc_terrain.rendering.surface import sample_heights
from reloc_terrain.rendering.view import PixelClass, make_camera_pose
from reloc_terrain.synthetic.landscape import generate_terrain
from reloc_terrain.synthetic.photos import CLEAR_WEATHER, render_photo

CAMERA = Camera(160, 120, 150, 150, 79.5, 59.5, distortion=(-0.1, 0.02))
get_terrain = cache(lambda: generate_terrain(3, 200))


def make_grid_pose(x=0, y=0, heading=0, pitch=5, roll=0):
    return make_camera_pose(np.array([x, y, sample_heights(get_terrain(), x, y) + 2]), heading, pitch, roll)


def render(weather, seed=0, **pose):
    return render_photo(get_terrain(), CAMERA, make_grid_pose(**pose), np.random.default_rng(seed), weather)


@settings(max_examples=15)
@given(st.floats(-2000, 2000), st.floats(-2000, 2000), st.floats(0, 360), st.floats(-10, 10))
def test_skyline_rows_lie_on_the_horizon(x, y, heading, roll):
    pose = {"x": x, "y": y, "heading": heading, "roll": roll}
    photo, grid_pose = render(CLEAR_WEATHER, **pose), make_grid_pose(**pose)
    pixels = np.c_[np.arange(CAMERA.width), photo.skyline_rows][photo.skyline_visibility]
    azimuths, elevations = convert_rays_to_angles(CAMERA.unproject_pixels(pixels) @ grid_pose[:3, :3].T)
    errors = (render_horizon(get_terrain(), grid_pose[:3, 3], azimuths).elevations - elevations) * CAMERA.focal_length
    assert np.abs(errors).max() < 0.3
    assert np.abs((photo.classes == PixelClass.SKY).sum(axis=0) - 0.5 - photo.skyline_rows).max() < 1


def test_a_seed_determines_the_photo():
    first, repeated, other = (render(None, seed).image for seed in (1, 1, 2))
    assert first.shape == (120, 160, 3) and first.dtype == np.uint8
    assert (first == repeated).all() and (first != other).any()


def test_fog_clouds_and_objects_hide_the_skyline():
    assert render(CLEAR_WEATHER).skyline_visibility.all()
    assert not render(replace(CLEAR_WEATHER, haze_distance=20)).skyline_visibility.any()
    for weather in (replace(CLEAR_WEATHER, low_cloud_cover=1), replace(CLEAR_WEATHER, foreground_object_count=8)):
        assert np.mean([render(weather, seed).skyline_visibility for seed in range(4)]) < 0.9


@pytest.mark.parametrize(("pitch", "expected_sky_ratio"), [(-60, 0), (60, 1)])
def test_a_skyline_outside_the_image_is_not_visible(pitch, expected_sky_ratio):
    photo = render(CLEAR_WEATHER, pitch=pitch)
    assert not photo.skyline_visibility.any()
    assert (photo.classes == PixelClass.SKY).mean() == expected_sky_ratio


@pytest.mark.filterwarnings("error")
def test_terrain_with_voids_renders_in_any_weather():
    heights = get_terrain().heights.copy()
    heights[110:130, 95:105] = heights[150:] = np.nan
    terrain = replace(get_terrain(), heights=heights)
    for seed in range(12):
        photo = render_photo(terrain, CAMERA, make_grid_pose(pitch=0), np.random.default_rng(seed))
        assert np.isfinite(photo.skyline_rows).all() and photo.image.std() > 1
