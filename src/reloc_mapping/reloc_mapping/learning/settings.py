"""The user's settings for a build."""

from dataclasses import dataclass, field
from pathlib import Path

from reloc_mapping.learning.models import MODELS
from reloc_sim.sampling import SamplingConfig

INSTANT_EFFORT = "instant"  # builds no mesh and trains no network
EFFORTS = {"quick": (350, 800), "normal": (900, 2000), "high": (21000, 16000)}  # training steps and rendered views
# The same for the direct networks and the translator, which converge more slowly.
PUBLISHED_EFFORTS = {"quick": (400, 800), "normal": (2000, 4000), "high": (16000, 16000)}
REFERENCE_FRAME_COUNT = 300  # frames for a scene of unit size
REFERENCE_SURFACE_AREA = 27.0  # of a single room, in squared median depths
MAX_AREA_SIZE_FACTOR = 4.0


@dataclass(frozen=True)
class BuildSettings:
    """Each field but `sampling` has the name of its command-line option."""

    effort: str = "normal"
    views: int | None = None  # the number of rendered views; derived from `effort` if None
    renderer: str = "embedded"
    mesh: Path | None = None
    sampling: SamplingConfig = field(default_factory=SamplingConfig)
    seed: int = 0
    model: str = "points"  # a key of MODELS
    loss: str = "beta"  # of a direct network
    beta: float | None = None  # in map units; twice the scene's depth, if None
    rounds: int = 1  # the maximum number of training rounds
    translate: bool = False
    init: Path | None = None  # a map or a weights file that initializes the network

    @property
    def metadata(self) -> dict[str, object]:
        """The settings that a map records in its `info`."""
        metadata = {name: getattr(self, name) for name in ("model", "effort", "renderer", "seed")}
        optional_values = {
            "loss": MODELS[self.model].is_direct and self.loss,
            "beta": self.beta,
            "translate": self.translate,
            "rounds": self.rounds > 1 and self.rounds,
        }
        return metadata | {name: value for name, value in optional_values.items() if value}


@dataclass(frozen=True)
class TrainingBudget:
    scene_size_factor: float  # the scene's linear size relative to that of a single room, and at least 1
    step_count: int
    view_count: int

    @classmethod
    def from_settings(cls, settings: BuildSettings, frame_count: int, surface_area: float) -> TrainingBudget:
        """A direct network's budget follows `frame_count`. The default network's follows `surface_area`."""
        model = MODELS[settings.model]
        step_count, view_count = (PUBLISHED_EFFORTS if model.is_direct else EFFORTS)[settings.effort]
        area_factor = min((surface_area / REFERENCE_SURFACE_AREA) ** 0.5, MAX_AREA_SIZE_FACTOR)
        factor = max(1.0, frame_count / REFERENCE_FRAME_COUNT if model.is_direct else area_factor)
        view_count = (
            round(view_count * model.view_count_scale * factor**0.5) if settings.views is None else settings.views
        )
        return cls(factor, round(step_count * model.step_count_scale * factor), view_count)
