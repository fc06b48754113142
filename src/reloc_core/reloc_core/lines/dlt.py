"""DLT-Combined-Lines (Přibyl et al. 2017), with algebraic outlier rejection.

With camera_from_map = (R, t), the 3 × 7 matrix P = [R | t | [t]×R] projects both a point (X, 1, 0) and a line in
Plücker coordinates (moment, 0, direction). Each match gives four linear equations in P, so five matches determine it.
"""

import numpy as np

from reloc_core.lines.matches import LineMatches, compute_cross
from reloc_core.poses import Array, invert_pose, make_pose, normalize_vectors

INLIER_FRACTIONS = (0.8, 0.6, 0.5, 0.4, 0.4)  # of the matches, that each iteration of outlier rejection retains
MIN_RETAINED_COUNT = 10
MIN_EIGENVALUE_RATIO = 1e-10  # below it, the lines are coplanar or parallel
ESSENTIAL_BLOCK_WEIGHT = 0.3  # of the estimates from [t]×R, against those from R and t


def solve_dlt(matches: LineMatches) -> Array | None:
    """The pose, or None if the 3D lines do not determine P."""
    points, lines = np.zeros((2, len(matches), 2, 7))
    points[..., :3], points[..., 3] = matches.points, 1
    lines[..., :3] = compute_cross(matches.points[:, 0], matches.directions)[:, None]
    lines[..., 4:] = matches.directions[:, None]
    structure = np.concatenate([points, lines], axis=1)
    eigenvalues, eigenvectors = np.linalg.eigh(structure.reshape(-1, 7).T @ structure.reshape(-1, 7))
    if eigenvalues[0] < MIN_EIGENVALUE_RATIO * eigenvalues[-1]:
        return None
    whitening = eigenvectors / np.sqrt(eigenvalues)

    # The 3D endpoints project onto the image line, and the 3D line projects through the image endpoints.
    rays = normalize_vectors(matches.rays)
    normals = compute_cross(rays[:, :1], rays[:, 1:])  # longer segments have more accurate normals, and more weight
    normals /= np.sqrt((normals**2).sum() / len(matches))
    observations = np.concatenate([normals, normals, rays], axis=1)
    rows = np.einsum("nki,nkj->nkij", observations, structure @ whitening).reshape(-1, 4, 21)

    solution = _compute_null_vector(rows)
    for fraction in INLIER_FRACTIONS:
        residuals = (rows.reshape(-1, 21) @ solution).reshape(-1, 4)
        retained_count = max(MIN_RETAINED_COUNT, round(fraction * len(matches)))
        solution = _compute_null_vector(rows[np.argsort((residuals**2).sum(axis=1))[:retained_count]])
    return _decompose_projection(solution.reshape(3, 7) @ whitening.T)


def _compute_null_vector(rows: Array) -> Array:
    rows = rows.reshape(-1, 21)
    return np.linalg.eigh(rows.T @ rows)[1][:, 0]


def _decompose_projection(projection: Array) -> Array | None:
    """P holds R and t twice. Return the pose of their weighted means."""
    scale = np.linalg.svd(projection[:, :3], compute_uv=False).mean() * np.sign(np.linalg.det(projection[:, :3]))
    if abs(scale) < 1e-12:
        return None
    rotation, translation, essential = projection[:, :3] / scale, projection[:, 3] / scale, projection[:, 4:] / scale
    # [t]×ᵀ [t]× R / |t|² is R without its component along t.
    essential_rotation = compute_cross(essential.T, translation).T / (translation @ translation + 1e-12)
    u, _, vt = np.linalg.svd((1 - ESSENTIAL_BLOCK_WEIGHT) * rotation + ESSENTIAL_BLOCK_WEIGHT * essential_rotation)
    rotation = u @ vt
    essential_translation = compute_cross(rotation.T, essential.T).sum(axis=0) / 2
    return invert_pose(
        make_pose(rotation, translation + ESSENTIAL_BLOCK_WEIGHT * (essential_translation - translation))
    )
