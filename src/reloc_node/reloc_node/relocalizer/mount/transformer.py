"""Transforms a camera's pose to base_frame's, unless it contradicts the camera's mount."""

from dataclasses import replace
from functools import partial

from reloc_core import RelocError
from reloc_core.poses import Array
from reloc_core.transforms import TransformError
from reloc_node.common.tf_listener import TfListener
from reloc_node.relocalizer.camera_subscriber import ReceivedImage
from reloc_node.relocalizer.floors.floor import Floor
from reloc_node.relocalizer.mount.checker import MountChecker
from reloc_node.relocalizer.mount.lookup import MountLookup
from reloc_node.relocalizer.mount.observation import Mount, Observation
from reloc_node.relocalizer.processing_result import ProcessingResult
from reloc_node.relocalizer.settings import Settings


class BaseTransformer:
    def __init__(self, tf: TfListener, settings: Settings, floor: Floor) -> None:
        self.lookup = MountLookup(tf, settings.base_frame, settings.odom_frame)
        # The checks are for a base frame whose z axis is up.
        is_checked = settings.check_mount and "optical" not in settings.base_frame
        self.checker = MountChecker(floor.localizer.map, len(settings.cameras)) if is_checked else None
        self.last_mounts: dict[str, Mount] = {}  # by topic
        self._floor = floor

    def lookup_mount(self, received: ReceivedImage) -> Mount:
        """Raises as `MountLookup.get_mount`."""
        assert received.info is not None
        return self.lookup.get_mount(received.message.header, received.info, received.arrival_time)

    def transform_to_base(self, processed: ProcessingResult, topic: str | None = None) -> ProcessingResult:
        """With a `topic`, the image adds to the evidence on its mount."""
        if processed.result is None or processed.floor is None:
            return processed
        try:
            mount = self.lookup_mount(processed.received)
        except TransformError as error:
            return processed.with_refusal("missing_transform", f"{error}; TF must link base_frame to the images' frame")
        except RelocError as error:
            return processed.with_refusal("bad_calibration", error)
        if topic:
            self.last_mounts[topic] = mount
        if self.checker and topic:
            self.checker.add_mount(topic, mount)
        if processed.estimate is None:
            return processed
        observation = self._make_observation(processed, mount)
        alternatives: list[Array] = []
        if self.checker:
            if processed.floor is not self._floor:
                self._floor = processed.floor
                self.checker.set_map(processed.floor.localizer.map)
            if (
                fault := self.checker.add_and_check_observation(topic, observation)
                if topic
                else self.checker.check_observation(observation)
            ):
                return processed.with_refusal(*fault)
            alternatives = self.checker.list_alternatives(observation)
        estimate, is_uncertain = observation.compute_base_estimate(alternatives), alternatives or mount.alternatives
        return replace(processed, estimate=estimate, has_uncertain_mount=bool(is_uncertain))

    def _make_observation(self, processed: ProcessingResult, mount: Mount) -> Observation:
        assert processed.estimate and processed.result
        stamp, georeference_covariance = processed.stamp, processed.result.georeference_covariance
        odom_from_base, is_moving = self.lookup.get_odometry(stamp), partial(self.lookup.is_moving, stamp)
        return Observation(stamp, *processed.estimate, mount, odom_from_base, is_moving, georeference_covariance)
