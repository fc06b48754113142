"""Accumulating the results of a recording: its refusals, and the statistics of the map's voxels."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reloc_core import Map
from reloc_mapping.evaluation.query_locator import LocatedQuery
from reloc_mapping.evaluation.staleness.areas import MapCondition
from reloc_mapping.evaluation.staleness.observations import LandmarkObserver
from reloc_mapping.evaluation.staleness.voxels import VoxelStatistics


@dataclass
class RefusalInterval:
    """Consecutive refused images of one video, bag or directory. A position is None at its start or end."""

    first_image: str
    last_image: str
    first_stamp: float | None
    last_stamp: float | None
    position_before: list[float] | None
    position_after: list[float] | None = None
    reasons: Counter[str] = field(default_factory=Counter)


class Survey:
    def __init__(self, map: Map) -> None:
        self.statistics = VoxelStatistics(map.depth * map.map_from_local.scale)
        self.intervals: list[RefusalInterval] = []
        self.query_count = 0
        self._observer = LandmarkObserver(map)
        self._source: Path | None = None
        self._last_position: list[float] | None = None
        self._open_interval: RefusalInterval | None = None

    @property
    def reason_counts(self) -> Counter[str]:
        return sum((interval.reasons for interval in self.intervals), Counter[str]())

    @property
    def located_ratio(self) -> float:
        return 1 - self.reason_counts.total() / self.query_count

    def add_query(self, located: LocatedQuery) -> None:
        query, pose = located.query, located.result.map_from_camera
        self.query_count += 1
        if view := self._observer.observe_landmarks(located):
            self.statistics.add_view(view)
        if query.source != self._source:
            self._source, self._last_position, self._open_interval = query.source, None, None
        if pose is not None:
            self._last_position = pose[:3, 3].tolist()
            if self._open_interval:
                self._open_interval.position_after, self._open_interval = self._last_position, None
            return
        if self._open_interval is None:
            self._open_interval = RefusalInterval(query.name, query.name, query.stamp, None, self._last_position)
            self.intervals.append(self._open_interval)
        self._open_interval.last_image, self._open_interval.last_stamp = query.name, query.stamp
        self._open_interval.reasons[str(located.result.reason)] += 1

    def to_json_object(self, condition: MapCondition) -> dict[str, Any]:
        return {
            "queries": self.query_count,
            "answered": self.located_ratio,
            "refusals": dict(self.reason_counts.most_common()),
            "refusal_intervals": [vars(interval) for interval in self.intervals],
            "coverage": condition.coverage,
            "stale_areas": [
                {
                    "position": area.position.tolist(),
                    "radius": area.radius,
                    "landmarks": len(area.points),
                    "keyframes": area.keyframe_ids,
                    "frame_ranges": area.frame_ranges,
                }
                for area in condition.areas
            ],
        }
