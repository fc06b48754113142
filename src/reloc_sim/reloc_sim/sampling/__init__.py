"""Rejection sampling of views of a mesh: propose a pose, render it, and accept the view if it is valid."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.geometry.mesh import Mesh
from reloc_core.geometry.view import View
from reloc_core.poses import Array
from reloc_sim.renderers import Renderer, embedded
from reloc_sim.sampling.samplers import SAMPLERS, SamplingConfig
from reloc_sim.sampling.site import compute_scene_statistics

__all__ = ["SAMPLERS", "SamplingConfig", "sample_views"]

MAX_ATTEMPTS_PER_VIEW = 500
BOX_CLEARANCE_SCALE = 0.25  # the box is the robot's workspace, so views may be closer to surfaces


def sample_views(
    renderer: Renderer,
    mesh: Mesh,
    captured_poses: Sequence[Array] | Array,
    camera: Camera,
    count: int,
    rng: np.random.Generator,
    sampling: SamplingConfig | None = None,
) -> Iterator[View]:
    """Yield exactly `count` valid views, unordered. The same seed gives the same poses with every renderer."""
    sampling = sampling or SamplingConfig()
    if isinstance(renderer, embedded.EmbeddedRenderer):
        yield from islice(generate_valid_views(renderer, mesh, captured_poses, sampling, rng), count)
        return
    # Only the embedded renderer distinguishes back faces from background, so it selects the poses for the others.
    with embedded.opened(mesh, camera) as depth_renderer:
        for embedded_view in islice(generate_valid_views(depth_renderer, mesh, captured_poses, sampling, rng), count):
            view, frontface_mask = renderer.render(embedded_view.map_from_camera), embedded_view.depth > 0
            yield replace(view, image=view.image * frontface_mask[..., None], depth=view.depth * frontface_mask)


def generate_valid_views(
    depth_renderer: embedded.EmbeddedRenderer,
    mesh: Mesh,
    captured_poses: Sequence[Array] | Array,
    sampling: SamplingConfig,
    rng: np.random.Generator,
) -> Iterator[View]:
    reference_poses = captured_poses if sampling.trajectory is None else sampling.trajectory
    scene = compute_scene_statistics(depth_renderer, mesh, np.asarray(reference_poses, float), rng)
    failure_count = 0
    while failure_count < MAX_ATTEMPTS_PER_VIEW:
        view, backface_mask = depth_renderer.render_with_backface_mask(SAMPLERS[sampling.name](scene, sampling, rng))
        failure_count += 1
        if scene.is_valid_view(
            view, backface_mask, clearance_scale=1.0 if sampling.box is None else BOX_CLEARANCE_SCALE
        ):
            failure_count = 0
            yield view
    raise RelocError(
        f"{failure_count} poses in a row from the {sampling.name!r} sampler were behind the mesh, "
        "too close to it or covered "
        "too little of it; check that the poses or the box are in the mesh's frame and units"
    )
