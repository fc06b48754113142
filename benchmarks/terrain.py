"""Measure locating in terrain maps: on the glacier's photos, on photos that must be refused, and on synthetic views.

.venv/bin/python benchmarks/terrain.py [--sets glacier refusals synthetic detailed] [--views COUNT]

A prior is 40 m off, with a radius of 100 m, unless its row says otherwise.
"""

from collections import Counter
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from common import (
    DATA_DIRECTORY,
    RELOC_EXECUTABLE,
    create_parser,
    format_optional,
    print_header,
    print_row,
    run_process,
)
from reloc_core import Camera, Localizer, load_camera
from reloc_core.geometry.geodesy import enu_to_geodetic
from reloc_core.runtime.threads import configure_thread_pools
from reloc_mapping.capture.sfm.exif import read_tags
from reloc_mapping.evaluation.metrics import EvaluationSample, compute_errors
from reloc_mapping.evaluation.terrain.geodetic_poses import convert_geodetic_to_pose
from reloc_mapping.evaluation.terrain.locator import EXIF_FOCAL_SIGMA
from reloc_mapping.evaluation.terrain.metrics import compute_error_norms, compute_terrain_metrics
from reloc_terrain import convert_geodetic_to_position
from terrain_views import CAMERA, add_terrain_detail, generate_views

TERRAIN_DIRECTORY = DATA_DIRECTORY / "terrain"
MODELS = {"glacier": ("glacier/dem.tif", "--heights", "ellipsoid"), "white": ("N44W072.hgt",)}
OFFSET_METERS, RADIUS_METERS, WRONG_OFFSET_METERS = 40, 100, 1500
COLUMNS = [
    "Set", "Located", "Within 0.2°", "Within 1°", "Within 1 km", "Median error", "Wrong", "Overconfident", "Inside 95%",
    "Median time", "Slowest", "Refused",
]  # fmt: skip


def load_localizer(cache_directory, name):
    if not (path := cache_directory / f"{name}.reloc").exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        model, *flags = MODELS[name]
        run_process(RELOC_EXECUTABLE, "terrain", TERRAIN_DIRECTORY / model, "--out", path, *flags)
    return Localizer.load(path)


def read_glacier_queries(datum):
    """Yield each photo's path, image, camera and pose."""
    directory = TERRAIN_DIRECTORY / "glacier"
    for name, *values in np.loadtxt(directory / "truth.txt", str):
        path = directory / "images" / name
        camera = load_camera(directory / "cameras" / f"{path.stem}.yaml")
        yield path, cv2.imread(path), camera, convert_geodetic_to_pose(np.array(values, float), datum)


def get_exif_focal_length(path):
    tags = read_tags(path)
    return tags.focal or tags.sensor_focal


def measure_queries(label, localizer, queries, offset=OFFSET_METERS):
    """Print a row for (image, camera, pose) tuples. The prior is on the ground, `offset` meters off; None for none."""
    random, samples = np.random.default_rng(0), []
    for image, camera, pose in queries:
        prior = {}
        if offset is not None:
            angle = random.uniform(0, 2 * np.pi)
            position = pose[:3, 3] + offset * np.array([np.cos(angle), np.sin(angle), 0])
            near = convert_geodetic_to_position(localizer.map, *enu_to_geodetic(position, localizer.map.datum)[:2])
            prior = {"near": near, "radius": RADIUS_METERS}
        samples.append(EvaluationSample(label, pose, localizer.locate(image, camera, **prior)))
    metrics, reason_counts = compute_terrain_metrics(samples), Counter(sample.result.reason for sample in samples)
    precise_count = (compute_error_norms(compute_errors(samples))[:, 1] < 0.2).sum()
    print_row(
        label,
        f"{reason_counts.pop(None, 0)} of {len(samples)}",
        f"{precise_count / len(samples):.1%}",
        *(f"{metrics[name]:.0%}" for name in ("within_1deg", "within_1km")),
        "–"
        if metrics["median_error"] is None
        else f"{metrics['median_error']:.0f} m, {metrics['median_degrees']:.2f}°",
        f"{metrics['wrong']:.0f}",
        f"{metrics['overconfident']:.0f}",
        format_optional(metrics["inside_95_ellipsoid"], ".0%"),
        f"{metrics['median_ms'] / 1000:.2f} s",
        f"{max(sample.result.ms for sample in samples) / 1000:.2f} s",
        ", ".join(f"{count} `{reason}`" for reason, count in reason_counts.most_common()),
    )


def measure_glacier(args):
    localizer = load_localizer(args.work, "glacier")
    queries = list(read_glacier_queries(localizer.map.datum))
    calibrated = [query[1:] for query in queries]
    exif = [
        (
            image,
            replace(Camera.from_image_size(*camera.size, get_exif_focal_length(path)), focal_sigma=EXIF_FOCAL_SIGMA),
            pose,
        )
        for path, image, camera, pose in queries
    ]
    measure_queries("glacier", localizer, calibrated)
    measure_queries("glacier, EXIF focal length", localizer, exif)
    measure_queries("glacier, no focal length", localizer, [(image, None, pose) for image, _, pose in calibrated])
    measure_queries("glacier, no prior", localizer, calibrated, None)
    measure_queries("glacier, no prior, EXIF focal length", localizer, exif, None)
    measure_queries(f"glacier, prior {WRONG_OFFSET_METERS:,} m off", localizer, calibrated, WRONG_OFFSET_METERS)


def measure_refusals(args):
    localizer = load_localizer(args.work, "glacier")
    mirrored = [(image[:, ::-1], camera, pose) for _, image, camera, pose in read_glacier_queries(localizer.map.datum)]
    measure_queries("mirrored", localizer, mirrored)
    measure_queries("mirrored, no prior", localizer, mirrored, None)
    images = [cv2.imread(path) for path in sorted((TERRAIN_DIRECTORY / "skies/images").iterdir())]
    skies = [(image, None, mirrored[index % len(mirrored)][2]) for index, image in enumerate(images)]
    measure_queries("skies, no focal length", localizer, skies)
    camera = Camera(640, 640, 800, 800, 319.5, 319.5)
    measure_queries("skies, no prior", localizer, [(image, camera, pose) for image, _, pose in skies], None)


def measure_synthetic(args):
    localizer = load_localizer(args.work, "white")
    generate = partial(generate_views, args.work / "white-views", localizer.map.terrain, localizer.map.datum)
    for label, views in (
        ("synthetic", generate(args.views, 3)),
        ("synthetic, with snow", generate(args.views // 4, 0, 0.6)),
    ):
        measure_queries(label, localizer, ((image, CAMERA, pose) for image, pose in views))


def measure_detailed(args):
    localizer = load_localizer(args.work, "white")
    terrain = add_terrain_detail(localizer.map.terrain)
    views = generate_views(args.work / "white-views", terrain, localizer.map.datum, args.views // 4, 1)
    queries = [(image, CAMERA, pose) for image, pose in views]
    measure_queries("synthetic, with detail", localizer, queries)
    measure_queries("synthetic, with detail, no prior", localizer, queries[: len(queries) // 2], None)
    measure_queries(
        f"synthetic, with detail, prior {WRONG_OFFSET_METERS:,} m off", localizer, queries, WRONG_OFFSET_METERS
    )


SETS = {
    "glacier": measure_glacier,
    "refusals": measure_refusals,
    "synthetic": measure_synthetic,
    "detailed": measure_detailed,
}

if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--views", type=int, default=200, help="of the synthetic set; the others have a quarter")
    arguments = parser.parse_args()
    configure_thread_pools()
    print_header(*COLUMNS)
    for set_name in arguments.sets:
        SETS[set_name](arguments)
