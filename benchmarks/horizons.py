"""`reloc terrain` on the glacier model: its cost, and its horizons against those of GRASS's r.horizon.

r.horizon has no eye height, foreground distance or refraction. So for the comparison of angles, each viewpoint gets a
copy of the map's terrain that includes them. The copy lies on the equator of a sphere, where r.horizon's true north is
the grid's y axis. Both programs allow for the curvature of a sphere of 6,371 km.
"""

import subprocess
import sys
import time
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import rasterio
from rasterio import Affine

from common import DATA_DIRECTORY, RELOC_EXECUTABLE, create_parser, format_map_size, print_header, print_row
from reloc_core import Map
from reloc_core.map.terrain_layers import HORIZON_UNIT_DEGREES
from reloc_terrain.building import horizon_grid
from reloc_terrain.rendering.horizon import render_horizon
from reloc_terrain.rendering.surface import (
    EARTH_RADIUS_METERS,
    EYE_HEIGHT_METERS,
    REFRACTION_COEFFICIENT,
    get_foreground_distance,
)
from resource_usage import measure_command

EQUATORIAL_CRS = f"+proj=eqc +R={EARTH_RADIUS_METERS}"
AZIMUTH_COUNT = horizon_grid.AZIMUTH_COUNT
VIEWPOINT_COUNT = 40
RASTER_DIRECTIONS = (10, 130, 250)
TIMED_VIEWPOINT_COUNT, TIMED_AZIMUTH_COUNT = 20, 36_000
HIDDEN_HEIGHT_METERS = -5000  # of the foreground, and of voids, at which the point mode of GRASS 8.2 fails


class GrassSession:
    """Runs r.horizon on rasters that are laid out as `Terrain.heights`."""

    def __init__(self, directory, terrain):
        self._directory, size = directory, terrain.cell_size
        row_count, column_count = terrain.heights.shape
        self._transform = Affine(size, 0, -column_count * size / 2, 0, -size, row_count * size / 2)
        self.write_raster("terrain", terrain.heights)
        command = ["grass", "-e", "-c", directory / "terrain.tif", directory / "location"]
        subprocess.run(command, check=True, capture_output=True)
        self.run_script("r.in.gdal terrain.tif output=terrain")

    def write_raster(self, name, heights):
        profile = {"count": 1, "crs": EQUATORIAL_CRS, "transform": self._transform, "dtype": "float32"}
        with rasterio.open(self._directory / f"{name}.tif", "w", "GTiff", *heights.shape[::-1], **profile) as dataset:
            dataset.write(np.nan_to_num(heights[::-1], nan=HIDDEN_HEIGHT_METERS), 1)

    def run_script(self, *lines):
        """Return the CPU seconds."""
        start_seconds = sum(getrusage(RUSAGE_CHILDREN)[:2])
        command = ["grass", "location/PERMANENT", "--exec", "sh", "-ec", "\n".join(lines)]
        subprocess.run(command, cwd=self._directory, check=True, capture_output=True)
        return sum(getrusage(RUSAGE_CHILDREN)[:2]) - start_seconds

    def read_horizon(self, name):
        """Degrees, by azimuth. r.horizon's directions are counterclockwise from east."""
        directions, degrees = np.loadtxt(self._directory / f"{name}.csv", delimiter=",", skiprows=1).T
        return np.interp(np.arange(AZIMUTH_COUNT) * 360 / AZIMUTH_COUNT, 90 - directions, degrees, period=360)


def format_point_command(name, position, azimuth_count):
    coordinates = ",".join(map(str, position))
    options = f"coordinates={coordinates} direction=0 step={360 / azimuth_count} file={name}.csv"
    return f"r.horizon -d elevation={name} {options} --overwrite"


def make_matched_heights(terrain, position):
    """The heights from which r.horizon sees what a camera at `position` sees, and that camera's height."""
    y, x = (np.arange(count) - (count - 1) / 2 for count in terrain.heights.shape)
    distances = np.hypot(x * terrain.cell_size - position[0], y[:, None] * terrain.cell_size - position[1])
    heights = terrain.heights + REFRACTION_COEFFICIENT * distances**2 / (2 * EARTH_RADIUS_METERS)
    heights[distances < get_foreground_distance(terrain)] = HIDDEN_HEIGHT_METERS
    heights.flat[distances.argmin()] = eye_height = terrain.heights.flat[distances.argmin()] + EYE_HEIGHT_METERS
    return heights.astype(np.float32), eye_height


def compare_angles(session, terrain, positions, actual):
    azimuths, lines, rendered = np.linspace(0, 2 * np.pi, AZIMUTH_COUNT, endpoint=False), [], []
    for index, position in enumerate(positions):
        heights, eye_height = make_matched_heights(terrain, position)
        rendered.append(np.degrees(render_horizon(terrain, np.array([*position, eye_height]), azimuths).elevations))
        session.write_raster(name := f"matched{index}", heights)
        lines += [f"r.external {name}.tif output={name}", format_point_command(name, position, AZIMUTH_COUNT)]
        lines += [format_point_command("terrain", position, AZIMUTH_COUNT), f"mv terrain.csv plain{index}.csv"]
    session.run_script(*lines)
    matched, plain = (
        np.array([session.read_horizon(f"{name}{index}") for index in range(len(positions))])
        for name in ("matched", "plain")
    )
    ground_mask = np.array(rendered) > -89
    print_header(f"{ground_mask.sum():,} rays that meet ground, against", "Median", "90%", "99%", "Median, signed")
    for label, expected in {"r.horizon": matched, "r.horizon, unmatched": plain, "render_horizon": rendered}.items():
        errors = (actual - expected)[ground_mask]
        quantiles = [*np.quantile(np.abs(errors), [0.5, 0.9, 0.99]), np.median(errors)]
        print_row(label, *(f"{value:.3f}°" for value in quantiles))


def compare_speed(session, terrain, positions):
    """r.horizon's time excludes that of starting it and of reading the terrain."""

    def run_points(azimuth_count):
        return session.run_script(*(format_point_command("terrain", position, azimuth_count) for position in positions))

    point_seconds = (run_points(TIMED_AZIMUTH_COUNT) - run_points(1)) / (len(positions) * TIMED_AZIMUTH_COUNT)
    lines = [
        f"r.horizon elevation=terrain direction={degrees} step=0 output=h{degrees}" for degrees in RASTER_DIRECTIONS
    ]
    startup_seconds = session.run_script(*[format_point_command("terrain", positions[0], 1)] * len(lines))
    raster_seconds = (session.run_script(*lines) - startup_seconds) / (len(lines) * terrain.heights.size)
    with patch.object(horizon_grid, "MAX_THREAD_COUNT", 1):
        start_seconds = time.process_time()
        value_count = horizon_grid.compute_horizon_grid(terrain).elevations.size
        own_seconds = (time.process_time() - start_seconds) / value_count
    print_header("One thread", "CPU time for each horizon value", "Ratio")
    results = {"reloc": own_seconds, "r.horizon, raster mode": raster_seconds, "r.horizon, point mode": point_seconds}
    for label, seconds in results.items():
        print_row(label, f"{seconds * 1e6:.2f} µs", f"{seconds / own_seconds:.1f}")


def main():
    map_path = create_parser(__doc__).parse_args().work / "glacier.reloc"
    dem_path = DATA_DIRECTORY / "terrain/glacier/dem.tif"
    command = [RELOC_EXECUTABLE, "terrain", dem_path, "--heights", "ellipsoid", "--out", map_path]
    usage = measure_command(command, sys.stderr)
    print_header("Build", "CPU time", "Peak memory", "Map")
    wall_time, peak_memory = f"{usage.wall_seconds:.0f} s on {usage.core_count}", f"{usage.peak_bytes / 1e9:.2f} GB"
    print_row(wall_time, f"{usage.cpu_seconds:.0f} s", peak_memory, format_map_size(map_path))
    map = Map.load(map_path)
    indices = np.random.default_rng(0).choice(len(map.horizons.positions), VIEWPOINT_COUNT, replace=False)
    positions, degrees = map.horizons.positions[indices], map.horizons.elevations[indices] * HORIZON_UNIT_DEGREES
    with TemporaryDirectory() as directory:
        session = GrassSession(Path(directory), map.terrain)
        print()
        compare_angles(session, map.terrain, positions, degrees)
        print()
        compare_speed(session, map.terrain, positions[:TIMED_VIEWPOINT_COUNT])


if __name__ == "__main__":
    main()
