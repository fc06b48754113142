"""GPS tags, from EXIF to the capture's frame and the node's fix."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from scipy.spatial.transform import Rotation

from reloc_core import Camera
from reloc_core.geometry.geodesy import enu_to_geodetic, geodetic_to_enu
from reloc_core.poses import Similarity, compute_pose_delta, make_look_at_pose
from reloc_mapping.cache import CHECKSUM_BYTES
from reloc_mapping.capture import Capture
from reloc_mapping.capture.cache import load_or_compute_capture
from reloc_mapping.capture.formats import CaptureOptions
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.sfm.exif import PhotoTags, read_tags
from reloc_mapping.capture.sfm.gps import compute_enu_positions, georeference_capture
from reloc_mapping.evaluation.metrics import compute_ellipsoid_ratios

DATUM = (45.0, 179.9999, 900.0)  # the tags straddle the antimeridian
ANGLES = np.linspace(0, 5.5, 15)
POSITIONS = np.c_[40 * np.cos(ANGLES), 40 * np.sin(ANGLES), 6 * np.cos(ANGLES)]  # on a slope of 8.5°
POSES = np.array([make_look_at_pose(position, (0, 0, position[2]), (0, 0, 1)) for position in POSITIONS])
SFM_FROM_ENU = Similarity(0.3, Rotation.from_rotvec([1, 2, 0.5]).as_matrix())
FRAMES = [
    Frame(f"{i}.jpg", Camera(8, 8, 8, 8, 4, 4), SFM_FROM_ENU.transform_pose(pose), Path(__file__))
    for i, pose in enumerate(POSES)
]


def make_tags(geodetic):
    return {frame.name: PhotoTags(geodetic=tuple(row)) for frame, row in zip(FRAMES, geodetic.tolist())}


def georeference_frames(tags):
    return georeference_capture(Capture(Path(), FRAMES, metric=False), tags)


def compute_errors(capture):
    datum_offset = Similarity(translation=geodetic_to_enu(np.nan_to_num(capture.datum, nan=DATUM[2]), DATUM))
    return np.array(
        [
            compute_pose_delta(datum_offset.transform_pose(frame.map_from_camera), pose)
            for frame, pose in zip(capture.frames, POSES)
        ]
    )


@pytest.mark.parametrize(
    ("version", "fields", "expected_altitude", "expected_datum"),
    [
        (b"0232", {GPS.GPSAltitudeRef: b"\0"}, 20, "sea_level"),
        (b"0232", {GPS.GPSAltitudeRef: b"\1"}, -20, "sea_level"),
        (b"0300", {GPS.GPSAltitudeRef: b"\0"}, 20, "ellipsoid"),
        (b"0300", {GPS.GPSAltitudeRef: b"\1"}, -20, "ellipsoid"),
        (b"0300", {GPS.GPSAltitudeRef: b"\2"}, 20, "sea_level"),
        (b"0300", {GPS.GPSAltitudeRef: b"\3"}, -20, "sea_level"),
        (b"0300", {}, 20, "sea_level"),
        (b"0232", {GPS.GPSAltitude: 0.0}, np.nan, "sea_level"),
        (b"0232", {GPS.GPSMeasureMode: "2"}, np.nan, "sea_level"),
    ],
)
def test_read_tags_interprets_altitude(tmp_path, version, fields, expected_altitude, expected_datum):
    exif = Image.Exif()
    exif[IFD.Exif] = {Base.ExifVersion: version}
    position = {GPS.GPSLatitudeRef: "s", GPS.GPSLatitude: (45, 30, 0), GPS.GPSLongitude: (10, 0, 36)}
    exif[IFD.GPSInfo] = position | {GPS.GPSAltitude: 20.0} | fields
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", exif=exif)
    tags = read_tags(tmp_path / "a.jpg")
    np.testing.assert_allclose(tags.geodetic, (-45.5, 10.01, expected_altitude))
    assert tags.vertical_datum == expected_datum


@pytest.mark.parametrize(("stale_count", "offset_meters"), [(1, 300_000), (9, 300_000), (1, 60), (5, 300)])
def test_georeference_capture_takes_datum_from_first_inlier(stale_count, offset_meters):
    geodetic = enu_to_geodetic(POSITIONS, DATUM)
    geodetic[:stale_count] = (DATUM[0] + offset_meters / 111_132, *DATUM[1:])
    capture = georeference_frames(make_tags(geodetic))
    assert capture.datum == tuple(geodetic[stale_count])
    assert f"ignored the GPS tags of {stale_count} photos (0.jpg" in capture.notes[0]
    assert np.abs(compute_errors(capture)).max() < 1e-3


def test_compute_enu_positions_omits_stale_tags_and_unknown_altitudes():
    geodetic = enu_to_geodetic(POSITIONS, DATUM)
    geodetic[0, 0], geodetic[1, 2] = 48, np.nan
    tags = make_tags(geodetic)
    tags["2.jpg"] = replace(tags["2.jpg"], vertical_datum="ellipsoid")
    positions, datum = compute_enu_positions(tags)
    assert (list(positions), datum) == (list(tags)[3:], tuple(geodetic[3]))
    np.testing.assert_allclose([*positions.values()], POSITIONS[3:] - POSITIONS[3], atol=1e-3)


@pytest.mark.parametrize(("missing_count", "expected_datum"), [(7, "sea_level"), (14, "sea_level"), (15, "unknown")])
def test_georeference_capture_keeps_slope_when_altitudes_are_missing(missing_count, expected_datum):
    geodetic = enu_to_geodetic(POSITIONS, DATUM)
    geodetic[:missing_count, 2] = np.nan
    capture = georeference_frames(make_tags(geodetic))
    errors = compute_errors(capture)
    assert capture.vertical_datum == expected_datum
    assert np.isnan(capture.datum[2]) == (expected_datum == "unknown")
    assert np.abs(errors[:, 3:]).max() < 1e-3
    assert np.abs(errors[:, :2]).max() < 0.02 and (expected_datum == "unknown" or np.abs(errors[:, 2]).max() < 0.02)


def test_georeference_capture_levels_collinear_track_when_only_some_photos_have_gimbal_pitch():
    poses = [make_look_at_pose((10 * i, 0, 0), (10 * i, 1, -1), (0, 0, 1)) for i in range(len(FRAMES))]
    frames = [replace(frame, map_from_camera=SFM_FROM_ENU.transform_pose(pose)) for frame, pose in zip(FRAMES, poses)]
    tags = make_tags(enu_to_geodetic(np.array(poses)[:, :3, 3], DATUM))
    tags |= {name: replace(tags[name], pitch=-45.0) for name in list(tags)[::2]}
    capture = georeference_capture(Capture(Path(), frames, metric=False), tags)
    np.testing.assert_allclose(capture.frames[0].map_from_camera, poses[0], atol=1e-3)


def test_georeference_capture_covariance_covers_error():
    rng, errors, covariances = np.random.default_rng(0), [], []
    for _ in range(15):
        capture = georeference_frames(make_tags(enu_to_geodetic(rng.normal(POSITIONS, (1.5, 1.5, 3)), DATUM)))
        errors.append(compute_errors(capture)[0])
        covariances.append(capture.alignment.compute_pose_covariance(capture.frames[0].map_from_camera[:3, 3]))
    ratios = compute_ellipsoid_ratios(np.array(errors), np.array(covariances))
    assert (ratios < 1).mean(axis=1).min() > 0.9 and np.median(ratios) > 0.1


@pytest.mark.parametrize(
    "corrupt_data",
    [
        lambda data: data,
        lambda data: data[:100],
        lambda data: b"[]",
        lambda data: b"[" * 100_000,
        lambda data: data.replace(b"179.", b"178."),
        lambda data: data[CHECKSUM_BYTES:],
    ],
)
def test_cached_capture_is_recomputed_only_when_corrupt(tmp_path, corrupt_data):
    expected, calls = georeference_frames(make_tags(enu_to_geodetic(POSITIONS, DATUM))), []

    def read_capture():
        return load_or_compute_capture(
            tmp_path, tmp_path / "cache", CaptureOptions(), lambda path: calls.append(path) or expected
        )

    read_capture()
    data = (entry_path := calls[0] / "capture").read_bytes()
    entry_path.write_bytes(corrupt_data(data))
    actual = read_capture()
    assert len(calls) == (1 if corrupt_data(data) == data else 2)
    assert (actual.datum, actual.vertical_datum) == (expected.datum, "sea_level")
    np.testing.assert_equal(vars(actual.alignment), vars(expected.alignment))
