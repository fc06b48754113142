"""Fitting cameras to GPS positions, some of which are wrong or have no altitude."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from reloc_core.map.alignment_uncertainty import ROTATION, SCALE, TILT, TRANSLATION
from reloc_core.poses import Array, Similarity
from reloc_mapping.fitting.covariance import compute_position_jacobians
from reloc_mapping.fitting.similarity import fit_similarity_robustly, select_inliers

MIN_GPS_SIGMA_METERS = 0.05
ITERATION_COUNT = 15


@dataclass(frozen=True)
class UpPrior:
    """A prior on the tilt, which is unobservable from collinear positions or positions without altitude."""

    direction: Array  # a unit vector in the source frame
    sigma: float  # radians

    @property
    def rotation_information(self) -> Array:
        return np.diag([1.0, 1.0, 0.0]) / self.sigma**2


def fit_gps_positions(source: Array, target: Array, up: UpPrior) -> tuple[Similarity, Array]:
    """The similarity and the inlier mask. An unknown altitude in `target` is NaN."""
    altitudes = target[np.isfinite(target[:, 2]), 2]
    initial_target = np.nan_to_num(target, nan=np.median(altitudes) if len(altitudes) else 0.0)
    fit, _ = fit_similarity_robustly(source, initial_target, np.outer((0, 0, 1), up.direction) / up.sigma**2)
    for _ in range(ITERATION_COUNT):
        residuals = target - fit.transform_points(source)
        residuals[:, 2] -= np.nanmedian(residuals[:, 2]) if len(altitudes) else 0  # the initial fit's height is biased
        inlier_mask = select_inliers(np.sqrt(np.nansum(residuals**2, axis=1)))
        fit = (
            _compute_step(
                fit.transform_points(source[inlier_mask]), target[inlier_mask], fit.rotation @ up.direction, up.sigma
            )
            @ fit
        )
    return fit, inlier_mask


def _compute_step(points: Array, target: Array, up: Array, up_sigma: float) -> Similarity:
    """One Gauss-Newton step that moves `points` toward the known coordinates of `target`, and `up` toward z."""
    valid_mask = np.isfinite(target)
    residuals = (target - points)[valid_mask]
    weight = max(float(np.sqrt(np.mean(residuals**2))), MIN_GPS_SIGMA_METERS) / up_sigma
    jacobian = np.vstack([compute_position_jacobians(points)[valid_mask], weight * np.eye(7)[TILT]])
    step = np.linalg.lstsq(jacobian, np.concatenate([residuals, weight * np.array([up[1], -up[0]])]))[0]
    update, center = Similarity(np.exp(step[SCALE]), Rotation.from_rotvec(step[ROTATION]).as_matrix()), points.mean(0)
    return Similarity(translation=center + step[TRANSLATION]) @ update @ Similarity(translation=-center)
