"""The verifier's calibration, for a map that was built before the verifier needed one."""

from dataclasses import replace

from reloc_core.cascade import Cascade
from reloc_core.hypotheses.direct_regressor import DirectRegressor
from reloc_core.hypotheses.regressor import Regressor
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.map.container import Map
from reloc_core.runtime.threads import limit_blas_threads
from reloc_core.verification.candidates import MIRROR_MARGIN

MAX_KEYFRAME_COUNT = 24
UNSCALED_MAX_SIGMA_FACTOR = 2.5  # the limit now covers the intrinsics' uncertainty too


@limit_blas_threads()
def recalibrate_map(map: Map, regressor: Regressor | DirectRegressor | None) -> Map:
    """Measure the mirror threshold on keyframes, if the map has the minimum inlier ratio of formats 1 and 2."""
    model, keyframes = map.uncertainty_model, map.keyframes
    if not model.min_inlier_ratio:
        return map
    cascade, indices = Cascade(map, regressor), range(0, len(keyframes), -(-len(keyframes) // MAX_KEYFRAME_COUNT))
    pyramids = (Pyramid(keyframes.decode_image(index), keyframes.get_camera(index)) for index in indices)
    threshold = MIRROR_MARGIN + max(cascade.estimate_inlier_ratio(pyramid.flip_horizontally()) for pyramid in pyramids)
    max_sigma = model.max_sigma * (1 if map.metric else UNSCALED_MAX_SIGMA_FACTOR)
    return replace(map, uncertainty_model=replace(model, mirror_inlier_ratio=threshold, max_sigma=max_sigma))
