"""`reloc align --terrain` and `reloc export --to kml`, on simulated surveys of small procedural terrains."""

import struct
from dataclasses import replace
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from command_runner import run_cli
from reloc_core import Map, RelocError
from reloc_core.geometry.geodesy import enu_to_geodetic
from reloc_core.map.alignment_uncertainty import SCALE
from reloc_core.map.terrain_layers import HorizonGrid, Terrain
from reloc_core.poses import Similarity
from reloc_mapping.alignment.result import apply_alignment
from reloc_mapping.alignment.terrain import align_to_terrain
from reloc_mapping.alignment.terrain.measurements import MAX_BIN_COUNT, assign_bins
from reloc_mapping.alignment.terrain.residuals import PARAMETER_COUNT, SurfaceResiduals
from reloc_mapping.evaluation.metrics import compute_ellipsoid_ratios
from reloc_mapping.export.kml import export_kml
from reloc_terrain import geoid_grid
from reloc_terrain.rendering.view import make_camera_pose
from reloc_terrain.synthetic.landscape import generate_noise
from reloc_terrain.terrain_map import make_terrain_map

clouds = SimpleNamespace(**run_path(str(Path(__file__).parents[1] / "benchmarks" / "terrain_clouds.py")))
DATUM, CELL_METERS, GEOID_METERS = (46.5, 9.8, 0.0), 30.0, 48.0
X, Y = np.meshgrid(*[(np.arange(101) - 50) * CELL_METERS] * 2)
HILLS = 900 + 40 * generate_noise(np.random.default_rng(0), X.shape, 5)
MODEL_NOISE = 1.5 * generate_noise(np.random.default_rng(1), X.shape, 1.5)
NAMESPACES = {"": "http://www.opengis.net/kml/2.2"}


def make_terrain(heights):
    return Terrain(heights.astype(np.float32), CELL_METERS, np.zeros(heights.shape, bool))


def make_model(heights=HILLS + MODEL_NOISE, datum=DATUM):
    horizons = HorizonGrid(np.zeros((1, 2)), 100.0, np.zeros((1, 360), np.int16))
    return make_terrain_map(make_terrain(heights), horizons, datum, "ellipsoid", {"terrain_files": []})


def simulate_survey(heights=HILLS, side=400, seed=0, **options):
    survey = clouds.Survey((200, -100), side, **options)
    return clouds.simulate_map(make_terrain(heights), DATUM, survey, np.random.default_rng(seed))


def align_map(source_map, model=None, gps_sigma=None):
    return apply_alignment(source_map, align_to_terrain(source_map, model or make_model(), gps_sigma))


def compute_covered_error(aligned_map, true_poses):
    """The cameras' mean position error, which must be inside the covariance."""
    errors, covariances = clouds.compute_camera_errors(aligned_map, true_poses, DATUM)
    assert compute_ellipsoid_ratios(errors, covariances)[0].mean() < 1
    return np.linalg.norm(errors[:, :3], axis=1).mean()


def get_sigmas(aligned_map):
    return np.sqrt(np.diag(aligned_map.alignment.covariance))


def set_altitude(source_map, altitude, vertical_datum):
    return replace(source_map, datum=(*source_map.datum[:2], altitude), vertical_datum=vertical_datum)


@pytest.fixture
def geoid_path(tmp_path, monkeypatch):
    """The only geoid grid that is found. It is GEOID_METERS above the ellipsoid."""
    path = tmp_path / "constant.gtx"
    path.write_bytes(struct.pack(">4d2i9f", 45, 8, 2, 2, 3, 3, *[GEOID_METERS] * 9))
    monkeypatch.setattr(geoid_grid, "GEOID_FILE_NAMES", (path.name,))
    monkeypatch.setattr(geoid_grid, "SYSTEM_PROJ_DIRECTORIES", (tmp_path,))
    return path


def test_align_command_reduces_gps_error_to_a_third(tmp_path, capsys):
    gps_map, true_poses = simulate_survey()
    gps_map.save(path := tmp_path / "a.reloc")
    make_model().save(tmp_path / "terrain.reloc")
    status, output, _ = run_cli(capsys, "align", path, "--out", path, "--terrain", tmp_path / "terrain.reloc")
    assert status == 0 and "by 20 GPS tags, terrain" in output
    aligned_map = Map.load(path)
    assert compute_covered_error(aligned_map, true_poses) < 10
    assert aligned_map.alignment.is_georeference and get_sigmas(aligned_map)[:2].max() < 7


@pytest.mark.parametrize(
    ("heights", "side"),
    [(900 + 0 * X, 400), (900 + 0.4 * X, 400), (HILLS, 15)],
    ids=["flat", "uniform slope", "within one cell"],
)
def test_unconstrained_direction_keeps_gps_uncertainty(heights, side):
    gps_map, true_poses = simulate_survey(heights, side, forest_ratio=0)
    aligned_map = align_map(gps_map, make_model(heights + MODEL_NOISE))
    assert compute_covered_error(aligned_map, true_poses) > 10
    assert np.linalg.eigvalsh(aligned_map.alignment.covariance[:2, :2]).max() > 18**2


def test_more_landmarks_on_the_same_cells_add_no_information():
    gps_map, _ = simulate_survey(side=200)
    dense_map = gps_map.replace_layers(landmarks=gps_map.landmarks[np.arange(gps_map.landmark_count).repeat(3)])
    np.testing.assert_allclose(get_sigmas(align_map(dense_map)), get_sigmas(align_map(gps_map)), rtol=0.2)


def test_scatter_of_landmarks_does_not_shrink_the_map():
    gps_map, _ = simulate_survey(900 + 0 * X, 600, forest_ratio=0.5)
    gps_map = replace(gps_map, alignment=gps_map.alignment.replace_block(SCALE, 0.02**2))
    assert align_to_terrain(gps_map, make_model(900 + 0 * X)).new_from_map.scale == pytest.approx(1, abs=0.005)


def test_submaps_give_the_same_fit():
    gps_map, _ = simulate_survey(side=300)
    part = replace(gps_map, map_from_local=Similarity())
    submaps = [part.replace_layers(landmarks=part.landmarks[start::2]) for start in range(2)]
    site = replace(gps_map, layers={}, submaps=submaps)
    np.testing.assert_allclose(align_map(site).frame_poses, align_map(gps_map).frame_poses, atol=0.01)


@pytest.mark.parametrize(
    ("vertical_datum", "has_geoid"), [("sea_level", True), ("sea_level", False), ("unknown", False)]
)
def test_map_takes_vertical_datum_of_terrain(geoid_path, vertical_datum, has_geoid):
    if not has_geoid:
        geoid_path.unlink()
    gps_map, true_poses = simulate_survey(bias_meters=0)
    altitude_error = clouds.compute_camera_errors(gps_map, true_poses, DATUM)[0][:, 2].mean()
    altitude = np.nan if vertical_datum == "unknown" else gps_map.datum[2] - altitude_error - GEOID_METERS
    aligned_map = align_map(set_altitude(gps_map, altitude, vertical_datum), gps_sigma=1)
    assert aligned_map.vertical_datum == "ellipsoid"
    assert compute_covered_error(aligned_map, true_poses) < (3 if has_geoid else 10)


def test_periodic_terrain_is_ambiguous():
    heights = 900 + 20 * np.sin(X * np.pi / 60) + 20 * np.sin(Y * np.pi / 60)
    with pytest.raises(RelocError, match=r"ambiguous fit: .* 1\d\d m apart"):
        align_map(simulate_survey(heights, 250)[0], make_model(heights), gps_sigma=60)


@pytest.mark.parametrize(
    ("change_map", "model", "options", "message"),
    [
        (lambda gps_map: replace(gps_map, datum=None, vertical_datum=None), make_model(), [], "has no datum"),
        (None, make_model(datum=(-46.5, -170.2, 0.0)), [], "covers 0% of its landmarks"),
        (None, make_model(np.where(X > 100, np.nan, HILLS)), [], "of its landmarks, and the minimum is 50%"),
        (None, make_model(HILLS.T), [], "raise --gps-sigma"),
        (None, make_model(HILLS + 300), [], "contradicts the GPS fit"),
        (None, make_model(), ["--gps-sigma", 2], "raise --gps-sigma"),
        (None, make_model(), ["--gps-sigma", "nan"], "--gps-sigma"),
        (None, make_model(), ["--metric"], "exclude each other"),
        (None, None, [], "is not a terrain map"),
        (align_map, make_model(), [], "already aligned to a terrain"),
        (
            lambda gps_map: replace(gps_map, alignment=gps_map.alignment.add_source("5 control points")),
            make_model(),
            [],
            "is aligned to control points",
        ),
    ],
)
def test_align_command_refuses_and_changes_nothing(tmp_path, capsys, change_map, model, options, message):
    gps_map, path, terrain_path = simulate_survey(side=300)[0], tmp_path / "a.reloc", tmp_path / "terrain.reloc"
    (change_map or replace)(gps_map).save(path)
    (model or gps_map).save(terrain_path)
    content = path.read_bytes()
    status, _, error = run_cli(capsys, "align", path, "--out", path, "--terrain", terrain_path, *options)
    assert (status, error.count("\n")) == (1, 1) and message in error
    assert path.read_bytes() == content and {*tmp_path.iterdir()} == {path, terrain_path}


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(0, 2**32), st.floats(-1, 1), st.floats(-1, 1))
def test_jacobian_matches_finite_differences_on_a_plane(seed, x_slope, y_slope):
    random, plane = np.random.default_rng(seed), np.array([x_slope, y_slope, 0])
    positions, grid_from_map = random.uniform(-300, 300, (9, 2)), Rotation.from_rotvec([0.01, 0, 0.03]).as_matrix()
    grid_points, depth_vectors = np.c_[positions, positions @ plane[:2]], random.normal(0, 100, (9, 3))
    terrain, points = make_terrain(x_slope * X + y_slope * Y), grid_points @ grid_from_map
    model = SurfaceResiduals(
        terrain, np.array([5, 9, 99]), points, depth_vectors, grid_points, grid_from_map, plane / 2
    )
    sizes = np.array([5, 5, 5, 0.01, 0.01, 0.01, 0.01, 5, 5, 5, 0.05, 0.1])
    differences = [(model.compute_residuals(step) - model.compute_residuals(-step)) / 2 for step in np.diag(sizes)]
    np.testing.assert_allclose(
        model.compute_jacobian(np.zeros(PARAMETER_COUNT)) * sizes, np.transpose(differences), atol=0.05
    )


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(1, 3000), st.floats(0, 1e5))
def test_bins_are_bounded_and_hold_most_points(point_count, side):
    indices = assign_bins(np.random.default_rng(0).uniform(-side, side, (point_count, 2)), 30)
    counts = np.bincount(indices[indices >= 0])
    assert len(counts) <= MAX_BIN_COUNT and counts.all() and counts.sum() > point_count / 2


@pytest.mark.parametrize(
    ("vertical_datum", "has_geoid", "expected_offset"),
    [("sea_level", False, 0), ("ellipsoid", True, -GEOID_METERS), ("ellipsoid", False, None), ("unknown", True, None)],
)
def test_kml_altitudes_are_above_sea_level_or_clamped(tmp_path, geoid_path, vertical_datum, has_geoid, expected_offset):
    if not has_geoid:
        geoid_path.unlink()
    gps_map = set_altitude(simulate_survey()[0], np.nan if vertical_datum == "unknown" else 1200.0, vertical_datum)
    export_kml(gps_map, tmp_path / "a.kml")
    root = ElementTree.parse(tmp_path / "a.kml")
    text = root.findtext(".//LineString/coordinates", namespaces=NAMESPACES)
    coordinates = np.array([row.split(",") for row in text.split()], float)
    geodetic = enu_to_geodetic(gps_map.frame_poses[:, :3, 3], gps_map.datum)
    np.testing.assert_allclose(coordinates[:, :2], geodetic[:, [1, 0]], rtol=0, atol=1e-8)
    is_clamped = expected_offset is None
    np.testing.assert_allclose(coordinates[:, 2], 0 if is_clamped else geodetic[:, 2] + expected_offset, atol=1e-3)
    modes = {element.text for element in root.iterfind(".//altitudeMode", NAMESPACES)}
    assert modes == {"clampToGround" if is_clamped else "absolute"}
    assert len(root.findall(".//Camera", NAMESPACES)) == (0 if is_clamped else 20)


def test_kml_command_writes_names_attitudes_and_captures(tmp_path, capsys):
    gps_map, path, kml_path = simulate_survey()[0], tmp_path / "a.reloc", tmp_path / "a.kml"
    names = ["]]></name>&amp;<b>é.jpg", "a\x01\udcff\uffff.jpg", *gps_map.frame_names[2:]]
    poses = np.array([make_camera_pose([index, 0, 0], 70, -20, 5) for index in range(20)])
    gps_map = replace(gps_map, map_from_local=Similarity(), local_poses=poses, vertical_datum="sea_level")
    replace(gps_map, frame_names=names, frame_capture_indices=np.arange(20) // 19).save(path)
    for _ in range(2):
        assert run_cli(capsys, "export", path, "--to", "kml", "--out", kml_path)[0] == 0
    first_folder, second_folder = ElementTree.parse(kml_path).findall(".//Folder", NAMESPACES)
    written_names = [element.text for element in first_folder.iterfind("Placemark/name", NAMESPACES)]
    assert written_names[:3] == ["Camera path", names[0], r"a\x01\xff\uffff.jpg"]
    assert len(second_folder.findall("Placemark", NAMESPACES)) == 1  # One frame is no path.
    angles = [first_folder.findtext(f".//Camera/{tag}", namespaces=NAMESPACES) for tag in ("heading", "tilt", "roll")]
    assert angles == ["70.000", "70.000", "-5.000"]

    kml_path.write_text("<kml>my places</kml>")
    assert "is not a camera path" in run_cli(capsys, "export", path, "--to", "kml", "--out", kml_path)[2]
    replace(gps_map, datum=None, vertical_datum=None).save(path)
    assert "a.reloc: has no datum" in run_cli(capsys, "export", path, "--to", "kml", "--out", tmp_path / "b.kml")[2]
    assert kml_path.read_text() == "<kml>my places</kml>" and not (tmp_path / "b.kml").exists()
