"""Locates decoded images on the right floor: one camera's with its Tracker, and synchronized ones with the Rig."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reloc_core import Localizer, Result, Rig, RigResult, Tracker
from reloc_core.hypotheses.generators import SequenceState
from reloc_core.poses import Array, invert_pose
from reloc_node.relocalizer.estimate.robot_estimate import RobotEstimate
from reloc_node.relocalizer.floors.floor import Floor
from reloc_node.relocalizer.floors.selector import FloorChoice, FloorSelector, FloorTracker
from reloc_node.relocalizer.processing_result import ProcessingResult
from reloc_node.relocalizer.settings import Settings
from reloc_node.relocalizer.terrain.locator import TerrainLocator

MAX_TRACKING_GAP_SECONDS = 1.0  # between stamps; after a longer gap the last pose is not a useful prior


@dataclass
class TrackingState[T: (Tracker, Rig)]:
    tracker: T
    stamp: float = -math.inf

    def prepare_tracker(self, localizer: Localizer, stamp: float) -> T:
        """The lens correction and the occluders belong to the camera, so another map resets only the pose."""
        if localizer is not self.tracker.localizer or not 0 <= stamp - self.stamp <= MAX_TRACKING_GAP_SECONDS:
            self.tracker.localizer = localizer
            self.tracker.restart()
        self.stamp = stamp
        return self.tracker


class StreamLocator:
    """Each method raises RelocError for a calibration or a mask that does not fit its image."""

    def __init__(
        self, floors: list[Floor], settings: Settings, robot_estimate: RobotEstimate, terrain_locator: TerrainLocator
    ) -> None:
        self._settings, self._robot_estimate, self._terrain_locator = settings, robot_estimate, terrain_locator
        self._camera_states: dict[str, TrackingState[Tracker]] = {}
        self._rig_state: TrackingState[Rig] | None = None  # created on use, because a terrain map has no Rig
        self._rig_topics: list[str] = []
        self.floor = floors[0]  # that is searched first
        self.set_floors(floors)

    def set_floors(self, floors: list[Floor]) -> None:
        self._terrain_locator.set_floor(floors[0])
        self.floors, self._selector = floors, FloorSelector([floor.localizer for floor in floors])
        self._enter_floor(0)

    def locate_alone(self, decoded: ProcessingResult) -> ProcessingResult:
        """With no tracking, and no prior but a terrain map's GPS fix. The streams stay on their floor."""
        if self.floor.is_terrain:
            return self._terrain_locator.locate_image(self.floor, decoded)
        image, camera, mask, _ = decoded.view
        choice = self._selector.locate_alone(
            [decoded.view], lambda index: [self.floors[index].localizer.locate(image, camera, mask=mask)]
        )
        return self._apply_choice([decoded], choice)[0]

    def locate_camera(self, topic: str, decoded: ProcessingResult, camera_from_base: Array | None) -> ProcessingResult:
        """`camera_from_base` is the camera's last mount, if there is one."""
        if self.floor.is_terrain:
            return self._terrain_locator.locate_image(self.floor, decoded, topic)
        tracker_type = FloorTracker if len(self.floors) > 1 else Tracker
        if topic not in self._camera_states or type(self._camera_states[topic].tracker) is not tracker_type:
            self._camera_states[topic] = TrackingState(tracker_type(self.floor.localizer))
        image, camera, mask, _ = view = decoded.view._replace(camera_from_base=camera_from_base)
        base_from_camera = None if camera_from_base is None else invert_pose(camera_from_base)

        def locate(index: int) -> list[Result]:
            floor = self._enter_floor(index)
            prior = self._robot_estimate.make_prior(decoded.stamp, floor.frame, base_from_camera)
            if not self._settings.track:
                return [floor.localizer.locate(image, camera, mask=mask, state=SequenceState(prior=prior))]
            tracker = self._camera_states[topic].prepare_tracker(floor.localizer, decoded.stamp)
            return [tracker.locate(image, camera, mask, prior)]

        return self._apply_choice([decoded], self._selector.locate_in_stream(topic, decoded.stamp, [view], locate))[0]

    def record_unusable_image(self, topic: str) -> None:
        if state := self._camera_states.get(topic):
            state.tracker.motion.add(None)

    def locate_rig(self, decoded: dict[str, ProcessingResult], mounts: dict[str, Array]) -> list[ProcessingResult]:
        """`mounts` has each topic's `camera_from_base`. Each result has the camera's own pose, and `rig_result`."""
        self._rig_topics += [topic for topic in decoded if topic not in self._rig_topics]  # each keeps its index
        views = {topic: each.view._replace(camera_from_base=mounts[topic]) for topic, each in decoded.items()}
        rows = [views.get(topic, (None, None, None, np.eye(4))) for topic in self._rig_topics]
        images, cameras, masks, camera_from_bases = zip(*rows)
        stamp, rig_result = next(iter(decoded.values())).stamp, RigResult()
        rig_state = self._rig_state = self._rig_state or TrackingState(Rig(self.floor.localizer))

        def locate(index: int) -> list[Result]:
            nonlocal rig_result
            floor = self._enter_floor(index)
            localizer, prior = floor.localizer, self._robot_estimate.make_prior(stamp, floor.frame, np.eye(4))
            rig = rig_state.prepare_tracker(localizer, stamp) if self._settings.track else Rig(localizer)
            rig_result = rig.locate(images, cameras, list(map(invert_pose, camera_from_bases)), masks, prior)
            return [rig_result.results[self._rig_topics.index(topic)] for topic in decoded]

        choice = self._selector.locate_in_stream(tuple(decoded), stamp, list(views.values()), locate)
        return [replace(each, rig_result=rig_result) for each in self._apply_choice(list(decoded.values()), choice)]

    def _enter_floor(self, index: int) -> Floor:
        if (floor := self.floors[index]) is not self.floor:
            self._robot_estimate.record_map_change(floor.frame == self.floor.frame)
            self.floor = floor
        return floor

    def _apply_choice(self, decoded: Sequence[ProcessingResult], choice: FloorChoice) -> list[ProcessingResult]:
        floor = self.floors[choice.floor_index]
        if not choice.tied_indices:
            return [each.with_result(result, floor) for each, result in zip(decoded, choice.results)]
        paths = " and ".join(self.floors[index].path for index in choice.tied_indices)
        detail = f"The view fits {paths}: point the camera towards something that only this floor has."
        return [
            replace(each, floor=floor, result=Result(reason="ambiguous", ms=result.ms)).with_refusal(
                "ambiguous", detail
            )
            for each, result in zip(decoded, choice.results)
        ]
