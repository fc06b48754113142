"""Decodes and locates images, and transforms each pose to base_frame, or gives the reason for refusing it."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from reloc_core import RelocError
from reloc_core.image_mask import MaskError
from reloc_core.image_messages import decode_image_message
from reloc_core.io.calibration_file import parse_camera_info
from reloc_core.map.verified_file import MapFileError
from reloc_node.common.tf_listener import TfListener
from reloc_node.relocalizer.camera_subscriber import ReceivedImage
from reloc_node.relocalizer.mount.transformer import BaseTransformer
from reloc_node.relocalizer.processing_result import ProcessingResult
from reloc_node.relocalizer.settings import Settings
from reloc_node.relocalizer.streams.locator import StreamLocator
from reloc_node.relocalizer.streams.repeat_detector import RepeatDetector

FROZEN_CAMERA_DETAIL = "The camera repeats old images: restart its driver."
# After one of these, the cameras are located separately for a while, so that the checks can name the faulty one.
RIG_FAULTS, RIG_RETRY_SECONDS = ("inconsistent_rig", "mirrored"), 3.0
CONFLICT_REASONS = ("cameras_disagree", "shared_frame")


class ImageProcessor:
    def __init__(self, locator: StreamLocator, settings: Settings, tf: TfListener | None) -> None:
        self._locator, self._settings = locator, settings
        self._transformer = BaseTransformer(tf, settings, locator.floor) if tf else None
        self._repeat_detectors = defaultdict[str, RepeatDetector](lambda: RepeatDetector(settings.max_repeats))
        self._frozen_topics: set[str] = set()
        self._rig_fault_stamp = -math.inf

    def process_stream_images(self, images: dict[str, ReceivedImage]) -> list[ProcessingResult]:
        """Process the next image of each topic. Several are synchronized, and are located as a rig if possible."""
        decoded = {topic: decode_image(received) for topic, received in images.items()}
        located = self._locate_rig(decoded)
        located |= {topic: self._locate_camera(topic, each) for topic, each in decoded.items() if topic not in located}
        results = [self._check_stream_result(topic, located[topic]) for topic in images]
        if conflict := next((each for each in results if each.reason in CONFLICT_REASONS), None):
            return [each.with_refusal(conflict.reason, conflict.detail) if each.estimate else each for each in results]
        return apply_rig_estimate(results)

    def process_single_image(self, received: ReceivedImage) -> ProcessingResult:
        """Process an image without tracking, and without adding to the mount evidence."""
        return self._transform_to_base(locate_or_refuse(self._locator.locate_alone, decode_image(received)))

    def regress_pose(self, processed: ProcessingResult) -> ProcessingResult | None:
        """The regressor's own pose for an image that `process_stream_images` has processed, if there is one."""
        floor, result = processed.floor, processed.result
        if not (floor and result and floor.localizer.map.has_layer("regressor")) or processed.reason == "frozen_camera":
            return None
        # Only an accepted pose shows the floor.
        if not processed.estimate and (result.ok or len(self._locator.floors) > 1):
            return None
        if self._settings.method != "regressor":
            image, camera, mask, _ = processed.view
            regressed = replace(processed, rig_result=None).with_result(
                floor.localizer.regress(image, camera, mask), floor
            )
            processed = self._transform_to_base(regressed)
        return processed if processed.estimate else None

    def _locate_camera(self, topic: str, decoded: ProcessingResult) -> ProcessingResult:
        mount = self._transformer.last_mounts.get(topic) if self._transformer else None
        camera_from_base = mount.camera_from_base if mount else None
        located = locate_or_refuse(lambda each: self._locator.locate_camera(topic, each, camera_from_base), decoded)
        if located.result is None:
            self._locator.record_unusable_image(topic)
        return located

    def _locate_rig(self, decoded: dict[str, ProcessingResult]) -> dict[str, ProcessingResult]:
        """The results of the cameras that a rig can use. Any other camera is left to be located alone."""
        stamp, mounts = next(iter(decoded.values())).stamp, {}
        is_enabled = self._settings.method == "cascade" and not 0 <= stamp - self._rig_fault_stamp < RIG_RETRY_SECONDS
        if len(decoded) < 2 or self._locator.floor.is_terrain or not (self._transformer and is_enabled):
            return {}
        for topic, each in decoded.items():
            if not each.reason and topic not in self._frozen_topics:
                with suppress(RelocError):
                    mounts[topic] = self._transformer.lookup_mount(each.received).camera_from_base
        if len(mounts) < 2:
            return {}
        try:
            results = self._locator.locate_rig({topic: decoded[topic] for topic in mounts}, mounts)
        except RelocError:
            return {}
        if self._transformer.checker and results[0].rig_result and results[0].rig_result.reason in RIG_FAULTS:
            self._rig_fault_stamp = stamp
            return {}
        return dict(zip(mounts, results))

    def _check_stream_result(self, topic: str, located: ProcessingResult) -> ProcessingResult:
        transformer, detector = self._transformer, self._repeat_detectors[topic]
        if transformer and transformer.checker:
            transformer.checker.add_frame_id(topic, located.received.message.header.frame_id)
        self._frozen_topics.discard(topic)
        odom_from_base = transformer.lookup.get_odometry(located.stamp) if transformer else None
        if located.reason == "no_detail":  # a covered lens also gives identical images
            detector.clear()
        elif located.image is not None and detector.is_frozen(located.image, odom_from_base):
            self._frozen_topics.add(topic)
            return located.with_refusal("frozen_camera", FROZEN_CAMERA_DETAIL)
        return self._transform_to_base(located, topic)

    def _transform_to_base(self, located: ProcessingResult, topic: str | None = None) -> ProcessingResult:
        return self._transformer.transform_to_base(located, topic) if self._transformer else located


def decode_image(received: ReceivedImage) -> ProcessingResult:
    """With an image, its camera and its mask, or else with a reason."""
    try:
        decoded = ProcessingResult(received, image := decode_image_message(received.message))
    except RelocError as error:
        return ProcessingResult(received).with_refusal("unreadable_image", error)
    if received.info is None:
        return decoded.with_refusal("no_camera_info", "No CameraInfo has arrived with the images.")
    try:
        camera = parse_camera_info(received.info, received.rectified)
        mask = received.mask.get_grid((image.shape[1], image.shape[0])) if received.mask else None
    except RelocError as error:
        return decoded.with_refusal("bad_mask" if isinstance(error, MaskError) else "bad_calibration", error)
    return replace(decoded, camera=camera, mask=mask)


def locate_or_refuse(
    locate: Callable[[ProcessingResult], ProcessingResult], decoded: ProcessingResult
) -> ProcessingResult:
    try:
        return decoded if decoded.reason else locate(decoded)
    except RelocError as error:
        return decoded.with_refusal("internal_error" if isinstance(error, MapFileError) else "bad_calibration", error)


def apply_rig_estimate(results: list[ProcessingResult]) -> list[ProcessingResult]:
    """Give the rig's pose to its contributing cameras. If the mount of one is in doubt, each keeps its own pose."""
    contributors = [each for each in results if each.rig_result and each.result and each.result.ok]
    if not all(each.estimate and not each.has_uncertain_mount for each in contributors):
        return [replace(each, rig_result=None) for each in results]
    return [each.with_rig_estimate() if each.rig_result and each.estimate else each for each in results]
