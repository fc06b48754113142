"""Map the atrium, stream its queries to the relocalizer over DDS, and report the pose errors."""

import argparse
from pathlib import Path

import numpy as np
from ament_index_python import get_package_share_path

from reloc_core import Map
from reloc_node.demo.atrium_map import DEFAULT_MAP, make_map, make_scene, run_and_report_errors
from reloc_node.demo.plot import save_plot
from reloc_node.harness.mock_camera import MockCamera, Query, Response, read_queries
from reloc_node.harness.node_harness import NodeTestHarness

QUERY_SETS = {"medium": "medium coverage", "low": "low coverage"}
ROW_FORMAT = "{:<17}{:>9}{:>10}{:>18}{:>14}{:>7}{:>17}"


def run_demo(map_path: Path) -> None:
    scene_directory = make_scene(map_path)
    make_map(map_path)
    print("Starting the relocalizer, and sending it each query once it has responded to the previous one", flush=True)
    with NodeTestHarness() as harness:
        parameter_file = get_package_share_path("reloc_node") / "params/relocalizer.yaml"
        harness.start_node("relocalizer", "--params-file", parameter_file, map=map_path)
        camera = MockCamera(harness)
        results = {
            title: [
                (query, camera.send_and_wait(*query.make_messages()))
                for query in read_queries(scene_directory / directory_name)
            ]
            for directory_name, title in QUERY_SETS.items()
        }
    print(
        "\n" + ROW_FORMAT.format("", "queries", "answered", "median error", "within 10 cm", "wrong", "frames a second")
    )
    for title, pairs in results.items():
        print(ROW_FORMAT.format(title, *format_metrics(pairs)))
    save_plot(plot_path := map_path.with_suffix(".png"), Map.load(map_path), results)
    print(f"\nA refusal counts as an infinite error. True and estimated poses: {plot_path}")


def format_metrics(pairs: list[tuple[Query, Response]]) -> list[object]:
    meters, degrees = np.transpose([response.compute_error(query.truth) for query, response in pairs])
    return [
        len(pairs),
        f"{np.isfinite(meters).mean():.0%}",
        f"{np.median(meters) * 100:.1f} cm, {np.median(degrees):.2f}°" if np.median(meters) < np.inf else "none",
        f"{np.mean(meters < 0.1):.0%}",
        sum(response.is_wrong(query.truth) for query, response in pairs),
        f"{1000 / np.mean([response.round_trip_ms for _, response in pairs]):.0f}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m reloc_node.demo", description=__doc__)
    parser.add_argument("--map", type=Path, default=DEFAULT_MAP, help="the scene and the plot go in its directory")
    args = parser.parse_args()
    raise SystemExit(run_and_report_errors(lambda: run_demo(args.map)))
