import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest

from reloc_core import Camera, Localizer, Map, Motion, RelocError, cascade, load_camera
from reloc_core.coarse_methods import create_regressor
from reloc_core.geometry.uncertainty import PoseEstimate
from reloc_core.hypotheses.generators import Query
from reloc_core.imaging.images import read_image, reproject_image
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.map.layers import Keyframes, Landmarks
from reloc_core.poses import Similarity, apply_pose_delta, compute_pose_error, make_look_at_pose, make_pose
from reloc_mapping.capture.formats import read_capture
from reloc_mapping.capture.trajectory import read_trajectory
from reloc_mapping.evaluation.metrics import EvaluationSample, compute_metrics
from reloc_mapping.learning.augmentation import add_motion_blur, add_noise, jitter_exposure
from reloc_mapping.stages.aliasing import detect_perceptual_aliasing
from reloc_mapping.stages.keyframe_removal import remove_keyframes


@pytest.fixture(scope="module")
def localizer(small_map):
    return Localizer.load(small_map)


@pytest.fixture(scope="module")
def camera(small_scene):
    return load_camera(small_scene / "query/camera.yaml")


@pytest.fixture(scope="module")
def queries(small_scene):
    ground_truth = read_trajectory(small_scene / "query/truth.txt")
    return [
        (read_image(small_scene / "query/images" / name), pose)
        for name, pose in zip(ground_truth.names, ground_truth.poses)
    ]


def evaluate_queries(locate, queries):
    return compute_metrics([EvaluationSample("", pose, locate(image)) for image, pose in queries])


def test_locate_meets_accuracy_and_covariance_coverage_thresholds(localizer, camera, queries):
    metrics = evaluate_queries(lambda image: localizer.locate(image, camera), queries)
    assert metrics["within_5cm_5deg"] >= 0.95
    assert metrics["wrong"] == 0
    assert metrics["inside_95_ellipsoid"] >= 0.85
    assert metrics["median_error"] < metrics["median_sigma"] < 0.02


def test_regress_covariance_covers_pose_error(localizer, camera, queries):
    metrics = evaluate_queries(lambda image: localizer.regress(image, camera), queries)
    assert metrics["answered"] >= 0.5
    assert metrics["inside_95_ellipsoid"] >= 0.85
    assert metrics["median_error"] < 0.5 and metrics["median_degrees"] < 8
    assert metrics["median_error"] < metrics["median_sigma"] < 8 * metrics["median_error"]


@pytest.mark.parametrize(
    "transform_image",
    [
        lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2GRAY),
        lambda image: image.astype(np.uint16) * 16,
        lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2BGRA),
        lambda image: cv2.resize(image, (1280, 960), interpolation=cv2.INTER_CUBIC),
        lambda image: add_motion_blur(image, 0.02, np.random.default_rng(0)),
        lambda image: add_noise(jitter_exposure(image, 0.25, np.random.default_rng(0)), 3, np.random.default_rng(0)),
    ],
    ids=["gray", "12-bit", "alpha", "resized", "blurred", "dark"],
)
def test_locate_handles_converted_and_degraded_images(localizer, camera, queries, transform_image):
    metrics = evaluate_queries(lambda image: localizer.locate(transform_image(image), camera), queries)
    assert metrics["within_5cm_5deg"] >= 0.7
    assert metrics["wrong"] == 0


@pytest.mark.parametrize(
    "target_camera",
    [
        Camera(400, 300, 330, 300, 190, 160),
        Camera(400, 300, 320, 320, 200, 150, "plumb_bob", (-0.2, 0.05, 0.002, -0.001, 0.0)),
        Camera(400, 300, 300, 300, 200, 150, "rational_polynomial", (0.26, 0.11, 0, 0, 0.28, 0.45, 0.19, 0.11)),
        Camera(400, 300, 320, 320, 200, 150, "equidistant", (0.016, -0.015, 0.01, -0.007)),
    ],
    ids=lambda camera: camera.model,
)
def test_locate_is_accurate_for_every_camera_model(localizer, camera, queries, target_camera):
    metrics = evaluate_queries(
        lambda image: localizer.locate(reproject_image(image, camera, target_camera, cv2.INTER_CUBIC), target_camera),
        queries,
    )
    assert metrics["within_5cm_5deg"] >= 0.85
    assert metrics["median_error"] < 0.01


def test_locate_returns_pose_of_unrectified_frame_when_image_is_rectified(localizer, camera, queries):
    (image, pose), rotation = queries[0], cv2.Rodrigues(np.radians([1.0, -3.0, 2.0]))[0]
    rectified_image = cv2.warpPerspective(image, camera.matrix @ rotation @ np.linalg.inv(camera.matrix), camera.size)
    result = localizer.locate(rectified_image, replace(camera, rectification=tuple(rotation.ravel())), near=pose)
    assert result.source == "tracked"
    assert compute_pose_error(result.map_from_camera, pose)[1] < 0.3


def test_locate_discards_tracked_pose_after_scene_cut(localizer, camera, queries):
    for (_, previous_pose), (image, pose) in zip(queries, queries[7:]):
        result = localizer.locate(image, camera, near=previous_pose)
        assert result.ok and compute_pose_error(result.map_from_camera, pose)[0] < 0.05


def test_locate_discards_initial_pose_that_fits_only_far_landmarks(localizer, camera, queries):
    def evaluate_query(image, pose):  # orbiting a point on the far wall displaces only near landmarks
        orbited_pose = make_look_at_pose(pose[:3, 3] + 0.4 * pose[:3, 0], pose[:3, 3] + 5 * pose[:3, 2], -pose[:3, 1])
        return EvaluationSample("", pose, localizer.locate(image, camera, near=orbited_pose))

    assert compute_metrics([evaluate_query(*query) for query in queries])["within_5cm_5deg"] >= 0.95


def test_tracking_does_not_drift_over_long_sequence(localizer, camera, queries):
    (image, pose), motion = queries[0], Motion()
    for _ in range(80):
        result = localizer.locate(image, camera, motion.expected)
        motion.add(result.map_from_camera)
        assert compute_pose_error(result.map_from_camera, pose)[0] < 0.02
        assert np.isclose(np.linalg.det(result.map_from_camera), 1, rtol=0, atol=1e-9)


def test_locate_is_independent_of_earlier_images(small_map, localizer, camera, queries):
    results = [localizer.locate(image, camera) for image, _ in queries]
    assert np.array_equal(Localizer.load(small_map).locate(queries[-1][0], camera).covariance, results[-1].covariance)


def test_localizer_is_thread_safe(small_map, localizer, camera, queries):
    images = [image for image, _ in queries] * 2
    expected = [localizer.locate(image, camera) for image in images]
    shared_localizer = Localizer.load(small_map)  # with empty caches, which the threads fill concurrently
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda image: shared_localizer.locate(image, camera), images))
    assert all(result.ok for result in actual)
    for field in ("map_from_camera", "covariance"):
        np.testing.assert_array_equal(
            *([getattr(result, field) for result in results] for results in (actual, expected))
        )


@pytest.mark.parametrize("method", ["locate", "regress"])
def test_localizer_rejects_blank_and_noise_images(localizer, method):
    locate, noise = getattr(localizer, method), np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
    assert [locate(np.full((240, 320), value, np.uint8)).reason for value in (0, 255)] == ["no_detail"] * 2
    assert not locate(noise).ok


def test_locate_rejects_mirrored_images_and_similar_scene(localizer, camera, queries, other_scene):
    images = [cv2.flip(image, 1) for image, _ in queries]
    images += map(read_image, (other_scene / "medium/images").iterdir())
    # These show a corner with the same door, window and sign as one in the map.
    images += map(read_image, sorted((other_scene / "capture/images").iterdir())[40:45])
    assert not any(localizer.locate(image, camera).ok for image in images)


def test_cascade_rejects_aliased_corner_from_any_nearby_regressor_pose(localizer, other_scene, tmp_path):
    frame, rng = read_capture(other_scene / "capture", tmp_path).frames[43], np.random.default_rng(0)
    pyramid = Pyramid(frame.load_view().image, frame.camera)
    regressor = create_regressor(localizer.map.regressor, localizer.map.depth)
    run_cascade = cascade.Cascade(localizer.map, regressor)
    nearest_pose = run_cascade(Query(pyramid)).estimate.pose
    for delta in rng.normal(0, [0.15] * 3 + [0.02] * 3, (20, 6)):
        coarse_estimate = PoseEstimate(
            apply_pose_delta(nearest_pose, delta), None, inlier_ratio=0.3, depth=1.0, inlier_rays=None
        )
        assert run_cascade(Query(pyramid, regressor_estimate=coarse_estimate)).reason


@pytest.mark.parametrize("method", ["locate", "regress"])
def test_localizer_rejects_image_that_fits_better_when_flipped(localizer, camera, queries, monkeypatch, method):
    """Simulates a symmetric scene, where the mirrored image passes every other check."""
    permissive_thresholds = {"min_inlier_ratio": 0.0, "max_sigma": np.inf, "mirror_inlier_ratio": 1.0}
    model = replace(localizer.map.regressor.uncertainty_model, **permissive_thresholds)
    localizer = Localizer(
        localizer.map.replace_layers(regressor=replace(localizer.map.regressor, uncertainty_model=model))
    )
    monkeypatch.setattr(cascade, "get_rejection_reason", lambda *_: None)
    results = [getattr(localizer, method)(cv2.flip(image, 1), camera) for image, _ in queries]
    assert sum(result.reason == "mirrored" for result in results) > 2 * sum(result.ok for result in results)


def test_locate_rejects_view_of_floor_from_below(localizer, camera, small_scene):
    ground_truth = read_trajectory(small_scene / "low/truth.txt")
    for name, pose in zip(ground_truth.names, ground_truth.poses):
        reflected_pose = np.diag([1, 1, -1, 1]) @ pose @ np.diag([-1, 1, 1, 1])
        assert not localizer.locate(
            cv2.flip(read_image(small_scene / "low/images" / name), 1), camera, reflected_pose
        ).ok


@pytest.mark.parametrize(("occluded_width", "min_located_ratio"), [(60, 0.9), (120, 0.8), (240, 0)])
def test_locate_returns_no_wrong_pose_when_view_is_occluded(
    localizer, camera, queries, occluded_width, min_located_ratio
):
    def locate_occluded(image):
        occluded_image = cv2.rectangle(image.copy(), (0, 0), (occluded_width, 240), (40, 60, 90), cv2.FILLED)
        return localizer.locate(occluded_image, camera)

    metrics = evaluate_queries(locate_occluded, queries)
    assert metrics["wrong"] == 0
    assert metrics["within_10cm_5deg"] >= min_located_ratio


def test_locate_reports_ambiguous_when_map_contains_two_identical_rooms(localizer, camera, queries):
    map, translation = localizer.map, np.array([30.0, 0, 0], np.float32)
    original_keyframes, original_landmarks, features = map.keyframes, map.landmarks, map.features

    def duplicate_array(array, offset=0):
        return np.concatenate([array, array + offset])

    def duplicate_offsets(offsets):
        return np.r_[offsets, offsets[1:] + offsets[-1]]

    keyframes = Keyframes(
        duplicate_array(original_keyframes.ids, len(map.frame_names)),
        duplicate_array(original_keyframes.capture_indices),
        duplicate_array(original_keyframes.submap_indices),
        np.concatenate([original_keyframes.poses, make_pose(np.eye(3), translation) @ original_keyframes.poses]),
        duplicate_array(original_keyframes.cameras),
        duplicate_array(original_keyframes.jpegs),
        duplicate_offsets(original_keyframes.jpeg_offsets),
    )
    landmarks = Landmarks(
        duplicate_array(original_landmarks.keyframe_indices, len(original_keyframes.poses)),
        duplicate_array(original_landmarks.pixels),
        duplicate_array(original_landmarks.points, translation),
        duplicate_array(original_landmarks.normals),
    )
    view_keyframes = features.keyframe_indices
    features = replace(
        features,
        keyframe_indices=np.r_[
            view_keyframes, np.where(view_keyframes < 0, -1, view_keyframes + len(original_keyframes))
        ],
        offsets=duplicate_offsets(features.offsets),
        points=duplicate_array(features.points, translation),
        descriptors=duplicate_array(features.descriptors),
        global_descriptors=duplicate_array(features.global_descriptors),
    )
    duplicated_localizer = Localizer(
        map.replace_layers(
            keyframes=keyframes,
            landmarks=landmarks,
            features=features,
            aliases=detect_perceptual_aliasing(keyframes, landmarks, features),
        )
    )
    assert {duplicated_localizer.locate(image, camera, near=pose).reason for image, pose in queries[:5]} == {
        "ambiguous"
    }
    retrieval_localizer = Localizer(duplicated_localizer.map, "retrieval")
    assert not any(retrieval_localizer.locate(image, camera).ok for image, _ in queries[:3])


def test_remove_keyframes_gives_valid_map_that_locates(localizer, camera, queries, tmp_path):
    map = localizer.map.replace_layers(regressor=None, gallery=None)
    removed_mask = np.arange(len(map.keyframes)) % 4 == 1
    remove_keyframes(map, removed_mask).save(tmp_path / "reduced.reloc")
    reduced_map = Map.load(tmp_path / "reduced.reloc")
    assert dict(reduced_map.layers).keys() == map.layers.keys()  # decodes and validates each layer
    assert reduced_map.keyframes.ids.tolist() == map.keyframes.ids[~removed_mask].tolist()
    assert np.array_equal(reduced_map.keyframes.decode_image(1), map.keyframes.decode_image(2))
    assert (reduced_map.features.keyframe_indices == -1).sum() == (map.features.keyframe_indices == -1).sum() > 0
    reduced_localizer = Localizer(reduced_map)
    metrics = evaluate_queries(lambda image: reduced_localizer.locate(image, camera), queries)
    assert metrics["within_5cm_5deg"] >= 0.85 and metrics["wrong"] == 0 and metrics["median_error"] < 0.01


def test_locate_returns_pose_in_new_frame_when_map_is_transformed(localizer, camera, queries, tmp_path):
    new_from_map = Similarity(2.5, cv2.Rodrigues(np.array([0.3, -1.0, 0.5]))[0], np.array([5e5, 5.4e6, 100]))
    localizer.map.transform_frame(new_from_map, metric=True).save(tmp_path / "moved.reloc")
    original_result, transformed_result = (
        map_localizer.locate(queries[0][0], camera)
        for map_localizer in (localizer, Localizer.load(tmp_path / "moved.reloc"))
    )
    assert np.allclose(
        transformed_result.map_from_camera,
        new_from_map.transform_pose(original_result.map_from_camera),
        rtol=0,
        atol=1e-6,
    )
    assert np.allclose(
        transformed_result.covariance, new_from_map.transform_covariance(original_result.covariance), atol=1e-15
    )


def test_regress_returns_no_false_pose_when_field_of_view_is_narrow(localizer, camera, queries):
    narrow_camera = camera.crop_intrinsics(112, 84, 96, 72)
    assert not any(localizer.regress(cv2.flip(image[84:156, 112:208], 0), narrow_camera).ok for image, _ in queries)


@pytest.mark.parametrize(
    "invalid_arguments",
    [{"image": None}, {"camera": "camera.yaml"}, {"near": np.eye(3)}, {"near": np.full((4, 4), np.nan)}],
)
def test_locate_raises_reloc_error_for_invalid_arguments(localizer, camera, queries, invalid_arguments):
    with pytest.raises(RelocError):
        localizer.locate(**{"image": queries[0][0], "camera": camera} | invalid_arguments)


def test_locate_accepts_distortion_as_opencv_array(localizer, camera, queries):
    assert localizer.locate(queries[0][0], replace(camera, distortion=np.zeros((1, 5)))).ok


def test_locate_raises_when_aspect_ratio_differs_from_calibration(localizer, camera):
    with pytest.raises(RelocError, match="no scaling"):
        localizer.locate(np.zeros((240, 240), np.uint8), camera)


def test_map_round_trips_byte_for_byte(small_map, tmp_path):
    Map.load(small_map).save(tmp_path / "again.reloc")
    assert (tmp_path / "again.reloc").read_bytes() == small_map.read_bytes()


def test_locate_command_imports_no_mapping_library(small_map, small_scene):
    arguments = ["locate", str(small_map), str(small_scene / "query")]
    program = f"import sys; from reloc_cli.cli import main; main({arguments}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "onnxruntime" in modules
    assert not {"torch", "open3d", "pycolmap", "moderngl", "tqdm"} & set(modules)


def test_locate_rejects_real_images_of_other_scenes(localizer, data):
    for query_directory in (data / "scenes/kitchen/query", data / "scenes/courtyard/query"):
        camera = load_camera(query_directory / "camera.yaml")
        assert not any(
            localizer.locate(read_image(path), camera).ok for path in sorted(query_directory.glob("images/*"))[::10]
        )
