from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from reloc_core import Camera, Motion, RelocError
from reloc_core.geometry.patch_alignment import (
    PATCH_SIZE_PIXELS,
    align_patches,
    compute_whitening,
    crop_patches,
    extract_patches,
    invert_matrices,
)
from reloc_core.geometry.pnp import refine_pose, solve_local_ransac, solve_pnp_ransac
from reloc_core.hypotheses.network import warp_to_camera
from reloc_core.imaging.images import convert_to_gray
from reloc_core.imaging.pyramid import Pyramid, compute_level_camera
from reloc_core.poses import (
    Similarity,
    apply_pose_delta,
    compute_pose_delta,
    compute_pose_error,
    interpolate_poses,
    invert_pose,
    make_pose,
    normalize_vectors,
    transform_points,
)

rngs = st.integers(0, 2**31).map(np.random.default_rng)
CAMERAS = [
    Camera(640, 480, 500, 540, 300, 250),
    Camera(640, 480, 500, 540, 300, 250, "plumb_bob", (-0.2, 0.05, 0.002, -0.001, 0.0)),
    Camera(640, 480, 500, 540, 300, 250, "rational_polynomial", (0.26, 0.11, -0.001, 0.0, 0.28, 0.25, 0.19, 0.11)),
    Camera(640, 480, 330, 320, 300, 250, "equidistant", (0.016, -0.015, 0.01, -0.007)),
]


def sample_pose(rng):
    return make_pose(Rotation.from_quat(rng.normal(size=4)).as_matrix(), rng.normal(0, 5, 3))


def sample_visible_points(rng, point_count):
    return np.c_[rng.uniform(-0.5, 0.5, (point_count, 2)), np.ones(point_count)] * rng.uniform(1, 6, (point_count, 1))


@given(rngs)
def test_compute_pose_delta_inverts_apply_pose_delta(rng):
    pose, delta = sample_pose(rng), rng.uniform(-1, 1, 6)
    assert np.allclose(compute_pose_delta(apply_pose_delta(pose, delta), pose), delta)
    assert np.allclose(invert_pose(pose) @ pose, np.eye(4))


def test_interpolate_poses_keeps_constant_velocity_between_and_beyond_poses():
    poses = [apply_pose_delta(np.eye(4), step * np.array([1, 2, 3, 0.1, -0.2, 0.3])) for step in range(1, 5)]
    np.testing.assert_allclose([interpolate_poses(poses[0], poses[2], step / 2) for step in range(4)], poses)


def test_normalize_vectors_keeps_zero_vector_and_data_type():
    actual = normalize_vectors(np.array([[3, 4], [0, 0]], np.float32))
    np.testing.assert_array_equal(actual, np.array([[0.6, 0.8], [0, 0]], np.float32), strict=True)


@given(rngs)
def test_similarity_transforms_covariance_consistently_with_errors(rng):
    similarity = Similarity(rng.uniform(0.1, 10), sample_pose(rng)[:3, :3], rng.normal(0, 100, 3))
    pose, delta = sample_pose(rng), rng.normal(0, 0.1, 6)
    error = compute_pose_delta(
        similarity.transform_pose(apply_pose_delta(pose, delta)), similarity.transform_pose(pose)
    )
    assert np.allclose(similarity.transform_covariance(np.outer(delta, delta)), np.outer(error, error))
    assert np.allclose((similarity.compute_inverse() @ similarity).transform_pose(pose), pose)


@given(rngs, st.sampled_from(CAMERAS))
def test_project_points_matches_opencv_and_unproject_pixels_inverts_it(rng, camera):
    points, zero_vector = sample_visible_points(rng, 20), np.zeros(3)
    project_with_opencv = cv2.fisheye.projectPoints if camera.model == "equidistant" else cv2.projectPoints
    expected = project_with_opencv(
        points[None], zero_vector, zero_vector, camera.matrix, np.array(camera.distortion or [0.0] * 5)
    )[0]
    assert np.allclose(camera.project_points(points), expected.reshape(-1, 2), atol=1e-6)
    assert np.allclose(camera.unproject_pixels(camera.project_points(points)), points / points[:, 2:], atol=1e-6)


def test_is_in_frustum_rejects_points_beyond_monotonic_distortion_range():
    camera, off_axis_points = (
        Camera(640, 480, 500, 500, 320, 240, "plumb_bob", (-0.3, 0, 0, 0, 0)),
        np.array([[1.8, 0, 1]]),
    )
    assert 0 < camera.project_points(off_axis_points)[0, 0] < 640
    assert not camera.is_in_frustum(off_axis_points)[0]


def test_adapt_to_image_size_applies_roi_then_binning_then_scale():
    camera = Camera(1280, 960, 1000, 1000, 639.5, 479.5, binning=(2, 2), roi=(240, 280, 800, 400))
    assert camera.adapt_to_image_size(400, 200) == Camera(400, 200, 500, 500, 199.5, 99.5)
    assert camera.adapt_to_image_size(200, 100) == Camera(200, 100, 250, 250, 99.5, 49.5)
    assert camera.adapt_to_image_size(1280, 960) == camera.to_pinhole()
    with pytest.raises(RelocError, match="no scaling"):
        camera.adapt_to_image_size(400, 300)


def test_adapt_to_image_size_applies_roi_to_full_size_image():
    camera = Camera(640, 480, 500, 500, 319.5, 239.5)
    assert replace(camera, roi=(160, 120, 320, 240)).adapt_to_image_size(640, 480) == replace(camera, fx=1000, fy=1000)
    assert replace(camera, roi=(160, 120, 640, 480)).adapt_to_image_size(640, 480) == camera
    with pytest.raises(RelocError, match="ROI of 640×340"):
        replace(camera, roi=(0, 70, 640, 340)).adapt_to_image_size(640, 480)


@given(st.integers(33, 700), st.integers(33, 700), st.integers(0, 4))
def test_pyramid_level_size_matches_level_camera(width, height, level):
    camera = Camera(width, height, 400, 400, 10, 10)
    assert (
        Pyramid(np.zeros((height, width), np.uint8), camera)[level].shape[::-1]
        == compute_level_camera(camera, level).size
    )


@pytest.mark.parametrize("size", [(3841, 2161), (8001, 3001)])
def test_large_pyramid_level_is_decimated_from_its_source(size):
    image = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    pyramid = Pyramid(image, Camera(*size, 3000, 3000, 1000, 1000))
    assert np.array_equal(pyramid[1], image[::2, ::2])
    assert np.array_equal(pyramid.flip_horizontally().to_gray()[1], convert_to_gray(image)[::2, ::-2])
    assert pyramid.to_gray()[3].shape[::-1] == compute_level_camera(pyramid.camera, 3).size


@given(st.integers(200, 2500), st.integers(200, 1500))
def test_warped_image_keeps_rays_at_any_source_size(width, height):
    source = Camera(width, height, max(width, height), max(width, height), width / 2, height / 2)
    target = Camera(16, 8, 120, 120, 7.5, 3.5)
    ramp = np.tile((np.arange(width, dtype=np.float32) - source.cx) / source.fx, (height, 1))
    warped = warp_to_camera(target, Pyramid(ramp, source))[0]
    assert np.allclose(warped * target.fx + target.cx, np.arange(target.width), atol=0.05)


@given(rngs)
def test_local_ransac_fits_majority_when_other_points_have_moved(rng):
    pose, camera_points = sample_pose(rng), sample_visible_points(rng, 100)
    points, rays = transform_points(pose, camera_points), camera_points / camera_points[:, 2:]
    rays[:35, 0] += 0.01
    compromise = refine_pose(pose, points, rays, np.tile(np.eye(2), (100, 1, 1)), iteration_count=3).pose
    solved_pose, inlier_mask = solve_local_ransac(compromise, points, rays, 0.001)
    assert inlier_mask[35:].all() and inlier_mask[:35].sum() <= 1
    assert compute_pose_error(solved_pose, pose)[1] < 0.02 < compute_pose_error(compromise, pose)[1]


@given(rngs, st.booleans())
def test_pnp_recovers_pose_despite_outliers(rng, use_usac):
    pose, camera_points = sample_pose(rng), sample_visible_points(rng, 120)
    points, rays = transform_points(pose, camera_points), camera_points / camera_points[:, 2:]
    outlier_count = 90 if use_usac else 40
    rays[:outlier_count, :2] = rng.uniform(-0.5, 0.5, (outlier_count, 2))
    initial_pose, inlier_mask = solve_pnp_ransac(points, rays, 0.005, use_usac)
    solution = refine_pose(
        initial_pose,
        points[inlier_mask],
        rays[inlier_mask],
        np.tile(np.eye(2) * 1e4, (inlier_mask.sum(), 1, 1)),
        iteration_count=6,
    )
    assert compute_pose_error(solution.pose, pose)[0] < 1e-3


def test_refine_pose_covariance_is_large_along_weakly_constrained_axis():
    rng = np.random.default_rng(0)
    points = np.c_[rng.uniform(-2, 2, 50), rng.normal(0, 0.01, 50), np.full(50, 4.0)]  # nearly collinear along x
    solution = refine_pose(np.eye(4), points, points / 4, np.tile(np.eye(2) * 500, (50, 1, 1)), iteration_count=1)
    assert solution.covariance[1, 1] > 100 * solution.covariance[0, 0]


def sample_image_and_templates(rng):
    image = cv2.normalize(cv2.GaussianBlur(rng.random((80, 80)), (0, 0), 1.8), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    true_pixels = rng.uniform(20, 60, (20, 2))
    templates = np.array(
        [
            cv2.getRectSubPix(image, (PATCH_SIZE_PIXELS + 2,) * 2, tuple(center), patchType=cv2.CV_32F)
            for center in true_pixels
        ]
    )
    return image, true_pixels, templates


@given(rngs)
def test_align_patches_converges_when_templates_are_noisy(rng):
    """Noise shortens each step, so one iteration from a whole pixel would leave a bias toward that pixel."""
    image, true_pixels, templates = sample_image_and_templates(rng)
    templates += rng.normal(0, 12, templates.shape)
    pixels = align_patches(templates, image, true_pixels, iteration_count=5).pixels
    next_pixels = align_patches(templates, image, pixels, iteration_count=1).pixels
    assert np.median(np.abs(next_pixels - pixels)) < 0.006


@given(rngs)
def test_align_patches_reaches_subpixel_accuracy_despite_gain_and_bias(rng):
    image, true_pixels, templates = sample_image_and_templates(rng)
    alignment = align_patches(
        templates * 0.4 + 30, image, true_pixels + rng.uniform(-1.5, 1.5, true_pixels.shape), iteration_count=6
    )
    assert np.median(np.abs(alignment.pixels - true_pixels)) < 0.05
    assert np.median(alignment.ncc_scores) > 0.98


@given(rngs)
def test_crop_patches_equals_interpolation_at_returned_centers_also_outside_image(rng):
    image, pixels = rng.integers(0, 256, (30, 40), np.uint8), rng.uniform(-30, 70, (50, 2))
    patches, centers = crop_patches(image, pixels)
    assert np.abs(centers - pixels).max() <= 0.5
    np.testing.assert_array_equal(patches, extract_patches(image, centers))


@given(rngs)
def test_compute_pose_error_equals_norms_of_pose_delta(rng):
    pose, reference = (make_pose(Rotation.random(rng=rng).as_matrix(), rng.normal(size=3)) for _ in range(2))
    distance, angle = np.linalg.norm(compute_pose_delta(pose, reference).reshape(2, 3), axis=1)
    assert compute_pose_error(pose, reference) == pytest.approx((distance, np.degrees(angle)))


@pytest.mark.parametrize("size", [(640, 480), (2561, 1601)])
def test_pyramid_levels_keep_pixel_centers_when_filtered_or_decimated(size):
    camera, image = Camera.from_image_size(*size), np.zeros((size[1], size[0], 3), np.uint8)
    image[400 - 12 : 400 + 13, 320 - 12 : 320 + 13] = 255
    for pyramid in (color_pyramid := Pyramid(image, camera)), color_pyramid.to_gray():
        moments = cv2.moments(np.atleast_3d(pyramid[2])[..., 0])
        assert (moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]) == pytest.approx((80, 100))


@given(rngs)
def test_closed_form_2x2_inverse_and_whitening_match_lapack(rng):
    matrices = rng.normal(size=(5, 2, 2))
    covariance = matrices @ matrices.transpose(0, 2, 1) + 0.01 * np.eye(2)
    assert np.allclose(invert_matrices(matrices), np.linalg.inv(matrices))
    assert np.allclose(compute_whitening(covariance) @ covariance @ compute_whitening(covariance), np.eye(2))


@given(rngs)
def test_motion_extrapolates_constant_velocity(rng):
    pose, relative_pose = (apply_pose_delta(np.eye(4), rng.normal(size=6)) for _ in range(2))
    motion = Motion()
    motion.add(pose)
    assert np.allclose(motion.expected, pose)
    motion.add(pose @ relative_pose)
    assert np.allclose(motion.expected, pose @ relative_pose @ relative_pose)
    motion.add(None)
    assert motion.expected is None


@given(rngs)
def test_refine_pose_covariance_is_not_dominated_by_one_near_point(rng):
    wall_points = np.c_[rng.uniform(-10, 10, (60, 2)), np.full(60, 30.0)]

    def compute_x_sigma(points):
        whitening = np.tile(500 * np.eye(2), (len(points), 1, 1))
        return np.sqrt(
            refine_pose(np.eye(4), points, points / points[:, 2:], whitening, iteration_count=1).covariance[0, 0]
        )

    assert compute_x_sigma(np.vstack([wall_points, [0.5, 1.0, 4.0]])) > 0.5 * compute_x_sigma(wall_points)
    assert compute_x_sigma(np.vstack([wall_points, [0.1, 0.2, rng.uniform(0.5, 4)]])) > 0.5 * compute_x_sigma(
        wall_points
    )
