"""The table columns of a list of results, for benchmarks that call the Python API."""

from collections import Counter

from common import format_median_error, format_optional
from reloc_mapping.evaluation.metrics import compute_metrics

RESULT_COLUMNS = ["Located", "Wrong", "Median error", "Inside 95%", "Median time", "Refused"]


def format_results(samples):
    """Return the cells of RESULT_COLUMNS."""
    metrics, reason_counts = compute_metrics(samples), Counter(sample.result.reason for sample in samples)
    return [
        f"{reason_counts.pop(None, 0)} of {len(samples)}",
        f"{metrics['wrong']:.0f}",
        format_median_error(metrics),
        format_optional(metrics["inside_95_ellipsoid"], ".0%"),
        f"{metrics['median_ms']:.0f} ms",
        ", ".join(f"{count} {reason}" for reason, count in reason_counts.most_common()),
    ]
