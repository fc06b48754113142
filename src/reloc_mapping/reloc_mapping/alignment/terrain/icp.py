"""Point-to-surface ICP with a Gaussian prior, from each local minimum of a search over horizontal shifts."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.ndimage import minimum_filter
from scipy.stats import median_abs_deviation

from reloc_core.poses import Array
from reloc_mapping.alignment.terrain.measurements import (
    compute_error_shape,
    inflate_outlier_variances,
    select_ground_points,
)
from reloc_mapping.alignment.terrain.residuals import (
    HORIZONTAL,
    PARAMETER_COUNT,
    RELIEF_GAIN,
    SIMILARITY,
    SurfaceResiduals,
)

MAX_ROUND_COUNT, STEP_COUNT = 8, 3  # A round selects and weights the measurements, and takes STEP_COUNT steps.
CONVERGED_STEP_SIGMAS = 0.3
# The sigma of the terrain's heights is estimated from the residuals. Its prior counts as this many measurements.
PRIOR_SIGMA_CELLS, PRIOR_MEASUREMENT_COUNT, MIN_SIGMA_CELLS = 0.12, 6, 0.03
UNKNOWN_RESIDUAL_CELLS = 1.0  # A point that leaves the terrain counts as an outlier with this residual.
SEARCH_SIGMAS, MAX_SEARCH_STEP_COUNT, MAX_START_COUNT = 4.0, 20, 4
RELAXED_SIGMA_RATIO = 5.0


@dataclass(frozen=True)
class SurfaceFit:
    parameters: Array
    covariance: Array
    cost: float  # -2 log posterior, up to a constant
    residuals: Array  # of each bin, in meters above the unmodified terrain; NaN where that is unknown
    slope_factor: float  # the median ratio of a height's sigma to that on level ground


class SurfaceIcp:
    def __init__(self, model: SurfaceResiduals, bin_indices: Array, prior_covariance: Array) -> None:
        self._model, self._bin_indices, self._prior_covariance = model, bin_indices, prior_covariance
        self._prior_information = np.linalg.inv(prior_covariance)
        self._prior_sigma = PRIOR_SIGMA_CELLS * model.resolution

    def find_fits(self) -> list[SurfaceFit]:
        """Sorted by cost. Several may be the same minimum."""
        return sorted(map(self._refine_fit, self._search_starts()), key=lambda fit: fit.cost)

    def relax_fit(self, fit: SurfaceFit) -> SurfaceFit:
        """Continue `fit` with a weak prior, since a wrong prior otherwise only raises the estimated sigma."""
        covariance = self._prior_covariance.copy()
        covariance[SIMILARITY, SIMILARITY] *= RELAXED_SIGMA_RATIO**2
        return SurfaceIcp(self._model, self._bin_indices, covariance)._refine_fit(fit.parameters)

    def _search_starts(self) -> Array:
        """The best local minima over a grid of shifts. For each shift, the other parameters are solved linearly."""
        origin, information = np.zeros(PARAMETER_COUNT), self._prior_information
        ground, shape = self._select_measurements(origin)
        radius = SEARCH_SIGMAS * np.sqrt(np.diag(self._prior_covariance)[HORIZONTAL].max())
        step_count = min(int(np.ceil(3 * radius / ground.resolution)), MAX_SEARCH_STEP_COUNT)
        shifts = np.linspace(-radius, radius, 2 * step_count + 1)
        starts = np.zeros((len(shifts) ** 2, PARAMETER_COUNT))
        starts[:, HORIZONTAL] = np.reshape(np.meshgrid(shifts, shifts), (2, -1)).T
        residuals = np.array([self._compute_residuals(ground, start) for start in starts])
        # Clipping bounds the cost of outliers, which are not yet known.
        medians, sigmas = np.median(residuals, 1, keepdims=True), median_abs_deviation(residuals, 1, scale="normal")
        residuals = medians + (residuals - medians).clip(-3 * sigmas[:, None], 3 * sigmas[:, None])
        jacobian = ground.compute_jacobian(origin)[:, 2:]
        covariance = self._prior_sigma**2 * shape + jacobian @ self._prior_covariance[2:, 2:] @ jacobian.T
        costs = np.vecdot(residuals, np.linalg.solve(covariance, residuals.T).T) + np.vecdot(
            starts, starts @ information
        )
        indices = np.flatnonzero(minimum_filter(costs.reshape(len(shifts), -1), 3).ravel() == costs)
        return starts[indices[np.argsort(costs[indices])[:MAX_START_COUNT]]]

    def _refine_fit(self, parameters: Array) -> SurfaceFit:
        sigma = self._prior_sigma
        for round_index in range(MAX_ROUND_COUNT):
            ground, shape = self._select_measurements(parameters)
            residuals, previous_parameters = self._compute_residuals(ground, parameters), parameters
            # The residuals' scatter exceeds `sigma` until the fit converges, which widens the basin of convergence.
            sigma = max(sigma, median_abs_deviation(residuals / np.sqrt(np.diag(shape)), scale="normal"))
            factor = cholesky(inflate_outlier_variances(sigma**2 * shape, residuals), lower=True)
            for _ in range(STEP_COUNT):
                jacobian, whitened, information = self._linearize_residuals(ground, parameters, factor)
                step = -np.linalg.solve(information, jacobian.T @ whitened + self._prior_information @ parameters)
                parameters = parameters + step
            chi_square, change = np.sum((whitened + jacobian @ step) ** 2), parameters - previous_parameters
            if round_index > 1 and change @ information @ change < CONVERGED_STEP_SIGMAS**2:
                break
            sigma = self._estimate_sigma(sigma**2 * chi_square, len(residuals))
        cost = chi_square + 2 * np.log(np.diag(factor)).sum() + parameters @ self._prior_information @ parameters
        # The slopes count only as far as the landmarks confirm them: at one sigma below the gain, and at most 0.
        gain = parameters[RELIEF_GAIN] - np.sqrt(np.linalg.inv(information)[RELIEF_GAIN, RELIEF_GAIN])
        *_, information = self._linearize_residuals(ground, _replace_gain(parameters, np.clip(gain, -1, 0)), factor)
        residuals = ground.compute_residuals(_replace_gain(parameters, 0))
        slope_factor = float(np.sqrt(np.median(np.diag(shape))))
        return SurfaceFit(parameters, np.linalg.inv(information), float(cost), residuals, slope_factor)

    def _linearize_residuals(
        self, ground: SurfaceResiduals, parameters: Array, factor: Array
    ) -> tuple[Array, Array, Array]:
        """The Jacobian and the residuals, whitened by the Cholesky `factor`, and the posterior information."""
        jacobian = solve_triangular(factor, ground.compute_jacobian(parameters), lower=True)
        residuals = solve_triangular(factor, self._compute_residuals(ground, parameters), lower=True)
        return jacobian, residuals, jacobian.T @ jacobian + self._prior_information

    def _select_measurements(self, parameters: Array) -> tuple[SurfaceResiduals, Array]:
        """Each bin's ground point, and their covariance for a sigma of 1."""
        model = self._model
        ground = model.select_points(select_ground_points(self._bin_indices, model.compute_residuals(parameters)))
        slopes = np.linalg.norm(ground.compute_jacobian(parameters)[:, HORIZONTAL], axis=1)
        return ground, compute_error_shape(ground.points[:, HORIZONTAL], slopes, model.resolution)

    def _estimate_sigma(self, sum_of_squares: float, measurement_count: int) -> float:
        degrees_of_freedom = max(measurement_count - 3, 0) + PRIOR_MEASUREMENT_COUNT
        variance = (sum_of_squares + PRIOR_MEASUREMENT_COUNT * self._prior_sigma**2) / degrees_of_freedom
        return max(float(np.sqrt(variance)), MIN_SIGMA_CELLS * self._model.resolution)

    @staticmethod
    def _compute_residuals(ground: SurfaceResiduals, parameters: Array) -> Array:
        residuals = ground.compute_residuals(parameters)
        unknown_mask = np.isnan(residuals)
        median = 0.0 if unknown_mask.all() else np.median(residuals[~unknown_mask])
        return np.where(unknown_mask, median + UNKNOWN_RESIDUAL_CELLS * ground.resolution, residuals)


def _replace_gain(parameters: Array, gain: float) -> Array:
    return np.where(np.arange(PARAMETER_COUNT) == RELIEF_GAIN, gain, parameters)
