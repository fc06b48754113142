"""The arguments of a peer's script, and the metrics of `reloc eval --json` for its localizer."""

import argparse
import time
from itertools import islice
from pathlib import Path

import cv2

from reloc_core import Result
from reloc_mapping.capture.trajectory import read_trajectory
from reloc_mapping.evaluation.extended_metrics import compute_extended_metrics
from reloc_mapping.evaluation.metrics import EvaluationSample
from reloc_mapping.evaluation.queries import read_queries


def parse_peer_arguments(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("capture", type=Path, metavar="CAPTURE", help="a directory with images/ and sparse/")
    parser.add_argument("queries", type=Path, nargs="*", metavar="QUERIES", help="a directory as for `reloc eval`")
    parser.add_argument("--max-queries", type=int, help="locate at most this many of each directory, evenly spaced")
    return parser.parse_args()


def evaluate_queries(estimate_pose, query_directory, max_count=None):
    """`estimate_pose(gray_image, camera)` returns map_from_camera or None, and is timed."""
    truth = read_trajectory(query_directory / "truth.txt")
    true_poses, samples = dict(zip(truth.names, truth.poses)), []
    stride = -(-len(true_poses) // max_count) if max_count else 1
    for query in islice(read_queries([query_directory]), 0, None, stride):
        if query.image is None:
            raise SystemExit(query.error)
        image, start_time = cv2.cvtColor(query.image, cv2.COLOR_BGR2GRAY), time.perf_counter()
        result = Result(estimate_pose(image, query.camera), ms=1000 * (time.perf_counter() - start_time))
        samples.append(EvaluationSample(query.name, true_poses[query.name], result))
    return compute_extended_metrics(samples)
