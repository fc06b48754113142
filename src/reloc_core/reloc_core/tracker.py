"""Locating a sequence of images from one camera, with the state that carries over between them."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

from reloc_core.geometry.camera import Camera
from reloc_core.hypotheses.generators import FASTEST_GENERATORS, Generators, SequenceState
from reloc_core.imaging.images import convert_to_uint8
from reloc_core.imaging.masks import reduce_mask
from reloc_core.imaging.static_occluders import StaticOccluders
from reloc_core.localizer import Localizer
from reloc_core.motion import Motion
from reloc_core.poses import Array
from reloc_core.result import Result
from reloc_core.verification.intrinsics import LensHistory
from reloc_core.verification.prior import Prior

MAX_REFUSAL_COUNT = 2  # consecutive rejected poses, after which the lens correction itself may be the cause
# A lost camera's first images get every generator. Then a slow one runs in some images only, the slowest most rarely.
MAX_FULL_SEARCH_COUNT = 2
SLOW_GENERATOR_CYCLE_LENGTH = 12
SLOW_GENERATORS_BY_PHASE = {
    1: Generators.FAST_MATCHING,
    4: Generators.FULL_MATCHING,
    7: Generators.FAST_MATCHING,
    10: Generators.ORIENTATION_SEARCH,
}


class Tracker:
    """Predicts the next pose, corrects the calibration, and masks what moves with the camera. Use one per camera."""

    def __init__(self, localizer: Localizer) -> None:
        self.localizer, self.motion, self.occluders = localizer, Motion(), StaticOccluders()
        self.lens_history: LensHistory | None = None
        self.mask: Array | None = None  # of the last image, with its occluders
        self._calibration_key: Hashable = None
        self._refusal_count = self.lost_count = 0
        self._is_mirrored = False

    def locate(
        self, image: Array, camera: Camera | None = None, mask: Array | None = None, prior: Prior | None = None
    ) -> Result:
        """As `Localizer.locate`. While the camera is lost, the slow generators are spread over several images."""
        image = self.start_image(image, camera, mask)
        locate = partial(self.localizer.locate, image, camera, self.motion.expected, self.mask)
        result = locate(state=self.make_state(prior, self.lost_count))
        if result.intrinsics and result.intrinsics.contradicts_history:  # The lens has changed, so start again.
            retry = locate(state=SequenceState(prior=prior))
            self.lens_history, result = None, replace(retry, ms=result.ms + retry.ms)
        self.update_state(image, result)
        return result

    def start_image(self, image: Array, camera: Camera | None, mask: Array | None) -> Array:
        """Set `mask` and `lens_history` for the next image, and return that image as uint8."""
        image, calibration = convert_to_uint8(image), camera or self.localizer.map.camera
        calibration_key = calibration, getattr(calibration, "alternative", None), image.shape[:2]
        if calibration_key != self._calibration_key or self._refusal_count >= MAX_REFUSAL_COUNT:
            self._calibration_key, self.lens_history = calibration_key, None
        if (occluder_mask := self.occluders.compute_mask(image)) is not None:
            mask = occluder_mask if mask is None else occluder_mask & reduce_mask(mask)
        self.mask = mask
        return image

    def restart(self) -> None:
        """After a gap in the sequence: predict no pose, and search the next images in full."""
        self.motion.add(None)
        self.lost_count = 0

    def make_state(self, prior: Prior | None, lost_count: int) -> SequenceState:
        """The state for an image after `lost_count` consecutive refusals."""
        if lost_count < MAX_FULL_SEARCH_COUNT:
            return SequenceState(self.lens_history, prior=prior)
        phase = (lost_count - MAX_FULL_SEARCH_COUNT) % SLOW_GENERATOR_CYCLE_LENGTH
        generators = FASTEST_GENERATORS | SLOW_GENERATORS_BY_PHASE.get(phase, Generators(0))
        return SequenceState(self.lens_history, generators, self._is_mirrored or phase == 0, prior)

    def update_state(self, image: Array, result: Result) -> None:
        self.lost_count = 0 if result.ok else self.lost_count + (result.reason != "no_detail")
        self._is_mirrored = result.reason == "mirrored"
        self.motion.add(result.map_from_camera)
        self._refusal_count = 0 if result.ok else self._refusal_count + (result.evidence is not None)
        if result.intrinsics and result.intrinsics.is_verified:
            self.lens_history = result.intrinsics.make_history()
        if result.intrinsics and result.map_from_camera is not None and result.inlier_pixels is not None:
            self.occluders.update(image, result.map_from_camera, result.inlier_pixels)
