"""The table of models that a build can train. Importing it does not import torch."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from reloc_core.geometry.uncertainty import UncertaintyModel

# Initial values and regularization targets of the calibration, which keep it plausible when there are few frames.
REGRESSOR_PRIOR = UncertaintyModel((30.0, 1e-6, 1.0), 1.0, min_inlier_ratio=0.08, max_sigma=0.0)
COARSE_PRIOR = UncertaintyModel((1.0, 1e-3, 1e-3), 1.0, min_inlier_ratio=0.0, max_sigma=0.0)  # direct, and retrieval


@dataclass(frozen=True)
class ModelSpec:
    class_path: str  # module.Class, imported lazily because importing torch takes seconds
    step_count_scale: float = 1.0  # multiplies the effort level's step count
    view_count_scale: float = 1.0
    is_direct: bool = True

    def create_network(self) -> Any:
        module_name, class_name = self.class_path.split(".")
        return getattr(import_module(f"{__package__}.networks.{module_name}"), class_name)()


MODELS = {
    "points": ModelSpec("points.PointRegressor", is_direct=False),
    "squeezeposenet": ModelSpec("squeezeposenet.SqueezePoseNet", step_count_scale=2.0, view_count_scale=2.0),
    "posenet": ModelSpec("posenet.PoseNet", step_count_scale=0.5),
    "depth-densepose": ModelSpec("densepose.DepthDensePose", step_count_scale=0.5),
    "vgg16": ModelSpec("vgg16.VGG16", step_count_scale=0.5),
}
LOSSES = ("beta", "learned", "reprojection")  # of the direct networks
