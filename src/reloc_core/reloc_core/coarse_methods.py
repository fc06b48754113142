"""The methods that return a coarse pose without refining it: regression and retrieval."""

from dataclasses import replace

import numpy as np

from reloc_core.cascade import Cascade, MethodResult
from reloc_core.geometry.uncertainty import PoseEstimate, UncertaintyModel, is_within_mahalanobis_distance
from reloc_core.hypotheses.direct_regressor import DirectRegressor
from reloc_core.hypotheses.generators import Query
from reloc_core.hypotheses.regressor import Regressor
from reloc_core.hypotheses.retrieval import Retriever
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.map.container import Map
from reloc_core.map.layers import RegressorLayer
from reloc_core.map.map_file import wrap_content_errors
from reloc_core.poses import compute_pose_delta

MAX_COARSE_ERROR_SIGMAS = 4.0


def create_regressor(layer: RegressorLayer, depth: float) -> Regressor | DirectRegressor:
    """`depth` is the scene's. One inference checks that the graph's inputs and outputs match `layer`."""
    network, camera = layer.network, layer.camera
    with wrap_content_errors("network"):
        regressor = DirectRegressor(network, camera, depth) if layer.is_direct else Regressor(network, camera)
        regressor(Pyramid(np.zeros((camera.height, camera.width), np.uint8), camera))
    return regressor


class RegressionMethod:
    def __init__(self, map: Map, regressor: Regressor | DirectRegressor | None, cascade: Cascade) -> None:
        self.uncertainty_model = map.regressor.uncertainty_model
        assert regressor
        self._regressor, self._cascade = regressor, cascade

    def __call__(self, query: Query) -> MethodResult:
        model, estimate = self.uncertainty_model, self._regressor(query.image_pyramid)
        if estimate is None or estimate.inlier_ratio < model.min_inlier_ratio:
            return MethodResult("regressor", estimate, "not_in_map")
        if isinstance(self._regressor, DirectRegressor):
            cascade_result = self._cascade(Query(query.image_pyramid, regressor_estimate=estimate, prior=query.prior))
            return verify_coarse_pose("regressor", estimate, model, cascade_result)
        is_mirrored = (
            estimate.inlier_ratio < model.mirror_inlier_ratio
            and self._regressor.estimate_inlier_ratio(query.image_pyramid.flip_horizontally()) > estimate.inlier_ratio
        )
        return MethodResult("regressor", estimate, "mirrored" if is_mirrored else None)


class RetrievalMethod:
    def __init__(self, map: Map, cascade: Cascade) -> None:
        self.uncertainty_model = map.gallery.uncertainty_model
        self._retriever, self._cascade = Retriever(map.gallery, map.depth), cascade

    def __call__(self, query: Query) -> MethodResult:
        prior, cascade_result = query.prior, self._cascade(Query(query.image_pyramid, prior=query.prior))
        is_inside = prior and cascade_result.estimate and prior.contains_pose(cascade_result.estimate.pose)
        excluded_mask = self._retriever.compute_exclusion_mask(prior) if prior and is_inside else None
        estimate = self._retriever(query.image_pyramid, excluded_mask)
        return verify_coarse_pose("retrieval", estimate, self.uncertainty_model, cascade_result)


def verify_coarse_pose(
    source: str, estimate: PoseEstimate, uncertainty_model: UncertaintyModel, cascade_result: MethodResult
) -> MethodResult:
    """Check a coarse pose against the cascade's: a direct regressor and retrieval return a pose for any image."""
    if cascade_result.reason or not cascade_result.estimate:
        return MethodResult(source, estimate, cascade_result.reason)
    is_consistent = is_within_mahalanobis_distance(
        compute_pose_delta(estimate.pose, cascade_result.estimate.pose),
        uncertainty_model.compute_covariance(estimate),
        MAX_COARSE_ERROR_SIGMAS,
    )
    estimate = replace(estimate, inlier_rays=cascade_result.estimate.inlier_rays)
    return MethodResult(source, estimate, None if is_consistent else "disputed")
