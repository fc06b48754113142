"""The top-level function that builds a map from a capture."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.map.container import Map
from reloc_core.map.stored_layers import LazySequence
from reloc_core.poses import Array
from reloc_core.runtime.terminal import print_note
from reloc_mapping.cache import Cache
from reloc_mapping.capture import Capture
from reloc_mapping.capture.checks.consistency import check_capture
from reloc_mapping.capture.frame import Frame
from reloc_mapping.evaluation.metrics import EvaluationSample
from reloc_mapping.learning.settings import INSTANT_EFFORT, BuildSettings
from reloc_mapping.learning.validation import split_frames
from reloc_mapping.multiview.depth_maps import has_depth_sensor
from reloc_mapping.parallel import start_worker
from reloc_mapping.stages.aliasing import detect_perceptual_aliasing
from reloc_mapping.stages.cascade_calibration import calibrate_cascade, record_held_out_metrics
from reloc_mapping.stages.features import build_feature_database
from reloc_mapping.stages.keyframe_depth import estimate_keyframe_depth
from reloc_mapping.stages.preprocessing import compute_origin, preprocess_capture
from reloc_mapping.stages.sparse_map import build_sparse_map
from reloc_mapping.stages.training_data import apply_mesh_depth, reconstruct_surface
from reloc_mapping.submaps.assembly import assemble_site, convert_to_submap
from reloc_mapping.submaps.classifier_training import collect_color_samples
from reloc_mapping.submaps.initial_weights import select_weights_file
from reloc_mapping.submaps.partition import Region, partition_frames
from reloc_mapping.submaps.tasks import run_tasks

type MapCallback = Callable[[Map, list[EvaluationSample]], None]


def build_map(
    capture: Capture,
    cache: Cache,
    settings: BuildSettings,
    on_instant_map: MapCallback | None = None,
    ray_address: str | None = None,
) -> tuple[Map, list[EvaluationSample]]:
    """Return the map, and the cascade's cross-validated results on captured frames. Submaps stay in `cache`.

    If a network is to be trained without Ray, `on_instant_map` first gets the same for the map without it.
    """
    print_note(f"Checking {len(capture.frames)} frames")
    check_capture(capture)
    if regions := partition_frames(capture.frames):
        print_note(f"Dividing the site into {len(regions)} submaps")
        if on_instant_map and not ray_address and settings.effort != INSTANT_EFFORT:
            on_instant_map(*build_site(capture, regions, cache, BuildSettings(INSTANT_EFFORT, seed=settings.seed)))
        return build_site(capture, regions, cache, settings, ray_address)
    if ray_address:
        return run_tasks(build_single_map, [(capture, cache, settings)], ray_address)[0]
    return build_single_map(capture, cache, settings, on_instant_map)


def build_site(
    capture: Capture, regions: list[Region], cache: Cache, settings: BuildSettings, ray_address: str | None = None
) -> tuple[Map, list[EvaluationSample]]:
    origin = compute_origin(capture.frames)
    arguments = [
        (
            replace(capture, frames=[capture.frames[i] for i in region.frame_indices]),
            cache,
            settings,
            region,
            index,
            origin,
        )
        for index, region in enumerate(regions)
    ]
    results = run_tasks(build_submap, arguments, ray_address)
    site = assemble_site(capture, origin, regions, LazySequence(len(results), lambda i: results[i][0]), settings.seed)
    samples = [sample for _, submap_samples in results for sample in submap_samples]
    return record_held_out_metrics(site, "cascade", samples), samples


def build_submap(
    capture: Capture, cache: Cache, settings: BuildSettings, region: Region, index: int, site_origin: Array
) -> tuple[Map, list[EvaluationSample]]:
    """`capture` has the frames of `region`. The results are those of its core."""
    frames, name = capture.frames, f"submap {index}"
    print_note(f"Building {name} from {len(frames)} frames")
    try:
        map, samples = build_single_map(capture, cache, settings)
    except RelocError as error:
        error.args = (f"{name} ({frames[0].name} to {frames[-1].name}): {error}",)
        raise
    core_frames = [frames[row] for row in np.searchsorted(region.frame_indices, region.core_indices)]
    map = map.replace_layers(color_samples=cache.load_or_compute(collect_color_samples, core_frames, settings.seed))
    core_names = {frame.name for frame in core_frames}
    return convert_to_submap(map, region, index, site_origin), [s for s in samples if s.name in core_names]


def build_single_map(
    capture: Capture, cache: Cache, settings: BuildSettings, on_instant_map: MapCallback | None = None
) -> tuple[Map, list[EvaluationSample]]:
    """Run the stages on all frames of `capture`."""
    frames, origin = cache.load_or_compute(preprocess_capture, capture, cache)
    split = split_frames(frames, settings.rounds, capture.path)
    keyframes = cache.load_or_compute(estimate_keyframe_depth, frames, cache)
    map, samples = build_instant_map(capture, origin, frames, keyframes, cache, settings.seed)
    if settings.effort == INSTANT_EFFORT:
        return map, samples
    if on_instant_map:
        on_instant_map(map, samples)

    if settings.init:
        settings = replace(settings, init=select_weights_file(settings.init, capture.frames, cache))
    with start_worker(cache) as worker:
        pending_surface = worker.submit(reconstruct_surface, frames, split.train, settings.mesh, origin, cache)
        from reloc_mapping.stages.learned_layers import add_learned_layers  # torch takes seconds to import

        surface = pending_surface.result()
        if not has_depth_sensor(frames):  # The mesh gives landmarks where SIFT has no matches, as on the ground.
            keyframes = worker.submit(apply_mesh_depth, frames, keyframes, surface.mesh, cache).result()
            map, samples = build_instant_map(capture, origin, frames, keyframes, cache, settings.seed)
        return add_learned_layers(map, surface, split, worker, settings), samples


def build_instant_map(
    capture: Capture, origin: Array, frames: list[Frame], keyframes: list[Frame], cache: Cache, seed: int
) -> tuple[Map, list[EvaluationSample]]:
    """Build and calibrate the layers that need no mesh. `keyframes` have approximate depth."""
    run_stage = cache.load_or_compute
    print_note(f"Triangulating landmarks in {len(keyframes)} keyframes")
    map, keyframes = run_stage(build_sparse_map, capture, origin, keyframes)
    map = map.replace_layers(features=run_stage(build_feature_database, keyframes, seed))
    map = map.replace_layers(aliases=run_stage(detect_perceptual_aliasing, map.keyframes, map.landmarks, map.features))
    print_note("Calibrating the covariance")
    map, samples = run_stage(calibrate_cascade, map, frames, seed)
    # Only now, because the calibration compares with the capture's own poses, which have the same alignment error.
    return replace(map, alignment=capture.alignment, focal_sigma=capture.focal_sigma), samples
