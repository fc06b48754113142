"""The ways in which a calibration can be wrong, and Bayesian selection among them."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.correction import PARAMETER_COUNT, SHUTTER_PARAMETERS, Correction
from reloc_core.poses import Array

# Each fault's prior probability, and the sigmas of its parameters for an image whose corners are at radius 1.
LENS_FAULTS = (
    (0.89, Correction()),
    (0.06, Correction(focal=0.04)),
    (0.003, Correction(focal=0.3)),  # a zoom or a crop
    (0.02, Correction(focal=0.03, aspect=0.08)),
    (0.025, Correction(focal=0.03, k1=0.12, k2=0.06, p1=0.001, p2=0.001)),
    (0.002, Correction(focal=0.15, aspect=0.04, center_x=0.08, center_y=0.08, k1=0.12, k2=0.06, p1=0.001, p2=0.001)),
)
SHUTTER_SIGMAS = Correction(shear=0.02, pitch=0.007, yaw=0.007, roll=0.003)
SHUTTER_FAULTS = ((0.2, Correction()), (0.8, SHUTTER_SIGMAS))
FAULT_LOG_PRIORS = np.log([lens[0] * shutter[0] for lens, shutter in product(LENS_FAULTS, SHUTTER_FAULTS)])
FAULT_SIGMAS = np.array([np.add(lens[1], shutter[1]) for lens, shutter in product(LENS_FAULTS, SHUTTER_FAULTS)])
RADIUS_EXPONENTS = np.array(
    Correction(center_x=1, center_y=1, k1=-2, k2=-4, p1=-1, p2=-1)
)  # how each sigma scales with that radius
MIN_SHUTTER_LOG_ODDS = 2.6  # a less probable rolling shutter is not corrected, and only widens the covariance


@dataclass(frozen=True)
class Likelihood:
    """The log likelihood of correction parameters p, up to a constant: vector · p - p · information · p / 2."""

    information: Array
    vector: Array

    def __add__(self, other: Likelihood) -> Likelihood:
        return Likelihood(self.information + other.information, self.vector + other.vector)

    def add_noise(self, sigmas: Array) -> Likelihood:
        """The likelihood if each parameter also has an independent error with these `sigmas`."""
        gain = np.linalg.inv(np.eye(PARAMETER_COUNT) + self.information * sigmas**2)
        return Likelihood(gain @ self.information, gain @ self.vector)


@dataclass(frozen=True)
class Posterior:
    parameters: Array  # the mean under the most probable fault model
    covariance: Array  # about `parameters`, over all fault models
    log_evidence: float


def compute_parameter_scale(camera: Camera) -> Array:
    return (np.hypot(camera.width / camera.fx, camera.height / camera.fy) / 2) ** RADIUS_EXPONENTS


def compute_posterior(likelihood: Likelihood, camera: Camera) -> Posterior:
    sigmas = FAULT_SIGMAS * compute_parameter_scale(camera)
    sigmas[:, 0] = np.hypot(sigmas[:, 0], camera.focal_sigma)
    sigma_products = sigmas[:, :, None] * sigmas[:, None]
    precisions = np.eye(PARAMETER_COUNT) + sigma_products * likelihood.information  # in units of `sigmas`
    covariances = np.linalg.inv(precisions) * sigma_products
    means = covariances @ likelihood.vector
    log_weights = FAULT_LOG_PRIORS + (means @ likelihood.vector - np.linalg.slogdet(precisions)[1]) / 2
    log_evidence = float(np.logaddexp.reduce(log_weights))
    index = int((log_weights - MIN_SHUTTER_LOG_ODDS * FAULT_SIGMAS[:, SHUTTER_PARAMETERS].any(axis=1)).argmax())
    offsets = means - means[index]
    moments = covariances + offsets[:, :, None] * offsets[:, None]
    return Posterior(means[index], np.tensordot(np.exp(log_weights - log_evidence), moments, 1), log_evidence)
