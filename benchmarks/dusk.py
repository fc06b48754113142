"""A synthetic second recording of the small atrium, under hard shadows that are fixed in the scene."""

from dataclasses import replace
from itertools import islice

import numpy as np

from disturbances import apply_gain
from reloc_core.poses import normalize_vectors, transform_points
from reloc_sim.atrium import MIN_SIZE_METERS, SMALL_CAMERA, atrium_mesh, generate_query_views, routes
from reloc_sim.atrium.sensors import simulate_capture_view
from reloc_sim.io.dataset import write_capture, write_queries
from reloc_sim.renderers import embedded

SHADOW_WAVELENGTH_METERS, WAVE_COUNT = 0.45, 12
SHADOW_GAIN, LIGHT_GAIN = 0.12, 1.3
FRAME_COUNT, QUERY_COUNT = 60, 60


def add_dusk_shadows(view, rng):
    """The shadows are the sign of a sum of plane waves, at each pixel's point."""
    wave_rng, camera = np.random.default_rng(0), view.camera
    wave_vectors = normalize_vectors(wave_rng.normal(size=(WAVE_COUNT, 3))) * 2 * np.pi / SHADOW_WAVELENGTH_METERS
    rays = camera.unproject_pixels(camera.make_pixel_grid())
    points = transform_points(view.map_from_camera, rays * view.depth[..., None])
    waves = np.sin(points @ wave_vectors.T + wave_rng.uniform(0, 2 * np.pi, WAVE_COUNT)).sum(axis=-1)
    gain = np.interp(waves, (-0.3, 0.3), (SHADOW_GAIN, LIGHT_GAIN))
    return replace(view, image=apply_gain(view.image, gain[..., None], rng))


def write_dusk_atrium(directory, seed=0):
    """Write capture/ and the queries dusk/ under the shadows, and the queries day/ from the same poses without."""
    extent, rng = np.array(MIN_SIZE_METERS, float), np.random.default_rng([seed, 2])
    poses = routes.generate_capture_poses(extent, FRAME_COUNT, rng)
    with embedded.opened(atrium_mesh(seed, MIN_SIZE_METERS), SMALL_CAMERA) as renderer:
        views = (simulate_capture_view(add_dusk_shadows(renderer.render(pose), rng), extent, rng) for pose in poses)
        write_capture(directory / "capture", SMALL_CAMERA, views)
        queries = list(
            islice(generate_query_views(renderer, routes.sample_ground_pose, extent, poses, rng), QUERY_COUNT)
        )
    write_queries(directory / "day", SMALL_CAMERA, queries)
    write_queries(directory / "dusk", SMALL_CAMERA, (add_dusk_shadows(view, rng) for view in queries))
