"""Benchmark the published methods through the commands: direct networks, their training, retrieval and translation.

.venv/bin/python benchmarks/published.py [networks] [training] [retrieval] [translation]
"""

import json
import sys

from common import (
    COARSE_COLUMNS,
    DATA_DIRECTORY,
    RELOC_EXECUTABLE,
    create_parser,
    format_coarse_metrics,
    format_median_error,
    get_or_build_map,
    get_or_create_atrium,
    print_header,
    print_row,
    run_eval,
    run_locate,
    run_process,
)
from degradations import get_or_create_degraded_queries
from reloc_core import Map
from reloc_mapping.learning.models import LOSSES
from reloc_mapping.study.experiments import measure_forward_ms
from safety import format_accepted_count, get_or_create_negative_queries

KITCHEN_DIRECTORY, COURTYARD_DIRECTORY = DATA_DIRECTORY / "scenes/kitchen", DATA_DIRECTORY / "scenes/courtyard"
NETWORK_FLAGS = {
    "squeezeposenet": ["--model", "squeezeposenet"],
    "squeezeposenet-no-views": ["--model", "squeezeposenet", "--views", "0"],
    "posenet": ["--model", "posenet"],
    "depth-densepose": ["--model", "depth-densepose"],
}


def evaluate_coarse_method(map_path, query_directory, method):
    """Return the cells of COARSE_COLUMNS for `method`, and its median time."""
    metrics = run_eval(map_path, query_directory, "--method", method)
    return *format_coarse_metrics(metrics), f"{metrics['median_ms']:.0f} ms"


def benchmark_networks(cache_directory):
    query_directory = KITCHEN_DIRECTORY / "query"
    map_paths = {
        name: get_or_build_map(cache_directory, f"kitchen-{name}", KITCHEN_DIRECTORY / "capture", *flags)
        for name, flags in NETWORK_FLAGS.items()
    }
    print_header("Network", *COARSE_COLUMNS, "Time", "Forward pass", "Size")
    for name, map_path in map_paths.items():
        network = Map.load(map_path).regressor.network
        cost = f"{measure_forward_ms(network):.1f} ms", f"{len(network) / 1e6:.1f} MB"
        print_row(name, *evaluate_coarse_method(map_path, query_directory, "regressor"), *cost)

    print()
    print_header("First stage", "Within 5 cm, 5°", "Wrong", "Needs matching", "Time", "Poses for others and mirrors")
    negative_directories = [
        get_or_create_negative_queries(
            cache_directory, name, (DATA_DIRECTORY / "samples" / name).rglob("*.[jJ][pP][gG]")
        )
        for name in ("drone", "chateau")
    ]
    negative_directories += [
        COURTYARD_DIRECTORY / "query",
        get_or_create_atrium(cache_directory, 0) / "medium",
        get_or_create_degraded_queries(cache_directory, query_directory, "mirrored"),
    ]
    for name, map_path in map_paths.items():
        if "no-views" not in name:
            metrics = run_eval(map_path, query_directory)
            sources = [json.loads(row).get("source") for row in run_locate(map_path, query_directory).splitlines()]
            print_row(
                name,
                f"{metrics['within_5cm_5deg']:.1%}",
                f"{metrics['wrong']:.0f}",
                f"{1 - sources.count('refined') / len(sources):.0%}",
                f"{metrics['median_ms']:.0f} ms",
                format_accepted_count(map_path, *negative_directories, "--method", "regressor"),
            )


def benchmark_training(cache_directory):
    quick_flags = ["--model", "squeezeposenet", "--effort", "quick"]
    courtyard_map_path = get_or_build_map(
        cache_directory, "courtyard-quick-squeezeposenet", COURTYARD_DIRECTORY / "capture", *quick_flags
    )
    cases = {name: ["--loss", name] for name in LOSSES} | {
        "init": ["--init", courtyard_map_path],
        "rounds": ["--rounds", "4"],
    }
    print_header("Quick SqueezePoseNet", "Steps", *COARSE_COLUMNS, "Time")
    for name, flags in cases.items():
        map_path = get_or_build_map(
            cache_directory, f"kitchen-quick-{name}", KITCHEN_DIRECTORY / "capture", *quick_flags, *flags
        )
        print_row(
            name,
            Map.load(map_path).info["steps"],
            *evaluate_coarse_method(map_path, KITCHEN_DIRECTORY / "query", "regressor"),
        )
    print_row(
        "courtyard",
        Map.load(courtyard_map_path).info["steps"],
        *evaluate_coarse_method(courtyard_map_path, COURTYARD_DIRECTORY / "query", "regressor"),
    )
    mirrored_directory = get_or_create_degraded_queries(cache_directory, COURTYARD_DIRECTORY / "query", "mirrored")
    print(
        "\nPoses for the mirrored courtyard:",
        format_accepted_count(courtyard_map_path, mirrored_directory, "--method", "regressor"),
    )


def benchmark_retrieval(cache_directory):
    """Retrieval needs no training, so the atrium's maps use `--effort quick`, with the usual number of views."""
    atrium_directory, quick_flags = get_or_create_atrium(cache_directory, 0), ["--effort", "quick", "--views"]
    cases = {
        "kitchen": (KITCHEN_DIRECTORY, [], ["query"]),
        "atrium0-quick-4000-views": (atrium_directory, [*quick_flags, "4000"], ["medium", "low"]),
        "atrium0-quick-no-views": (atrium_directory, [*quick_flags, "0"], ["medium", "low"]),
    }
    print_header("Map", "Queries", *COARSE_COLUMNS, "Time")
    for name, (scene, flags, set_names) in cases.items():
        map_path = get_or_build_map(cache_directory, name, scene / "capture", *flags)
        for set_name in set_names:
            print_row(name, set_name, *evaluate_coarse_method(map_path, scene / set_name, "retrieval"))


def get_or_run_study(cache_directory, name, scene, *flags):
    report_path = cache_directory / f"{name}.json"
    if not report_path.exists():
        report_path.write_text(
            run_process(RELOC_EXECUTABLE, "study", scene, "--out", cache_directory / f"{name}.html", "--json", *flags)
        )
    return json.loads(report_path.read_text())


def benchmark_translation(cache_directory):
    print_header("Scene", "Seed", "Views", "Features move by", "Inliers", "Retrieval", "Regressor, with the photos too")
    for scene, seed in ((KITCHEN_DIRECTORY, 0), (KITCHEN_DIRECTORY, 1), (COURTYARD_DIRECTORY, 0)):
        flags = "--effort", "normal", "--models", "points", "--sets", "captured+translated", "captured+rendered"
        report_data = get_or_run_study(
            cache_directory, f"{scene.name}-translation-{seed}", scene, *flags, "--seed", seed
        )
        quality = {row["set"]: row["queries"]["query"] for row in report_data["quality"]}
        errors = {row["set"]: row["queries"]["query"] for row in report_data["trainings"]}
        for view_type in ("rendered", "translated"):
            shift = f"{report_data['translation_shift']:.2f} px" if view_type == "translated" else "–"
            cells = f"{quality[view_type]['inliers']:.1f}", format_median_error(quality[view_type]["both"])
            print_row(scene.name, seed, view_type, shift, *cells, format_median_error(errors[f"captured+{view_type}"]))


def main():
    benchmarks, parser = (
        {
            benchmark.__name__.removeprefix("benchmark_"): benchmark
            for benchmark in (benchmark_networks, benchmark_training, benchmark_retrieval, benchmark_translation)
        },
        create_parser(__doc__),
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    args = parser.parse_args()
    for name in args.parts or benchmarks:
        benchmarks.get(name, lambda _: sys.exit(f"choose among {', '.join(benchmarks)}"))(args.work)
        print()


if __name__ == "__main__":
    main()
