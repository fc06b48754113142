"""The atrium: a brick courtyard generated from a seed, with a capture and two sets of queries."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.random import Generator

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.geometry.mesh import Mesh
from reloc_core.geometry.view import View
from reloc_core.io.files import write_directory
from reloc_core.io.outputs import EMPTY_DIRECTORY, Output, check_outputs
from reloc_core.poses import Array, apply_pose_delta
from reloc_sim.atrium import routes
from reloc_sim.atrium.facade import build_facade
from reloc_sim.atrium.furniture import scatter_furniture
from reloc_sim.atrium.lighting import bake_daylight
from reloc_sim.atrium.paving import build_ground
from reloc_sim.atrium.sensors import simulate_capture_view, simulate_query_view
from reloc_sim.atrium.shapes import TexturedSurface, assemble_mesh, transform_surfaces
from reloc_sim.io.dataset import write_capture, write_queries
from reloc_sim.renderers import embedded

Size = tuple[float, float, float]
DEFAULT_SIZE_METERS: Size = (39, 36, 18)
MIN_SIZE_METERS: Size = (8, 7, 4)
DEFAULT_CAMERA = Camera(640, 480, 500, 500, 319.5, 239.5)
SMALL_CAMERA = Camera(320, 240, 220, 220, 159.5, 119.5)
MIN_QUERY_DISTANCE_METERS = 1.0  # from every captured pose; scaled down in an atrium under 30 m wide
MIN_QUERY_DEPTH_METERS = 0.8  # of every valid pixel of a query


def atrium_mesh(seed: int, size: Size = DEFAULT_SIZE_METERS, extra_surfaces: Sequence[TexturedSurface] = ()) -> Mesh:
    """Generate the atrium's mesh, in metres, with z up and the origin at the center of the ground plane."""
    if seed < 0 or np.less(size, MIN_SIZE_METERS).any():
        raise RelocError(f"the atrium needs a seed of 0 or more, and a size of at least {MIN_SIZE_METERS} metres")
    rng, extent = np.random.default_rng(seed), np.array(size, float)
    brick_color = rng.uniform((62, 88, 150), (85, 115, 185))
    surfaces = [
        build_ground(size[0], size[1], rng),
        *scatter_furniture(extent[:2] / 2, routes.compute_capture_route(extent, 600)[:, :2], rng),
    ]
    for wall_index in range(4):
        width, opposite_wall_distance = size[wall_index % 2], size[1 - wall_index % 2]
        pose = apply_pose_delta(np.eye(4), np.array([0, 0, 0, 0, 0, wall_index * np.pi / 2]))
        pose[:3, 3] = pose[:3, :3] @ (-width / 2, opposite_wall_distance / 2, 0)
        surfaces += transform_surfaces(build_facade(width, size[2], brick_color, rng), pose)
    bake_daylight(surfaces, rng)
    return assemble_mesh([*surfaces, *extra_surfaces])


def list_outputs(directory: Path) -> list[Output]:
    return [Output(directory / name, "DIRECTORY", EMPTY_DIRECTORY) for name in ("capture", "medium", "low")]


def write_atrium(
    output_directory: Path,
    seed: int = 0,
    frame_count: int = 240,
    query_count: int = 100,
    size: Size = DEFAULT_SIZE_METERS,
    camera: Camera = DEFAULT_CAMERA,
    extra_surfaces: Sequence[TexturedSurface] = (),
) -> Mesh:
    """Write capture/, medium/ and low/ into `output_directory`. Return the ground-truth mesh, which is not written."""
    check_outputs(list_outputs(output_directory))
    with (
        write_directory(output_directory / "capture") as capture_directory,
        write_directory(output_directory / "medium") as medium_directory,
        write_directory(output_directory / "low") as low_directory,
    ):
        mesh, extent = atrium_mesh(seed, size, extra_surfaces), np.array(size, float)
        rng = np.random.default_rng([seed, 1])
        poses = routes.generate_capture_poses(extent, frame_count, rng)
        with embedded.opened(mesh, camera) as renderer:
            write_capture(
                capture_directory, camera, (simulate_capture_view(renderer.render(pose), extent, rng) for pose in poses)
            )
            for query_directory, sample_pose in [
                (medium_directory, routes.sample_ground_pose),
                (low_directory, routes.sample_aerial_pose),
            ]:
                write_queries(
                    query_directory,
                    camera,
                    islice(generate_query_views(renderer, sample_pose, extent, poses, rng), query_count),
                )
    return mesh


def write_small_atrium(output_directory: Path, seed: int = 0) -> Mesh:
    """Write an atrium of MIN_SIZE_METERS, which is fast to generate and to map."""
    return write_atrium(
        output_directory, seed, frame_count=60, query_count=20, size=MIN_SIZE_METERS, camera=SMALL_CAMERA
    )


def generate_query_views(
    renderer: embedded.EmbeddedRenderer,
    sample_pose: Callable[[Array, Generator], Array],
    size: Array,
    captured_poses: Array,
    rng: Generator,
) -> Iterator[View]:
    min_distance = MIN_QUERY_DISTANCE_METERS * min(1, size[:2].min() / 30)
    while True:
        pose = sample_pose(size, rng)
        if np.linalg.norm(captured_poses[:, :3, 3] - pose[:3, 3], axis=1).min() >= min_distance:
            view, backface_mask = renderer.render_with_backface_mask(pose)
            if backface_mask.mean() < 0.001 and not ((view.depth > 0) & (view.depth < MIN_QUERY_DEPTH_METERS)).any():
                yield simulate_query_view(view, rng)
