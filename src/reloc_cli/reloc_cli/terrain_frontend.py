"""The steps of `reloc locate` and `reloc eval` for a terrain map."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, override

from reloc_cli.frontend import Frontend
from reloc_core import Prior, RelocError, Result
from reloc_core.image_mask import ImageMask
from reloc_core.runtime.command_line import check_range
from reloc_mapping.capture.trajectory import Trajectory
from reloc_mapping.evaluation.metrics import EvaluationSample, rate_samples
from reloc_mapping.evaluation.query_locator import LocatedQuery, QueryLocator
from reloc_mapping.evaluation.terrain.explanation import render_terrain_explanation
from reloc_mapping.evaluation.terrain.locator import TerrainQueryLocator
from reloc_mapping.evaluation.terrain.metrics import TERRAIN_CRITERIA, compute_terrain_metrics
from reloc_mapping.evaluation.terrain.results import compute_terrain_fields, format_geodetic_pose
from reloc_mapping.evaluation.terrain.truth import GEODETIC_LAYOUT, MAX_MAGNITUDES, read_geodetic_trajectory
from reloc_terrain import convert_geodetic_to_position
from reloc_terrain.reasons import get_reason_description

MIN_RADIUS_METERS, MAX_RADIUS_METERS = 1, 10**7


class TerrainFrontend(Frontend):
    @override
    def create_locator(self, mask: ImageMask | None) -> QueryLocator:
        check_range("--radius", self.args.radius, MIN_RADIUS_METERS, MAX_RADIUS_METERS)
        prior = None if self.args.near is None else self._parse_prior(self.args.near, self.args.radius)
        return TerrainQueryLocator(self.localizer, mask, self.args.track, prior, self.args.radius)

    @override
    def make_json_row(self, located: LocatedQuery) -> dict[str, Any]:
        return super().make_json_row(located) | compute_terrain_fields(located, self.map)

    @override
    def describe_reason(self, reason: str) -> str:
        return get_reason_description(reason, self.map)

    @override
    def format_pose(self, result: Result) -> str:
        return ", ".join(format_geodetic_pose(result, self.map))

    @override
    def render_explanation(self, located: LocatedQuery) -> bytes:
        return render_terrain_explanation(located, self.map)

    @override
    def check_evaluation(self, truth_path: Path, has_truth: bool) -> None:
        if self.args.report:
            raise RelocError(f"{self.args.map}: is a terrain map, which has no --report; use --explain and --json")
        if not has_truth:
            raise RelocError(
                f"{truth_path}: no such file, and a terrain map has no stale areas to find; "
                f"give --truth a table of: image {GEODETIC_LAYOUT}"
            )

    @override
    def read_truth(self, path: Path) -> Trajectory:
        return read_geodetic_trajectory(path, self.map)

    @override
    def compute_metrics(self, samples: list[EvaluationSample]) -> dict[str, float | None]:
        return compute_terrain_metrics(samples)

    @override
    def format_thresholds(self, metrics: dict[str, float | None]) -> Iterator[str]:
        yield (
            f"{metrics['within_1deg']:.0%} within 1°, {metrics['within_1km']:.0%} within 1 km, "
            f"{metrics['wrong']:.0f} over {TERRAIN_CRITERIA.limit_text} off, "
            f"{metrics['overconfident']:.0f} overconfident"
        )

    @override
    def format_rating(self, samples: list[EvaluationSample], unscored_count: int) -> str:
        return rate_samples(samples, TERRAIN_CRITERIA, unscored_count)

    def _parse_prior(self, near: str, radius: float | None) -> Prior:
        coordinates = parse_geodetic_position(near)
        if radius is None:
            raise RelocError(f"--near needs --radius in metres, as in --near {near:.60} --radius 100")
        try:
            return Prior(convert_geodetic_to_position(self.map, *coordinates), radius)
        except RelocError as error:
            raise RelocError(f"{self.args.map}: --near {error}") from error


def parse_geodetic_position(text: str) -> list[float]:
    with suppress(ValueError):
        values = [float(value) for value in text.replace("−", "-").split(",")]
        if len(values) in (2, 3) and all(map(math.isfinite, values)) and abs(values[-1]) <= MAX_MAGNITUDES[2]:
            return values
    raise RelocError(
        f"--near {text:.60} is not valid for a terrain map; "
        "give LAT,LON or LAT,LON,ALT in decimal degrees and metres, as in --near 44.27,-71.3"
    )
