"""Shared benchmark helpers: run reloc as a subprocess, cache its maps, and print Markdown tables."""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from reloc_core.poses import invert_pose, pose_to_quaternion
from resource_usage import ResourceUsage, measure_command

RELOC_EXECUTABLE = Path(sys.executable).with_name("reloc")
DATA_DIRECTORY = Path(
    os.environ.get("RELOC_DATA")
    or sys.exit("set RELOC_DATA to the directory with scenes/ and samples/; see docs/scenes.md")
)
DEFAULT_EFFORT = "normal"
COARSE_COLUMNS = ["Answered", "Median error", "With best guesses", "Overconfident", "Inside 95%", "Sigma / error"]


def create_parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--work", type=Path, default=Path("out/benchmarks"), help="the cache directory; maps in it are reused"
    )
    return parser


def run_process(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def get_or_build_map(cache_directory, name, capture, *flags):
    """Return the path of the map of `capture`, built if missing. NAME.json records the build's resource usage."""
    map_path = cache_directory / f"{name}.reloc"
    if not map_path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        # An interrupted build must leave neither an intermediate map nor a cache that shortens the next measurement.
        with TemporaryDirectory(dir=cache_directory) as directory:
            temporary_path = Path(directory, map_path.name)
            usage = measure_command([RELOC_EXECUTABLE, "build", capture, "--out", temporary_path, *flags], sys.stderr)
            map_path.with_suffix(".json").write_text(json.dumps(asdict(usage)))
            for path in (Path(f"{temporary_path}.html"), temporary_path):
                path.replace(cache_directory / path.name)
    return map_path


def format_map_name(name, effort):
    return name if effort == DEFAULT_EFFORT else f"{name}-{effort}"


def get_or_build_map_at_effort(cache_directory, name, capture, effort):
    return get_or_build_map(cache_directory, format_map_name(name, effort), capture, "--effort", effort)


def read_build_usage(map_path):
    """Return the ResourceUsage of the map's build, or None if no record of it exists."""
    try:
        return ResourceUsage(**json.loads(map_path.with_suffix(".json").read_text()))
    except FileNotFoundError, TypeError:  # TypeError: the record has other fields
        return None


def format_map_size(map_path):
    return f"{map_path.stat().st_size / 1e6:.1f} MB"


def format_build_cost(map_path):
    usage = read_build_usage(map_path)
    prefix = f"{usage.wall_seconds:.0f} s on {usage.core_count}, {usage.peak_bytes / 1e9:.1f} GB, " if usage else ""
    return prefix + format_map_size(map_path)


def run_locate(map_path, *arguments):
    return run_process(RELOC_EXECUTABLE, "locate", map_path, *arguments, "--json")


def run_eval(map_path, query_directory, *flags):
    """Return the metrics of `reloc eval --json`."""
    return json.loads(run_process(RELOC_EXECUTABLE, "eval", map_path, query_directory, *flags, "--json"))


def get_or_create_atrium(cache_directory, seed, is_small=False):
    directory = cache_directory / (f"twin{seed}" if is_small else f"atrium{seed}")
    if not (directory / "capture").exists():
        run_process(sys.executable, "-m", "reloc_sim.atrium", directory, "--seed", seed, *["--small"] * is_small)
    return directory


def write_colmap_poses(path, frames):
    """Write a COLMAP images.txt. `frames` holds (name, map_from_camera) pairs."""
    rows = [
        [image_id, *np.roll(pose_to_quaternion(pose), 1), *pose[:3, 3], 1, name]
        for image_id, (name, map_from_camera) in enumerate(frames, 1)
        for pose in [invert_pose(map_from_camera)]
    ]
    path.write_text("".join(" ".join(map(str, row)) + "\n\n" for row in rows))


def format_median_error(metrics, key_prefix=""):
    meters, degrees = metrics[f"{key_prefix}median_error"], metrics[f"{key_prefix}median_degrees"]
    return "–" if meters is None else f"{meters * 100:.3g} cm, {degrees:.2f}°"


def format_optional(value, format_spec):
    return "–" if value is None else format(value, format_spec)


def format_covariance_metrics(metrics):
    return [format_optional(metrics["inside_95_ellipsoid"], ".0%"), format_optional(metrics["sigma_over_error"], ".1f")]


def format_coarse_metrics(metrics):
    """Return the cells of COARSE_COLUMNS."""
    return [
        f"{metrics['answered']:.0%}",
        format_median_error(metrics),
        format_median_error(metrics, "best_guess_"),
        f"{metrics['overconfident']:.0f}",
        *format_covariance_metrics(metrics),
    ]


def print_header(*columns):
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
