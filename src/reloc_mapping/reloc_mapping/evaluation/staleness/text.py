"""A survey as lines of text, for the terminal and for the page."""

from collections.abc import Iterable, Iterator

from reloc_mapping.evaluation.metrics import format_length
from reloc_mapping.evaluation.staleness.areas import MapCondition, StaleArea
from reloc_mapping.evaluation.staleness.survey import RefusalInterval, Survey

MAX_INTERVAL_COUNT = 10  # that are listed
MIN_LOCATED_RATIO = 0.9
MIN_COVERAGE = 0.05  # below it, finding no stale area means nothing


def format_survey(survey: Survey, condition: MapCondition, is_metric: bool) -> Iterator[str]:
    yield f"{survey.located_ratio:.0%} of {survey.query_count} answered"
    for reason, count in survey.reason_counts.most_common():
        yield f"{count} refused: {reason}"
    yield from map(format_interval, select_longest_intervals(survey.intervals))
    if (omitted_count := len(survey.intervals) - MAX_INTERVAL_COUNT) > 0:
        yield f"{omitted_count} shorter intervals of refusals are listed only by --json"
    yield f"The recording checked {condition.coverage:.0%} of the map's landmarks"
    for number, area in enumerate(condition.areas, 1):
        yield f"Stale area {number}: {format_area(area, is_metric)}"


def format_verdict(survey: Survey, condition: MapCondition) -> str:
    if condition.areas:
        verdict = "Stale: run `reloc add MAP RECORDING` with this recording, then `reloc remove` with each range."
    elif condition.coverage < MIN_COVERAGE:
        verdict = "Inconclusive: the recording checked too little of the map."
    else:
        verdict = "No stale area in the checked part of the map."
    if survey.located_ratio >= MIN_LOCATED_RATIO:
        return verdict
    return (
        f"{verdict} Where images were refused, the scene may be unmapped, or changed beyond recognition: "
        "check the map and the calibration, then `reloc add` the recording."
    )


def select_longest_intervals(intervals: list[RefusalInterval]) -> list[RefusalInterval]:
    """At most MAX_INTERVAL_COUNT, in chronological order."""
    indices = sorted(range(len(intervals)), key=lambda index: -intervals[index].reasons.total())
    return [intervals[index] for index in sorted(indices[:MAX_INTERVAL_COUNT])]


def format_interval(interval: RefusalInterval) -> str:
    count, first_stamp, last_stamp = interval.reasons.total(), interval.first_stamp, interval.last_stamp
    text = f"Refused {interval.first_image}"
    if count > 1:
        duration = "" if first_stamp is None or last_stamp is None else f", {last_stamp - first_stamp:.1f} s"
        text += f" to {interval.last_image} ({count} images{duration})"
    text += f": {', '.join(reason for reason, _ in interval.reasons.most_common())}"
    for label, position in ("last", interval.position_before), ("next", interval.position_after):
        text += f"; {label} located at {format_position(position)}" if position else ""
    return text


def format_area(area: StaleArea, is_metric: bool) -> str:
    ranges = ", ".join(f"--frames {first} {last}" for first, last in area.frame_ranges)
    return (
        f"{len(area.points)} landmarks within {format_length(area.radius, is_metric)} of "
        f"{format_position(area.position)}; remove {ranges}"
    )


def format_position(position: Iterable[float]) -> str:
    return " ".join(f"{value:.2f}" for value in position)
