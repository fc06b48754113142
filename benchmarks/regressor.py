"""Measure the effect of rendered views, Gazebo and depth on the regressor's accuracy and covariance coverage.

.venv/bin/python benchmarks/regressor.py [MAP_NAME...]
"""

import shutil

from common import (
    COARSE_COLUMNS,
    DATA_DIRECTORY,
    create_parser,
    format_build_cost,
    format_coarse_metrics,
    format_optional,
    get_or_build_map,
    get_or_create_atrium,
    print_header,
    print_row,
    run_eval,
)

ATRIUM_CASES = {  # each map's seed and build flags
    "atrium0": (0, []),
    "atrium0-no-views": (0, ["--views", "0"]),
    "atrium0-gazebo": (0, ["--renderer", "gazebo"]),
    "atrium1": (1, []),
    "atrium2": (2, []),
}


def copy_capture_without_depth(cache_directory, capture):
    output_directory = cache_directory / "kitchen-no-depth"
    if not output_directory.exists():
        shutil.copytree(capture, output_directory, ignore=shutil.ignore_patterns("depth"))
    return output_directory


def enumerate_cases(cache_directory, names):
    """Yield each map's name, capture, build flags and query directories."""
    kitchen, courtyard = DATA_DIRECTORY / "scenes/kitchen", DATA_DIRECTORY / "scenes/courtyard"
    yield "kitchen", kitchen / "capture", [], [kitchen / "query"]
    yield "kitchen-no-views", kitchen / "capture", ["--views", "0"], [kitchen / "query"]
    yield "kitchen-gazebo", kitchen / "capture", ["--renderer", "gazebo"], [kitchen / "query"]
    yield "kitchen-no-depth", copy_capture_without_depth(cache_directory, kitchen / "capture"), [], [kitchen / "query"]
    yield "courtyard", courtyard / "capture", [], [courtyard / "query"]
    for name, (seed, flags) in ATRIUM_CASES.items():
        if not names or name in names:
            atrium = get_or_create_atrium(cache_directory, seed)
            yield name, atrium / "capture", flags, [atrium / "medium", atrium / "low"]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="MAP_NAME", help="default: all")
    args = parser.parse_args()
    cache_directory = args.work
    print_header("Map", "Queries", *COARSE_COLUMNS, "Rank", "Build: time on cores, memory, map")
    for name, capture, flags, query_directories in enumerate_cases(cache_directory, args.names):
        if args.names and name not in args.names:
            continue
        map_path = get_or_build_map(cache_directory, name, capture, *flags)
        for query_directory in query_directories:
            metrics = run_eval(map_path, query_directory, "--method", "regressor")
            rank_correlation = format_optional(metrics["sigma_error_rank"], ".3f")
            print_row(
                name,
                query_directory.name,
                *format_coarse_metrics(metrics),
                rank_correlation,
                format_build_cost(map_path),
            )


if __name__ == "__main__":
    main()
