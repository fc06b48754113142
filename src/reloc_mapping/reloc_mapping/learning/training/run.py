"""A build's training: first without the held-out frames, on which that network is then calibrated, and then with."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.map.layers import RegressorLayer
from reloc_core.poses import Array
from reloc_mapping.cache import Cache
from reloc_mapping.learning.examples import TrainingExample
from reloc_mapping.learning.settings import BuildSettings, TrainingBudget
from reloc_mapping.learning.training.rounds import compute_validation_error, train_in_rounds
from reloc_mapping.learning.training.trainer import Trainer, make_schedule
from reloc_mapping.learning.training.transfer import has_scene_overlap
from reloc_mapping.learning.validation import FrameSplit

VALIDATION_STEP_RATIO = 0.8  # of the steps, before the held-out frames are added


@dataclass
class TrainingRun:
    captured: list[TrainingExample]  # of the training frames
    get_rendered: Callable[[float], list[TrainingExample]]  # those to use at a fraction of the steps
    camera: Camera
    budget: TrainingBudget
    settings: BuildSettings
    cache: Cache
    scene_depth: float
    step_count: int = 0  # of the network so far
    _trainer: Trainer = field(init=False)
    _defers_init: bool = False

    def train_without_held_out(self, split: FrameSplit) -> RegressorLayer:
        """Run the first VALIDATION_STEP_RATIO of the schedule, once for each round."""
        settings, init = self.settings, self.settings.init
        # A network that was trained on the held-out frames would give too small a covariance.
        self._defers_init = init is not None and has_scene_overlap(init, split.frames)
        schedule = self._split_schedule()[0]
        self._trainer = train_in_rounds(
            self._create_trainer(replace(settings, init=None) if self._defers_init else settings),
            lambda trainer, name, scale: self._train_network(trainer, self.captured, schedule * scale, name),
            lambda trainer: compute_validation_error(trainer.export_layer(), self.scene_depth, split.model_selection),
            settings.rounds,
        )
        return self._trainer.export_layer()

    def train_with_held_out(self, held_out: list[TrainingExample]) -> bytes:
        """Run the rest of the schedule or, if `settings.init` was deferred, all of it from those weights."""
        trainer, schedule = self._trainer, self._split_schedule()[1]
        if self._defers_init:
            schedule = make_schedule(len(trainer.losses) + len(schedule))
            trainer = self._create_trainer(self.settings)
        trainer = self._train_network(trainer, self.captured + held_out, schedule, "final")
        self.step_count = len(trainer.losses)
        return trainer.export_onnx()

    def _split_schedule(self) -> list[Array]:
        return np.split(make_schedule(self.budget.step_count), [round(VALIDATION_STEP_RATIO * self.budget.step_count)])

    def _create_trainer(self, settings: BuildSettings) -> Trainer:
        return Trainer(self.captured + self.get_rendered(0.0), self.camera, self.budget.scene_size_factor, settings)

    def _train_network(self, trainer: Trainer, captured: list[TrainingExample], schedule: Array, name: str) -> Trainer:
        checkpoint_path = self.cache.get_entry_path(name, captured, self.get_rendered(0.0), self.settings, schedule)
        trainer.train_network(
            lambda step: (captured, self.get_rendered(step / self.budget.step_count)), schedule, checkpoint_path
        )
        return trainer
