"""Coarse poses from SIFT matches with the stored views most similar to the image. Slower than regression."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from operator import itemgetter

import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.correction import Correction
from reloc_core.geometry.pnp import compute_median, project_to_normalized_plane, refine_ransac_pose, solve_pnp_ransac
from reloc_core.imaging.features import SiftFeatures, compute_vlad, match_descriptors
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.map.layers import FeatureDatabase
from reloc_core.poses import Array
from reloc_core.verification.prior import Prior

RATIO_TEST_THRESHOLD = 0.85
INLIER_THRESHOLD_PIXELS = 3.0  # in the downscaled image
MIN_MATCH_COUNT = 7
GUESSED_FOCAL_RATIOS = (1.0, 0.7, 1.4, 0.5, 2.0, 2.8)
MIN_ZOOM_TEST_INLIER_COUNT, MIN_ZOOM_INLIER_GAIN = 20, 1.15
VIEW_SAMPLE_COUNT = 9  # points that represent a view when it is compared with a prior
MAX_VIEW_RANGE = 4.0  # from which a view can be matched, relative to the distance at which it fills the image
MAX_VIEW_RANSAC_ITERATIONS = 200
VIEW_POSE_MARGIN_RATIO = 0.2  # of the depth: the error of a position from one view's matches


@dataclass(frozen=True)
class MatchingSettings:
    max_pixel_count: int  # larger images are downscaled for feature extraction
    max_feature_count: int
    retrieved_view_count: int  # views that are matched
    pnp_view_count: int  # of those, the ones with the most matches, which PnP uses
    zoom_ratios: tuple[float, ...] = ()  # of the focal length, which are tried in case the calibration omits a zoom

    def compute_scale(self, width: int, height: int) -> float:
        return min(1.0, (self.max_pixel_count / width / height) ** 0.5)

    def extract_features(self, image: Array) -> SiftFeatures:
        height, width = image.shape[:2]
        max_side = max(width, height) * self.compute_scale(width, height)
        return SiftFeatures.from_image(image, max_side, self.max_feature_count)

    def extract_query_features(self, pyramid: Pyramid) -> SiftFeatures:
        if (key := (self.max_pixel_count, self.max_feature_count)) not in pyramid.features:
            image, stride = pyramid.select_image(self.max_pixel_count)
            features = self.extract_features(image)
            pixels, pixel_size = features.pixels * stride, features.pixel_size * stride
            pyramid.features[key] = replace(features, pixels=pixels, pixel_size=pixel_size)
        return pyramid.features[key]


# The map's features are extracted with these too.
FULL_MATCHING = MatchingSettings(400 * 300, 500, 24, 6, zoom_ratios=(0.72, 0.86, 1.16, 1.34, 1.55))
FAST_MATCHING = MatchingSettings(213 * 160, 200, 6, 3)
REPETITION_MATCHING = replace(FULL_MATCHING, retrieved_view_count=48, zoom_ratios=())


def project_descriptors(descriptors: Array, projection: Array) -> Array:
    return descriptors @ projection[:-1] - projection[-1]


def retrieve_views(
    database: FeatureDatabase, descriptors: Array, view_count: int, view_mask: Array | None = None
) -> list[int]:
    """The indices of the `view_count` views in `view_mask` with the most similar VLAD descriptors, best first."""
    order = np.argsort(-(database.global_descriptors @ compute_vlad(descriptors, database.centroids)))
    return (order if view_mask is None else order[view_mask[order]])[:view_count].tolist()


def compute_view_mask(database: FeatureDatabase, camera: Camera, prior: Prior | None) -> Array | None:
    """The views whose points are near enough to be matched from inside `prior`. A rendered view stores no pose."""
    if prior is None or not len(database.points):
        return None
    starts, ends = database.offsets[:-1].astype(int), database.offsets[1:].astype(int)
    points = database.points[np.linspace(starts, ends - 1, VIEW_SAMPLE_COUNT, axis=1).astype(int) % ends[-1]]
    centers = np.median(points, axis=1)
    widths = 3 * np.median(np.linalg.norm(points - centers[:, None], axis=2), axis=1)
    ranges = MAX_VIEW_RANGE * widths * camera.focal_length / max(camera.size)
    return np.linalg.norm(centers - prior.position, axis=1) <= prior.radius + ranges


def match_view(database: FeatureDatabase, view_index: int, descriptors: Array, max_ratio: float) -> Array:
    """Index pairs into `descriptors` and into all features of `database`."""
    rows = database.get_view_slice(view_index)
    return match_descriptors(descriptors, database.descriptors[rows], max_ratio) + np.array([0, rows.start])


def estimate_poses_from_matches(
    database: FeatureDatabase,
    pyramid: Pyramid,
    settings: MatchingSettings,
    prior_keyframes: Iterable[int] = (),
    prior: Prior | None = None,
    known_pose: Array | None = None,
) -> list[tuple[Camera, Array]]:
    """Poses from matches with the retrieved views and with `prior_keyframes`, each with its camera.

    Only views that may lead to a pose inside `prior` are retrieved. Matches that fit `known_pose` are dropped.
    """
    features = settings.extract_query_features(pyramid)
    if len(features.pixels) < MIN_MATCH_COUNT:
        return []
    descriptors = project_descriptors(features.compute_root_sift(), database.projection)
    prior_views = np.flatnonzero(np.isin(database.keyframe_indices, [*prior_keyframes])).tolist()
    view_mask = compute_view_mask(database, pyramid.camera, prior)
    threshold_pixels = INLIER_THRESHOLD_PIXELS * features.pixel_size
    inlier_threshold = threshold_pixels / pyramid.camera.focal_length

    def get_points_and_rays(pairs: Array) -> tuple[Array, Array]:
        return database.points[pairs[:, 1]].astype(float), pyramid.camera.unproject_pixels(features.pixels[pairs[:, 0]])

    def find_matches(view_index: int) -> Array:
        pairs = match_view(database, view_index, descriptors, RATIO_TEST_THRESHOLD)
        if known_pose is None or not len(pairs):
            return pairs
        return pairs[compute_outlier_mask(known_pose, *get_points_and_rays(pairs), inlier_threshold)]

    def may_fit_prior(view_index: int) -> bool:
        if prior is None or len(pairs := matches_by_view[view_index]) < MIN_MATCH_COUNT:
            return True
        return not has_pose_outside(prior, *get_points_and_rays(pairs), inlier_threshold)

    retrieved_views = retrieve_views(database, descriptors, settings.retrieved_view_count, view_mask)
    matches_by_view = {view_index: find_matches(view_index) for view_index in {*prior_views, *retrieved_views}}
    ranked_views = sorted(matches_by_view, key=lambda view_index: -len(matches_by_view[view_index]))
    pnp_views = sorted({*prior_views, *islice(filter(may_fit_prior, ranked_views), settings.pnp_view_count)})
    if not any(len(matches_by_view[view_index]) for view_index in pnp_views):
        return []
    index_pairs = np.concatenate([matches_by_view[view_index] for view_index in pnp_views])
    pixels, points = features.pixels[index_pairs[:, 0]], database.points[index_pairs[:, 1]].astype(float)
    return [
        (camera, pose)
        for camera in select_cameras(pyramid.camera, settings.zoom_ratios, points, pixels, threshold_pixels)
        for pose in solve_poses_from_matches(
            database,
            index_pairs,
            camera.unproject_pixels(pixels),
            threshold_pixels / camera.focal_length,
            MIN_MATCH_COUNT,
        )
    ]


def has_pose_outside(prior: Prior, points: Array, rays: Array, inlier_threshold: float) -> bool:
    """Whether one view's matches give a pose outside `prior`, as those of the next identical aisle do."""
    solution = solve_pnp_ransac(points, rays, inlier_threshold, True, MAX_VIEW_RANSAC_ITERATIONS)
    if solution is None or solution[1].sum() < MIN_MATCH_COUNT:
        return False
    pose, inlier_mask = solution
    depth = compute_median(np.linalg.norm(points[inlier_mask] - pose[:3, 3], axis=1))
    return not prior.contains_pose(pose, VIEW_POSE_MARGIN_RATIO * depth)


def compute_outlier_mask(pose: Array, points: Array, rays: Array, inlier_threshold: float) -> Array:
    residuals = project_to_normalized_plane(pose, points)[0] - rays[:, :2]
    return np.linalg.norm(residuals, axis=1) > 3 * inlier_threshold


def select_cameras(
    camera: Camera, zoom_ratios: tuple[float, ...], points: Array, pixels: Array, threshold_pixels: float
) -> list[Camera]:
    """`camera`, and any zoom of it that gives RANSAC many more inliers. A guessed focal length is replaced."""

    def count_inliers(candidate: Camera) -> int:
        rays, inlier_threshold = candidate.unproject_pixels(pixels), threshold_pixels / candidate.focal_length
        solution = solve_pnp_ransac(points, rays, inlier_threshold, use_usac=True)
        return int(solution[1].sum()) if solution else 0

    if camera.focal_sigma and not camera.correction:
        guesses = [replace(camera, fx=camera.fx * ratio, fy=camera.fy * ratio) for ratio in GUESSED_FOCAL_RATIOS]
        return [max(guesses, key=count_inliers)]
    if not zoom_ratios or (inlier_count := count_inliers(camera)) < MIN_ZOOM_TEST_INLIER_COUNT:
        return [camera]
    zooms = [replace(camera, correction=Correction(focal=ratio - 1)) for ratio in zoom_ratios]
    zoom_inlier_count, zoom = max(zip(map(count_inliers, zooms), zooms), key=itemgetter(0))
    return [camera, zoom] if zoom_inlier_count > MIN_ZOOM_INLIER_GAIN * inlier_count else [camera]


def solve_poses_from_matches(
    database: FeatureDatabase, index_pairs: Array, rays: Array, inlier_threshold: float, min_match_count: int
) -> list[Array]:
    """The pose with the most inliers, and a second pose from its outliers. `inlier_threshold` is in radians."""
    points, poses = database.points[index_pairs[:, 1]].astype(float), list[Array]()
    while len(poses) < 2 and (solution := solve_pnp_ransac(points, rays, inlier_threshold, use_usac=True)):
        pose, inlier_mask = solution
        if len(set(index_pairs[inlier_mask, 0])) < min_match_count:
            break
        poses.append(refine_ransac_pose(pose, points[inlier_mask], rays[inlier_mask], inlier_threshold))
        outlier_mask = compute_outlier_mask(poses[-1], points, rays, inlier_threshold)
        index_pairs, points, rays = index_pairs[outlier_mask], points[outlier_mask], rays[outlier_mask]
    return poses
