"""A study's plots. They contain no user-supplied text."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from reloc_mapping.learning.models import MODELS
from reloc_mapping.study.training_sets import SET_NAMES

ResultRows = list[dict[str, Any]]


def plot_errors(trainings: ResultRows, directory_name: str, unit: str) -> bytes:
    sets = {row["set"]: row["uses_test_poses"] for row in trainings}
    figure = Figure((10, 1.5 + 0.35 * len(sets)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, key, label in zip(panels, ("median_error", "median_degrees"), (unit, "degrees")):
        for model, rows in group_by_model(trainings).items():
            errors = [row["queries"][directory_name][key] or np.nan for row in rows]
            axes.plot(
                errors, [[*sets].index(row["set"]) for row in rows], "o", color=get_model_color(model), label=model
            )
        for row_index in np.flatnonzero([*sets.values()]):
            axes.axhspan(row_index - 0.5, row_index + 0.5, color="#fde8d7", zorder=0)
        axes.axvline(0, color="black", linewidth=0.8)  # Include 0, so that the margin is relative to the full range.
        axes.set(xlabel=f"median error, {label}", xlim=(0, None), ylim=(len(sets) - 0.5, -0.5))
        axes.grid(alpha=0.3)
    panels[0].set_yticks(
        range(len(sets)), [name + " (test poses)" * uses_test_poses for name, uses_test_poses in sets.items()]
    )
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(MODELS))
    return encode_png(figure)


def plot_losses(trainings: ResultRows) -> bytes:
    figure, models = Figure((10, 3.6), layout="constrained"), group_by_model(trainings)
    lines = {}
    for axes, (model, rows) in zip(figure.subplots(1, len(models), squeeze=False)[0], models.items()):
        for row in rows:
            steps, style = (
                np.linspace(0, row["steps"], len(row["losses"]) + 1)[1:],
                ":" if row["uses_test_poses"] else "-",
            )
            (lines[row["set"]],) = axes.plot(steps, row["losses"], style, color=f"C{SET_NAMES.index(row['set'])}")
        axes.set(title=model, xlabel="step")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=4)
    return encode_png(figure)


def group_by_model(trainings: ResultRows) -> dict[str, ResultRows]:
    return {
        training["model"]: [row for row in trainings if row["model"] == training["model"]] for training in trainings
    }


def get_model_color(model: str) -> str:
    return f"C{[*MODELS].index(model)}"


def encode_png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=130)
    return stream.getvalue()
