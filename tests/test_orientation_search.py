from dataclasses import replace

import cv2
import numpy as np
import pytest

from reloc_core import Map, load_camera
from reloc_core.geometry.camera import Camera
from reloc_core.hypotheses.corner_matching import GRID, compute_support
from reloc_core.hypotheses.guided_matching import find_correlation_peaks
from reloc_core.hypotheses.orientation_search import CONFIDENT_SCORE, OrientationSearch
from reloc_core.imaging.images import read_image, reproject_image
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.poses import compute_pose_error
from reloc_core.refinement.landmark_selection import LandmarkSelector
from reloc_core.refinement.templates import TemplateSampler
from reloc_mapping.capture.trajectory import read_trajectory


def make_texture(height, width):
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(height, width)), (0, 0), 3)
    return cv2.normalize(noise, None, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)


@pytest.fixture(scope="module")
def search(small_map):
    map = Map.load(small_map)
    selector = LandmarkSelector(map.keyframes, map.landmarks)
    return OrientationSearch(map.keyframes, map.landmarks, map.features, selector, TemplateSampler(map.keyframes))


@pytest.fixture(scope="module")
def queries(small_scene, small_map):
    """Gray pyramids, each with its true pose in the map's local frame."""
    directory, local_from_map = small_scene / "query", Map.load(small_map).map_from_local.compute_inverse()
    camera, ground_truth = load_camera(directory / "camera.yaml"), read_trajectory(directory / "truth.txt")
    return [
        (Pyramid(read_image(directory / "images" / name), camera).to_gray(), local_from_map.transform_pose(pose))
        for name, pose in zip(ground_truth.names[:5], ground_truth.poses)
    ]


def add_shadows(image, camera):
    return Pyramid(np.where(np.indices(image.shape).sum(axis=0) // 50 % 2, image, image // 4), camera)


def invert_left_half(image, camera):
    return Pyramid(np.where(np.arange(camera.width) < camera.width // 2, 255 - image, image), camera)


def reproject_to_fisheye(image, camera):
    fisheye_camera = replace(camera, model="equidistant", distortion=(0.0,) * 4)
    return Pyramid(reproject_image(image, camera, fisheye_camera), fisheye_camera)


def is_accurate(results, true_pose):
    return bool(results) and np.less(compute_pose_error(results[0].pose, true_pose), (0.25, 2)).all()


def test_descriptor_compensates_for_scale_and_roll():
    image, center = make_texture(121, 121), np.array([[60.0, 60.0]])
    warped = cv2.warpAffine(image, cv2.getRotationMatrix2D((60, 60), -30, 1.3), (121, 121))
    expected, field = GRID.sample_descriptors(GRID.compute_field(image), center)[0], GRID.compute_field(warped)
    assert expected @ GRID.sample_descriptors(field, center, scale=1.3, roll_degrees=30)[0] > 0.9
    assert expected @ GRID.sample_descriptors(field, center)[0] < 0.5


def test_correlation_peak_has_subpixel_accuracy_and_lies_inside_the_window():
    field, pixels = GRID.compute_field(make_texture(100, 120)), np.array([[50.6, 41.2], [70.0, 60.0]])
    centers = (pixels + np.array([[3, -4], [10, 0]])) / 2
    dense_descriptors, descriptors = GRID.extract_dense_descriptors(field, 2), GRID.sample_descriptors(field, pixels)
    indices, positions, _ = find_correlation_peaks(dense_descriptors, descriptors, centers)
    assert indices.tolist() == [0]
    assert 2 * positions == pytest.approx(pixels[:1], abs=0.3)


def test_outliers_have_less_support_than_consistent_matches():
    first, outliers = np.random.default_rng(0).uniform(0, 100, (2, 30, 2)) @ (1, 1j)
    support = compute_support(first, np.r_[first[:20] + 40, 3 * outliers[20:]])
    assert support[:20].min() > support[20:].max()


@pytest.mark.parametrize("transform", [add_shadows, invert_left_half, reproject_to_fisheye])
def test_search_finds_most_poses(search, queries, transform):
    assert sum(is_accurate(search(transform(pyramid[0], pyramid.camera)), pose) for pyramid, pose in queries) >= 4


def test_search_is_deterministic(search, queries):
    pyramid, _ = queries[0]
    assert np.array_equal(search(pyramid)[0].pose, search(pyramid)[0].pose)


def test_prior_recovers_an_upside_down_image(search, queries):
    pyramid, true_pose = queries[0]
    camera = pyramid.camera
    camera = replace(camera, cx=camera.width - 1 - camera.cx, cy=camera.height - 1 - camera.cy)
    expected = true_pose @ np.diag([-1, -1, 1, 1])
    results = search(Pyramid(cv2.flip(pyramid[0], -1), camera), [expected])
    assert is_accurate(results, expected)


def test_score_separates_the_image_from_its_mirror_image(search, queries):
    pyramid, true_pose = queries[0]
    mirrored_results = search(pyramid.flip_horizontally(), [true_pose])
    assert search(pyramid, [true_pose])[0].score > CONFIDENT_SCORE
    assert all(result.score < CONFIDENT_SCORE for result in mirrored_results)


@pytest.mark.parametrize("image", [np.zeros((120, 160), np.uint8), make_texture(240, 320), make_texture(16, 9000)])
def test_unrelated_image_has_no_plausible_pose(search, queries, image):
    (height, width), (_, prior) = image.shape, queries[0]
    results = search(Pyramid(image, Camera(width, height, 250, 250, width / 2, height / 2)), [prior])
    assert all(result.score < 1 for result in results)
