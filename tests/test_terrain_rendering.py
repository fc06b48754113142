"""A terrain's frames, horizons and views."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reloc_core import Camera, Map, RelocError
from reloc_core.geometry.geodesy import describe_geodetic_pose
from reloc_core.map.terrain_layers import HorizonGrid, Terrain
from reloc_core.poses import Similarity
from reloc_terrain.frames import GridFrame
from reloc_terrain.rendering.horizon import convert_angles_to_rays, render_horizon, render_silhouettes
from reloc_terrain.rendering.surface import sample_heights
from reloc_terrain.rendering.view import PixelClass, classify_points, make_camera_pose, render_view
from reloc_terrain.synthetic.landscape import generate_terrain
from reloc_terrain.terrain_map import make_terrain_map

CAMERA = Camera(80, 60, 70, 70, 39.5, 29.5)
REFRACTED_RADIUS_METERS = 6_371_000 / (1 - 0.13)


def make_plain(side_cells=201, cell_size=100.0, walls=()):
    """Each wall runs from west to east, and is a distance north with a height."""
    heights = np.zeros((side_cells, side_cells), np.float32)
    for distance, height in walls:
        heights[side_cells // 2 + round(distance / cell_size)] = height
    return Terrain(heights, cell_size, heights == 0)


def make_small_map(terrain=None):
    horizons = HorizonGrid(np.zeros((1, 2)), 100.0, np.zeros((1, 720), np.int16))
    return make_terrain_map(terrain or generate_terrain(0, 40), horizons, (46.5, 9.8, 0.0), "ellipsoid", {})


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.tuples(st.floats(-89, 89), st.floats(-180, 180)),
    st.tuples(st.floats(-5e4, 5e4), st.floats(-5e4, 5e4), st.floats(-400, 8000)),
    st.tuples(st.floats(0, 360), st.floats(-60, 60), st.floats(-60, 60)),
)
def test_grid_pose_round_trips_and_keeps_height_pitch_and_roll(center, position, angles):
    frame, grid_pose = GridFrame(datum := (*center, 0.0)), make_camera_pose(np.array(position), *angles)
    map_pose = frame.convert_pose_to_map(grid_pose)
    assert frame.convert_pose_to_grid(map_pose) == pytest.approx(grid_pose, abs=1e-3)
    geodetic = describe_geodetic_pose(map_pose, datum)
    assert [geodetic[key] for key in ("altitude", "pitch", "roll")] == pytest.approx(
        [position[2], *angles[1:]], abs=1e-3
    )


def test_heading_includes_meridian_convergence():
    datum = (61.0, -147.0, 0.0)
    pose = GridFrame(datum).convert_pose_to_map(make_camera_pose(np.array([30_000, 0, 0]), 0))
    geodetic = describe_geodetic_pose(pose, datum)
    assert geodetic["heading"] == pytest.approx((geodetic["longitude"] + 147) * math.sin(math.radians(61)), abs=0.002)


def test_horizon_of_plain_dips_by_curvature_and_refraction():
    horizon = render_horizon(make_plain(cell_size=500.0), np.array([0, 0, 50.0]), np.radians([0.0, 100, 225]))
    assert horizon.elevations == pytest.approx(-math.sqrt(2 * 50 / REFRACTED_RADIUS_METERS), rel=0.001)
    assert horizon.distances == pytest.approx(math.sqrt(2 * 50 * REFRACTED_RADIUS_METERS), rel=0.02)


def test_horizon_omits_foreground_and_unknown_ground():
    terrain = make_plain(walls=[(200, 500), (2000, np.nan), (5000, 400)])
    horizon = render_horizon(terrain, np.array([0, 0, 2.0]), np.zeros(1))
    assert horizon.distances == pytest.approx(5000, abs=10)
    assert horizon.elevations == pytest.approx(math.atan(398 / 5000), rel=0.05)


def test_silhouettes_are_visible_ridges_with_their_backgrounds():
    terrain = make_plain(walls=[(1000, 100), (3000, 100), (8000, 1500)])
    silhouettes = render_silhouettes(terrain, np.array([0, 0, 2.0]), np.zeros(1))
    assert silhouettes.distances == pytest.approx([1000, 8000], rel=0.02)
    assert silhouettes.background_distances == pytest.approx([8000, np.inf], rel=0.02)


@pytest.mark.parametrize(("heading", "pitch", "roll"), [(0, -40, 0), (181, -50, 20), (90, -90, 0)])
def test_depth_of_plain_is_that_of_plane(heading, pitch, roll):
    pose = make_camera_pose(np.array([0, 0, 100.0]), heading, pitch, roll)
    rays = CAMERA.unproject_pixels(CAMERA.make_pixel_grid()) @ pose[:3, :3].T
    assert render_view(make_plain(), CAMERA, pose, 0.1).depth == pytest.approx(-100 / rays[..., 2], rel=0.002)


def test_sky_of_view_ends_at_horizon_and_classes_follow_snow_line():
    terrain = generate_terrain(0, 200)
    pose = make_camera_pose(np.array([0, 0, sample_heights(terrain, 0, 0) + 200]), 200, 0, 5)
    view = render_view(terrain, CAMERA, pose, 400)
    horizon = render_horizon(terrain, pose[:3, 3], np.radians(np.arange(165, 235, 0.25)))
    x, y = CAMERA.project_points(convert_angles_to_rays(horizon.azimuths, horizon.elevations) @ pose[:3, :3]).T
    assert np.isinf(view.depth).sum(axis=0) == pytest.approx(np.interp(np.arange(80), x, y) + 0.5, abs=1)
    classes = classify_points(terrain, view.points, snow_line := np.nanmedian(view.points[..., 2]))
    assert np.array_equal(classes == PixelClass.SKY, np.isinf(view.depth))
    assert view.points[classes == PixelClass.SNOW][:, 2].min() > snow_line


def test_sample_heights_accepts_more_points_than_one_remap_and_is_nan_outside():
    x = np.linspace(-2e4, 2e4, 70_001)
    heights = sample_heights(make_plain(), x, 0 * x)
    assert not heights[np.abs(x) < 9_900].any() and np.isnan(heights[np.abs(x) > 10_100]).all()


def test_terrain_map_round_trips_with_voids(tmp_path):
    make_small_map(terrain := make_plain(21, walls=[(300, np.nan)])).save(tmp_path / "terrain.reloc")
    loaded_map = Map.load(tmp_path / "terrain.reloc")
    assert loaded_map.is_terrain and np.array_equal(loaded_map.terrain.heights, terrain.heights, equal_nan=True)


@pytest.mark.parametrize("changes", [{"cell_size": 0.0}, {"heights": np.full((40, 40), np.nan, np.float32)}])
def test_invalid_terrain_layer_is_rejected(tmp_path, changes):
    make_small_map(replace(generate_terrain(0, 40), **changes)).save(tmp_path / "terrain.reloc")
    with pytest.raises(RelocError, match="malformed"):
        _ = Map.load(tmp_path / "terrain.reloc").terrain


def test_terrain_map_has_no_landmarks_and_fixed_frame():
    with pytest.raises(RelocError, match="a terrain map has no landmarks"):
        _ = make_small_map().points
    with pytest.raises(RelocError, match="fixed to the Earth"):
        make_small_map().transform_frame(Similarity(2.0), True)
