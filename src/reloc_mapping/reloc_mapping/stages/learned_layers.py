"""The layers that need a mesh: the regressor, the gallery, and the features of virtual views.

This process trains. Meanwhile a worker process renders the later training views, and builds the other layers.
"""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace

import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.mesh import Mesh
from reloc_core.map.container import Map
from reloc_core.runtime.terminal import print_note
from reloc_mapping.learning.examples import (
    TrainingExample,
    estimate_surface_area,
    make_captured_examples,
    make_network_camera,
    render_sampled_examples,
)
from reloc_mapping.learning.settings import BuildSettings, TrainingBudget
from reloc_mapping.learning.training.run import TrainingRun
from reloc_mapping.learning.validation import FrameSplit
from reloc_mapping.parallel import Worker
from reloc_mapping.stages.coarse_calibration import calibrate_coarse_methods
from reloc_mapping.stages.training_data import Surface, translate_rendered_examples
from reloc_mapping.stages.virtual_views import add_virtual_views

# The rendered views come in parts: the fraction of the views that exists, from each fraction of the training steps.
RENDERING_SCHEDULE = ((0.0, 0.08), (0.1, 0.4), (0.36, 1.0))
GALLERY_VIEW_COUNT = 2000  # rendered views in the gallery, at a scene_size_factor of 1

type RenderedViews = Callable[[float], list[TrainingExample]]  # waits for those of a fraction of the training steps


def add_learned_layers(map: Map, surface: Surface, split: FrameSplit, worker: Worker, settings: BuildSettings) -> Map:
    settings = replace(settings, sampling=settings.sampling.shift_origin(map.map_from_local.translation))
    camera = make_network_camera(split.frames)
    captured, held_out = (
        worker.submit(make_captured_examples, surface.select_frames(frames), surface.mesh, camera).result()
        for frames in (split.train, split.validation + split.model_selection)
    )
    budget = TrainingBudget.from_settings(settings, len(split.frames), estimate_surface_area(captured + held_out))
    get_rendered = start_rendering(worker, surface.mesh, captured, camera, budget.view_count, settings)
    features = worker.submit(add_virtual_views, map.features, map.keyframes.poses, surface.mesh, split.frames, settings)
    training = TrainingRun(captured, get_rendered, camera, budget, settings, worker.cache, map.depth)
    regressor = training.train_without_held_out(split)

    print_note(f"Calibrating the network on {len(split.validation)} held-out frames, and training on those too")
    gallery_views = get_rendered(1.0)[: round(GALLERY_VIEW_COUNT * budget.scene_size_factor**0.5)]
    map = replace(map, info=map.info | settings.metadata | {"views": budget.view_count})
    map = map.replace_layers(features=features.result(), regressor=regressor)
    calibrated_map = worker.submit(
        calibrate_coarse_methods, map, captured + gallery_views, held_out, split, settings.seed
    )
    network, map = training.train_with_held_out(held_out), calibrated_map.result()
    map = replace(map, info=map.info | {"steps": training.step_count})
    return map.replace_layers(regressor=replace(map.regressor, network=network))


def start_rendering(
    worker: Worker,
    mesh: Mesh,
    captured: list[TrainingExample],
    camera: Camera,
    view_count: int,
    settings: BuildSettings,
) -> RenderedViews:
    """Submit the parts of RENDERING_SCHEDULE. With `settings.translate`, all are rendered and translated first."""
    print_note(f"Rendering {view_count} views")
    # Only around the training frames: views near a held-out pose would bias the calibration.
    poses = [example.map_from_camera for example in captured]
    start_ratios, view_ratios = zip(*RENDERING_SCHEDULE)
    part_sizes = np.diff(np.ceil(view_count * np.array([0, *view_ratios]))).astype(int).tolist()
    parts: list[Future[list[TrainingExample]]] = [
        worker.submit(render_sampled_examples, mesh, poses, camera, size, settings, index)
        for index, size in enumerate(part_sizes)
    ]
    if settings.translate:
        rendered = [example for part in parts for example in part.result()]
        parts = [worker.submit(translate_rendered_examples, rendered, captured, mesh, camera, settings)]
    return lambda progress: [
        example for start, part in zip(start_ratios, parts) if start <= progress for example in part.result()
    ]
