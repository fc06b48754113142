"""Full builds with a few training steps. The cascade's accuracy comes from the landmarks, not from the network."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from reloc_core import Localizer, load_camera
from reloc_core.imaging.images import read_image
from reloc_core.poses import Similarity
from reloc_mapping.build import build_map
from reloc_mapping.cache import Cache
from reloc_mapping.capture.formats import read_capture
from reloc_mapping.capture.trajectory import read_trajectory
from reloc_mapping.evaluation.metrics import EvaluationSample, compute_metrics
from reloc_mapping.learning.settings import EFFORTS, BuildSettings
from reloc_mapping.learning.training import trainer
from reloc_mapping.learning.validation import split_train_validation
from reloc_mapping.multiview.depth_maps import compute_median_depth
from reloc_mapping.multiview.keyframe_selection import MIN_KEYFRAME_COUNT, MIN_KEYFRAME_DISTANCE, select_keyframes
from reloc_mapping.parallel import Worker

STEP_COUNT, VIEW_COUNT = 12, 20
SETTINGS = BuildSettings("quick", seed=7)


@pytest.fixture(scope="module", autouse=True)
def short_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(EFFORTS, "quick", (STEP_COUNT, VIEW_COUNT))
        patch.setattr(trainer, "CHECKPOINT_INTERVAL_STEPS", 2)
        yield


@pytest.fixture(scope="module")
def capture_without_depth(capture):
    return replace(capture, frames=[replace(frame, depth_path=None) for frame in capture.frames[:10]])


@pytest.fixture(scope="module")
def recorded_calls():
    """The arguments of each call to a worker stage or to `train_network`, by name, in building `map_without_depth`."""
    return defaultdict(list)


@pytest.fixture(scope="module")
def map_without_depth(capture_without_depth, recorded_calls, tmp_path_factory):
    submit, train_network = Worker.submit, trainer.Trainer.train_network

    def record_stage(worker, stage, *arguments):
        recorded_calls[stage.__name__].append(arguments)
        return submit(worker, stage, *arguments)

    def record_training(model_trainer, get_examples, *arguments):
        train_network(model_trainer, get_examples, *arguments)
        recorded_calls["train_network"].append((get_examples(0)[0], model_trainer.export_onnx()))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Worker, "submit", record_stage)
        patch.setattr(trainer.Trainer, "train_network", record_training)
        return build_map(capture_without_depth, Cache(tmp_path_factory.mktemp("cache")), SETTINGS)[0]


def test_calibrated_network_uses_no_validation_image(map_without_depth, recorded_calls):
    """The mesh's geometry comes from all frames. Its texture, the rendered poses and the training images do not."""
    ((frames, texture_frames, *_),) = recorded_calls["reconstruct_surface"]
    train_frames = split_train_validation(frames)[0]
    assert [frame.name for frame in texture_frames] == [frame.name for frame in train_frames]
    train_poses = [frame.map_from_camera for frame in train_frames]
    np.testing.assert_equal([poses for _, poses, *_ in recorded_calls["render_sampled_examples"]], [train_poses] * 3)
    (first_examples, first_network), (final_examples, final_network) = recorded_calls["train_network"]
    np.testing.assert_equal([example.map_from_camera for example in first_examples], train_poses)
    assert recorded_calls["calibrate_coarse_methods"][0][0].regressor.network == first_network
    assert len(final_examples) == len(frames) and map_without_depth.regressor.network == final_network


def test_build_without_depth_locates_covered_queries(map_without_depth, small_queries):
    """Ten frames cover about half of the atrium."""
    localizer = Localizer(map_without_depth)
    results = [localizer.locate(read_image(query.path), query.camera) for query in small_queries]
    samples = [EvaluationSample("", query.truth, result) for query, result in zip(small_queries, results) if result.ok]
    metrics = compute_metrics(samples)
    assert len(samples) >= 6 and metrics["wrong"] == 0
    assert metrics["median_error"] < 0.02 and metrics["inside_95_ellipsoid"] >= 0.8


def test_resumed_build_writes_identical_file_with_same_seed(
    capture_without_depth, map_without_depth, tmp_path, monkeypatch
):
    """The second build has its own cache, and is interrupted one step after a checkpoint in each training run."""
    run_step, call_count = trainer.Trainer.run_training_step, 0

    def run_interruptible_step(*arguments):
        nonlocal call_count
        if (call_count := call_count + 1) in (4, 14):
            raise KeyboardInterrupt
        run_step(*arguments)

    monkeypatch.setattr(trainer.Trainer, "run_training_step", run_interruptible_step)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            build_map(capture_without_depth, Cache(tmp_path), SETTINGS)
    build_map(capture_without_depth, Cache(tmp_path), SETTINGS)[0].save(tmp_path / "actual.reloc")
    map_without_depth.save(tmp_path / "expected.reloc")
    assert call_count == STEP_COUNT + 4  # each interruption repeats one step, and not the whole training
    assert (tmp_path / "actual.reloc").read_bytes() == (tmp_path / "expected.reloc").read_bytes()


def test_build_reaches_millimeter_accuracy_on_real_kitchen(data, tmp_path):
    """Every fifth frame of the capture and every tenth query. benchmarks/compare.py uses them all."""
    scene_directory = data / "scenes/kitchen"
    capture = read_capture(scene_directory / "capture", tmp_path)
    settings = replace(SETTINGS, effort="instant")
    localizer = Localizer(build_map(replace(capture, frames=capture.frames[::5]), Cache(tmp_path), settings)[0])
    camera, true_trajectory = (
        load_camera(scene_directory / "query/camera.yaml"),
        read_trajectory(scene_directory / "query/truth.txt"),
    )
    metrics = compute_metrics(
        [
            EvaluationSample(name, pose, localizer.locate(read_image(scene_directory / "query/images" / name), camera))
            for name, pose in zip(true_trajectory.names[::10], true_trajectory.poses[::10])
        ]
    )
    assert metrics["within_5cm_5deg"] >= 0.95 and metrics["wrong"] == 0
    assert metrics["median_error"] < 0.008 and metrics["inside_95_ellipsoid"] >= 0.85


def test_select_keyframes_halves_distance_when_capture_is_short(capture):
    """A short capture with few keyframes left the borders of its views without landmarks."""
    first = capture.frames[0]
    step = 0.6 * MIN_KEYFRAME_DISTANCE * compute_median_depth(first.read_depth())

    def count_keyframes(frame_count):
        shifts = (Similarity(translation=np.array([index * step, 0, 0])) for index in range(frame_count))
        return len(select_keyframes([first.apply_transform(shift) for shift in shifts]).frames)

    assert count_keyframes(10) == 10
    assert MIN_KEYFRAME_COUNT <= count_keyframes(50) <= 25
