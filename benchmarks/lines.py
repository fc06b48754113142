"""Pose from lines: accuracy on the Oxford views, CPU time, and wrong poses and refusals on synthetic scenes.

The baseline is PoseLib, if it is importable: `uv pip install --target DIRECTORY poselib`, and set PYTHONPATH.
"""

import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from common import DATA_DIRECTORY, create_parser, print_header, print_row
from reloc_core import RelocError, estimate_pose_from_lines
from reloc_core.lines.dlt import solve_dlt
from reloc_core.lines.matches import create_matches
from reloc_core.lines.search import MAX_SAMPLE_COUNT
from reloc_core.poses import compute_pose_error, invert_pose, make_pose

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from line_scene import add_mismatches, create_scene, load_oxford_scenes

WRONG_DEGREES, WRONG_DISTANCE_RATIO = 3, 0.05
OXFORD_SEED_COUNT = 5
POSELIB_OPTIONS = {"max_reproj_error": 4.0, "max_epipolar_error": 4.0, "max_iterations": MAX_SAMPLE_COUNT}
SYNTHETIC_LAYOUTS = ("general", "manhattan", "facade", "grid")
SYNTHETIC_CASES = ((5, 0), (10, 0.2), (60, 0.5), (8, 1))  # the line count and the mismatch ratio


def estimate_with_dlt(image_segments, map_segments, camera):
    matches, map_from_normalized = create_matches(image_segments, map_segments, camera)
    pose = solve_dlt(matches)
    if pose is None:
        raise RelocError("the DLT is degenerate")
    return map_from_normalized.transform_pose(pose)


def estimate_with_poselib(image_segments, map_segments, camera):
    import poselib

    pixels = camera.unproject_pixels(image_segments)[..., :2] * camera.focal_length  # PoseLib's cameras have no skew
    pinhole = {"model": "SIMPLE_PINHOLE", "width": camera.width, "height": camera.height}
    pose, _ = poselib.estimate_absolute_pose_pnpl(
        np.zeros((0, 2)),
        np.zeros((0, 3)),
        *pixels.swapaxes(0, 1),
        *map_segments.swapaxes(0, 1),
        pinhole | {"params": [camera.focal_length, 0, 0]},
        POSELIB_OPTIONS,
    )
    return invert_pose(make_pose(pose.R, pose.t))


def measure_method(estimate_pose, scenes):
    """Return the cells: refused, wrong, median and worst rotation error, median CPU time."""
    errors, seconds, wrong_count = [], [], 0
    for scene in scenes:
        start_seconds = time.process_time()
        try:
            pose = estimate_pose(*scene.arguments)
        except RelocError:
            continue
        finally:
            seconds.append(time.process_time() - start_seconds)
        distance, degrees = compute_pose_error(pose, scene.map_from_camera)
        depth = np.median(np.linalg.norm(scene.map_segments - scene.map_from_camera[:3, 3], axis=2))
        wrong_count += not (degrees < WRONG_DEGREES and distance < WRONG_DISTANCE_RATIO * depth)
        errors.append(degrees)
    error_cells = [f"{np.median(errors):.3f}°", f"{max(errors):.2f}°"] if errors else ["–", "–"]
    return len(scenes) - len(errors), wrong_count, *error_cells, f"{1000 * np.median(seconds):.1f} ms"


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--trials", type=int, default=25, help="synthetic scenes for each layout and case")
    seeds = range(parser.parse_args().trials)
    methods = {"reloc": estimate_pose_from_lines, "DLT alone": estimate_with_dlt}
    if find_spec("poselib"):
        methods["PoseLib"] = estimate_with_poselib
    oxford_scenes = load_oxford_scenes(DATA_DIRECTORY)
    scene_sets = {"Oxford": oxford_scenes}
    for ratio, seed_count in ((0.2, OXFORD_SEED_COUNT), (0.5, 1)):
        generators = map(np.random.default_rng, range(seed_count))
        scenes = [add_mismatches(scene, ratio, random) for random in generators for scene in oxford_scenes]
        scene_sets[f"Oxford, {ratio:.0%} mismatched"] = scenes
    scene_sets["1,000 lines, 20% mismatched"] = [create_scene("general", 1000, seed, 0.2) for seed in seeds]
    for line_count, ratio in SYNTHETIC_CASES:
        scenes = [
            create_scene(layout, line_count, [seed, index], ratio)
            for index, layout in enumerate(SYNTHETIC_LAYOUTS)
            for seed in seeds
        ]
        scene_sets[f"{line_count} lines, {ratio:.0%} mismatched"] = scenes
    print_header("Set", "Method", "Trials", "Refused", "Wrong", "Median", "Worst", "CPU time")
    for set_name, scenes in scene_sets.items():
        for method_name, estimate_pose in methods.items():
            print_row(set_name, method_name, len(scenes), *measure_method(estimate_pose, scenes))


if __name__ == "__main__":
    main()
