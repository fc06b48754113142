"""Hypothesis generators. Each takes the query and the hypotheses so far, and yields coarse poses to refine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Flag, auto
from functools import cached_property

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.uncertainty import PoseEstimate
from reloc_core.hypotheses.direct_regressor import DirectRegressor
from reloc_core.hypotheses.matching import REPETITION_MATCHING, MatchingSettings, estimate_poses_from_matches
from reloc_core.hypotheses.orientation_search import OrientationSearch
from reloc_core.hypotheses.regressor import Regressor
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.map.layers import FeatureDatabase
from reloc_core.poses import Array
from reloc_core.refinement.landmark_selection import DEFAULT_DENSITY, HIGH_DENSITY, LOW_DENSITY, LandmarkSelector
from reloc_core.verification.candidates import Candidate
from reloc_core.verification.intrinsics import LensHistory
from reloc_core.verification.prior import Prior
from reloc_core.verification.verifier import is_acceptable, is_poolable

CONFIDENT_INLIER_RATIO = 0.6  # of the regressor; above it, refinement uses sparse landmarks


class Generators(Flag):
    """A set of generators, from the fastest to the slowest."""

    TRACKING = auto()
    REGRESSION = auto()
    FAST_MATCHING = auto()
    FULL_MATCHING = auto()
    ORIENTATION_SEARCH = auto()


ALL_GENERATORS = ~Generators(0)
FASTEST_GENERATORS = Generators.TRACKING | Generators.REGRESSION  # they retrieve no views, so they ignore a prior


@dataclass(frozen=True)
class SequenceState:
    """What a camera's earlier images contribute to locating its next one."""

    lens_history: LensHistory | None = None
    generators: Generators = ALL_GENERATORS  # those that may run; with no network, FAST_MATCHING replaces REGRESSION
    may_be_mirrored: bool = True  # False omits the test of a refused image, which only gives the reason
    prior: Prior | None = None  # in the map's frame


NO_SEQUENCE = SequenceState()


@dataclass(frozen=True)
class Query:
    image_pyramid: Pyramid
    near: Array | None = None  # a pose to track from, in the map's local frame
    regressor_estimate: PoseEstimate | None = None  # if it is already computed
    state: SequenceState = NO_SEQUENCE
    checks_camera: bool = True  # False for a captured frame, which has the map's own calibration and is not mirrored
    prior: Prior | None = None  # in the map's local frame
    is_pooled: bool = False  # True for a camera of a rig, whose weak pose may be accepted with those of the others
    measures_near_only: bool = False  # True if `near` is from another camera of the rig: no alias is refined

    @cached_property
    def gray_pyramid(self) -> Pyramid:
        return self.image_pyramid.to_gray()

    def needs_aliases(self, candidate: Candidate) -> bool:
        return not self.measures_near_only and (is_poolable if self.is_pooled else is_acceptable)(candidate)


@dataclass(frozen=True)
class Hypothesis:
    source: str  # as in `Result.source`
    pose: Array
    is_coarse: bool = True  # False if the pose is accurate to a few pixels
    density: int = DEFAULT_DENSITY  # of the landmarks to refine it with
    camera: Camera | None = None  # if it is not the query's


type HypothesisGenerator = Callable[[Query, Sequence[Hypothesis]], Iterator[Hypothesis]]


def generate_by_tracking(query: Query, previous: Sequence[Hypothesis]) -> Iterator[Hypothesis]:
    if query.near is not None:
        yield Hypothesis("tracked", query.near, density=LOW_DENSITY)
        # The coarsest level fails in a mostly occluded view. The pose of another camera or of an alias needs none.
        if query.is_pooled and query.state.generators == Generators.TRACKING:
            yield Hypothesis("tracked", query.near, is_coarse=False, density=HIGH_DENSITY)


def generate_by_regression(
    regressor: Regressor | DirectRegressor, query: Query, previous: Sequence[Hypothesis]
) -> Iterator[Hypothesis]:
    if estimate := query.regressor_estimate or regressor(query.image_pyramid, sample_count=0):
        is_confident = isinstance(regressor, Regressor) and estimate.inlier_ratio > CONFIDENT_INLIER_RATIO
        yield Hypothesis("refined", estimate.pose, density=LOW_DENSITY if is_confident else DEFAULT_DENSITY)


def generate_by_matching(
    database: FeatureDatabase,
    selector: LandmarkSelector,
    settings: MatchingSettings,
    query: Query,
    previous: Sequence[Hypothesis],
) -> Iterator[Hypothesis]:
    """Also matches the keyframes nearest to the first untracked hypothesis."""
    first = next((hypothesis for hypothesis in previous if hypothesis.source != "tracked"), None)
    keyframe_indices = selector.find_nearest_keyframes(first.pose, query.image_pyramid.camera) if first else []
    settings = settings if query.checks_camera else replace(settings, zoom_ratios=())
    poses = estimate_poses_from_matches(database, query.gray_pyramid, settings, keyframe_indices, query.prior)
    yield from (Hypothesis("matched", pose, is_coarse=False, camera=camera) for camera, pose in poses)


def generate_repetitions(database: FeatureDatabase, candidate: Candidate, prior: Prior | None) -> Iterator[Hypothesis]:
    """Other poses of the image of `candidate` inside `prior`, with its camera."""
    poses = estimate_poses_from_matches(database, candidate.pyramid, REPETITION_MATCHING, (), prior, candidate.pose)
    yield from (Hypothesis("matched", pose, is_coarse=False, camera=camera) for camera, pose in poses)


def generate_by_orientation_search(
    search: OrientationSearch, query: Query, previous: Sequence[Hypothesis]
) -> Iterator[Hypothesis]:
    for scored_pose in search(query.gray_pyramid, [hypothesis.pose for hypothesis in previous], query.prior):
        yield Hypothesis("matched", scored_pose.pose, is_coarse=False)
