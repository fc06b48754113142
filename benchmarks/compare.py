"""Run reloc and its peers on the same scenes in one run, and print the locating and build tables of docs/benchmarks.md.

.venv/bin/python benchmarks/compare.py [SCENE...] [--sets NAME...] [--efforts EFFORT...] [--rebuild] [--build-only]

With no SCENE it runs the sets that docs/scenes.md describes. In every run, COLMAP maps each capture and locates each
set, and so does the ORB localizer if the capture has depth. A map from an earlier run is reused, and gets no ratio to
COLMAP's mapping time.
"""

import json
import sys
from dataclasses import dataclass
from itertools import groupby, product
from pathlib import Path

from common import (
    DATA_DIRECTORY,
    DEFAULT_EFFORT,
    create_parser,
    format_covariance_metrics,
    format_map_name,
    format_map_size,
    format_median_error,
    get_or_build_map_at_effort,
    print_header,
    print_row,
    read_build_usage,
    run_eval,
    run_process,
)
from degradations import get_or_create_degraded_queries, get_or_create_sparse_capture

COLMAP_SCRIPT, ORB_SCRIPT = (Path(__file__).with_name(f"{name}_baseline.py") for name in ("colmap", "orb"))
CASCADE, TRACKING, REGRESSOR = "", "--track", "--method regressor"  # the flags of each mode
ALL_MODES = (CASCADE, TRACKING, REGRESSOR)
MODES_BY_SET = {  # A set's name is SCENE or SCENE-DEGRADATION. Sets of one capture are adjacent.
    "kitchen": ALL_MODES,
    "kitchen-blur": (CASCADE,),
    "kitchen-dark": (CASCADE,),
    "kitchen-crowd": (CASCADE, TRACKING),
    "kitchen-foreign": (CASCADE, TRACKING),  # the desk's queries, which must all be refused
    "kitchen-sparse": (CASCADE,),
    "courtyard": (CASCADE, REGRESSOR),
    "desk": (CASCADE,),
    "campus": (CASCADE,),
    "reichstag": (CASCADE,),
}
IMPRECISE_SETS = ("campus", "reichstag")  # Their true poses are coarser than the limits of the metrics.
LOCATING_COLUMNS = (
    "Set",
    "Effort",
    "Answered",
    "Within 5 cm, 5°",
    "Median error",
    "Wrong",
    "Inside 95%",
    "Sigma / error",
    "Median / p99 time",
    "COLMAP: within 5 cm, 5°",
    "COLMAP: median error",
    "COLMAP: time",
    "Speed-up",
    "ORB: within 5 cm, 5°",
    "ORB: time",
    "Speed-up",
)
BUILD_COLUMNS = ("Capture", "Effort", "Wall time", "CPU time", "Peak memory", "Map", "COLMAP: mapping", "Wall / COLMAP")


@dataclass(frozen=True)
class QuerySet:
    label: str
    capture: Path
    query_directory: Path
    modes: tuple[str, ...]


def prepare_standard_set(cache_directory, name):
    scene_name, _, degradation = name.partition("-")
    scene = DATA_DIRECTORY / "scenes" / scene_name
    capture, query_directory = scene / "capture", scene / "query"
    if degradation == "sparse":
        capture = get_or_create_sparse_capture(cache_directory, capture)
    elif degradation == "foreign":
        query_directory = DATA_DIRECTORY / "scenes/desk/query"
    elif degradation:
        query_directory = get_or_create_degraded_queries(cache_directory, query_directory, degradation)
    return QuerySet(format_label(scene_name, degradation), capture, query_directory, MODES_BY_SET[name])


def prepare_sets(args):
    names = args.sets or ([] if args.scenes else MODES_BY_SET)
    standard_sets = [prepare_standard_set(args.work, name) for name in MODES_BY_SET if name in names]
    scenes = [scene.resolve() for scene in args.scenes]
    return standard_sets + [QuerySet(scene.name, scene / "capture", scene / "query", ALL_MODES) for scene in scenes]


def format_label(name, qualifier):
    return f"{name} `{qualifier}`" if qualifier else name


def prepare_map(args, capture, effort):
    """Return the map's path, and the ResourceUsage of its build, which is None unless it was built now."""
    map_path = args.work / f"{format_map_name(capture.parent.name, effort)}.reloc"
    if map_path.exists() and not args.rebuild:
        return map_path, None
    map_path.unlink(missing_ok=True)
    return get_or_build_map_at_effort(args.work, capture.parent.name, capture, effort), read_build_usage(map_path)


def format_build_cells(map_path, usage, baseline_seconds):
    """Return the cells of BUILD_COLUMNS after the effort."""
    if usage is None:
        return "reused", "–", "–", format_map_size(map_path), f"{baseline_seconds:.1f} s", "–"
    return (
        f"{usage.wall_seconds:.1f} s",
        f"{usage.cpu_seconds:.1f} s",
        f"{usage.peak_bytes / 1e9:.2f} GB",
        format_map_size(map_path),
        f"{baseline_seconds:.1f} s",
        f"{usage.wall_seconds / baseline_seconds:.2f}",
    )


def format_locating_cells(metrics, colmap_metrics, orb_metrics, has_precise_truth):
    """Return the cells of LOCATING_COLUMNS after the effort."""

    def format_recall(source):
        return f"{source['within_5cm_5deg']:.1%}" if has_precise_truth else "–"

    def format_speed(peer):
        return f"{peer['median_ms']:.1f} ms", f"{peer['median_ms'] / metrics['median_ms']:.3g}×"

    return (
        f"{metrics['answered']:.0%}",
        format_recall(metrics),
        format_median_error(metrics),
        f"{metrics['wrong']:.0f}" if has_precise_truth else "–",
        *format_covariance_metrics(metrics),
        f"{metrics['median_ms']:.1f} / {metrics['p99_ms']:.0f} ms",
        format_recall(colmap_metrics),
        format_median_error(colmap_metrics),
        *format_speed(colmap_metrics),
        *((format_recall(orb_metrics), *format_speed(orb_metrics)) if orb_metrics else "–––"),
    )


def run_peer(script, args, capture, query_sets):
    options = ["--max-queries", args.peer_queries] if args.peer_queries else []
    query_directories = [query_set.query_directory for query_set in query_sets]
    return json.loads(run_process(sys.executable, script, capture, *query_directories, *options))


def compare_capture(args, capture, query_sets):
    """Build and evaluate the maps of one capture. Return its rows of the locating table and of the build table."""
    maps = {effort: prepare_map(args, capture, effort) for effort in args.efforts}
    baseline, locating_rows = run_peer(COLMAP_SCRIPT, args, capture, query_sets), []
    for query_set, colmap_metrics in zip(query_sets, baseline["metrics"]):
        has_depth = (capture / "depth").exists()
        orb_metrics = run_peer(ORB_SCRIPT, args, capture, [query_set])["metrics"][0] if has_depth else None
        for (effort, (map_path, _)), mode in product(maps.items(), query_set.modes):
            if (effort, mode) != ("instant", REGRESSOR):  # An instant map has no network.
                metrics = run_eval(map_path, query_set.query_directory, *mode.split())
                has_precise_truth = query_set.label not in IMPRECISE_SETS
                cells = format_locating_cells(metrics, colmap_metrics, orb_metrics, has_precise_truth)
                locating_rows.append([format_label(query_set.label, mode), effort, *cells])
    build_rows = [
        [capture.parent.name, effort, *format_build_cells(map_path, usage, baseline["mapping_seconds"])]
        for effort, (map_path, usage) in maps.items()
    ]
    return locating_rows, build_rows


def print_table(columns, rows):
    if rows:
        print()
        print_header(*columns)
        for row in rows:
            print_row(*row)


def main():
    parser = create_parser(__doc__)
    add_argument = parser.add_argument
    add_argument("scenes", type=Path, nargs="*", metavar="SCENE", help="a directory with capture/ and query/")
    add_argument("--sets", nargs="+", choices=MODES_BY_SET, metavar="NAME", help=", ".join(MODES_BY_SET))
    add_argument(
        "--efforts", nargs="+", default=["instant", DEFAULT_EFFORT], metavar="EFFORT", help="default: instant normal"
    )
    add_argument("--rebuild", action="store_true", help="build each map even if the cache directory has it")
    add_argument("--build-only", action="store_true", help="locate nothing")
    add_argument(
        "--peer-queries", type=int, metavar="COUNT", help="the most that a peer locates in a set; default: all"
    )
    args = parser.parse_args()
    locating_rows, build_rows = [], []
    try:
        for capture, query_sets in groupby(prepare_sets(args), lambda query_set: query_set.capture):
            new_locating_rows, new_build_rows = compare_capture(args, capture, [] if args.build_only else [*query_sets])
            locating_rows += new_locating_rows
            build_rows += new_build_rows
    finally:  # After a failure or Ctrl-C, print the rows of the completed captures.
        print_table(LOCATING_COLUMNS, locating_rows)
        print_table(BUILD_COLUMNS, build_rows)


if __name__ == "__main__":
    main()
