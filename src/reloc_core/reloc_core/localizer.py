"""Locating an image in a map."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import cv2

from reloc_core.cascade import MethodResult
from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.geometry.uncertainty import UncertaintyModel
from reloc_core.hypotheses.generators import NO_SEQUENCE, Query, SequenceState
from reloc_core.imaging.images import convert_to_gray, convert_to_uint8
from reloc_core.imaging.masks import erode_grid, fill_masked_pixels, reduce_mask
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.map.container import Map
from reloc_core.poses import Array, invert_pose, orthonormalize_pose
from reloc_core.result import (
    Result,
    add_alignment_covariance,
    convert_estimate,
    convert_to_map_pose,
    get_image_from_optical,
)
from reloc_core.runtime.arguments import convert_to_finite_array, parse_optional_pose, parse_position
from reloc_core.runtime.threads import limit_blas_threads
from reloc_core.submaps.cache import DEFAULT_MEMORY_LIMIT_BYTES
from reloc_core.submaps.estimator import Estimator
from reloc_core.submaps.search import SiteResult, SiteSearch
from reloc_core.verification.evidence import MAX_SATURATED_RATIO, SATURATION_LEVEL
from reloc_core.verification.prior import Prior, parse_optional_prior
from reloc_core.verification.verifier import compute_max_sigma, get_uncertainty_reason

METHODS = ("cascade", "regressor", "retrieval")
TERRAIN_PLUGIN = "reloc_terrain.estimator:TerrainEstimator"  # takes a map, and then gives a Result for each Query


class Localizer:
    """Estimates camera poses in a map. It keeps no state between images, so cameras and threads can share one."""

    def __init__(
        self, map: Map, method: str = "cascade", memory_limit_bytes: float = DEFAULT_MEMORY_LIMIT_BYTES
    ) -> None:
        """`memory_limit_bytes` bounds the submaps that stay loaded, if the map has any."""
        if not isinstance(map, Map):
            raise RelocError(f"map must be a Map; got {type(map).__name__}. Open a file with Localizer.load")
        if not isinstance(method, str):
            raise RelocError(f"method must be one of {', '.join(METHODS)}; got {type(method).__name__}")
        if method not in METHODS:
            raise RelocError(f"unknown method {method!r}; use one of {', '.join(METHODS)}")
        if not (isinstance(memory_limit_bytes, int | float) and memory_limit_bytes >= 0):
            raise RelocError(f"memory_limit_bytes must be a number of at least 0; got {memory_limit_bytes!r:.30}")
        self.map, self.method = map, method
        self._local_from_map = map.map_from_local.compute_inverse()
        if map.is_terrain:
            check_terrain_method(method)
            self._terrain_estimator: Callable[[Query], Result] = resolve_name(TERRAIN_PLUGIN)(map)
        else:
            self._estimator = SiteSearch(map, method, memory_limit_bytes) if map.submaps else Estimator(map, method)

    @classmethod
    def load(
        cls, path: str | Path, method: str = "cascade", memory_limit_bytes: float = DEFAULT_MEMORY_LIMIT_BYTES
    ) -> Localizer:
        map = Map.load(path)
        try:
            return cls(map, method, memory_limit_bytes)
        except RelocError as error:
            raise RelocError(f"{path}: {str(error).removeprefix(f'{Path(path)}: ')}") from error

    def locate(
        self,
        image: Array,
        camera: Camera | None = None,
        near: Array | Sequence[float] | None = None,
        mask: Array | None = None,
        radius: float | None = None,
        *,
        state: SequenceState = NO_SEQUENCE,
    ) -> Result:
        """Estimate a BGR or gray image's pose. `camera` defaults to the capture's, and is checked against the image.

        `near` is a pose to track from. With `radius` it may be a position, and no pose farther from it is returned.
        `mask` is white where the image may be used. `Tracker` gives `state`.
        """
        if radius is None:
            near = parse_optional_pose(near, "near")
        else:
            near, prior = parse_near_with_radius(near, radius)
            state = replace(state, prior=prior)
        return self._locate(self.method, image, camera, near, mask, state)

    def regress(self, image: Array, camera: Camera | None = None, mask: Array | None = None) -> Result:
        """The regressor's own pose with its dropout covariance, whatever the method. The map must have a network."""
        return self._locate("regressor", image, camera, None, mask, NO_SEQUENCE)

    @limit_blas_threads()
    def _locate(
        self,
        method: str,
        image: Array,
        camera: Camera | None,
        near: Array | None,
        mask: Array | None,
        state: SequenceState,
    ) -> Result:
        start_time = time.perf_counter()
        query = self.parse_query(image, camera, near, mask, state)
        if is_blank(query.image_pyramid[0]):
            result = Result(reason="no_detail")
        elif self.map.is_terrain:
            check_terrain_method(method)
            result = self._terrain_estimator(query)
        else:
            result = make_query_result(self.run_method(method, query), method, query)
        if state.prior and not self.map.is_terrain:  # There the prior is horizontal, and a constraint of the fit.
            result = enforce_prior(result, state.prior)
        return replace(result, ms=(time.perf_counter() - start_time) * 1000)

    def run_method(self, method: str, query: Query) -> SiteResult:
        """By default the cascade: generate hypotheses, refine them, and verify the best."""
        if isinstance(self._estimator, SiteSearch):
            return self._estimator(query, method)
        return SiteResult(self._estimator, self._estimator.get_method(method)(query), 0)

    def parse_query(
        self, image: Array, camera: Camera | None, near: Array | None, mask: Array | None, state: SequenceState
    ) -> Query:
        """Check the arguments of `locate`, and convert them to the map's local frame."""
        if not isinstance(camera, Camera | None):
            raise RelocError(f"camera must be a Camera or None; got {type(camera).__name__}. Use load_camera")
        prior, image = parse_optional_prior(state.prior), convert_to_uint8(image)
        history, size = state.lens_history, image.shape[1::-1]
        camera = camera or (Camera.from_image_size(*size) if self.map.is_terrain else self.map.camera)
        camera = history.camera if history else camera.adapt_to_image_size(*size)
        if mask is not None:
            grid = reduce_mask(mask)
            image, mask = fill_masked_pixels(image, grid), erode_grid(grid)
        near = None if near is None else self.convert_to_local_pose(near, camera)
        prior = prior and prior.transform_frame(self._local_from_map)
        return Query(Pyramid(image, camera, mask), near, state=state, prior=prior)

    def convert_to_local_pose(self, map_from_camera: Array, camera: Camera) -> Array:
        """As `Query.near` takes it."""
        # Refinement only multiplies the rotation, so its rounding error would accumulate from frame to frame.
        map_from_image = orthonormalize_pose(map_from_camera) @ invert_pose(get_image_from_optical(camera))
        return self._local_from_map.transform_pose(map_from_image)


def check_terrain_method(method: str) -> None:
    if method != "cascade":
        raise RelocError(f"a terrain map has no {method}; use the method cascade")


def parse_near_with_radius(near: object, radius: float) -> tuple[Array | None, Prior]:
    """The pose to track from, if `near` is one, and the strict prior."""
    pose = convert_to_finite_array(near, (4, 4))
    position = parse_position(
        near if pose is None else pose[:3, 3], "with radius, near or the position of its 4×4 pose"
    )
    return pose, Prior(position, radius)


def enforce_prior(result: Result, prior: Prior) -> Result:
    """Remove any pose that `prior` forbids, also a best guess."""
    if not prior.forbids_pose(result.map_from_camera if result.ok else result.best_guess):
        return result
    reason = "outside_prior" if result.reason in (None, "ambiguous") else result.reason
    return Result(reason=reason, evidence=result.evidence)


def make_query_result(site_result: SiteResult, method: str, query: Query) -> Result:
    estimator, method_result, keyframe_offset = site_result
    uncertainty_model = estimator.get_method(method).uncertainty_model
    result = make_result(estimator.map, method_result, uncertainty_model, query.image_pyramid.camera)
    if result.reason in ("not_in_map", "weak_support") and is_overexposed(query.image_pyramid[0]):
        result = replace(result, reason="overexposed")
    if keyframe_offset and (evidence := result.evidence):
        keyframe_indices = evidence.keyframe_indices + keyframe_offset
        return replace(result, evidence=replace(evidence, keyframe_indices=keyframe_indices))
    return result


def make_result(map: Map, method_result: MethodResult, uncertainty_model: UncertaintyModel, camera: Camera) -> Result:
    """Convert the estimate to the map frame, with its covariance. Reject it if that is too large."""
    _, estimate, reason, candidate, _ = method_result
    if estimate is None:
        return Result(reason=reason)
    camera, covariance = candidate.camera if candidate else camera, uncertainty_model.compute_covariance(estimate)
    max_sigma = compute_max_sigma(uncertainty_model, candidate, map.metric)
    if reason := reason or get_uncertainty_reason(covariance, estimate.intrinsics_covariance, max_sigma):
        pose = convert_to_map_pose(map, estimate.pose, camera)
        return Result(reason=reason, best_guess=pose, evidence=candidate.evidence if candidate else None)
    return add_alignment_covariance(map, convert_estimate(map, method_result, covariance, camera))


def is_blank(image: Array) -> bool:
    thumbnail = cv2.resize(image, (48, 36), interpolation=cv2.INTER_NEAREST)
    return min(image.shape[:2]) < 16 or bool(cv2.meanStdDev(thumbnail)[1].max() < 1)


def is_overexposed(image: Array) -> bool:
    thumbnail = convert_to_gray(cv2.resize(image, (160, 120), interpolation=cv2.INTER_NEAREST))
    return bool((thumbnail >= SATURATION_LEVEL).mean() > MAX_SATURATED_RATIO)
