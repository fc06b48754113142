"""The minimal solver: all poses that fit three line matches, for many samples at once.

In frames where the first image normal is z and the first 3D direction is x, camera_from_map rotates by Rz(α) Rx(β).
Each other match gives a(α) cos β + b(α) sin β + c(α) = 0. Eliminating β leaves a polynomial of degree 8 in tan(α / 2).
"""

import numpy as np

from reloc_core.lines.matches import LineMatches, compute_cross, compute_dot
from reloc_core.poses import Array, normalize_vectors

DEGREE = 8
NODE_ANGLES = np.linspace(-np.pi, np.pi, 2 * DEGREE + 3)[1::2]
COEFFICIENTS_FROM_VALUES = np.linalg.inv(
    np.vander(np.tan(NODE_ANGLES / 2)) * np.cos(NODE_ANGLES / 2)[:, None] ** DEGREE
)
GENERIC_DIRECTION = np.array([0.5377, -0.3188, 0.7806])  # parallel to no axis or diagonal of a typical scene
MIN_DETERMINANT = 1e-6  # of a sample's image normals, which is 0 for concurrent image lines
MAX_CONSTRAINT_RESIDUAL = 1e-3


def solve_p3l(matches: LineMatches, samples: Array) -> Array:
    """The poses of all `samples` (m × 3 indices) that have the sample's lines in front of the camera.

    A solution with all three lines behind the camera is returned as a reflection: its rotation block is negated.
    """
    normals = matches[samples].compute_image_normals()
    solvable_mask = np.abs(np.linalg.det(normals)) > MIN_DETERMINANT
    samples, normals = samples[solvable_mask], normals[solvable_mask]
    rotations, sample_indices = _solve_rotations(normals, matches.directions[samples])
    lines, normals = matches[samples[sample_indices]], normals[sample_indices]
    plane_offsets = compute_dot(normals, lines.points[:, :, 0] @ rotations)
    poses = np.tile(np.eye(4), (len(rotations), 1, 1))
    poses[:, :3, 3:] = rotations @ np.linalg.solve(normals, plane_offsets[..., None])
    depth_signs = np.sign(compute_dot(lines.rays.sum(axis=2), lines.project_lines(poses)[1] @ rotations))
    poses[:, :3, :3] = rotations * depth_signs[:, :1, None]
    return poses[np.abs(depth_signs.sum(axis=1)) == 3]


def _solve_rotations(normals: Array, directions: Array) -> tuple[Array, Array]:
    """Return the map_from_camera rotations that make `normals` perpendicular to `directions`, and their samples."""
    camera_bases, map_bases = np.roll(_complete_bases(normals[:, 0]), -1, axis=2), _complete_bases(directions[:, 0])
    normals, directions = normals[:, 1:] @ camera_bases, directions[:, 1:] @ map_bases
    constraints = _compute_constraints(normals, directions, NODE_ANGLES)
    products = compute_cross(constraints[:, :, 0], constraints[:, :, 1])  # proportional to (cos β, sin β, 1)
    coefficients = (products**2 @ (1, 1, -1)) @ COEFFICIENTS_FROM_VALUES.T
    companions = np.tile(np.eye(DEGREE, k=-1), (len(normals), 1, 1))
    companions[:, 0] = -coefficients[:, 1:] / np.where(np.abs(coefficients[:, :1]) > 1e-30, coefficients[:, :1], 1)
    alphas = 2 * np.arctan(np.linalg.eigvals(companions).real)

    # Parallel or perpendicular lines give double roots, where `products` is 0. So β solves one constraint, and the
    # residuals of both select among its two solutions, and reject complex roots.
    constraints = _compute_constraints(normals, directions, alphas)
    amplitudes = np.hypot(constraints[..., 0], constraints[..., 1])
    a, b, c = np.where(amplitudes[..., :1] > amplitudes[..., 1:], constraints[:, :, 0], constraints[:, :, 1]).T
    offsets = np.arccos(np.clip(-c / (np.hypot(a, b) + 1e-30), -1, 1))
    betas = (np.arctan2(b, a) + np.array([offsets, -offsets])).T
    residuals = constraints @ np.stack([np.cos(betas), np.sin(betas), np.ones_like(betas)], axis=2)
    sample_indices, root_indices, beta_indices = np.nonzero(np.abs(residuals).max(axis=2) < MAX_CONSTRAINT_RESIDUAL)
    z_rotations = _make_axis_rotations(alphas[sample_indices, root_indices], 0, 1)
    x_rotations = _make_axis_rotations(betas[sample_indices, root_indices, beta_indices], 1, 2)
    return map_bases[sample_indices] @ (camera_bases[sample_indices] @ z_rotations @ x_rotations).mT, sample_indices


def _complete_bases(first_axes: Array) -> Array:
    second_axes = normalize_vectors(compute_cross(first_axes, GENERIC_DIRECTION))
    return np.stack([first_axes, second_axes, compute_cross(first_axes, second_axes)], axis=2)


def _compute_constraints(normals: Array, directions: Array, alphas: Array) -> Array:
    """(a, b, c) for each sample, angle and line: m × angles × 2 × 3."""
    cosines, sines = np.cos(alphas)[..., None], np.sin(alphas)[..., None]
    (nx, ny, nz), (dx, dy, dz) = np.moveaxis(normals[:, None], -1, 0), np.moveaxis(directions[:, None], -1, 0)
    nx, ny = cosines * nx + sines * ny, cosines * ny - sines * nx
    return np.stack([ny * dy + nz * dz, nz * dy - ny * dz, nx * dx], axis=-1)


def _make_axis_rotations(angles: Array, from_axis: int, to_axis: int) -> Array:
    rotations = np.tile(np.eye(3), (len(angles), 1, 1))
    rotations[:, from_axis, from_axis] = rotations[:, to_axis, to_axis] = np.cos(angles)
    rotations[:, to_axis, from_axis], rotations[:, from_axis, to_axis] = np.sin(angles), -np.sin(angles)
    return rotations
