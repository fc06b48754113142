"""Measure `reloc add` and `reloc remove`.

.venv/bin/python benchmarks/updating.py [PART...]
"""

import shutil
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.spatial.transform import Rotation

from common import (
    DATA_DIRECTORY,
    RELOC_EXECUTABLE,
    create_parser,
    format_covariance_metrics,
    format_median_error,
    get_or_build_map_at_effort,
    get_or_create_atrium,
    print_header,
    print_row,
    run_eval,
    run_process,
)
from degradations import SPARSE_FRAME_RATIO, get_or_create_sparse_capture
from disturbances import DISTURBANCES
from dusk import write_dusk_atrium
from labeled_sets import QuerySet
from reloc_core import Localizer
from reloc_core.poses import Similarity
from reloc_mapping.capture.formats import read_capture
from reloc_sim.io.dataset import write_capture
from robustness import evaluate_set

KITCHEN = DATA_DIRECTORY / "scenes/kitchen"
OTHER_FROM_MAP = Similarity(2.5, Rotation.from_rotvec([0.7, -1.1, 2.0]).as_matrix(), np.array([10.0, -4.0, 30.0]))
COLUMNS = "Map", "Queries", "Answered", "Within 5 cm, 5°", "Median error", "Wrong", "Inside 95%", "Sigma / error"
LIGHT_KINDS = "lamp", "sun"


def write_moved_capture(directory, frames, kind=None):
    """Write `frames` in another coordinate frame and scale, changed by DISTURBANCES[kind]."""
    views, rng = (frame.apply_transform(OTHER_FROM_MAP).load_view() for frame in frames), np.random.default_rng(1)
    if kind:
        views = (replace(view, image=DISTURBANCES[kind](view.image, view.camera, rng)[0]) for view in views)
    write_capture(directory, frames[0].camera, views)
    return directory


def time_command(*arguments):
    start_time = time.perf_counter()
    run_process(RELOC_EXECUTABLE, *arguments)
    return time.perf_counter() - start_time


def print_metrics(map_name, query_name, metrics):
    cells = f"{metrics['answered']:.1%}", f"{metrics['within_5cm_5deg']:.1%}", format_median_error(metrics)
    print_row(map_name, query_name, *cells, f"{metrics['wrong']:.0f}", *format_covariance_metrics(metrics))


def print_removal(path, first_path):
    seconds = time_command("remove", path, "--capture", 1, "--out", path)
    print(f"remove: {seconds:.1f} s; identical to the first map: {path.read_bytes() == first_path.read_bytes()}")


def measure_extension(args, directory):
    sparse = get_or_create_sparse_capture(args.work, KITCHEN / "capture")
    first_path, path = get_or_build_map_at_effort(args.work, "kitchen-sparse", sparse, "instant"), directory / "both"
    frames = read_capture(KITCHEN / "capture", directory).frames
    rest = write_moved_capture(directory / "rest", frames[round(SPARSE_FRAME_RATIO * len(frames)) :])
    add_seconds = time_command("add", first_path, rest, "--out", path)
    build_seconds = time_command("build", KITCHEN / "capture", "--effort", "instant", "--out", directory / "built")
    print_header(*COLUMNS)
    print_metrics("sparse + rest", "kitchen", run_eval(path, KITCHEN / "query"))
    print(f"\nadd: {add_seconds:.1f} s; an instant build of all frames: {build_seconds:.1f} s")

    command = [RELOC_EXECUTABLE, "add", path, DATA_DIRECTORY / "scenes/courtyard/capture", "--out", directory / "no"]
    print("Adding the courtyard:", subprocess.run(command, capture_output=True, text=True).stderr.splitlines()[-1])
    print_removal(path, first_path)


def measure_light(args, directory):
    frames = read_capture(KITCHEN / "capture", directory).frames
    paths = {"kitchen": get_or_build_map_at_effort(args.work, "kitchen", KITCHEN / "capture", args.effort)}
    for kind in LIGHT_KINDS:
        paths[f"+ {kind}"] = path = directory / f"{kind}.reloc"
        time_command("add", paths["kitchen"], write_moved_capture(directory / kind, frames, kind), "--out", path)
    print_header(*COLUMNS)
    for name, path in paths.items():
        for kind in ("clean", *LIGHT_KINDS, "crowd"):
            print_metrics(
                name, kind, evaluate_set(QuerySet(KITCHEN), Localizer.load(path), kind, None, args.queries)[0]
            )


def measure_dusk(args, directory):
    capture = get_or_create_atrium(args.work, 0, is_small=True) / "capture"
    day_path, path = get_or_build_map_at_effort(args.work, "twin0", capture, "quick"), directory / "both"
    write_dusk_atrium(directory)
    time_command("add", day_path, directory / "capture", "--out", path)
    print_header(*COLUMNS)
    for name, map_path in ("day", day_path), ("day + dusk", path):
        for queries in "day", "dusk":
            print_metrics(name, queries, run_eval(map_path, directory / queries))


def measure_wing(args, directory):
    """The atrium's first fifth, extended by the rest: most of the map then depends on the registration."""
    atrium = get_or_create_atrium(args.work, 0)
    first = get_or_create_sparse_capture(args.work, atrium / "capture", 0.2)
    first_path, path = get_or_build_map_at_effort(args.work, "atrium0-sparse", first, "instant"), directory / "both"
    frames = read_capture(atrium / "capture", directory).frames
    time_command("add", first_path, write_moved_capture(directory / "rest", frames[len(frames) // 5 :]), "--out", path)
    print_header(*COLUMNS)
    for name, map_path in ("a fifth", first_path), ("+ rest", path):
        print_metrics(name, "atrium medium", run_eval(map_path, atrium / "medium"))
    print_removal(path, first_path)


def measure_repetition(args, directory):
    first_path = get_or_build_map_at_effort(args.work, "kitchen", KITCHEN / "capture", "instant")
    path = shutil.copyfile(first_path, directory / "map")
    seconds = [time_command("add", path, KITCHEN / "capture", "--out", path) for _ in range(10)]
    growth = path.stat().st_size / first_path.stat().st_size - 1
    print(f"Ten additions of the map's own capture: {growth:+.1%} in size, {np.median(seconds):.1f} s each")


PARTS = {
    "extension": measure_extension,
    "light": measure_light,
    "dusk": measure_dusk,
    "wing": measure_wing,
    "repetition": measure_repetition,
}


def main():
    parser = create_parser(__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--effort", default="normal", help="of the kitchen's map, to which other light is added")
    parser.add_argument("--queries", type=int, default=250, help="the most in a set under other light")
    args = parser.parse_args()
    for name in args.parts or PARTS:
        with TemporaryDirectory() as directory:
            PARTS[name](args, Path(directory))
        print()


if __name__ == "__main__":
    main()
