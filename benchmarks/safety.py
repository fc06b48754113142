"""Measure false positives: other scenes, mirrored and occluded views, shuffled tracking, and three atria.

.venv/bin/python benchmarks/safety.py [--effort EFFORT] [--queries COUNT]
"""

import json
import random
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from common import (
    DATA_DIRECTORY,
    DEFAULT_EFFORT,
    create_parser,
    format_covariance_metrics,
    format_median_error,
    get_or_build_map_at_effort,
    get_or_create_atrium,
    print_header,
    print_row,
    run_eval,
    run_locate,
)
from degradations import get_or_create_degraded_queries
from reloc_core.io.files import write_directory

SEEDS = (0, 1, 2)


def read_truth_rows(query_directory):
    return sorted(np.loadtxt(query_directory / "truth.txt", dtype=object).tolist())


def copy_queries(query_directory, rows, output_directory):
    """Copy the images of the truth.txt `rows`, renamed so that they keep that order."""
    (output_directory / "images").mkdir()
    shutil.copyfile(query_directory / "camera.yaml", output_directory / "camera.yaml")
    renamed_rows = [[f"{index:06}{Path(name).suffix}", *pose] for index, (name, *pose) in enumerate(rows)]
    for (name, *_), (new_name, *_) in zip(rows, renamed_rows):
        shutil.copyfile(query_directory / "images" / name, output_directory / "images" / new_name)
    np.savetxt(output_directory / "truth.txt", renamed_rows, "%s")


def get_or_create_subset(cache_directory, query_directory, max_count):
    rows = read_truth_rows(query_directory)
    if len(rows) <= max_count:
        return query_directory
    output_directory = cache_directory / f"{query_directory.parent.name}-{max_count}" / query_directory.name
    if not output_directory.exists():
        with write_directory(output_directory) as directory:
            copy_queries(query_directory, rows[:: -(-len(rows) // max_count)], directory)
    return output_directory


def evaluate_shuffled_tracking(map_path, query_directory):
    """Score `--track` on the queries in a random order, so that the previous pose is a wrong prior."""
    rows = read_truth_rows(query_directory)
    with TemporaryDirectory() as directory:
        copy_queries(query_directory, random.Random(0).sample(rows, len(rows)), Path(directory))
        return run_eval(map_path, directory, "--track")


def get_or_create_negative_queries(cache_directory, name, image_paths):
    """Crop the images to 4:3 and add a plausible calibration, so that none is refused for its aspect ratio alone."""
    directory = cache_directory / f"{name}-foreign"
    if not directory.exists():
        directory.mkdir()
        shutil.copyfile(DATA_DIRECTORY / "scenes/kitchen/query/camera.yaml", directory / "camera.yaml")
        for image_path in image_paths:
            image = cv2.imread(str(image_path))
            cropped = image[: image.shape[1] * 3 // 4, : image.shape[0] * 4 // 3]
            cv2.imwrite(
                str(directory / f"{image_path.stem}.jpg"), cv2.resize(cropped, (640, 480), interpolation=cv2.INTER_AREA)
            )
    return directory


def format_accepted_count(map_path, *arguments):
    rows = [json.loads(line) for line in run_locate(map_path, *arguments).splitlines()]
    return f"{sum(row['status'] == 'ok' for row in rows)} of {len(rows)}"


def evaluate_aliased_scenes(cache_directory, effort):
    """Perceptual aliasing: small atria of all seeds have the same floor plan, doors and windows."""
    captures = [get_or_create_atrium(cache_directory, seed, is_small=True) / "capture" for seed in range(8)]
    map_path = get_or_build_map_at_effort(
        cache_directory, "twin0", captures[0], "quick" if effort == DEFAULT_EFFORT else effort
    )
    return format_accepted_count(map_path, *captures[1:])


def main():
    parser = create_parser(__doc__)
    parser.add_argument(
        "--effort", default=DEFAULT_EFFORT, help="of every map (default: normal; quick for the small atrium)"
    )
    parser.add_argument("--queries", type=int, default=250, metavar="COUNT", help="the most in a set")
    args = parser.parse_args()
    cache_directory = args.work
    scenes = {name: (DATA_DIRECTORY / "scenes" / name, ["query"]) for name in ("kitchen", "courtyard")}
    scenes |= {f"atrium{seed}": (get_or_create_atrium(cache_directory, seed), ["medium", "low"]) for seed in SEEDS}
    map_paths = {
        name: get_or_build_map_at_effort(cache_directory, name, directory / "capture", args.effort)
        for name, (directory, _) in scenes.items()
    }
    query_directories = {
        name: [get_or_create_subset(cache_directory, directory / set_name, args.queries) for set_name in set_names]
        for name, (directory, set_names) in scenes.items()
    }
    sample_directories = [
        get_or_create_negative_queries(
            cache_directory, name, (DATA_DIRECTORY / "samples" / name).rglob("*.[jJ][pP][gG]")
        )
        for name in ("drone", "chateau")
    ]

    print_header("Map", "Poses for other scenes", "Poses for mirrored queries")
    for name, map_path in map_paths.items():
        negative_directories = [
            directory for other_name in map_paths if other_name != name for directory in query_directories[other_name]
        ]
        mirrored_directories = [
            get_or_create_degraded_queries(cache_directory, directory, "mirrored")
            for directory in query_directories[name]
        ]
        print_row(
            name,
            format_accepted_count(map_path, *negative_directories, *sample_directories),
            format_accepted_count(map_path, *mirrored_directories),
        )
    print_row("small yard", evaluate_aliased_scenes(cache_directory, args.effort), "–")

    print()
    print_header(
        "Map",
        "Queries",
        "Within 10 cm, 5°",
        "Median error",
        "Inside 95%",
        "Sigma / error",
        "Wrong",
        "Wrong, tracking shuffled",
        "Blocked: answered, wrong",
        "Median time",
    )
    for name, map_path in map_paths.items():
        for directory in query_directories[name]:
            metrics = run_eval(map_path, directory)
            shuffled_metrics = evaluate_shuffled_tracking(map_path, directory)
            occluded_metrics = run_eval(map_path, get_or_create_degraded_queries(cache_directory, directory, "blocked"))
            false_positive_cells = [
                f"{metrics['wrong']:.0f}",
                f"{shuffled_metrics['wrong']:.0f}",
                f"{occluded_metrics['answered']:.0%}, {occluded_metrics['wrong']:.0f}",
            ]
            print_row(
                name,
                directory.name,
                f"{metrics['within_10cm_5deg']:.0%}",
                format_median_error(metrics),
                *format_covariance_metrics(metrics),
                *false_positive_cells,
                f"{metrics['median_ms']:.1f} ms",
            )


if __name__ == "__main__":
    main()
