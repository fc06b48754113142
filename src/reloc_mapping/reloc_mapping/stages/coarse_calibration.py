"""Fitting the covariance weights and acceptance thresholds of the regressor and of retrieval, on held-out frames."""

from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from itertools import islice

import cv2
import numpy as np

from reloc_core.cascade import Cascade
from reloc_core.coarse_methods import create_regressor
from reloc_core.geometry.uncertainty import PoseEstimate, UncertaintyModel
from reloc_core.hypotheses.regressor import Regressor
from reloc_core.hypotheses.retrieval import Retriever, compute_pose_distances
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.localizer import Localizer
from reloc_core.map.container import Map
from reloc_core.poses import Array, compute_pose_delta
from reloc_mapping.evaluation.metrics import EvaluationSample
from reloc_mapping.learning.examples import TrainingExample
from reloc_mapping.learning.models import COARSE_PRIOR, REGRESSOR_PRIOR
from reloc_mapping.learning.validation import FrameSplit, enumerate_validation_queries, list_folds
from reloc_mapping.stages.cascade_calibration import compute_mirror_threshold, record_held_out_metrics
from reloc_mapping.stages.covariance_fit import ErrorSample, clamp_weights, fit_calibration
from reloc_mapping.stages.gallery import build_gallery

# Images taken a tenth of the scene depth apart are similar, also along a direction in which the capture never moved.
MIN_RETRIEVAL_WEIGHTS = (0.0, 0.01, 0.01)
# With few rendered views, a direct network is biased toward the capture's trajectory, where validation frames also lie.
LOW_VIEW_COUNT, MIN_LOW_VIEW_WEIGHTS = 500, (0.0, 0.02, 0.005)
# Real queries are further from the training frames than validation frames are.
REGRESSOR_VARIANCE_FACTOR = 2.5
COARSE_VARIANCE_FACTOR = 2.0
# Gallery views within a random pose distance of a validation frame, up to this, are excluded from retrieval.
MAX_EXCLUSION_POSE_DISTANCE = 0.8

MAX_REGRESSOR_SIGMA_DEPTHS = 0.4
MAX_OUTLIER_RATIO = 0.02  # of the validation samples: a covariance that covers 95% need not cover these

MAX_MIRROR_FRAME_COUNT = 40
COARSE_METHODS = ("regressor", "retrieval")

PoseEstimator = Callable[[Pyramid], PoseEstimate | None]


def calibrate_coarse_methods(
    map: Map, examples: list[TrainingExample], held_out: list[TrainingExample], split: FrameSplit, seed: int
) -> Map:
    """Add a gallery of all examples to `map`, and calibrate it and the network, which must not know `held_out`."""
    gallery, views = build_gallery(examples + held_out, map.regressor.camera, seed), slice(len(examples))
    validation_gallery = replace(
        gallery,
        poses=gallery.poses[views],
        word_histograms=gallery.word_histograms[:, views],
        color_histograms=gallery.color_histograms[:, views],
    )
    # The results are compared with the capture's own poses, which have the same alignment error.
    calibrator = CoarseCalibrator(replace(map, alignment=None).replace_layers(gallery=validation_gallery), split, seed)
    for method, samples in cross_validate(calibrator, split).items():
        map = record_held_out_metrics(map, method, samples)
    calibrated = calibrator.calibrate_map()
    return replace(map, uncertainty_model=calibrated.uncertainty_model).replace_layers(
        regressor=calibrated.regressor, gallery=replace(gallery, uncertainty_model=calibrated.gallery.uncertainty_model)
    )


def cross_validate(calibrator: CoarseCalibrator, split: FrameSplit) -> dict[str, list[EvaluationSample]]:
    """Evaluate each method on each validation frame, with uncertainty models fitted without that frame's fold.

    A single fold leaves no frames to fit on, so its results have no covariance.
    """
    folds, samples = list_folds(len(split.frames)), {method: list[EvaluationSample]() for method in COARSE_METHODS}
    for fold in folds:
        map = calibrator.calibrate_map(fold if len(folds) > 1 else set())
        for method in COARSE_METHODS:
            localizer = Localizer(map, method)
            for frame in (split.validation[index] for index in sorted(fold)):
                result = localizer.locate(frame.read_image(), frame.camera)
                result = result if len(folds) > 1 else replace(result, covariance=None)
                true_pose = map.map_from_local.transform_pose(frame.map_from_camera)
                samples[method].append(EvaluationSample(frame.name, true_pose, result))
    return samples


def compute_min_inlier_ratio(samples: list[ErrorSample], chance_inlier_ratios: list[float], max_error: float) -> float:
    """Return a threshold above chance, and above most of the poses that are over `max_error` off.

    Those fit a repeated part of the scene. Covering them would inflate every covariance until all poses are rejected.
    """
    outlier_ratios = [estimate.inlier_ratio for estimate, error in samples if np.linalg.norm(error[:3]) > max_error]
    rejected_ratios = sorted(outlier_ratios, reverse=True)[int(MAX_OUTLIER_RATIO * len(samples)) :]
    threshold = max(1.2 * np.quantile(chance_inlier_ratios, 0.95), 1.05 * max(rejected_ratios, default=0))
    return float(np.clip(threshold, REGRESSOR_PRIOR.min_inlier_ratio, 0.4))


class CoarseCalibrator:
    """Runs each estimator once on the validation frames, and fits uncertainty models to any subset of them.

    Each measurement is stored with its index into `split.validation`.
    """

    def __init__(self, map: Map, split: FrameSplit, seed: int) -> None:
        self.map, self.validation_frames, self.seed = map, split.validation, seed
        regressor = create_regressor(map.regressor, map.depth)
        mirror_frames = split.train[:: len(split.train) // MAX_MIRROR_FRAME_COUNT + 1]
        if isinstance(regressor, Regressor):
            # A vertically flipped image has the colors and textures of the scene, but matches no view of it.
            self.chance_inlier_ratios = [
                (index, regressor.estimate_inlier_ratio(Pyramid(cv2.flip(image[0], 0), image.camera)))
                for index, image, _ in islice(self._generate_images(), 0, None, 2)
            ]
            self.regressor_mirror_threshold = compute_mirror_threshold(regressor, mirror_frames)
        self.regressor_samples = self._measure_estimator(regressor)
        self.retrieval_samples = self._measure_retrieval()
        # The regressor can lead the cascade to mirrored poses that matching did not find.
        threshold = compute_mirror_threshold(Cascade(map, regressor), mirror_frames)
        if threshold > map.uncertainty_model.mirror_inlier_ratio:
            self.map = replace(map, uncertainty_model=replace(map.uncertainty_model, mirror_inlier_ratio=threshold))

    def calibrate_map(self, excluded_indices: Set[int] = frozenset()) -> Map:
        """Return the map with uncertainty models fitted to the validation frames outside `excluded_indices`."""
        map, frame_count = self.map, len(self.validation_frames) - len(excluded_indices)

        def select_included[T](measurements: list[tuple[int, T]]) -> list[T]:
            return [value for index, value in measurements if index not in excluded_indices]

        samples = select_included(self.regressor_samples)
        if map.regressor.is_direct:
            regressor_model = self._fit_coarse_model(samples, frame_count)
            if map.info["views"] < LOW_VIEW_COUNT:
                regressor_model = clamp_weights(MIN_LOW_VIEW_WEIGHTS, regressor_model)
        else:
            chance_inlier_ratios = select_included(self.chance_inlier_ratios)
            regressor_model = self._fit_point_regressor_model(samples, frame_count, chance_inlier_ratios)
        retrieval_model = self._fit_coarse_model(select_included(self.retrieval_samples), frame_count)
        return map.replace_layers(
            regressor=replace(map.regressor, uncertainty_model=regressor_model),
            gallery=replace(map.gallery, uncertainty_model=clamp_weights(MIN_RETRIEVAL_WEIGHTS, retrieval_model)),
        )

    def _fit_point_regressor_model(
        self, samples: list[ErrorSample], frame_count: int, chance_inlier_ratios: list[float]
    ) -> UncertaintyModel:
        max_sigma = MAX_REGRESSOR_SIGMA_DEPTHS * self.map.depth
        min_inlier_ratio = compute_min_inlier_ratio(samples, chance_inlier_ratios, max_sigma)
        accepted_samples = [sample for sample in samples if sample[0].inlier_ratio >= min_inlier_ratio]
        return replace(
            fit_calibration(REGRESSOR_PRIOR, accepted_samples, frame_count, REGRESSOR_VARIANCE_FACTOR),
            min_inlier_ratio=min_inlier_ratio,
            max_sigma=max_sigma,
            mirror_inlier_ratio=self.regressor_mirror_threshold,
        )

    def _fit_coarse_model(self, samples: list[ErrorSample], frame_count: int) -> UncertaintyModel:
        """The cascade decides whether a coarse pose is accepted, so its sigma has no practical limit."""
        return replace(
            fit_calibration(COARSE_PRIOR, samples, frame_count, COARSE_VARIANCE_FACTOR),
            max_sigma=1000 * self.map.depth,
        )

    def _generate_images(self) -> Iterator[tuple[int, Pyramid, Array]]:
        return enumerate_validation_queries(self.validation_frames, np.random.default_rng(self.seed))

    def _measure_estimator(self, estimator: PoseEstimator) -> list[tuple[int, ErrorSample]]:
        return [
            (index, (estimate, compute_pose_delta(estimate.pose, true_pose)))
            for index, image, true_pose in self._generate_images()
            if (estimate := estimator(image))
        ]

    def _measure_retrieval(self) -> list[tuple[int, ErrorSample]]:
        """Exclude nearby gallery views: validation frames often have a near-duplicate there, unlike real queries."""
        gallery, depth, rng, samples = self.map.gallery, self.map.depth, np.random.default_rng(self.seed), []
        retriever = Retriever(gallery, depth)
        for index, image, true_pose in self._generate_images():
            pose_distances = compute_pose_distances(true_pose, gallery.poses, depth)
            estimate = retriever(
                image,
                excluded_mask=pose_distances < min(rng.uniform(0, MAX_EXCLUSION_POSE_DISTANCE), pose_distances.max()),
            )
            samples.append((index, (estimate, compute_pose_delta(estimate.pose, true_pose))))
        return samples
