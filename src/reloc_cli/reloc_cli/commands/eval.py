"""`reloc eval`."""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from reloc_cli.commands.locate import (
    add_localization_arguments,
    list_localization_outputs,
    load_frontend,
    locate_queries,
)
from reloc_cli.frontend import Frontend
from reloc_core import RelocError, Result
from reloc_core.io.outputs import Output, check_outputs
from reloc_core.runtime.command_line import list_input_paths
from reloc_core.runtime.terminal import print_line, print_note
from reloc_mapping.capture.trajectory import TrajectoryMatcher
from reloc_mapping.evaluation.metrics import (
    MISSING_IMAGE,
    EvaluationSample,
    format_accuracy,
)
from reloc_mapping.evaluation.queries import list_query_names
from reloc_mapping.evaluation.report import write_report
from reloc_mapping.evaluation.report.worst_frames import WorstFrameImages
from reloc_mapping.evaluation.staleness.areas import assess_map
from reloc_mapping.evaluation.staleness.page import write_page
from reloc_mapping.evaluation.staleness.survey import Survey
from reloc_mapping.evaluation.staleness.text import format_survey, format_verdict
from reloc_mapping.evaluation.trajectory_output import record_trajectory
from reloc_mapping.output_kinds import REPORT_KIND


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("map", type=Path, metavar="MAP")
    add_argument("queries", type=Path, metavar="QUERIES", help="a directory of images, a video or a bag")
    add_argument(
        "--truth",
        type=Path,
        metavar="FILE",
        help="true poses by image name or by stamp (default: QUERIES/truth.txt; with no such file, find stale areas)",
    )
    add_localization_arguments(parser)
    add_argument("--report", type=Path, metavar="FILE.html", help="also write a page with the details")
    add_argument("--json", action="store_true", help="print the metrics as one JSON object")


def run_subcommand(args: argparse.Namespace) -> None:
    truth_path = args.truth or (args.queries if args.queries.is_dir() else args.queries.parent) / "truth.txt"
    outputs = [*list_localization_outputs(args), Output(args.report, "--report", REPORT_KIND)]
    check_outputs(outputs, [truth_path, *list_input_paths(args, "tum", "explain", "report")])
    frontend, has_truth = load_frontend(args), bool(args.truth) or truth_path.exists(follow_symlinks=False)
    frontend.check_evaluation(truth_path, has_truth)
    if has_truth:
        score_against_truth(frontend, truth_path, args)
    else:
        find_stale_areas(frontend, truth_path, args)


def find_stale_areas(frontend: Frontend, truth_path: Path, args: argparse.Namespace) -> None:
    map, survey = frontend.map, Survey(frontend.map)
    with record_trajectory(args.tum) as trajectory_entries:
        for located in locate_queries(frontend, [args.queries], trajectory_entries):
            survey.add_query(located)
    print_note(f"there is no {truth_path} and no --truth, so the map is checked and the poses are not scored")
    condition = assess_map(map, survey.statistics)
    if args.report:
        positions = [entry.pose[:3, 3] for entry in trajectory_entries if entry.pose is not None]
        write_page(args.report, f"{args.map.name}: {args.queries.name}", map, survey, condition, positions)
    verdict = format_verdict(survey, condition)
    if args.json:
        print_line(json.dumps(survey.to_json_object(condition) | {"verdict": verdict}))
    else:
        for line in (*format_survey(survey, condition, map.metric), verdict):
            print_line(line)


def score_against_truth(frontend: Frontend, truth_path: Path, args: argparse.Namespace) -> None:
    if not truth_path.is_file():
        raise RelocError(f"{truth_path}: no such file; give the true poses with --truth")
    ground_truth, samples, worst_images = frontend.read_truth(truth_path), [], WorstFrameImages()
    matcher = TrajectoryMatcher(ground_truth, list_query_names([args.queries]))
    with record_trajectory(args.tum) as trajectory_entries:
        for located in locate_queries(frontend, [args.queries], trajectory_entries):
            if (pose := matcher.find_pose(located.query.name, located.query.stamp)) is None:
                continue
            result = replace(located.result, evidence=None, intrinsics=None)  # They would fill memory in a long video.
            samples.append(EvaluationSample(located.query.name, pose, result))
            if args.report:
                worst_images.add_sample(samples[-1], partial(frontend.render_explanation, located))
        if not samples:
            raise RelocError(f"{truth_path}: has no pose for any image of {args.queries}; check the names or stamps")
    unscored_count, missing_names = len(trajectory_entries) - len(samples), matcher.get_missing_names()
    poses_by_name = dict(zip(ground_truth.names, ground_truth.poses))
    samples += [EvaluationSample(name, poses_by_name[name], Result(reason=MISSING_IMAGE)) for name in missing_names]
    if args.report:
        title = f"{args.map.name}: {args.queries.name}"
        write_report(args.report, frontend.map, samples, title, unscored_count, worst_images)
    quality_rating = frontend.format_rating(samples, unscored_count)
    if args.json:
        counts = {"without_truth": unscored_count, "missing_images": len(missing_names)}
        print_line(json.dumps(frontend.compute_metrics(samples) | counts | {"verdict": quality_rating}))
    else:
        for line in (*format_metrics(frontend, samples), quality_rating):
            print_line(line)


def format_metrics(frontend: Frontend, samples: list[EvaluationSample]) -> Iterator[str]:
    metrics = frontend.compute_metrics(samples)
    yield f"{format_accuracy(metrics, frontend.map.metric)}, {metrics['median_ms']:.1f} ms"
    yield from frontend.format_thresholds(metrics)
    reason_counts = Counter(
        sample.result.reason for sample in samples if sample.result.reason not in (None, MISSING_IMAGE)
    )
    for reason, count in reason_counts.most_common():
        yield f"{count} refused: {reason}"
