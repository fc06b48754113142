"""Measure the scale that `reloc align --marker-size` gives the atrium. All data is synthetic.

.venv/bin/python benchmarks/markers.py posed|small

posed  the atrium, mapped without depth from its true poses in another unit
small  the small atrium, mapped from the photos alone

Prints of five dictionaries and three sizes stand in front of the walls. Each print is one trial, and the true scale is
that of a fit of all cameras to their true positions.
"""

import shutil
from itertools import cycle, product

import cv2
import numpy as np

from common import create_parser, get_or_build_map, print_header, print_row, write_colmap_poses
from reloc_core import Map, RelocError
from reloc_core.map.alignment_uncertainty import SCALE
from reloc_core.poses import Similarity, apply_pose_delta
from reloc_core.runtime.terminal import print_note
from reloc_mapping.alignment.markers import find_markers, scale_by_markers
from reloc_mapping.capture.formats import read_capture
from reloc_mapping.fitting.similarity import fit_similarity
from reloc_sim.atrium import DEFAULT_CAMERA, DEFAULT_SIZE_METERS, MIN_SIZE_METERS, SMALL_CAMERA, write_atrium
from reloc_sim.atrium.shapes import build_marker, transform_surfaces

DICTIONARY_NAMES = ("4X4_50", "APRILTAG_36h11", "5X5_100", "6X6_250", "ARUCO_ORIGINAL")
SIDES_METERS = {"A4": 0.17, "A3": 0.25, "A2": 0.35}  # by the paper that has room for it
CASE_SIZES = {"posed": DEFAULT_SIZE_METERS, "small": MIN_SIZE_METERS}
HEIGHT_METERS, WALL_DISTANCE_METERS = 1.4, 0.4


def list_markers(size):
    """The id, paper and surface of each print."""
    offsets = np.linspace(-0.3, 0.3, 3 if size == MIN_SIZE_METERS else 9)
    markers = zip(product(range(4), offsets), cycle(DICTIONARY_NAMES), cycle(SIDES_METERS))
    for marker_id, ((wall_index, offset), dictionary_name, paper) in enumerate(markers, 1):
        pose = apply_pose_delta(np.eye(4), np.array([0, 0, 0, 0, 0, wall_index * np.pi / 2]))
        width, length = size[wall_index % 2], size[1 - wall_index % 2]
        pose[:3, 3] = pose[:3, :3] @ (offset * width, length / 2 - WALL_DISTANCE_METERS, HEIGHT_METERS)
        surface = build_marker(getattr(cv2.aruco, f"DICT_{dictionary_name}"), marker_id, SIDES_METERS[paper])
        yield marker_id, paper, transform_surfaces([surface], pose)[0]


def get_or_build_marker_map(cache_directory, case):
    """The map of unknown scale, its true frames, and the fit of its cameras to their true positions."""
    directory = cache_directory / ("markers-small" if case == "small" else "markers")
    if not directory.exists():
        frame_count, camera = (60, SMALL_CAMERA) if case == "small" else (240, DEFAULT_CAMERA)
        surfaces = [surface for *_, surface in list_markers(CASE_SIZES[case])]
        write_atrium(directory, 0, frame_count, 0, CASE_SIZES[case], camera, surfaces)
    frames = read_capture(directory / "capture", cache_directory).frames
    shutil.copytree(directory / "capture/images", directory / case / "images", dirs_exist_ok=True)
    if case == "posed":
        shutil.copytree(directory / "capture/sparse", directory / case / "sparse", dirs_exist_ok=True)
        poses = [(frame.name, Similarity(0.37).transform_pose(frame.map_from_camera)) for frame in frames]
        write_colmap_poses(directory / case / "sparse/images.txt", poses)
    map = Map.load(get_or_build_map(cache_directory, f"markers-{case}", directory / case, "--effort", "instant"))
    frames = [frame for frame in frames if frame.name in map.frame_names]
    positions, targets = map.frame_poses[:, :3, 3], np.array([frame.map_from_camera[:3, 3] for frame in frames])
    true_fit = fit_similarity(positions, targets)
    residual = np.linalg.norm(true_fit.transform_points(positions) - targets) / np.sqrt(len(targets))
    print(f"{len(frames)} frames are mapped, {residual * 100:.1f} cm RMS from their true positions\n")
    return map, frames, true_fit


def main():
    parser = create_parser(__doc__)
    parser.add_argument("case", choices=CASE_SIZES)
    args = parser.parse_args()
    map, _, true_fit = get_or_build_marker_map(args.work, args.case)
    markers, found_markers = list(list_markers(CASE_SIZES[args.case])), find_markers(map)
    print_header(
        "Paper, side",
        "Prints",
        "Accepted",
        "Within 1%",
        "Median error",
        "Largest error",
        "Median sigma",
        "Largest error / sigma",
    )
    for paper, side_meters in SIDES_METERS.items():
        ids, scores = [marker_id for marker_id, other_paper, _ in markers if other_paper == paper], []
        for marker_id in ids:
            try:
                alignment = scale_by_markers(map, [m for m in found_markers if m.code.id == marker_id], side_meters)
            except RelocError as error:
                print_note(f"id {marker_id}: {error}")
                continue
            error = abs(alignment.new_from_map.scale / true_fit.scale - 1)
            scores.append((error, np.sqrt(alignment.uncertainty.covariance[SCALE, SCALE])))
        errors, sigmas = np.reshape(scores, (-1, 2)).T
        cells = ["–"] * 4
        if scores:
            cells = [*(f"{value:.2%}" for value in (np.median(errors), errors.max(), np.median(sigmas)))]
            cells.append(f"{(errors / sigmas).max():.1f}")
        print_row(f"{paper}, {side_meters * 100:g} cm", len(ids), len(scores), np.sum(errors < 0.01), *cells)


if __name__ == "__main__":
    main()
