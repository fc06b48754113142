import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod

from reloc_core.geometry.geodesy import describe_geodetic_pose, enu_to_geodetic, geodetic_to_enu
from reloc_core.poses import make_look_at_pose, make_pose
from subprocesses import run_python


@given(st.floats(-90, 90), st.floats(-180, 180), st.floats(-400, 9000), st.integers(0, 99))
def test_enu_to_geodetic_round_trips_at_any_datum(latitude, longitude, height, seed):
    datum, points = (latitude, longitude, height), np.random.default_rng(seed).uniform(-5000, 5000, (4, 3))
    np.testing.assert_allclose(geodetic_to_enu(enu_to_geodetic(points, datum), datum), points, atol=1e-4)


def test_geodetic_to_enu_matches_known_arc_lengths_at_45_north():
    east, north, up = geodetic_to_enu([(45, 7.0001, 0), (45.0001, 7, 0), (45, 7, 10)], (45, 7, 0))
    np.testing.assert_allclose([east, north, up], np.diag([7.8847, 11.1132, 10]), atol=1e-4)


def test_importing_geodesy_does_not_import_pyproj():
    run_python("import sys, reloc_core.geometry.geodesy; assert 'pyproj' not in sys.modules")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("forward", "up", "expected_angles"),
    [
        ((0, 1, 0), (0, 0, 1), (0, 0, 0)),
        ((-1, 0, 1), (0, 0, 1), (270, 45, 0)),
        ((0, 1, 0), (1, 0, 1), (0, 0, 45)),
        ((0, 0, -1), (1, 0, 0), (90, -90, 0)),
    ],
)
def test_geodetic_pose_has_heading_from_north_pitch_up_and_roll_right_side_down(forward, up, expected_angles):
    row = describe_geodetic_pose(make_look_at_pose((0, 0, 0), forward, up), (-33, 151, 20))
    errors = np.subtract([row["heading"], row["pitch"], row["roll"]], expected_angles)
    np.testing.assert_allclose((errors + 180) % 360 - 180, 0, atol=1e-6)
    np.testing.assert_allclose([row["latitude"], row["longitude"], row["altitude"]], (-33, 151, 20), atol=1e-5)
    assert 0 <= row["heading"] < 360


@given(st.floats(-80, 80), st.floats(-180, 180), st.floats(1, 359), st.floats(0, 360))
def test_heading_and_pitch_are_measured_at_the_camera_not_at_the_datum(latitude, longitude, heading, direction):
    geod, datum = Geod(ellps="WGS84"), (latitude, longitude, 0)
    camera_longitude, camera_latitude, _ = geod.fwd(longitude, latitude, direction, 30_000)
    target_longitude, target_latitude, _ = geod.fwd(camera_longitude, camera_latitude, heading, 10)
    position, target = geodetic_to_enu(
        [(camera_latitude, camera_longitude, 0), (target_latitude, target_longitude, 0)], datum
    )
    row = describe_geodetic_pose(make_look_at_pose(position, target, (0, 0, 1)), datum)
    np.testing.assert_allclose([row["heading"], row["pitch"]], [heading, 0], atol=1e-3)


def test_unknown_altitude_is_null_in_json():
    row = describe_geodetic_pose(make_pose(np.eye(3), (10, 20, 3)), (45, 7, np.nan))
    assert json.loads(json.dumps(row, allow_nan=False))["altitude"] is None
