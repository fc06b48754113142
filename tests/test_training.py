from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from reloc_core import Map
from reloc_core.coarse_methods import create_regressor
from reloc_core.geometry.uncertainty import PoseEstimate
from reloc_core.hypotheses.scene_coordinates import compute_cell_centers
from reloc_core.imaging.images import read_image
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.poses import compute_pose_error, invert_pose, make_pose, transform_points
from reloc_mapping import parallel
from reloc_mapping.evaluation.metrics import compute_ellipsoid_ratios
from reloc_mapping.learning.examples import TrainingExample, estimate_surface_area, make_centered_camera
from reloc_mapping.learning.networks import points as point_network
from reloc_mapping.learning.networks.anchors import compute_anchors
from reloc_mapping.learning.settings import BuildSettings, TrainingBudget
from reloc_mapping.learning.training import batches, trainer
from reloc_mapping.learning.training.rounds import train_in_rounds
from reloc_mapping.learning.validation import split_train_validation
from reloc_mapping.stages.cascade_calibration import REFINEMENT_PRIOR
from reloc_mapping.stages.coarse_calibration import compute_min_inlier_ratio
from reloc_mapping.stages.covariance_fit import fit_calibration

CAMERA = make_centered_camera(64, 48, 50)


@given(st.integers(3, 3000))
def test_validation_split_consists_of_contiguous_segments(frame_count):
    train_indices, validation_indices = split_train_validation(list(range(frame_count)))
    assert sorted(train_indices + validation_indices) == list(range(frame_count))
    assert 0 < len(validation_indices) <= frame_count / 3
    segment_count = 1 + np.count_nonzero(np.diff(validation_indices) > 1)
    assert frame_count < 100 or len(validation_indices) / segment_count >= 3


def test_augmented_labels_project_to_cell_centers_from_rotated_pose(examples):
    up = -examples[0].map_from_camera[:3, 1]
    _, points, valid_mask, pose = batches.augment_example(
        examples[0], examples[1].image, CAMERA, up, False, np.random.default_rng(0)
    )
    pixels = CAMERA.project_points(transform_points(invert_pose(pose), points))
    assert valid_mask.mean() > 0.5 and not np.allclose(pose, examples[0].map_from_camera, atol=0.01)
    assert np.allclose(pixels[valid_mask], compute_cell_centers(CAMERA)[valid_mask], atol=1e-3)


def test_rendered_view_is_rolled_only_if_it_looks_down(capture):
    example = TrainingExample.from_view(capture.frames[0].load_view(80), is_rendered=True)
    pose, rng = example.map_from_camera, np.random.default_rng(0)

    def measure_rotation_degrees(up):
        poses = [batches.augment_example(example, example.image, CAMERA, up, True, rng)[3] for _ in range(20)]
        return np.median([compute_pose_error(augmented_pose, pose)[1] for augmented_pose in poses])

    assert measure_rotation_degrees(up=-pose[:3, 1]) < 10
    assert measure_rotation_degrees(up=-pose[:3, 2]) > 45


def test_labels_stay_accurate_when_depth_is_in_millimeters(capture):
    view, pixels = capture.frames[0].load_view(80), np.array([[40.0, 30.0], [10, 50]])
    far_view = replace(view, depth=np.full_like(view.depth, 2e5))
    points, valid_mask = TrainingExample.from_view(far_view, is_rendered=False).compute_scene_points(pixels)
    assert valid_mask.all()
    assert np.allclose(transform_points(invert_pose(view.map_from_camera), points)[:, 2], 2e5, rtol=1e-3)


@pytest.mark.parametrize("model", ["points", "squeezeposenet"])
def test_resumed_training_reproduces_uninterrupted_network(examples, tmp_path, monkeypatch, model):
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_STEPS", 4)
    uninterrupted, interrupted, resumed = (
        trainer.Trainer(examples, CAMERA, 1, BuildSettings(model=model)) for _ in range(3)
    )
    schedule, resumed_steps = trainer.make_schedule(6), []
    uninterrupted.train_network(lambda step: (examples, []), schedule, tmp_path / "uninterrupted")
    interrupted.train_network(lambda step: (examples, []), schedule[:4], tmp_path / "checkpoint")
    resumed.train_network(lambda step: resumed_steps.append(step) or (examples, []), schedule, tmp_path / "checkpoint")
    assert resumed_steps == [4, 5]
    assert resumed.export_onnx() == uninterrupted.export_onnx()


@pytest.mark.parametrize(
    ("errors", "max_round_count", "expected_best_round", "expected_round_count"),
    [([5, 4, 3, 2], 3, 3, 3), ([5, 4, 4.5, 1], 9, 2, 3), ([5, 6], 9, 1, 2), ([], 1, 1, 1)],
)
def test_train_in_rounds_continues_from_best_round_until_error_stops_decreasing(
    errors, max_round_count, expected_best_round, expected_round_count
):
    peak_scales = []

    def train_round(history, name, peak_scale):
        peak_scales.append(peak_scale)
        history.append(name)  # mutates in place, like a Trainer
        return history

    history = train_in_rounds([], train_round, lambda history: errors[len(history) - 1], max_round_count)
    assert len(set(history)) == len(history) == expected_best_round
    assert len(peak_scales) == expected_round_count and peak_scales == sorted(peak_scales, reverse=True)


def test_fit_calibration_recovers_error_scale():
    rng = np.random.default_rng(0)
    sigmas = rng.uniform(1e-4, 1e-3, 600)
    estimates = [
        PoseEstimate(np.eye(4), np.array([sigma**2 * np.eye(6), np.eye(6)]), 0.7, 1.0, np.zeros((0, 3)))
        for sigma in sigmas
    ]
    errors = rng.normal(size=(600, 6)) * 20 * sigmas[:, None]
    calibration = fit_calibration(REFINEMENT_PRIOR, list(zip(estimates, errors))[:300], frame_count=300)
    covariances = np.array([calibration.compute_covariance(estimate) for estimate in estimates[300:]])
    assert (compute_ellipsoid_ratios(errors[300:], covariances) < 1).mean() > 0.95
    assert np.median(np.sqrt(covariances[:, 0, 0]) / (20 * sigmas[300:])) < 2.2
    small_sample_calibration = fit_calibration(REFINEMENT_PRIOR, list(zip(estimates, errors))[:300], frame_count=2)
    assert (
        small_sample_calibration.compute_covariance(estimates[0])[0, 0]
        > calibration.compute_covariance(estimates[0])[0, 0]
    )


def test_fit_calibration_stays_finite_when_inlier_ratio_is_zero():
    estimates = [
        PoseEstimate(np.eye(4), np.array([np.eye(6)] * 2), inlier_ratio, 1.0, None)
        for inlier_ratio in np.linspace(0, 1, 20)
    ]
    errors = np.random.default_rng(0).normal(size=(20, 6))
    assert np.isfinite(fit_calibration(REFINEMENT_PRIOR, list(zip(estimates, errors)), frame_count=20).weights).all()


@pytest.mark.parametrize(("outlier_count", "expected"), [(0, 0.12), (1, 0.12), (10, 0.2625)])
def test_min_inlier_ratio_rejects_aliased_poses_when_they_are_frequent(outlier_count, expected):
    def make_sample(inlier_ratio, error):
        return PoseEstimate(np.eye(4), None, inlier_ratio, 1.0, None), np.full(6, error)

    samples = 100 * [make_sample(0.5, 0.01)] + outlier_count * [make_sample(0.25, 5.0)]
    assert compute_min_inlier_ratio(samples, [0.1], max_error=1.0) == pytest.approx(expected)


def test_compute_anchors_accepts_single_view(examples):
    assert len(compute_anchors(examples[:1], 512, seed=0)) == 512


def test_budget_grows_with_surface_area_and_not_with_frame_count_or_unit(examples):
    def move_example(example, scale, offset):
        pose = make_pose(example.map_from_camera[:3, :3], scale * example.map_from_camera[:3, 3] + offset)
        return replace(example, map_from_camera=pose, max_depth=scale * example.max_depth)

    area = estimate_surface_area(examples)
    assert estimate_surface_area(4 * examples) == pytest.approx(area, rel=0.1)
    assert estimate_surface_area([move_example(example, 1000, 0) for example in examples]) == pytest.approx(
        area, rel=0.1
    )
    two_scenes = examples + [move_example(example, 1, 100) for example in examples]
    assert estimate_surface_area(two_scenes) == pytest.approx(2 * area, rel=0.2)
    small, many_frames, large = (
        TrainingBudget.from_settings(BuildSettings(), *size) for size in ((100, 40.0), (3000, 40.0), (100, 160.0))
    )
    assert small == many_frames and large.scene_size_factor == pytest.approx(2 * small.scene_size_factor)


@pytest.mark.parametrize(("negative_count", "tolerance"), [(10**6, 1e-4), (point_network.NEGATIVE_COUNT, 0.1)])
@torch.no_grad()
def test_sampled_softmax_estimates_full_partition(examples, monkeypatch, negative_count, tolerance):
    monkeypatch.setattr(point_network, "NEGATIVE_COUNT", negative_count)
    torch.manual_seed(0)
    network = point_network.PointRegressor()
    network.initialize_output_layers(examples, 1, BuildSettings())
    network.classifier.reset_parameters()
    embeddings, indices = torch.randn(50, point_network.EMBEDDING_WIDTH), network.neighbor_indices[:50].long()
    logits = network.classifier(embeddings)
    actual = network.estimate_log_partition(embeddings, logits.gather(1, indices), indices)
    assert np.allclose(actual, logits.logsumexp(-1), atol=tolerance)


def test_batches_do_not_depend_on_prefetch_thread_count(examples, monkeypatch):
    monkeypatch.setattr(parallel, "count_available_cores", lambda: 4)
    network = point_network.PointRegressor()

    def make_batch(step):
        return batches.sample_batch(examples, [], CAMERA, network, 4, np.random.default_rng(step))

    serial_batches, parallel_batches = (list(parallel.map_in_threads(make_batch, range(8), count)) for count in (1, 4))
    torch.testing.assert_close(parallel_batches, serial_batches, rtol=0, atol=0)


def test_quantized_network_gives_coarse_pose_from_subset_of_cells(small_map, small_queries):
    loaded_map = Map.load(small_map)
    regressor = create_regressor(loaded_map.regressor, loaded_map.depth)
    estimates = [regressor(Pyramid(read_image(query.path), query.camera), sample_count=0) for query in small_queries]
    errors = [
        compute_pose_error(loaded_map.map_from_local.transform_pose(estimate.pose), query.truth)[0]
        if estimate
        else np.inf
        for estimate, query in zip(estimates, small_queries)
    ]
    assert np.median(errors) < 0.1 * loaded_map.depth
    assert np.median([len(estimate.inlier_rays) for estimate in estimates if estimate]) <= 64  # a third of the cells
