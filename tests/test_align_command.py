"""`reloc align` on a released map of the small atrium, whose z is up: its guards, its datum and its uncertainty."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reloc_cli.cli import main
from reloc_core import Localizer, Map
from reloc_core.errors import RelocError
from reloc_core.geometry.geodesy import enu_to_geodetic, geodetic_to_enu
from reloc_core.map.alignment_uncertainty import SCALE, TILT, AlignmentUncertainty
from reloc_core.poses import Similarity
from reloc_mapping.alignment.plausibility import check_up_direction
from reloc_mapping.alignment.result import MapAlignment
from reloc_mapping.evaluation.trajectory_output import write_trajectory
from reloc_sim.sampling.samplers import make_upright_pose

MAP_PATH = Path(__file__).with_name("format-2.reloc")
DATUM = (46.5, 6.6, 400.0)
FRAME_INDICES = [0, 9, 20, 31, 42, 53]
TILTED_FROM_TRUE = Similarity(1.0, Rotation.from_rotvec([1.5, 0.2, 0.3]).as_matrix())


@pytest.fixture(scope="module")
def true_map():
    """The map without its network and gallery, which are slow to compress."""
    return Map.load(MAP_PATH).replace_layers(regressor=None, gallery=None)


@pytest.fixture(scope="module")
def gps_map(true_map):
    covariance = np.diag([1, 1, 4, 1e-4, 1e-4, 1e-4, 1e-4])
    alignment = AlignmentUncertainty(np.array([1.0, 2, 1]), covariance, "20 GPS tags", 2.0, is_georeference=True)
    return replace(true_map, datum=DATUM, vertical_datum="sea_level", alignment=alignment)


@pytest.fixture
def run_align(true_map, tmp_path, capsys, monkeypatch):
    """Returns the aligned map, or the one-line error message."""
    monkeypatch.chdir(tmp_path)

    def run_command(source_map, *arguments):
        (source_map or true_map).save("in.reloc")
        Path("out.reloc").unlink(missing_ok=True)
        status = main(["align", "in.reloc", "--out", "out.reloc", *map(str, arguments)])
        error = capsys.readouterr().err
        assert (Path("out.reloc").exists(), error.count("\n")) == (status == 0, status)
        return error if status else Map.load("out.reloc")

    return run_command


def get_positions(loaded_map):
    return loaded_map.frame_poses[FRAME_INDICES, :3, 3]


def write_positions(loaded_map, coordinates, header="image,x,y,z"):
    rows = [
        ",".join([loaded_map.frame_names[index], *(f"{value:.12f}" for value in row)])
        for index, row in zip(FRAME_INDICES, coordinates)
    ]
    Path("p.csv").write_text("\n".join([header, *rows]))
    return "--positions", "p.csv"


def get_distance_arguments(loaded_map, scale):
    meters = scale * np.linalg.norm(loaded_map.frame_poses[0, :3, 3] - loaded_map.frame_poses[9, :3, 3])
    return "--distance", loaded_map.frame_names[0], loaded_map.frame_names[9], meters


def add_noise(positions, sigma_meters=0.01):
    return positions + np.random.default_rng(0).normal(0, sigma_meters, positions.shape)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--metric --height 0", "--height needs --level"),
        ("--level --tolerance 0", "--tolerance needs"),
        ("--level --allow-flip", "--allow-flip needs"),
        ("--metric --allow-rescale", "--allow-rescale needs"),
        ("--positions p.csv --time-offset 0", "--time-offset needs --trajectory"),
        ("--positions p.csv --map-frame map", "--map-frame needs --trajectory"),
        ("--positions p.csv --metric", "exclude each other"),
        ("--positions p.csv --ellipsoidal", "no latitude and longitude"),
        ("--positions p.csv --tolerance 0", "the tolerance is 0 m"),
        ("--positions p.csv --tolerance -1", "out of range"),
        ("--positions p.csv --out p.csv", "also an input"),
        ("--trajectory t.txt --camera-frame optical", "is not a bag"),
        ("--trajectory t.txt --time-offset 2", "by name, not by time"),
        ("--trajectory t.txt --map-frame map --pose-topic /odom", "exclude each other"),
        ("--control-points p.csv --marker-size 0.2", "exclude each other"),
        ("--level --marker-id 3", "--marker-id needs --marker-size"),
        ("--level --capture 0", "--capture needs"),
        ("--marker-size 170", "out of range"),
        ("--level --height 1e300", "out of range"),
        ("--level --height nan", "out of range"),
        ("--distance 000000.jpg 000009.jpg 1e-300", "out of range"),
    ],
)
def test_align_refuses_unusable_option(run_align, true_map, arguments, expected):
    write_positions(true_map, add_noise(get_positions(true_map)))
    write_trajectory(Path("t.txt"), enumerate(true_map.frame_poses))
    assert expected in run_align(None, *arguments.split())


def test_align_refuses_swapped_axes_unless_allowed(run_align, true_map):
    swapped_positions = get_positions(true_map)[:, [1, 0, 2]] * (1, 1, 0)
    arguments = write_positions(true_map, swapped_positions)
    assert "upside down" in run_align(None, *arguments)
    assert "upside down" in run_align(true_map.transform_frame(TILTED_FROM_TRUE, metric=False), *arguments)
    assert run_align(None, *arguments, "--allow-flip").frame_poses[0, 2, 1] > 0.8


def test_align_accepts_z_down_frame_when_positions_determine_handedness(run_align, true_map):
    unaligned_map, z_down_positions = (
        true_map.transform_frame(TILTED_FROM_TRUE, metric=False),
        get_positions(true_map) * (1, -1, -1),
    )
    np.testing.assert_allclose(
        get_positions(run_align(unaligned_map, *write_positions(true_map, z_down_positions))),
        z_down_positions,
        atol=1e-6,
    )
    assert "upside down" in run_align(unaligned_map, *write_positions(true_map, z_down_positions, "image,x,y,height"))


@pytest.mark.parametrize("heading_step_degrees", [0, 90])
def test_check_up_direction_raises_when_nadir_survey_is_inverted(heading_step_degrees):
    poses = [make_upright_pose(np.zeros(3), np.eye(3)[2], heading_step_degrees * i, -90, 0) for i in range(4)]
    survey = SimpleNamespace(frame_poses=np.array(poses), datum=None)
    check_up_direction(survey, MapAlignment(Similarity(), "", None), is_z_up=True)
    with pytest.raises(RelocError, match="upside down"):
        check_up_direction(survey, MapAlignment(Similarity(1, np.diag([1, -1, -1])), "", None), is_z_up=True)


def test_align_refuses_to_rescale_metric_map_unless_allowed(run_align, true_map):
    feet_arguments = write_positions(true_map, get_positions(true_map) / 0.3048)
    assert "scales a metric map by 3.281" in run_align(None, *feet_arguments)
    assert "scales a metric map by 0.5" in run_align(None, *get_distance_arguments(true_map, 0.5))
    assert run_align(None, *feet_arguments, "--allow-rescale").map_from_local.scale == pytest.approx(1 / 0.3048)


@pytest.mark.parametrize(("flags", "expected"), [((), "sea_level"), (("--ellipsoidal",), "ellipsoid")])
def test_align_georeferences_by_geodetic_positions(run_align, true_map, flags, expected):
    geodetic = enu_to_geodetic(get_positions(true_map), DATUM)
    arguments = write_positions(true_map, geodetic, "image,latitude,longitude,altitude")
    aligned = run_align(true_map.transform_frame(TILTED_FROM_TRUE, metric=False), *arguments, *flags)
    assert (aligned.vertical_datum, aligned.alignment.is_georeference) == (expected, True)
    assert aligned.datum == pytest.approx(geodetic[0], abs=1e-9)
    np.testing.assert_allclose(get_positions(aligned), geodetic_to_enu(geodetic, aligned.datum), atol=1e-4)


def test_align_keeps_datum_while_axes_stay_east_north_up(run_align, gps_map):
    positions = get_positions(gps_map)
    for arguments in (
        ["--metric"],
        ["--level", "--height", 50],
        get_distance_arguments(gps_map, 1.01),
        write_positions(gps_map, add_noise(positions) + np.array([700, -300, 20])),
    ):
        aligned = run_align(gps_map, *arguments)
        assert aligned.vertical_datum == "sea_level"
        actual = geodetic_to_enu(enu_to_geodetic(get_positions(aligned), aligned.datum), DATUM)
        np.testing.assert_allclose(actual, positions, atol=0.03)


@pytest.mark.parametrize(("yaw_degrees", "offset_meters"), [(20, 0), (0, 5e5)])
def test_align_removes_datum_of_another_frame(run_align, gps_map, yaw_degrees, offset_meters):
    similarity = Similarity(
        1.0, Rotation.from_euler("z", yaw_degrees, degrees=True).as_matrix(), np.array([offset_meters, 0, 0])
    )
    aligned = run_align(gps_map, *write_positions(gps_map, similarity.transform_points(get_positions(gps_map))))
    assert (aligned.datum, aligned.vertical_datum, aligned.alignment.is_georeference) == (None, None, False)


def test_align_replaces_only_measured_uncertainty_blocks(run_align, gps_map):
    alignment = run_align(gps_map, "--level", *get_distance_arguments(gps_map, 1.0)).alignment
    assert (alignment.source, alignment.is_georeference) == ("20 GPS tags, a distance, levelling", True)
    np.testing.assert_allclose(np.diag(alignment.covariance)[[0, 1, 2, 5]], [1, 1, 4, 1e-4], rtol=0.01)
    assert 0.004 < np.sqrt(alignment.covariance[SCALE, SCALE]) < 0.009
    assert 0.2 < np.degrees(np.sqrt(alignment.covariance[TILT, TILT].trace())) < 2
    arguments = write_positions(gps_map, add_noise(get_positions(gps_map)))
    actual, expected = run_align(gps_map, *arguments).alignment, run_align(None, *arguments).alignment
    np.testing.assert_allclose(actual.covariance, expected.covariance)


def test_locate_adds_alignment_covariance_and_focal_error(run_align, true_map, capsys):
    unscaled_map = true_map.transform_frame(Similarity(0.3), metric=False)
    aligned = run_align(unscaled_map, *write_positions(true_map, add_noise(get_positions(true_map))))
    aligned = aligned.replace_layers(regressor=Map.load(MAP_PATH).regressor)
    image, localizer = aligned.keyframes.decode_image(1), Localizer(aligned)
    result, baseline = localizer.locate(image), Localizer(replace(aligned, alignment=None)).locate(image)
    expected = aligned.alignment.compute_pose_covariance(result.map_from_camera[:3, 3])
    np.testing.assert_allclose(result.covariance, baseline.covariance + expected)
    assert 0.003 < np.sqrt(expected[0, 0]) < 0.03 and result.georeference_covariance is None

    other_camera_result = localizer.locate(image, replace(aligned.camera, fx=aligned.camera.fx * 1.001))
    optical_axis = result.map_from_camera[:3, 2]
    added_sigma = np.sqrt(optical_axis @ (other_camera_result.covariance - result.covariance)[:3, :3] @ optical_axis)
    assert added_sigma == pytest.approx(0.01 * true_map.depth, rel=0.5)

    assert main(["info", "out.reloc"]) == 0
    assert f"by 6 positions; RMS residual {aligned.alignment.residual_metres * 100:.3g} cm" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("altitude", "vertical_datum", "expected"),
    [
        (400, "sea_level", "400.0 m above sea level"),
        (400, "ellipsoid", "400.0 m above the WGS 84 ellipsoid"),
        (400, None, "does not record which"),
        (np.nan, "unknown", "altitude unknown"),
    ],
)
def test_info_prints_vertical_datum(true_map, tmp_path, capsys, altitude, vertical_datum, expected):
    replace(true_map, datum=(46.5, 6.6, altitude), vertical_datum=vertical_datum).save(tmp_path / "a.reloc")
    assert main(["info", str(tmp_path / "a.reloc")]) == 0
    assert expected in capsys.readouterr().out


def test_align_in_place_keeps_symlink(true_map, tmp_path):
    true_map.save(tmp_path / "a.reloc")
    (link := tmp_path / "link.reloc").symlink_to("a.reloc")
    assert main(["align", str(link), "--out", str(link), "--level"]) == 0
    assert link.is_symlink() and Map.load(tmp_path / "a.reloc").alignment.source == "levelling"
