"""The commands on a terrain map."""

import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational

from capture_files import BagWriter
from command_runner import parse_json_rows, run_cli
from reloc_cli.cli import parse_arguments
from reloc_cli.map_output import check_map_outputs
from reloc_core import Localizer, RelocError, Result, Rig
from reloc_core.geometry.geodesy import describe_geodetic_pose
from reloc_core.imaging.images import read_image
from reloc_core.poses import apply_pose_delta
from reloc_mapping.capture.sfm.exif import read_tags
from reloc_mapping.evaluation.metrics import EvaluationSample
from reloc_mapping.evaluation.terrain.geodetic_poses import (
    compute_attitude_sigmas,
    compute_enu_covariance,
    convert_geodetic_to_pose,
)
from reloc_mapping.evaluation.terrain.locator import NO_FOCAL_NOTE, NO_GPS_NOTE, make_gps_prior
from reloc_mapping.evaluation.terrain.metrics import compute_terrain_metrics
from reloc_mapping.evaluation.terrain.truth import read_geodetic_trajectory
from reloc_terrain.explanation import CONFIDENT_COLOR, HORIZON_COLOR, RIDGE_COLOR
from reloc_terrain.reasons import get_reason_description
from terrain_scene import CAMERA, DATUM, get_terrain_map, render_terrain_query

EQUIVALENT_FOCAL_TAGS = {Base.FocalLengthIn35mmFilm: 31}  # 4% above CAMERA's
CANON_TAGS = {
    Base.FocalLength: 24.0,
    Base.FocalPlaneXResolution: IFDRational(3888000, 877),  # Pillow would reduce the camera's 3888000/876.
    Base.FocalPlaneYResolution: IFDRational(2592000, 583),
}
METRIC_TAGS = {Base.FocalLength: 24.0, Base.FocalPlaneXResolution: 500.0, Base.FocalPlaneResolutionUnit: 3}


def get_true_values():
    return describe_geodetic_pose(render_terrain_query()[2], DATUM)


def make_near_options():
    return "--near", "{latitude:.4f}, {longitude:.4f}".format_map(get_true_values()), "--radius", 100


def make_gps_tags(latitude_offset=0.0, altitude_offset=150.0):
    values = get_true_values()
    return {
        GPS.GPSLatitude: (round(values["latitude"] + latitude_offset, 5), 0, 0),
        GPS.GPSLongitude: (round(values["longitude"], 5), 0, 0),
        GPS.GPSAltitude: round(abs(altitude := values["altitude"] + altitude_offset), 1),
        GPS.GPSAltitudeRef: int(altitude < 0),
    }


def write_photo(path, image, exif_tags=(), gps_tags=(), orientation=1):
    exif = Image.Exif()
    exif.update({IFD.Exif: dict(exif_tags), IFD.GPSInfo: dict(gps_tags), Base.Orientation: orientation})
    Image.fromarray(image[..., ::-1]).save(path, exif=exif, quality=95)
    return path


def assert_true_pose(row):
    expected = get_true_values()
    assert row["status"] == "ok", row
    assert all(row[name] == pytest.approx(expected[name], abs=0.001) for name in ("latitude", "longitude"))
    assert all(row[name] == pytest.approx(expected[name], abs=1.5) for name in ("heading", "pitch", "roll"))


def find_color_rows(image, color):
    return np.nonzero(np.abs(image.astype(int) - color).max(axis=2) < 40)[0]


@pytest.fixture(scope="module")
def map_path(tmp_path_factory):
    get_terrain_map().save(path := tmp_path_factory.mktemp("terrain") / "terrain.reloc")
    return path


@pytest.fixture
def queries(tmp_path):
    """A directory with one calibrated photo, whose GPS position is 50 km off, and its true pose."""
    (directory := tmp_path / "queries").mkdir()
    write_photo(directory / "a.jpg", render_terrain_query()[0], gps_tags=make_gps_tags(0.45))
    calibration = {"image_width": 512, "image_height": 384, "camera_matrix": {"data": CAMERA.matrix.ravel().tolist()}}
    (directory / "camera.yaml").write_text(json.dumps(calibration))
    (directory / "truth.txt").write_text(" ".join(map(str, ["a.jpg", *get_true_values().values()])))
    return directory


def test_locate_prefers_near_to_gps_and_writes_text_and_trajectory(map_path, queries, tmp_path, capsys):
    cv2.imwrite(tmp_path / "mask.png", np.pad(np.full((40, 64), 255, np.uint8), ((0, 8), (0, 0))))
    options = *make_near_options(), "--mask", tmp_path / "mask.png", "--tum", tmp_path / "poses.txt"
    status, output, _ = run_cli(capsys, "locate", map_path, queries, *options)
    assert status == 0 and output.startswith("a.jpg: at 46.49") and output.count("±") == 5 and "heading" in output
    assert np.loadtxt(tmp_path / "poses.txt")[1:4] == pytest.approx(render_terrain_query()[2][:3, 3], abs=100)


def test_locate_uses_exif_and_continues_after_position_outside_terrain(map_path, tmp_path, capsys):
    image = render_terrain_query()[0]
    write_photo(tmp_path / "far.jpg", image, EQUIVALENT_FOCAL_TAGS, make_gps_tags(0.45))
    write_photo(tmp_path / "rotated.jpg", np.rot90(image), EQUIVALENT_FOCAL_TAGS, make_gps_tags(0.0003), orientation=6)
    write_photo(tmp_path / "untagged.jpg", 0 * image, gps_tags={GPS.GPSVersionID: b"\2\2\0\0"})
    status, output, errors = run_cli(capsys, "locate", map_path, tmp_path, "--json")
    far, rotated, untagged = parse_json_rows(output)
    assert (status, far["reason"], untagged["reason"]) == (0, "not_in_map", "no_detail")
    assert "far.jpg: its GPS position 46.9" in errors and NO_GPS_NOTE in errors and NO_FOCAL_NOTE in errors
    assert_true_pose(rotated)
    assert rotated["correction"] == {"focal_length": pytest.approx(CAMERA.fx, rel=0.02)}


@pytest.mark.parametrize(
    ("gps_error", "radius", "altitude_offset", "expected_radius", "expected_height"),
    [(None, None, 150, 100, 0), (4.0, None, -400, 50, 0), (65.0, None, 900, 195, 900), (65.0, 20, 0, 20, 0)],
)
def test_gps_prior_is_cautious(tmp_path, gps_error, radius, altitude_offset, expected_radius, expected_height):
    gps_tags = make_gps_tags(0, altitude_offset) | ({GPS.GPSHPositioningError: gps_error} if gps_error else {})
    tags = read_tags(write_photo(tmp_path / "a.jpg", np.zeros((16, 16, 3), np.uint8), gps_tags=gps_tags))
    prior = make_gps_prior(get_terrain_map(), tags, radius)
    assert prior.radius == expected_radius
    assert prior.position == pytest.approx(render_terrain_query()[2][:3, 3] + (0, 0, expected_height), abs=2)


def test_locate_tracks_video(map_path, queries, capsys):
    writer = cv2.VideoWriter(queries / "a.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, CAMERA.size)
    for _ in range(2):
        writer.write(render_terrain_query()[0])
    writer.release()
    output = run_cli(capsys, "locate", map_path, queries / "a.avi", *make_near_options(), "--track", "--json")[1]
    first, second = parse_json_rows(output)
    assert (first["source"], second["source"]) == ("skyline", "tracked")
    assert_true_pose(second)


def test_locate_reads_bag(map_path, tmp_path, capsys):
    with BagWriter(tmp_path / "run", "MCAP") as bag:
        bag.write_image("/camera/image_raw", 1.0, render_terrain_query()[0], "bgr8")
        bag.write_camera_info("/camera/camera_info", 1.0, CAMERA)
    row = json.loads(run_cli(capsys, "locate", map_path, tmp_path / "run", *make_near_options(), "--json")[1])
    assert_true_pose(row)
    assert row["correction"]["focal_length"] == pytest.approx(CAMERA.fx * (1 + row["correction"]["focal"]), abs=0.01)


def test_eval_scores_and_explains(map_path, queries, tmp_path, capsys):
    cv2.imwrite(queries / "blank.png", np.zeros((384, 512), np.uint8))
    (queries / "unreadable.png").write_text("notes")
    options = *make_near_options(), "--json", "--explain", tmp_path / "explain"
    metrics = json.loads(run_cli(capsys, "eval", map_path, queries, *options)[1])
    assert [metrics[name] for name in ("within_1deg", "wrong", "overconfident", "without_truth")] == [1, 0, 0, 2]
    located, blank, unreadable = (read_image(path)[:-32] for path in sorted((tmp_path / "explain").iterdir()))
    skyline_rows, horizon_rows = (find_color_rows(located, color) for color in (CONFIDENT_COLOR, HORIZON_COLOR))
    assert min(len(skyline_rows), len(horizon_rows), len(find_color_rows(located, RIDGE_COLOR))) > 200
    assert np.percentile(horizon_rows, [10, 90]) == pytest.approx(np.percentile(skyline_rows, [10, 90]), abs=10)
    assert not len(find_color_rows(blank, HORIZON_COLOR)) and len(unreadable) < len(blank)


def test_info_describes_terrain(map_path, capsys):
    terrain = json.loads(run_cli(capsys, "info", map_path, "--json")[1])["terrain"]
    assert (terrain["extent"], terrain["cell_size"], terrain["vertical_datum"]) == ([19950, 19950], 50, "ellipsoid")
    assert terrain["bounds"]["north"] - terrain["bounds"]["south"] == pytest.approx(19950 / 111_160, abs=1e-3)
    output = run_cli(capsys, "info", map_path)[1]
    assert "46.50000,9.80000" in output and "to 1200 m above the WGS 84 ellipsoid" in output and "Camera" not in output


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("locate MAP QUERIES --near -33.9,18.4 --radius 50", "-33.90000,18.40000 is outside the terrain"),
        ("locate MAP QUERIES --near 46.5 --radius 50", "give LAT,LON"),
        ("locate MAP QUERIES --near 46.5,9.8,nan --radius 50", "give LAT,LON"),
        ("locate MAP QUERIES --near 46.5,9.8", "needs --radius"),
        ("locate MAP QUERIES --radius 0", "--radius 0.0 is out of range"),
        ("locate MAP QUERIES --method regressor", "has no regressor"),
        ("eval MAP QUERIES --report OUT", "has no --report"),
        ("eval MAP MAP", "give --truth"),
        ("add MAP QUERIES --out OUT", "is a terrain map"),
        ("add OTHER MAP --out OUT", "is a terrain map"),
        ("remove MAP --capture 0 --out OUT", "is a terrain map"),
        ("align MAP --level --out OUT", "is a terrain map"),
        ("export MAP --to ply --out OUT", "is a terrain map"),
        ("export MAP --to grid --out OUT", "is a terrain map"),
        ("build QUERIES --init MAP --out OUT", "is a terrain map"),
    ],
)
def test_invalid_use_gives_one_error(map_path, queries, tmp_path, capsys, request, command, expected):
    paths = {
        "MAP": map_path,
        "QUERIES": queries,
        "OUT": tmp_path / "out",
        "OTHER": request.path.parent / "format-2.reloc",
    }
    status, output, errors = run_cli(capsys, *(paths.get(word, word) for word in command.split()))
    assert (status, output, errors.count("\n")) == (1, "", 1) and expected in errors
    assert [*tmp_path.iterdir()] == [queries]


def test_python_api_treats_terrain_map_as_such(map_path):
    localizer = Localizer.load(map_path)
    with pytest.raises(RelocError, match="one Tracker for each camera"):
        Rig(localizer)
    assert "skyline" in get_reason_description("not_in_map", localizer.map)
    check_map_outputs(map_path, [])  # `reloc build` may replace it


@pytest.mark.parametrize("near", [["--near", "-33.9,", "-18.4,", "5"], ["--near=-33.9,", "-18.4,5"]])
def test_near_accepts_unquoted_spaces_and_leading_minus(near):
    args = parse_arguments(["locate", *near, "a.reloc", "b,", "c"])
    assert (args.near, args.map.name, len(args.paths)) == ("-33.9,-18.4,5", "a.reloc", 2)


def test_commands_do_not_import_terrain_for_other_maps():
    code = "import sys, reloc_cli.commands.eval, reloc_cli.commands.info; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"reloc_terrain", "pyproj"} & {*modules}


@pytest.mark.parametrize(
    ("tags", "size", "recorded_size", "expected_focal"),
    [
        (CANON_TAGS, (972, 648), (972, 648), 1047.2),  # resized, and the editor has rewritten the recorded size
        (CANON_TAGS, (648, 972), (3888, 2592), 1047.2),
        (CANON_TAGS, (648, 648), (3888, 2592), None),  # cropped
        (METRIC_TAGS, (1800, 1200), (1800, 1200), 1200),
        (METRIC_TAGS, (900, 600), (1800, 1200), 600),
        (METRIC_TAGS, (750, 500), (750, 500), None),  # No sensor is 15 mm wide.
        (METRIC_TAGS | {Base.FocalPlaneXResolution: IFDRational(0, 0)}, (900, 600), (1800, 1200), None),
    ],
)
def test_sensor_focal_allows_for_resizing(tmp_path, tags, size, recorded_size, expected_focal):
    tags = tags | dict(zip((Base.ExifImageWidth, Base.ExifImageHeight), recorded_size))
    photo_tags = read_tags(write_photo(tmp_path / "a.jpg", np.zeros((*size[::-1], 3), np.uint8), tags))
    assert photo_tags.sensor_focal == pytest.approx(expected_focal, abs=0.1)
    assert photo_tags.is_cropped == (size == (648, 648))


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg 46.51 9.81 500 90 -45 0",
        "Survey\nPhoto;Lon;Lat;Alt [km];Roll;Pitch;Azimuth (deg);x [mm];y [mm]\na.jpg;9,81;46,51;0,5;0;-45;90;1;2",
        "image,lat,lon,height,heading_rad,pitch_rad,roll_rad\na.jpg,46.51,9.81,500,1.57079633,-0.78539816,0",
    ],
)
def test_truth_columns_follow_header(tmp_path, text):
    (path := tmp_path / "truth.csv").write_text(text)
    values = describe_geodetic_pose(read_geodetic_trajectory(path, get_terrain_map()).find_pose("a.jpg"), DATUM)
    assert [*values.values()] == pytest.approx([46.51, 9.81, 500, 90, -45, 0], abs=1e-5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.jpg 9.81 46.51 500 90 0 0", "no position on the terrain"),
        ("a.jpg 46.51 9.81 500 0 120 0", "line 1: pitch 120 is out of range"),
        ("a.jpg 1 2 3 0 0 0 1", "latitude longitude altitude heading pitch roll"),
        ("image lat lon alt yaw pitch roll\na.jpg 46.51 9.81 500 90 0 0", "no column for heading"),
        ("image lat lon alt heading pitch roll[rad]\na.jpg 46.51 9.81 500 1 0 0", "give each of heading"),
    ],
)
def test_ambiguous_truth_is_refused(tmp_path, text, expected):
    (path := tmp_path / "truth.txt").write_text(text)
    with pytest.raises(RelocError, match=expected):
        read_geodetic_trajectory(path, get_terrain_map())


@given(st.floats(-1, 1), st.floats(1, 359), st.floats(-70, 70), st.floats(-170, 170), st.integers(0, 2))
def test_geodetic_pose_and_its_sigmas_invert_description(offset, heading, pitch, roll, axis):
    values = np.array([DATUM[0] + offset, DATUM[1] - 2 * offset, 900, heading, pitch, roll])
    pose, delta = convert_geodetic_to_pose(values, DATUM), 1e-5 * np.eye(6)[3 + axis]
    assert [*describe_geodetic_pose(pose, DATUM).values()] == pytest.approx(values, abs=1e-5)
    changes = [*describe_geodetic_pose(apply_pose_delta(pose, delta), DATUM).values()] - values
    sigmas = compute_attitude_sigmas(compute_enu_covariance(pose, np.outer(delta, delta), DATUM), heading, pitch)
    assert sigmas == pytest.approx(np.abs(changes[3:]), abs=2e-6)


def test_metrics_use_horizontal_errors_and_limits_of_landscape():
    covariance = np.diag([50.0] * 3 + [0.001] * 3) ** 2
    deltas = (0, 0, 2000, 0, 0, 0), (500, 0, 0, 0, 0, 0), (0, 1500, 0, 0, 0, 0), (0, 0, 0, 0, 0, 0.06)
    results = [Result(apply_pose_delta(np.eye(4), np.array(delta, float)), covariance) for delta in deltas]
    metrics = compute_terrain_metrics([EvaluationSample("", np.eye(4), each) for each in (*results, Result())])
    names = "within_1km", "within_1deg", "wrong", "overconfident", "median_error"
    assert [metrics[name] for name in names] == [0.6, 0.6, 2, 3, 500]
