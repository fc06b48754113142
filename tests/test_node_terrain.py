"""The relocalizer in a terrain map: the prior from a NavSatFix, and poses and fixes over DDS."""

import math
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rclpy.qos import qos_profile_sensor_data
from reloc_msgs.msg import State, Status
from reloc_msgs.srv import Localize
from sensor_msgs.msg import Image, NavSatFix, NavSatStatus, PointCloud2
from std_msgs.msg import Header

from capture_files import BASE_FROM_CAMERA
from fusion_robot import COVARIANCE, FusionTestRobot
from reloc_core import Localizer, RelocError, Result
from reloc_core.geometry.geodesy import enu_to_geodetic, geodetic_to_enu
from reloc_core.poses import compute_pose_error, invert_pose, make_pose
from reloc_node.common.messages import make_camera_info_message, make_image_message, parse_estimate, seconds_to_stamp
from reloc_node.harness.mock_camera import MockCamera
from reloc_node.harness.node_harness import NodeTestHarness
from reloc_node.relocalizer.camera_subscriber import LATCHED_QOS, ReceivedImage
from reloc_node.relocalizer.floors.floor import Floor
from reloc_node.relocalizer.outputs import make_fix_message
from reloc_node.relocalizer.processing_result import ProcessingResult
from reloc_node.relocalizer.settings import Settings
from reloc_node.relocalizer.state import StatePublisher
from reloc_node.relocalizer.terrain.gps_fix import GpsFix
from reloc_node.relocalizer.terrain.search_thread import SearchThread
from reloc_terrain import convert_geodetic_to_position
from reloc_terrain.frames import GridFrame
from reloc_terrain.rendering.surface import sample_heights
from relocalizer_client import STATE_QOS, start_relocalizer
from terrain_scene import CAMERA, DATUM, get_terrain_map, render_terrain_query
from test_relocalizer_options import publish_mounts, wait_for_row

INDOOR_MAP_PATH = str(Path(__file__).with_name("format-2.reloc"))
OUTSIDE_GEODETIC = 48.0, 11.0, 500.0
BLANK_IMAGE = np.zeros(CAMERA.size[::-1], np.uint8)


def make_fix(geodetic=DATUM, stamp=100.0, variances=(4, 4, 9), **fields):
    defaults = dict(zip(("latitude", "longitude", "altitude"), map(float, geodetic))) | {
        "header": Header(stamp=seconds_to_stamp(stamp)),
        "status": NavSatStatus(status=NavSatStatus.STATUS_FIX),
        "position_covariance": np.diag(np.array(variances, float)).ravel(),
        "position_covariance_type": NavSatFix.COVARIANCE_TYPE_DIAGONAL_KNOWN,
    }
    return NavSatFix(**defaults | fields)


def make_prior(fix, stamp=100.0, map=None):
    return GpsFix.from_message(fix).make_prior(map or get_terrain_map(), stamp)


@pytest.mark.parametrize(
    ("fields", "image_stamp", "expected_radius"),
    [
        ({"variances": (0, 0, 0)}, 100, 50),
        ({"variances": (100, 1600, 1e6)}, 100, 140),
        ({"position_covariance": np.array([800.0, 800, 0, 800, 800, 0, 0, 0, 1])}, 100, 140),
        ({"variances": [math.nan] * 3, "position_covariance_type": NavSatFix.COVARIANCE_TYPE_UNKNOWN}, 100, 105),
        ({}, 102, 110),
        ({}, 98, 110),
        ({}, 111, None),
    ],
)
def test_prior_radius_follows_covariance_and_age(fields, image_stamp, expected_radius):
    prior = make_prior(make_fix(**fields), image_stamp)
    assert (prior and prior.radius) == pytest.approx(expected_radius)


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"status": NavSatStatus(status=NavSatStatus.STATUS_NO_FIX)}, "STATUS_NO_FIX"),
        ({"geodetic": (0, 0, 0)}, "are 0,0"),
        ({"latitude": math.nan}, "are nan,9.8"),
        ({"longitude": math.inf}, "are 46.5,inf"),
        ({"stamp": 0}, "stamp is not set"),
        *(({"variances": (4, value, 9)}, "variances") for value in (math.nan, math.inf, -1, 1e7)),
        ({"geodetic": OUTSIDE_GEODETIC}, "48.00000,11.00000 is outside the terrain"),
    ],
)
def test_unusable_fix_raises_its_cause(fields, expected_message):
    with pytest.raises(RelocError, match=expected_message):
        make_prior(make_fix(**fields))


@given(st.floats(), st.floats(), st.floats(-1e6, 1e6))
def test_prior_is_finite_and_above_the_ground_for_any_altitude_and_covariance(altitude, variance, covariance):
    matrix = np.array([0, covariance, 0, covariance, 0, 0, 0, 0, variance])
    prior = make_prior(make_fix(altitude=altitude, position_covariance=matrix))
    assert 50 <= prior.radius <= 3500.1 and prior.is_strict
    assert convert_geodetic_to_position(get_terrain_map(), *DATUM[:2])[2] <= prior.position[2] <= 20_001


@pytest.mark.parametrize(
    ("height", "vertical_sigma", "offset_sigma", "expected_height"),
    [(130, 3, 0, 130), (130, 50, 0, 0), (130, 3, 40, 0), (500, 3, 40, 500), (-80, 3, 0, 0), (math.nan, 3, 0, 0)],
)
def test_prior_is_airborne_only_beyond_the_vertical_errors(height, vertical_sigma, offset_sigma, expected_height):
    map = get_terrain_map()
    map = map.replace_layers(terrain=replace(map.terrain, height_offset_sigma=offset_sigma))
    ground_altitude = convert_geodetic_to_position(map, *DATUM[:2])[2]
    prior = make_prior(make_fix(altitude=ground_altitude + height, variances=(4, 4, vertical_sigma**2)), map=map)
    assert prior.position == pytest.approx((0, 0, ground_altitude + expected_height), abs=1e-3)


def test_fix_covariance_is_in_east_north_and_up_at_its_own_position():
    map = get_terrain_map()
    position, northern_position = geodetic_to_enu([(46.8, 10.3, 900), (46.8001, 10.3, 900)], DATUM)
    north = (northern_position - position) / math.dist(northern_position, position)
    covariance = np.zeros((6, 6))
    covariance[:3, :3] = 300**2 * np.outer(north, north)
    processed = ProcessingResult(ReceivedImage(Image(), None, False, 0.0)).with_result(
        Result(make_pose(np.eye(3), position), covariance), Floor("", "map", Localizer(map))
    )
    fix = make_fix_message(processed, map, Settings(datum_sigma=0.0))
    np.testing.assert_allclose(fix.position_covariance, np.diag([0, 300**2, 0]).ravel(), atol=1)


def test_cancellation_does_not_wait_for_the_search():
    search_thread, has_started, may_finish = SearchThread(1), Event(), Event()
    with ThreadPoolExecutor(1) as worker:
        future = worker.submit(search_thread.run_search, lambda: has_started.set() or may_finish.wait(60))
        assert has_started.wait(60) and search_thread.elapsed_seconds > 0
        with search_thread.cancel_searches():
            assert isinstance(future.exception(30), CancelledError)
            with pytest.raises(CancelledError):
                search_thread.run_search(lambda: "not started")
    may_finish.set()
    assert search_thread.run_search(lambda: "next") == "next" and search_thread.elapsed_seconds == 0
    search_thread.close()


@pytest.fixture(scope="module")
def map_path(tmp_path_factory):
    get_terrain_map().save(path := tmp_path_factory.mktemp("terrain") / "terrain.reloc")
    return str(path)


def test_terrain_map_is_rejected_as_a_floor_and_for_map_to_odom(map_path):
    with pytest.raises(RelocError, match="cannot be one of several floors"):
        Settings(map=(INDOOR_MAP_PATH, map_path), map_frame=("hall", "valley")).load_floors()
    with pytest.raises(RelocError, match="set publish_map_to_odom to false"):
        Settings(map=map_path, base_frame="base_link", publish_map_to_odom=True).load_floors()


def test_state_reports_a_long_search_and_keeps_a_refusal_during_it():
    with NodeTestHarness() as harness:
        publisher, states = StatePublisher(harness.node), harness.collect_messages(State, "reloc/state", STATE_QOS)

        def wait_for_reason(reason):
            harness.wait_until(lambda: states and states[-1].reason == reason, reason)

        publisher.record_status(Status(ok=True))
        wait_for_reason("")
        publisher.update_state(0, is_searching=True)
        wait_for_reason("searching")
        publisher.record_status(Status(reason="not_in_map"))
        publisher.update_state(1e6, is_searching=True)
        wait_for_reason("not_in_map")
        publisher.update_state(0, is_searching=True)
        assert not harness.spin_for(0.1, lambda: states[-1].reason != "not_in_map")
        publisher.update_state(0, is_searching=False)
        wait_for_reason("no_images")


def test_gate_gives_the_filter_no_terrain_position():
    with NodeTestHarness() as harness:
        robot = FusionTestRobot(harness, "ekf_gate")
        robot.start_filter()
        covariance = COVARIANCE + np.diag([25**2, 15**2, 20**2, 0, 0, 0])
        message = robot.wait_for_problems("uncertain_pose", covariance=covariance)["ekf_gate"]
        robot.drive_for(1, covariance=covariance)
        assert "above max_sigma (10 m)" in message and not robot.filter.messages


@pytest.fixture(scope="module")
def client(map_path):
    with start_relocalizer(map_path) as client:
        yield client
        assert "Traceback" not in client.harness.read_output(client.process)


def make_messages(image, stamp=0.0):
    header = Header(stamp=seconds_to_stamp(stamp), frame_id="camera_optical")
    return make_image_message(image, header), make_camera_info_message(CAMERA, header)


def send_image(mock_camera, image, stamp):
    return mock_camera.send_and_wait(*make_messages(image), stamp, retry_seconds=20)


def call_localize(client, image, stamp):
    message, info = make_messages(image, stamp)
    return client.call_service(Localize, "reloc/localize", image=message, camera_info=info)


def deliver_fix(harness, mock_camera, publisher, fix, expected_reason):
    """Publish `fix` until a blank image with its stamp shows, by `expected_reason`, that the node has it."""

    def has_expected_reason():
        publisher.publish(fix)
        response = mock_camera.send_and_wait(*make_messages(BLANK_IMAGE), fix.header.stamp.sec, retry_seconds=1)
        return response.status.reason == expected_reason

    harness.wait_until(has_expected_reason, expected_reason)


def assert_pose(message, expected):
    pose, covariance = parse_estimate(message)
    (meters, degrees), sigma = compute_pose_error(pose, expected), math.sqrt(covariance[:2, :2].trace())
    assert message.header.frame_id == "map" and meters < min(3 * sigma, 200) and degrees < 1


def test_node_locates_with_gps_then_by_tracking_and_refuses_outside_the_terrain(client):
    harness, (image, _, expected) = client.harness, render_terrain_query(1)
    client.activate_node(max_repeats=0)
    mock_camera = MockCamera(harness)
    best_effort_publisher, reliable_publisher = (
        harness.node.create_publisher(NavSatFix, "gps/fix", qos) for qos in (qos_profile_sensor_data, 10)
    )
    deliver_fix(harness, mock_camera, best_effort_publisher, make_fix(OUTSIDE_GEODETIC, 100), "outside_terrain")
    response = send_image(mock_camera, image, 100.1)
    assert response.pose is None and "48.00000,11.00000 is outside the terrain" in response.status.detail
    assert wait_for_row(client, "gps", lambda row: "outside_terrain: on /gps/fix" in row.message)

    # Without this fix, which is kilometres off, the image would be located.
    deliver_fix(harness, mock_camera, reliable_publisher, make_fix(DATUM, 101, altitude=math.nan), "no_detail")
    assert send_image(mock_camera, image, 101.1).pose is None
    assert not call_localize(client, image, 101.2).status.ok

    deliver_fix(harness, mock_camera, reliable_publisher, make_fix(OUTSIDE_GEODETIC, 102), "outside_terrain")
    fix = make_fix(enu_to_geodetic(expected[:3, 3] + (25, -15, 0), DATUM), 103)
    deliver_fix(harness, mock_camera, reliable_publisher, fix, "no_detail")
    assert_pose(send_image(mock_camera, image, 103.1).pose, expected)
    assert_pose(call_localize(client, image, 103.2).pose, expected)

    response = send_image(mock_camera, image, 120)
    assert response.status.source == "tracked"
    assert_pose(response.pose, expected)
    assert wait_for_row(client, "gps", lambda row: "stale_fix: the nearest usable fix is -17 s" in row.message)
    mock_camera.destroy_publishers()
    for publisher in (best_effort_publisher, reliable_publisher):
        harness.node.destroy_publisher(publisher)


def test_node_swaps_to_a_terrain_map_and_locates_the_base_without_gps(client, map_path):
    harness, (image, _, map_from_camera) = client.harness, render_terrain_query(1)
    # The base is level, whatever the camera's pitch.
    map_from_base = make_pose(np.eye(3), map_from_camera[:3, 3] - BASE_FROM_CAMERA[:3, 3])
    publish_mounts(client, {"camera_optical": invert_pose(map_from_base) @ map_from_camera})
    client.activate_node(map=INDOOR_MAP_PATH, base_frame="base_link", max_repeats=0)
    mock_camera, fixes = MockCamera(harness), harness.collect_messages(NavSatFix, "reloc/fix")
    assert client.set_parameters(map=map_path).successful
    harness.wait_until(lambda: send_image(mock_camera, BLANK_IMAGE, 1).status.reason == "no_detail", "the mount")
    assert_pose(send_image(mock_camera, image, 200).pose, map_from_base)
    harness.wait_until(lambda: harness.spin_for(1, lambda: fixes) or not send_image(mock_camera, image, 201), "a fix")
    fix = fixes[0]
    error = geodetic_to_enu([fix.latitude, fix.longitude, fix.altitude], DATUM) - map_from_base[:3, 3]
    assert fix.header.frame_id == "base_link" and np.linalg.norm(error) < 200
    assert error @ np.linalg.solve(fix.position_covariance.reshape(3, 3), error) < 4**2

    # The node's own fix has a nearer stamp than the receiver's, and is not used.
    publisher = harness.node.create_publisher(NavSatFix, "gps/fix", 10)
    deliver_fix(harness, mock_camera, publisher, make_fix(OUTSIDE_GEODETIC, 195), "outside_terrain")
    assert wait_for_row(client, "gps", lambda row: "own_fix" in row.message, lambda: publisher.publish(fix))
    assert send_image(mock_camera, image, 202).status.reason == "outside_terrain"

    clouds = harness.collect_messages(PointCloud2, "reloc/map_points", LATCHED_QOS)
    harness.wait_until(lambda: clouds, "the map's points")
    points = np.frombuffer(clouds[-1].data, "<f4").reshape(-1, 3)[::97]
    x, y, heights = GridFrame(DATUM).convert_points_to_grid(points).T
    assert np.nanmax(np.abs(heights - sample_heights(get_terrain_map().terrain, x, y))) < 1 and np.ptp(x) > 15_000

    assert client.set_parameters(map=INDOOR_MAP_PATH).successful
    harness.wait_until(lambda: not publisher.get_subscription_count(), "the subscription to end")
    assert send_image(mock_camera, BLANK_IMAGE, 195.5).status.reason == "no_detail"
