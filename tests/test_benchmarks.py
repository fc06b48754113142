"""The modules in benchmarks/ that need no real scene."""

import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from reloc_core import Camera
from reloc_core.geometry.view import View
from reloc_core.poses import apply_pose_delta, make_pose
from reloc_mapping.capture.formats import read_capture
from reloc_sim.io.dataset import write_capture, write_queries

CAMERA = Camera(160, 120, 100, 100, 79.5, 59.5)
# The worker is never waited for, like those of a fork server, so the parent's rusage omits it.
PARENT_PROGRAM = """
import os, time
read_descriptor, write_descriptor = os.pipe()
is_worker = os.fork() == 0
data = b"x" * 50_000_000
if is_worker:
    while time.process_time() < 0.3:
        pass
    time.sleep(0.6)
else:
    os.close(write_descriptor)
    os.read(read_descriptor, 1)
"""


@pytest.fixture(autouse=True)
def benchmark_imports(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")


def load_benchmark_module(name):
    return SimpleNamespace(**run_path(str(Path(__file__).parents[1] / "benchmarks" / f"{name}.py")))


def test_resource_usage_includes_worker_that_is_not_waited_for():
    usage = load_benchmark_module("resource_usage").measure_command([sys.executable, "-c", PARENT_PROGRAM])
    assert usage.wall_seconds > 0.9 and 0.28 < usage.cpu_seconds < usage.wall_seconds
    assert 100e6 < usage.peak_bytes < 150e6


def test_measure_command_raises_when_command_fails():
    with pytest.raises(subprocess.CalledProcessError, match="exit status 3"):
        load_benchmark_module("resource_usage").measure_command(["sh", "-c", "exit 3"])


def test_degradations_keep_mean_intensity_or_reduce_it_to_specified_exposure():
    degradations, rng = load_benchmark_module("degradations"), np.random.default_rng(0)
    noise_image = rng.integers(256, size=(60, 320, 3), dtype=np.uint8)
    blurred_image = degradations.add_motion_blur(noise_image, rng)
    assert blurred_image.mean() == pytest.approx(noise_image.mean(), abs=1)
    assert blurred_image.std() < noise_image.std() / 2
    dark_image = degradations.underexpose_image(np.full_like(noise_image, 255), rng)
    assert 4 < np.mean(200 * (dark_image / 255) ** 2.2) < 12


def render_plane_views(offsets):
    """View a textured plane from 1 m. Each offset moves the camera sideways by that many pixels, or centimetres."""
    texture = cv2.resize(np.random.default_rng(0).integers(256, size=(30, 50, 3), dtype=np.uint8), (200, 120))
    map_from_plane = apply_pose_delta(np.eye(4), np.array([1, 2, 3, 0.4, 0.5, 0.6]))
    for offset in offsets:
        pose = map_from_plane @ make_pose(np.eye(3), [offset / 100, 0, 0])
        yield View(
            image=texture[:, offset : offset + CAMERA.width],
            depth=np.ones((120, 160), np.float32),
            camera=CAMERA,
            map_from_camera=pose,
        )


def test_colmap_baseline_locates_query_in_sparse_capture_and_refuses_blank_image(tmp_path):
    degradations, baseline = map(load_benchmark_module, ("degradations", "colmap_baseline"))
    write_capture(tmp_path / "scene/capture", CAMERA, render_plane_views([0, 16, 32, *[40] * 7]))
    capture = degradations.get_or_create_sparse_capture(tmp_path, tmp_path / "scene/capture")
    assert len(read_capture(capture, tmp_path).frames) == len([*capture.glob("depth/*")]) == 3
    (view,) = render_plane_views([24])
    write_queries(tmp_path / "query", CAMERA, [view, view, replace(view, image=np.zeros_like(view.image))])
    point_map, extractor = baseline.build_point_map(capture, tmp_path), baseline.pycolmap.FeatureExtractor.create()
    metrics = baseline.evaluate_queries(partial(baseline.estimate_pose, point_map, extractor), tmp_path / "query")
    assert metrics["answered"] == 2 / 3
    assert metrics["median_error"] < 0.002 and metrics["median_degrees"] < 0.1  # Half a pixel is 5 mm or 0.3°.


def test_orb_baseline_locates_query_and_refuses_blank_image(tmp_path):
    baseline = load_benchmark_module("orb_baseline")
    write_capture(tmp_path / "capture", CAMERA, render_plane_views([0, 16, 32]))
    (view,) = render_plane_views([24])
    write_queries(tmp_path / "query", CAMERA, [view, view, replace(view, image=np.zeros_like(view.image))])
    localizer = baseline.OrbLocalizer(read_capture(tmp_path / "capture", tmp_path).frames)
    metrics = baseline.evaluate_queries(localizer.estimate_pose, tmp_path / "query")
    assert metrics["answered"] == 2 / 3 and metrics["median_error"] < 0.03
