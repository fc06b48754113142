"""The correction of a calibration, and the selection among fault models."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reloc_core import Camera
from reloc_core.geometry.correction import PARAMETER_COUNT, Correction
from reloc_core.verification.fault_models import Likelihood, compute_posterior
from reloc_core.verification.intrinsics import compute_ray_jacobian

CAMERAS = [
    Camera(640, 480, 520, 510, 322, 236),
    Camera(640, 480, 520, 520, 320, 240, "plumb_bob", (-0.2, 0.05, 0.002, -0.001, 0.0)),
    Camera(640, 480, 400, 400, 320, 240, "equidistant", (0.016, -0.015, 0.01, -0.007)),
]
PARAMETER_LIMITS = Correction(0.2, 0.08, 0.03, 0.03, 0.05, 0.02, 0.003, 0.003, 0.03, 0.02, 0.02, 0.02)
corrections = st.builds(Correction, *(st.floats(-limit, limit) for limit in PARAMETER_LIMITS))
PIXELS = np.mgrid[40:600:7j, 40:440:5j].reshape(2, -1).T


@given(st.sampled_from(CAMERAS), corrections)
def test_unproject_pixels_inverts_corrected_projection(camera, correction):
    camera = replace(camera, correction=correction)
    np.testing.assert_allclose(camera.project_points(camera.unproject_pixels(PIXELS)), PIXELS, atol=0.1)


@given(st.sampled_from(CAMERAS), corrections)
def test_is_in_frustum_is_false_far_outside_corrected_image(camera, correction):
    angles, radii = np.mgrid[0 : 2 * np.pi : 24j, 2.5:40:30j]
    points = np.stack([radii * np.cos(angles), radii * np.sin(angles), np.ones_like(radii)], axis=-1)
    assert not replace(camera, correction=correction._replace(focal=abs(correction.focal))).is_in_frustum(points).any()


@given(st.sampled_from(CAMERAS), st.integers(0, PARAMETER_COUNT - 1))
def test_ray_jacobian_matches_finite_difference(camera, parameter_index):
    rays, step = camera.unproject_pixels(PIXELS), 1e-5
    corrected_camera = replace(camera, correction=Correction(*np.eye(PARAMETER_COUNT)[parameter_index] * step))
    expected = (camera.unproject_pixels(corrected_camera.project_points(rays)) - rays)[:, :2] / step
    np.testing.assert_allclose(compute_ray_jacobian(rays[:, :2], camera)[..., parameter_index], expected, atol=0.01)


def make_likelihood(correction, sigma):
    return Likelihood(np.eye(PARAMETER_COUNT) / sigma**2, np.array(correction) / sigma**2)


@pytest.mark.parametrize(
    "fault", [Correction(), Correction(focal=0.03), Correction(focal=0.3), Correction(aspect=0.1), Correction(k1=-0.2)]
)
def test_posterior_recovers_fault_from_precise_likelihood(fault):
    np.testing.assert_allclose(
        compute_posterior(make_likelihood(fault, 0.001), CAMERAS[0]).parameters, fault, atol=1e-3
    )


def test_posterior_keeps_calibration_and_widens_covariance_when_fault_is_insignificant():
    clean, doubtful = (compute_posterior(make_likelihood(Correction(f), 0.012), CAMERAS[0]) for f in (0.0, 0.03))
    assert not doubtful.parameters[:8].any()
    assert doubtful.covariance[0, 0] > 10 * clean.covariance[0, 0]
