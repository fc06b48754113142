from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from reloc_core import Localizer, Map
from reloc_core.geometry.uncertainty import average_poses
from reloc_core.hypotheses.retrieval import CUE_WEIGHTS, Retriever, compute_color_histogram
from reloc_core.imaging.images import read_image
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.map.layers import Gallery
from reloc_core.poses import apply_pose_delta, compute_pose_delta, compute_pose_error, make_pose
from reloc_mapping.evaluation.metrics import EvaluationSample, compute_metrics
from reloc_mapping.learning.examples import encode_jpeg, make_centered_camera
from reloc_mapping.learning.models import COARSE_PRIOR
from reloc_mapping.stages.gallery import build_gallery
from reloc_node.common.messages import parse_estimate
from reloc_node.harness.mock_camera import MockCamera, read_queries
from reloc_node.harness.node_harness import NodeTestHarness

CAMERA = make_centered_camera(32, 24, 30)


def make_color_retriever(images, poses):
    color_histograms = np.stack([compute_color_histogram(image) for image in images], axis=1)
    gallery = Gallery(
        CAMERA,
        np.array(poses),
        np.zeros((1, 128), np.uint8),
        np.zeros((1, len(images)), np.uint8),
        color_histograms,
        COARSE_PRIOR,
    )
    return Retriever(gallery, depth=2.0, cues=["colours"])


@given(st.integers(0, 999))
def test_retriever_compares_colors_by_chi_squared_distance(seed):
    rng = np.random.default_rng(seed)
    images = [rng.integers(0, rng.integers(40, 160), (24, 32, 3), np.uint8) for _ in range(4)]
    view_indices, similarities = make_color_retriever(images, [np.eye(4)] * 4).find_nearest_views(
        Pyramid(images[0], CAMERA), 4
    )
    histograms = np.array(
        [np.histogramdd(image.reshape(-1, 3), 8, [(0, 256)] * 3)[0].ravel() / (24 * 32) for image in images]
    )
    distances = 0.5 * ((histograms - histograms[0]) ** 2 / (histograms + histograms[0] + 1e-12)).sum(axis=1)
    assert np.allclose(similarities / CUE_WEIGHTS["colours"], 1 - distances[view_indices], atol=0.02)


def test_retriever_selects_one_cluster_and_inflates_covariance_when_views_are_aliased():
    image, poses = np.full((24, 32, 3), 90, np.uint8), [make_pose(np.eye(3), [x, 0, 0]) for x in (0, 0.2, 0.4, 9, 9.2)]
    estimate = make_color_retriever([image] * 5, poses)(Pyramid(image, CAMERA))
    assert np.allclose(estimate.pose[:3, 3], [0.2, 0, 0])
    assert estimate.covariance_terms[0, 0, 0] > 25 and estimate.inlier_ratio == pytest.approx(
        0.6 * CUE_WEIGHTS["colours"]
    )


@given(st.integers(0, 999))
def test_average_poses_expresses_covariance_in_map_axes(seed):
    rng = np.random.default_rng(seed)
    mean_pose, delta = (
        make_pose(Rotation.from_quat(rng.normal(size=4)).as_matrix(), rng.normal(size=3)),
        rng.normal(0, 0.1, 6),
    )
    poses = np.array([apply_pose_delta(mean_pose, delta), apply_pose_delta(mean_pose, -delta)])
    estimate = average_poses(poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3]), np.ones(2), depth=1.0)
    assert np.allclose(compute_pose_delta(estimate.pose, mean_pose), 0, atol=1e-9)
    assert np.allclose(estimate.covariance_terms[0], np.outer(delta, delta))


def test_retrieval_covariance_covers_error_and_mirrored_images_are_rejected(small_map, small_queries):
    localizer, images = Localizer.load(small_map, "retrieval"), [read_image(query.path) for query in small_queries]
    samples = [
        EvaluationSample("", query.truth, localizer.locate(image, query.camera))
        for query, image in zip(small_queries, images)
    ]
    metrics = compute_metrics(samples)
    assert metrics["answered"] >= 0.8 and metrics["inside_95_ellipsoid"] >= 0.85
    assert 0.05 < metrics["median_error"] < min(1.5, metrics["median_sigma"])
    assert not any(localizer.locate(cv2.flip(image, 1), small_queries[0].camera).ok for image in images[::3])


def test_rendered_views_reduce_retrieval_error_when_coverage_is_low(small_map, small_scene):
    loaded_map = Map.load(small_map)
    full_gallery = loaded_map.gallery
    pose_differences = np.abs(full_gallery.poses[:, None] - loaded_map.local_poses).max(axis=(2, 3))
    captured_mask = pose_differences.min(axis=1) < 1e-5
    assert captured_mask.sum() == len(loaded_map.frame_names)
    captured_gallery = replace(
        full_gallery,
        poses=full_gallery.poses[captured_mask],
        word_histograms=full_gallery.word_histograms[:, captured_mask],
        color_histograms=full_gallery.color_histograms[:, captured_mask],
    )
    queries = [
        (Pyramid(read_image(query.path), query.camera), query.truth) for query in read_queries(small_scene / "low")
    ]

    def compute_median_error(gallery):
        retriever = Retriever(gallery, loaded_map.depth)
        return np.median(
            [
                compute_pose_error(loaded_map.map_from_local.transform_pose(retriever(pyramid).pose), pose)
                for pyramid, pose in queries
            ],
            axis=0,
        )

    assert (compute_median_error(full_gallery) < compute_median_error(captured_gallery)).all()


def test_retriever_distinguishes_featureless_views_by_color(examples):
    uniform_examples = [
        replace(example, jpeg=encode_jpeg(0 * example.image + 16 + 64 * index))
        for index, example in enumerate(examples[:4])
    ]
    retriever = Retriever(build_gallery(uniform_examples, uniform_examples[0].camera, seed=0), depth=1.0)
    assert retriever.find_nearest_views(Pyramid(uniform_examples[2].image, uniform_examples[2].camera), 1)[0] == [2]


def test_node_publishes_retrieval_pose(small_map, easy_query):
    with NodeTestHarness() as harness:
        harness.start_node("relocalizer", map=small_map, method="retrieval")
        response = MockCamera(harness).send_and_wait(*easy_query.make_messages())
    expected = Localizer.load(small_map, "retrieval").locate(read_image(easy_query.path), easy_query.camera)
    pose, covariance = parse_estimate(response.pose)
    assert response.status.source == "retrieval" and response.compute_error(easy_query.truth)[0] < 3
    np.testing.assert_allclose(pose, expected.map_from_camera, atol=1e-5)
    np.testing.assert_allclose(covariance, expected.covariance, atol=1e-5)
