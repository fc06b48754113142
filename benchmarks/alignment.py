"""Measure the covariance after `reloc align --positions`, on the kitchen mapped from its photos alone.

.venv/bin/python benchmarks/alignment.py

Each trial aligns the map by the true positions of random frames plus Gaussian noise, and scores every query. The
queries of one trial share its error, so the table gives the distribution over trials.
"""

import json
import shutil
from dataclasses import replace

import numpy as np

from common import (
    DATA_DIRECTORY,
    RELOC_EXECUTABLE,
    create_parser,
    get_or_build_map,
    print_header,
    print_row,
    run_eval,
    run_process,
)
from reloc_core import Localizer, Map, RelocError, load_camera
from reloc_core.imaging.images import read_image
from reloc_core.poses import compute_pose_delta
from reloc_mapping.alignment.correspondences import align_to_positions
from reloc_mapping.alignment.result import apply_alignment
from reloc_mapping.capture.formats import read_capture
from reloc_mapping.capture.trajectory import read_trajectory
from reloc_mapping.evaluation.metrics import compute_ellipsoid_ratios

KITCHEN_DIRECTORY = DATA_DIRECTORY / "scenes/kitchen"
CASES = ((6, 0.01), (6, 0.0), (6, 0.03), (3, 0.01), (4, 0.01), (12, 0.01))  # position count, noise in metres
MIN_COVERAGE, MAX_SIGMA_RATIO = 0.85, 3.0


def sample_positions(map, true_positions, position_count, noise_metres, seed):
    rng = np.random.default_rng(seed)
    indices = np.sort(rng.choice(len(true_positions), position_count, replace=False))
    targets = true_positions[indices] + rng.normal(0, noise_metres, (position_count, 3))
    return [map.frame_names[index] for index in indices], map.frame_poses[indices, :3, 3], targets


def locate_queries(map):
    """The located queries' results and true poses. The covariances lack the alignment's, which each trial adds."""
    localizer = Localizer(replace(map, alignment=replace(map.alignment, covariance=np.zeros((7, 7)))))
    camera, ground_truth = (
        load_camera(KITCHEN_DIRECTORY / "query/camera.yaml"),
        read_trajectory(KITCHEN_DIRECTORY / "query/truth.txt"),
    )
    image_paths = sorted((KITCHEN_DIRECTORY / "query/images").iterdir())
    pairs = [
        (localizer.locate(read_image(image_path), camera), ground_truth.find_pose(image_path.name))
        for image_path in image_paths
    ]
    return [(result, true_pose) for result, true_pose in pairs if result.ok]


def score_alignment(alignment, queries):
    """The coverage, the median position error, and median sigma over median error for position and for rotation."""
    new_from_map, errors, covariances = alignment.new_from_map, [], []
    for result, true_pose in queries:
        pose = new_from_map.transform_pose(result.map_from_camera)
        errors.append(compute_pose_delta(pose, true_pose))
        alignment_covariance = alignment.uncertainty.compute_pose_covariance(pose[:3, 3])
        covariances.append(new_from_map.transform_covariance(result.covariance) + alignment_covariance)
    errors, covariances = np.array(errors), np.array(covariances)
    variances = np.einsum("nii->ni", covariances).reshape(-1, 2, 3)
    median_errors = np.median(np.linalg.norm(errors.reshape(-1, 2, 3), axis=2), axis=0)
    ratios = np.median(np.sqrt(variances.sum(axis=2)), axis=0) / median_errors
    return (compute_ellipsoid_ratios(errors, covariances) < 1).mean(axis=1).min(), median_errors[0], *ratios


def print_case(map, true_positions, queries, position_count, noise_metres, trial_count):
    scores = []
    for seed in range(trial_count):
        try:
            alignment = align_to_positions(*sample_positions(map, true_positions, position_count, noise_metres, seed))
        except RelocError:
            continue
        scores.append(score_alignment(alignment, queries))
    coverage, errors, position_ratios, rotation_ratios = np.transpose(scores)
    is_covered = coverage >= MIN_COVERAGE
    is_tight = np.maximum(position_ratios, rotation_ratios) <= MAX_SIGMA_RATIO
    print_row(
        f"{position_count}, {noise_metres * 100:g} cm",
        f"{1 - len(scores) / trial_count:.0%}",
        f"{np.median(errors) * 100:.1f} cm",
        f"{coverage.mean():.0%}",
        *(
            "{:.1f} ({:.1f}–{:.1f})".format(*np.percentile(ratios, [50, 10, 90]))
            for ratios in (position_ratios, rotation_ratios)
        ),
        f"{is_covered.mean():.0%}",
        f"{np.mean(is_covered & (position_ratios <= MAX_SIGMA_RATIO)):.0%}",
        f"{np.mean(is_covered & is_tight):.0%}",
    )


def print_command_line_trial(cache_directory, map_path, map, true_positions):
    """The first trial again, through `reloc align` and `reloc eval`."""
    names, _, targets = sample_positions(map, true_positions, *CASES[0], seed=0)
    positions_path, aligned_map_path = (
        cache_directory / "kitchen-positions.txt",
        cache_directory / "kitchen-photos-aligned.reloc",
    )
    positions_path.write_text("".join(f"{name} {x} {y} {z}\n" for name, (x, y, z) in zip(names, targets)))
    run_process(RELOC_EXECUTABLE, "align", map_path, "--out", aligned_map_path, "--positions", positions_path)
    metrics = run_eval(aligned_map_path, KITCHEN_DIRECTORY / "query")
    print(f"\nTrial 0 by the commands: {json.dumps(metrics)}")


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--trials", type=int, default=200)
    args = parser.parse_args()
    capture_directory = args.work / "kitchen-photos"
    if not capture_directory.with_suffix(".reloc").exists():
        shutil.copytree(KITCHEN_DIRECTORY / "capture/images", capture_directory / "images", dirs_exist_ok=True)
    map_path = get_or_build_map(args.work, capture_directory.name, capture_directory, "--effort", "quick")
    map = Map.load(map_path)
    true_poses = {
        frame.name: frame.map_from_camera for frame in read_capture(KITCHEN_DIRECTORY / "capture", args.work).frames
    }
    true_positions = np.array([true_poses[name][:3, 3] for name in map.frame_names])
    # Each trial replaces this first alignment. It is needed because a metric map is refined to a finer level.
    map = apply_alignment(map, align_to_positions(map.frame_names, map.frame_poses[:, :3, 3], true_positions))
    queries = locate_queries(map)
    print(f"{len(queries)} queries located; {args.trials} trials for each row\n")
    print_header(
        "Positions, noise",
        "Refused",
        "Median error",
        "Inside 95%",
        "Sigma / error: position (10th–90th percentile)",
        "Rotation",
        f"Trials with {MIN_COVERAGE:.0%} inside",
        f"And position's ratio ≤ {MAX_SIGMA_RATIO:g}",
        "And rotation's too",
    )
    for position_count, noise_metres in CASES:
        print_case(map, true_positions, queries, position_count, noise_metres, args.trials)
    print_command_line_trial(args.work, map_path, map, true_positions)


if __name__ == "__main__":
    main()
