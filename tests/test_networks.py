"""Each network: its ONNX export, its losses, and its integration with the cascade and the node."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from geometry_msgs.msg import PoseWithCovarianceStamped
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from reloc_core import Localizer, Map
from reloc_core.geometry.uncertainty import UncertaintyModel
from reloc_core.hypotheses.network import create_inference_session, make_dropout_masks, normalize_image
from reloc_core.imaging.images import read_image
from reloc_core.poses import compute_pose_error
from reloc_mapping.learning.examples import TrainingExample, make_centered_camera
from reloc_mapping.learning.models import LOSSES, MODELS
from reloc_mapping.learning.networks.base import Batch
from reloc_mapping.learning.networks.losses import PoseLoss
from reloc_mapping.learning.settings import BuildSettings
from reloc_mapping.learning.training import trainer
from reloc_mapping.learning.training.export import export_onnx
from reloc_node.common.messages import parse_estimate
from reloc_node.harness.mock_camera import MockCamera
from reloc_node.harness.node_harness import NodeTestHarness

CAMERA = make_centered_camera(64, 48, 50)
SCENE_SIZE_FACTOR = 2  # so that the anchor tables are large enough to be candidates for float16
DIRECT_MODELS = [name for name, model in MODELS.items() if model.is_direct]
PERMISSIVE_CALIBRATION = UncertaintyModel(
    (1.0, 1.0, 1.0), inlier_ratio_exponent=1.0, min_inlier_ratio=0.0, max_sigma=1e9
)


def train_network(
    examples, settings, step_count, checkpoint_directory, camera=CAMERA, batch_size=2, peak_learning_rate_scale=1.0
):
    model_trainer = trainer.Trainer(examples, camera, SCENE_SIZE_FACTOR, settings)
    schedule = peak_learning_rate_scale * trainer.make_schedule(step_count)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_trainer.network, "batch_size", batch_size)
        model_trainer.train_network(lambda step: (examples, []), schedule, checkpoint_directory / "checkpoint")
    return model_trainer


@pytest.mark.parametrize("model", MODELS)
def test_onnx_export_matches_torch(examples, tmp_path, model):
    model_trainer, rng = train_network(examples, BuildSettings(model=model), 1, tmp_path), np.random.default_rng(0)
    network, camera = model_trainer.network, model_trainer.network.make_input_camera(CAMERA)
    width, height = network.input_size or camera.size
    images = np.array([normalize_image(example.image, (width, height)) for example in examples[:3]]).transpose(
        0, 3, 1, 2
    )
    # Use nonzero output layers and fitted batch norm statistics, as after training, so that the trunk affects outputs.
    for name, layer in network.named_modules():
        layer.momentum = 1.0
        if "output" in name and isinstance(layer, torch.nn.Linear):
            layer.reset_parameters()
        if isinstance(layer, torch.nn.BatchNorm2d):
            # With zero biases, a deep untrained network is chaotic: torch's float32 and float64 results differ by 0.2%.
            torch.nn.init.uniform_(layer.bias, 0.5, 1.5)
    for weight in network.parameters():  # an untrained network amplifies float16 rounding errors
        weight.data = weight.data.half().float()
    image_tensor = torch.from_numpy(images).to(model_trainer.device)
    (network.compute_descriptors if MODELS[model].is_direct else network.extract_features)(image_tensor)
    session, masks = (
        create_inference_session(export_onnx(network, CAMERA)),
        make_dropout_masks(rng.random((5, network.mask_width)), 0.1),
    )
    first_outputs, second_outputs = (session.run(None, {"image": image[None], "masks": masks}) for image in images[:2])
    other_inputs = torch.from_numpy(masks), *network.make_default_inputs(camera).values()
    expected_outputs = network.eval()(image_tensor[:1], *(tensor.to(model_trainer.device) for tensor in other_inputs))
    for actual_output, other_image_output, expected_output in zip(
        first_outputs, second_outputs, expected_outputs, strict=True
    ):
        assert (
            np.quantile(np.abs(actual_output - expected_output.detach().cpu().numpy()), 0.9)
            < 0.01 * np.abs(actual_output - other_image_output).mean()
        )
    assert first_outputs[-1].std(axis=0 if MODELS[model].is_direct else 1).max() > 0  # dropout is active


def test_networks_match_published_sizes(examples):
    squeezeposenet_trainer, densepose_trainer = (
        trainer.Trainer(examples, CAMERA, 1, BuildSettings(model=model))
        for model in ("squeezeposenet", "depth-densepose")
    )
    assert len(squeezeposenet_trainer.export_onnx()) < 5e6
    assert sum(weight.numel() for weight in densepose_trainer.network.parameters()) == pytest.approx(5.6e6, rel=0.02)


@pytest.mark.parametrize("loss", LOSSES)
@given(seed=st.integers(0, 999))
def test_pose_loss_is_minimal_at_ground_truth_and_invariant_to_quaternion_sign(loss, seed):
    rng, poses = np.random.default_rng(seed), np.tile(np.eye(4), (3, 1, 1))
    rotations, poses[:, :3, 3] = Rotation.from_quat(rng.normal(size=(3, 4))), rng.normal(size=(3, 3))
    poses[:, :3, :3], points = rotations.as_matrix(), torch.tensor(rng.normal(0, 4, (3, 20, 3)))
    positions, quaternions = torch.tensor(poses[:, :3, 3]), torch.tensor(rotations.as_quat())
    batch = Batch(None, points, torch.ones(3, 20), None, torch.tensor(poses), quaternions, None)
    perturbed_quaternions = torch.tensor((rotations * Rotation.from_rotvec([0.05, 0, 0])).as_quat())

    def compute_loss(positions, quaternions):
        return PoseLoss(loss, None, 2.0)(positions, quaternions, batch).item()

    min_loss = compute_loss(positions, quaternions)
    assert loss == "learned" or min_loss == pytest.approx(0, abs=1e-9)
    assert compute_loss(positions + 0.05, quaternions) > min_loss + 0.005
    assert (
        compute_loss(positions, perturbed_quaternions) == pytest.approx(compute_loss(positions, -perturbed_quaternions))
        and compute_loss(positions, perturbed_quaternions) > min_loss + 0.005
    )


@pytest.mark.parametrize("loss", LOSSES)
def test_pose_loss_decreases_during_training(examples, tmp_path, loss):
    losses = train_network(
        examples[::7], BuildSettings(model="squeezeposenet", loss=loss), 40, tmp_path, batch_size=8
    ).losses
    assert np.mean(losses[-8:]) < np.mean(losses[:4]) - 0.03


@pytest.fixture(scope="module")
def make_direct_map(small_map, capture, easy_query, tmp_path_factory):
    """A factory of small maps whose direct network returns approximately `easy_query`'s pose for any image."""
    loaded_map = Map.load(small_map)
    pose = loaded_map.map_from_local.compute_inverse().transform_pose(easy_query.truth)
    example = replace(
        TrainingExample.from_view(capture.frames[0].load_view(80), is_rendered=False), map_from_camera=pose
    )

    def make_map(model, uncertainty_model=PERMISSIVE_CALIBRATION):
        network = train_network(
            [example], BuildSettings(model=model), 2, tmp_path_factory.mktemp("direct"), peak_learning_rate_scale=0.01
        ).export_onnx()
        return loaded_map.replace_layers(
            regressor=replace(
                loaded_map.regressor, network=network, is_direct=True, uncertainty_model=uncertainty_model
            )
        )

    return make_map


@pytest.mark.parametrize("model", DIRECT_MODELS)
def test_direct_network_initializes_cascade_in_node(make_direct_map, easy_query, tmp_path, model):
    make_direct_map(model).save(tmp_path / "direct.reloc")
    with NodeTestHarness() as harness:
        harness.start_node("relocalizer", map=tmp_path / "direct.reloc", max_repeats=0, track=False)
        cnn_poses, mock_camera = (
            harness.collect_messages(PoseWithCovarianceStamped, "reloc/cnn_pose"),
            MockCamera(harness),
        )
        responses = [
            mock_camera.send_and_wait(*easy_query.make_messages(), 10.0 + step, retry_seconds=60) for step in range(3)
        ]
        harness.wait_until(lambda: cnn_poses, "a pose on reloc/cnn_pose")
    assert responses[-1].status.source == "refined" and responses[-1].compute_error(easy_query.truth)[0] < 0.02
    pose, covariance = parse_estimate(cnn_poses[-1])
    assert compute_pose_error(pose, easy_query.truth)[0] < 0.3 and np.linalg.eigvalsh(covariance).min() > 0.5


def test_direct_network_rejects_other_scenes_and_mirrored_images(make_direct_map, small_queries, other_scene):
    localizer, camera = Localizer(make_direct_map("squeezeposenet"), "regressor"), small_queries[0].camera
    positive_images = [read_image(query.path) for query in small_queries[::3]]
    negative_images = [
        *(cv2.flip(image, 1) for image in positive_images),
        *map(read_image, sorted(other_scene.glob("medium/images/*"))[::3]),
    ]
    assert np.mean([localizer.locate(image, camera).source == "regressor" for image in positive_images]) > 0.8
    assert not any(localizer.locate(image, camera).ok for image in negative_images)


def test_direct_pose_is_disputed_when_far_outside_its_covariance(make_direct_map, small_queries, easy_query):
    narrow_calibration = replace(PERMISSIVE_CALIBRATION, weights=(1.0, 1e-3, 1e-3))
    localizer = Localizer(make_direct_map("squeezeposenet", narrow_calibration), "regressor")
    farthest_query = max(small_queries, key=lambda query: compute_pose_error(query.truth, easy_query.truth)[0])
    near_result, far_result = (
        localizer.locate(read_image(query.path), query.camera) for query in (easy_query, farthest_query)
    )
    assert near_result.ok and near_result.inliers > 20
    assert far_result.reason == "disputed" and far_result.best_guess is not None
