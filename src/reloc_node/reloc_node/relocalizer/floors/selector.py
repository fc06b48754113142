"""Selects the floor. While a camera's poses are continuous, no other floor is searched."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import NamedTuple

from reloc_core import Localizer, Prior, Result, Tracker
from reloc_core.hypotheses.generators import ALL_GENERATORS, FASTEST_GENERATORS, SequenceState
from reloc_core.poses import Array
from reloc_core.submaps.search import FAST_GENERATORS
from reloc_core.verification.verifier import COMPETING_RANK_RATIO
from reloc_node.relocalizer.floors.search import THOROUGH_GENERATORS, FloorFit, FloorSearch, View
from reloc_node.relocalizer.floors.track import Track
from reloc_node.relocalizer.floors.transfer import PoseTransfer

FULL_SEARCH_PERIOD = 6  # in frames that fit no floor; each such search is of the next floor
TIE_SECONDS = 0.3  # for which a tie outlasts its last frame, so that one missed pose does not exclude a floor

type LocateFunction = Callable[[int], Sequence[Result]]  # each view's result on the floor with that index


class FloorTracker(Tracker):
    """Postpones the slowest steps by one image after it loses the pose, so that a change of floor is found first."""

    def make_state(self, prior: Prior | None, lost_count: int) -> SequenceState:
        state = super().make_state(prior, lost_count)
        return state if lost_count else replace(state, generators=THOROUGH_GENERATORS, may_be_mirrored=False)


class FloorChoice(NamedTuple):
    """If `tied_indices` lists floors, the views fit all of them, and no pose of `results` may be used."""

    floor_index: int
    results: Sequence[Result]
    tied_indices: Sequence[int] = ()


@dataclass
class StreamState:
    track: Track | None = None
    last_poses: dict[tuple[int, int], Array] = field(default_factory=dict)
    lost_count: int = 0
    tie_stamp: float = -math.inf
    tied_indices: Sequence[int] = ()


class FloorSelector:
    """A stream is one camera, or one set of synchronized cameras. All streams of a robot share one selector."""

    def __init__(self, localizers: Sequence[Localizer]) -> None:
        self._localizers, self._transfer = localizers, PoseTransfer(localizers)
        self._streams: dict[Hashable, StreamState] = defaultdict(StreamState)
        self.floor_index = 0  # of the floor that is searched first

    def locate_in_stream(
        self, stream: Hashable, stamp: float, views: Sequence[View], locate: LocateFunction
    ) -> FloorChoice:
        """`locate` runs the stream's tracker: on the current floor, and again if another one is selected."""
        start_time, results = monotonic(), locate(self.floor_index)
        if len(self._localizers) == 1:
            return FloorChoice(0, results)
        state = self._streams[stream]
        choice = self._select_floor(state, stamp, views, results, locate)
        if state.track and (choice.tied_indices or get_position(views, choice.results) is None):
            state.track.is_interrupted = True
        elif state.track:
            state.track.locating_seconds = monotonic() - start_time
        return choice

    def locate_alone(self, views: Sequence[View], locate: LocateFunction) -> FloorChoice:
        """For views with no history. `locate` must use every generator."""
        results = locate(self.floor_index)
        if len(self._localizers) == 1:
            return FloorChoice(0, results)
        search = FloorSearch(self._localizers, views, {})
        search.add_results(self.floor_index, results, ALL_GENERATORS)
        search.search_floors(ALL_GENERATORS)
        if len(indices := self._list_fitting_floors(search)) == 1 and indices != [self.floor_index]:
            return FloorChoice(indices[0], locate(indices[0]))
        return FloorChoice(self.floor_index, results, indices if len(indices) > 1 else ())

    def _select_floor(
        self, state: StreamState, stamp: float, views: Sequence[View], results: Sequence[Result], locate: LocateFunction
    ) -> FloorChoice:
        position, fit = get_position(views, results), FloorFit.from_results(results)
        other_tracks = self._list_other_tracks(state, stamp)
        if position is None and (other_tracks or all(result.reason == "no_detail" for result in results)):
            return FloorChoice(self.floor_index, results)
        track = state.track if state.track and position is not None and state.track.is_near(stamp, position) else None
        may_be_in_elevator = track is not None and track.may_be_in_elevator(stamp, views)
        is_tracking = track is not None and track.is_unbroken(stamp) and not may_be_in_elevator
        if track and is_tracking and fit.rank >= COMPETING_RANK_RATIO * track.rank:
            return self._accept_results(state, stamp, views, results)

        search = FloorSearch(self._localizers, views, state.last_poses)
        # A tracker searches thoroughly in the first image that it cannot track.
        was_located = state.track is not None and not state.track.is_interrupted
        search.add_results(self.floor_index, results, THOROUGH_GENERATORS if was_located else FASTEST_GENERATORS)
        indices = self._search_floors(state, search)
        is_continuous = is_tracking or bool(other_tracks and not may_be_in_elevator)
        if is_continuous and len(indices) > 1 and all(fit.has_similar_rank(other) for other in search.fits.values()):
            return self._accept_results(state, stamp, views, results)
        if len(indices) == 1 and not is_continuous and abs(stamp - state.tie_stamp) < TIE_SECONDS:
            return FloorChoice(self.floor_index, results, state.tied_indices)
        if not indices or (indices == [self.floor_index] and position is None):
            return FloorChoice(self.floor_index, results)
        if len(indices) == 1 and not (indices == [self.floor_index] and (track or other_tracks)):
            search.search_floors(THOROUGH_GENERATORS)
            indices = search.list_fitting_floors()
        if len(indices) > 1:
            state.track, state.tie_stamp, state.tied_indices = None, stamp, indices
            if may_be_in_elevator:
                self._discard_tracks()
            return FloorChoice(self.floor_index, results, indices)

        if indices != [self.floor_index]:
            self._discard_tracks()
            self.floor_index, results = indices[0], locate(indices[0])
        return self._accept_results(state, stamp, views, results, is_unique=True)

    def _search_floors(self, state: StreamState, search: FloorSearch) -> list[int]:
        """The floors that fit by the fast generators. While none does, the slow ones run on one floor at a time."""
        search.search_floors(FAST_GENERATORS, [i for i in range(len(self._localizers)) if i != self.floor_index])
        state.lost_count = 0 if search.list_fitting_floors() else state.lost_count + 1
        cycle_count, phase = divmod(state.lost_count, FULL_SEARCH_PERIOD)
        if cycle_count and not phase:
            search.search_floors(ALL_GENERATORS, [(self.floor_index + cycle_count) % len(self._localizers)])
        return self._list_fitting_floors(search)

    def _list_fitting_floors(self, search: FloorSearch) -> list[int]:
        if len(indices := search.list_fitting_floors()) == 1:
            search.track_competitors(indices[0], self._transfer)
        return search.list_fitting_floors()

    def _accept_results(
        self,
        state: StreamState,
        stamp: float,
        views: Sequence[View],
        results: Sequence[Result],
        is_unique: bool = False,
    ) -> FloorChoice:
        """`is_unique` says that a search has shown that the views fit no other floor."""
        if (position := get_position(views, results)) is not None:
            if not (state.track and state.track.is_near(stamp, position)):
                standstill_stamps = [track.standstill_stamp for track in self._list_other_tracks(state, stamp)]
                state.track = Track(stamp, position, min([stamp, *standstill_stamps]), position)
            state.track.add_pose(stamp, position, FloorFit.from_results(results).rank)
            if is_unique:
                state.track.record_unique_view(views)
        return FloorChoice(self.floor_index, results)

    def _list_other_tracks(self, state: StreamState, stamp: float) -> list[Track]:
        """The unbroken tracks of the other streams, each of which shows that the floor has not changed."""
        tracks = [other.track for other in self._streams.values() if other is not state]
        return [track for track in tracks if track and track.is_unbroken(stamp)]

    def _discard_tracks(self) -> None:
        for state in self._streams.values():
            state.track = None


def get_position(views: Sequence[View], results: Sequence[Result]) -> Array | None:
    """By the first located view: the base's if its mount is known, and otherwise the camera's."""
    for view, result in zip(views, results):
        if (pose := result.map_from_camera) is not None:
            return (pose if view.camera_from_base is None else pose @ view.camera_from_base)[:3, 3]
    return None
