"""Initialization from pretrained weights, and an end-to-end build with the published methods."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from reloc_cli.cli import main
from reloc_core import Localizer, Map, RelocError
from reloc_core.imaging.images import read_image
from reloc_mapping import build
from reloc_mapping.cache import Cache
from reloc_mapping.capture.formats import read_capture
from reloc_mapping.evaluation.metrics import EvaluationSample, compute_metrics
from reloc_mapping.learning.models import MODELS
from reloc_mapping.learning.settings import PUBLISHED_EFFORTS, BuildSettings, TrainingBudget
from reloc_mapping.learning.training import run
from reloc_mapping.learning.training.export import read_onnx_weights
from reloc_mapping.learning.training.trainer import Trainer
from reloc_mapping.learning.training.transfer import has_scene_overlap, read_weights
from reloc_mapping.learning.validation import split_frames
from reloc_mapping.parallel import Worker
from reloc_mapping.stages.preprocessing import preprocess_capture


@pytest.fixture(scope="module")
def weights():
    return MODELS["squeezeposenet"].create_network().state_dict()


def test_trainer_loads_trunk_from_map_and_resets_output_layers(small_map, examples):
    loaded_map = Map.load(small_map)
    stored_weights = read_onnx_weights(loaded_map.regressor.network)
    actual_weights = (
        Trainer(examples, loaded_map.regressor.camera, 1, BuildSettings(init=small_map)).network.cpu().state_dict()
    )
    trunk_names = [name for name in MODELS["points"].create_network().state_dict() if "num_batches" not in name]
    assert len(trunk_names) > 50 and all(
        np.array_equal(actual_weights[name], stored_weights[name]) for name in trunk_names
    )
    assert stored_weights["output.weight"].any() and not actual_weights["output.weight"].any()


@pytest.mark.parametrize("file_name", ["w.safetensors", "w.pt", "W.PTH"])
def test_read_weights_converts_rgb_to_bgr(weights, tmp_path, file_name):
    save_weights = safetensors.torch.save_file if "safe" in file_name else torch.save
    save_weights(weights | {"classifier.1.weight": torch.zeros(1000, 512, 1, 1)}, tmp_path / file_name)
    loaded_weights = read_weights(tmp_path / file_name, MODELS["squeezeposenet"].create_network())
    assert loaded_weights.keys() == weights.keys()
    assert loaded_weights["features.0.weight"].equal(weights["features.0.weight"].flip(1))
    assert loaded_weights["features.3.squeeze.weight"].equal(weights["features.3.squeeze.weight"])


@pytest.mark.parametrize(
    ("name", "write_weights", "expected"),
    [
        ("owner/name", None, "hf:OWNER/NAME"),
        ("w.safetensors", lambda path, _: path.write_text("holiday notes"), "holds no weights"),
        ("w.pt", lambda path, _: path.write_text("holiday notes"), "holds no weights"),
        (
            "w.pt",
            lambda path, valid_weights: (torch.save(valid_weights, path), os.truncate(path, 5000)),
            "holds no weights",
        ),
        ("w.pt", lambda path, _: torch.save(torch.nn.Linear(2, 2), path), "holds no weights"),
        ("w.pt", lambda path, _: torch.save(MODELS["points"].create_network().state_dict(), path), "another network"),
        (
            "w.pt",
            lambda path, valid_weights: torch.save({name: tensor / 0 for name, tensor in valid_weights.items()}, path),
            "not finite",
        ),
    ],
)
def test_build_prints_one_error_before_processing_when_weights_are_invalid(
    weights, tmp_path, capsys, name, write_weights, expected
):
    if write_weights:
        write_weights(tmp_path / name, weights)
    arguments = "build", "unread", "--out", tmp_path / "map", "--model", "squeezeposenet", "--init", tmp_path / name
    assert main(list(map(str, arguments))) == 1
    stderr = capsys.readouterr().err
    assert stderr.count("\n") == 1 and name in stderr and expected in stderr


def test_read_weights_accepts_nested_state_dict(weights, tmp_path):
    torch.save({"epoch": 3, "state_dict": weights}, tmp_path / "w.pt")
    assert read_weights(tmp_path / "w.pt", MODELS["squeezeposenet"].create_network()).keys() == weights.keys()


def test_read_weights_raises_for_format_1_map():
    with pytest.raises(RelocError, match="build it again"):
        read_weights(Path(__file__).with_name("format-1.reloc"), MODELS["points"].create_network())


@pytest.mark.parametrize(
    ("hub_name", "expected"), [("hf:owner/kept", "unread: no such"), ("hf:owner/other", "cannot get")]
)
def test_build_resolves_hub_name_through_hub_cache(weights, tmp_path, hub_name, expected):
    (snapshot := tmp_path / "models--owner--kept/snapshots" / ("a" * 40)).mkdir(parents=True)
    (refs := snapshot.parents[1] / "refs").mkdir()
    (refs / "main").write_text(snapshot.name)
    safetensors.torch.save_file(weights, snapshot / "model.safetensors")
    command = Path(sys.executable).with_name("reloc"), "build", "unread", "--out", tmp_path / "map", "--init", hub_name
    offline_environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    stderr = subprocess.run(
        [*command, "--model", "squeezeposenet"], env=offline_environment, capture_output=True, text=True
    ).stderr
    assert stderr.count("\n") == 1 and expected in stderr


def test_calibrated_network_is_not_initialized_from_map_of_same_scene(
    small_map, capture, other_scene, tmp_path, monkeypatch
):
    def abort_training(examples, camera, scene_size_factor, settings):
        raise RelocError(f"from {settings.init}")

    monkeypatch.setattr(run, "Trainer", abort_training)
    cache, settings = Cache(tmp_path), BuildSettings(init=small_map)
    split = split_frames(preprocess_capture(capture, cache)[0], 1, capture.path)
    training = run.TrainingRun([], lambda progress: [], None, TrainingBudget(1, 10, 0), settings, cache, 1.0)
    with pytest.raises(RelocError, match="from None"):
        training.train_without_held_out(split)
    other_frames = read_capture(other_scene / "capture", tmp_path).frames
    assert not has_scene_overlap(small_map, other_frames[::6])
    assert not has_scene_overlap(small_map, other_frames[40:45])  # the same door, window and sign as in the map


def test_model_selection_frames_are_disjoint_from_train_and_validation_frames(capture):
    split = split_frames(capture.frames, 2, capture.path)
    name_sets = [{frame.name for frame in frames} for frames in (split.train, split.model_selection, split.validation)]
    assert all(name_sets) and sum(map(len, name_sets)) == len(set.union(*name_sets)) == len(capture.frames)


@pytest.mark.parametrize(
    "options",
    [
        ["--loss", "learned"],
        ["--rounds", "0"],
        ["--translate", "--views", "0"],
        ["--model", "posenet", "--beta", "nan"],
    ],
)
def test_build_rejects_invalid_training_options(tmp_path, capsys, options):
    assert main(["build", "unread", "--out", str(tmp_path / "map"), *options]) == 1
    assert options[-2] in capsys.readouterr().err


def test_build_with_every_published_method_yields_calibrated_map(
    weights, small_scene, small_queries, tmp_path, monkeypatch
):
    @contextmanager
    def start_worker_thread(cache):  # A worker process would train the translator for the unpatched step count.
        with ThreadPoolExecutor(1) as executor:
            yield Worker(executor, cache)

    monkeypatch.setattr(build, "start_worker", start_worker_thread)
    monkeypatch.setitem(PUBLISHED_EFFORTS, "quick", (20, 60))
    torch.save(weights, tmp_path / "start.pt")
    options = (
        "--model",
        "SqueezePoseNet",
        "--loss",
        "learned",
        "--translate",
        "--rounds",
        2,
        "--init",
        tmp_path / "start.pt",
    )
    arguments = "build", small_scene / "capture", "--out", tmp_path / "map", "--effort", "quick", *options
    assert main(list(map(str, arguments))) == 0
    loaded_map = Map.load(tmp_path / "map")
    assert loaded_map.info.items() >= {"model": "squeezeposenet", "loss": "learned", "init": "start.pt"}.items()
    cascade_metrics, regressor_metrics = (
        compute_metrics(
            [EvaluationSample("", query.truth, locate(read_image(query.path), query.camera)) for query in small_queries]
        )
        for locate in (Localizer(loaded_map).locate, Localizer(loaded_map).regress)
    )
    assert cascade_metrics["within_5cm_5deg"] >= 0.9 and cascade_metrics["wrong"] == 0
    assert regressor_metrics["answered"] >= 0.8 and regressor_metrics["inside_95_ellipsoid"] >= 0.85
