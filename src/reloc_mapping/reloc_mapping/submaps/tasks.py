"""Running one build function for each submap, in this process or on Ray, with the results kept on disk."""

import gc
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from reloc_core.errors import RelocError
from reloc_core.map.stored_layers import LazySequence
from reloc_mapping.cache import Cache, load_entry, load_or_compute_entry
from reloc_mapping.capture import Capture
from reloc_mapping.learning.settings import INSTANT_EFFORT, BuildSettings
from reloc_mapping.ray_cluster import Task, run_on_ray

INSTANT_RESOURCES, TRAINING_RESOURCES = (1, 1.2e9), (2, 3e9)  # the cores and bytes that Ray reserves for a task

type BuildArguments = tuple[Capture, Cache, BuildSettings, *tuple[Any, ...]]


def run_tasks[T](
    function: Callable[..., T], task_arguments: Sequence[BuildArguments], ray_address: str | None
) -> Sequence[T]:
    """Return the results, each of which is read from the cache whenever it is accessed."""
    entry_paths, tasks = [], []
    for arguments in task_arguments:
        capture, cache, settings = arguments[:3]
        entry_paths.append(path := cache.get_entry_path(function.__name__, *arguments))
        frame_paths = [p for frame in capture.frames for p in (frame.image_path, frame.depth_path, frame.mask_path)]
        required_paths = list(filter(None, [cache.directory, settings.mesh, settings.init, *frame_paths]))
        resources = INSTANT_RESOURCES if settings.effort == INSTANT_EFFORT else TRAINING_RESOURCES
        tasks.append(Task(partial(store_result, path, partial(function, *arguments)), required_paths, *resources))
    if ray_address:
        run_on_ray(ray_address, tasks)
    else:
        for task in tasks:
            task.function()
    return LazySequence(len(tasks), lambda index: load_result(entry_paths[index]))


def store_result(path: Path, compute: Callable[[], object]) -> None:
    load_or_compute_entry(path, compute)
    gc.collect()  # Reference cycles hold the images and the network of the finished submap.


def load_result(path: Path) -> Any:
    if (result := load_entry(path)) is None:
        raise RelocError(
            f"{path}: is missing or damaged; build again, and with --ray share its directory with all nodes"
        )
    return result
