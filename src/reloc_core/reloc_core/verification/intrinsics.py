"""Checking a camera's calibration against a pose's residuals, in one image and over a sequence."""

from dataclasses import dataclass, replace

import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.correction import PARAMETER_COUNT, SHUTTER_PARAMETERS, Correction, compute_correction_jacobian
from reloc_core.geometry.patch_alignment import invert_matrices
from reloc_core.geometry.pnp import compute_residual_variance, compute_robust_weights
from reloc_core.poses import Array
from reloc_core.refinement.landmark_aligner import RefinementResult
from reloc_core.verification.fault_models import Likelihood, compute_parameter_scale, compute_posterior

# The map's own errors imitate a fault, however many landmarks there are: these multiples of the median residual.
MAP_ERROR_SIGMAS = np.array(Correction(1, 2, 3, 3, 2.5, 2, 0, 0, 0.9, 0.9, 0.9, 1.1))
MAX_MAP_ERROR_PIXELS = 0.6  # a larger residual may be the fault's own
PROPOSAL_SIGMAS = np.array(Correction(0.3, 0.05, 0.01, 0.01, 0.1, 0.05, 0.001, 0.001, 0.02, 0.005, 0.005, 0.005))
PROPOSAL_VARIANCE_FACTOR = 4.0
MODEL_ERROR_RATIO = 0.03  # of each parameter: no lens follows the polynomial exactly
REWEIGHTING_COUNT = 3
HISTORY_DECAY = 0.75  # per image, so that the views of one location never add up to certainty
CHANGE_LOG_PRIOR = -6.0  # that the lens has changed since the previous image


@dataclass(frozen=True)
class LensHistory:
    """What earlier images showed of a camera's lens."""

    camera: Camera  # with the correction that they give
    likelihood: Likelihood
    log_evidence: float


@dataclass(frozen=True)
class IntrinsicsEstimate:
    camera: Camera  # with the most probable correction, or with none
    pose_delta: Array  # from the solution's pose to that of `camera`
    pose_covariance: Array  # from the remaining uncertainty of the calibration
    displacement_pixels: float  # the largest change of a landmark's projection
    likelihood: Likelihood  # of this image and its history
    contradicts_history: bool = False
    is_verified: bool = True  # False if the image does not confirm the correction, so that no later image gets it

    def add_pose_error(self, error: Array) -> IntrinsicsEstimate:
        return replace(self, pose_covariance=self.pose_covariance + np.outer(error, error))

    def withhold_correction(self, camera: Camera) -> IntrinsicsEstimate:
        """Keep `camera`, and count the correction as uncertainty."""
        return replace(self.add_pose_error(self.pose_delta), camera=camera, pose_delta=np.zeros(6), is_verified=False)

    def make_history(self) -> LensHistory:
        """The rolling shutter's parameters differ in each image, so they are marginalized."""
        sigmas = np.zeros(PARAMETER_COUNT)
        sigmas[SHUTTER_PARAMETERS] = 1.0  # far above any real value
        lens = self.likelihood.add_noise(sigmas)
        likelihood = Likelihood(HISTORY_DECAY * lens.information, HISTORY_DECAY * lens.vector)
        posterior = compute_posterior(likelihood, self.camera)
        return LensHistory(
            set_correction(self.camera, posterior.parameters * (sigmas == 0)), likelihood, posterior.log_evidence
        )


def linearize_residuals(result: RefinementResult, variance_factor: float = 1.0) -> tuple[Likelihood, Array, Array]:
    """The likelihood, and the Jacobians of the best pose and of the rays with respect to the parameters."""
    solution, camera = result.solution, result.aligner.pyramid.camera
    ray_jacobian = compute_ray_jacobian(solution.normalized_points, camera)
    jacobian = np.concatenate([solution.jacobian, solution.whitening @ ray_jacobian], axis=2).reshape(
        -1, 6 + PARAMETER_COUNT
    )
    residuals, parameters = solution.residuals.ravel(), get_parameters(camera)
    # The pose's robust weights suppress the landmarks that show a fault, so they are fitted again with the camera free.
    damping = np.diag(np.r_[np.full(6, 1e-9), (PROPOSAL_SIGMAS * compute_parameter_scale(camera)) ** -2])
    weighted_jacobian = jacobian.T
    for _ in range(REWEIGHTING_COUNT):
        step = np.linalg.solve(weighted_jacobian @ jacobian + damping, weighted_jacobian @ residuals)
        errors = np.hypot(*(residuals - jacobian @ step).reshape(-1, 2).T) / solution.weights
        weighted_jacobian = jacobian.T * np.repeat((compute_robust_weights(errors) / solution.weights) ** 2, 2)
    information, vector = weighted_jacobian @ jacobian, weighted_jacobian @ residuals

    # Marginalize the pose.
    pose_sensitivity = -np.linalg.solve(information[:6, :6] + damping[:6, :6], information[:6, 6:])
    information, vector = (
        information[6:, 6:] + information[6:, :6] @ pose_sensitivity,
        vector[6:] + vector[:6] @ pose_sensitivity,
    )
    variance = variance_factor * compute_residual_variance(errors)
    return (
        Likelihood(information / variance, (vector + information @ parameters) / variance),
        pose_sensitivity,
        ray_jacobian,
    )


def compute_focal_z_score(result: RefinementResult) -> float:
    """The focal length error that the residuals indicate, in the sigmas that independent landmarks would give."""
    likelihood = linearize_residuals(result)[0]
    return float(likelihood.vector[0] / np.sqrt(abs(likelihood.information[0, 0]) + 1e-9))


def propose_correction(result: RefinementResult) -> Camera:
    """The camera that fits best if the calibration is known to be wrong."""
    camera, likelihood = result.aligner.pyramid.camera, linearize_residuals(result, PROPOSAL_VARIANCE_FACTOR)[0]
    sigmas = PROPOSAL_SIGMAS * compute_parameter_scale(camera)
    return set_correction(camera, np.linalg.solve(likelihood.information + np.diag(sigmas**-2), likelihood.vector))


def estimate_intrinsics(
    result: RefinementResult, history: LensHistory | None, variance_factor: float
) -> IntrinsicsEstimate:
    """The camera of `result` may already have a correction. `variance_factor` is the map's, for the intrinsics."""
    camera = result.aligner.pyramid.camera
    likelihood, pose_sensitivity, ray_jacobian = linearize_residuals(result, variance_factor)
    map_error = min(result.median_residual, MAX_MAP_ERROR_PIXELS) * result.pixel_angle
    likelihood = likelihood.add_noise(MAP_ERROR_SIGMAS * compute_parameter_scale(camera) * map_error)
    posterior = compute_posterior(likelihood, camera)
    contradicts_history = history is not None
    if history and replace(history.camera, correction=camera.correction) == camera:
        joint_posterior = compute_posterior(likelihood + history.likelihood, camera)
        if joint_posterior.log_evidence > posterior.log_evidence + history.log_evidence + CHANGE_LOG_PRIOR:
            likelihood, posterior, contradicts_history = likelihood + history.likelihood, joint_posterior, False
    covariance = posterior.covariance + np.diag(MODEL_ERROR_RATIO * posterior.parameters) ** 2
    step = posterior.parameters - get_parameters(camera)
    return IntrinsicsEstimate(
        set_correction(camera, posterior.parameters),
        pose_sensitivity @ step,
        pose_sensitivity @ covariance @ pose_sensitivity.T,
        float(np.abs(ray_jacobian @ step).max()) * camera.focal_length,
        likelihood,
        contradicts_history,
    )


def get_parameters(camera: Camera) -> Array:
    return np.array(camera.correction or Correction())


def set_correction(camera: Camera, parameters: Array) -> Camera:
    correction = Correction(*parameters.clip(-0.6, 2).tolist()) if parameters.any() else None
    return camera if correction == camera.correction else replace(camera, correction=correction)


def compute_ray_jacobian(normalized_points: Array, camera: Camera) -> Array:
    """The shift on the normalized plane that is equivalent to a unit of each parameter: n × 2 × PARAMETER_COUNT."""
    if camera.is_pinhole:
        return compute_correction_jacobian(normalized_points)
    step, focal_lengths = 1e-4, (camera.fx, camera.fy)
    rays = np.c_[normalized_points, np.ones(len(normalized_points))]
    pixels = camera.project_points(rays[:, None] + step * np.eye(3, k=-1))
    lens_jacobian = ((pixels[:, 1:] - pixels[:, :1]) / focal_lengths).mT / step + 1e-6 * np.eye(2)
    distorted_points = (replace(camera, correction=None).project_points(rays) - (camera.cx, camera.cy)) / focal_lengths
    return invert_matrices(lens_jacobian) @ compute_correction_jacobian(distorted_points)
