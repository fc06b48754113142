"""Running a study's experiments, each once."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, product
from typing import Any

import numpy as np

from reloc_core.coarse_methods import create_regressor
from reloc_core.errors import RelocError
from reloc_core.hypotheses.network import create_inference_session
from reloc_core.hypotheses.regressor import DROPOUT_SAMPLE_COUNT
from reloc_core.poses import Similarity, apply_pose_delta
from reloc_core.runtime.terminal import print_note
from reloc_mapping.cache import Cache, load_or_compute_entry
from reloc_mapping.capture import Capture
from reloc_mapping.capture.checks.consistency import check_capture
from reloc_mapping.learning.examples import (
    TrainingExample,
    compute_median_depth,
    estimate_surface_area,
    make_captured_examples,
    make_network_camera,
    render_examples_at_poses,
    render_sampled_examples,
)
from reloc_mapping.learning.networks.base import TrainingError
from reloc_mapping.learning.settings import BuildSettings, TrainingBudget
from reloc_mapping.learning.training.trainer import Trainer, make_schedule
from reloc_mapping.learning.translation import compute_feature_shift
from reloc_mapping.stages.preprocessing import preprocess_capture
from reloc_mapping.stages.training_data import reconstruct_surface, translate_rendered_examples
from reloc_mapping.study.labeled_queries import LabeledQuery, compute_error_metrics
from reloc_mapping.study.training_sets import split_set_name, uses_test_poses
from reloc_mapping.study.view_quality import compute_match_statistics, measure_view_quality

DIVERGE_SIGMA = 0.1  # per axis: in scene depths for position, and radians for rotation
MAX_LOSS_POINT_COUNT = 20
CHANCE_INLIER_RATIO = 0.02  # the fraction of matches that are inliers of an arbitrary pose


class Study:
    def __init__(
        self, capture: Capture, queries: dict[str, list[LabeledQuery]], cache: Cache, settings: BuildSettings
    ) -> None:
        check_capture(capture)
        frames, origin = cache.load_or_compute(preprocess_capture, capture, cache)
        self.capture, self.cache, self.camera = capture, cache, make_network_camera(frames)
        self.settings = replace(settings, sampling=settings.sampling.shift_origin(origin))
        self.surface = cache.load_or_compute(reconstruct_surface, frames, frames, settings.mesh, origin, cache)
        to_local_pose = Similarity(translation=-origin).transform_pose
        self.queries = {
            directory_name: [replace(query, true_pose=to_local_pose(query.true_pose)) for query in labeled_queries]
            for directory_name, labeled_queries in queries.items()
        }
        self.all_queries = [*chain(*self.queries.values())]
        self.captured = make_captured_examples(self.surface.frames, self.surface.mesh, self.camera)
        query_data = [
            (query.true_pose, query.image_pyramid.camera, query.image_pyramid[0]) for query in self.all_queries
        ]
        self._key = cache.get_entry_path("study", self.surface, self.settings, [*queries], query_data).name

    def load_or_run[*Names](self, experiment: Callable[[*Names], dict[str, Any]], *names: *Names) -> dict[str, Any]:
        path = self.cache.get_entry_path(experiment.__name__, self._key, *names)
        return load_or_compute_entry(path, lambda: experiment(*names))

    def run_experiments(self, models: list[str], set_names: list[str]) -> Iterator[dict[str, Any]]:
        """Yield the accumulated results after each training. The last item is complete."""
        self.check_ground_truth()
        quality_rows, trainings, failures = (list[dict[str, Any]]() for _ in range(3))
        results = {name: getattr(self.settings, name) for name in ("effort", "renderer", "seed", "loss")}
        results |= {
            "metric": self.capture.metric,
            "queries": {name: len(queries) for name, queries in self.queries.items()},
        }
        results |= {
            "planned": len(models) * len(set_names),
            "quality": quality_rows,
            "trainings": trainings,
            "failures": failures,
        }
        for set_name in dict.fromkeys(
            ["captured", *(part for name in set_names for part in [*split_set_name(name), name])]
        ):
            print_note(f"Retrieving from and matching with {set_name}")
            quality_rows.append(self.describe_set(set_name) | self.load_or_run(self.measure_quality, set_name))
            if set_name == "translated":
                results["translation_shift"] = compute_feature_shift(self.rendered, self.translated)
        for number, (model, set_name) in enumerate(product(models, set_names), 1):
            print_note(f"Training {model} on {set_name} ({number} of {results['planned']})")
            row = self.describe_set(set_name) | {"model": model}
            try:
                trainings.append(row | self.load_or_run(self.run_training, model, set_name))
            except TrainingError as error:  # Record the failure, and continue with the other experiments.
                failures.append(row | {"error": str(error)})
            yield results

    def check_ground_truth(self) -> None:
        """Raise unless the mesh, rendered at the true poses, matches the queries better than chance."""
        labeled_queries = self.all_queries[:: len(self.all_queries) // 30 + 1]
        views = render_examples_at_poses(
            [query.true_pose for query in labeled_queries], self.surface.mesh, self.camera, self.settings
        )
        metrics = compute_match_statistics([*zip(labeled_queries, views)], self.camera)
        if metrics["inliers"] <= CHANCE_INLIER_RATIO * metrics["matches"]:
            raise RelocError(
                f"{self.capture.path}: its poses and those of truth.txt do not fit the same images; "
                "give both for the optical frame, in one map frame"
            )

    def describe_set(self, set_name: str) -> dict[str, Any]:
        return {
            "set": set_name,
            "uses_test_poses": uses_test_poses(set_name),
            "views": sum(map(len, self.get_examples(set_name))),
        }

    def measure_quality(self, set_name: str) -> dict[str, Any]:
        return {
            "queries": measure_view_quality(
                [*chain(*self.get_examples(set_name))], self.camera, self.queries, self.settings.seed
            )
        }

    def run_training(self, model: str, set_name: str) -> dict[str, Any]:
        settings = replace(self.settings, model=model)
        budget = TrainingBudget.from_settings(settings, len(self.surface.frames), estimate_surface_area(self.captured))
        checkpoint_path = self.cache.get_entry_path("checkpoint", self._key, model, set_name)
        captured, rendered = self.get_examples(set_name)
        trainer = Trainer(captured + rendered, self.camera, budget.scene_size_factor, settings)
        trainer.train_network(lambda _: (captured, rendered), make_schedule(budget.step_count), checkpoint_path)
        layer = trainer.export_layer()
        network, regressor = layer.network, create_regressor(layer, compute_median_depth(self.captured))
        metrics = {
            "steps": budget.step_count,
            "losses": [
                float(part.mean())
                for part in np.array_split(trainer.losses, min(MAX_LOSS_POINT_COUNT, budget.step_count))
            ],
            "parameters": sum(weight.numel() for weight in trainer.network.parameters()),
            "megabytes": len(network) / 1e6,
            "forward_ms": measure_forward_ms(network),
            "queries": {
                directory_name: compute_error_metrics(
                    [regressor(query.image_pyramid) for query in labeled_queries], labeled_queries
                )
                for directory_name, labeled_queries in self.queries.items()
            },
        }
        checkpoint_path.unlink(missing_ok=True)
        return metrics

    def get_examples(self, set_name: str) -> tuple[list[TrainingExample], list[TrainingExample]]:
        """Return a set's captured and synthetic examples. Each part of `set_name` names a property of this class."""
        parts = split_set_name(set_name)
        synthetic_examples = [view for part in parts if part != "captured" for view in getattr(self, part)]
        return self.captured if "captured" in parts else [], synthetic_examples

    @cached_property
    def rendered(self) -> list[TrainingExample]:
        mesh, poses = self.surface.mesh, [frame.map_from_camera for frame in self.surface.frames]
        view_count = TrainingBudget.from_settings(
            self.settings, len(poses), estimate_surface_area(self.captured)
        ).view_count
        print_note(f"Rendering {view_count} views")
        return self.cache.load_or_compute(render_sampled_examples, mesh, poses, self.camera, view_count, self.settings)

    @cached_property
    def translated(self) -> list[TrainingExample]:
        return self.cache.load_or_compute(
            translate_rendered_examples, self.rendered, self.captured, self.surface.mesh, self.camera, self.settings
        )

    @cached_property
    def coincide(self) -> list[TrainingExample]:
        return render_examples_at_poses(
            [query.true_pose for query in self.all_queries], self.surface.mesh, self.camera, self.settings
        )

    @cached_property
    def diverge(self) -> list[TrainingExample]:
        rng, sigmas = (
            np.random.default_rng(self.settings.seed),
            DIVERGE_SIGMA * np.repeat([compute_median_depth(self.captured), 1], 3),
        )
        poses = [apply_pose_delta(query.true_pose, rng.normal(0, sigmas)) for query in self.all_queries]
        return render_examples_at_poses(poses, self.surface.mesh, self.camera, self.settings)


def measure_forward_ms(network: bytes) -> float:
    """Return the median duration of a forward pass on one thread, with dropout samples."""
    session, durations = create_inference_session(network), []
    image, masks = session.get_inputs()
    inputs = {
        "image": np.ones(image.shape, np.float32),
        "masks": np.ones((DROPOUT_SAMPLE_COUNT, masks.shape[1]), np.float32),
    }
    for _ in range(15):
        start = time.perf_counter()
        session.run(None, inputs)
        durations.append(time.perf_counter() - start)
    return 1000 * float(np.median(durations))
