"""Locates each camera's images in a terrain map: near the GPS fix, from the last pose, or anywhere."""

from collections.abc import Callable
from functools import partial

from rclpy.node import Node
from sensor_msgs.msg import NavSatFix

from reloc_core import RelocError
from reloc_core.hypotheses.generators import SequenceState
from reloc_core.poses import Array
from reloc_node.relocalizer.floors.floor import Floor
from reloc_node.relocalizer.processing_result import ProcessingResult
from reloc_node.relocalizer.settings import Settings
from reloc_node.relocalizer.terrain.gps_subscriber import GpsSubscriber
from reloc_node.relocalizer.terrain.search_thread import SearchThread

# Between stamps. The last pose is only a start, and saves a search of seconds, so it outlasts that search and refusals.
MAX_TRACKING_GAP_SECONDS = 60.0


class TerrainLocator:
    """It uses no `Tracker`, whose motion model would extrapolate the positions' errors, which exceed the motion."""

    def __init__(self, node: Node, settings: Settings, is_own_fix: Callable[[NavSatFix], bool]) -> None:
        self._node, self._settings, self._is_own_fix = node, settings, is_own_fix
        self.search_thread = SearchThread(len(settings.cameras))
        self.gps: GpsSubscriber | None = None
        self._last_poses: dict[str, tuple[float, Array]] = {}  # with the stamp, by topic

    def set_floor(self, floor: Floor) -> None:
        """gps/fix has a subscription only while the map is a terrain map."""
        self._last_poses.clear()
        if not floor.is_terrain:
            self._unsubscribe()
        elif self._settings.use_prior and not self.gps:
            self.gps = GpsSubscriber(self._node, self._is_own_fix)

    def locate_image(self, floor: Floor, decoded: ProcessingResult, topic: str | None = None) -> ProcessingResult:
        """With a `topic`, the image continues that camera's track. Raises as `SearchThread.run_search`."""
        try:
            prior = self.gps.make_prior(floor.localizer.map, decoded.stamp) if self.gps else None
        except RelocError as error:
            return decoded.with_refusal("outside_terrain", error)
        image, camera, mask, _ = decoded.view
        near = self._get_last_pose(topic, decoded.stamp) if topic else None
        search = partial(floor.localizer.locate, image, camera, near, mask, state=SequenceState(prior=prior))
        result = self.search_thread.run_search(search)
        if topic and self._settings.track and result.map_from_camera is not None:
            self._last_poses[topic] = decoded.stamp, result.map_from_camera
        return decoded.with_result(result, floor)

    def close(self) -> None:
        self._unsubscribe()
        self.search_thread.close()

    def _get_last_pose(self, topic: str, stamp: float) -> Array | None:
        last_stamp, pose = self._last_poses.get(topic, (stamp, None))
        return pose if 0 <= stamp - last_stamp <= MAX_TRACKING_GAP_SECONDS else None

    def _unsubscribe(self) -> None:
        if self.gps:
            self.gps.close()
        self.gps = None
