"""Measure how cost scales: one atrium, ten different atria tiled, a long corridor, and ten times the frames.

.venv/bin/python benchmarks/scale.py [--small] [--effort EFFORT] [--ray local|ADDRESS] [--scenes NAME...]
"""

import json
from functools import partial
from tempfile import TemporaryFile

import numpy as np

from common import (
    DEFAULT_EFFORT,
    RELOC_EXECUTABLE,
    create_parser,
    format_build_cost,
    format_map_name,
    get_or_build_map,
    print_header,
    print_row,
    write_colmap_poses,
)
from reloc_core import Map
from reloc_mapping.capture.formats import read_capture
from reloc_sim import atrium
from resource_usage import measure_command

SCALE_FACTOR = 10
CORRIDOR_SIZE_METERS, CORRIDOR_FRAME_COUNT = (90, 7, 4), 400


def get_or_create_scene(args, seed, frame_multiplier=1):
    directory = args.work / f"yard{seed}{'-small' * args.small}-x{frame_multiplier}"
    if not directory.exists():
        if args.small:
            atrium.write_atrium(directory, seed, 60 * frame_multiplier, 20, atrium.MIN_SIZE_METERS, atrium.SMALL_CAMERA)
        else:
            atrium.write_atrium(directory, seed, 240 * frame_multiplier)
    return directory


def get_or_create_tiled_scene(args):
    """One scene of SCALE_FACTOR atria, tiled in two rows."""
    directory, frames, ground_truth_rows = args.work / f"yards{'-small' * args.small}", [], []
    if directory.exists():
        return directory
    for relative_path in ("capture/images", "capture/depth", "capture/sparse", "medium/images"):
        (directory / relative_path).mkdir(parents=True)
    for seed in range(SCALE_FACTOR):
        source_directory, size = (
            get_or_create_scene(args, seed),
            atrium.MIN_SIZE_METERS if args.small else atrium.DEFAULT_SIZE_METERS,
        )
        offset = 1.2 * np.multiply(size, (seed // 2, seed % 2, 0))
        for relative_path in ("capture/images", "capture/depth", "medium/images"):
            for file in (source_directory / relative_path).iterdir():
                (directory / relative_path / f"{seed}-{file.name}").hardlink_to(file)
        for frame in read_capture(source_directory / "capture", args.work).frames:
            frame.map_from_camera[:3, 3] += offset
            frames.append((f"{seed}-{frame.name}", frame.map_from_camera))
        for name, *pose in np.loadtxt(source_directory / "medium/truth.txt", str):
            ground_truth_rows.append([f"{seed}-{name}", *(np.array(pose, float) + np.r_[offset, 0, 0, 0, 0])])
    for relative_path in ("capture/sparse/cameras.txt", "medium/camera.yaml"):
        (directory / relative_path).hardlink_to(source_directory / relative_path)
    write_colmap_poses(directory / "capture/sparse/images.txt", frames)
    np.savetxt(directory / "medium/truth.txt", ground_truth_rows, "%s")
    return directory


def get_or_create_corridor(args):
    if not (directory := args.work / "corridor").exists():
        atrium.write_atrium(directory, 3, CORRIDOR_FRAME_COUNT, 60, CORRIDOR_SIZE_METERS, atrium.SMALL_CAMERA)
    return directory


def measure_eval(map_path, query_directory):
    """Return the metrics of `reloc eval`, and its peak memory in bytes."""
    with TemporaryFile() as output:
        usage = measure_command([RELOC_EXECUTABLE, "eval", map_path, query_directory, "--json"], output)
        output.seek(0)
        return json.load(output), usage.peak_bytes


SCENE_FACTORIES = {
    "one": partial(get_or_create_scene, seed=0),
    "ten": get_or_create_tiled_scene,
    "corridor": get_or_create_corridor,
    "dense": partial(get_or_create_scene, seed=0, frame_multiplier=SCALE_FACTOR),
}


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--small", action="store_true", help="8 × 7 m atria of 60 frames, instead of full-size ones")
    parser.add_argument("--effort", default=DEFAULT_EFFORT)
    parser.add_argument("--ray", metavar="local|ADDRESS", help="build on Ray")
    parser.add_argument("--scenes", nargs="+", choices=SCENE_FACTORIES, default=list(SCENE_FACTORIES))
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    flags = ["--effort", args.effort, *(["--ray", args.ray] if args.ray else [])]
    columns = "Submaps", "Build: time on cores, memory, map", "Within 10 cm, 5°", "Wrong", "Median time", "Peak memory"
    print_header("Scene", *columns)
    for name in args.scenes:
        scene = SCENE_FACTORIES[name](args)
        map_name = format_map_name(scene.name + "-ray" * bool(args.ray), args.effort)
        map_path = get_or_build_map(args.work, map_name, scene / "capture", *flags)
        metrics, peak_bytes = measure_eval(map_path, scene / "medium")
        cells = f"{metrics['within_10cm_5deg']:.0%}", f"{metrics['wrong']:.0f}", f"{metrics['median_ms']:.1f} ms"
        print_row(
            name, len(Map.load(map_path).submaps), format_build_cost(map_path), *cells, f"{peak_bytes / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    main()
