"""A scene's query images with their true poses, downscaled to save memory."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.uncertainty import PoseEstimate
from reloc_core.imaging.pyramid import Pyramid, compute_level_camera
from reloc_core.poses import Array, compute_pose_error
from reloc_core.runtime.terminal import print_note
from reloc_mapping.capture.trajectory import TrajectoryMatcher, read_trajectory
from reloc_mapping.evaluation.queries import list_query_names, read_queries

MAX_QUERY_COUNT = 500  # per directory; more are subsampled uniformly
MIN_WIDTH_PIXELS = 320  # of a downscaled query; more than any stage of the study uses


@dataclass(frozen=True)
class LabeledQuery:
    image_pyramid: Pyramid
    true_pose: Array


def read_scene_queries(scene_directory: Path) -> dict[str, list[LabeledQuery]]:
    """Read the queries of each subdirectory that has a truth.txt, except capture/, keyed by its name."""
    directories = [file.parent for file in sorted(scene_directory.glob("*/truth.txt")) if file.parent.name != "capture"]
    if not (scene_directory / "capture").exists() or not directories:
        raise RelocError(
            f"{scene_directory}: no scene; give a directory with capture/, and query/ with images/ and truth.txt"
        )
    return {directory.name: read_labeled_queries(directory) for directory in directories}


def read_labeled_queries(directory: Path) -> list[LabeledQuery]:
    matcher, labeled_queries, stride = (
        TrajectoryMatcher(read_trajectory(directory / "truth.txt"), list_query_names([directory])),
        [],
        1,
    )
    queries = read_queries([directory])
    queries_with_poses = (
        (query, pose) for query in queries if (pose := matcher.find_pose(query.name, query.stamp)) is not None
    )
    for index, (query, pose) in enumerate(queries_with_poses):
        if index % stride:
            continue
        if query.image is None:
            raise RelocError(f"{query.error}, or remove it from truth.txt")
        if query.camera is None:
            raise RelocError(f"{directory}: has no camera.yaml; put the queries' calibration there")
        try:
            camera = replace(query.camera, alternative=None).adapt_to_image_size(*query.image.shape[1::-1])
        except RelocError as error:
            raise RelocError(f"{directory / query.name}: {error}") from error
        image_pyramid = Pyramid(query.image, camera)
        level = image_pyramid.select_level(camera.focal_length * MIN_WIDTH_PIXELS / camera.width)
        labeled_queries.append(
            LabeledQuery(
                Pyramid(image_pyramid[level], compute_level_camera(camera, level)), pose @ query.camera_from_image
            )
        )
        if len(labeled_queries) > MAX_QUERY_COUNT:  # a video's length is known only at its end
            labeled_queries, stride = labeled_queries[::2], 2 * stride
    if not labeled_queries:
        raise RelocError(f"{directory / 'truth.txt'}: has no pose for any image beside it; check the names or stamps")
    if missing_names := matcher.get_missing_names():
        print_note(
            f"{directory}: {len(missing_names)} images that truth.txt names are missing, and are not in the study"
        )
    return labeled_queries


def compute_error_metrics(
    estimates: list[PoseEstimate | None], labeled_queries: list[LabeledQuery]
) -> dict[str, float | None]:
    """Compute error quantiles with no acceptance test. A quantile is None if too few queries have an estimate."""
    errors = np.array(
        [
            compute_pose_error(estimate.pose, query.true_pose) if estimate else (np.inf,) * 2
            for estimate, query in zip(estimates, labeled_queries)
        ]
    )
    median, p90 = np.median(errors, axis=0), np.quantile(errors[:, 0], 0.9, method="higher")
    metrics = {"median_error": median[0], "median_degrees": median[1], "p90_error": p90}
    return {name: float(value) if np.isfinite(value) else None for name, value in metrics.items()}
