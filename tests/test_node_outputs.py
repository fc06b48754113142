"""How the node divides a GPS fit's covariance between reloc/pose and reloc/fix."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sensor_msgs.msg import Image

from capture_files import BASE_FROM_CAMERA
from reloc_core import Localizer, Map
from reloc_core.map.alignment_uncertainty import AlignmentUncertainty
from reloc_core.poses import invert_pose
from reloc_core.transforms import transform_pose_with_covariance
from reloc_node.relocalizer.camera_subscriber import ReceivedImage
from reloc_node.relocalizer.floors.floor import Floor
from reloc_node.relocalizer.outputs import make_fix_message, make_result_pose_message
from reloc_node.relocalizer.processing_result import ProcessingResult
from reloc_node.relocalizer.settings import Settings


@pytest.fixture(scope="module")
def released_map():
    return replace(Map.load(Path(__file__).with_name("format-2.reloc")), datum=(46.5, 6.6, 400.0))


def locate_keyframe(loaded_map):
    floor = Floor("", "map", Localizer(loaded_map))
    result = floor.localizer.locate(loaded_map.keyframes.decode_image(1))
    estimate = transform_pose_with_covariance(result.map_from_camera, result.covariance, invert_pose(BASE_FROM_CAMERA))
    return ProcessingResult(ReceivedImage(Image(), None, False, 0.0), floor=floor, result=result, estimate=estimate)


def add_alignment(loaded_map, is_georeference):
    covariance = np.diag([4, 36, 9, 1e-4, 1e-4, 1e-4, 1e-4])
    return replace(
        loaded_map, alignment=AlignmentUncertainty(np.zeros(3), covariance, "", is_georeference=is_georeference)
    )


def test_pose_includes_alignment_error_unless_georeferenced(released_map):
    maps = released_map, add_alignment(released_map, True), add_alignment(released_map, False)
    baseline, georeferenced, locally_aligned = (
        make_result_pose_message(locate_keyframe(loaded_map)).pose.covariance for loaded_map in maps
    )
    np.testing.assert_allclose(georeferenced, baseline, atol=1e-12)
    assert locally_aligned[0] == pytest.approx(4, abs=0.01)


@pytest.mark.parametrize(
    ("vertical_datum", "datum_sigma", "expected"),
    [("ellipsoid", 5.0, (25, 36, 25)), ("ellipsoid", 0.0, (4, 36, 9)), ("sea_level", 5.0, (25, 36, 25))],
)
def test_fix_counts_each_error_once(released_map, vertical_datum, datum_sigma, expected):
    loaded_map = replace(add_alignment(released_map, True), vertical_datum=vertical_datum)
    fix = make_fix_message(locate_keyframe(loaded_map), loaded_map, Settings(datum_sigma=datum_sigma))
    np.testing.assert_allclose(fix.position_covariance[::4], expected, atol=0.01)


def test_fix_has_nan_altitude_when_datum_has_none(released_map):
    loaded_map = replace(released_map, datum=(46.5, 6.6, np.nan), vertical_datum="unknown")
    fix = make_fix_message(locate_keyframe(loaded_map), loaded_map, Settings())
    np.testing.assert_allclose([fix.latitude, fix.longitude, fix.altitude], loaded_map.datum, atol=1e-4)


@pytest.mark.parametrize(("vertical_datum", "expected"), [("ellipsoid", 400.0), ("sea_level", np.nan), (None, np.nan)])
def test_fix_altitude_is_ellipsoidal_or_nan(released_map, vertical_datum, expected):
    loaded_map = replace(released_map, vertical_datum=vertical_datum)
    processed = locate_keyframe(loaded_map)
    fix = make_fix_message(processed, loaded_map, Settings())
    np.testing.assert_allclose(fix.altitude, expected + processed.estimate[0][2, 3], atol=1e-3)
    assert np.isfinite([fix.latitude, fix.longitude, *fix.position_covariance]).all()
