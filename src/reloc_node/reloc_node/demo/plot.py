"""Plots a top view of the true and estimated poses, with their 95% confidence ellipses."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from reloc_core import Map
from reloc_core.poses import Array
from reloc_node.common.messages import parse_estimate
from reloc_node.harness.mock_camera import Query, Response

SIGMAS_FOR_95_PERCENT = 2.448  # in two dimensions
TRUE_COLOR, ESTIMATED_COLOR, REFUSED_COLOR = "black", "tab:blue", "tab:red"


def save_plot(path: Path, loaded_map: Map, results: dict[str, list[tuple[Query, Response]]]) -> None:
    figure = Figure(figsize=(6.5 * len(results), 7), layout="constrained")
    for axes, (title, pairs) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items()):
        axes.plot(*loaded_map.points[:: 1 + len(loaded_map.points) // 20000, :2].T, ",", color="0.7", zorder=0)
        axes.plot(
            *np.array(loaded_map.frame_poses)[:, :2, 3].T, ".", color="tan", markersize=3, label="capture", zorder=1
        )
        draw_responses(axes, pairs, title, np.ptp(loaded_map.points[:, :2], axis=0).max())
        axes.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=130)


def draw_responses(axes: Any, pairs: list[tuple[Query, Response]], title: str, extent: float) -> None:
    estimates = [(query.truth, *parse_estimate(response.pose)) for query, response in pairs if response.pose]
    refused_positions = np.reshape([query.truth[:2, 3] for query, response in pairs if not response.pose], (-1, 2))
    # Centimetre errors are invisible at the map's scale, so errors and ellipses are magnified about the true position.
    sigma = np.median([np.sqrt(covariance[:2, :2].trace()) for *_, covariance in estimates] or [extent])
    magnification = max(1.0, float(f"{0.01 * extent / sigma:.0e}"))
    true_positions, plotted_positions = np.zeros((2, len(estimates), 2))
    for index, (truth, pose, covariance) in enumerate(estimates):
        true_positions[index], plotted_positions[index] = (
            truth[:2, 3],
            truth[:2, 3] + magnification * (pose - truth)[:2, 3],
        )
        axes.add_patch(make_confidence_ellipse(plotted_positions[index], covariance[:2, :2] * magnification**2))
        for start, heading, color in (
            (true_positions[index], truth[:2, 2], TRUE_COLOR),
            (plotted_positions[index], pose[:2, 2], ESTIMATED_COLOR),
        ):
            axes.plot(*np.transpose([start, start + 0.025 * extent * heading]), color=color, linewidth=0.6)
    axes.plot(*true_positions.T, ".", color=TRUE_COLOR, markersize=4, label="true pose")
    axes.plot(*plotted_positions.T, ".", color=ESTIMATED_COLOR, markersize=4, label="estimate, with its 95% ellipse")
    axes.plot(*refused_positions.T, "x", color=REFUSED_COLOR, markersize=5, label="refused")
    axes.set_title(f"{title}: errors and ellipses enlarged {magnification:.0f} times")


def make_confidence_ellipse(center: Array, covariance: Array) -> Ellipse:
    variances, eigenvectors = np.linalg.eigh(covariance)
    width, height = 2 * SIGMAS_FOR_95_PERCENT * np.sqrt(variances)
    axis_x, axis_y = eigenvectors[:, 0].tolist()
    angle = math.degrees(math.atan2(axis_y, axis_x))
    return Ellipse(tuple(center), width, height, angle=angle, color=ESTIMATED_COLOR, alpha=0.2)
