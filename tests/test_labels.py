"""`reloc label`: reading places, their visibility, the layouts, the text, and the command."""

import json
from itertools import pairwise
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from PIL.ExifTags import Base

from command_runner import run_cli
from reloc_core import Camera, RelocError
from reloc_core.geometry.geodesy import describe_geodetic_pose
from reloc_core.map.terrain_layers import Terrain
from reloc_mapping.capture.video_file import read_video_frames
from reloc_mapping.labeling.output import is_labeled_file, write_video
from reloc_mapping.labeling.places_file import read_places
from reloc_terrain.frames import GridFrame
from reloc_terrain.labels import text
from reloc_terrain.labels.drawing import draw_labels
from reloc_terrain.labels.layout import LAYOUTS, place_labels_offline, place_labels_online
from reloc_terrain.labels.places import Places, convert_places_to_grid
from reloc_terrain.labels.rows import ROW_COUNT, Rows
from reloc_terrain.labels.text import TextRenderer, normalize_text
from reloc_terrain.labels.visibility import MAX_STRIP_PLACE_COUNT, STRIP_COUNT, AnchorFinder
from reloc_terrain.rendering.view import make_camera_pose, render_view
from terrain_scene import CAMERA, DATUM, get_terrain_map, render_terrain_query

flight = SimpleNamespace(**run_path(Path(__file__).parents[1] / "benchmarks/label_flight.py"))
ROWS = Rows(640, 480)
TERRAIN_MAP_NAME = "terrain.reloc"


def make_feature(properties, coordinates, geometry_type="Point"):
    return {
        "type": "Feature",
        "properties": properties,
        "geometry": {"type": geometry_type, "coordinates": coordinates},
    }


def write_geojson(path, *features):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def make_terrain(profile, cell_size=50.0):
    """Heights that vary along y only."""
    heights = np.tile(np.array(profile, np.float32)[:, None], 21)
    return Terrain(heights, cell_size, np.zeros(heights.shape, bool))


def find_northward_anchors(terrain, position, points, previous_indices=()):
    finder = AnchorFinder(terrain, np.array(points, float))
    return finder.find_anchors(CAMERA, make_camera_pose(np.array(position, float), 0), previous_indices)


@pytest.mark.parametrize(
    ("content", "elevation"),
    [
        ('name,lat,lon,ele\n"Palü, Piz",46.4,9.9,3900\n007,46.5,9.8,\n', 3900),
        (
            "id;image;Longitude;Latitude;Peak name;Elevation (ft)\n1;a.jpg;9,9;46,4;Palü, Piz;1000\n2;;9,8;46,5;007;-",
            304.8,
        ),
        ("X\tY\tname_de\tname\n9.9\t46.4\tx\tPalü, Piz\n9.8\t46.5\ty\t007\n", np.nan),
    ],
)
def test_reads_table_with_optional_elevation(tmp_path, content, elevation):
    (path := tmp_path / "places.csv").write_text(content)
    places = read_places(path)
    assert places.names == ["Palü, Piz", "007"]
    np.testing.assert_allclose(places.coordinates, [[9.9, 46.4, elevation], [9.8, 46.5, np.nan]])


def test_reads_geojson_points_and_reports_skipped_features(tmp_path, capsys):
    path = write_geojson(
        tmp_path / "places.geojson",
        make_feature({"NAME": "Piz\nPalu\u0308\x1b\u202e", "ele": "3900"}, [9.9, 46.4, 0]),
        make_feature({"name": None, "title": 2962}, [[9.8, 46.5, 2962]], "MultiPoint"),
        make_feature(None, [9.7, 46.6]),
        make_feature({"name": "Trail"}, [[9.7, 46.6], [9.8, 46.6]], "LineString"),
    )
    places = read_places(path)
    assert places.names == ["Piz Palü", "2962"]
    assert places.coordinates.tolist() == [[9.9, 46.4, 3900], [9.8, 46.5, 2962]]
    assert [line.partition("skipped ")[2] for line in capsys.readouterr().err.splitlines()] == [
        "1 features that are not points",
        "1 places with no name",
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Palü,46.4,9.9\n", "no header; name the columns as in: name longitude"),
        ("a.csv", "lat,lon,ele\n46.4,9.9,1\n", "no column for name"),
        ("a.csv", "name,x,y\nPalü,570000,5140000\n", "line 2: .* out of range"),
        ("a.csv", "name,lat,lon\nPalü,46.4,9.9\nRoseg,north,9.9\n", "line 3: latitude is 'north'"),
        ("a.json", "{", "not valid JSON"),
        ("a.json", "[]", "no GeoJSON FeatureCollection"),
        ("a.json", '{"features": []}', "no point with a name"),
        ("a.json", json.dumps(make_feature({"name": "Palü"}, [9.9])), "feature 1: has the coordinates"),
    ],
)
def test_rejects_invalid_places(tmp_path, name, content, message):
    (path := tmp_path / name).write_text(content)
    with pytest.raises(RelocError, match=f"{name}.*{message}"):
        read_places(path)


JSON_VALUES = st.recursive(st.none() | st.booleans() | st.floats() | st.integers() | st.text(), st.lists, max_leaves=4)


@given(name=JSON_VALUES, elevation=JSON_VALUES, position=st.just([9.9, 46.4]) | JSON_VALUES)
def test_any_feature_is_read_or_rejected(tmp_path_factory, name, elevation, position):
    path = tmp_path_factory.getbasetemp() / "feature.geojson"
    try:
        places = read_places(write_geojson(path, make_feature({"name": name, "ele": elevation}, position)))
    except RelocError as error:
        assert str(path) in str(error)
    else:
        assert np.isfinite(places.coordinates[:, :2]).all() and places.names == [normalize_text(places.names[0])]


def test_places_lie_on_the_model_in_order_of_elevation_without_duplicates():
    terrain = make_terrain(np.full(101, 1000))
    terrain.heights[70, 10] = 1100  # at x = 0, y = 1000
    points = [(0, -1000, np.nan), (40, 1040, 1180), (0, 0, 1500), (60, -1050, 0), (0, -2000, 990), (9000, 0, 0)]
    names = ["Hut", "Summit", "Balloon", "Hut", "Hut", "Outside"]
    places = convert_places_to_grid(
        Places(names, flight.make_places(np.array(points), DATUM).coordinates), terrain, DATUM
    )
    assert (places.names, places.outside_count, places.airborne_names) == (
        ["Balloon", "Summit", "Hut", "Hut"],
        1,
        ["Balloon"],
    )
    np.testing.assert_allclose(
        places.points, [(0, 0, 1500), (0, 1000, 1100), (0, -1000, 1000), (0, -2000, 1000)], atol=0.01
    )


@pytest.mark.parametrize(("point", "message"), [((0, 0, 3281), "as feet"), ((9000, 0, 1000), "no place inside")])
def test_rejects_places_that_do_not_fit_the_terrain(point, message):
    with pytest.raises(RelocError, match=message):
        convert_places_to_grid(flight.make_places(np.array([point] * 3), DATUM), make_terrain([1000] * 21), DATUM)


def test_sea_hides_a_place_by_curvature_less_refraction():
    # From 100 m, the horizon is 38.3 km away, and hides 32 m at 60 km; without refraction it would hide 46 m.
    points = [(0, 30_000, 25), (0, 30_000, 35), (0, -20_000, 0)]
    assert list(find_northward_anchors(make_terrain(np.zeros(141), 500), (0, -30_000, 100), points)) == [1, 2]


def test_ridge_hides_a_place_and_a_marginal_one_keeps_its_state():
    terrain = make_terrain(np.interp(range(101), (45, 50, 55), (0, 100, 0)))  # The model's error is 6 m at the crest.
    points = [(0, 150, 40), (0, 2000, 95), (0, 2000, 108), (0, 2000, 130)]
    assert list(find_northward_anchors(terrain, (0, -2000, 100), points)) == [3]
    assert list(find_northward_anchors(terrain, (0, -2000, 100), points, range(4))) == [2, 3]


def test_anchors_of_many_places_are_on_their_rendered_pixels():
    terrain, camera = get_terrain_map().terrain, Camera(64, 48, 55, 55, 31.5, 23.5, distortion=(-0.1,))
    pose = make_camera_pose(np.array([0, -3000, 1500.0]), 20, -20, 5)
    points = render_view(terrain, camera, pose).points[1:-1, 1:-1]
    is_ground = np.isfinite(points).all(axis=-1)
    anchors = AnchorFinder(terrain, points[is_ground]).find_anchors(camera, pose)
    assert 100 < len(anchors) <= STRIP_COUNT * MAX_STRIP_PLACE_COUNT
    pixels = camera.make_pixel_grid()[1:-1, 1:-1][is_ground]
    np.testing.assert_allclose(list(anchors.values()), pixels[list(anchors)], atol=0.5)


def test_flight_has_no_hidden_labels_and_half_the_movement():
    (world, model), random = flight.generate_world(0, subdivision=2), np.random.default_rng(0)
    poses, camera, rows = flight.make_flight(world, 60), flight.FLIGHT_CAMERA, Rows(*flight.FLIGHT_CAMERA.size)
    summits = flight.list_summits(world)
    places = flight.make_places(summits, DATUM)
    grid_places = convert_places_to_grid(places, model, DATUM)
    finder, frames = AnchorFinder(model, grid_places.points), [{}]
    for pose in poses:
        frames.append(finder.find_anchors(camera, flight.add_pose_noise(pose, random), frames[-1]))
    for pose, anchors in zip(poses[::20], frames[1::20]):
        visible_summits = summits[[places.names.index(grid_places.names[index]) for index in anchors]]
        assert min(flight.compute_clearance(world, pose[:3, 3], summit) for summit in visible_summits) > 0
    baseline = flight.place_labels_alone(frames[1:], lambda _: 150, rows)
    for place_labels in LAYOUTS.values():
        labeling = list(place_labels(frames[1:], lambda _: 150, rows))
        assert sum(map(len, labeling)) > 0.9 * sum(map(len, baseline))
        assert flight.list_movements(labeling).mean() < flight.list_movements(baseline).mean() / 2


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=10)
@given(seed=st.integers(0, 2**32), width=st.integers(60, 900), height=st.integers(20, 600))
def test_labels_never_overlap_and_move_one_row_at_most(layout, seed, width, height):
    random, rows = np.random.default_rng(seed), Rows(width, height)
    pixels = (random.random((25, 2)) + random.normal(0, 0.03, (6, 25, 2)).cumsum(axis=0)).clip(0, 1) * (
        width - 1,
        height - 1,
    )
    frames = [{index: tuple(pixel) for index, pixel in enumerate(frame) if random.random() < 0.9} for frame in pixels]
    widths = random.integers(10, rows.max_label_width, 25).tolist()
    labeling = list(LAYOUTS[layout](frames, widths.__getitem__, rows))
    for anchors, labels in zip(frames, labeling, strict=True):
        assert flight.count_overlaps(labels) == 0
        for index, x, y, left, top, right, bottom in labels:
            assert anchors[index] == (x, y) and left - 0.5 <= x <= right + 0.5 and not top <= y <= bottom
            assert left >= 0 and right == left + widths[index] <= width and bottom <= height
    for tops, next_tops in pairwise({label.place_index: label.top for label in labels} for labels in labeling):
        assert all(
            abs(tops[index] - next_tops[index]) <= rows.label_height + rows.gap for index in tops.keys() & next_tops
        )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_important_place_displaces_a_label_when_the_rows_are_full(layout):
    rows = Rows(640, 25)  # one row
    frames = [{1: (20.0, 24.0)}] * 5 + [{0: (21.0, 24.0), 1: (20.0, 24.0)}] * 40
    assert [label.place_index for label in list(LAYOUTS[layout](frames, lambda _: 100, rows))[-1]] == [0]


def test_crowded_photo_keeps_the_most_important_places():
    (labels,) = place_labels_offline([{index: (300.0 - index, 400.0) for index in range(30)}], lambda _: 200, ROWS)
    assert len(labels) <= 2 * ROW_COUNT and [label.place_index for label in labels[:4]] == [0, 1, 2, 3]


def test_only_the_offline_layout_omits_a_brief_appearance():
    frames = [{}] * 3 + [{0: (300.0, 400.0)}] * 3 + [{}] * 3
    assert not any(place_labels_offline(frames, lambda _: 100, ROWS))
    assert sum(map(len, place_labels_online(iter(frames), lambda _: 100, ROWS))) == 3


@pytest.mark.parametrize("font_names", [text.SYSTEM_FONT_NAMES, ()])
def test_text_has_accents_with_or_without_system_fonts(monkeypatch, font_names):
    monkeypatch.setattr(text, "SYSTEM_FONT_NAMES", font_names)
    renderer = TextRenderer()
    assert renderer.select_font("Großer Čierny? Эльбрус…")[1] == 0 and renderer.select_font("Peak \U0010fffd")[1] == 1
    assert renderer.render_text("ÄÖÜ", ROWS).sum() > renderer.render_text("AOU", ROWS).sum() > 0
    for name in ("W" * 10**6, "a" + "\u0301" * 500, "\ud800\0{0}%s"):
        opacity = renderer.render_text(normalize_text(name), ROWS)
        (labels,) = place_labels_offline([{0: (639.0, 400.0)}], [opacity.shape[1]].__getitem__, ROWS)
        assert opacity.shape[1] <= ROWS.max_label_width
        assert draw_labels(np.zeros((480, 640, 3), np.uint8), labels, [opacity])[:20].max() > 150


def test_video_keeps_irregular_stamps_and_pads_odd_sides(tmp_path):
    image = np.full((33, 47, 3), (200, 100, 30), np.uint8)
    write_video(path := tmp_path / "a.mp4", [image] * 4, [1e9, 1e9 + 0.1, 1e9 + 0.1, 1e9 + 0.35])
    frames = list(read_video_frames(path))
    assert [frame.stamp for frame in frames] == pytest.approx([0, 0.1, 0.1, 0.35], abs=1e-3)
    np.testing.assert_allclose(frames[0].pixels, np.full((34, 48, 3), image[0, 0]), atol=6)
    assert is_labeled_file(path)


@pytest.fixture(scope="module")
def scene_directory(tmp_path_factory):
    """A map, a calibration, and places: one below the skyline in column 256, and one behind the camera."""
    directory, (_, _, pose) = tmp_path_factory.mktemp("labels"), render_terrain_query()
    get_terrain_map().save(directory / TERRAIN_MAP_NAME)
    calibration = {"image_width": 512, "image_height": 384, "camera_matrix": {"data": CAMERA.matrix.ravel().tolist()}}
    (directory / "camera.yaml").write_text(json.dumps(calibration))
    grid_pose = GridFrame(DATUM).convert_pose_to_grid(pose)
    points = render_view(get_terrain_map().terrain, CAMERA.crop_intrinsics(256, 0, 1, 384), grid_pose).points[:, 0]
    point = points[np.isfinite(points[:, 0])][2]
    coordinates = flight.make_places(np.array([point, 2 * grid_pose[:3, 3] - point]), DATUM).coordinates[:, :2].tolist()
    write_geojson(
        directory / "places.geojson",
        *map(make_feature, [{"name": "Palü \U0010fffd"}, {"name": "Behind"}], coordinates, strict=True),
    )
    return directory


@pytest.fixture
def run_label(scene_directory, capsys, tmp_path, monkeypatch):
    """Runs the command in `tmp_path`, which holds the photo and a blank image."""
    image, _, pose = render_terrain_query()
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("photo.png", image)
    cv2.imwrite("blank.png", np.full_like(image, 128))
    options = [
        *("--near", "{latitude},{longitude}".format_map(describe_geodetic_pose(pose, DATUM)), "--radius", 50),
        *("--camera", scene_directory / "camera.yaml", "--places", scene_directory / "places.geojson"),
    ]
    return lambda *arguments, map_path=scene_directory / TERRAIN_MAP_NAME: run_cli(
        capsys, "label", map_path, *options, *arguments
    )


def find_label_columns(labeled_image, image):
    """The columns in which the first row of labels has changed the image."""
    return np.flatnonzero(np.abs(labeled_image[5].astype(int) - image[5]).max(axis=1) > 30)


def test_command_labels_a_rotated_photo_and_no_refused_one(run_label):
    image, exif = render_terrain_query()[0], Image.Exif()
    exif[Base.Orientation] = 6
    Image.fromarray(np.rot90(image[..., ::-1])).save("photo.jpg", exif=exif, quality=98)
    status, output, errors = run_label("photo.jpg", "blank.png", "--out", "labeled")
    assert status == 0 and "1 of 2 places labelled; 1 of 2 images were refused" in output
    assert "No font has all characters of Palü" in errors
    assert find_label_columns(cv2.imread("labeled/photo.jpg"), image).mean() == pytest.approx(256, abs=8)
    assert np.ptp(cv2.imread("labeled/blank.jpg")) == 0 and is_labeled_file(Path("labeled/photo.jpg"))


def test_command_tracks_a_video_and_replaces_its_earlier_output(run_label):
    images = [cv2.imread(name) for name in ("photo.png", "photo.png", "blank.png")]
    write_video(Path("flight.mp4"), images, [0, 0.04, 0.08])
    Path("labeled.mp4").write_bytes(Path("flight.mp4").read_bytes())
    status, output, _ = run_label("flight.mp4", "--out", "labeled.mp4", "--layout", "online")
    assert status == 0 and "(tracked" in output and "1 of 3 images were refused" in output
    frames = list(read_video_frames(Path("labeled.mp4")))
    assert [len(find_label_columns(frame.pixels, image)) > 20 for frame, image in zip(frames, images)] == [
        True,
        True,
        False,
    ]
    with av.open("labeled.mp4") as container:
        assert container.streams.video[0].average_rate == 25


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("photo.png --out photo.png", "is also an input"),
        ("photo.png --out blank.png", "is not a file that reloc label wrote"),
        ("photo.png --out .", "is not an empty directory"),
        (". --out labeled", "is among the images"),
        ("photo.png blank.png --out a.jpg", "takes exactly one photo"),
        ("photo.png --out a.mp4", "takes exactly one video"),
        ("photo.png --out a.mov", "format cannot be written"),
        ("photo.png --out a.jpg --font blank.png", "is no font"),
        ("blank.png --out labeled", "no image was located"),
    ],
)
def test_command_fails_without_writing(run_label, tmp_path, arguments, message):
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, errors = run_label(*arguments.split())
    assert status == 1 and message in errors
    assert contents == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_command_rejects_the_map_of_a_capture(run_label):
    status, _, errors = run_label("photo.png", "--out", "a.jpg", map_path=Path(__file__).with_name("format-2.reloc"))
    assert status == 1 and errors.count("\n") == 1 and "is not a terrain map" in errors
