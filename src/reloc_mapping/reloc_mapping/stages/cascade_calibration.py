"""Calibrating the cascade's covariance, by locating captured frames with their neighboring keyframes left out."""

from dataclasses import dataclass, replace

import numpy as np

from reloc_core.cascade import Cascade, MethodResult
from reloc_core.geometry.uncertainty import UncertaintyModel, compute_position_rms
from reloc_core.hypotheses.generators import Query
from reloc_core.hypotheses.regressor import Regressor
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.localizer import make_result
from reloc_core.map.container import Map
from reloc_core.poses import apply_pose_delta, compute_pose_delta
from reloc_core.verification.candidates import MIRROR_MARGIN, MIRROR_SUPPORT_RANGE
from reloc_core.verification.evidence import Evidence
from reloc_core.verification.intrinsics import compute_focal_z_score
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.keyframe_selection import subsample_uniformly
from reloc_mapping.evaluation.metrics import EvaluationSample, compute_metrics
from reloc_mapping.learning.validation import MAX_FOLD_COUNT, generate_frame_queries
from reloc_mapping.multiview.keyframe_selection import MIN_KEYFRAME_DISTANCE
from reloc_mapping.multiview.view_selection import compute_view_distances
from reloc_mapping.parallel import map_in_threads
from reloc_mapping.stages.covariance_fit import ErrorSample, clamp_weights, fit_calibration
from reloc_mapping.stages.keyframe_removal import remove_keyframes

# The initial value and regularization target of the fit, which keeps it plausible when there are few frames.
REFINEMENT_PRIOR = UncertaintyModel((3.0, 0.1), 1.0, min_inlier_ratio=0.0, max_sigma=0.0)
# A capture's poses are estimated jointly, so its frames do not show the image-wide correlated error of later queries.
MIN_WEIGHTS = (3.0, 0.15)
# Another recording also has another speed and timing. That raises the error, most of all its part that is common to
# all landmarks.
WEIGHT_FACTORS = (1.3, 2.0)
ACCEPTABLE_SIGMA_METERS = 0.15
MIN_VALIDATION_FRAME_COUNT, VALIDATION_FRAME_RATIO, MAX_VALIDATION_FRAME_COUNT = 24, 0.14, 80
MIN_MIRROR_FRAME_COUNT = 18
AUGMENTED_QUERY_COUNT = 2  # per validation frame
START_POSE_SIGMA = 0.005  # of an augmented query: in scene depths for position, and radians for rotation
MIN_INTRINSICS_VARIANCE_FACTOR, MIN_Z_SCORE_COUNT = 3.0, 8


@dataclass(frozen=True)
class FrameMeasurement:
    frame: Frame
    result: MethodResult  # of the unchanged image
    samples: list[ErrorSample]  # of the accepted queries
    evidence: Evidence | None = None  # of `result`, whose candidate is dropped: it holds images
    focal_z_score: float | None = None  # if `result` is accepted


def calibrate_cascade(map: Map, frames: list[Frame], seed: int) -> tuple[Map, list[EvaluationSample]]:
    """Return the calibrated map, and each validation frame's result under a model fitted without its fold."""
    count = np.clip(VALIDATION_FRAME_RATIO * len(frames), MIN_VALIDATION_FRAME_COUNT, MAX_VALIDATION_FRAME_COUNT)
    frames = subsample_uniformly(frames, int(count))
    mirror_threshold = compute_mirror_threshold(Cascade(map), frames)
    if len(frames) < MIN_MIRROR_FRAME_COUNT:  # too few to show that nothing repeats
        mirror_threshold = max(mirror_threshold, MIRROR_SUPPORT_RANGE[1])
    map = replace(map, uncertainty_model=replace(map.uncertainty_model, mirror_inlier_ratio=mirror_threshold))
    measurements = measure_frames(map, frames, seed)
    samples = []
    for fold in np.array_split(np.arange(len(measurements)), min(MAX_FOLD_COUNT, len(measurements))):
        model = fit_model(map, measurements[: fold[0]] + measurements[fold[-1] + 1 :])
        for measurement in measurements[fold[0] : fold[-1] + 1]:
            frame = measurement.frame
            result = replace(make_result(map, measurement.result, model, frame.camera), evidence=measurement.evidence)
            samples.append(
                EvaluationSample(frame.name, map.map_from_local.transform_pose(frame.map_from_camera), result)
            )
    return record_held_out_metrics(
        replace(map, uncertainty_model=fit_model(map, measurements)), "cascade", samples
    ), samples


def compute_mirror_threshold(estimator: Regressor | Cascade, frames: list[Frame]) -> float:
    """MIRROR_MARGIN above the highest inlier ratio that `frames` reach when mirrored: what a wrong pose can score."""

    def measure_mirrored_frame(frame: Frame) -> float:
        return estimator.estimate_inlier_ratio(Pyramid(frame.read_image(), frame.camera).flip_horizontally())

    return MIRROR_MARGIN + max(map_in_threads(measure_mirrored_frame, frames))


def record_held_out_metrics(map: Map, method: str, samples: list[EvaluationSample]) -> Map:
    metrics = compute_metrics(samples) | {"median_ms": None}  # A time would make the map irreproducible.
    return replace(map, info=map.info | {"held_out": map.info.get("held_out", {}) | {method: metrics}})


def leave_out_neighbors(map: Map, frame: Frame) -> Map:
    """Remove the keyframes within MIN_KEYFRAME_DISTANCE of `frame`, but at most the nearest third of all."""
    distances = compute_view_distances(frame.map_from_camera, map.keyframes.poses, map.depth)
    return remove_keyframes(map, distances < min(MIN_KEYFRAME_DISTANCE, np.quantile(distances, 1 / 3) + 1e-9))


def measure_frames(map: Map, frames: list[Frame], seed: int) -> list[FrameMeasurement]:
    indices = range(len(frames))
    return list(map_in_threads(lambda i: measure_frame(map, frames[i], np.random.default_rng([seed, i])), indices))


def measure_frame(map: Map, frame: Frame, rng: np.random.Generator) -> FrameMeasurement:
    (image_pyramid, true_pose), *augmented_queries = generate_frame_queries(frame, AUGMENTED_QUERY_COUNT, rng)
    reduced_map = leave_out_neighbors(map, frame)
    if not len(reduced_map.keyframes):
        return FrameMeasurement(frame, MethodResult(None, None, "not_in_map"), [])
    cascade, sigmas = Cascade(reduced_map), START_POSE_SIGMA * np.repeat([map.depth, 1], 3)
    results = [(cascade(Query(image_pyramid, checks_camera=False)), true_pose)]
    # Starting near the true pose saves matching, which does not determine the refined pose's error.
    results += [
        (cascade(Query(augmented_pyramid, apply_pose_delta(pose, rng.normal(0, sigmas)), checks_camera=False)), pose)
        for augmented_pyramid, pose in augmented_queries
    ]
    samples = [
        (result.estimate, compute_pose_delta(result.estimate.pose, pose))
        for result, pose in results
        if result.estimate and not result.reason
    ]
    result = results[0][0]
    if not (candidate := result.candidate):
        return FrameMeasurement(frame, result, samples)
    z_score = None if result.reason else compute_focal_z_score(candidate.result)
    return FrameMeasurement(frame, result._replace(candidate=None), samples, candidate.evidence, z_score)


def fit_model(map: Map, measurements: list[FrameMeasurement]) -> UncertaintyModel:
    samples = [sample for measurement in measurements for sample in measurement.samples]
    model = fit_calibration(REFINEMENT_PRIOR, samples, len(measurements))
    model = clamp_weights(MIN_WEIGHTS, replace(model, weights=tuple(np.multiply(model.weights, WEIGHT_FACTORS))))
    sigmas = [compute_position_rms(model.compute_covariance(estimate)) for estimate, _ in samples]
    median_sigma = float(np.median(sigmas or [0.002 * map.depth]))
    z_scores = [measurement.focal_z_score for measurement in measurements if measurement.focal_z_score is not None]
    variance_factor = model.intrinsics_variance_factor
    if len(z_scores) >= MIN_Z_SCORE_COUNT:
        variance_factor = max(MIN_INTRINSICS_VARIANCE_FACTOR, float(np.quantile(np.square(z_scores), 0.68)))
    return replace(
        model,
        max_sigma=max(ACCEPTABLE_SIGMA_METERS, 3 * median_sigma) if map.metric else 15 * median_sigma,
        mirror_inlier_ratio=map.uncertainty_model.mirror_inlier_ratio,
        intrinsics_variance_factor=variance_factor,
    )
