"""Measure `reloc align --terrain` against GPS alone, on synthetic drone surveys of a terrain map with GPS 30 m off.

.venv/bin/python benchmarks/terrain_alignment.py glacier.reloc              # simulated landmarks
.venv/bin/python benchmarks/terrain_alignment.py glacier.reloc --photos     # rendered photos, through the commands
.venv/bin/python benchmarks/terrain_alignment.py icefall.reloc --coarsen 9  # the truth is the model itself

The true surface is the model with added relief. With --coarsen, the model is the truth, and an average of it is fitted.
Errors are the RMS over a survey's cameras, and the table has their medians over the accepted trials.
"""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from common import RELOC_EXECUTABLE, create_parser, get_or_build_map, print_header, print_row, run_process
from reloc_core import Map, RelocError
from reloc_core.geometry.geodesy import enu_to_geodetic
from reloc_mapping.alignment.result import apply_alignment
from reloc_mapping.alignment.terrain import align_to_terrain
from reloc_mapping.alignment.terrain.vertical_datums import compute_altitude_offsets
from reloc_mapping.evaluation.metrics import compute_ellipsoid_ratios
from reloc_terrain.frames import GridFrame
from reloc_terrain.rendering.surface import sample_grid, sample_heights
from reloc_terrain.synthetic.textures import generate_fractal_noise
from terrain_clouds import CAMERA, Survey, compute_camera_errors, make_survey_poses, sample_gps_errors, simulate_map
from terrain_views import add_terrain_detail

CASES = {
    "2 km": Survey((0, 0), 2000),
    "1 km": Survey((0, 0), 1000),
    "500 m": Survey((0, 0), 500),
    "100 m": Survey((0, 0), 100),
    "1 km, all forest": Survey((0, 0), 1000, forest_ratio=1, canopy_ratio=0.9),
    "1 km, GPS 100 m off": Survey((0, 0), 1000, bias_meters=100),
    "1 km, GPS 300 m off": Survey((0, 0), 1000, bias_meters=300),
}
PHOTO_SURVEY, EQUIVALENT_FOCAL_MM, TEXTURE_SIDE = Survey((0, 0), 1500), 28, 2048  # The tag is 0.4% below CAMERA's.
COLUMNS = ["Refused", "GPS alone", "With terrain", "Horizontal", "Sigma", "Positions inside 95%", "Rotations"]


def sample_survey(terrain, surface, survey, random):
    """At a random position where the terrain is known, and is not water."""
    while True:
        center = random.uniform(-0.5, 0.5, 2) * terrain.heights.shape[::-1] * terrain.cell_size
        x, y = (center + random.uniform(-0.5, 0.5, (100, 2)) * survey.side).T
        heights = sample_heights(terrain, x, y)
        is_known = np.isfinite(heights).mean() > 0.9 and np.isfinite(sample_heights(surface, *center))
        if is_known and np.mean(heights == np.nanmin(heights)) < 0.2:
            return replace(survey, center=center)


def coarsen_terrain(terrain, factor):
    rows, columns = (slice(side % factor // 2, side - (side % factor + 1) // 2) for side in terrain.heights.shape)
    heights = terrain.heights[rows, columns]
    truth = replace(terrain, heights=heights, water_mask=np.zeros(heights.shape, bool))
    heights = cv2.resize(heights, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    return truth, replace(truth, heights=heights, cell_size=factor * terrain.cell_size)


def score_map(map, true_poses, terrain_datum):
    """The RMS error, its horizontal part, the RMS sigma, and the ratios of positions and rotations inside 95%."""
    errors, covariances = compute_camera_errors(map, true_poses, terrain_datum)
    squares, variances = np.mean(errors**2, axis=0), np.einsum("nii->ni", covariances).mean(0)
    coverages = np.mean(compute_ellipsoid_ratios(errors, covariances)[:2] < 1, axis=1)
    return *np.sqrt([squares[:3].sum(), squares[:2].sum(), variances[:3].sum()]), *coverages


def print_scores(name, scores, trial_count):
    """`scores` has those of the map before and after, for each accepted trial."""
    cells = ["–"] * 6
    if scores:
        (before, after), coverages = np.median(scores, axis=0), np.mean(scores, axis=0)[:, 3:]
        cells = [f"{before[0]:.1f} m", f"{after[0]:.1f} m", f"{before[1]:.1f} → {after[1]:.1f} m", f"{after[2]:.1f} m"]
        cells += [f"{before_ratio:.0%} → {after_ratio:.0%}" for before_ratio, after_ratio in coverages.T]
    print_row(name, f"{trial_count - len(scores)} of {trial_count}", *cells)


def run_simulated_trial(terrain_map, surface, survey, random):
    map, true_poses = simulate_map(
        surface, terrain_map.datum, sample_survey(terrain_map.terrain, surface, survey, random), random
    )
    try:
        aligned_map = apply_alignment(map, align_to_terrain(map, terrain_map))
    except RelocError:
        return None
    return [score_map(each, true_poses, terrain_map.datum) for each in (map, aligned_map)]


def render_nadir_photo(surface, texture, survey, grid_pose):
    """`texture` is fixed to the ground, and covers twice the survey's side."""
    rays, position = CAMERA.unproject_pixels(CAMERA.make_pixel_grid()) @ grid_pose[:3, :3].T, grid_pose[:3, 3]
    depth = np.zeros(rays.shape[:2])
    for _ in range(20):  # A damped fixed-point iteration finds each ray's intersection with the ground.
        x, y, z = np.moveaxis(position + depth[..., None] * rays, -1, 0)
        depth += 0.6 * np.nan_to_num(sample_heights(surface, x, y) - z) / rays[..., 2]
    values = sample_grid(texture, 2 * survey.side / TEXTURE_SIDE, x - survey.center[0], y - survey.center[1])
    return (128 + 45 * np.nan_to_num(values)).clip(0, 255).astype(np.uint8)


def write_tagged_photo(path, image, geodetic):
    latitude, longitude, altitude = geodetic.tolist()
    exif = Image.Exif()
    exif[IFD.Exif] = {Base.FocalLengthIn35mmFilm: EQUIVALENT_FOCAL_MM}
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "NS"[latitude < 0],
        GPS.GPSLatitude: (int(abs(latitude)), abs(latitude) % 1 * 60, 0),
        GPS.GPSLongitudeRef: "EW"[longitude < 0],
        GPS.GPSLongitude: (int(abs(longitude)), abs(longitude) % 1 * 60, 0),
        GPS.GPSAltitude: altitude,
    }
    Image.fromarray(image).save(path, exif=exif, quality=92)


def run_photo_trial(terrain_path, terrain_map, surface, directory, random):
    """The tags' altitudes are above sea level, which needs a geoid grid."""
    survey, datum = sample_survey(terrain_map.terrain, surface, PHOTO_SURVEY, random), terrain_map.datum
    grid_poses = make_survey_poses(surface, survey, random)
    true_poses = np.array([GridFrame(datum).convert_pose_to_map(pose) for pose in grid_poses])
    tags = enu_to_geodetic(true_poses[:, :3, 3] + sample_gps_errors(len(true_poses), survey.bias_meters, random), datum)
    geoid_offsets = compute_altitude_offsets(tags, "ellipsoid", "sea_level")
    tags[:, 2] += geoid_offsets
    if not (photo_directory := directory / "photos").exists():
        photo_directory.mkdir(parents=True)
        texture = generate_fractal_noise(random, (TEXTURE_SIDE, TEXTURE_SIDE), 32, 0.9)
        for index, (pose, tag) in enumerate(zip(grid_poses, tags)):
            image = render_nadir_photo(surface, texture, survey, pose)
            write_tagged_photo(photo_directory / f"{index:02}.jpg", image, tag)
    map_path = get_or_build_map(directory, "gps", photo_directory, "--effort", "instant")
    run_process(RELOC_EXECUTABLE, "align", map_path, "--out", directory / "aligned.reloc", "--terrain", terrain_path)
    map, aligned_map = Map.load(map_path), Map.load(directory / "aligned.reloc")
    map = replace(map, datum=(*map.datum[:2], map.datum[2] - geoid_offsets[0]))
    true_poses = true_poses[[int(Path(name).stem) for name in map.frame_names]]
    return [score_map(each, true_poses, datum) for each in (map, aligned_map)]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("terrain", type=Path, help="a map from `reloc terrain`, with ellipsoidal heights")
    parser.add_argument("--trials", type=int, help="for each row (default: 30, or 1 with --photos)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--photos", action="store_true")
    parser.add_argument("--coarsen", type=int, metavar="FACTOR")
    args = parser.parse_args()
    terrain_map = Map.load(args.terrain)
    if args.coarsen:
        surface, terrain = coarsen_terrain(terrain_map.terrain, args.coarsen)
        terrain_map = terrain_map.replace_layers(terrain=terrain)
    else:
        surface = add_terrain_detail(terrain_map.terrain)
    print_header("Survey", *COLUMNS)
    if args.photos:
        for seed in range(args.seed, args.seed + (args.trials or 1)):
            directory, random = args.work / f"survey-{args.terrain.stem}-{seed}", np.random.default_rng(seed)
            print_scores(
                f"Photos, seed {seed}", [run_photo_trial(args.terrain, terrain_map, surface, directory, random)], 1
            )
        return
    for name in args.cases:
        randoms = [np.random.default_rng([args.seed, index]) for index in range(args.trials or 30)]
        scores = [run_simulated_trial(terrain_map, surface, CASES[name], random) for random in randoms]
        print_scores(name, list(filter(None, scores)), len(scores))


if __name__ == "__main__":
    main()
