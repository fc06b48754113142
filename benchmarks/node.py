"""Stream a query directory to the relocalizer at a fixed rate and several sizes, and print a Markdown table.

scripts/run python benchmarks/node.py MAP QUERY_DIRECTORY

With a terrain map, it sends each photo once and waits for the response: with a GPS fix, again while tracking from that
pose with no fix, and with neither. The directory then has cameras/ and a truth.txt of geodetic poses.
"""

import argparse
import re
import time
from pathlib import Path

import numpy as np
import psutil
from geometry_msgs.msg import PoseWithCovarianceStamped
from sensor_msgs.msg import NavSatFix, NavSatStatus
from std_msgs.msg import Header

from reloc_core import Map, load_camera
from reloc_core.geometry.geodesy import enu_to_geodetic
from reloc_mapping.evaluation.terrain.truth import read_geodetic_trajectory
from reloc_node.common.messages import seconds_to_stamp
from reloc_node.harness.mock_camera import MockCamera, Query, read_queries
from reloc_node.harness.node_harness import NodeTestHarness

MAX_PRELOADED_BYTES = 1.5e9
COLUMNS = [
    "Size",
    "Handled",
    "Accepted",
    "Wrong",
    "Locating",
    "In the node",
    "Round trip, median / p99",
    "CPU",
    "Peak memory",
]
TERRAIN_COLUMNS = [
    "Prior",
    "Accepted",
    "Within 1°",
    "Wrong",
    "Locating",
    "Round trip, median / most",
    "CPU a photo",
    "Peak memory",
]
TERRAIN_WRONG_THRESHOLDS = 1000.0, 3.0  # metres and degrees
GPS_ERROR_METERS, GPS_SIGMA_METERS = 40.0, 28.0  # a radius of about 100 m


def scale_and_crop_camera(camera, width, height):
    """Scale `camera` to cover `width` × `height`, and center-crop it to that size."""
    camera = camera.scale_intrinsics(max(width / camera.width, height / camera.height))
    return camera.crop_intrinsics((camera.width - width) // 2, (camera.height - height) // 2, width, height)


def compute_ping_pong_index(count, step):
    """Index at `step` when playing `count` frames forward and backward, so that a short video loops without jumps."""
    return abs((step + count - 1) % max(1, 2 * count - 2) - count + 1)


def read_peak_megabytes(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6


def benchmark_size(args, queries, size):
    width, height = map(int, size.split("x"))
    queries = queries[: min(args.frames, int(MAX_PRELOADED_BYTES / (3 * width * height)))]
    messages = [query.make_messages(scale_and_crop_camera(query.camera, width, height)) for query in queries]
    query_indices = [compute_ping_pong_index(len(queries), step) for step in range(args.frames)]
    with NodeTestHarness() as harness:
        parameters = {"map": args.map, "track": args.track, "max_rate": args.max_rate}
        process = psutil.Process(harness.start_node("relocalizer", **parameters).pid)
        if args.cnn_pose:
            harness.collect_messages(PoseWithCovarianceStamped, "reloc/cnn_pose")
        mock_camera = MockCamera(harness)
        mock_camera.send_and_wait(*messages[0])
        process.cpu_percent()
        responses, start_time = [], time.monotonic()
        for step, index in enumerate(query_indices):
            responses.append(mock_camera.send_image(*messages[index]))
            harness.spin_for(max(0.002, start_time + (step + 1) / args.rate - time.monotonic()))
        cpu_percent, rate = process.cpu_percent(), len(query_indices) / (time.monotonic() - start_time)
        harness.spin_for(1.0)
        memory_megabytes = read_peak_megabytes(process)
    handled_responses = [response for response in responses if response.status]
    if not handled_responses:
        return [size, "0%"]
    median, p99 = np.percentile([response.round_trip_ms for response in handled_responses], [50, 99])
    return [
        f"{width}×{height} at {rate:.0f} Hz",
        f"{len(handled_responses) / len(responses):.1%}",
        f"{np.mean([response.status.ok for response in handled_responses]):.1%}",
        sum(response.is_wrong(queries[index].truth) for index, response in zip(query_indices, responses)),
        f"{np.median([response.status.locate_ms for response in handled_responses]):.1f} ms",
        f"{np.median([response.status.latency_ms for response in handled_responses]):.1f} ms",
        f"{median:.1f} / {p99:.0f} ms",
        f"{cpu_percent:.0f}%",
        f"{memory_megabytes:.0f} MB",
    ]


def make_gps_fix(query, datum, stamp, random):
    angle = random.uniform(0, 2 * np.pi)
    position = query.truth[:3, 3] + GPS_ERROR_METERS * np.array([np.cos(angle), np.sin(angle), 0])
    return NavSatFix(
        header=Header(stamp=seconds_to_stamp(stamp)),
        status=NavSatStatus(status=NavSatStatus.STATUS_FIX),
        **dict(zip(("latitude", "longitude", "altitude"), enu_to_geodetic(position, datum).tolist())),
        position_covariance=GPS_SIGMA_METERS**2 * np.eye(3).ravel(),
        position_covariance_type=NavSatFix.COVARIANCE_TYPE_DIAGONAL_KNOWN,
    )


def benchmark_terrain(args, map):
    """Yield a row for each of `args.priors`. The stamps' gaps make a fix stale, and end a track, where they must."""
    truth, random = read_geodetic_trajectory(args.queries / "truth.txt", map), np.random.default_rng(0)
    measurements = {name: [] for name in args.priors}
    with NodeTestHarness() as harness:
        process = psutil.Process(harness.start_node("relocalizer", map=args.map, max_repeats=0).pid)
        mock_camera, publisher = MockCamera(harness), harness.node.create_publisher(NavSatFix, "gps/fix", 10)
        harness.wait_for_discovery(publisher)
        for index, (name, pose) in enumerate(list(zip(truth.names, truth.poses))[: args.frames], 1):
            camera = load_camera(args.queries / "cameras" / f"{Path(name).stem}.yaml")
            query, start_stamp = Query(args.queries / "images" / name, camera, pose), 1000 * index
            messages, is_located = query.make_messages(), False
            publisher.publish(make_gps_fix(query, map.datum, start_stamp, random))
            harness.spin_for(0.5)
            for prior, delay_seconds in [("gps", 0), ("tracking", 20), ("none", 500)]:
                if prior in measurements and (prior != "tracking" or is_located):
                    start_cpu_seconds = sum(process.cpu_times()[:2])
                    response = mock_camera.send_and_wait(*messages, start_stamp + delay_seconds, retry_seconds=60)
                    is_located, cpu_seconds = response.status.ok, sum(process.cpu_times()[:2]) - start_cpu_seconds
                    times = response.status.locate_ms, response.round_trip_ms, cpu_seconds
                    measurements[prior].append((*response.compute_error(pose), *times))
        memory_megabytes = read_peak_megabytes(process)
    for prior, rows in measurements.items():
        if rows:
            meters, degrees, locate_ms, round_trip_ms, cpu_seconds = np.transpose(rows)
            is_wrong = np.isfinite(meters) & np.greater(np.c_[meters, degrees], TERRAIN_WRONG_THRESHOLDS).any(axis=1)
            yield [
                prior,
                f"{np.isfinite(meters).sum()} of {len(rows)}",
                (degrees < 1).sum(),
                is_wrong.sum(),
                f"{np.median(locate_ms):.0f} ms",
                f"{np.median(round_trip_ms):.0f} / {round_trip_ms.max():.0f} ms",
                f"{np.median(cpu_seconds):.2f} s",
                f"{memory_megabytes:.0f} MB",
            ]


def print_row(cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("map", type=Path)
    parser.add_argument("queries", type=Path, help="a directory with images/, camera.yaml and truth.txt")
    parser.add_argument("--sizes", nargs="+", default=["320x240", "640x480", "1280x720", "1920x1080", "3840x2160"])
    parser.add_argument("--frames", type=int, default=300, help="at each size")
    parser.add_argument("--rate", type=float, default=30.0, help="in Hz")
    parser.add_argument("--max-rate", type=float, default=0.0, help="the node's limit, in Hz")
    parser.add_argument("--no-track", dest="track", action="store_false", help="locate each frame independently")
    parser.add_argument("--cnn-pose", action="store_true", help="also subscribe to reloc/cnn_pose")
    priors = ["gps", "tracking", "none"]
    parser.add_argument("--priors", nargs="+", choices=priors, default=priors, help="the rows of a terrain map")
    args = parser.parse_args()
    if (map := Map.load(args.map)).is_terrain:
        columns, rows = TERRAIN_COLUMNS, benchmark_terrain(args, map)
    else:
        queries = read_queries(args.queries)
        columns, rows = COLUMNS, (benchmark_size(args, queries, size) for size in args.sizes)
    print_row(columns)
    print_row(["---"] * len(columns))
    for row in rows:
        print_row(row)


if __name__ == "__main__":
    main()
