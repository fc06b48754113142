"""Initializing a network from another map's weights, or from pretrained weights."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from reloc_core.errors import RelocError
from reloc_core.io.files import has_magic_bytes
from reloc_core.localizer import Localizer
from reloc_core.map.container import Map
from reloc_core.map.map_file import MAGIC
from reloc_mapping.capture.frame import Frame
from reloc_mapping.learning.training.export import read_onnx_weights


def read_weights(path: Path, network: nn.Module) -> dict[str, Tensor]:
    """Return the weights at `path` that match a newly constructed `network` in name and shape."""
    stored_weights, backbone_weights = load_state_dict(path), network.state_dict()
    weights = {
        name: stored_weights[name]
        for name, expected in backbone_weights.items()
        if name in stored_weights and stored_weights[name].shape == expected.shape
    }
    kernel_names = [name for name, expected in backbone_weights.items() if expected.ndim == 4]
    if len(weights.keys() & kernel_names) < 0.8 * len(kernel_names):
        raise RelocError(f"{path}: its weights are for another network; choose the --model that they are for")
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise RelocError(f"{path}: some of its weights are not finite; give another file")
    if not has_magic_bytes(path, MAGIC):  # external weights expect RGB input, and reloc uses BGR
        weights |= {name: weight.flip(1) for name, weight in weights.items() if weight.shape[1:2] == (3,)}
    return weights


def load_state_dict(path: Path) -> dict[str, Tensor]:
    if has_magic_bytes(path, MAGIC):
        map = Map.load(path)
        if "regressor" not in map.layers:
            raise RelocError(f"{path}: the map has no network to train on; build it again without --effort instant")
        if "model" not in map.info:
            raise RelocError(f"{path}: a map of format 1 keeps no weights to train on; build it again")
        return {name: torch.tensor(weight) for name, weight in read_onnx_weights(map.regressor.network).items()}
    try:
        with path.open("rb") as stream:  # The libraries' own file access fails on a path that is not UTF-8.
            is_pickle = path.suffix.lower() in (".pt", ".pth", ".bin")
            stored_weights = (
                torch.load(stream, "cpu", weights_only=True) if is_pickle else safetensors.torch.load(stream.read())
            )
        return {
            name: weight
            for name, weight in stored_weights.get("state_dict", stored_weights).items()
            if isinstance(weight, Tensor)
        }
    except Exception as error:  # a corrupt file can raise arbitrary exception types
        raise RelocError(f"{path}: holds no weights; give a map, a .safetensors file or a state dict as .pt") from error


def has_scene_overlap(path: Path, frames: list[Frame]) -> bool:
    """Return whether `path` is a map whose landmarks match any of up to 30 evenly spaced `frames`."""
    if not has_magic_bytes(path, MAGIC):
        return False
    localizer = Localizer.load(path)
    results = (localizer.locate(frame.load_view().image, frame.camera) for frame in frames[:: len(frames) // 30 + 1])
    return any(
        result.reason not in ("not_in_map", "no_detail", "weak_support", "contradicted", "overexposed")
        for result in results
    )
