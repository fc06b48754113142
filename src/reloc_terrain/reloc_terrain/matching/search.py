"""Pose hypotheses from the correlation of a skyline with the horizons inside a prior."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.ndimage import maximum_filter1d

from reloc_core.map.terrain_layers import HORIZON_UNIT_DEGREES, HorizonGrid, Terrain
from reloc_core.poses import Array, make_pose
from reloc_core.runtime.threads import count_available_cores
from reloc_terrain.matching.correlation import SkylineTemplate, correlate_horizons, make_template
from reloc_terrain.matching.observation import CameraPrior, SkylineSamples
from reloc_terrain.matching.refinement import CameraState
from reloc_terrain.rendering.horizon import render_horizon

RENDERED_AZIMUTH_COUNT, RENDERED_STEP_SCALE = 1080, 2.0
MAX_RENDERED_RADIUS_SPACINGS = 2.0  # A larger prior on the ground uses the map's horizon grid.
RING_SIZES = ((1,), (1, 6), (1, 6, 12))  # of the rendered viewpoints, by the prior's radius
FOCAL_STEP, MAX_FOCAL_STEP, FOCAL_RANGE_SIGMAS = 0.04, 0.2, 2.0  # logarithmic
# The roll and the skyline's elevation, in degrees, that templates assume. A large search has only the first.
TEMPLATE_ATTITUDES = ((0, 5), (-12, 5), (12, 5), (0, 20), (-24, 5), (24, 5))
MAX_CORRELATION_COUNT, MAX_ATTITUDE_CORRELATION_COUNT = 400_000, 2_000  # templates × viewpoints
CHUNK_CORRELATION_COUNT = 256  # so that the arrays stay in the cache
MIN_SEPARATION_DEGREES, MIN_SEPARATION_SPACINGS = 4.0, 2.5


@dataclass(frozen=True)
class Viewpoints:
    positions: Array  # n × 3, in the grid frame
    horizons: Array  # rows of elevations in HORIZON_UNIT_DEGREES
    horizon_indices: Array  # of each position
    min_separation: float  # in meters, of hypotheses with a similar heading

    def get_elevations(self, selection: slice | int) -> Array:
        return self.horizons[self.horizon_indices[selection]] * np.float32(np.radians(HORIZON_UNIT_DEGREES))


def select_viewpoints(terrain: Terrain, grid: HorizonGrid, prior: CameraPrior) -> Viewpoints:
    """The map's horizons within the prior, or newly rendered ones for a small or airborne prior."""
    min_separation = MIN_SEPARATION_SPACINGS * grid.spacing
    if prior.altitude is None and prior.radius > MAX_RENDERED_RADIUS_SPACINGS * grid.spacing:
        indices = np.flatnonzero(np.hypot(*(grid.positions - prior.center).T) < prior.radius + grid.spacing)
        points = grid.positions[indices]
        positions = np.c_[points, np.nan_to_num(prior.compute_altitudes(terrain, points))]
        return Viewpoints(positions, grid.elevations, indices, min_separation)
    ring_sizes = RING_SIZES[int(min(prior.radius / grid.spacing + 0.5, len(RING_SIZES) - 1))]
    spacing = min(prior.radius, terrain.cell_size * max(terrain.heights.shape)) / (len(ring_sizes) - 0.5)
    offsets = np.concatenate(
        [ring * np.exp(2j * np.pi * np.arange(size) / size) for ring, size in enumerate(ring_sizes)]
    )
    points = prior.center + spacing * np.c_[offsets.real, offsets.imag]
    positions = np.c_[points, prior.compute_altitudes(terrain, points)]
    positions = positions[np.isfinite(positions[:, 2])]
    azimuths = np.linspace(0, 2 * np.pi, RENDERED_AZIMUTH_COUNT, endpoint=False)
    horizons = [render_horizon(terrain, position, azimuths, RENDERED_STEP_SCALE).elevations for position in positions]
    elevations = np.degrees(np.reshape(horizons, (-1, len(azimuths)))) / HORIZON_UNIT_DEGREES
    return Viewpoints(positions, elevations, np.arange(len(positions)), min_separation)


def list_log_focal_ratios(prior: CameraPrior, viewpoint_count: int) -> Array | None:
    """As many as the search can afford. None if they would be more than MAX_FOCAL_STEP apart."""
    half_range = FOCAL_RANGE_SIGMAS * prior.focal_sigma
    side_count = min(int(half_range / FOCAL_STEP), max(0, MAX_CORRELATION_COUNT // max(viewpoint_count, 1) - 1) // 2)
    step = half_range / (side_count + 0.5)
    return None if step > MAX_FOCAL_STEP + 1e-9 else step * np.arange(-side_count, side_count + 1)


def search_hypotheses(
    viewpoints: Viewpoints, skylines: Sequence[SkylineSamples], log_focal_ratios: Array, max_count: int
) -> list[list[CameraState]]:
    """For each skyline, distinct poses from the best correlation to the worst. They share the horizons' FFTs."""
    viewpoint_count, azimuth_count = len(viewpoints.positions), viewpoints.horizons.shape[1]
    attitude_count = max(1, MAX_ATTITUDE_CORRELATION_COUNT // max(viewpoint_count * len(log_focal_ratios), 1))
    variants = [
        variant
        for log_focal_ratio, attitude in product(log_focal_ratios, TEMPLATE_ATTITUDES[:attitude_count])
        if all(variant := [make_template(each, azimuth_count, log_focal_ratio, *attitude) for each in skylines])
    ]
    if not (variants and viewpoint_count):
        return [[] for _ in skylines]
    templates = [template for group in zip(*variants) for template in group]
    chunk_size, peak_count = max(1, CHUNK_CORRELATION_COUNT // len(templates)), -(-4 * max_count // viewpoint_count)

    def find_chunk_peaks(start: int) -> Array:
        scores = correlate_horizons(viewpoints.get_elevations(slice(start, start + chunk_size)), templates)
        peaks = np.array([find_peaks(each, peak_count) for each in np.split(scores, len(skylines))])
        peaks[..., 1] += start
        return peaks

    with ThreadPoolExecutor(count_available_cores()) as executor:
        peaks = np.concatenate(list(executor.map(find_chunk_peaks, range(0, viewpoint_count, chunk_size))), axis=1)
    return [
        make_hypotheses(viewpoints, group, skyline_peaks, max_count)
        for group, skyline_peaks in zip(zip(*variants), peaks)
    ]


def search_neighborhood(
    terrain: Terrain, grid: HorizonGrid, samples: SkylineSamples, area: CameraPrior, state: CameraState, max_count: int
) -> list[CameraState]:
    """Hypotheses within `area.radius` of `state`, with its focal length. A smaller area is searched more densely."""
    viewpoints = select_viewpoints(terrain, grid, replace(area, center=tuple(state.pose[:2, 3])))
    viewpoints = replace(viewpoints, min_separation=min(viewpoints.min_separation, area.radius / 4))
    return search_hypotheses(viewpoints, [samples], np.array([state.log_focal_ratio]), max_count)[0]


def find_peaks(scores: Array, peak_count: int) -> Array:
    """The best headings of each horizon, as rows of the score and the indices of horizon, template and heading."""
    best_scores = scores.max(axis=0)
    if peak_count == 1:
        heading_indices = best_scores.argmax(axis=1)
    else:
        window = 2 * round(MIN_SEPARATION_DEGREES / 360 * scores.shape[2]) + 1
        peak_scores = np.where(best_scores == maximum_filter1d(best_scores, window, mode="wrap"), best_scores, -np.inf)
        heading_indices = np.argsort(-peak_scores, axis=1)[:, :peak_count].ravel()
    horizon_indices = np.arange(len(best_scores)).repeat(len(heading_indices) // len(best_scores))
    template_indices = scores[:, horizon_indices, heading_indices].argmax(axis=0)
    return np.c_[best_scores[horizon_indices, heading_indices], horizon_indices, template_indices, heading_indices]


def make_hypotheses(
    viewpoints: Viewpoints, templates: Sequence[SkylineTemplate], peaks: Array, max_count: int
) -> list[CameraState]:
    indices = peaks[np.argsort(-peaks[:, 0], kind="stable")[: 30 * max_count], 1:].astype(int)
    hypotheses = []
    for viewpoint_index, template_index, heading_index in suppress_neighbors(indices, viewpoints, max_count):
        template, position = templates[template_index], viewpoints.positions[viewpoint_index]
        rotation = template.compute_rotation(viewpoints.get_elevations(viewpoint_index), heading_index)
        hypotheses.append(CameraState(make_pose(rotation, position), template.log_focal_ratio))
    return hypotheses


def suppress_neighbors(peaks: Array, viewpoints: Viewpoints, max_count: int) -> list[list[int]]:
    """The first `max_count` of `peaks` that are not near an earlier one in both position and heading."""
    selected: list[list[int]] = []
    while len(peaks) and len(selected) < max_count:
        selected.append(peaks[0].tolist())
        positions = viewpoints.positions[peaks[:, 0], :2]
        angles = np.abs(((peaks[:, 2] - peaks[0, 2]) * 360 / viewpoints.horizons.shape[1] + 180) % 360 - 180)
        distances = np.hypot(*(positions - positions[0]).T)
        peaks = peaks[(angles > MIN_SEPARATION_DEGREES) | (distances > viewpoints.min_separation)]
    return selected
