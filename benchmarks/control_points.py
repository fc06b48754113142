"""Measure `reloc align --control-points` on the small atrium, mapped from its photos alone. All data is synthetic.

.venv/bin/python benchmarks/control_points.py

Each trial marks random surface points in three random frames that have them in view, and adds Gaussian noise to the
pixels and coordinates. A faulty trial also has one wrong coordinate, and one wrong mark of another point. Errors are
those of the fit, at the map's cameras.
"""

from pathlib import Path

import numpy as np

from common import create_parser, print_header, print_row
from markers import get_or_build_marker_map
from reloc_core import RelocError
from reloc_core.poses import compute_pose_delta, invert_pose, normalize_vectors, transform_points
from reloc_mapping.alignment.control_points import align_to_control_points
from reloc_mapping.alignment.control_points.reader import ControlPoint, ControlPoints, Mark
from reloc_mapping.alignment.frames import FrameFinder
from reloc_mapping.evaluation.metrics import compute_ellipsoid_ratios

CASES = ((3, False), (4, False), (6, False), (12, False), (6, True), (12, True))  # point count, is faulty
MARK_COUNT, NOISE_PIXELS, NOISE_METERS = 3, 0.7, 0.01
FAULT_PIXELS, FAULT_METERS = 25, 0.5


def list_surface_marks(frames, rng):
    """Surface points, each with its frame's name and pixel in every frame that has it in view."""
    views = [frame.load_view() for frame in frames[::3]]
    points = np.concatenate([rng.choice(view.compute_points()[view.depth > 0], 20) for view in views])
    marks = [[] for _ in points]
    for frame in frames:
        local_points = transform_points(invert_pose(frame.map_from_camera), points)
        pixels, visible_mask = frame.camera.project_with_visibility(local_points, FAULT_PIXELS + 3)
        for index in np.flatnonzero(visible_mask):
            marks[index].append((frame.name, pixels[index]))
    return [pair for pair in zip(points, marks) if len(pair[1]) >= MARK_COUNT]


def sample_control_points(surface_marks, point_count, is_faulty, rng):
    points = []
    for number, index in enumerate(rng.choice(len(surface_marks), point_count, replace=False)):
        position, marks = surface_marks[index]
        marks = [marks[row] for row in rng.choice(len(marks), MARK_COUNT, replace=False)]
        marks = [Mark(name, rng.normal(pixel, NOISE_PIXELS), "") for name, pixel in marks]
        points.append(ControlPoint(f"P{number}", rng.normal(position, NOISE_METERS), marks))
    if is_faulty:
        points[0].coordinates[:] += FAULT_METERS * normalize_vectors(rng.normal(size=3))
        points[1].marks[0].pixel[:] += FAULT_PIXELS * normalize_vectors(rng.normal(size=2))
    return ControlPoints(Path("trial"), points, is_geodetic=False, is_z_up=True)


def score_trial(map, true_fit, control_points, is_faulty):
    """The median position error and sigma, the coverage, whether each fault is named, and whether others are."""
    alignment = align_to_control_points(FrameFinder(map), control_points, None, None)
    poses, true_poses = (
        np.array([fit.transform_pose(pose) for pose in map.frame_poses[::4]])
        for fit in (alignment.new_from_map, true_fit)
    )
    errors = compute_pose_delta(poses, true_poses)
    covariances = np.array([alignment.uncertainty.compute_pose_covariance(pose[:3, 3]) for pose in poses])
    lines = alignment.details[-len(control_points.points) :]
    return (
        np.median(np.linalg.norm(errors[:, :3], axis=1)),
        np.median(np.sqrt(np.einsum("nii->n", covariances[:, :3, :3]))),
        (compute_ellipsoid_ratios(errors, covariances) < 1).mean(axis=1).min(),
        "outlier" in lines[0] or "wrong mark" in lines[0],
        f"wrong mark in {control_points.points[1].marks[0].image_name}" in lines[1],
        np.mean(["outlier" in line or "wrong mark" in line for line in lines[2 * is_faulty :]]),
    )


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--trials", type=int, default=40)
    args = parser.parse_args()
    map, frames, true_fit = get_or_build_marker_map(args.work, "small")
    surface_marks = list_surface_marks(frames, rng := np.random.default_rng(0))
    columns = ["Inside 95%", "Wrong coordinate named", "Wrong mark named", "Right points named"]
    print_header("Points", "Refused", "Median error", "Median sigma", *columns)
    for point_count, is_faulty in CASES:
        scores = []
        for _ in range(args.trials):
            control_points = sample_control_points(surface_marks, point_count, is_faulty, rng)
            try:
                scores.append(score_trial(map, true_fit, control_points, is_faulty))
            except RelocError:
                continue
        coverage, *fault_ratios, false_ratio = np.mean(scores, axis=0)[2:]
        print_row(
            f"{point_count}{', faulty' * is_faulty}",
            f"{1 - len(scores) / args.trials:.0%}",
            *(f"{meters * 100:.1f} cm" for meters in np.median(scores, axis=0)[:2]),
            f"{coverage:.0%}",
            *(f"{ratio:.0%}" if is_faulty else "" for ratio in fault_ratios),
            f"{false_ratio:.1%}",
        )


if __name__ == "__main__":
    main()
