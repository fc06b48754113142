"""Pose estimation by scene coordinate regression and PnP, with a covariance term from Monte Carlo dropout."""

from itertools import product

import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.pnp import (
    MAX_USAC_ITERATIONS,
    PnpSolution,
    compute_median,
    project_to_normalized_plane,
    refine_pose,
    solve_pnp_ransac,
)
from reloc_core.geometry.uncertainty import PoseEstimate, make_map_noise_covariance
from reloc_core.hypotheses.scene_coordinates import (
    DROPOUT_SAMPLE_COUNT,
    LEGACY_DROPOUT_CELL_STRIDE,
    OUTPUT_CELL_PIXELS,
    TILE_ZOOM,
    Correspondences,
    SceneCoordinateNetwork,
    compute_cell_centers,
    make_tile_camera,
)
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.poses import Array

INLIER_THRESHOLD_CELLS = 0.6  # reprojection error, in cells of the layer's camera
CANDIDATE_THRESHOLD_RATIO = 2.5  # to the inlier threshold: cells with a larger error are excluded from refinement
TRIMMING_ROUND_COUNT, MAX_ERROR_MEDIANS = 5, 1.8
TILE_CELL_STRIDE = 2
TILED_THRESHOLD_RATIO = 1.5  # to the inlier threshold: nearby surfaces have larger angular errors
SUBSET_CELL_STRIDE = 3
MIN_SUBSET_INLIER_RATIO = 0.3  # below it, the coarse pose is estimated again from all cells
MAX_COARSE_USAC_ITERATIONS = 300  # enough for 20% inliers; a pose with fewer rarely refines

type ForwardPass = tuple[Camera, int]  # the input's camera, and the stride of the evaluated cells


class Regressor:
    def __init__(self, network: bytes, camera: Camera) -> None:
        self.camera, self._network = camera, SceneCoordinateNetwork(network, camera)
        self._inlier_threshold = INLIER_THRESHOLD_CELLS * OUTPUT_CELL_PIXELS / camera.focal_length
        input_camera, positions = self._network.input_camera, () if self._network.is_legacy else product((0, 1), (0, 1))
        self._subset_passes, self._whole_passes = [(input_camera, SUBSET_CELL_STRIDE)], [(input_camera, 1)]
        self._tiled_passes = self._whole_passes + [
            (make_tile_camera(input_camera, TILE_ZOOM, position), TILE_CELL_STRIDE) for position in positions
        ]

    def __call__(self, pyramid: Pyramid, sample_count: int = DROPOUT_SAMPLE_COUNT) -> PoseEstimate | None:
        """With no dropout samples, the result is a coarse pose for refinement, and has no covariance terms."""
        if sample_count:
            return self._estimate_pose(pyramid, self._tiled_passes, sample_count)
        if not self._network.is_legacy:
            estimate = self._estimate_pose(pyramid, self._subset_passes)
            if estimate and estimate.inlier_ratio >= MIN_SUBSET_INLIER_RATIO:
                return estimate
        return self._estimate_pose(pyramid, self._whole_passes)

    def estimate_inlier_ratio(self, image_pyramid: Pyramid) -> float:
        estimate = self._estimate_pose(image_pyramid, self._tiled_passes)
        return estimate.inlier_ratio if estimate else 0.0

    def _estimate_pose(self, pyramid: Pyramid, passes: list[ForwardPass], sample_count: int = 0) -> PoseEstimate | None:
        outputs = [self._network.predict_cells(pyramid, camera, stride, sample_count) for camera, stride in passes]
        cells, threshold = Correspondences(*map(np.concatenate, zip(*outputs))), self._inlier_threshold
        cells = cells.select_rows(np.argsort(cells.sigmas))
        if passes is self._subset_passes:
            pose = estimate_subset_pose(cells.points, cells.rays, threshold)
        else:
            max_iterations = MAX_USAC_ITERATIONS if sample_count or len(passes) > 1 else MAX_COARSE_USAC_ITERATIONS
            pose = estimate_initial_pose(cells.points, cells.rays, threshold, max_iterations)
        if pose is None:
            return None
        max_error = CANDIDATE_THRESHOLD_RATIO * threshold
        if len(passes) > 1:
            solution, candidates = fit_trimmed_pose(pose, cells, max_error)
            inliers = cells.select_rows(
                compute_reprojection_errors(solution.pose, cells) < TILED_THRESHOLD_RATIO * threshold
            )
            inlier_count = float(inliers.probabilities.sum())  # An ambiguous cell that fits is weak evidence.
        else:
            candidates = select_candidates(cells, compute_reprojection_errors(pose, cells), max_error)
            solution = fit_pose(pose, candidates)
            solution = fit_pose(solution.pose, candidates) if sample_count else solution
            inliers = candidates.select_rows(solution.errors * candidates.sigmas < threshold)
            inlier_count = len(inliers.rays)
        # In a narrow field of view, a few cells are inliers by chance.
        full_cell_count = sum(len(compute_cell_centers(camera)) // stride for camera, stride in passes)
        inlier_ratio = inlier_count / max(len(cells.points), full_cell_count * 2 // 3)
        covariance_terms = self._compute_covariance_terms(solution, candidates) if sample_count else np.zeros((0, 6, 6))
        return PoseEstimate(solution.pose, covariance_terms, inlier_ratio, solution.depth, inliers.rays)

    def _compute_covariance_terms(self, solution: PnpSolution, cells: Correspondences) -> Array:
        dropout_covariance = compute_dropout_covariance(solution, cells, self._inlier_threshold)
        if self._network.is_legacy:
            dropout_covariance *= LEGACY_DROPOUT_CELL_STRIDE**2
        return np.array([solution.covariance, make_map_noise_covariance(solution.depth), dropout_covariance])


def compute_reprojection_errors(pose: Array, cells: Correspondences) -> Array:
    return np.hypot(*(project_to_normalized_plane(pose, cells.points)[0] - cells.rays[:, :2]).T)


def select_candidates(cells: Correspondences, errors: Array, max_error: float) -> Correspondences:
    """The cells whose `errors` are below `max_error`, and at least the best five."""
    return cells.select_rows(errors < max(max_error, np.sort(errors)[5]))


def fit_pose(pose: Array, cells: Correspondences) -> PnpSolution:
    return refine_pose(pose, cells.points, cells.rays, np.eye(2) / cells.sigmas[:, None, None], iteration_count=2)


def fit_trimmed_pose(pose: Array, cells: Correspondences, max_error: float) -> tuple[PnpSolution, Correspondences]:
    """Return the fit, and its cells. A tight threshold excludes cells at the edge of the map, which share a bias."""
    for _ in range(TRIMMING_ROUND_COUNT):
        errors = compute_reprojection_errors(pose, cells)
        median_error = compute_median(np.append(errors[errors < max_error], max_error))
        candidates = select_candidates(cells, errors, MAX_ERROR_MEDIANS * median_error)
        solution = fit_pose(pose, candidates)
        pose = solution.pose
    return solution, candidates


def estimate_subset_pose(points: Array, rays: Array, inlier_threshold: float) -> Array | None:
    """A short RANSAC on the first third of points that are sorted by predicted error."""
    count = len(points) // 3
    solution = solve_pnp_ransac(points[:count], rays[:count], 1.5 * inlier_threshold, use_usac=False)
    return solution[0] if solution else None


def estimate_initial_pose(points: Array, rays: Array, inlier_threshold: float, max_iterations: int) -> Array | None:
    """RANSAC on points sorted by predicted error: fast on a subset, then USAC if under half of that are inliers."""
    confident_subset = slice(0, len(points) // 2, 2)
    solution = solve_pnp_ransac(points[confident_subset], rays[confident_subset], inlier_threshold, use_usac=False)
    if solution is None or solution[1].mean() < 0.5:
        count = len(points) // 2
        solution = solve_pnp_ransac(points[:count], rays[:count], 1.5 * inlier_threshold, True, max_iterations)
    return solution[0] if solution else None


def compute_dropout_covariance(solution: PnpSolution, cells: Correspondences, max_displacement: float) -> Array:
    """The second moment of the pose deltas that the dropout samples cause in one Gauss-Newton step."""
    points = cells.points[:, None]
    sampled_projections, projections = (
        project_to_normalized_plane(solution.pose, value)[0] for value in (points + cells.dropout_offsets, points)
    )
    displacements = (sampled_projections - projections).clip(-max_displacement, max_displacement)
    residuals = displacements * (solution.weights / cells.sigmas)[:, None, None]
    pose_deltas = np.linalg.solve(solution.information, np.tensordot(solution.jacobian, residuals, ((0, 1), (0, 2))))
    return pose_deltas @ pose_deltas.T / pose_deltas.shape[1]
