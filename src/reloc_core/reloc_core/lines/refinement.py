"""Robust Gauss-Newton on the pixel distances of image endpoints from their projected lines."""

from collections.abc import Iterable

import numpy as np

from reloc_core.geometry.pnp import add_damping
from reloc_core.lines.matches import LineMatches, compute_cross, compute_dot
from reloc_core.poses import Array, apply_pose_delta


def linearize_residuals(matches: LineMatches, pose: Array) -> tuple[Array, Array]:
    """The signed pixel residuals (n × 2), and their Jacobian (n × 2 × 6) for `apply_pose_delta`."""
    normals, perpendiculars, distances = matches.project_lines(pose)
    rays, normals = (matches.rays.reshape(-1, 3) @ pose[:3, :3].T).reshape(-1, 2, 3), normals[:, None]
    # Only a translation along the normal turns the plane through the line and the camera center.
    gains = compute_dot(rays, (perpendiculars / distances[:, None] ** 2)[:, None])
    return compute_dot(rays, normals), np.concatenate(
        [gains[..., None] * normals, compute_cross(rays, normals)], axis=2
    )


def refine_line_pose(matches: LineMatches, pose: Array, loss_scales: Iterable[float]) -> Array:
    """Run one iteration for each of `loss_scales`, the scales of the Geman-McClure loss in pixels."""
    for loss_scale in loss_scales:
        residuals, jacobian = linearize_residuals(matches, pose)
        weights = 1 / (1 + (residuals[:, :1] ** 2 + residuals[:, 1:] ** 2) / (2 * loss_scale**2))
        rows = (jacobian * weights[..., None]).reshape(-1, 6)
        step = np.linalg.solve(add_damping(rows.T @ rows), -(residuals * weights).ravel() @ rows)
        pose = apply_pose_delta(pose, step)
    return pose
