import numpy as np
import pytest
from scipy.stats import spearmanr

from reloc_core import Result
from reloc_core.poses import apply_pose_delta
from reloc_mapping.evaluation.extended_metrics import compute_extended_metrics, compute_rank_correlation
from reloc_mapping.evaluation.metrics import MISSING_IMAGE, EvaluationSample, compute_metrics


def make_offset_pose(meters, radians):
    return apply_pose_delta(np.eye(4), np.array([meters, 0, 0, 0, 0, radians], float))


def make_result(meters, radians, sigma):
    return Result(make_offset_pose(meters, radians), sigma**2 * np.eye(6))


def make_samples(*results):
    return [EvaluationSample("", np.eye(4), result) for result in results]


@pytest.mark.parametrize(
    ("meters", "radians", "sigma", "expected_count"),
    [(0.51, 0, 0.1, 1), (0.49, 0, 0.1, 0), (0, 0.51, 0.1, 1), (0.4, 0.4, 0.1, 0), (0.2, 0.1, 0.001, 0)],
)
def test_overconfident_counts_wrong_poses_outside_five_sigmas(meters, radians, sigma, expected_count):
    metrics = compute_extended_metrics(make_samples(make_result(meters, radians, sigma)))
    assert metrics["overconfident"] == expected_count


@pytest.mark.parametrize(("meters", "radians"), [(0.01, 0.04), (0.04, 0.01)])
def test_sigma_over_error_is_the_larger_of_position_and_rotation(meters, radians):
    samples = make_samples(*(make_result(scale * meters, scale * radians, scale * 0.02) for scale in (1, 2, 7)))
    metrics = compute_extended_metrics(samples)
    assert metrics["sigma_over_error"] == pytest.approx(2 * np.sqrt(3))
    assert metrics["sigma_error_rank"] == pytest.approx(1)
    assert metrics.items() >= compute_metrics(samples).items()


def test_best_guess_metrics_score_rejected_poses_and_latency_omits_missing_images():
    rejections = [
        Result(reason="uncertain", best_guess=make_offset_pose(meters, 0.1), ms=ms)
        for meters, ms in ((1, 100), (2, 200))
    ]
    metrics = compute_extended_metrics(make_samples(*rejections, Result(reason=MISSING_IMAGE)))
    expected = {"best_guess_median_error": 2, "best_guess_median_degrees": np.degrees(0.1), "p99_ms": 199}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert metrics.items() >= {"median_error": None, "overconfident": 0, "sigma_over_error": None}.items()


@pytest.mark.filterwarnings("error")
def test_covariance_metrics_are_none_when_errors_are_zero():
    metrics = compute_extended_metrics(make_samples(*[make_result(0, 0, 0.1)] * 3))
    assert metrics["sigma_over_error"] is None and metrics["sigma_error_rank"] is None


def test_rank_correlation_matches_scipy_when_values_repeat():
    first, noise = np.random.default_rng(0).integers(5, size=(2, 40))
    assert compute_rank_correlation(first, first + noise) == pytest.approx(spearmanr(first, first + noise).statistic)
