"""The training loop that every network shares."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from reloc_core.geometry.camera import Camera
from reloc_core.map.layers import RegressorLayer
from reloc_core.poses import Array
from reloc_mapping.cache import load_entry, save_entry
from reloc_mapping.learning.examples import TrainingExample
from reloc_mapping.learning.models import MODELS, REGRESSOR_PRIOR
from reloc_mapping.learning.networks.base import Batch, Network, TrainingError
from reloc_mapping.learning.settings import BuildSettings
from reloc_mapping.learning.training.batches import sample_batch
from reloc_mapping.learning.training.data_parallel import compute_gradients, get_thread_pool, replicate_network
from reloc_mapping.learning.training.export import export_onnx
from reloc_mapping.learning.training.muon import Muon
from reloc_mapping.learning.training.quantization import quantize_trunk
from reloc_mapping.learning.training.transfer import read_weights
from reloc_mapping.parallel import MAX_THREAD_COUNT, map_in_threads
from reloc_mapping.progress import track_progress

MUON_LEARNING_RATE, ADAM_LEARNING_RATE = 0.03, 0.007
ADAM_REFERENCE_FAN_IN = 128  # above this fan-in, a layer's learning rate is inversely proportional to it
MAX_MUON_MATRIX_SIDE = 384  # the cost of Muon grows with the square of a matrix's shorter side
CHECKPOINT_INTERVAL_STEPS = 250

type ExampleSource = Callable[[int], tuple[list[TrainingExample], list[TrainingExample]]]  # captured and rendered


def make_schedule(step_count: int) -> Array:
    """The learning rate scale of each step: a warmup, and a linear decay."""
    return np.interp(np.linspace(0, 1, step_count), [0, 0.02, 0.2, 1], [0.05, 1, 1, 0.005])


class Trainer:
    """A network with its optimizers. A batch depends only on the seed and the step, so resuming changes nothing."""

    def __init__(
        self, examples: list[TrainingExample], camera: Camera, scene_size_factor: float, settings: BuildSettings
    ) -> None:
        self.camera, self.settings, self.losses = camera, settings, list[float]()
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        torch.manual_seed(settings.seed)
        network = MODELS[settings.model].create_network()
        if settings.init:
            network.load_state_dict(read_weights(settings.init, network), strict=False)
        network.initialize_output_layers(examples, scene_size_factor, settings)
        self.network: Network = network.to(self.device, memory_format=torch.channels_last)
        rng = np.random.default_rng(settings.seed)
        self._quantization_batch = sample_batch(examples, [], camera, network, network.batch_size, rng)
        shard_count = network.cpu_shard_count if self.device.type == "cpu" else 1
        self.replicas = [self.network, *(replicate_network(self.network) for _ in range(shard_count - 1))]
        muon_parameters = {
            name: weight for name, weight in network.named_parameters() if is_muon_parameter(name, weight)
        }
        adam_parameters = [weight for name, weight in network.named_parameters() if name not in muon_parameters]
        parameter_groups = [
            {
                "params": [weight for weight in adam_parameters if compute_adam_learning_rate(weight) == learning_rate],
                "peak": learning_rate,
            }
            for learning_rate in sorted(set(map(compute_adam_learning_rate, adam_parameters)))
        ]
        self.muon, self.adam = (
            Muon([*muon_parameters.values()]),
            torch.optim.Adam(parameter_groups, betas=(0.9, 0.99), fused=True),
        )

    def train_network(self, get_examples: ExampleSource, schedule: Array, checkpoint_path: Path) -> None:
        """Run a step for each learning rate scale in `schedule`, resuming from `checkpoint_path` if it is valid."""
        first_step = len(self.losses)
        if state := load_entry(checkpoint_path):
            self._set_state(state)
        steps = range(len(self.losses), first_step + len(schedule))

        def make_batch(step: int) -> Batch:
            rng = np.random.default_rng([self.settings.seed, step])
            return sample_batch(*get_examples(step), self.camera, self.network, self.network.batch_size, rng)

        batches = map_in_threads(
            make_batch, steps, max_thread_count=1 if self.device.type == "cpu" else MAX_THREAD_COUNT
        )
        for step, batch in track_progress(zip(steps, batches), "Training", steps.stop, steps.start):
            self.run_training_step(batch, float(schedule[step - first_step]) * self.network.learning_rate_scale)
            if len(self.losses) % CHECKPOINT_INTERVAL_STEPS == 0 or len(self.losses) == steps.stop:
                save_entry(checkpoint_path, self._get_state())

    def run_training_step(self, batch: Batch, learning_rate_scale: float) -> None:
        loss = compute_gradients(self.replicas, batch, self.device)
        if not loss.isfinite():
            raise TrainingError("training diverged; try another --seed or --loss")
        self.muon.step(learning_rate_scale * MUON_LEARNING_RATE, get_thread_pool(len(self.replicas)))
        for group in self.adam.param_groups:
            group["lr"] = learning_rate_scale * group["peak"]
        self.adam.step()
        self.losses.append(loss.item())

    def export_onnx(self) -> bytes:
        onnx_bytes = export_onnx(self.network, self.camera)
        if not self.network.is_quantized:
            return onnx_bytes
        images, masks = self._quantization_batch.images.numpy(), self._quantization_batch.dropout_masks.numpy()
        return quantize_trunk(onnx_bytes, ({"image": image[None], "masks": masks[:1]} for image in images))

    def export_layer(self) -> RegressorLayer:
        """The layer is not calibrated."""
        return RegressorLayer(self.export_onnx(), self.camera, MODELS[self.settings.model].is_direct, REGRESSOR_PRIOR)

    def _get_state(self) -> dict[str, Any]:
        tensors = self.network.state_dict(), self.muon.momenta, self.adam.state_dict()["state"]
        return {
            "losses": self.losses,
            "arrays": tree_map_only(Tensor, lambda tensor: tensor.numpy(force=True), tensors),
        }

    def _set_state(self, state: dict[str, Any]) -> None:
        weights, momenta, adam_state = tree_map_only(np.ndarray, torch.from_numpy, state["arrays"])
        self.losses = state["losses"]
        self.network.load_state_dict(weights)
        for momentum, stored in zip(self.muon.momenta, momenta):
            momentum.copy_(stored)
        # The fused optimizer needs each moment in the memory layout of its weight.
        weights = [weight for group in self.adam.param_groups for weight in group["params"]]
        for index, moments in adam_state.items():
            moments |= {key: torch.empty_like(weights[index]).copy_(moments[key]) for key in ("exp_avg", "exp_avg_sq")}
        self.adam.load_state_dict(self.adam.state_dict() | {"state": adam_state})


def is_muon_parameter(name: str, weight: Tensor) -> bool:
    mixes_channels = weight.ndim > 1 and weight.shape[1] > 1
    return mixes_channels and "output" not in name and min(weight.flatten(1).shape) <= MAX_MUON_MATRIX_SIDE


def compute_adam_learning_rate(weight: Tensor) -> float:
    return ADAM_LEARNING_RATE * min(1.0, ADAM_REFERENCE_FAN_IN / weight.shape[1:].numel())
