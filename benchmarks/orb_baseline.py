"""Map a capture with depth and locate queries as visual SLAM systems relocalize. Print one JSON object.

.venv/bin/python benchmarks/orb_baseline.py CAPTURE [QUERIES...]

A query's ORB features retrieve keyframes by a bag of words, and their matches give the pose by PnP. Nothing verifies
it but the inlier count. `metrics` holds, for each QUERIES directory, the metrics of `reloc eval --json`.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from peer_evaluation import evaluate_queries, parse_peer_arguments
from reloc_core.poses import invert_pose, make_pose, transform_points
from reloc_mapping.capture.formats import read_capture

MAX_FEATURE_COUNT, MAX_KEYFRAME_COUNT, VOCABULARY_SIZE = 500, 25, 1024
MATCHED_KEYFRAME_COUNT = 3
MAX_DISTANCE_RATIO = 0.8  # of the nearest descriptor to the second nearest
RANSAC_ITERATION_COUNT, INLIER_THRESHOLD_PIXELS, MIN_INLIER_COUNT = 200, 4.0, 20


def find_nearest_descriptors(descriptors, references, count):
    """Return the Hamming distances and the indices, each as len(descriptors) × count."""
    return cv2.batchDistance(descriptors, references, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=count)


class OrbLocalizer:
    def __init__(self, frames):
        self._detector, self._descriptors, self._points = cv2.ORB.create(MAX_FEATURE_COUNT), [], []
        for frame in frames[:: -(-len(frames) // MAX_KEYFRAME_COUNT)]:
            self._add_keyframe(frame.load_view())
        all_descriptors = np.concatenate(self._descriptors)
        self._vocabulary = all_descriptors[:: -(-len(all_descriptors) // VOCABULARY_SIZE)].copy()
        self._bags = np.array([self._compute_bag_of_words(descriptors) for descriptors in self._descriptors])

    def estimate_pose(self, image, camera):
        pixels, descriptors = self._extract_features(image)
        if len(pixels) < MIN_INLIER_COUNT:
            return None
        ranking = np.argsort(self._bags @ self._compute_bag_of_words(descriptors))[::-1]
        matches = [self._match_keyframe(index, pixels, descriptors) for index in ranking[:MATCHED_KEYFRAME_COUNT]]
        return solve_pose(*map(np.concatenate, zip(*matches)), camera)

    def _add_keyframe(self, view):
        pixels, descriptors = self._extract_features(view.image)
        columns, rows = pixels.round().astype(int).T
        camera_points = view.camera.unproject_pixels(pixels) * view.depth[rows, columns, None]
        if (depth_mask := camera_points[:, 2] > 0).sum() >= MIN_INLIER_COUNT:
            self._descriptors.append(descriptors[depth_mask])
            self._points.append(transform_points(view.map_from_camera, camera_points[depth_mask]))

    def _extract_features(self, image):
        keypoints, descriptors = self._detector.detectAndCompute(image, None)
        return np.reshape(cv2.KeyPoint.convert(keypoints), (-1, 2)), descriptors

    def _compute_bag_of_words(self, descriptors):
        word_indices = find_nearest_descriptors(descriptors, self._vocabulary, 1)[1].ravel()
        return (np.bincount(word_indices, minlength=len(self._vocabulary)) / len(descriptors)) ** 0.5

    def _match_keyframe(self, index, pixels, descriptors):
        distances, indices = find_nearest_descriptors(descriptors, self._descriptors[index], 2)
        match_mask = distances[:, 0] < MAX_DISTANCE_RATIO * distances[:, 1]
        return self._points[index][indices[match_mask, 0]], pixels[match_mask].astype(float)


def solve_pose(points, pixels, camera):
    if len(points) < MIN_INLIER_COUNT:
        return None
    intrinsics = camera.matrix, np.array(camera.distortion)
    options = {"iterationsCount": RANSAC_ITERATION_COUNT, "reprojectionError": INLIER_THRESHOLD_PIXELS}
    success, *initial_pose, inliers = cv2.solvePnPRansac(
        points, pixels, *intrinsics, flags=cv2.SOLVEPNP_AP3P, **options
    )
    if not success or len(inliers := inliers.ravel()) < MIN_INLIER_COUNT:
        return None
    rotation_vector, translation = cv2.solvePnPRefineLM(points[inliers], pixels[inliers], *intrinsics, *initial_pose)
    return invert_pose(make_pose(cv2.Rodrigues(rotation_vector)[0], translation.ravel()))


def main():
    args = parse_peer_arguments(__doc__)
    with TemporaryDirectory() as cache_directory:
        localizer = OrbLocalizer(read_capture(args.capture, Path(cache_directory)).frames)
    metrics = [evaluate_queries(localizer.estimate_pose, directory, args.max_queries) for directory in args.queries]
    print(json.dumps({"metrics": metrics}))


if __name__ == "__main__":
    main()
