"""`reloc export --to grid`: on the small atrium, and on synthetic points."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import trimesh
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from command_runner import run_cli
from reloc_core import Map, RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.map.alignment_uncertainty import AlignmentUncertainty
from reloc_core.map.layers import Observations
from reloc_core.poses import Similarity, invert_pose, make_look_at_pose, transform_points
from reloc_mapping.export.floor import Z_AXIS, Floor, check_map_frame, find_floor
from reloc_mapping.export.free_space import count_free_views, find_path_segments
from reloc_mapping.export.obstacles import collect_feature_points, find_obstacles
from reloc_mapping.export.occupancy import GridSettings, build_occupancy_grid
from reloc_mapping.export.raster import Raster
from reloc_mapping.export.sparse_model import SparseModel
from reloc_sim.atrium import MIN_SIZE_METERS, atrium_mesh

OLD_MAP_PATH = Path(__file__).with_name("format-2.reloc")
OFFSET = np.array([5e5, 5.4e6, 300])
CAMERA = Camera(640, 480, 300, 300, 319.5, 239.5)
FLOOR = Floor(np.zeros(3), Z_AXIS)


def make_model(*views):
    """Each view is a position, a target, and the points that it alone observes."""
    poses = np.array([make_look_at_pose(position, target, Z_AXIS) for position, target, _ in views])
    points = np.concatenate([view[2] for view in views])
    pixels = [CAMERA.project_points(transform_points(invert_pose(pose), view[2])) for pose, view in zip(poses, views)]
    host_indices, count = np.repeat(range(len(views)), [len(view[2]) for view in views]), len(points)
    cameras = np.tile([*CAMERA.size, CAMERA.fx, CAMERA.fy, CAMERA.cx, CAMERA.cy], (len(views), 1))
    observations = Observations(np.arange(count), host_indices, np.concatenate(pixels))
    columns = np.tile(Z_AXIS, (count, 1)), np.full(count, 0.01), np.zeros(count), host_indices
    return SparseModel(np.arange(len(views)), poses, cameras, points, *columns, observations)


def sample_box(low, high, count, seed=0):
    return np.random.default_rng(seed).uniform(low, high, (count, 3))


def test_grid_matches_the_true_mesh_in_the_current_frame(small_map, tmp_path, capsys):
    map = Map.load(small_map).replace_layers(regressor=None, gallery=None)
    map.transform_frame(Similarity(translation=OFFSET), metric=True).save(tmp_path / "a.reloc")
    status, output, _ = run_cli(capsys, "export", tmp_path / "a.reloc", "--to", "grid", "--out", tmp_path / "a: #1")
    assert status == 0 and "z = 300.00 m, 1.5" in output
    fields = yaml.safe_load((tmp_path / "a: #1.yaml").read_text())
    # As map_server loads it.
    occupancy = 1 - cv2.imread(tmp_path / fields["image"], cv2.IMREAD_GRAYSCALE)[::-1] / 255
    free_mask, occupied_mask = occupancy < fields["free_thresh"], occupancy > fields["occupied_thresh"]
    origin, resolution = fields["origin"][:2] - OFFSET[:2], fields["resolution"]
    free_centers, occupied_centers = (
        origin + (np.argwhere(mask)[:, ::-1] + 0.5) * resolution for mask in (free_mask, occupied_mask)
    )
    mesh = atrium_mesh(0, MIN_SIZE_METERS)
    points = trimesh.sample.sample_surface(trimesh.Trimesh(mesh.vertices, mesh.faces), 100_000, seed=0)[0]
    obstacle_tree = KDTree(points[(points[:, 2] > 0.1) & (points[:, 2] < 1.5), :2])
    assert np.mean(obstacle_tree.query(occupied_centers)[0] < 0.1) > 0.95
    assert np.mean(obstacle_tree.query(free_centers)[0] < resolution) < 0.005
    assert (np.abs(free_centers) < np.divide(MIN_SIZE_METERS[:2], 2) - resolution).all()
    assert len(free_centers) * resolution**2 > 25
    positions = map.frame_poses[:, :2, 3]
    columns, rows = ((np.linspace(positions[:-1], positions[1:], 10) - origin) / resolution).astype(int).T
    assert free_mask[rows, columns].all()


def test_grid_of_an_old_map_follows_the_resolution_and_the_height_band():
    map = Map.load(OLD_MAP_PATH)
    low_grid, high_grid = (build_occupancy_grid(map, GridSettings(0.1, 0.1, height, 0.0)) for height in (1.5, 3))
    assert low_grid.raster.resolution == 0.1 and low_grid.free_mask.any()
    assert 0 < low_grid.occupied_mask.sum() < high_grid.occupied_mask.sum()


@pytest.mark.parametrize(
    ("degrees", "is_metric", "options", "expected_text"),
    [
        (0, False, [], "scale is unknown; run `reloc align MAP --out MAP --trajectory"),
        (90, True, [], "from the cameras' up; run `reloc align MAP --out MAP --level"),
        (180, True, ["--floor-z", 0], "from the cameras' up; run `reloc align MAP --out MAP --level"),
        (0, True, [], "no floor was found"),
        (0, True, ["--floor-z", 9], "give another --floor-z"),
    ],
)
def test_grid_needs_meters_z_up_and_a_floor(degrees, is_metric, options, expected_text, tmp_path, capsys):
    transform = Similarity(rotation=Rotation.from_euler("x", degrees, degrees=True).as_matrix())
    Map.load(OLD_MAP_PATH).transform_frame(transform, is_metric).save(path := tmp_path / "a.reloc")
    status, _, errors = run_cli(capsys, "export", path, "--to", "grid", "--out", tmp_path / "a.yaml", *options)
    assert status == 1 and errors.startswith(f"reloc: {path}: ") and expected_text in errors
    assert list(tmp_path.iterdir()) == [path]


def test_upside_down_camera_is_accepted_only_in_an_aligned_map():
    poses = [make_look_at_pose((x, 0, 0.3), (9, x, 0.3), -Z_AXIS) for x in range(5)]
    map = replace(Map.load(OLD_MAP_PATH), local_poses=np.array(poses), map_from_local=Similarity())
    check_map_frame(replace(map, alignment=AlignmentUncertainty(np.zeros(3), np.zeros((7, 7)), "a trajectory")))
    with pytest.raises(RelocError, match="180°"):
        check_map_frame(map)


def test_grid_with_too_many_cells_is_refused():
    with pytest.raises(RelocError, match="give a --resolution larger than"):
        Raster.from_points(np.array([[0, 0, 0], [400, 400, 0]]), 0.05)


@settings(max_examples=8)
@given(st.floats(-3, 3), st.floats(0.5, 1), st.integers(0, 99))
def test_floor_is_found_under_a_table_with_more_points(degrees, table_height, seed):
    floor_points = sample_box((1, -2, -0.01), (5, 2, 0.01), 100, seed)
    table_points = sample_box((1, -1, table_height), (2, 1, table_height + 0.02), 800, seed)
    points = np.r_[floor_points, table_points, sample_box((5, -2, 0), (5.02, 2, 2), 300, seed)]
    rotation = Rotation.from_euler("x", degrees, degrees=True)
    floor = find_floor(make_model(((0, 0, 1.5), (3, 0, 0), rotation.apply(points))), None)
    assert np.abs(floor.compute_heights(rotation.apply(floor_points))).max() < 0.05


def test_tilted_floor_is_refused_also_with_floor_z():
    points = Rotation.from_euler("x", 12, degrees=True).apply(sample_box((1, -2, 0), (5, 2, 0), 100))
    with pytest.raises(RelocError, match="tilted by 12°; run `reloc align MAP --out MAP --level"):
        find_floor(make_model(((0, 0, 1.5), (3, 0, 0), points)), 0.0)


def test_table_or_wall_without_a_floor_is_not_taken_for_one():
    table_points, wall_points = sample_box((1, -1, 0.8), (2, 1, 0.8), 800), sample_box((3, -2, 0), (3, 2, 1), 60)
    with pytest.raises(RelocError, match="may be a table"):
        find_floor(make_model(((0, 0, 1.5), (3, 0, 0), np.r_[table_points, wall_points])), None)
    with pytest.raises(RelocError, match="no floor was found"):
        find_floor(make_model(((0, 0, 1.5), (3, 0, 0), sample_box((3, -2, 0), (3.02, 2, 1), 900))), None)


def test_free_space_crosses_neither_a_thin_blank_wall_nor_a_blank_box():
    floor_points = sample_box((-2.5, -1, 0), (-0.05, 1, 0), 1500)
    wall_points = sample_box((9, -1, 0.5), (9, 1, 1), 1500)  # seen over a box
    model = make_model(
        ((-3, 0, 1.5), (0, 0, 0), floor_points),
        ((3, 0, 1.5), (0, 0, 0), -floor_points),
        ((4, 0, 1.5), (9, 0, 1), wall_points),
    )
    raster = Raster.from_points(np.r_[model.points, model.poses[:, :3, 3]], 0.05)
    counts = count_free_views(model, np.ones(len(model.points), bool), FLOOR, 0.25, raster)
    assert counts[raster.draw_segments(np.array([[[-2, 0], [-0.3, 0]], [[2, 0], [0.3, 0]]]))].all()
    assert not counts[raster.draw_segments(np.array([[[0, -1], [0, 1]], [[4, 0], [9, 0]]]))].any()


@pytest.mark.parametrize(
    ("positions", "expected_step_count"),
    [
        ([(0, 0), (0.2, 0), (0.2, 0.2), (0, 0.2)], 3),
        ([(0, 0), (1, 0), (2, 0.1), (3, 0)], 1),
        ([(0, 0), (1, 0), (1, 1), (0, 1)], 0),
    ],
)
def test_path_joins_distant_frames_only_if_they_are_in_line(positions, expected_step_count):
    model = make_model(*(((x, y, 1.5), (9, 0, 0), sample_box((8, 0, 0), (9, 1, 0), 20)) for x, y in positions))
    map = replace(
        Map.load(OLD_MAP_PATH),
        map_from_local=Similarity(),
        local_poses=model.poses,
        frame_ids=model.frame_ids,
        frame_capture_indices=np.zeros(4, int),
    )
    segments = find_path_segments(map, model, FLOOR)
    assert len(segments) == 4 and np.diff(segments, axis=1).any(axis=(1, 2)).sum() == expected_step_count


def test_obstacle_is_confirmed_by_two_keyframes_and_a_drop_is_a_possible_one():
    box, single_view_box, stairs, outlier = (
        sample_box((x, 0, z), (x + 0.1, 0.1, z + 0.1), count)
        for x, z, count in ((102, 0.5, 10), (103, 0.5, 10), (104, -0.5, 10), (105, 0.5, 1))
    )
    model = make_model(
        ((100, 0, 1), (103, 0, 0), np.r_[box, single_view_box, stairs, outlier]),
        *[((100, 1, 1), (103, 0, 0), np.r_[box, stairs])] * 3,
    )
    map = Map.load(OLD_MAP_PATH)  # Its feature points are far from these, and so too imprecise to count.
    obstacles = find_obstacles(map, replace(model, frame_ids=map.keyframes.ids), FLOOR, 0.1, 1.5)
    assert set(obstacles.confirmed_points[:, 0].astype(int)) == {102}
    assert set(obstacles.possible_points[:, 0].astype(int)) == {102, 103, 104}


def test_feature_points_are_left_out_if_their_depth_disagrees_with_the_landmarks():
    map = Map.load(OLD_MAP_PATH)
    model, features = SparseModel.from_map(map), map.features
    positions = np.repeat(map.keyframes.poses[:, :3, 3], np.diff(features.offsets), axis=0)
    factors = np.random.default_rng(0).choice([1, 1, 1, 1.5], (len(positions), 1))
    noisy_features = replace(features, points=positions + factors * (features.points - positions))
    assert len(collect_feature_points(map, model)[0]) == len(features.points)
    assert len(collect_feature_points(map.replace_layers(features=noisy_features), model)[0]) == 0
