"""A study's results as one self-contained HTML page."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from html import escape
from typing import Any

from reloc_core.runtime.terminal import escape_text
from reloc_mapping.evaluation.metrics import format_length
from reloc_mapping.output_kinds import STUDY_MAGIC_BYTES
from reloc_mapping.study.plots import group_by_model, plot_errors, plot_losses

HTML_HEAD = """
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>reloc study</title>
<style>
  body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
  img, table { width: 100%; margin: .5rem 0; border-collapse: collapse; }
  th, td { text-align: left; padding: .3rem .5rem; border-bottom: 1px solid #e4e8ee; }
  .test-poses { background: #fde8d7; }
</style>
"""
TEST_POSES_NOTE = (
    "Coincide and Diverge use the test poses: their views are rendered at the queries' true poses, and near them. "
    "They are an upper bound from knowing the queries in advance. A robot cannot reach that accuracy, and reloc build "
    "never uses them."
)
RAW_ERROR_NOTE = (
    "Median errors of each network's own pose, with no refinement and no refusal; then the 90th percentile."
)
QUALITY_NOTE = (
    "Retrieval takes the mean pose of the nearest views, by visual words, by colours, or by both as --method retrieval "
    "does. Matches are SIFT's, between a query and each of its three nearest views, at the network's size. An inlier "
    "lies within 3 pixels of where the true pose puts it."
)


def render_page(results: dict[str, Any], title: str) -> bytes:
    return STUDY_MAGIC_BYTES + "\n".join([HTML_HEAD, *render_sections(results, title), "</html>"]).encode()


def render_sections(results: dict[str, Any], title: str) -> Iterator[str]:
    trainings, is_metric = results["trainings"], results["metric"]
    yield render_element("h1", f"Study of {title}")
    settings = ", ".join(f"{name} {results[name]}" for name in ("effort", "renderer", "seed", "loss"))
    yield render_element("p", f"{len(trainings)} of {results['planned']} trainings are done, with {settings}.")
    yield render_element(
        "p", "Each is one run: repeat the study with another --seed before you trust a small difference."
    )
    if any(row["uses_test_poses"] for row in results["quality"]):
        yield render_element("p", TEST_POSES_NOTE, is_highlighted=True)
    for row in results["failures"]:
        yield render_element("p", f"{row['model']} on {row['set']} failed: {row['error']}.")
    for directory_name, query_count in results["queries"].items():
        if trainings:
            yield render_element("h2", f"Each model on each set: {query_count} images of {directory_name}")
            yield render_element("p", RAW_ERROR_NOTE)
            yield render_error_table(results, directory_name)
            yield render_image(
                plot_errors(trainings, directory_name, "m" if is_metric else "map units"), "Median errors"
            )
        yield render_element("h2", f"Quality of the views: {directory_name}")
        yield render_element("p", QUALITY_NOTE)
        yield render_quality_table(results, directory_name)
    if "translation_shift" in results:
        yield render_element(
            "p", f"Translation moves matched features by {results['translation_shift']:.3f} px (median)."
        )
    if trainings:
        yield render_element("h2", "Size and latency")
        yield render_cost_table(trainings)
        yield render_element("h2", "Training loss")
        yield render_image(plot_losses(trainings), "Loss by step")


def render_error_table(results: dict[str, Any], directory_name: str) -> str:
    cells = {
        (row["model"], row["set"]): format_error(row["queries"][directory_name], results["metric"], include_p90=True)
        for row in results["trainings"]
    }
    models = group_by_model(results["trainings"])
    sets = {row["set"]: row for row in results["trainings"]}
    rows = (render_set_row(row, *(cells.get((model, name), "") for model in models)) for name, row in sets.items())
    return render_table(["Set", "Views", *models], rows)


def render_quality_table(results: dict[str, Any], directory_name: str) -> str:
    def format_cells(metrics: dict[str, Any]) -> list[str]:
        errors = [format_error(metrics[cue], results["metric"]) for cue in ("words", "colours", "both")]
        return [*errors, f"{metrics['matches']:.1f}", f"{metrics['inliers']:.1f}"]

    rows = (render_set_row(row, *format_cells(row["queries"][directory_name])) for row in results["quality"])
    return render_table(["Set", "Views", "By words", "By colours", "By both", "Matches", "Inliers"], rows)


def render_cost_table(trainings: list[dict[str, Any]]) -> str:
    rows = [
        render_table_row(
            [
                model,
                f"{first_row['parameters'] / 1e6:.2f} M",
                f"{first_row['megabytes']:.1f} MB",
                f"{min_forward_ms:.1f} ms",
                first_row["steps"],
            ]
        )
        for model, rows in group_by_model(trainings).items()
        for first_row, min_forward_ms in [(rows[0], min(row["forward_ms"] for row in rows))]
    ]
    return render_table(
        ["Model", "Parameters in training", "In a map", "Forward pass, one thread", "Training steps"], rows
    )


def format_error(metrics: dict[str, Any], is_metric: bool, include_p90: bool = False) -> str:
    if metrics["median_error"] is None:
        return "no pose for most"
    text = f"{format_length(metrics['median_error'], is_metric)}, {metrics['median_degrees']:.1f}°"
    return f"{text}; {format_length(metrics['p90_error'], is_metric)}" if include_p90 and metrics["p90_error"] else text


def render_set_row(row: dict[str, Any], *cells: str) -> str:
    is_highlighted = row["uses_test_poses"]
    return render_table_row([row["set"] + " (uses test poses)" * is_highlighted, row["views"], *cells], is_highlighted)


def render_table(columns: list[str], rows: Iterable[str]) -> str:
    return f"<table><tr>{''.join(render_element('th', column) for column in columns)}</tr>{''.join(rows)}</table>"


def render_table_row(cells: Iterable[object], is_highlighted: bool = False) -> str:
    return f"<tr>{''.join(render_element('td', cell, is_highlighted) for cell in cells)}</tr>"


def render_element(tag: str, text: object, is_highlighted: bool = False) -> str:
    """Render an element with `text` escaped. All user-supplied text must be inserted through this function."""
    class_attribute = ' class="test-poses"' * is_highlighted
    return f"<{tag}{class_attribute}>{escape(escape_text(str(text)))}</{tag}>"


def render_image(png: bytes, description: str) -> str:
    return f'<img alt="{description}" src="data:image/png;base64,{b64encode(png).decode()}">'
