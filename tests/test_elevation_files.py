import gzip
import struct
import zipfile

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import Transformer
from rasterio import Affine

from elevation_tiles import (
    UTM_CRS,
    UTM_TRANSFORM,
    compute_height_errors,
    compute_known_area,
    compute_true_heights,
    make_tile_heights,
    write_tile,
)
from reloc_core import RelocError
from reloc_terrain import geoid_grid
from reloc_terrain.building import mosaic, sampling
from reloc_terrain.building.build import read_elevation_model
from reloc_terrain.building.reference_systems import ReadOptions

TILE_AREA = (64 * 30) ** 2
GEOID_HEIGHT = 48.0
SEA_LEVEL_CRS = f"{UTM_CRS}+5773"


@pytest.fixture
def no_geoid(monkeypatch):
    monkeypatch.setattr(geoid_grid, "GEOID_FILE_NAMES", ())


@pytest.fixture
def constant_geoid(tmp_path, monkeypatch):
    """A global grid in the GTX format, in a directory whose name has a space."""
    (directory := tmp_path / "proj data").mkdir()
    header = struct.pack(">4d2i", -90, -180, 10, 10, 19, 36)
    (directory / "egm96_15.gtx").write_bytes(header + np.full((19, 36), GEOID_HEIGHT, ">f4").tobytes())
    monkeypatch.setenv("PROJ_DATA", str(directory))


@pytest.fixture
def small_grid_limit(monkeypatch):
    monkeypatch.setattr(mosaic, "MAX_CELL_COUNT", 100**2)


def read_model(*paths, **options):
    return read_elevation_model(paths, ReadOptions(**options))


def assert_true_heights(model, tolerance=1.0):
    assert np.nanmax(np.abs(compute_height_errors(model))) < tolerance


def shift_transform(columns, rows=0):
    return UTM_TRANSFORM @ Affine.translation(columns, rows)


@settings(max_examples=20)
@given(st.floats(-88, 88), st.floats(-180, 180), st.floats(0, 360), st.booleans(), st.sampled_from(["laea", "tmerc"]))
def test_heights_are_at_their_true_positions(tmp_path_factory, latitude, longitude, degrees, is_flipped, projection):
    crs = f"+proj={projection} +lat_0={latitude:.5f} +lon_0={longitude:.5f} +datum=WGS84"
    transform = Affine.rotation(degrees) @ Affine.scale(30, 30 if is_flipped else -30)
    model = read_model(write_tile(tmp_path_factory.mktemp("tile") / "a.tif", crs=crs, transform=transform))
    assert_true_heights(model)
    assert model.terrain.cell_size == 30
    assert compute_known_area(model) == pytest.approx(TILE_AREA, rel=0.03)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:4326", Affine(3e-4, 0, 179.99, 0, -3e-4, -17)),
        ("EPSG:4326", Affine(3e-4, 0, 288, 0, -3e-4, 44)),
        ("EPSG:3857", Affine(40, 0, 1e6, 0, -40, 6e6)),
        ("EPSG:3857", Affine(30, 0, 20_036_600, 0, -30, -2e6)),
        ("EPSG:3031", Affine(30, 0, -960, 0, -30, 1500)),
        ("EPSG:2056", Affine(25, 0, 2_600_000, 0, -25, 1_200_000)),
        ("EPSG:31467", Affine(25, 0, 3_500_000, 0, -25, 5_400_000)),
        ("EPSG:4807", Affine(3e-4, 0, 4, 0, -3e-4, 50)),
    ],
    ids=["antimeridian", "0 to 360", "Mercator", "Mercator antimeridian", "pole", "shift", "northing first", "grads"],
)
def test_any_crs_is_read(tmp_path, crs, transform):
    model = read_model(write_tile(tmp_path / "a.tif", crs=crs, transform=transform))
    assert_true_heights(model)
    assert np.isfinite(model.terrain.heights).mean() > 0.9


def test_geographic_polar_cap_has_no_gap(tmp_path):
    transform = Affine(1, 0, -180, 0, -3e-4, 90)
    heights = make_tile_heights("EPSG:4326", transform, (40, 360))
    model = read_model(write_tile(tmp_path / "a.tif", heights, "EPSG:4326", transform))
    assert_true_heights(model)
    assert compute_known_area(model) == pytest.approx(np.pi * (40 * 33.5) ** 2, rel=0.03)


def test_pixel_is_point_is_not_shifted(tmp_path):
    with rasterio.open(path := write_tile(tmp_path / "a.tif"), "r+") as dataset:
        dataset.update_tags(AREA_OR_POINT="Point")
    assert_true_heights(read_model(path))


def test_directory_of_adjacent_tiles_has_no_seam(tmp_path):
    for index, (columns, rows) in enumerate([(0, 0), (64, 0), (0, 64), (64, 64)]):
        write_tile(tmp_path / f"{index}.TIF", transform=shift_transform(columns, rows))
    for name in ("readme.txt", "._0.TIF", "0.TIF.aux.xml"):
        (tmp_path / name).write_text("no tile")
    model = read_model(tmp_path, tmp_path / "0.TIF")
    assert_true_heights(model)
    assert compute_known_area(model) == pytest.approx(4 * TILE_AREA, rel=0.02)
    assert model.info["terrain_files"] == ["0.TIF", "1.TIF", "2.TIF", "3.TIF"]
    assert model.info["filled_cell_count"] == 0


def test_tiles_join_across_the_antimeridian(tmp_path):
    for name, west in (("a.tif", 180 - 64 * 3e-4), ("b.tif", -180)):
        write_tile(tmp_path / name, crs="EPSG:4326", transform=Affine(3e-4, 0, west, 0, -3e-4, -17))
    model = read_model(tmp_path)
    assert_true_heights(model)
    assert abs(model.datum[1]) == pytest.approx(180) and np.isfinite(model.terrain.heights).all()


def test_finer_tile_is_blended_into_one_of_another_crs_and_vertical_datum(tmp_path, constant_geoid):
    write_tile(tmp_path / "fine.tif", make_tile_heights() - GEOID_HEIGHT + 8, SEA_LEVEL_CRS)
    longitude, latitude = Transformer.from_crs(UTM_CRS, "EPSG:4326", always_xy=True).transform(599_000, 5_151_000)
    write_tile(tmp_path / "coarse.tif", crs="EPSG:4979", transform=Affine(8e-4, 0, longitude, 0, -6e-4, latitude))
    model = read_model(tmp_path)
    errors = compute_height_errors(model)
    assert (model.terrain.cell_size, model.vertical_datum) == (30, "ellipsoid")
    assert np.nanmax(errors) == pytest.approx(8, abs=0.5) and np.nanmedian(errors) == pytest.approx(0, abs=0.2)
    assert max(np.nanmax(np.abs(np.diff(errors[3:-3, 3:-3], axis=axis))) for axis in (0, 1)) < 1.5


@pytest.mark.parametrize("name", ["a.tif", "c.tif"])
def test_margin_of_zeros_does_not_hide_another_tile(tmp_path, name):
    write_tile(tmp_path / name, np.where(np.arange(64) < 50, make_tile_heights(), np.float32(0)))
    write_tile(tmp_path / "b.tif", transform=shift_transform(30))
    assert_true_heights(read_model(tmp_path))


def test_overlapping_tiles_that_disagree_are_refused(tmp_path):
    write_tile(tmp_path / "meters.tif")
    write_tile(tmp_path / "undeclared feet.tif", make_tile_heights() / 0.3048)
    with pytest.raises(RelocError, match=r"feet\.tif: its heights differ by"):
        read_model(tmp_path)


@pytest.mark.parametrize("name", ["S17W072.hgt", "s17w072 (1).HGT", "S17W072.hgt.gz", "NASADEM_HGT.zip"])
def test_srtm_tile_is_read_as_downloaded(tmp_path, name, small_grid_limit, constant_geoid):
    longitudes, latitudes = np.meshgrid(np.linspace(-72, -71, 1201), np.linspace(-16, -17, 1201))
    data = np.rint(compute_true_heights(longitudes, latitudes) - GEOID_HEIGHT).astype(">i2").tobytes()
    if name.endswith(".zip"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("s17w072.num", b"")
            archive.writestr("s17w072.hgt", data)
    else:
        (tmp_path / name).write_bytes(gzip.compress(data, 0) if name.endswith(".gz") else data)
    model = read_model(tmp_path)
    assert_true_heights(model, 4)  # The coarse grid's heights are multiples of 4 m.
    assert model.datum == pytest.approx((-16.5, -71.5, 0), abs=0.01)
    assert (model.vertical_datum, model.terrain.height_offset_sigma) == ("ellipsoid", 1)


@pytest.mark.parametrize("void", ["nodata", "mask", np.nan, -32768, -9999, -3.4028235e38])
def test_small_void_is_filled_and_large_one_is_kept(tmp_path, void):
    void_mask = np.zeros((64, 64), bool)
    void_mask[10:13, 10:13] = void_mask[30:55, 30:55] = True
    heights = np.where(void_mask, np.float32(7 if isinstance(void, str) else void), make_tile_heights())
    path = write_tile(
        tmp_path / "a.tif", heights, nodata=7 if void == "nodata" else None, mask=~void_mask if void == "mask" else None
    )
    model = read_model(path)
    assert_true_heights(model, 10)
    assert model.info["filled_cell_count"] == pytest.approx(9, abs=3)
    assert compute_known_area(model) == pytest.approx(TILE_AREA - (25 * 30) ** 2, rel=0.02)


@pytest.mark.parametrize(
    ("crs", "band_unit", "option", "meters_per_unit"),
    [
        (UTM_CRS, "ft", None, 0.3048),
        (UTM_CRS, "US survey foot", None, 0.3048),
        (UTM_CRS, "Meters", "m", 1),
        (UTM_CRS, "elevation", "cm", 0.01),
        (UTM_CRS, None, "us-ft", 0.3048),
        (f"{UTM_CRS}+6360", None, None, 0.3048),
        (f"{UTM_CRS}+5715", None, None, -1),
        ("EPSG:2232", "m", None, 1),
        ("EPSG:2232+6360", None, None, 0.3048),
    ],
)
def test_heights_are_converted_to_meters(tmp_path, no_geoid, crs, band_unit, option, meters_per_unit):
    attributes = {"units": [band_unit]} if band_unit else {}
    path = write_tile(tmp_path / "a.tif", make_tile_heights(crs) / meters_per_unit, crs, attributes=attributes)
    assert_true_heights(read_model(path, height_unit=option))


def test_scale_and_offset_give_negative_heights(tmp_path):
    values = np.rint(make_tile_heights() * 10).astype(np.uint16)
    model = read_model(write_tile(tmp_path / "a.tif", values, attributes={"scales": [0.1], "offsets": [-2000]}))
    assert np.nanmax(np.abs(compute_height_errors(model) + 2000)) < 1


@pytest.mark.parametrize(
    ("crs", "option", "geoid_fixture", "expected"),
    [
        (UTM_CRS, None, "constant_geoid", ("sea_level", 40, 0)),
        (UTM_CRS, "ellipsoid", "constant_geoid", ("ellipsoid", 0, 0)),
        (UTM_CRS, "sea_level", "constant_geoid", ("ellipsoid", 1, GEOID_HEIGHT)),
        (SEA_LEVEL_CRS, None, "constant_geoid", ("ellipsoid", 1, GEOID_HEIGHT)),
        (SEA_LEVEL_CRS, None, "no_geoid", ("sea_level", 40, 0)),
    ],
)
def test_vertical_datum_is_converted_or_counted_as_variance(tmp_path, request, crs, option, geoid_fixture, expected):
    request.getfixturevalue(geoid_fixture)
    model = read_model(write_tile(tmp_path / "a.tif", crs=crs), vertical_datum=option)
    offset = round(np.nanmedian(compute_height_errors(model)))
    assert (model.vertical_datum, model.terrain.height_offset_sigma, offset) == expected


@pytest.mark.parametrize(("option", "message"), [(None, "give --heights"), ("ellipsoid", "install a geoid grid")])
def test_vertical_datums_that_cannot_be_joined_are_refused(tmp_path, no_geoid, option, message):
    write_tile(tmp_path / "a.tif", crs=SEA_LEVEL_CRS)
    write_tile(tmp_path / "b.tif", transform=shift_transform(64))
    with pytest.raises(RelocError, match=message):
        read_model(tmp_path, vertical_datum=option)


@pytest.mark.parametrize("options", [{"crs": "EPSG:32633"}, {"vertical_datum": "ellipsoid"}, {"height_unit": "ft"}])
def test_option_that_the_file_contradicts_is_refused(tmp_path, options):
    with pytest.raises(RelocError, match="states another value than --"):
        read_model(write_tile(tmp_path / "a.tif", crs=SEA_LEVEL_CRS), **options)


def test_world_file_and_option_give_the_position(tmp_path):
    path = write_tile(tmp_path / "a.tif", make_tile_heights(), None, None)
    with pytest.raises(RelocError, match="states no position"):
        read_model(path, crs=UTM_CRS)
    path.with_suffix(".tfw").write_bytes(b"30\r\n0\r\n0\r\n-30\r\n600015\r\n5149985\r\n")
    assert_true_heights(read_model(path, crs=UTM_CRS))
    with pytest.raises(RelocError, match="not on the Earth"):
        read_model(path, crs="EPSG:4326")
    with pytest.raises(RelocError, match="--crs 'UTM' is no"):
        read_model(path, crs="UTM")


def test_summit_keeps_its_height(tmp_path):
    rows, columns = np.indices((65, 65)) - 32
    heights = (500 * np.exp(-(rows**2 + columns**2) / 8)).astype(np.float32)
    # Half a cell from the summit in both axes, the ground is at 470 m, and a bilinear kernel gives 443 m.
    assert np.nanmax(read_model(write_tile(tmp_path / "a.tif", heights)).terrain.heights) > 463


def test_lake_with_steep_shores_is_water_and_a_terrace_is_not(tmp_path):
    heights = np.tile(np.arange(96, dtype=np.int16) // 12 + 500, (96, 1))
    heights[:, :12] -= np.arange(12, 0, -1, dtype=np.int16)
    heights[:, 84:] += np.arange(12, dtype=np.int16)
    heights[30:60, 30:60] = 300
    terrain = read_model(write_tile(tmp_path / "a.tif", heights)).terrain
    assert terrain.water_mask.sum() == pytest.approx(30**2, rel=0.1)
    assert terrain.heights[terrain.water_mask].max() < 350 and np.nanmin(terrain.heights) == 300


def test_lake_is_water_in_a_source_that_undershoots_along_its_shore(tmp_path):
    heights = make_tile_heights()
    heights[19:45, 19:45], heights[20:44, 20:44] = 290, 300
    assert read_model(write_tile(tmp_path / "a.tif", heights)).terrain.water_mask.sum() == pytest.approx(
        24**2, rel=0.15
    )


def test_large_source_is_coarsened_through_small_windows(tmp_path, small_grid_limit, monkeypatch):
    transform = UTM_TRANSFORM @ Affine.scale(0.2)
    path = write_tile(tmp_path / "a.tif", make_tile_heights(UTM_CRS, transform, (600, 400)), transform=transform)
    expected = read_model(path)
    monkeypatch.setattr(sampling, "MAX_WINDOW_PIXEL_COUNT", 10_000)
    assert_true_heights(actual := read_model(path))
    assert actual.terrain.heights.size == pytest.approx(100**2, rel=0.03)
    np.testing.assert_array_equal(actual.terrain.heights, expected.terrain.heights)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"heights": make_tile_heights(), "crs": None}, "has no coordinate reference system; give it with --crs"),
        ({"heights": np.ones((3, 64, 64), np.uint8)}, "has 3 bands of uint8, as a photo"),
        ({"heights": make_tile_heights().astype(np.uint8)}, "has 1 band of uint8, as a photo or a hillshade"),
        ({"heights": np.zeros((64, 64), np.int16), "crs": SEA_LEVEL_CRS}, "is flat"),
        ({"heights": np.full((64, 64), np.nan, np.float32)}, "has 0 cells with a height"),
        ({"heights": np.ones((1, 1), np.float32)}, "has 1 cells with a height"),
        ({"heights": make_tile_heights() * 20}, "not on the Earth; give --height-unit"),
        ({"crs": "EPSG:2232"}, "its coordinates are in 'US survey foot'.*give --height-unit"),
        ({"attributes": {"units": ["degree"]}}, "unit 'degree' is no known length"),
        ({"transform": UTM_TRANSFORM @ Affine.scale(220)}, "limit of 400 km"),
        ({"crs": "EPSG:4326", "transform": Affine(360 / 64, 0, -180, 0, -180 / 64, 90)}, "limit of 400 km"),
        ({"heights": make_tile_heights(), "crs": "IAU_2015:49910"}, "cannot be converted to WGS 84"),
    ],
)
def test_unusable_raster_gets_one_error(tmp_path, capfd, arguments, message):
    with pytest.raises(RelocError, match=rf"a\.tif: .*{message}"):
        read_model(write_tile(tmp_path / "a.tif", **arguments))
    assert capfd.readouterr().err == ""


def test_distant_tiles_are_refused(tmp_path):
    write_tile(tmp_path / "a.tif")
    write_tile(tmp_path / "b.tif", crs="EPSG:32760")
    with pytest.raises(RelocError, match=r"a\.tif and 1 more: .* limit of 400 km"):
        read_model(tmp_path)


def test_raster_past_the_pixel_limit_is_refused(tmp_path):
    profile = {"tiled": True, "blockxsize": 4096, "blockysize": 4096, "sparse_ok": True}
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", 10**6, 10**5, 1, UTM_CRS, UTM_TRANSFORM, "int16", **profile).close()
    with pytest.raises(RelocError, match="limit of 10,000,000,000 pixels"):
        read_model(tmp_path)


@settings(max_examples=20)
@given(st.floats(0, 0.999), st.sampled_from(["none", "deflate"]))
def test_truncated_geotiff_is_refused(tmp_path_factory, ratio, compression):
    path = write_tile(tmp_path_factory.mktemp("tile") / "a.tif", compress=compression)
    path.write_bytes(path.read_bytes()[: int(ratio * path.stat().st_size)])
    with pytest.raises(RelocError, match=r"a\.tif: is (truncated|no GeoTIFF)"):
        read_model(path)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("N46E007.hgt", bytes(1000), "is truncated"),
        ("N46E007.hgt", b"", "is truncated"),
        ("N46E007.hgt.zip", b"PK\3\4", "is truncated"),
        ("N46E007.hgt.gz", gzip.compress(bytes(1000), mtime=0)[:20], "is truncated"),
        ("tile.hgt", bytes(1000), "restore its name"),
        ("empty.zip", b"PK\5\6" + bytes(18), "has 0 .hgt files"),
        ("login.tif", b"<html>", "is no GeoTIFF"),
    ],
    ids=range(7),
)
def test_damaged_download_is_refused(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(RelocError, match=f"{name}: .*{message}"):
        read_model(tmp_path)
