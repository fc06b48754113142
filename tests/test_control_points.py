"""`reloc align --control-points`, with marks that are projections of known points into a released map's frames."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import Transformer

from alignment_scene import load_released_map, run_align, split_captures
from reloc_core import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.geometry.geodesy import enu_to_geodetic, geodetic_to_enu
from reloc_core.geometry.orientation import orient_camera
from reloc_core.poses import invert_pose, normalize_vectors, transform_points
from reloc_mapping.alignment.control_points.reader import read_control_points
from reloc_mapping.cache import Cache
from reloc_mapping.capture.frame import Frame
from reloc_mapping.fitting.rays import Rays
from reloc_mapping.stages.preprocessing import convert_to_pinhole
from reloc_sim.io.dataset import make_camera_info

TRUE_MAP, DATUM = load_released_map(), (46.5, 6.6, 400.0)
POINTS = np.array([(4, 1, 1), (1, 3.5, 2), (-2, 3.5, 0.2), (-4, 0, 1.5), (-1, -3.5, 0), (3, -3.5, 2), (4, -1, 0.1)])


def project_marks(source_map=TRUE_MAP, points=POINTS, camera=None, noise_pixels=0.0):
    """Rows of the point's index, the frame's index and the pixel: up to four for each point."""
    rng, marks = np.random.default_rng(0), []
    camera_from_map = np.array([invert_pose(pose) for pose in source_map.frame_poses])
    for point_index, point in enumerate(points):
        local_points = np.array([transform_points(pose, point) for pose in camera_from_map])
        pixels, visible_mask = (camera or source_map.camera).project_with_visibility(local_points, 5)
        indices, rays = np.flatnonzero(visible_mask), point - source_map.frame_poses[visible_mask, :3, 3]
        indices = indices[np.argsort(np.cross(point, normalize_vectors(rays))[:, 2])]  # from left to right
        indices = indices[np.unique(np.linspace(0, len(indices) - 1, 4).astype(int))]
        marks += [[point_index, index, rng.normal(pixels[index], noise_pixels)] for index in indices]
    return marks


@pytest.fixture
def align(capsys, tmp_path):
    def run_command(marks, *flags, coordinates=POINTS, source_map=TRUE_MAP, axes="x,y,z", names=TRUE_MAP.frame_names):
        rows = [",".join(map(str, [f"P{i}", names[frame], *pixel, *coordinates[i]])) for i, frame, pixel in marks]
        (tmp_path / "c.csv").write_text("\n".join([f"name,image,u,v,{axes}", *rows]))
        return run_align(capsys, tmp_path, source_map, "--control-points", tmp_path / "c.csv", *flags)

    return run_command


@pytest.fixture
def read_text(tmp_path):
    def read_points(text):
        (tmp_path / "c.txt").write_text(text)
        return read_control_points(tmp_path / "c.txt")

    return read_points


def assert_restored(aligned_map, tolerance=1e-4):
    np.testing.assert_allclose(aligned_map.frame_poses, TRUE_MAP.frame_poses, atol=tolerance)


def get_line(output, name):
    return next(line for line in output.splitlines() if line.startswith(f"{name}:"))


def replace_cameras(camera, keyframe_cameras):
    """TRUE_MAP with other cameras, and blank keyframes of their sizes."""
    jpegs = [cv2.imencode(".jpg", np.zeros(other.size[::-1], np.uint8))[1].ravel() for other in keyframe_cameras]
    keyframes = replace(
        TRUE_MAP.keyframes,
        cameras=np.array([[*other.size, other.fx, other.fy, other.cx, other.cy] for other in keyframe_cameras]),
        jpegs=np.concatenate(jpegs),
        jpeg_offsets=np.cumsum([0, *map(len, jpegs)]),
    )
    return replace(TRUE_MAP, camera=camera).replace_layers(keyframes=keyframes)


@settings(max_examples=20)
@given(st.integers(0, 1000))
def test_rays_triangulate_point_despite_wrong_ray(seed):
    rng = np.random.default_rng(seed)
    point = rng.normal(0, 1e6, 3)
    origins = rng.normal(point, 10, (5, 3))
    rays = Rays(origins, normalize_vectors(point - origins) * [[1], [1], [-1], [1], [1]], np.full(5, 500.0))
    inlier_mask = rays.select_inliers(3)
    assert inlier_mask.tolist() == [True, True, False, True, True]
    np.testing.assert_allclose(rays[inlier_mask].triangulate_point(), point, atol=1e-6, rtol=0)


def test_control_points_restore_map_and_cover_its_error(align):
    aligned, output = align(project_marks(noise_pixels=0.7))
    assert_restored(aligned, 0.03)
    assert aligned.metric and aligned.alignment.source == "7 control points" and output.count("from 4 marks\n") == 7
    for position, true_position in zip(aligned.frame_poses[:, :3, 3], TRUE_MAP.frame_poses[:, :3, 3]):
        covariance, error = aligned.alignment.compute_pose_covariance(position)[:3, :3], position - true_position
        assert error @ np.linalg.solve(covariance, error) < 7.8 and covariance.trace() < 0.06**2


def test_align_names_wrong_mark_and_wrong_coordinate(align):
    marks, coordinates = project_marks(), POINTS.copy()
    marks[1][2] += (0, 30)
    coordinates[3, 0] += 0.5
    marks[9][2] += (0, 30)
    aligned, output = align([*marks[:10], *marks[12:]], coordinates=coordinates)
    assert_restored(aligned)
    assert f"from 3 marks; wrong mark in {TRUE_MAP.frame_names[marks[1][1]]}" in get_line(output, "P0")
    assert get_line(output, "P2").count("wrong mark") == 1 and TRUE_MAP.frame_names[marks[9][1]] in get_line(
        output, "P2"
    )
    assert "0.500 m (x -0.500" in get_line(output, "P3") and "check its coordinates" in get_line(output, "P3")


@pytest.mark.parametrize(
    ("points", "coordinates", "expected"),
    [
        (POINTS[:2], POINTS, "only 2 of its 2 points"),
        (*[np.linspace((4, -1, 1), (4, 2, 1), 4)] * 2, "along one line"),
        (POINTS, POINTS[:, [1, 0, 2]], "mirror image"),
        (POINTS * (1, 1, 0), POINTS[:, [1, 0, 2]] * (1, 1, 0), "upside down"),
        (POINTS, POINTS[[0, 3, 5, 1, 6, 2, 4]], "poor fit"),
        (POINTS, POINTS * 0, "one position"),
    ],
)
def test_align_refuses_degenerate_control_points(align, points, coordinates, expected):
    assert expected in align(project_marks(points=points), coordinates=coordinates)[1]


def test_geodetic_datum_is_first_point_that_is_no_outlier(align):
    geodetic = enu_to_geodetic(POINTS, DATUM)
    geodetic[0, 0] += 1
    aligned, _ = align(project_marks(), "--ellipsoidal", coordinates=geodetic, axes="latitude,longitude,altitude")
    assert aligned.datum == pytest.approx(geodetic[1]) and aligned.vertical_datum == "ellipsoid"
    assert aligned.alignment.is_georeference


def test_gcp_list_in_utm_gives_true_north_and_metres(capsys, tmp_path):
    latitudes, longitudes, heights = enu_to_geodetic(POINTS, DATUM).T
    utm = np.c_[*Transformer.from_crs(4326, 32632).transform(latitudes, longitudes), heights]
    rows = ["\t".join(map(str, [*utm[i], *pixel, TRUE_MAP.frame_names[frame]])) for i, frame, pixel in project_marks()]
    (tmp_path / "gcp_list.txt").write_text("\n".join(["WGS84 UTM 32N", *rows, rows[0][:-4] + "x.jpg"]))
    aligned, output = run_align(capsys, tmp_path, TRUE_MAP, "--control-points", tmp_path / "gcp_list.txt")
    actual = geodetic_to_enu(enu_to_geodetic(aligned.frame_poses[:, :3, 3], aligned.datum), DATUM)
    np.testing.assert_allclose(actual, TRUE_MAP.frame_poses[:, :3, 3], atol=1e-4)
    assert "skipped 1 marks in images that are not among the map's frames" in output


def test_marks_are_in_original_distorted_images(align, tmp_path):
    camera = Camera(2000, 1501, 1400, 1390, 1010, 745, distortion=(0.15, -0.02, 0.001, 0))
    cv2.imwrite(tmp_path / "a.jpg", np.zeros(camera.size[::-1], np.uint8))
    keyframe = convert_to_pinhole(Frame("a", camera, np.eye(4), tmp_path / "a.jpg"), Cache(tmp_path))
    source_map = replace_cameras(camera, [keyframe.camera] * 4)
    assert_restored(align(project_marks(source_map), source_map=source_map)[0])


def test_marks_may_be_in_stored_or_displayed_orientation(align):
    camera = orient_camera(replace(TRUE_MAP.camera, cx=150), 6)
    source_map = replace_cameras(camera, [camera] * 4)
    source_map = source_map.replace_layers(landmarks=replace(TRUE_MAP.landmarks, pixels=TRUE_MAP.landmarks.pixels / 2))
    marks = project_marks(source_map)
    assert_restored(align(marks, source_map=source_map)[0])
    aligned, output = align([[i, frame, (y, 239 - x)] for i, frame, (x, y) in marks], source_map=source_map)
    assert_restored(aligned)
    assert "as stored" in output


def test_marks_from_another_camera_need_its_calibration(align, tmp_path):
    other_camera = replace(TRUE_MAP.camera, fx=225, fy=225)
    source_map = split_captures(replace_cameras(TRUE_MAP.camera, [TRUE_MAP.camera, other_camera] * 2))
    marks = project_marks(replace(TRUE_MAP, local_poses=TRUE_MAP.local_poses[1::2]), camera=other_camera)
    align_marks = partial(align, marks, source_map=source_map)
    assert "or give --capture" in align_marks()[1]
    assert "whose camera the map does not store" in align_marks("--capture", 1)[1]
    (tmp_path / "camera.yaml").write_text(yaml.safe_dump(make_camera_info(other_camera)))
    assert_restored(align_marks("--capture", 1, "--camera", tmp_path / "camera.yaml")[0])


def test_align_refuses_marks_of_larger_images(align):
    assert "outside the 320×240 image" in align([[i, frame, 2 * pixel] for i, frame, pixel in project_marks()])[1]


@given(
    st.permutations(range(7)),
    st.sampled_from(",;\t"),
    st.sampled_from(["point", "GCP Label", "name", "label", "id"]),
    st.sampled_from(["u|v", "pixel_x|pixel_y", "px|py", "x [px]|y [px]", "Image X|Image Y", "column|row", "im_x|im_y"]),
    st.sampled_from(["x|y|z", "Easting|Northing|Height (m)", "geo_x|geo_y|geo_z"]),
)
def test_reader_finds_columns_by_name_in_any_order(tmp_path_factory, order, delimiter, point, pixel, position):
    rows = [f"{point}|image|{pixel}|{position}".split("|"), ["7", "a b.jpg", "10.5", "20", "1", "2", "3.5"]]
    path = tmp_path_factory.getbasetemp() / "points.csv"
    path.write_text("\n".join(delimiter.join(row[index] for index in order) for row in rows))
    (actual,) = read_control_points(path).points
    assert (actual.name, actual.coordinates.tolist()) == ("7", [1, 2, 3.5])
    assert (actual.marks[0].image_name, actual.marks[0].pixel.tolist()) == ("a b.jpg", [10.5, 20])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("EPSG:4326\n6.6 46.5 400 1 2 a.jpg gcp1 extra\n6.6 46.5 400 3 4 b.jpg gcp1", DATUM),
        ("+proj=utm +zone=32 +south +ellps=GRS80 +units=m\n500000 1e7 5 1 2 a.jpg", (0, 9, 5)),
        ("+proj=utm +zone=32 +datum=WGS84 +units=ft +vunits=ft\n1640419.9475 0 10 1 2 a.jpg", (0, 9, 3.048)),
        ("EPSG:32632,,,,,\nimage,u,v,northing,easting,height\na.jpg,1,2,0,500000,5", (0, 9, 5)),
    ],
)
def test_reader_converts_from_crs(read_text, text, expected):
    (point,) = read_text(text).points
    np.testing.assert_allclose(point.coordinates, expected, atol=1e-8)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.jpg 1 2 3 4 5", "has no header"),
        ("image x y z\na.jpg 1 2 3", "no column for pixel_x"),
        ("point image u v x y z\nA a.jpg 1 2 3 4 5\na b.jpg 1 2 3 4 6", "line 3: a has other coordinates"),
        ("EPSG:99999\n1 2 3 4 5 a.jpg", "no CRS that converts"),
        ("+proj=utm +zone=32 +ellps=bessel\n1 2 3 4 5 a.jpg", "no CRS that converts"),
        ("EPSG:4978\n1 2 3 4 5 a.jpg", "no projected or geographic"),
        ("EPSG:2230\n1 2 3 4 5 a.jpg", "no unit of height"),
        ("EPSG:4326\n34 -119 3 4 5 a.jpg", "longitude first"),
        ("EPSG:4326\n34 19 NaN 4 5 a.jpg", "line 2: z is 'NaN'"),
        pytest.param("a.jpg 1 2 3 4 5\n" * 10_001, "limit of 10,000 lines", id="long"),
        ("EPSG:4326\n34 19 3 4 5", "has 5 columns"),
    ],
)
def test_reader_refuses_unusable_file(read_text, text, expected):
    with pytest.raises(RelocError, match=expected):
        read_text(text)
