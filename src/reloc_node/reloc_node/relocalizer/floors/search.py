"""Locates the same images on several floors, and compares the evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reloc_core import Camera, Localizer, Result
from reloc_core.hypotheses.generators import Generators, SequenceState
from reloc_core.poses import Array
from reloc_core.submaps.search import FAST_GENERATORS
from reloc_core.verification.verifier import COMPETING_RANK_RATIO, MIN_CONTRADICTED_RATIO
from reloc_node.relocalizer.floors.transfer import VERIFIED_REASONS, PoseTransfer, get_verified_pose

THOROUGH_GENERATORS = FAST_GENERATORS | Generators.FULL_MATCHING
MIN_CONTRADICTION_FACTOR = 2.0  # between two floors' contradiction ratios, for the higher to exclude its floor


class View(NamedTuple):
    image: Array
    camera: Camera
    mask: Array | None = None
    camera_from_base: Array | None = None


@dataclass(frozen=True)
class FloorFit:
    """The evidence for one floor, summed over the views."""

    is_verified: bool
    rank: float
    contradiction_ratio: float  # to the support

    @classmethod
    def from_results(cls, results: Sequence[Result]) -> FloorFit:
        evidence = [result.evidence for result in results if result.evidence]
        return cls(
            any(result.reason in VERIFIED_REASONS for result in results),
            sum(max(item.support - item.contradiction, 0) * item.precision for item in evidence),
            sum(item.contradiction for item in evidence) / (sum(item.support for item in evidence) + 1e-9),
        )

    def has_similar_rank(self, best: FloorFit) -> bool:
        return self.rank >= COMPETING_RANK_RATIO * best.rank

    def competes_with(self, best: FloorFit) -> bool:
        """A verified pose is excluded only by contradiction: a lower rank alone may be that of a sparser capture."""
        max_ratio = max(MIN_CONTRADICTED_RATIO, MIN_CONTRADICTION_FACTOR * best.contradiction_ratio)
        return self.has_similar_rank(best) or (self.is_verified and self.contradiction_ratio <= max_ratio)


class FloorSearch:
    """`last_poses` has the poses to track from, by floor index and view index. The search updates it."""

    def __init__(
        self, localizers: Sequence[Localizer], views: Sequence[View], last_poses: dict[tuple[int, int], Array]
    ) -> None:
        self._localizers, self._views, self._last_poses = localizers, views, last_poses
        self._used_generators = [Generators(0)] * len(localizers)
        self._found_poses: dict[int, Array] = {}  # by view index, on any floor
        self._results: dict[int, Sequence[Result]] = {}  # by floor index, of the last search
        self.fits: dict[int, FloorFit] = {}

    def add_results(self, index: int, results: Sequence[Result], generators: Generators) -> None:
        """Record each view's result on floor `index`, from a search with `generators`."""
        self._used_generators[index] |= generators
        self._results[index], fit = results, FloorFit.from_results(results)
        self.fits[index] = max(fit, self.fits.get(index, fit), key=lambda other: (other.is_verified, other.rank))
        for view_index, result in enumerate(results):
            if (pose := get_verified_pose(result)) is not None:
                self._found_poses[view_index] = self._last_poses[index, view_index] = pose
            else:
                self._last_poses.pop((index, view_index), None)

    def search_floors(self, generators: Generators, indices: Sequence[int] | None = None) -> None:
        """Search the floors, by default all, that are neither verified nor already searched with `generators`."""
        for index in range(len(self._localizers)) if indices is None else indices:
            if not self._is_verified(index) and (unused_generators := generators & ~self._used_generators[index]):
                # Floors often share their coordinates, so a pose on another floor is a hypothesis too.
                poses = [self._last_poses.get((index, i), self._found_poses.get(i)) for i in range(len(self._views))]
                self.add_results(index, self._locate_views(index, unused_generators, poses), generators)

    def track_competitors(self, index: int, transfer: PoseTransfer) -> None:
        """Refine the poses on floor `index` wherever they transfer to on the floors that are not verified."""
        for other_index in range(len(self._localizers)):
            if not self._is_verified(other_index):
                poses = [transfer.transfer_pose(result, index, other_index) for result in self._results[index]]
                if any(pose is not None for pose in poses):
                    results = self._locate_views(other_index, Generators.TRACKING, poses)
                    self.add_results(other_index, results, Generators.TRACKING)

    def list_fitting_floors(self) -> list[int]:
        """The best verified floor and its competitors, or no floor."""
        verified_fits = [fit for fit in self.fits.values() if fit.is_verified]
        best = max(verified_fits, key=lambda fit: fit.rank, default=None)
        return sorted(index for index, fit in self.fits.items() if best and fit.competes_with(best))

    def _is_verified(self, index: int) -> bool:
        return index in self.fits and self.fits[index].is_verified

    def _locate_views(self, index: int, generators: Generators, poses: Sequence[Array | None]) -> list[Result]:
        state = SequenceState(generators=generators, may_be_mirrored=False)
        return [
            self._localizers[index].locate(view.image, view.camera, pose, view.mask, state=state)
            for view, pose in zip(self._views, poses)
        ]
