"""Aligning a map to known poses of its cameras, or to known positions of those or of other points."""

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.map.alignment_uncertainty import ROTATION, TRANSLATION, AlignmentUncertainty
from reloc_core.poses import Array, Similarity, compute_pose_delta
from reloc_mapping.alignment.result import MapAlignment
from reloc_mapping.fitting.covariance import compute_autocorrelation, estimate_covariance, estimate_variances
from reloc_mapping.fitting.similarity import fit_similarity

# The default tolerance: a fraction of the cameras' spread, and its upper limit.
MAX_RESIDUAL_RATIO, MAX_RESIDUAL_METERS = 0.05, 0.5
MAX_RESIDUAL_DEGREES = 5.0
MIN_WIDTH_RATIO = 0.05  # the width of a set of positions over its length
MOUNT_SIGMA_DEGREES = 0.2  # of a camera's calibrated mount, which all of a trajectory's orientations share
MAX_COORDINATE_METERS, MIN_SPREAD_METERS = 10**9, 0.001
MIN_MIRROR_RESIDUAL_RATIO = 3.0  # to the fit's own residual, for the positions to determine handedness


def align_to_poses(names: list[str], poses: Array, target_poses: Array, tolerance: float | None = None) -> MapAlignment:
    """Fit positions and orientations, so that a collinear trajectory is sufficient."""
    source_positions, target_positions = poses[:, :3, 3], target_poses[:, :3, 3]
    require_spread(source_positions, target_positions, "cameras")
    mean_rotation = np.mean(target_poses[:, :3, :3] @ poses[:, :3, :3].transpose(0, 2, 1), axis=0)
    position_variance, rotation_variance = (0.01 * _compute_spread(target_positions)) ** 2, np.radians(1.0) ** 2
    for _ in range(3):  # each kind of measurement is weighted by how well it fits
        fit = fit_similarity(
            source_positions, target_positions, mean_rotation * position_variance / rotation_variance / 2
        )
        residuals = np.array(
            [compute_pose_delta(target, fit.transform_pose(pose)) for pose, target in zip(poses, target_poses)]
        )
        position_variance = estimate_variances(residuals[:, TRANSLATION]).mean()
        # Correlated errors of orientation do not average out, and they are in every later pose too.
        variance = np.mean(residuals[:, ROTATION] ** 2)
        correlated_variance = variance * compute_autocorrelation(residuals[:, ROTATION])
        rotation_variance = variance / len(poses) + correlated_variance + np.radians(MOUNT_SIGMA_DEGREES) ** 2
    residual_degrees = np.degrees(np.sqrt(3 * variance))
    if residual_degrees > MAX_RESIDUAL_DEGREES or fit.scale <= 0:
        raise RelocError(
            f"poor fit: the orientations differ by {residual_degrees:.1f}° RMS; "
            "check that the trajectory is of this capture, on its clock, "
            "and of the camera's optical frame (x right, y down, z forward)"
        )
    summary, points = (
        _check_residuals(names, fit, source_positions, target_positions, tolerance, "cameras"),
        fit.transform_points(source_positions),
    )
    covariance = estimate_covariance(points, target_positions - points, np.eye(3) / rotation_variance)
    covariance[ROTATION, ROTATION] += np.eye(3) * correlated_variance
    source_description, residual_meters = f"{len(poses)} poses", _compute_rms(target_positions - points)
    uncertainty = AlignmentUncertainty(
        points.mean(0), covariance, source_description, residual_meters, float(residual_degrees)
    )
    return MapAlignment(fit, f"{summary}; {residual_degrees:.2f}° RMS", uncertainty)


def align_to_positions(
    names: list[str],
    source_positions: Array,
    target_positions: Array,
    tolerance: float | None = None,
    noun: str = "positions",
) -> MapAlignment:
    """`noun` says what the positions are of, in messages."""
    require_spread(source_positions, target_positions, noun)
    fit = fit_similarity(source_positions, target_positions)
    summary = _check_residuals(names, fit, source_positions, target_positions, tolerance, noun)
    length, width, _ = np.linalg.svd(target_positions - target_positions.mean(0), compute_uv=False)
    if width < max(
        MIN_WIDTH_RATIO * length, 3 * np.linalg.norm(fit.transform_points(source_positions) - target_positions)
    ):
        raise RelocError(f"degenerate fit: the {noun} lie along one line; add one that is well off it")
    points = fit.transform_points(source_positions)
    covariance, residual_meters = (
        estimate_covariance(points, target_positions - points),
        _compute_rms(target_positions - points),
    )
    uncertainty = AlignmentUncertainty(points.mean(0), covariance, f"{len(source_positions)} {noun}", residual_meters)
    mirror_residual = _compute_rms(
        fit_similarity(-source_positions, target_positions).transform_points(-source_positions) - target_positions
    )
    is_ambiguous = mirror_residual < MIN_MIRROR_RESIDUAL_RATIO * residual_meters + MIN_SPREAD_METERS
    return MapAlignment(fit, summary, uncertainty, is_mirror_ambiguous=is_ambiguous)


def _compute_rms(residuals: Array) -> float:
    return float(np.linalg.norm(residuals) / np.sqrt(len(residuals)))


def _compute_spread(points: Array) -> float:
    """Return the RMS distance of `points` from their mean."""
    return float(np.linalg.norm(points.std(0)))


def require_spread(source_positions: Array, target_positions: Array, noun: str) -> None:
    if len(source_positions) < 3:
        raise RelocError(f"degenerate fit: only {len(source_positions)} {noun} are known; give at least 3")
    if not np.abs(target_positions).max() <= MAX_COORDINATE_METERS:
        raise RelocError(f"a coordinate is beyond the limit of {MAX_COORDINATE_METERS:,} m; check the units")
    if _compute_spread(source_positions) < 1e-6 or _compute_spread(target_positions) < MIN_SPREAD_METERS:
        raise RelocError(f"degenerate fit: the {noun} are all at one position; give some that are far apart")


def _check_residuals(
    names: list[str],
    fit: Similarity,
    source_positions: Array,
    target_positions: Array,
    tolerance: float | None,
    noun: str,
) -> str:
    """Return a summary of the position errors. Raises RelocError if their RMS exceeds `tolerance`."""
    errors = np.linalg.norm(fit.transform_points(source_positions) - target_positions, axis=1)
    rms = _compute_rms(errors)
    if tolerance is None:
        tolerance = min(MAX_RESIDUAL_RATIO * _compute_spread(target_positions), MAX_RESIDUAL_METERS)
    summary = f"{rms:.3f} m RMS over {len(names)} {noun}, at most {errors.max():.3f} m ({names[int(errors.argmax())]})"
    if rms > tolerance:
        raise RelocError(
            f"poor fit: {summary}, and the tolerance is {tolerance:.3g} m; check that one, the units, any clocks and "
            "that the frame is right-handed, or accept it with --tolerance"
        )
    return summary
