import subprocess
import sys
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio import Affine

from elevation_tiles import write_tile
from reloc_cli.cli import main
from reloc_core import Map, RelocError
from reloc_core.map.terrain_layers import HORIZON_UNIT_DEGREES, Terrain
from reloc_terrain.building.build import read_elevation_model
from reloc_terrain.building.horizon_grid import MAX_VIEWPOINT_COUNT, RayCaster, select_stride
from reloc_terrain.rendering.horizon import render_horizon
from reloc_terrain.rendering.surface import EYE_HEIGHT_METERS, sample_heights
from reloc_terrain.synthetic.landscape import generate_terrain
from terrain_scene import get_terrain_map

VRT_TEMPLATE = """<VRTDataset rasterXSize="64" rasterYSize="64">
<Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata><VRTRasterBand dataType="Byte" band="1">
<SimpleSource><SourceFilename>/vsicurl/{url}/a.tif</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"""


@pytest.fixture
def http_server():
    """The URL of a local server, and the paths of the requests that it has received."""
    request_paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            request_paths.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", request_paths
        server.shutdown()


def render_degrees(terrain, x, y, azimuths):
    position = np.array([x, y, sample_heights(terrain, x, y) + EYE_HEIGHT_METERS])
    degrees = np.degrees(render_horizon(terrain, position, azimuths).elevations)
    return np.where(degrees < -89, 0, degrees)


def test_horizon_grid_agrees_with_the_renderer():
    terrain, horizons = get_terrain_map().terrain, get_terrain_map().horizons
    assert horizons.elevations.shape == (100**2, 720) and horizons.spacing == 200
    indices = np.arange(55, 100**2, 203)
    expected = [
        render_degrees(terrain, *horizons.positions[index], np.radians(np.arange(720) / 2)) for index in indices
    ]
    errors = np.abs(horizons.elevations[indices] * HORIZON_UNIT_DEGREES - expected)
    assert np.median(errors) < 0.04 and np.quantile(errors, 0.95) < 0.25


@settings(max_examples=20)
@given(st.integers(30, 250), st.integers(30, 250), st.integers(1, 9), st.sampled_from([25, 90]), st.floats(0, 6.28))
def test_rays_agree_with_the_renderer_around_voids(row_count, column_count, stride, cell_size, azimuth):
    heights = generate_terrain(1, 250, cell_size, 500).heights[:row_count, :column_count] - 300
    heights[10:20, 5:25] = np.nan
    terrain = Terrain(heights, cell_size, np.zeros(heights.shape, bool))
    caster = RayCaster(terrain, stride)
    cells = np.argwhere(caster.known_mask) * stride
    points = (cells - (np.array(heights.shape) - 1) / 2) * cell_size
    indices = np.flatnonzero(np.isfinite(sample_heights(terrain, points[:, 1], points[:, 0])))
    indices = np.random.default_rng(0).choice(indices, 40)
    expected = [render_degrees(terrain, x, y, np.array([azimuth]))[0] for y, x in points[indices]]
    assert np.quantile(np.abs(caster.compute_elevations(azimuth)[indices] - expected), 0.75) < 0.1


def test_distant_ridge_is_lowered_by_curvature_less_refraction():
    heights = np.zeros((2, 1500), np.float32)
    heights[:, 1200:1220] = 1002
    degrees = RayCaster(Terrain(heights, 50, heights < 0), 4).compute_elevations(np.pi / 2)
    assert degrees[0] == pytest.approx(np.degrees((1000 - 0.87 * 60e3**2 / (2 * 6371e3)) / 60e3), abs=0.02)
    assert degrees[-1] == 0  # Its ray meets no ground.


@pytest.mark.parametrize(("side", "cell_size", "expected"), [(500, 3, 4), (400, 100, 2), (1200, 50, 4), (3000, 25, 9)])
def test_stride_follows_the_cell_size_and_the_viewpoint_limit(side, cell_size, expected):
    heights = np.zeros((side, side), np.float32)
    assert select_stride(replace(generate_terrain(0, 8), heights=heights, cell_size=cell_size)) == expected
    assert (side / expected) ** 2 <= MAX_VIEWPOINT_COUNT


def test_command_writes_the_same_map_twice_and_nothing_else(tmp_path, capsys):
    tile_path = write_tile(tmp_path / "a.tif").rename(tmp_path / "zip!a #1? é\udcff.tif")
    for name in ("a.reloc", "b.reloc"):
        assert main(["terrain", str(tile_path), "--out", str(tmp_path / name)]) == 0
    output = capsys.readouterr()
    assert "Wrote" in output.out and "Computing horizons" in output.err and "give --heights" in output.err
    assert {path.name for path in tmp_path.iterdir()} == {tile_path.name, "a.reloc", "b.reloc"}
    assert (tmp_path / "a.reloc").read_bytes() == (tmp_path / "b.reloc").read_bytes()
    map = Map.load(tmp_path / "a.reloc")
    assert map.is_terrain and map.info["terrain_files"] == [tile_path.name]
    assert map.horizons.elevations.shape == (len(map.horizons.positions), 720)


def test_command_does_not_replace_a_tile(tmp_path, capsys):
    data = (path := write_tile(tmp_path / "a.tif")).read_bytes()
    for source in (path, tmp_path):
        assert main(["terrain", str(source), "--out", str(path)]) == 1
        assert "choose another --out" in capsys.readouterr().err
    assert path.read_bytes() == data


def test_missing_rasterio_names_the_extra(tmp_path, capsys, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("reloc_terrain.building.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert main(["terrain", str(tmp_path / "a.tif"), "--out", str(tmp_path / "a.reloc")]) == 1
    assert "this needs rasterio; install reloc[terrain]" in capsys.readouterr().err


def test_urls_and_virtual_rasters_are_not_followed(tmp_path, http_server):
    url, request_paths = http_server
    for name in ("a.vrt", "vrt.tif", "a.tif.msk", "a.tif.ovr"):
        (tmp_path / name).write_text(VRT_TEMPLATE.format(url=url))
    for path in (f"{url}/a.tif", f"/vsicurl/{url}/a.tif", tmp_path / "a.vrt", tmp_path / "vrt.tif"):
        with pytest.raises(RelocError, match=r"no such file|is no GeoTIFF"):
            read_elevation_model([path])
    tile_path = write_tile(tmp_path / "b.tif").rename(tmp_path / "a.tif")
    assert np.isfinite(read_elevation_model([tile_path]).terrain.heights).mean() > 0.9
    assert request_paths == []


def test_command_needs_no_network_and_no_mapping_extra(tmp_path, http_server, monkeypatch):
    """The best datum shift from NAD27 needs a grid, which PROJ would download."""
    url, request_paths = http_server
    path = write_tile(tmp_path / "a.tif", crs="EPSG:26713", transform=Affine(30, 0, 450_000, 0, -30, 4_400_000))
    monkeypatch.setenv("PROJ_NETWORK", "ON")
    monkeypatch.setenv("PROJ_NETWORK_ENDPOINT", url)
    monkeypatch.setenv("PROJ_USER_WRITABLE_DIRECTORY", str(tmp_path))
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'pycolmap', 'lzfse', 'matplotlib', 'trimesh']));"
        "from reloc_cli.cli import main; sys.exit(main())"
    )
    subprocess.run([sys.executable, "-c", program, "terrain", path, "--out", tmp_path / "a.reloc"], check=True)
    assert request_paths == []


def test_real_model_with_a_compound_crs(data):
    model = read_elevation_model([data / "terrain/aerial/dem.tif"])
    assert model.info["source_vertical_datums"] == ["sea_level"] and model.terrain.cell_size == 24
    assert model.datum == pytest.approx((-33.69, 24.39, 0), abs=0.01)
    assert np.nanmax(model.terrain.heights) - np.nanmin(model.terrain.heights) == pytest.approx(632.7, abs=3)
