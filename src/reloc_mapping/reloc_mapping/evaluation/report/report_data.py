"""The report's content, as JSON-serializable data for its page."""

from base64 import b64encode
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
from scipy.special import chdtri

from reloc_core.geometry.uncertainty import compute_position_rms
from reloc_core.map.container import Map
from reloc_core.poses import Array, estimate_up, normalize_vectors
from reloc_core.result import REASON_DESCRIPTIONS
from reloc_core.runtime.terminal import escape_text
from reloc_mapping.evaluation.metrics import (
    MISSING_IMAGE,
    EvaluationSample,
    compute_metrics,
    compute_sample_ellipsoid_ratios,
    format_accuracy,
    format_length,
    format_quality_rating,
)
from reloc_mapping.evaluation.report.worst_frames import (
    MAX_ROW_COUNT,
    WorstFrameImages,
    compute_sample_error,
    select_worst_indices,
)

MAX_POINT_COUNT = 20_000
WEAK_ERROR_FACTOR = 4  # An error above this multiple of the located images' median error is graded weak.
MIN_WEAK_ERROR_METERS = 0.05


def build_report_data(
    map: Map, samples: list[EvaluationSample], unscored_count: int = 0, worst_images: WorstFrameImages | None = None
) -> dict[str, Any]:
    if not samples:
        return {
            "verdict": _format_stored_metrics(map),
            "facts": _list_map_facts(map),
            "scene": _build_scene_data(map, [], []),
        }
    metrics, quality_rating = compute_metrics(samples), format_quality_rating(samples, map, unscored_count)
    # A missing image counts in the metrics and the rating, but does not indicate where the map is weak.
    samples = [
        replace(sample, name=escape_text(sample.name)) for sample in samples if sample.result.reason != MISSING_IMAGE
    ]
    errors = np.array([compute_sample_error(sample) for sample in samples])
    distances = errors[:, 0]
    located_errors = errors[np.isfinite(distances)]
    weak_threshold = (
        max(WEAK_ERROR_FACTOR * float(np.median(located_errors[:, 0])), MIN_WEAK_ERROR_METERS * map.metric)
        if len(located_errors)
        else 0.0
    )
    grades = ["refused" if np.isinf(error) else "weak" if error > weak_threshold else "strong" for error in distances]
    worst_indices = select_worst_indices(distances)
    return {
        "verdict": quality_rating,
        "facts": [f"{format_accuracy(metrics, map.metric)}.", *_list_map_facts(map)],
        "weak": f"over {format_length(weak_threshold, map.metric)} off",
        "scene": _build_scene_data(map, samples, grades),
        "gaps": _list_coverage_gaps(samples, grades),
        "position": _compute_histogram(
            located_errors[:, 0] * (100 if map.metric else 1), "cm" if map.metric else "map units"
        ),
        "rotation": _compute_histogram(located_errors[:, 1], "degrees"),
        "calibration": _compute_calibration_curves(samples),
        "worst": [_format_row(samples[i], errors[i], map.metric) for i in worst_indices],
        "worst_images": [_encode_image(samples[i], worst_images) for i in worst_indices],
    }


def _format_stored_metrics(map: Map) -> str:
    if not (metrics := map.info.get("held_out", {}).get("cascade")):
        return "The map has no held-out results: test it with reloc eval."
    return f"Held-out frames, when the map was built: {format_accuracy(metrics, map.metric, map.map_from_local.scale)}."


def _list_map_facts(map: Map) -> list[str]:
    return [
        f"The map has {len(map.frame_names):,} captured frames and {map.landmark_count:,} landmarks.",
        "It is in metres." if map.metric else "Its scale is unknown: set it with reloc align before a robot uses it.",
    ]


def _build_scene_data(map: Map, samples: list[EvaluationSample], grades: list[str]) -> dict[str, Any]:
    """Return points and cameras scaled into a unit ball. Without a datum, z is the estimated up direction."""
    poses, points = map.frame_poses, map.sample_points(MAX_POINT_COUNT)
    up = np.array([0.0, 0, 1]) if map.datum else estimate_up(poses)
    forward = normalize_vectors(np.cross(up, poses[0, :3, 0] + 1e-3))
    axes = np.array([np.cross(forward, up), forward, up])
    camera_positions = np.array([*poses[:, :3, 3], *(sample.true_pose[:3, 3] for sample in samples)])
    bounds = np.vstack(
        [camera_positions, np.quantile(points, [0.03, 0.97], axis=0) if len(points) else camera_positions]
    )
    center, radius = (bounds.min(0) + bounds.max(0)) / 2, np.linalg.norm(np.ptp(bounds, axis=0)) / 2 + 1e-9

    def normalize_points(points: Array) -> list[Any]:
        return ((points - center) @ axes.T / radius).round(4).tolist()

    def serialize_camera(name: str, pose: Array, grade: str) -> dict[str, Any]:
        return {
            "name": name,
            "at": normalize_points(pose[:3, 3]),
            "looks": (axes @ pose[:3, 2]).round(2).tolist(),
            "grade": grade,
        }

    names = map.frame_names
    if len(map.capture_names) > 1:
        names = [f"{index}:{name}" for name, index in zip(names, map.frame_capture_indices)]
    captured_cameras = [serialize_camera(escape_text(name), pose, "captured") for name, pose in zip(names, poses)]
    query_cameras = [serialize_camera(sample.name, sample.true_pose, grade) for sample, grade in zip(samples, grades)]
    return {
        "points": normalize_points(points),
        "cameras": captured_cameras + query_cameras,
        "axes": dict(zip(("x east", "y north", "z up") if map.datum else "xyz", axes.T.round(4).tolist())),
        "radius": float(radius),
        "unit": "m" if map.metric else "map units",
    }


def _list_coverage_gaps(samples: list[EvaluationSample], grades: list[str]) -> list[list[str]]:
    """Return a table row for each of the longest runs of rejected or weak images."""
    runs = [
        list(run) for is_strong, run in groupby(range(len(samples)), lambda i: grades[i] == "strong") if not is_strong
    ]
    rows = []
    for run in sorted(runs, key=len, reverse=True)[:MAX_ROW_COUNT]:
        median_pose, rejected_count = samples[run[len(run) // 2]].true_pose, sum(grades[i] == "refused" for i in run)
        names = " to ".join(dict.fromkeys(samples[i].name for i in (run[0], run[-1])))
        position, heading = (", ".join(f"{value:.2f}" for value in median_pose[:3, column]) for column in (3, 2))
        rows.append([names, f"{rejected_count} refused, {len(run) - rejected_count} weak", position, heading])
    return rows


def _compute_histogram(values: Array, unit: str) -> dict[str, Any]:
    """The last bin also counts all values above its upper bound."""
    upper_bound = float(f"{1.5 * np.quantile(values, 0.95):.2g}") if len(values) and values.any() else 1.0
    return {
        "counts": np.histogram(values.clip(max=upper_bound), 20, (0, upper_bound))[0].tolist(),
        "top": upper_bound,
        "unit": unit,
    }


def _compute_calibration_curves(samples: list[EvaluationSample]) -> dict[str, list[float]]:
    """Return the fraction of poses inside their 0%, 5%, … 100% confidence ellipsoids."""
    ratios = compute_sample_ellipsoid_ratios(samples)
    if not ratios.size:
        return {}
    limits = chdtri(3, np.linspace(1, 0, 21)) / chdtri(3, 0.05)
    return {
        name: (component_ratios < limits[:, None]).mean(1).tolist()
        for name, component_ratios in zip(("position", "rotation"), ratios)
    }


def _encode_image(sample: EvaluationSample, worst_images: WorstFrameImages | None) -> str | None:
    jpeg = worst_images.find_jpeg(sample) if worst_images else None
    return b64encode(jpeg).decode() if jpeg else None


def _format_row(sample: EvaluationSample, error: Array, is_metric: bool) -> list[str]:
    result = sample.result
    if not result.ok:
        return [sample.name, "refused", f"{result.reason}: {REASON_DESCRIPTIONS.get(result.reason or '', '')}"]
    sigma = (
        ""
        if result.covariance is None
        else f", stated σ {format_length(compute_position_rms(result.covariance), is_metric)}"
    )
    return [
        sample.name,
        f"{format_length(error[0], is_metric)}, {error[1]:.2f}°",
        f"{result.source}, {result.inliers} inliers{sigma}",
    ]
