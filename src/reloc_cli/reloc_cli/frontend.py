"""The steps of `reloc locate` and `reloc eval` that depend on the kind of map. These are for the map of a capture."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from reloc_core import Localizer, Prior, RelocError, Result
from reloc_core.geometry.geodesy import describe_geodetic_pose
from reloc_core.geometry.uncertainty import compute_position_rms
from reloc_core.image_mask import ImageMask
from reloc_core.poses import Array, pose_to_quaternion
from reloc_core.result import REASON_DESCRIPTIONS
from reloc_mapping.capture.trajectory import Trajectory, read_trajectory
from reloc_mapping.evaluation.explanation.drawing import render_explanation
from reloc_mapping.evaluation.extended_metrics import compute_extended_metrics
from reloc_mapping.evaluation.metrics import EvaluationSample, format_quality_rating
from reloc_mapping.evaluation.query_calibrations import AUTO_CAMERA
from reloc_mapping.evaluation.query_locator import LocatedQuery, QueryLocator


class Frontend:
    def __init__(self, localizer: Localizer, args: argparse.Namespace) -> None:
        self.localizer, self.map, self.args = localizer, localizer.map, args

    def create_locator(self, mask: ImageMask | None) -> QueryLocator:
        args = self.args
        return QueryLocator(self.localizer, mask, args.track, args.camera == AUTO_CAMERA, parse_prior(args))

    def make_json_row(self, located: LocatedQuery) -> dict[str, Any]:
        result = located.result
        row = {"image": located.query.name} | result.to_json_row(self.args.best_guess)
        if "position" in row and (datum := self.map.datum):
            row |= describe_geodetic_pose(
                cast(Array, result.map_from_camera if result.ok else result.best_guess), datum
            )
        if correction := located.describe_correction():
            row["correction"] = correction
        return row

    def format_result(self, result: Result) -> str:
        if not result.ok:
            return f"refused, {result.reason}. {self.describe_reason(str(result.reason))}"
        return f"{self.format_pose(result)} ({result.source}, {result.inliers} inliers, {result.ms:.1f} ms)"

    def describe_reason(self, reason: str) -> str:
        return REASON_DESCRIPTIONS[reason]

    def format_pose(self, result: Result) -> str:
        assert result.map_from_camera is not None and result.covariance is not None
        position = " ".join(f"{value:.3f}" for value in result.map_from_camera[:3, 3])
        orientation = " ".join(f"{value:.4f}" for value in pose_to_quaternion(result.map_from_camera))
        return f"at {position} ± {compute_position_rms(result.covariance):.3f}, orientation {orientation}"

    def render_explanation(self, located: LocatedQuery) -> bytes:
        return render_explanation(located, self.map)

    def check_evaluation(self, truth_path: Path, has_truth: bool) -> None:
        """Raises RelocError if this kind of map does not support what `reloc eval` is asked for."""
        if not has_truth and self.args.method != "cascade":
            raise RelocError(
                f"{truth_path}: no such file; give --truth, or omit --method {self.args.method} to find stale areas"
            )

    def read_truth(self, path: Path) -> Trajectory:
        return read_trajectory(path)

    def compute_metrics(self, samples: list[EvaluationSample]) -> dict[str, float | None]:
        return compute_extended_metrics(samples)

    def format_thresholds(self, metrics: dict[str, float | None]) -> Iterator[str]:
        if self.map.metric:
            yield f"{metrics['within_5cm_5deg']:.0%} within 5 cm and 5°, {metrics['wrong']:.0f} over 25 cm or 10° off"

    def format_rating(self, samples: list[EvaluationSample], unscored_count: int) -> str:
        return format_quality_rating(samples, self.map, unscored_count)


def parse_prior(args: argparse.Namespace) -> Prior | None:
    if args.near is None and args.radius is None:
        return None
    if args.near is None or args.radius is None:
        raise RelocError("--near and --radius need each other; give both, as in --near 4,-2.5,1 --radius 3")
    try:
        return Prior([float(value) for value in args.near.split(",")], args.radius)
    except (ValueError, RelocError) as error:
        raise RelocError(
            f"--near {args.near:.60} --radius {args.radius:g} is not valid; give finite X,Y,Z and a radius above 0"
        ) from error
